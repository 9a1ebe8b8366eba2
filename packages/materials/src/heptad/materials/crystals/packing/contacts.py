"""Atoms of different molecules that are too close."""

from functools import cache

import gemmi
import numpy as np
from scipy.spatial import cKDTree

from ..crystal import Crystal
from ..shells import Floats, Integers, layout_of

OVERLAP = 0.7


@cache
def radii() -> Floats:
    """Return van der Waals radii in Å by atomic number, from gemmi. Those of organic elements are Bondi's."""
    return np.array([round(gemmi.Element(number).vdw_r, 2) for number in range(119)])


def collisions(crystal: Crystal) -> int:
    """Count the pairs of heavy atoms in different molecules whose van der Waals radii overlap by 0.7 Å or more.

    With a cell, the count is for one cell, and a molecule can collide with its own image.
    """
    layout = layout_of(crystal)
    owners = np.arange(len(layout.centres)).repeat(np.diff(layout.starts))
    sizes = radii()[np.concatenate([molecule.numbers for molecule in crystal.molecules])]
    first, second, distances = close_pairs(
        layout.points + layout.centres[owners], owners, layout.cell, 2 * sizes.max() - OVERLAP + 1e-6
    )
    return int((sizes[first] + sizes[second] - distances >= OVERLAP - 1e-9).sum()) // 2


def close_pairs(
    points: Floats, owners: Integers, cell: Floats | None, reach: float
) -> tuple[Integers, Integers, Floats]:
    """Return both atoms and the distance of each pair within `reach` that is not in one molecule, in both orders."""
    atoms, inside, around = np.arange(len(points)), points, points
    if cell is not None:
        inside = points - np.floor(points @ np.linalg.inv(cell)) @ cell
        atoms, around = padded(inside, cell, reach)
    pairs = cKDTree(inside).sparse_distance_matrix(cKDTree(around), reach, output_type="ndarray")
    first, second = pairs["i"], atoms[pairs["j"]]
    moved = (around[pairs["j"]] - inside[first]) - (points[second] - points[first])
    apart = (owners[first] != owners[second]) | (np.abs(moved).sum(axis=1) > 1e-3)
    return first[apart], second[apart], pairs["v"][apart]


def padded(points: Floats, cell: Floats, reach: float) -> tuple[Integers, Floats]:
    """Return the index and the position of every image of `points` within `reach` of the cell, and some more."""
    inverse = np.linalg.inv(cell)
    atoms, places = np.arange(len(points)), points @ inverse
    places -= np.floor(places)
    for axis, margin in enumerate(reach * np.linalg.norm(inverse, axis=0)):
        steps = np.arange(-np.ceil(margin), np.ceil(margin) + 1)
        kept, step = np.nonzero(np.abs(places[:, axis, None] + steps - 0.5) <= 0.5 + margin)
        atoms, places = atoms[kept], places[kept]
        places[:, axis] += steps[step]
    return atoms, places @ cell
