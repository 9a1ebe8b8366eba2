"""How many molecules of one crystal's shell are found in another, and how closely."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from heptad.shared import InputError

from ..crystal import Crystal, Molecule
from ..shells import Floats, images, shell_of
from . import kernels
from .packed import Packed, Patch, Tables
from .skeletons import Key

# Each round's limit on a molecule's RMSD, in tolerances. A wide start draws in neighbours that the centre misplaces.
ROUNDS = np.array([1.5, *[1.0] * 8])
WIDE_ROUNDS = np.array([3.5, 2.5, 2.0, *ROUNDS])
# The most molecules that are tried as the centre: of a shell in a cluster, and otherwise.
CLUSTER_CENTRES, MOST_CENTRES = 6, 64
MOST_SIZE = 1000


@dataclass(frozen=True)
class Comparison:
    """`matched` of the `size` molecules in the first crystal's shell have a partner in the second.

    `rmsd` is over the atoms of those molecules, and `rmsd1` over the central pair, fitted alone; both are in Å. `rmsd`
    is None if nothing matches, and `rmsd1` too if the second crystal lacks the first one's largest molecule.
    """

    matched: int
    size: int
    rmsd: float | None
    rmsd1: float | None
    _overlay: "_Overlay | None" = field(default=None, repr=False, compare=False)

    @property
    def verdict(self) -> str:
        """Return `full`, `partial` for half of the shell or more, or `failed`."""
        return "full" if self.matched == self.size else "partial" if 2 * self.matched >= self.size else "failed"

    def overlaid(self) -> tuple[Crystal, Crystal]:
        """Return the shell, with its matched molecules first, and their partners laid on them, perhaps mirrored."""
        if self._overlay is None:
            raise InputError("the crystals have no molecules that match, so there is no overlay")
        return self._overlay.clusters()


@dataclass(frozen=True, eq=False)
class _Overlay:
    a: Packed
    b: Packed
    shell: Patch
    around: Patch
    rotation: Floats
    shift: Floats
    partners: list[int]

    def clusters(self) -> tuple[Crystal, Crystal]:
        order = sorted(range(len(self.partners)), key=lambda index: self.partners[index] < 0)
        first = tuple(_placed(self.a, self.shell, index) for index in order)
        found = (_placed(self.b, self.around, partner) for partner in self.partners if partner >= 0)
        second = tuple(Molecule(one.smiles, one.positions @ self.rotation.T + self.shift) for one in found)
        return Crystal(self.a.crystal.name, None, first), Crystal(self.b.crystal.name, None, second)


def _placed(packed: Packed, patch: Patch, index: int) -> Molecule:
    owner = patch.owners[index]
    molecule = packed.crystal.molecules[owner]
    return Molecule(molecule.smiles, molecule.positions + patch.centres[index] - packed.layout.centres[owner])


def compare(a: Crystal, b: Crystal, *, size: int = 15, tolerance: float = 1.0, thorough: bool = False) -> Comparison:
    """Find in `b`, or in its mirror image, the `size` molecules in closest contact around a largest molecule of `a`.

    A molecule matches if its RMSD is below `tolerance` Å in the overlay of them all. The most matches win, then the
    lowest RMSD. Either side may be a cluster; put the known crystal first. `thorough` also starts each overlay with
    wider limits, which finds more in distorted clusters.
    """
    return compare_packed(Packed(a), Packed(b), size=size, tolerance=tolerance, thorough=thorough)


def check_comparison(size: int, tolerance: float) -> None:
    """Refuse settings that make no sense."""
    if not 1 <= size <= MOST_SIZE:
        raise InputError(f"the shell's size must be between 1 and {MOST_SIZE:,} molecules, not {size}")
    if not 0 < tolerance <= 10:
        raise InputError(f"the tolerance must be above 0 and at most 10 Å, not {tolerance}")


def compare_packed(a: Packed, b: Packed, *, size: int, tolerance: float, thorough: bool) -> Comparison:
    """Do as `compare` does."""
    check_comparison(size, tolerance)
    if a.layout.cell is None:
        size = min(size, len(a.skeletons))
    key = next((key for key in a.main_species() if key in b.species), None)
    if key is None:
        return Comparison(0, size, None, None)
    tables, theirs = Tables(a), centres_of(b, key, MOST_CENTRES)
    schedules = [tolerance * rounds for rounds in (ROUNDS, WIDE_ROUNDS)[: 1 + thorough]]
    ours = centres_of(a, key, CLUSTER_CENTRES if a.layout.cell is None else MOST_CENTRES)
    shells = [tables.patch(a, *shell_of(a.layout, centre, count=size)[:2]) for centre in ours]
    reach = max(np.linalg.norm(shell.centres - shell.centres[0], axis=1).max() for shell in shells)
    reach += 2 * schedules[-1][0] + 1
    places = b.layout.centres
    arounds = [tables.patch(b, *images(places, b.layout.cell, places[centre], reach)) for centre in theirs]
    best, rank, closest = None, (0, 0.0), np.inf
    for centre, shell in zip(ours, shells, strict=True):
        rotations, errors = a.overlays(centre, b, theirs)
        closest, slender = min(closest, float(errors.min())), a.slender(centre)
        atoms = shell.rows[:, 1] - shell.rows[:, 0]
        for other, around, turns, misfits in zip(theirs, arounds, rotations, errors, strict=True):
            close = misfits < schedules[0][0]
            if not close.any():
                continue
            turns, misfits = turns[close], misfits[close]
            if slender:
                turns = np.concatenate([turns, *_by_neighbours(shell, around, places[other], schedules[0][0])])
                misfits = np.full(len(turns), misfits.min())
            for limits in schedules:
                poses, shifts = turns.copy(), shell.centres[0] - turns @ places[other]
                partners, squares = tables.grow(shell, around, limits, poses, shifts)
                weights = (partners >= 0) * atoms
                counts = (partners >= 0).sum(axis=1)
                rmsds = np.sqrt((weights * squares).sum(axis=1) / np.maximum(weights.sum(axis=1), 1))
                top = np.lexsort((rmsds, -counts))[0]
                if (own := (int(counts[top]), -float(rmsds[top]))) > rank:
                    overlay = _Overlay(a, b, shell, around, poses[top], shifts[top], partners[top].tolist())
                    best, rank = Comparison(own[0], size, -own[1], float(misfits[top]), overlay), own
    return best or Comparison(0, size, None, closest)


def centres_of(packed: Packed, key: Key, most: int) -> list[int]:
    """Return the copies of a skeleton to try as the centre: a cluster's innermost, or one of each kind in a cell."""
    layout, members = packed.layout, packed.species[key]
    if layout.cell is None:
        return packed.inner_first(members)[:most]
    if len(members) == 1:
        return members
    # Copies that symmetry relates have their atoms at the same distances from the centroids around them.
    reach = 1.2 * (12 * abs(np.linalg.det(layout.cell)) / len(layout.centres)) ** (1 / 3)
    inverse, left = np.linalg.inv(layout.cell), np.array(members[: 16 * most])
    spans, marks = reach * np.sqrt((inverse * inverse).sum(axis=0)), np.zeros((len(left), len(key[0])))
    kernels.mark(layout.points, layout.starts, left, layout.centres @ inverse, layout.cell, spans, reach, marks)
    marks.sort(axis=1)
    kept: list[int] = []
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        differs = np.abs(marks - marks[0]).max(axis=1) > 7e-4
        left, marks = left[differs], marks[differs]
    return kept


