"""Structures in JSON: pymatgen's, and the layouts of data sets built on them. No name in a file is ever imported."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms

from heptad.shared.errors import InputError

from .sites import add_extras, from_sites

# A record's structure is under the first of these that it has.
_STRUCTURES = ("structure", "molecule", "final_structure", "relaxed_structure", "structures", "molecules")
# Parts of a record whose entries count as its own.
_PARTS = ("parameters", "data", "properties", "labels", "results", "output", "outputs")
_SINGULAR = {"structures": "structure", "molecules": "molecule", "energies": "energy", "stresses": "stress"}
_VASP = {"stress_unit": "kbar", "stress_sign": "vasp"}
_GAP = re.compile(r"[\s,]*")

Maker = Callable[[], Atoms]


class _Structure:
    """A structure, made compact while the file is parsed. Its fault, if any, counts only if it is selected."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self.atoms, self.problem = None, ""
        try:
            self.atoms = from_sites(entries)
        except InputError as error:
            self.problem = str(error)


def split_json(text: str) -> Iterator[Maker]:
    """Yield a function for each structure of a JSON document, or of several in a row, as in JSON lines."""
    decoder = json.JSONDecoder(object_hook=_compact)
    position = len(text) - len(text.lstrip())
    try:
        while position < len(text):
            document, position = decoder.raw_decode(text, position)
            yield from _walk(document, {})
            position = gap.end() if (gap := _GAP.match(text, position)) else position
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON is cut short" if cut else f"is not valid JSON ({error.msg})"
        raise InputError(f"line {error.lineno}, column {error.colno}: {problem}") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None


def _compact(entries: dict[str, Any]) -> Any:
    sites = entries.get("sites")
    first = sites[0] if isinstance(sites, list) and sites and isinstance(sites[0], dict) else {}
    if isinstance(sites, list) and "structure" not in entries and ("lattice" in entries or "species" in first):
        return _Structure(entries)
    if entries.get("@module") == "numpy" and "data" in entries:
        return entries["data"]
    if entries.get("@class") == "Magmom" and "moment" in entries:
        return entries["moment"]
    return entries


def _walk(node: Any, names: Mapping[str, str]) -> Iterator[Maker]:
    """`names` holds the texts of the objects above, such as identifiers. Their numbers may be of another geometry."""
    if isinstance(node, _Structure):
        yield partial(_record, node, names)
    elif isinstance(node, list):
        for item in node:
            yield from _walk(item, names)
    elif isinstance(node, dict):
        lower = {key.casefold(): key for key in node}
        holders = [lower[key] for key in _STRUCTURES if key in lower]
        held = next((node[key] for key in holders if node[key] is not None), None)
        if isinstance(held, _Structure):
            yield partial(_record, held, {**names, **node})
        elif "coords" in node and "species" in node and "constant_lattice" in node:
            yield from _trajectory(node, names)
        elif _is_column(held):
            yield from _columns(node, held, names)
        elif isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
            rows = (row for row in node["data"] if isinstance(row, list))
            yield from _walk([dict(zip(map(str, node["columns"]), row, strict=False)) for row in rows], names)
        elif "structure" in lower and not isinstance(held, list) and not any(map(_holds_structure, node.values())):
            yield partial(_refuse, "its `structure` is not a pymatgen dictionary with `lattice` and `sites`")
        else:
            texts = {key: value for key, value in node.items() if isinstance(value, str)}
            for key, value in node.items():
                named = not texts and key.casefold() not in (*_PARTS, *_STRUCTURES, "entries", "entry", "frames")
                yield from _walk(value, {**names, **texts, **({"name": key} if named else {})})


def _holds_structure(node: Any) -> bool:
    items = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return isinstance(node, _Structure) or any(map(_holds_structure, items))


def _is_column(node: Any) -> bool:
    items = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return any(isinstance(item, _Structure) for item in items)


def _columns(table: Mapping[str, Any], structures: Any, names: Mapping[str, str]) -> Iterator[Maker]:
    """Read a table by columns: lists of one length, or dictionaries with the same keys, as pandas writes them."""
    parts = [table[key] for key in _PARTS if isinstance(table.get(key), dict)]
    columns = {key: value for part in (*parts, table) for key, value in part.items()}
    texts = {key: value for key, value in table.items() if isinstance(value, str)}
    keyed = isinstance(structures, dict)
    for row in structures if keyed else range(len(structures)):
        record = {
            _SINGULAR.get(key.casefold(), key): column.get(row) if keyed else column[row]
            for key, column in columns.items()
            if isinstance(column, type(structures)) and (keyed or len(column) == len(structures))
        }
        yield from _walk(record, {**names, **texts, **({"name": str(row)} if not str(row).isdigit() else {})})


def _refuse(problem: str) -> Atoms:
    raise InputError(problem)


def _record(structure: _Structure, record: Mapping[str, Any]) -> Atoms:
    atoms = structure.atoms if structure.atoms is not None else _refuse(structure.problem)
    for part in (*(record.get(key) for key in _PARTS), record):
        if isinstance(part, dict):
            add_extras(atoms, part)
    outputs = record.get("outputs")
    if isinstance(outputs, dict) and "virial_stress" in outputs:  # mlearn
        atoms.info = {**_VASP, "stress_order": "vasp", **atoms.info}
    elif "matpes_id" in record or ("uncorrected_total_energy" in record and "force" in record):  # MatPES, MPtrj
        atoms.info = {**_VASP, **atoms.info}
    # The structure of a finished calculation carries the moments that came out of it.
    computed = "matpes_id" in record or record.get("@class") == "ComputedStructureEntry"
    if computed and "initial_magmoms" in atoms.arrays:
        atoms.arrays.setdefault("magmoms", atoms.arrays["initial_magmoms"].astype(float))
    return atoms


def _trajectory(node: Mapping[str, Any], names: Mapping[str, str]) -> Iterator[Maker]:
    try:
        coords = np.array(node["coords"], float).reshape(-1, len(node["species"]), 3)
        if node.get("coords_are_displacement"):
            coords = np.array(node["base_positions"], float) + coords.cumsum(axis=0)
        cells = None if node.get("lattice") is None else np.broadcast_to(node["lattice"], (len(coords), 3, 3))
        species = [_species(entry) for entry in node["species"]]
        per_site, per_frame = node.get("site_properties") or {}, node.get("frame_properties") or [{}] * len(coords)
        for number, positions in enumerate(coords):
            properties = (per_site if isinstance(per_site, dict) else per_site[number]) or {}
            sites = [
                {
                    "species": species[i],
                    "xyz" if cells is None else "abc": position,
                    "properties": {key: values[i] for key, values in properties.items()},
                }
                for i, position in enumerate(positions)
            ]
            structure = _Structure({"sites": sites, "lattice": None if cells is None else cells[number]})
            yield partial(_record, structure, {**names, **(per_frame[number] or {})})
    except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise InputError(f"is not a pymatgen Trajectory ({str(error)[:100]})") from None


def _species(entry: Any) -> list[dict[str, Any]]:
    """Return a site's species from a symbol such as Fe2+, an atomic number, an element or a composition."""
    if isinstance(entry, dict) and "element" in entry:
        return [{"element": entry["element"]}]
    if isinstance(entry, int):
        return [{"element": Atoms(numbers=[entry]).symbols[0]}]
    shares = entry if isinstance(entry, dict) else {entry: 1}
    return [
        {"element": re.sub(r"[^A-Za-z].*", "", key), "occu": share} for key, share in shares.items() if key[0] != "@"
    ]
