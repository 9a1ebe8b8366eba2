"""Clusters of whole molecules cut from a crystal: S⁴, and two simpler crops to compare it with."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..crystals.crystal import Crystal, Molecule
from ..crystals.shells import neighbours

CROPS = ("s4", "nearest", "ball")
SHELL = 4.5  # Å


@dataclass(frozen=True, eq=False)
class Surroundings:
    """The molecules around one, itself first, by their shortest distance to it. They hold more than any crop takes."""

    owners: NDArray[np.int64]
    shifts: NDArray[np.float64]
    distances: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Cropper:
    """Cuts crops of at most `budget` atoms from one crystal, and remembers the surroundings that it has found."""

    crystal: Crystal
    budget: int
    shell: float = SHELL

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        return np.array([len(molecule) for molecule in self.crystal.molecules])

    @cached_property
    def _known(self) -> dict[int, Surroundings]:
        return {}

    def around(self, centre: int) -> Surroundings:
        """Return whole shells, up to the first that overflows the budget."""
        shells, found = 1, -1
        while centre not in self._known:
            near = Surroundings(*neighbours(self.crystal, centre, reach=shells * self.shell))
            if self._sizes[near.owners].sum() > self.budget or (
                self.crystal.cell is None and len(near.owners) == found
            ):
                self._known[centre] = near
            shells, found = shells + 1, len(near.owners)
        return self._known[centre]

    def choose(self, kind: str, rng: np.random.Generator) -> tuple[Surroundings, NDArray[np.int64]]:
        """Draw a centre, and return its surroundings with the places of the crop's molecules, the centre first."""
        near = self.around(int(rng.integers(len(self._sizes))))
        sizes = self._sizes[near.owners]
        if kind == "s4":
            return near, self._by_shells(near, sizes, rng)
        order = np.arange(len(sizes))
        if kind == "ball":
            centres = np.array([m.positions.mean(0) for m in self.crystal.molecules])[near.owners] + near.shifts
            order = np.argsort(np.linalg.norm(centres - centres[0], axis=1), kind="stable")
        return near, order[: max(1, int((sizes[order].cumsum() <= self.budget).sum()))]

    def _by_shells(self, near: Surroundings, sizes: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        """Take whole shells while they fit, and from the first that does not, molecules in the crystal's ratio."""
        shells = np.r_[-1, near.distances[1:] // self.shell]
        wanted, chosen, room = rng.integers(shells.max() + 1), [0], self.budget - sizes[0]
        names = [molecule.smiles for molecule in self.crystal.molecules]
        for shell in range(wanted + 1):
            members = np.flatnonzero(shells == shell)
            if sizes[members].sum() > room:
                per_cell, here = Counter(names), Counter(names[owner] for owner in near.owners[members])
                weights = np.array([per_cell[names[owner]] / here[names[owner]] for owner in near.owners[members]])
                members = rng.choice(members, len(members), replace=False, p=weights / weights.sum())
                # Stopping at the first that does not fit keeps small molecules from filling what room is left.
                return np.array([*chosen, *members[sizes[members].cumsum() <= room]], np.int64)
            chosen, room = [*chosen, *members], room - sizes[members].sum()
        return np.array(chosen, np.int64)

    def crop(self, kind: str, rng: np.random.Generator) -> list[Molecule]:
        """Return a crop's molecules in random order, so that a copy's number does not tell its shell."""
        (near, chosen), molecules = self.choose(kind, rng), self.crystal.molecules
        places = ((molecules[near.owners[k]], near.shifts[k]) for k in rng.permutation(chosen))
        return [Molecule(molecule.smiles, molecule.positions + shift) for molecule, shift in places]
