"""The molecules around one molecule, in order of the shortest distance between their heavy atoms."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.jit import fast

from .crystal import Crystal, Molecule

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Shell = tuple[Integers, Floats, Floats]

# Contacts that differ by less, in Å, are taken to be equal by symmetry.
TIE = 1e-4
MOST_IMAGES = 20_000_000


@dataclass(frozen=True, eq=False)
class Layout:
    """A crystal as arrays. Molecule m is `points[starts[m]:starts[m + 1]] + centres[m]`, within `radii[m]` of it.

    `cell` spans the crystal's lattice with short vectors.
    """

    points: Floats
    starts: Integers
    centres: Floats
    radii: Floats
    cell: Floats | None


def neighbours(crystal: Crystal, centre: int, *, reach: float | None = None, count: int | None = None) -> Shell:
    """Return the molecules within `reach` Å of molecule `centre`, or the nearest `count`, or those that are both.

    The result is `owners` (n,), indices into `crystal.molecules`; `shifts` (n, 3), the lattice vectors in Å to add to
    their positions; and the rising `distances` (n,). The centre comes first. A cluster may have fewer than `count`.
    """
    if not 0 <= centre < len(crystal.molecules):
        raise InputError(f"{crystal.name}: has {len(crystal.molecules)} molecules, and none with the index {centre}")
    if reach is None and count is None:
        raise InputError("give the reach of the shell, or its count of molecules")
    if reach is not None and not 0 <= reach < np.inf:
        raise InputError(f"the reach must be a distance of 0 Å or more, not {reach}")
    if count is not None and count < 1:
        raise InputError(f"a shell holds at least 1 molecule, not {count}")
    return shell_of(layout_of(crystal), centre, reach=reach, count=count)


def cluster(crystal: Crystal, centre: int, count: int) -> Crystal:
    """Cut out molecule `centre` and those in closest contact with it, `count` in all."""
    owners, shifts, _ = neighbours(crystal, centre, count=count)
    chosen = (crystal.molecules[owner] for owner in owners)
    moved = (Molecule(one.smiles, one.positions + shift) for one, shift in zip(chosen, shifts, strict=True))
    return Crystal(crystal.name, None, tuple(moved))


def layout_of(crystal: Crystal, orders: list[Integers] | None = None) -> Layout:
    """Return a crystal's arrays, with the atoms of each molecule in `orders` if they are given."""
    if not crystal.molecules:
        raise InputError(f"{crystal.name}: has no molecules")
    blocks = [molecule.positions for molecule in crystal.molecules]
    if orders is not None:
        blocks = [block[order] for block, order in zip(blocks, orders, strict=True)]
    points = np.concatenate(blocks, dtype=np.float64)
    if not np.abs(points).max() < 1e9:
        raise InputError(f"{crystal.name}: has positions that are not finite, or absurdly large")
    starts = np.cumsum([0, *map(len, blocks)])
    sizes = starts[1:] - starts[:-1]
    centres = np.add.reduceat(points, starts[:-1]) / sizes[:, None]
    points -= centres.repeat(sizes, axis=0)
    radii = np.sqrt(np.maximum.reduceat(np.einsum("ij,ij->i", points, points), starts[:-1]))
    if crystal.cell is not None and not 1 < abs(np.linalg.det(crystal.cell)) < np.inf:
        raise InputError(f"{crystal.name}: its cell has no volume")
    cell = None if crystal.cell is None else reduced(crystal.cell)
    return Layout(np.ascontiguousarray(points), starts, centres, radii, cell)


def reduced(vectors: Floats) -> Floats:
    """Return a basis of the same lattice in which no vector gets shorter by adding a multiple of another."""
    basis, changed = np.array(vectors, np.float64), True
    while changed:
        changed, products = False, (basis @ basis.T).tolist()
        for i, j in permutations(range(len(basis)), 2):
            if abs(products[i][j]) > 0.500001 * products[j][j]:
                basis[i] -= round(products[i][j] / products[j][j]) * basis[j]
                changed = True
                break
    return basis


