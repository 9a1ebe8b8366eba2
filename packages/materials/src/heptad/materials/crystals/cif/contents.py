"""Every atom of one cell, from the listed sites and the symmetry, with its close neighbours and its hydrogens."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from heptad.shared import InputError

from .elements import BOND_SLACK, METAL, RADII, Flags, Floats, Integers
from .sites import MOST_ATOMS, Sites
from .symmetry import Symmetry

# An occupancy from here up counts as 1.
FULL = 0.98
# Two images of a site that are closer than this, in Å, are one atom. Those of a partial site may be alternatives.
SAME_FULL, SAME_PARTIAL = 0.5, 0.1
# Atoms of different molecules cannot both be present within this distance.
CONTACT = 2.3


@dataclass(frozen=True, eq=False)
class Contents:
    """Atom i is the image of `site[i]` under `operator[i]`.

    In `pairs` (n, 2), the second atom moved by `shifts` lies at `distances` from the first. Each pair is listed once.
    """

    sites: Sites
    site: Integers
    operator: Integers
    fractional: Floats
    pairs: Integers
    shifts: Integers
    distances: Floats

    @property
    def numbers(self) -> Integers:
        return self.sites.numbers[self.site]

    @property
    def occupancies(self) -> Floats:
        return self.sites.occupancies[self.site]

    @property
    def groups(self) -> Integers:
        """A number for each atom's disorder group, and 0 where it has none."""
        return np.unique(["", *self.sites.groups], return_inverse=True)[1][1:][self.site]

    def label(self, atom: int) -> str:
        return self.sites.labels[int(self.site[atom])][:20]


def components(count: int, pairs: Integers) -> Integers:
    """Return the number of the connected piece that each node lies in."""
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def fill_cell(sites: Sites, cell: Floats, symmetry: Symmetry) -> Contents:
    """Apply the symmetry. An atom on a special position, or one that is listed twice, appears once."""
    if len(sites.numbers) * len(symmetry.rotations) > MOST_ATOMS:
        raise InputError(f"has more than the limit of {MOST_ATOMS:,} atoms in its cell")
    listed = sites.coordinates if sites.fractional else sites.coordinates @ np.linalg.inv(cell)
    images = symmetry.images(listed)
    offsets = _wrapped(images - listed)
    fixing = np.linalg.norm(offsets @ cell, axis=2) < np.where(sites.occupancies < FULL, SAME_PARTIAL, SAME_FULL)
    distinct = np.ones_like(fixing)
    for index in np.flatnonzero(fixing.sum(axis=0) > 1):
        orbit = symmetry.images(listed[[index]] + offsets[fixing[:, index], index].mean(axis=0))[:, 0]
        same = np.linalg.norm(_wrapped(orbit[:, None] - orbit) @ cell, axis=2) < SAME_PARTIAL
        images[:, index], distinct[:, index] = orbit, ~np.tril(same, -1).any(axis=1)
    operator, site = np.nonzero(distinct)
    # A tiny negative number comes back from the first remainder as 1.
    fractional = images[operator, site] % 1.0 % 1.0
    numbers = sites.numbers[site]
    pairs, shifts, distances = _close_pairs(fractional, cell, max(2 * RADII[numbers].max() + BOND_SLACK, CONTACT))
    full = (sites.occupancies >= FULL)[site]
    twice = (distances < 0.2) & (numbers[pairs[:, 0]] == numbers[pairs[:, 1]]) & full[pairs].all(axis=1)
    keep = np.ones(len(site), bool)
    first, second = pairs[twice].T
    keep[np.where(site[first] > site[second], first, second)] = False
    left = keep[pairs].all(axis=1)
    renumbered = (np.cumsum(keep) - 1)[pairs[left]]
    return Contents(sites, site[keep], operator[keep], fractional[keep], renumbered, shifts[left], distances[left])


def count_hydrogens(contents: Contents) -> tuple[Floats, Flags]:
    """Return the hydrogens on each atom, weighted by occupancy, and which hydrogen atoms are bound to nothing.

    A hydrogen belongs to the atom at the likeliest distance within its own part of any disorder. One in the middle
    of a symmetric hydrogen bond is shared.
    """
    numbers, occupancies, groups = contents.numbers, contents.occupancies, contents.groups
    light = numbers[contents.pairs] == 1
    mixed = light[:, 0] != light[:, 1]
    pairs, distances = contents.pairs[mixed], contents.distances[mixed]
    hydrogen, parent = np.where(light[mixed, :1], pairs, pairs[:, ::-1]).T
    excess = distances - RADII[numbers[parent]] - 0.28
    misfit = np.abs(excess) + 0.6 * METAL[numbers[parent]]
    foreign = contents.operator[hydrogen] != contents.operator[parent]
    misfit += (occupancies[parent] < FULL) * (0.3 * foreign + np.abs(occupancies[parent] - occupancies[hydrogen]))
    misfit += (groups[hydrogen] != groups[parent]) * (groups[parent] > 0) * np.where(groups[hydrogen] > 0, 2.0, 0.1)
    near = excess < 0.45
    hydrogen, parent, misfit = hydrogen[near], parent[near], misfit[near]
    best = np.full(len(numbers), np.inf)
    np.minimum.at(best, hydrogen, misfit)
    chosen = misfit < best[hydrogen] + 1e-4
    hydrogen, parent = hydrogen[chosen], parent[chosen]
    shares = np.minimum(occupancies[hydrogen] / occupancies[parent], 1) / np.bincount(hydrogen)[hydrogen]
    counts = np.bincount(parent, shares, len(numbers))
    return np.maximum(counts, contents.sites.attached[contents.site]), (numbers == 1) & np.isinf(best)


def _wrapped(offsets: Floats) -> Floats:
    return offsets - np.round(offsets)


def _close_pairs(fractional: Floats, cell: Floats, cutoff: float) -> tuple[Integers, Integers, Floats]:
    points = fractional @ cell
    margins = cutoff * np.linalg.norm(np.linalg.inv(cell), axis=0)
    # Without this, a wrong cell or a heap of atoms in one place would make a list of all pairs.
    boxes = np.floor(points / 2).astype(np.int64) @ [1 << 40, 1 << 20, 1]
    heaped = np.unique(boxes, return_counts=True)[1].max() > 200
    if heaped or abs(np.linalg.det(cell)) < len(points) or margins.max() > 20:
        raise InputError("its atoms lie on top of each other; the cell, the symmetry or the coordinates are wrong")
    # The cell is padded, one axis after another, with the images that lie within reach of it.
    atoms, shifts = np.arange(len(points)), np.zeros((len(points), 3), np.int64)
    for axis, margin in enumerate(margins):
        steps = np.arange(-int(margin) - 1, int(margin) + 2)
        rows, columns = np.nonzero(np.abs(fractional[atoms, axis, None] + steps - 0.5) <= 0.5 + margin)
        atoms, shifts = atoms[rows], shifts[rows]
        shifts[:, axis] = steps[columns]
    found = KDTree(points).sparse_distance_matrix(KDTree(points[atoms] + shifts @ cell), cutoff, output_type="ndarray")
    first, second, shifts = found["i"], atoms[found["j"]], shifts[found["j"]]
    once = (first < second) | ((first == second) & (shifts @ [10_000, 100, 1] > 0))
    return np.stack([first, second], axis=1)[once], shifts[once], found["v"][once]
