"""A molecule as it is known before its chemistry: heavy atoms, bonds, and the hydrogens that were found."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heptad.shared import InputError

from .elements import METAL, MOST_NEIGHBOURS, Flags, Floats, Integers, radii_sum

LARGEST_MOLECULE = 2000


@dataclass(frozen=True, eq=False)
class Skeleton:
    """`positions` is (copies, atoms, 3). Copies made by symmetry have `hands`: ±1, the determinant of the operator.

    `hydrogens` may be fractional. `unsure` marks atoms at or beside disorder. `orders` (0 where unknown) and `charges`
    are what the file states, if it does.
    """

    labels: list[str]
    numbers: Integers
    bonds: Integers
    positions: Floats
    hydrogens: Floats
    unsure: Flags
    hands: Integers | None = None
    orders: Integers | None = None
    charges: Integers | None = None

    @property
    def shapes(self) -> Floats:
        """The copies that may differ in shape."""
        return self.positions if self.hands is None else self.positions[:1]

    @cached_property
    def lengths(self) -> Floats:
        """The length of each bond, as the median over the copies."""
        return typical(np.linalg.norm(self.shapes[:, self.bonds[:, 0]] - self.shapes[:, self.bonds[:, 1]], axis=2))

    @cached_property
    def covalent(self) -> Flags:
        """Which bonds count toward valence: all but those to a metal, and those within a boron cage."""
        covalent = ~METAL[self.numbers[self.bonds]].any(axis=1)
        return np.asarray(covalent & ~self.caged[self.bonds].all(axis=1))

    @cached_property
    def caged(self) -> Flags:
        """Which atoms are corners of a borane or carborane: B or C with over four neighbours, two of them borons."""
        degrees = np.bincount(self.bonds.ravel(), minlength=len(self.numbers))
        return np.asarray(_among_borons(self.numbers, self.bonds) & (degrees + self.hydrogens > 4))


def _among_borons(numbers: Integers, bonds: Integers) -> Flags:
    borons = np.bincount(bonds.ravel(), numbers[bonds[:, ::-1]].ravel() == 5, len(numbers))
    return (borons >= 2) & (numbers <= 6)


def shares_proton(hydrogens: Floats) -> bool:
    """Say whether an atom has half a hydrogen, so that one copy of its molecule may have it and another not."""
    return bool((np.abs(hydrogens % 1 - 0.5) < 0.05).any())


def typical(values: Floats) -> Floats:
    """Return the median over the first axis."""
    return np.asarray(values[0] if len(values) == 1 else np.median(values, axis=0))


def real_bonds(numbers: Integers, bonds: Integers, lengths: Floats) -> Flags:
    """Return which bonds are not merely close contacts.

    A long bond is a contact if it spans the angle between two tighter ones, or gives an atom too many neighbours.
    """
    keep = np.ones(len(bonds), bool)
    stretch = lengths - radii_sum(numbers, bonds)
    cage = _among_borons(numbers, bonds)[bonds].all(axis=1)
    suspects = np.flatnonzero(((stretch > 0.2) & ~cage) | (numbers[bonds] == 9).all(axis=1))
    if not len(suspects):
        return keep
    counted = np.asarray(~METAL[numbers[bonds]].any(axis=1))
    spare = MOST_NEIGHBOURS[numbers] - np.bincount(bonds[counted].ravel(), minlength=len(numbers))
    links: dict[int, dict[int, float]] = defaultdict(dict)
    for (i, j), excess in zip(bonds.tolist(), stretch.tolist(), strict=True):
        links[i][j] = links[j][i] = excess
    for index in suspects[np.argsort(-stretch[suspects])]:
        first, second = (links[atom] for atom in bonds[index])
        spans = any(max(first[k], second[k]) < stretch[index] - 0.15 for k in first.keys() & second.keys())
        if spans or (counted[index] and (spare[bonds[index]] < 0).any()):
            keep[index] = False
            spare[bonds[index]] += counted[index]
    return keep


def check_skeleton(skeleton: Skeleton) -> None:
    """Refuse what no molecule can be."""
    if len(skeleton.numbers) > LARGEST_MOLECULE:
        raise InputError(f"has a molecule of {len(skeleton.numbers):,} heavy atoms; the limit is {LARGEST_MOLECULE:,}")
    degrees = np.bincount(skeleton.bonds[skeleton.covalent].ravel(), minlength=len(skeleton.numbers))
    for atom in np.flatnonzero(degrees > MOST_NEIGHBOURS[skeleton.numbers])[:1]:
        raise InputError(
            f"the atom {skeleton.labels[atom][:20]} has {degrees[atom]} neighbours within a bond's length; "
            "there may be disorder that is not marked, or the symmetry may be wrong"
        )
