"""A molecule's element-labelled graph: a name that all its SMILES strings share, and the ways to relabel its atoms.

Eight tert-butyl groups allow 6⁸ relabellings, so they are never listed. They are kept as a stabiliser chain: each is
u₁∘u₂∘…, with one move uₖ from each level, and the kernels choose level by level from the middle of the molecule out.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from ..crystal import graph_of
from ..shells import Floats, Integers

Colours = NDArray[np.uint64]
Key = tuple[bytes, bytes]

# Levels are joined, and so searched exhaustively, while they have no more moves together.
JOINED = 24
# Overlays start from this many relabellings, or from up to the second number while the rest still turn the molecule.
FEW_SEEDS, MOST_SEEDS = 16, 240


@dataclass(frozen=True, eq=False)
class Skeleton:
    """`positions[order]` is a molecule in the atom order that all with this `key` share. The rest is in that order.

    `table` holds the number of levels. For each follow its number of moves, each atom's orbit under the later
    levels, the size of that orbit, and the moves. `seeds` (s, n) are the products of the first levels, and `blur`
    (n, n) averages over the orbits that they leave open.
    """

    key: Key
    order: Integers
    table: Integers
    seeds: Integers
    blur: Floats


@lru_cache(maxsize=1 << 12)
def skeleton_of(smiles: str) -> Skeleton:
    """Return the skeleton of a SMILES string. Hydrogens, bond orders, charges and stereochemistry play no part."""
    graph = graph_of(smiles)
    size = len(graph.numbers)
    steps = np.minimum(Chem.GetDistanceMatrix(Chem.Mol(graph.mol)), size).astype(np.int64)
    search = _Search(graph.numbers, steps)
    path, order = search.descend(search.refine(graph.numbers.astype(np.uint64)))
    key, rank = search.certificate(order), np.argsort(order)
    levels = []
    for colours, (_, *others) in path:
        leaves = [search.descend(search.single_out(colours, atom))[1] for atom in others]
        # Two orders with one certificate differ by an automorphism.
        levels.append(np.array([rank[order], *(rank[leaf] for leaf in leaves if search.certificate(leaf) == key)]))
    orbits = _orbits(levels, size)
    seeds, used = np.arange(size)[None], 0
    for moves in levels:
        turning = 2 * len(set(orbits[used].tolist())) < size or used == 0
        if len(seeds) * len(moves) > (MOST_SEEDS if turning else FEW_SEEDS):
            break
        seeds, used = _products(seeds, moves), used + 1
    together = orbits[used][:, None] == orbits[used]
    return Skeleton(key, order, _table(levels, orbits), seeds, together / together.sum(axis=1, keepdims=True))


class _Search:
    """Colours atoms by their distances in bonds to atoms of each colour, and singles atoms out until all differ."""

    def __init__(self, numbers: Integers, steps: Integers) -> None:
        self.numbers, self.bonded = numbers, steps == 1
        self.weights = _mixed(steps.astype(np.uint64)) | np.uint64(1)
        self.remoteness = steps.sum(axis=1).tolist()

    def refine(self, colours: Colours) -> Colours:
        count = 0
        while count < (count := len(set(colours.tolist()))) < len(colours):
            colours = self.weights @ _mixed(colours)
        return colours

    def single_out(self, colours: Colours, atom: int) -> Colours:
        marked = colours.copy()
        marked[atom] ^= np.uint64(0x5555_5555_5555_5555)
        return self.refine(marked)

    def descend(self, colours: Colours) -> tuple[list[tuple[Colours, list[int]]], Integers]:
        """Return the colours and the set of like atoms at each step, innermost first, and the final order."""
        path: list[tuple[Colours, list[int]]] = []
        while True:
            cells: dict[int, list[int]] = {}
            for atom, colour in enumerate(colours.tolist()):
                cells.setdefault(colour, []).append(atom)
            ranked = [(self.remoteness[cell[0]], len(cell), colour) for colour, cell in cells.items() if len(cell) > 1]
            if not ranked:
                return path, np.argsort(colours)
            cell = cells[min(ranked)[2]]
            path.append((colours, cell))
            colours = self.single_out(colours, cell[0])

    def certificate(self, order: Integers) -> Key:
        return self.numbers[order].astype(np.uint8).tobytes(), np.packbits(self.bonded[order][:, order]).tobytes()


def _mixed(values: Colours) -> Colours:
    """Hash as SplitMix64 does."""
    values = values + np.uint64(0x9E37_79B9_7F4A_7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58_476D_1CE4_E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D0_49BB_1331_11EB)
    return values ^ values >> np.uint64(31)


def _orbits(levels: list[Integers], size: int) -> list[Integers]:
    """Return, for k = 0 … len(levels), the lowest atom to which the levels from k on can move each atom."""
    orbits = [np.arange(size)]
    for first in reversed(range(len(levels))):
        moves, labels = np.concatenate(levels[first:]), orbits[0]
        while ((lower := labels[moves].min(axis=0)) < labels).any():
            labels = lower
        orbits.insert(0, labels)
    return orbits


def _products(first: Integers, second: Integers) -> Integers:
    return np.ascontiguousarray(first[:, second].reshape(-1, first.shape[1]))


def _table(levels: list[Integers], orbits: list[Integers]) -> Integers:
    joined: list[tuple[Integers, Integers]] = []
    for moves, labels in zip(levels, orbits[1:], strict=True):
        if joined and len(joined[-1][0]) * len(moves) <= JOINED:
            moves = _products(joined.pop()[0], moves)
        joined.append((moves, labels))
    parts = [np.array([len(joined)])]
    for moves, labels in joined:
        parts += [np.array([len(moves)]), labels, np.bincount(labels)[labels], moves.ravel()]
    return np.concatenate(parts)
