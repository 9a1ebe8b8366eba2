"""Finding the lattice and the space group of a finite cluster."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .fitting import LatticeFit, fit_lattice

__all__ = ["LatticeFit", "fit_lattice"]

__getattr__ = lazy_exports(__name__, {"fitting": __all__})
