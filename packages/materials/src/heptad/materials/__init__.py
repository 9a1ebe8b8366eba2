"""Materials: interatomic potentials in `matris`, files in `frames`, and what a calculator gives in `properties`."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .matris.calculator import MatRISCalculator

__all__ = ["MatRISCalculator"]

__getattr__ = lazy_exports(__name__, {"matris.calculator": ["MatRISCalculator"]})


def __dir__() -> list[str]:
    return __all__
