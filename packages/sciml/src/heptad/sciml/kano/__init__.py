"""KANO: learn an operator, or a Hamiltonian, from functions on a grid, and get it as a formula."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .fitting import fit, fit_trajectories
    from .grid import quantise
    from .hamiltonian import Hamiltonian
    from .model import Operator, Training
    from .network import Network
    from .plots import plot_model
    from .quantum import fit_hamiltonian
    from .storage import load_model, save_model
    from .terms import Term

__all__ = [
    "Hamiltonian",
    "Network",
    "Operator",
    "Term",
    "Training",
    "fit",
    "fit_hamiltonian",
    "fit_trajectories",
    "load_model",
    "plot_model",
    "quantise",
    "save_model",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "fitting": ["fit", "fit_trajectories"],
        "grid": ["quantise"],
        "hamiltonian": ["Hamiltonian"],
        "model": ["Operator", "Training"],
        "network": ["Network"],
        "plots": ["plot_model"],
        "quantum": ["fit_hamiltonian"],
        "storage": ["load_model", "save_model"],
        "terms": ["Term"],
    },
)


def __dir__() -> list[str]:
    return __all__
