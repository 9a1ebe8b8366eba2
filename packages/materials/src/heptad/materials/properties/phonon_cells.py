"""The cells and the band path of a phonon calculation. Matrices act on columns of lattice vectors, as phonopy's do."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.dft.kpoints import parse_path_string
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray
from phonopy.structure.cells import get_primitive_matrix_by_centring

from heptad.shared.errors import InputError

from .symmetry import point_group, space_group, widest_gap

Array = NDArray[np.float64]
Axes = NDArray[np.bool_]
# The vacuum, in Å, that stands for an axis that is not periodic.
PADDING = 20.0


def numbers(value: Any, name: str, sizes: Sequence[int], *, whole: bool) -> Array:
    """Return a flat array from an argument or from a value in a file, which may be text."""
    try:
        words = value.replace(",", " ").replace("x", " ").split() if isinstance(value, str) else value
        flat = np.asarray(words, float).ravel()
    except (TypeError, ValueError):
        flat = np.empty(0)
    if flat.size not in sizes or not (np.abs(flat) < 1e5).all() or (whole and (flat != flat.round()).any()):
        wanted = f"{' or '.join(map(str, sizes))} {'whole numbers' if whole else 'numbers'}"
        raise InputError(f"{name} must be {wanted}, not {' '.join(str(value).split())[:60]!r}")
    return flat


def supercell_matrix(value: Any, name: str) -> Array:
    """Return a 3×3 matrix from its diagonal or its nine entries."""
    flat = numbers(value, name, (3, 9), whole=True)
    matrix = np.diag(flat) if flat.size == 3 else flat.reshape(3, 3)
    if np.linalg.det(matrix) < 0.5 or (flat.size == 3 and flat.min() < 1):
        raise InputError(f"{name} must hold the cell at least once, and keep its handedness")
    return matrix


def mesh_numbers(value: Any, name: str) -> list[int]:
    """Return the numbers of wave vectors along the three axes."""
    flat = numbers(value, name, (3,), whole=True)
    if flat.min() < 1 or flat.prod() > 1e6:
        raise InputError(f"{name} must be at least 1 along each axis, and hold at most a million points")
    return [int(count) for count in flat]


def boxed(atoms: Atoms, open_: Axes) -> Atoms:
    """Return a slab or a wire in one piece, in the middle of open axes that stand at right angles to the others."""
    result = atoms.copy()
    cell = atoms.cell.complete().array
    for axis in np.flatnonzero(open_ & atoms.pbc).tolist():
        beyond = result.positions @ np.linalg.inv(cell)[:, axis] - widest_gap(atoms, axis)[0]
        result.positions -= np.outer(np.floor(beyond), cell[axis])
    box = Cell(cell * ~open_[:, None]).complete().array
    for axis in np.flatnonzero(open_).tolist():
        normal = box[axis].copy()
        heights = result.positions @ normal
        length = np.ptp(heights) + (widest_gap(atoms, axis)[1] if atoms.pbc[axis] else PADDING)
        result.positions += normal * (length - heights.min() - heights.max()) / 2
        box[axis] *= length
    result.set_cell(box)
    return result


def standard_lattices(atoms: Atoms) -> tuple[Array, Array]:
    """Return the standard primitive and conventional lattice vectors, as rows, without turning the crystal."""
    group = space_group(atoms)
    conventional = np.linalg.inv(group.transformation_matrix).T @ atoms.cell.array
    conventional *= np.sign(np.linalg.det(group.transformation_matrix))
    return get_primitive_matrix_by_centring(group.international[0]).T @ conventional, conventional


def primitive_cell(atoms: Atoms, lattice: Array) -> Atoms:
    """Return the crystal in a primitive lattice of its own."""
    result = atoms[np.unique(space_group(atoms).mapping_to_primitive, return_index=True)[1]]
    result.set_cell(lattice)
    result.wrap()
    return result


def repeats(lattice: Array, length: float, periodic: Axes) -> Array:
    """Return how often to repeat each vector so that no atom is nearer than `length` to an image of itself."""
    lengths, wanted = np.linalg.norm(lattice, axis=1).round(6), length
    while True:
        counts = np.where(periodic, np.ceil(wanted / lengths), 1.0)
        reduced = np.asarray(minkowski_reduce(counts[:, None] * lattice, periodic)[0])
        if np.linalg.norm(reduced[periodic], axis=1).min() >= length - 1e-4:
            return counts
        wanted *= 1.03


def least_supercell(primitive: Atoms, length: float) -> Array:
    """Return the smaller of the multiples of the two standard lattices that reach `length` and keep the point group."""
    rotations, found = point_group(primitive), []
    for lattice in standard_lattices(primitive):
        vectors = (repeats(lattice, length, np.ones(3, bool))[:, None] * lattice).T
        turned = np.linalg.inv(vectors) @ rotations @ vectors
        matrix = np.linalg.solve(primitive.cell.array.T, vectors).round()
        found.append((not np.allclose(turned, turned.round(), atol=1e-4), round(np.linalg.det(matrix)), matrix))
    return np.asarray(min(found, key=lambda choice: choice[:2])[2], float)


def band_path(lattice: Array, periodic: Axes, path: str | None) -> tuple[list[tuple[str, str]], dict[str, Array]]:
    """Return the legs of a path, and its points in fractions of the reciprocal vectors of this very `lattice`.

    The points are those of Setyawan and Curtarolo, which ASE carries over from its standard cell to any other.
    """
    axes = np.flatnonzero(periodic)
    vectors = np.zeros((3, 3))
    # ASE wants a sheet in the first two axes and in the xy plane. The same metric gives the same fractions.
    vectors[: len(axes), : len(axes)] = np.linalg.cholesky(lattice[axes] @ lattice[axes].T)
    try:
        found = Cell(vectors).bandpath(npoints=0, pbc=np.arange(3) < len(axes))
    except RuntimeError:
        # A lattice on the border between two types gets the middles of three faces of its reciprocal cell.
        standard = ",".join(f"GB{axis + 1}" for axis in axes)
        points = {"G": np.zeros(3)} | {f"B{axis + 1}": np.eye(3)[axis] / 2 for axis in axes}
    else:
        standard = found.path
        points = {name: point[: len(axes)] @ np.eye(3)[axes] for name, point in found.special_points.items()}
    parts = parse_path_string(standard if path is None else path.replace("Γ", "G").replace(" ", "").replace("-", ""))
    if any(name not in points for part in parts for name in part) or any(len(part) < 2 for part in parts):
        raise InputError(
            f"the path {path!r} must join points of this lattice, which has {', '.join(points)}; "
            f"its standard path is {standard}"
        )
    return [leg for part in parts for leg in pairwise(part)], points
