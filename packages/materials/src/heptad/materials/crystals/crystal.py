"""A molecular crystal, or a cluster cut from one, as whole molecules of heavy atoms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase

from heptad.shared import InputError

ORGANIC_ELEMENTS = ("H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I")
# One dalton per Å³, in g/cm³.
_DENSITY_UNIT = 1.66053907
_DEUTERIUM_EXCESS = 1.00616


@dataclass(frozen=True, eq=False)
class Molecule:
    """`positions` is (heavy atoms, 3) in Å, in the atom order of `Chem.MolFromSmiles(smiles)`."""

    smiles: str
    positions: NDArray[np.float64] = field(repr=False)

    @property
    def numbers(self) -> NDArray[np.int64]:
        """The atomic numbers."""
        return graph_of(self.smiles).numbers

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class Crystal:
    """Every whole molecule of one cell, whose rows are a, b and c in Å. Without a cell it is a finite cluster.

    `notes` are sentences for the user, on what the reader noticed. `doubtful` says that the molecules contradict the
    file's own formula or density, or cannot fill the cell. `deuterium` is how many of the cell's hydrogens are D.
    """

    name: str
    cell: NDArray[np.float64] | None = field(repr=False)
    molecules: tuple[Molecule, ...] = field(repr=False)
    notes: tuple[str, ...] = ()
    source: str | None = field(default=None, repr=False)
    space_group: str | None = field(default=None, repr=False)
    stated_formula: str | None = field(default=None, repr=False)
    stated_z: float | None = field(default=None, repr=False)
    stated_density: float | None = field(default=None, repr=False)
    deuterium: float = field(default=0.0, repr=False)
    doubtful: bool = field(default=False, repr=False)

    @property
    def composition(self) -> dict[str, int]:
        """How many atoms of each element the molecules hold together, hydrogen included."""
        total: Counter[str] = Counter()
        for smiles, copies in Counter(molecule.smiles for molecule in self.molecules).items():
            total.update({symbol: copies * count for symbol, count in composition_of(smiles)})
        return dict(total)

    @property
    def density(self) -> float | None:
        """In g/cm³. A cluster has none."""
        if self.cell is None:
            return None
        table = Chem.GetPeriodicTable()
        mass = sum(table.GetAtomicWeight(symbol) * count for symbol, count in self.composition.items())
        return float(_DENSITY_UNIT * (mass + _DEUTERIUM_EXCESS * self.deuterium) / abs(np.linalg.det(self.cell)))


@dataclass(frozen=True, eq=False)
class Graph:
    """A SMILES string's heavy atoms, and its bonds as (bonds, 2). `mol` is RDKit's, and must not be changed."""

    mol: Chem.Mol
    numbers: NDArray[np.int64]
    bonds: NDArray[np.int64]


@lru_cache(maxsize=1 << 14)
def graph_of(smiles: str) -> Graph:
    """Return the graph of a SMILES string."""
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles)
    if mol is None or not mol.GetNumAtoms():
        raise InputError(f"{smiles[:200]!r} is not a valid SMILES string")
    numbers = np.array([atom.GetAtomicNum() for atom in mol.GetAtoms()], np.int64)
    bonds = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in mol.GetBonds()], np.int64)
    return Graph(mol, numbers, bonds.reshape(-1, 2))


@lru_cache(maxsize=1 << 14)
def composition_of(smiles: str) -> tuple[tuple[str, int], ...]:
    """Return each element of a SMILES string with its count, hydrogen included."""
    mol = graph_of(smiles).mol
    counts: Counter[str] = Counter()
    for atom in map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())):
        counts[atom.GetSymbol()] += 1
        counts["H"] += atom.GetTotalNumHs()
    return tuple((+counts).items())


def hill_formula(counts: Mapping[str, float]) -> str:
    """Return a formula as a CIF gives it: C, H, then the alphabet."""
    first = ("C", "H") if counts.get("C") else ()
    symbols = sorted(counts, key=lambda symbol: (symbol not in first, symbol))
    rounded = ((symbol, round(counts[symbol], 2)) for symbol in symbols)
    return " ".join(symbol if count == 1 else f"{symbol}{count:g}" for symbol, count in rounded if count)
