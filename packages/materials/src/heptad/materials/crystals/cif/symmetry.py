"""The cell of a block, and its symmetry operators."""

import re
from dataclasses import dataclass
from functools import lru_cache

import gemmi
import numpy as np

from heptad.shared import InputError

from .blocks import Block
from .elements import Floats

LONGEST_EDGE = 2000.0
MOST_OPERATORS = 1536
# An operator may change the square of a cell edge by this share.
METRIC_TOLERANCE = 0.02

_LISTS = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
_NAMES = ("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m", "_space_group_name_h-m_full")


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Operators x → R x + t on fractional coordinates, the identity first."""

    name: str | None
    rotations: Floats
    translations: Floats

    def images(self, fractional: Floats) -> Floats:
        """Return (operators, atoms, 3)."""
        return fractional @ self.rotations.transpose(0, 2, 1) + self.translations[:, None]


def read_cell(block: Block) -> Floats | None:
    """Return the rows a, b and c, with a along x and b in the xy plane, or None if the block has no cell."""
    tags = [f"_cell_length_{axis}" for axis in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]
    values = [float(block.numbers(tag)[0]) if block.column(tag) else None for tag in tags]
    # A 1 Å cube is mmCIF's way to say that there is no cell.
    if values[:3] in ([None] * 3, [1.0] * 3):
        return None
    for index, tag in enumerate(tags):
        if values[index] is None and (index < 3 or tag in block):
            raise InputError((f"line {block.items[tag][0]}: " if tag in block else "") + f"{tag} is not given")
    # The dictionary's default for an angle is 90°.
    parameters = np.array([90.0 if value is None else value for value in values])
    lengths, angles = parameters[:3], parameters[3:]
    sound = (lengths >= 1).all() and (lengths <= LONGEST_EDGE).all() and (angles > 0).all() and (angles < 180).all()
    cosines = np.cos(np.radians(angles))
    if not sound or 1 - cosines @ cosines + 2 * cosines.prod() < 1e-4:
        shown = " ".join(f"{value:g}" for value in parameters)
        raise InputError(f"line {block.items[tags[0]][0]}: {shown} is not a possible cell, in Å and degrees")
    return np.array(gemmi.UnitCell(*parameters).orth.mat.tolist()).T.copy()


def read_symmetry(block: Block, cell: Floats) -> Symmetry:
    """Return the listed operators, or else those of the Hall symbol, the name or the number of the space group."""
    listed, name = tuple(filter(None, block.column(*_LISTS))), block.text(*_NAMES)
    named = _named_operators(block, name, cell) if len(listed) < 2 else ()
    if len(named) > len(listed):
        symmetry = _group(named)
    elif listed:
        try:
            symmetry = _group(listed)
        except InputError as error:
            raise InputError(f"line {block.items[next(tag for tag in _LISTS if tag in block)][0]}: {error}") from None
        if len(symmetry.rotations) > len(listed):
            block.notes.append(
                f"The {len(listed)} listed operators are no group, and were completed to {len(symmetry.rotations)}."
            )
    elif name:
        raise InputError(f"the space group {name[:40]!r} is not known, and no symmetry operators are listed")
    else:
        block.notes.append("The file gives no symmetry, so P 1 is assumed.")
        symmetry = _group(("x,y,z",))
    symmetry = Symmetry(symmetry.name or name or None, symmetry.rotations, symmetry.translations)
    metric = cell @ cell.T
    change = symmetry.rotations.transpose(0, 2, 1) @ metric @ symmetry.rotations - metric
    if (np.abs(change) > METRIC_TOLERANCE * np.sqrt(np.outer(metric.diagonal(), metric.diagonal()))).any():
        raise InputError(f"the cell does not have the symmetry of {symmetry.name or 'the listed operators'}")
    return symmetry


def _named_operators(block: Block, name: str, cell: Floats) -> tuple[str, ...]:
    if hall := block.text("_space_group_name_hall", "_symmetry_space_group_name_hall"):
        try:
            return tuple(operator.triplet() for operator in gemmi.symops_from_hall(hall))
        except (RuntimeError, ValueError):
            pass
    edges = cell / np.linalg.norm(cell, axis=1, keepdims=True)
    alpha, gamma = np.degrees(np.arccos([edges[1] @ edges[2], edges[0] @ edges[1]]))
    # People write P2(1)/c, P2_1/c, P2~1~/c and P 21/c (No. 14).
    plain = re.sub(r"[()_~]", "", re.sub(r"\(?\s*(?:no\.?|#)\s*\d+\s*\)?", "", name, flags=re.IGNORECASE)).strip()
    group = gemmi.find_spacegroup_by_name(plain, alpha, gamma) if plain else None
    number = block.text("_space_group_it_number", "_symmetry_int_tables_number")
    if not name and re.fullmatch(r"\d{1,3}", number) and 1 <= int(number) <= 230:
        group = gemmi.find_spacegroup_by_name(gemmi.find_spacegroup_by_number(int(number)).hm, alpha, gamma)
        if group.number > 2:
            block.notes.append(f"The space group is given only by number, so the setting {group.xhm()} is assumed.")
    elif group is not None and group.ext == "1" and ":" not in plain:
        block.notes.append(f"{group.hm} has two origins and the file does not choose, so the first is assumed.")
    return () if group is None else tuple(operator.triplet() for operator in group.operations())


@lru_cache(maxsize=1024)
def _group(triplets: tuple[str, ...]) -> Symmetry:
    """Return the group that the operators generate."""
    found = {"x,y,z": gemmi.Op("x,y,z")}
    for triplet in triplets:
        try:
            operator = gemmi.Op(triplet.lower()).wrap()
        except (RuntimeError, ValueError):
            operator = None
        if operator is None or abs(operator.det_rot()) != gemmi.Op.DEN**3:
            raise InputError(f"{triplet[:60]!r} is not a symmetry operator")
        found.setdefault(operator.triplet(), operator)
    generators, operators = list(found.values())[1:], list(found.values())
    for operator in operators:
        for generator in generators:
            product = (operator * generator).wrap()
            if product.triplet() not in found:
                found[product.triplet()] = product
                operators.append(product)
        if len(operators) > MOST_OPERATORS:
            raise InputError("the symmetry operators do not form a space group")
    group = gemmi.find_spacegroup_by_ops(gemmi.GroupOps(operators))
    rotations = np.array([operator.rot for operator in operators]) / gemmi.Op.DEN
    translations = np.array([operator.tran for operator in operators]) / gemmi.Op.DEN
    return Symmetry(group.xhm() if group else None, rotations, translations)
