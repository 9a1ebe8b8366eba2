"""RHOP: a head that describes how any backbone's tokens vary together, with its rivals iSQRT-COV and iSICE."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .attaching import Pooled, token_grid
    from .geometry import karcher_mean, tangent_vectors
    from .matrices import expm, invsqrtm, logm, sqrtm
    from .pooling import ISICE, ISQRT, RHOP

__all__ = [
    "ISICE",
    "ISQRT",
    "RHOP",
    "Pooled",
    "expm",
    "invsqrtm",
    "karcher_mean",
    "logm",
    "sqrtm",
    "tangent_vectors",
    "token_grid",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "attaching": ["Pooled", "token_grid"],
        "geometry": ["karcher_mean", "tangent_vectors"],
        "matrices": ["expm", "invsqrtm", "logm", "sqrtm"],
        "pooling": ["ISICE", "ISQRT", "RHOP"],
    },
)


def __dir__() -> list[str]:
    return __all__
