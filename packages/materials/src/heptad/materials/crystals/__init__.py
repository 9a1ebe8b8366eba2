"""Molecular crystals: reading them, comparing their packings, and finding the lattice of a cluster."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .cif import read_crystal, read_crystals
    from .crystal import Crystal, Molecule
    from .lattice import LatticeFit, fit_lattice
    from .packing import Comparison, Verdict, collisions, compare, conformer_rmsd, distinct, judge, rates
    from .shells import cluster
    from .writing import write_cif

__all__ = [
    "Comparison",
    "Crystal",
    "LatticeFit",
    "Molecule",
    "Verdict",
    "cluster",
    "collisions",
    "compare",
    "conformer_rmsd",
    "distinct",
    "fit_lattice",
    "judge",
    "rates",
    "read_crystal",
    "read_crystals",
    "write_cif",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "cif": ["read_crystal", "read_crystals"],
        "crystal": ["Crystal", "Molecule"],
        "lattice": ["LatticeFit", "fit_lattice"],
        "packing": ["Comparison", "Verdict", "collisions", "compare", "conformer_rmsd", "distinct", "judge", "rates"],
        "shells": ["cluster"],
        "writing": ["write_cif"],
    },
)


def __dir__() -> list[str]:
    return __all__