def images(points: Floats, cell: Floats | None, middle: Floats, radius: float | Floats) -> tuple[Integers, Floats]:
    """Return the index and the lattice shift of each image of `points` within its `radius` of `middle`."""
    apart = points - middle
    if cell is None:
        owners = np.flatnonzero(np.einsum("ij,ij->i", apart, apart) <= np.square(radius))
        return owners, np.zeros((len(owners), 3))
    inverse = np.linalg.inv(cell)
    # A ball spans this many cells to either side, whatever the angles.
    span = np.max(radius) * np.sqrt((inverse * inverse).sum(axis=0))
    widths = np.floor(2 * span) + 1
    if widths.prod() * len(points) > MOST_IMAGES:
        raise InputError(f"more than the limit of {MOST_IMAGES:,} images lie within {np.max(radius):.0f} Å")
    first = np.ceil(-apart @ inverse - span) @ cell
    steps = np.indices(widths.astype(int).tolist()).reshape(3, -1).T @ cell
    apart += first
    squares = (apart * apart).sum(axis=1)[:, None] + 2 * apart @ steps.T + (steps * steps).sum(axis=1)
    owners, which = np.nonzero(squares <= np.square(radius).reshape(-1, 1) + 1e-9)
    return owners, first[owners] + steps[which]


def shell_of(layout: Layout, centre: int, *, reach: float | None = None, count: int | None = None) -> Shell:
    """Do as `neighbours` does, for a crystal that is already in arrays."""
    limit = reach if reach is not None else np.inf if layout.cell is None else 5.5
    middle, own = layout.centres[centre], layout.points[layout.starts[centre] : layout.starts[centre + 1]]
    while True:
        bound = limit + TIE + layout.radii[centre]
        owners, shifts = images(layout.centres, layout.cell, middle, bound + layout.radii)
        places = layout.centres[owners] + shifts - middle
        distances = _contacts(own, layout.points, layout.starts, owners, places, bound)
        if reach is not None or count is None or layout.cell is None or (distances <= limit).sum() >= count:
            break
        limit *= 1.4
    distances[(owners == centre) & (np.abs(shifts).sum(axis=1) < 1e-3)] = -1.0
    order = np.argsort(distances, kind="stable")[: (distances <= limit + TIE * (reach is None)).sum()]
    if count is not None and len(order) > count:
        order = _most_compact(order, distances, places, count)
    shifts[order[0]] = distances[order[0]] = 0.0
    return owners[order], shifts[order], distances[order]


def _most_compact(order: Integers, distances: Floats, places: Floats, count: int) -> Integers:
    """Keep `count`. Among equal contacts at the edge take those nearest to the rest, so that rounding has no say."""
    ranked = distances[order]
    first, last = np.searchsorted(ranked, [ranked[count - 1] - TIE, ranked[count - 1] + TIE])
    if last <= count:
        return order[:count]
    kept, tied = order[:first].tolist(), order[first:last].tolist()
    while len(kept) < count:
        spread = np.linalg.norm(places[tied][:, None] - places[kept], axis=2).sum(axis=1)
        kept.append(tied.pop(int(spread.argmin())))
    return np.array(sorted(kept, key=distances.__getitem__))


@fast
def _contacts(own: Floats, points: Floats, starts: Integers, owners: Integers, places: Floats, bound: float) -> Floats:
    """Return each image's shortest distance to `own`, among its atoms within `bound` of the origin."""
    distances = np.empty(len(owners))
    for image in range(len(owners)):
        least = 1e300
        for atom in range(starts[owners[image]], starts[owners[image] + 1]):
            x = points[atom, 0] + places[image, 0]
            y = points[atom, 1] + places[image, 1]
            z = points[atom, 2] + places[image, 2]
            if x * x + y * y + z * z <= bound * bound:
                for other in range(len(own)):
                    u, v, w = x - own[other, 0], y - own[other, 1], z - own[other, 2]
                    square = u * u + v * v + w * w
                    least = square if square < least else least
        distances[image] = np.sqrt(least)
    return distances
