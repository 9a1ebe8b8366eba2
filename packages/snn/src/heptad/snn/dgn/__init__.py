"""The Dynamic Gated Neuron, whose leak follows its input, and its stability under noise."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .analysis import analyse, plot_variance
    from .neuron import DGN
    from .stability import layer_variance, simulate_variance, variance

__all__ = ["DGN", "analyse", "layer_variance", "plot_variance", "simulate_variance", "variance"]

__getattr__ = lazy_exports(
    __name__,
    {
        "analysis": ["analyse", "plot_variance"],
        "neuron": ["DGN"],
        "stability": ["layer_variance", "simulate_variance", "variance"],
    },
)


def __dir__() -> list[str]:
    return __all__
