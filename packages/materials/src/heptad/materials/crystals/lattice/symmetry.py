"""A crystal's space group, from spglib, and the crystal in that group's standard cell."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gemmi
import numpy as np
import spglib
from scipy.spatial import cKDTree

from heptad.shared import ComputationError

from ..crystal import Crystal, Molecule, graph_of
from ..packing.contacts import padded
from ..shells import Floats, Integers, layout_of
from .groups import symmetric_cell


@dataclass(frozen=True, eq=False)
class Standard:
    """A crystal with exact symmetry in its conventional cell, whose corner was at `origin` in the old frame.

    Operation k is f → f·matrices[k] + offsets[k], and takes atom i to `images[k, i]`, counting through all molecules.
    """

    crystal: Crystal
    origin: Floats
    group: gemmi.SpaceGroup
    matrices: Floats
    offsets: Floats
    images: Integers


def standardised(crystal: Crystal, precision: float) -> Standard:
    """Find the space group to within `precision` Å. Atoms are alike if their elements and numbers of hydrogens are."""
    cell = layout_of(crystal).cell
    assert cell is not None
    cell = cell * np.sign(np.linalg.det(cell))
    kinds = np.concatenate([_kinds(molecule.smiles) for molecule in crystal.molecules])
    places = np.concatenate([molecule.positions for molecule in crystal.molecules]) @ np.linalg.inv(cell)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # on the way in which spglib will report errors
        try:
            found: Any = spglib.get_symmetry_dataset((cell, places % 1, kinds), symprec=precision)
        except getattr(spglib, "SpglibError", ()):
            found = None
        if found is None:
            raise ComputationError(f"{crystal.name}: spglib finds no space group; atoms may lie on each other")
        listed: Any = spglib.get_symmetry_from_database(found.hall_number)
    matrices, offsets = listed["rotations"].transpose(0, 2, 1).astype(float), listed["translations"]
    conventional = np.linalg.inv(found.transformation_matrix).T @ cell
    places = places @ found.transformation_matrix.T + found.origin_shift
    centrings = offsets[(matrices == np.eye(3)).all(axis=(1, 2))]
    cuts = np.cumsum([len(molecule) for molecule in crystal.molecules])[:-1]
    primitive: dict[int, tuple[str, Floats]] = {}
    for molecule, own, homes in zip(
        crystal.molecules, np.split(places, cuts), np.split(found.mapping_to_primitive, cuts), strict=True
    ):
        primitive.setdefault(int(homes.min()), (molecule.smiles, own))
    molecules = [(smiles, own + centring) for centring in centrings for smiles, own in primitive.values()]
    places = np.concatenate([own - np.floor(own.mean(axis=0) + 1e-6) for _, own in molecules])
    cell = symmetric_cell(conventional, matrices)
    atoms, points = padded(places @ cell, cell, 1.0)
    moved = places @ matrices + offsets[:, None]
    images = atoms[cKDTree(points).query(moved % 1 @ cell)[1]]
    apart = places[images] - moved
    places = places + ((apart - apart.round()) @ np.linalg.inv(matrices)).mean(axis=0)
    blocks = np.split(places @ cell, np.cumsum([len(own) for _, own in molecules])[:-1])
    whole = tuple(Molecule(smiles, block) for (smiles, _), block in zip(molecules, blocks, strict=True))
    group = gemmi.find_spacegroup_by_ops(gemmi.GroupOps(list(map(operation_of, matrices, offsets))))
    result = Crystal(crystal.name, cell, whole, crystal.notes, space_group=group.hm)
    return Standard(result, -found.origin_shift @ conventional, group, matrices, offsets, images)


def operation_of(matrix: Floats, offset: Floats) -> gemmi.Op:
    """Return f → f·matrix + offset as gemmi's operation."""
    operation = gemmi.Op()
    operation.rot = (matrix.T * gemmi.Op.DEN).round().astype(int).tolist()
    operation.tran = (offset * gemmi.Op.DEN).round().astype(int).tolist()
    return operation


def parameters_of(cell: Floats) -> list[float]:
    """Return a, b and c in Å, and α, β and γ in degrees."""
    lengths = np.linalg.norm(cell, axis=1)
    units = cell / lengths[:, None]
    return [*lengths.tolist(), *np.degrees(np.arccos((units[[1, 0, 0]] * units[[2, 2, 1]]).sum(axis=1))).tolist()]


@lru_cache(maxsize=1 << 10)
def _kinds(smiles: str) -> Integers:
    graph = graph_of(smiles)
    return graph.numbers * 16 + np.array([atom.GetTotalNumHs() for atom in graph.mol.GetAtoms()], np.int64)
