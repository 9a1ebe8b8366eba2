"""OPZO and its peers: learning in one forward pass, with memory that does not grow with the recording."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .analysis import analyse
    from .learner import Learner
    from .plots import plot_analysis
    from .stream import Stream

__all__ = ["Learner", "Stream", "analyse", "plot_analysis"]

__getattr__ = lazy_exports(
    __name__, {"analysis": ["analyse"], "learner": ["Learner"], "plots": ["plot_analysis"], "stream": ["Stream"]}
)


def __dir__() -> list[str]:
    return __all__
