"""Crystals in the form that the kernels take, and the kernels' calls."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from heptad.shared import InputError

from ..crystal import Crystal
from ..shells import Floats, Integers, layout_of
from . import kernels
from .skeletons import Key, Skeleton, skeleton_of

# A molecule that strays less from its long axis, in Å as a root mean square, does not fix a rotation about it.
SLENDER = 0.3


class Packed:
    """A crystal's layout with every molecule in its skeleton's atom order. `species` lists each skeleton's copies."""

    def __init__(self, crystal: Crystal) -> None:
        self.crystal = crystal
        self.skeletons = [skeleton_of(molecule.smiles) for molecule in crystal.molecules]
        self.species: dict[Key, list[int]] = {}
        for index, (molecule, skeleton) in enumerate(zip(crystal.molecules, self.skeletons, strict=True)):
            if molecule.positions.shape != (len(skeleton.order), 3):
                raise InputError(
                    f"{crystal.name}: {molecule.smiles[:200]} has {len(skeleton.order)} heavy atoms, "
                    f"but its positions have the shape {molecule.positions.shape}"
                )
            self.species.setdefault(skeleton.key, []).append(index)
        self.layout = layout_of(crystal, [skeleton.order for skeleton in self.skeletons])

    def points(self, index: int) -> Floats:
        """Return a molecule about its own centroid."""
        return self.layout.points[self.layout.starts[index] : self.layout.starts[index + 1]]

    def main_species(self) -> list[Key]:
        """Return the skeletons with the most atoms."""
        most = max(len(key[0]) for key in self.species)
        return sorted(key for key in self.species if len(key[0]) == most)

    def inner_first(self, members: Iterable[int]) -> list[int]:
        """Sort molecules of a cluster by their distance from its middle."""
        centres = self.layout.centres
        distances = np.linalg.norm(centres - np.median(centres, axis=0), axis=1).round(6).tolist()
        return sorted(members, key=distances.__getitem__)

    def slender(self, index: int) -> bool:
        """Return whether a molecule is a point or nearly a line."""
        points = self.points(index)
        return bool(np.linalg.eigvalsh(points.T @ points)[:2].sum() < SLENDER**2 * len(points))

    def overlays(self, index: int, other: "Packed", members: list[int]) -> tuple[Floats, Floats]:
        """Lay molecules of `other` on one of this crystal. Return rotations (members, 2s, 3, 3) and their RMSDs."""
        skeleton, own = self.skeletons[index], self.points(index)
        errors = np.empty((len(members), 2 * len(skeleton.seeds)))
        rotations, blurred = np.empty((*errors.shape, 3, 3)), skeleton.blur @ own
        for member, rotation, error in zip(members, rotations, errors, strict=True):
            kernels.overlay(own, blurred, other.points(member), skeleton.seeds, skeleton.table, rotation, error)
        return rotations, errors


@dataclass(frozen=True, eq=False)
class Patch:
    """Some molecules of a crystal, at `centres`. See `kernels.grow` for `rows`."""

    points: Floats
    rows: Integers
    centres: Floats
    owners: Integers


class Tables:
    """The relabellings of one crystal's skeletons, end to end."""

    def __init__(self, packed: Packed) -> None:
        skeletons: list[Skeleton] = [packed.skeletons[members[0]] for members in packed.species.values()]
        self.table = np.concatenate([skeleton.table for skeleton in skeletons])
        starts = np.cumsum([0, *(len(skeleton.table) for skeleton in skeletons)]).tolist()
        self.places = dict(zip(packed.species, starts, strict=False))

    def patch(self, packed: Packed, owners: Integers, shifts: Floats | float = 0.0) -> Patch:
        """Return images of molecules of that crystal, or of one to be laid on it."""
        layout, rows = packed.layout, np.empty((len(owners), 3), np.int64)
        rows[:, 0], rows[:, 1] = layout.starts[owners], layout.starts[owners + 1]
        rows[:, 2] = [self.places.get(packed.skeletons[owner].key, -1) for owner in owners.tolist()]
        return Patch(layout.points, rows, layout.centres[owners] + shifts, owners)

    def grow(self, a: Patch, b: Patch, limits: Floats, rotations: Floats, shifts: Floats) -> tuple[Integers, Floats]:
        """Refine poses of `b` in place. Return each molecule's partner or -1, and the pair's mean squared distance."""
        partners, errors = np.empty((len(shifts), len(a.rows)), np.int64), np.empty((len(shifts), len(a.rows)))
        hands = np.sign(np.linalg.det(rotations))
        sides = (a.points, a.rows, a.centres, b.points, b.rows, b.centres)
        kernels.grow(*sides, self.table, limits, hands, rotations, shifts, partners, errors)
        return partners, errors
