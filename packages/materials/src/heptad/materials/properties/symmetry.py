"""The symmetry of a crystal, and the directions in which it is no crystal."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.spacegroup.symmetrize import check_symmetry, refine_symmetry
from numpy.typing import NDArray

from heptad.shared.errors import InputError

# An empty layer this thick, in Å between the nuclei on its two sides, makes a periodic cell a slab or a box.
VACUUM = 7.0
# Atoms within this many Å of symmetric places are put on them. After that, symmetry holds to EXACT.
TOLERANCE = 1e-3
EXACT = 1e-5


def moments(atoms: Atoms) -> NDArray[np.float64]:
    """Return the initial magnetic moments to 0.1 μB, so that the noise of a DFT run breaks no symmetry."""
    return np.asarray(atoms.get_initial_magnetic_moments().round(1) + 0.0, float)


def symmetrised(atoms: Atoms) -> Atoms:
    """Return a copy with exact symmetry, in the same axes and order."""
    kinds, result = kinds_of(atoms), atoms.copy()
    _dataset(kinds, TOLERANCE)
    refine_symmetry(kinds, TOLERANCE)
    result.set_cell(kinds.cell, apply_constraint=False)
    result.positions = kinds.positions
    return result


def space_group(atoms: Atoms) -> Any:
    """Return spglib's dataset. Atoms of one element count as different if their masses or moments do."""
    return _dataset(kinds_of(atoms), EXACT)


def point_group(atoms: Atoms) -> NDArray[np.float64]:
    """Return the Cartesian rotations [n, 3, 3] that map the crystal, as its cell repeats it, onto itself."""
    axes = atoms.cell.array.T
    return np.asarray(axes @ np.unique(space_group(atoms).rotations, axis=0) @ np.linalg.inv(axes), float)


def open_axes(atoms: Atoms) -> NDArray[np.bool_]:
    """Return, for each axis of the cell, whether it is not periodic or crosses vacuum."""
    return np.array([not atoms.pbc[axis] or widest_gap(atoms, axis)[1] > VACUUM for axis in range(3)])


def widest_gap(atoms: Atoms, axis: int) -> tuple[float, float]:
    """Return the fractional coordinate of the middle of the widest empty layer along an axis, and its width in Å."""
    normal = np.linalg.inv(atoms.cell.complete())[:, axis]
    places = np.sort(atoms.positions @ normal % 1)
    gaps = np.diff(places, append=places[0] + 1)
    return float(places[gaps.argmax()] + gaps.max() / 2), float(gaps.max() / np.linalg.norm(normal))


def kinds_of(atoms: Atoms) -> Atoms:
    """Return the crystal with one atomic number for each combination of element, mass and moment."""
    traits = np.column_stack([atoms.numbers, atoms.get_masses().round(4), moments(atoms)])
    kinds = np.unique(traits, axis=0, return_inverse=True)[1].ravel() + 1
    return Atoms(numbers=kinds, positions=atoms.positions, cell=atoms.cell, pbc=True)


def _dataset(kinds: Atoms, tolerance: float) -> Any:
    try:
        return check_symmetry(kinds, tolerance)
    except Exception as error:  # spglib's class of errors changes with its release
        raise InputError(f"the symmetry cannot be found; are two atoms in one place? ({error})") from None
