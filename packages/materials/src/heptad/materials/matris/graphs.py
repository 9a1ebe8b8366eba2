"""The atom graph and the line graph of a structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ase import Atoms
from numpy.typing import NDArray
from torch import Tensor
from vesin import NeighborList

from heptad.shared.errors import InputError

MOST_PAIRS = 200_000_000
MOST_DENSITY = 3.0  # atoms per Å³; diamond has 0.18
OVERLAP = 0.01  # Å


@dataclass(frozen=True)
class Graph:
    """One structure or several, with N atoms, B bonds, S bonds within the angle cutoff and A angles.

    A bond is stored once. An arm is a short bond seen from one of its ends: arm 2s + k starts at end k of short bond s.
    """

    numbers: Tensor  # [N] atomic numbers
    owner: Tensor  # [N] the structure of each atom
    ends: Tensor  # [B, 2] atoms
    vectors: Tensor  # [B, 3] from end 0 to end 1, in Å
    short: Tensor  # [S] bonds
    arms: Tensor  # [A, 2] the target and the source of each angle
    volumes: Tensor  # [structures] in Å³, and 0 where the cell encloses none

    @property
    def rows(self) -> int:
        """The number of directed edges and angles, to which time and memory are proportional."""
        return 2 * len(self.ends) + len(self.arms)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Graph":
        """Return the graph on a device, with its lengths in a precision."""
        # Autograd refuses a tensor that was made under `inference_mode`, and takes a copy of it.
        moved = {
            name: part.to(device, dtype if part.is_floating_point() else part.dtype, copy=part.is_inference())
            for name, part in vars(self).items()
        }
        return replace(self, **moved)


def build_graph(atoms: Atoms, cutoff: float, angle_cutoff: float) -> Graph:
    """Find the bonds, periodic images included, and the angles, in time linear in the atoms."""
    ends, vectors = find_bonds(atoms, cutoff)
    squares = np.einsum("bx,bx->b", vectors, vectors)
    if len(squares) and squares.min() < OVERLAP**2:
        first, second = ends[squares.argmin()]
        raise InputError(f"atoms {first} and {second} (counted from 0) lie on top of each other")
    short = np.flatnonzero(squares < angle_cutoff**2)
    volume = abs(np.linalg.det(atoms.cell.array)) if atoms.pbc.any() else 0.0
    arms = _angles(ends[short].ravel(), len(atoms))
    parts = atoms.numbers.astype(np.int64), np.zeros(len(atoms), np.int64), ends, vectors, short, arms
    return Graph(*map(torch.from_numpy, (*parts, np.array([volume]))))


def find_bonds(atoms: Atoms, cutoff: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return each pair of atoms within the cutoff once, as ends [B, 2] and vectors [B, 3]."""
    positions, cell, periodic = atoms.positions, atoms.cell.array, atoms.pbc
    if not (np.isfinite(positions).all() and np.isfinite(cell).all()):
        raise InputError("the positions or the cell are not finite")
    if not periodic.all():
        # Vectors along open directions mean nothing, and may be missing.
        open_cell = cell * periodic[:, None]
        cell = np.concatenate([open_cell[periodic], np.linalg.svd(open_cell)[2][periodic.sum() :]])
        periodic = np.sort(periodic)[::-1].copy()
    volume = abs(np.linalg.det(cell))
    if volume < 1e-6 or (periodic.all() and len(atoms) > MOST_DENSITY * volume):
        raise InputError(f"the cell is flat or has collapsed, with a volume of {volume:.3g} Å³; lengths must be in Å")
    if periodic.all() and len(atoms) ** 2 / volume * 4.2 * cutoff**3 > MOST_PAIRS:
        raise InputError(f"{len(atoms):,} atoms have more than the limit of {MOST_PAIRS:,} pairs within {cutoff} Å")
    finder = NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
    ends, vectors = finder.compute(positions, cell, periodic, "PD")
    return np.asarray(ends, np.int64).reshape(-1, 2), np.asarray(vectors, np.float64).reshape(-1, 3)


def _angles(centres: NDArray[np.int64], atoms: int) -> NDArray[Any]:
    """Return the ordered pairs of different arms that start at one atom, given the atom of each arm."""
    order = np.argsort(centres, kind="stable")
    counts = np.bincount(centres, minlength=atoms)
    if (total := int(counts @ (counts - 1))) > MOST_PAIRS:
        raise InputError(f"the structure has {total:,} angles, above the limit of {MOST_PAIRS:,}; lengths must be in Å")
    partners = np.repeat(counts - 1, counts)
    first = np.repeat(np.arange(len(order)), partners)
    group_start = np.repeat(np.cumsum(counts) - counts, counts)
    second = np.arange(total) + np.repeat(group_start - (np.cumsum(partners) - partners), partners)
    second += second >= first
    return np.stack([order[first], order[second]], axis=1)


def join(graphs: Sequence[Graph]) -> Graph:
    """Return several graphs as one."""
    if len(graphs) == 1:
        return graphs[0]
    # torch_geometric takes seconds to import, which a calculator of single structures does not pay.
    from .batching import collate

    return Graph(**collate([vars(graph) for graph in graphs]))
