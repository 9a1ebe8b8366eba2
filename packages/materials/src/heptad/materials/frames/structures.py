"""What makes a structure usable, where it came from, and which of its results are current."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.constraints import FixAtoms
from ase.data import chemical_symbols
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import uncompressed_name

# The keys of `atoms.info` under which the readers leave a structure's file and its number there, from 0.
FILE, FRAME = "heptad_file", "heptad_frame"
_NAMES = ("name", "id", "material_id", "mp_id", "matpes_id", "entry_id", "mat_id", "task_id")
# No periodic cell has a smaller volume, area or length than this, in powers of Å.
_SMALLEST = 0.05


def name_of(atoms: Atoms) -> str | None:
    """Return the name or identifier that a structure carries in its `info`, if any."""
    values = (atoms.info.get(key) for key in _NAMES)
    return next((str(value) for value in values if isinstance(value, str | int | np.integer) and value != ""), None)


def names_of(structures: Sequence[Atoms]) -> list[str | None]:
    """Return each structure's identifier or else, where its position does not tell them, its file and frame."""
    files = Counter(atoms.info[FILE] for atoms in structures if FILE in atoms.info)
    if len(files) < 2 and all(atoms.info.get(FRAME, place) == place for place, atoms in enumerate(structures)):
        return list(map(name_of, structures))
    stems = {file: uncompressed_name(file).stem for file in files}
    if len(set(stems.values())) < len(stems):
        folder = os.path.commonpath([Path(file).absolute().parent for file in files])
        stems = {file: os.path.relpath(file, folder).replace(os.sep, "/") for file in files}

    def by_file(atoms: Atoms) -> str | None:
        if (file := atoms.info.get(FILE)) is None:
            return None
        frame = atoms.info.get(FRAME, 0)
        return f"{stems[file]}@{frame}" if frame or files[file] > 1 else stems[file]

    return [name_of(atoms) or by_file(atoms) for atoms in structures]


def origin_of(atoms: Atoms) -> tuple[str | None, int | None]:
    """Return the file that a structure was read from, and its number there from 0. What is not known is None."""
    return atoms.info.get(FILE), atoms.info.get(FRAME)


def keep_name(atoms: Atoms, name: str | None) -> Atoms:
    """Give a structure that has no identifier its name from `names_of`, so that it is written with it."""
    if name and not name_of(atoms):
        atoms.info["name"] = name
    return atoms


def place_of(atoms: Atoms, number: int | None = None) -> str:
    """Return how a message points at a structure: by file and frame if it was read, or else by `number` and formula."""
    name = name_of(atoms)
    if FILE in atoms.info:
        return f"{atoms.info[FILE]}, frame {atoms.info.get(FRAME, 0)}" + (f" ({name[:60]})" if name else "")
    known = len(atoms) and atoms.numbers.min() >= 0 and atoms.numbers.max() < len(chemical_symbols)
    name = name or (atoms.get_chemical_formula() if known else "unnamed")
    return f"structure {name[:60]}" if number is None else f"structure {number} ({name[:60]})"


def validate(atoms: Atoms) -> Atoms:
    """Return `atoms`, or refuse a structure on which nothing can be computed."""
    if problem := _problem(atoms):
        raise InputError(f"{place_of(atoms)}: {problem}")
    return atoms


def _problem(atoms: Atoms) -> str | None:
    if not len(atoms):
        return "has no atoms"
    if (unknown := (atoms.numbers < 1) | (atoms.numbers >= len(chemical_symbols))).any():
        return f"atom {unknown.argmax()} is a dummy or no element; remove it, or give its element"
    if not (finite := np.isfinite(atoms.positions).all(axis=1)).all():
        return f"the position of atom {finite.argmin()} is not finite"
    if not np.isfinite(atoms.cell.array).all():
        return "the cell is not finite"
    vectors = atoms.cell.array[atoms.pbc]
    if np.linalg.det(vectors @ vectors.T) < _SMALLEST**2:
        return 'is periodic, but its cell is missing or flat; give its cell, or pbc="F F F" for a molecule'
    occupancy = atoms.info.get("occupancy")
    for site, shares in occupancy.items() if isinstance(occupancy, dict) else ():
        if isinstance(shares, dict) and (problem := disorder(site, shares)):
            return problem
    return None


def disorder(site: object, shares: dict[str, Any]) -> str | None:
    """Return why a site with these occupancies cannot be used, unless one element fills it. CIF's ? and . mean 1."""
    present = {symbol: 1.0 if isinstance(share, str) else share for symbol, share in shares.items() if share != 0}
    if len(present) == 1 and abs(sum(present.values()) - 1) <= 0.011:
        return None
    mixture = ", ".join(f"{symbol} {share:.3g}" for symbol, share in present.items()) or "empty"
    return f"site {site} is disordered ({mixture}); a potential needs one whole atom on each site, so order it first"


def current_results(atoms: Atoms) -> dict[str, Any]:
    """Return what the calculator holds for this very geometry, and nothing if the atoms have changed since."""
    then = getattr(atoms.calc, "atoms", None)
    if then is None or not np.array_equal(then.numbers, atoms.numbers) or not np.array_equal(then.pbc, atoms.pbc):
        return {}
    moved = max(
        np.abs(then.positions - atoms.positions).max(initial=0), np.abs(then.cell.array - atoms.cell.array).max()
    )
    results = getattr(atoms.calc, "results", {}) if moved < 1e-10 else {}
    return {key: value for key, value in results.items() if key in all_properties and value is not None}


def constraints_from(fixed: NDArray[np.bool_], partial: Any) -> list[Any]:
    """Return ASE's constraints for a mask [N, 3] of fixed directions. `partial` is FixScaled or FixCartesian."""
    whole = fixed.all(axis=1)
    constraints = [FixAtoms(mask=whole)] if whole.any() else []
    for mask in np.unique(fixed[fixed.any(axis=1) & ~whole], axis=0):
        constraints.append(partial(np.flatnonzero((fixed == mask).all(axis=1)), mask=mask.tolist()))
    return constraints
