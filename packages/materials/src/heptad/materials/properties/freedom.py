"""What may move: which atoms are held, and which strains a cell may take."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixConstraint, FixScaled
from ase.data import atomic_numbers
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .symmetry import kinds_of

Array = NDArray[np.float64]
Fix = str | Sequence[int] | None


def hold(atoms: Atoms, fix: Fix) -> None:
    """Hold the atoms that `fix` names, besides those that are held already. No atom is then held twice."""
    held = _chosen(atoms, fix)
    others = []
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms):
            held[constraint.index] = True
        else:
            others.append(constraint)
    kept = [FixAtoms(mask=held)] if held.any() else []
    for constraint in others:
        if not isinstance(constraint, FixCartesian | FixScaled):
            kept.append(constraint)
        elif constraint.mask.any() and len(free := constraint.index[~held[constraint.index]]):
            kept.append(type(constraint)(free, constraint.mask))
    atoms.set_constraint(kept)


def _chosen(atoms: Atoms, fix: Fix) -> NDArray[np.bool_]:
    """Return the atoms in a list such as "0-7,12,O,z<4.5", or in a sequence of indices or of truth values."""
    count = len(atoms)
    chosen = np.zeros(count, bool)
    if fix is None:
        return chosen
    if not isinstance(fix, str):
        given = np.asarray(fix)
        if given.dtype == bool and given.shape == (count,):
            return given.copy()
        if given.size and (given.dtype.kind not in "iu" or given.min() < -count or given.max() >= count):
            raise InputError(f"fix must hold indices below {count}, or one truth value for each atom")
        chosen[given.astype(int)] = True
        return chosen
    for term in re.sub(r"\s*([-<>])\s*", r"\1", fix).replace(",", " ").split():
        if span := re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", term):
            first, last = int(span[1]), int(span[2] or span[1])
            if not first <= last < count:
                raise InputError(f"--fix {term}: the atoms are numbered upwards from 0 to {count - 1}")
            chosen[first : last + 1] = True
        elif side := re.fullmatch(r"([xyz])([<>])([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))", term.lower()):
            heights = atoms.positions[:, "xyz".index(side[1])]
            beyond = heights < float(side[3]) if side[2] == "<" else heights > float(side[3])
            if not beyond.any():
                raise InputError(
                    f"--fix {term} holds no atom: {side[1]} runs from {heights.min():.3f} to {heights.max():.3f} Å"
                )
            chosen |= beyond
        elif number := atomic_numbers.get(term.capitalize()):
            if number not in atoms.numbers:
                raise InputError(f"--fix {term}: {atoms.get_chemical_formula()} has no such atom")
            chosen |= atoms.numbers == number
        else:
            raise InputError(
                f"--fix {term!r} is not understood; give indices (0-7,12), elements (O) or a height in Å ('z<4.5')"
            )
    return chosen


def named_axes(letters: str) -> NDArray[np.bool_] | None:
    """Return which of the cell's vectors a word such as "ab" names, or None for any other word."""
    if not letters or not set(letters) <= set("abc") or len(set(letters)) < len(letters):
        return None
    return np.array([letter in letters for letter in "abc"])


def strain_projector(atoms: Atoms, axes: NDArray[np.bool_]) -> Array:
    """Return the projector [3, 3] on the directions in which a cell is strained when these of its vectors are free."""
    vectors = np.array(atoms.cell.complete())[axes]
    if axes.sum() == 1 and atoms.pbc.all():
        # Only a stretch along their normal leaves the other two vectors as they are.
        vectors = np.array(atoms.cell.reciprocal())[axes]
    projector: Array = np.linalg.pinv(vectors) @ vectors
    return projector


class StrainWithin(FixConstraint):  # type: ignore[misc]
    """Shows a cell filter the external pressure alone outside a subspace, so that it strains only that subspace.

    A filter's own mask is Cartesian, and would be wrong for a slab or a wire that does not lie along the axes.
    """

    def __init__(self, projector: Array, pressure: float) -> None:
        self.projector, self.outside = projector, pressure * np.eye(3)

    def adjust_stress(self, atoms: Atoms, stress: Array) -> None:
        excess = self.projector @ (voigt_6_to_full_3x3_stress(stress) + self.outside) @ self.projector
        stress[:] = full_3x3_to_voigt_6_stress(excess - self.outside)

    def adjust_positions(self, atoms: Atoms, new: Array) -> None:
        """Leave the positions free."""

    def adjust_forces(self, atoms: Atoms, forces: Array) -> None:
        """Leave the forces as they are."""


def symmetry_constraint(atoms: Atoms, tolerance: float, projector: Array) -> Any:
    """Make `atoms` exactly symmetric, and return the constraint that keeps them so.

    An operation is left out if it would exchange atoms of different masses or moments, a held atom with a free one, or
    a held direction of the cell with a free one. Those that remain are a subgroup.
    """
    from ase.constraints import FixSymmetry

    if atoms.cell.rank < 3:
        raise InputError("symmetry is found from a cell of three vectors, which this structure does not have")
    bare = kinds_of(atoms)
    symmetry = FixSymmetry(bare, symprec=tolerance)
    atoms.set_cell(bare.cell, apply_constraint=False)
    atoms.set_positions(bare.positions, apply_constraint=False)
    mobility = np.tile(np.eye(3)[:, None], (1, len(atoms), 1))  # [direction of a push, atom, what is left of it]
    for push in mobility:
        for constraint in atoms.constraints:
            constraint.adjust_forces(atoms, push)
    mobility = mobility.transpose(1, 0, 2)
    basis = np.array(atoms.cell).T
    kept = []
    for index, (rotation, images) in enumerate(zip(symmetry.rotations, symmetry.symm_map, strict=True)):
        turn = basis @ rotation @ np.linalg.inv(basis)
        same_atoms = np.allclose(turn @ mobility @ turn.T, mobility[images], atol=1e-6)
        if same_atoms and np.allclose(turn @ projector @ turn.T, projector, atol=1e-6):
            kept.append(index)
    symmetry.rotations, symmetry.translations = symmetry.rotations[kept], symmetry.translations[kept]
    symmetry.symm_map = [symmetry.symm_map[index] for index in kept]
    return symmetry