def _by_neighbours(shell: Patch, around: Patch, middle: Floats, limit: float) -> Iterator[Floats]:
    """Yield rotations that lay two neighbours on two, for a centre that is a point or a line."""
    ours, theirs = shell.centres - shell.centres[0], around.centres - middle
    lengths, others = np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)
    fits = (np.abs(lengths[:, None] - others) < limit) & (shell.rows[:, 2:] == around.rows[:, 2]) & (others > 1e-6)
    pairs = (
        (i, j)
        for j, i in combinations(range(1, len(ours)), 2)
        if np.linalg.norm(np.cross(ours[i], ours[j])) > 0.4 * lengths[i] * lengths[j]
    )
    for i, j in islice(pairs, 3):
        p, q = np.nonzero(fits[i][:, None] & fits[j])
        gaps = np.abs(np.linalg.norm(theirs[p] - theirs[q], axis=1) - np.linalg.norm(ours[i] - ours[j]))
        gaps += np.abs(others[p] - lengths[i]) + np.abs(others[q] - lengths[j])
        likely = np.argsort(gaps)[: min(200, (gaps < 2 * limit).sum())]
        left, _, right = np.linalg.svd(ours[[i, j]].T @ np.stack([theirs[p[likely]], theirs[q[likely]]], axis=1))
        yield left @ right
        yield (left * [1, 1, -1]) @ right


def conformer_rmsd(a: Molecule, b: Molecule) -> float:
    """Return the lowest RMSD in Å between two molecules, over relabellings of like atoms and both hands."""
    first, second = (Packed(Crystal("the molecule", None, (molecule,))) for molecule in (a, b))
    if first.skeletons[0].key != second.skeletons[0].key:
        raise InputError(f"{a.smiles[:200]} and {b.smiles[:200]} are different molecules")
    return float(first.overlays(0, second, [0])[1].min())
