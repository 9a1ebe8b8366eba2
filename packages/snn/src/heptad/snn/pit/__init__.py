"""PIT: integer spikes with a learnt scale for each channel and step, and their folding into an integer network."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .analysis import oscillation, summarise
    from .folded import Folded
    from .folding import fold
    from .neuron import PIT, IntegerLIF
    from .operations import synaptic_operations
    from .plots import plot_scales
    from .storage import load_folded, save_folded

__all__ = [
    "PIT",
    "Folded",
    "IntegerLIF",
    "fold",
    "load_folded",
    "oscillation",
    "plot_scales",
    "save_folded",
    "summarise",
    "synaptic_operations",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "analysis": ["oscillation", "summarise"],
        "folded": ["Folded"],
        "folding": ["fold"],
        "neuron": ["PIT", "IntegerLIF"],
        "operations": ["synaptic_operations"],
        "plots": ["plot_scales"],
        "storage": ["load_folded", "save_folded"],
    },
)


def __dir__() -> list[str]:
    return __all__
