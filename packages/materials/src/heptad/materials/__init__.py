"""Materials: potentials in `matris`, `frames` and `properties`, and molecular crystals in `oxtal` and `crystals`."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .matris.calculator import MatRISCalculator

__all__ = ["MatRISCalculator"]

__getattr__ = lazy_exports(__name__, {"matris.calculator": ["MatRISCalculator"]})


def __dir__() -> list[str]:
    return __all__
