"""The motions that take a cluster into itself wherever the two overlap: candidates for its symmetry operations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ..packing.packed import Packed, Tables
from ..shells import Floats, Integers

# Heavy atoms of two molecules that are closer, in Å, are in one place. Noise does not bring a contact down to it.
CLASH = 1.7
VOXEL = 0.6
# Each round's limit on a pair's RMSD, in tolerances. Two molecules err by √2 times as much as one.
ROUNDS = np.array([3.0, 2.0, 1.5, 1.5])
# The turns that a lattice allows, and how far from one of them a motion may be, in radians.
TURNS = np.radians([0.0, 60.0, 90.0, 120.0, 180.0])
SLACK = np.radians(12.0)
# The most operations that are examined, and about the most pairs of a start and a molecule for each species.
MOST, MOST_WORK = 400, 40_000


@dataclass(frozen=True, eq=False)
class Operation:
    """The motion x → R·x + t. It lays `support` molecules on others, and `conflicts` across others.

    `partners` gives for each molecule the one that is laid on it, or -1.
    """

    rotation: Floats
    shift: Floats
    support: float
    conflicts: int
    partners: Integers


class Room:
    """The voxels that a cluster fills, as far as 100 Å from the origin."""

    def __init__(self, packed: Packed) -> None:
        layout = packed.layout
        self.starts = layout.starts
        self.atoms = layout.points + layout.centres.repeat(np.diff(layout.starts), axis=0)
        near = self.atoms[np.abs(self.atoms).max(axis=1) < 100]
        self.half = int(np.abs(near).max(initial=0.0) / VOXEL) + 6
        steps = np.indices((7, 7, 7)).reshape(3, -1).T - 3
        steps = steps[np.linalg.norm(steps, axis=1) * VOXEL < CLASH]
        width = 2 * self.half + 1
        self.strides = np.array([width * width, width, 1])
        self.filled = np.zeros(width**3, bool)
        self.filled[self._voxels(near)[:, None] + steps @ self.strides] = True

    def _voxels(self, points: Floats) -> Integers:
        return np.asarray((np.rint(points / VOXEL).clip(-self.half, self.half) + self.half) @ self.strides, np.int64)

    def hits(self, rotation: Floats, shift: Floats) -> NDArray[np.bool_]:
        """Return which molecules a motion takes into the cluster's own room."""
        return np.logical_or.reduceat(self.filled[self._voxels(self.atoms @ rotation.T + shift)], self.starts[:-1])


def find_operations(packed: Packed, room: Room, tolerance: float) -> list[Operation]:
    """Return the candidates, the best supported first. The cluster is centred on the origin."""
    tables, count = Tables(packed), len(packed.skeletons)
    whole = tables.patch(packed, np.arange(count))
    rotations, shifts = _starts(packed, ROUNDS[-1] * tolerance)
    partners, _ = tables.grow(whole, whole, tolerance * ROUNDS, rotations, shifts)
    sizes = np.diff(packed.layout.starts)
    # A lone atom meets another by chance more easily than a molecule does.
    weights = np.minimum(sizes, 4) / min(sizes.max(), 4)
    hands = np.sign(np.linalg.det(rotations))[:, None, None]
    axes = Rotation.from_matrix(hands * rotations).as_rotvec()
    angles = np.linalg.norm(axes, axis=1)
    turns = TURNS[np.abs(angles[:, None] - TURNS).argmin(axis=1)]
    exact = hands * Rotation.from_rotvec(axes * (turns / np.maximum(angles, 1e-12))[:, None]).as_matrix()
    supports = ((partners >= 0) @ weights) * (np.abs(angles - turns) < SLACK)
    supports[(hands.ravel() > 0) & (turns == 0) & (np.linalg.norm(shifts, axis=1) < CLASH)] = 0  # the identity
    found, seen = [], set()
    for index in np.argsort(-supports, kind="stable")[: np.count_nonzero(supports)]:
        pairs = partners[index]
        if (mark := (pairs.tobytes(), hands[index].item(), turns[index])) in seen:
            continue
        seen.add(mark)
        moved = pairs[pairs >= 0]
        # The exact turn is made about the molecules that the motion was fitted to.
        middle = sizes[moved] @ packed.layout.centres[moved] / sizes[moved].sum()
        shift = shifts[index] + (rotations[index] - exact[index]) @ middle
        hits = room.hits(exact[index], shift)
        hits[moved] = False
        if (conflicts := int(hits.sum())) <= 0.7 * supports[index]:
            found.append(Operation(exact[index], shift, float(supports[index]), conflicts, pairs))
        if len(seen) == MOST:
            break
    return sorted(found, key=lambda one: 1.5 * one.conflicts - one.support)


def _starts(packed: Packed, limit: float) -> tuple[Floats, Floats]:
    """Return the motions that lay any molecule on one of the inner ones."""
    centres, main = packed.layout.centres, packed.main_species()
    rotations, shifts = [], []
    for key, members in packed.species.items():
        work = 0
        for place, anchor in enumerate(packed.inner_first(members)[: 8 if key in main else 4]):
            if place >= 2 and work > MOST_WORK:
                break
            # Translation and inversion need no fit, so they are found however poorly a molecule shows its orientation.
            turns = np.tile([np.eye(3), -np.eye(3)], (len(members), 1, 1))
            sources = np.repeat(members, 2)
            if not packed.slender(anchor) and (key in main or len(packed.skeletons[anchor].seeds) <= 4):
                fitted, errors = packed.overlays(anchor, packed, members)
                new = (errors < limit) & (np.abs(np.trace(fitted, axis1=2, axis2=3)) < 1 + 2 * np.cos(SLACK))
                turns = np.concatenate([turns, fitted[new]])
                sources = np.concatenate([sources, np.array(members)[np.nonzero(new)[0]]])
            work += len(turns) * len(centres)
            rotations.append(turns)
            shifts.append(centres[anchor] - np.einsum("pij,pj->pi", turns, centres[sources]))
    return np.concatenate(rotations), np.concatenate(shifts)
