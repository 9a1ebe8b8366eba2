"""The benchmark: decoders under six protocols, with paired tests and a verdict."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .plots import plot_comparison
    from .result import Comparison, Difference, Summary
    from .workflow import benchmark

__all__ = ["Comparison", "Difference", "Summary", "benchmark", "plot_comparison"]

__getattr__ = lazy_exports(
    __name__,
    {"plots": ["plot_comparison"], "result": ["Comparison", "Difference", "Summary"], "workflow": ["benchmark"]},
)


def __dir__() -> list[str]:
    return __all__
