"""Classical decoders: CSP, tangent spaces, xDAWN, band power and CCA. None of them loads torch."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .decoder import ClassicalDecoder

__all__ = ["ClassicalDecoder"]

__getattr__ = lazy_exports(__name__, {"decoder": ["ClassicalDecoder"]})


def __dir__() -> list[str]:
    return __all__
