"""InputDSA: do two driven systems share their dynamics, and do they take in their inputs alike?"""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .comparing import Comparison, compare, distances
    from .fitting import fit
    from .maths.groups import GroupTest
    from .maths.scores import Distances
    from .networks import record
    from .plots import plot_comparison, plot_system
    from .readers import read_recording
    from .recording import Recording
    from .system import System, load_system

__all__ = [
    "Comparison",
    "Distances",
    "GroupTest",
    "Recording",
    "System",
    "compare",
    "distances",
    "fit",
    "load_system",
    "plot_comparison",
    "plot_system",
    "read_recording",
    "record",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "comparing": ["Comparison", "compare", "distances"],
        "fitting": ["fit"],
        "maths.groups": ["GroupTest"],
        "maths.scores": ["Distances"],
        "networks": ["record"],
        "plots": ["plot_comparison", "plot_system"],
        "readers": ["read_recording"],
        "recording": ["Recording"],
        "system": ["System", "load_system"],
    },
)


def __dir__() -> list[str]:
    return __all__
