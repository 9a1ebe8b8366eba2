"""What DFT says of each candidate, from the structures' own `info` or from a table beside them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ase import Atoms

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import Table, read_table

from ..frames import name_of, names_of, origin_of
from .references import has_other_unit

NAMES = ("material_id", "mp_id", "entry_id", "id", "name", "index", "frame")
# The keys that are looked for, in order: Matbench Discovery's, then those of matcalc and the Materials Project.
# A total energy is never looked for, since a file's `energy` is often that of the unrelaxed structure.
KEYS = {
    "formation_energy": (
        "e_form_per_atom_mp2020_corrected",
        "corrected_formation_energy_per_atom",
        "formation_energy_per_atom",
        "e_form_per_atom",
    ),
    "hull_distance": ("e_above_hull_mp2020_corrected_ppd_mp", "e_above_hull", "energy_above_hull"),
    "energy": (),
}


@dataclass(frozen=True)
class Truth:
    """True values, one for each structure and None where it is unknown. They are on the scale of the references."""

    formation_energy: Sequence[float | None] | None = None  # eV/atom
    hull_distance: Sequence[float | None] | None = None  # eV/atom
    energy: Sequence[float | None] | None = None  # eV for the cell, relaxed
    keys: tuple[str, ...] = ()  # where they were found


def read_truth(
    structures: Sequence[Atoms],
    table: PathLike | None = None,
    *,
    formation_energy: str | None = None,
    hull_distance: str | None = None,
    energy: str | None = None,
) -> Truth:
    """Return the true values under the given keys, or else the usual ones.

    They are in each structure's `info`, or in the columns of a CSV `table` whose rows are matched by identifier.
    """
    chosen = {"formation_energy": formation_energy, "hull_distance": hull_distance, "energy": energy}
    wanted = {field: KEYS[field] if key is None else (key,) for field, key in chosen.items()}
    found = _from_info(structures, wanted) if table is None else _from_table(structures, table, wanted)
    for field, key in chosen.items():
        if key is not None and field not in found:
            raise InputError(f"{table}: has no column {key!r}" if table else f"no structure has a key {key!r}")
    if table is not None and not found:
        raise InputError(
            f"{table}: has no column such as 'formation_energy_per_atom' or 'e_above_hull'; "
            "name its own with --true-formation, --true-hull or --true-energy"
        )
    for key, _ in found.values():
        if has_other_unit(key):
            raise InputError(f"{f'{table}: the column' if table else 'the key'} {key!r} must be in eV")
    values = {field: column for field, (_, column) in found.items()}
    if "energy" in found and "atom" in found["energy"][0].casefold():
        values["energy"] = [x and x * len(atoms) for x, atoms in zip(values["energy"], structures, strict=True)]
    return Truth(**values, keys=tuple(key for key, _ in found.values()))


Found = dict[str, tuple[str, list[float | None]]]


def _from_info(structures: Sequence[Atoms], wanted: Mapping[str, Sequence[str]]) -> Found:
    # ASE's readers move a value called `energy` from `info` to the structure's results.
    carried = [{**getattr(atoms.calc, "results", {}), **atoms.info} for atoms in structures]
    found: Found = {}
    for field, keys in wanted.items():
        if key := next((key for key in keys if any(key in values for values in carried)), None):
            found[field] = key, [_value(values.get(key), key, index) for index, values in enumerate(carried)]
    return found


def _value(value: Any, key: str, index: int) -> float | None:
    if value is None or (isinstance(value, str) and value.casefold() in ("", "none", "null")):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"structure {index}: its {key} is {value!r:.40}, which is not a number") from None
    return number if math.isfinite(number) else None


def _from_table(structures: Sequence[Atoms], path: PathLike, wanted: Mapping[str, Sequence[str]]) -> Found:
    table = read_table(path, {"material_id": NAMES, **wanted}, required=["material_id"])
    rows = _rows(structures, table)
    found: Found = {}
    for field in wanted:
        if field in table.columns:
            column = [value if math.isfinite(value) else None for value in table.numbers(field)]
            found[field] = table.headings[field], [None if row is None else column[row] for row in rows]
    return found


def _rows(structures: Sequence[Atoms], table: Table) -> list[int | None]:
    """Return each structure's row, by its identifier or by its number in its file, counted from 0."""
    places: dict[str, int] = {}
    for row, identifier in enumerate(table.columns["material_id"]):
        if identifier and places.setdefault(identifier, row) != row:
            raise table.error(row, "material_id", "is there twice")
    heading = re.sub(r"[(\[].*|\W", "", table.headings["material_id"].casefold())
    origins = list(map(origin_of, structures))
    one_file = len({file for file, _ in origins}) == 1
    names, numbered = [], False
    for index, (atoms, name) in enumerate(zip(structures, names_of(structures), strict=True)):
        own = [str(atoms.info[key]) for key in NAMES if key in atoms.info]
        aliases = [*own, name] if name else own
        # A column of positions is not matched with identifiers that happen to be numbers too.
        counted = heading in ("index", "frame")
        if counted:
            aliases = [alias for alias in aliases if not alias.isdigit()]
        if heading in atoms.info:
            aliases.insert(0, str(atoms.info[heading]))
        elif counted or (one_file and not name_of(atoms) and not own):
            _, frame = origins[index]
            aliases.append(str(frame if one_file and frame is not None else index))
            numbered = True
        names.append(aliases or [str(index)])
    if numbered and "1" in places and "0" not in places:
        raise table.error(places["1"], "material_id", "has no 0 before it; frames count from 0, so give that a row")
    rows = [next((places[name] for name in aliases if name in places), None) for aliases in names]
    if all(row is None for row in rows):
        raise InputError(
            f"{table.path}: no value of the column {table.headings['material_id']!r} names a structure; "
            f"the first structure is called {names[0][0]!r:.40}"
        )
    return rows
