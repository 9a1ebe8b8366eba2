"""Reading CIF files as whole molecules, each with its SMILES string."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .reading import cif_files, read_crystal, read_crystals

__all__ = ["cif_files", "read_crystal", "read_crystals"]

__getattr__ = lazy_exports(__name__, {"reading": __all__})


def __dir__() -> list[str]:
    return __all__
