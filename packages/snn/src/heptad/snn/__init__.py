"""Spiking networks: fused neurons, five learning rules, readers for events, sound and images, and NIR."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .architecture import Architecture
    from .dgn.neuron import DGN
    from .evaluation import Evaluation, evaluate, evaluate_robustness
    from .exporting import Exported, export
    from .imported import open_classifier
    from .model import Model, load_model, save_model
    from .network import Network
    from .neurons.lif import LIF, CubaLIF
    from .pit.neuron import PIT, IntegerLIF
    from .plots import plot_model, plot_robustness
    from .robustness import Condition
    from .settings import Settings
    from .training import fit
    from .workflow import train

__all__ = [
    "DGN",
    "LIF",
    "PIT",
    "Architecture",
    "Condition",
    "CubaLIF",
    "Evaluation",
    "Exported",
    "IntegerLIF",
    "Model",
    "Network",
    "Settings",
    "evaluate",
    "evaluate_robustness",
    "export",
    "fit",
    "load_model",
    "open_classifier",
    "plot_model",
    "plot_robustness",
    "save_model",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "architecture": ["Architecture"],
        "dgn.neuron": ["DGN"],
        "evaluation": ["Evaluation", "evaluate", "evaluate_robustness"],
        "exporting": ["Exported", "export"],
        "imported": ["open_classifier"],
        "model": ["Model", "load_model", "save_model"],
        "network": ["Network"],
        "neurons.lif": ["LIF", "CubaLIF"],
        "pit.neuron": ["PIT", "IntegerLIF"],
        "plots": ["plot_model", "plot_robustness"],
        "robustness": ["Condition"],
        "settings": ["Settings"],
        "training": ["fit"],
        "workflow": ["train"],
    },
)


def __dir__() -> list[str]:
    return __all__
