"""Reference energies: the elements that formation energies start from, and the compounds that make the hull."""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

from ase.data import chemical_symbols

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.files import PathLike, read_text, uncompressed_name
from heptad.shared.tables import read_table

MOST_BYTES = 1 << 32
_ELEMENTS = frozenset(chemical_symbols[1:])
_SPECIES = re.compile(r"([A-Z][a-z]?)(?![a-z])")
_BETWEEN_VALUES = re.compile(r"\s*")
_OTHER_UNITS = re.compile(r"mev|kj|kcal|hartree|rydberg|(?<![a-z])(ryd?|ha|eh|a\.?u)(?![a-z])", re.IGNORECASE)
_COLUMNS = {
    "element": ["element", "symbol", "formula", "composition", "formula pretty", "species"],
    "energy per atom": ["energy per atom", "energy eV/atom", "energy eV per atom", "energy/atom", "eV/atom"],
    "energy": ["energy", "total energy", "reference energy", "E", "E0", "mu"],
    "atoms": ["n sites", "n atoms", "num sites", "num atoms", "atoms"],
}


class Entry(NamedTuple):
    """A composition, its energy in eV, and the part of that energy that is a correction."""

    composition: Mapping[str, float]
    energy: float
    correction: float = 0.0


class References:
    """Known phases. The lowest entry of each element is its reference, and all entries together make the hull.

    An entry is a pymatgen entry, or a formula or mapping with its energy in eV: `[("Cu", -4.1), ("CuAu", -7.5)]`.
    """

    def __init__(self, entries: Iterable[Any]) -> None:
        # chemical system: {atomic fractions: the lowest energy per atom}
        self._systems: dict[frozenset[str], dict[tuple[tuple[str, float], ...], float]] = defaultdict(dict)
        self.corrected = False
        for given in entries:
            entry = _entry(given)
            size = sum(entry.composition.values())
            fractions = tuple(sorted((element, count / size) for element, count in entry.composition.items()))
            lowest = self._systems[frozenset(entry.composition)]
            lowest[fractions] = min(lowest.get(fractions, math.inf), entry.energy / size)
            self.corrected |= entry.correction != 0
        self.elements: dict[str, float] = {
            min(system): min(lowest.values()) for system, lowest in self._systems.items() if len(system) == 1
        }
        self.has_hull = len(self._systems) > len(self.elements)

    def check_covers(self, elements: Iterable[str]) -> None:
        """Refuse elements that have no reference."""
        if missing := sorted(set(elements) - set(self.elements)):
            raise InputError(f"the references hold no pure {', '.join(missing)}; add an energy for each")

    def elemental_energy(self, composition: Mapping[str, float]) -> float:
        """Return the energy per atom of the separate elements, in eV."""
        self.check_covers(composition)
        return sum(self.elements[name] * count for name, count in composition.items()) / sum(composition.values())

    def hull_energy(self, composition: Mapping[str, float]) -> float:
        """Return the energy per atom of the lowest mixture of known phases that has this composition, in eV."""
        from pymatgen.core import Composition

        self.check_covers(composition)
        try:
            # pymatgen warns that the noble gases have no electronegativity.
            with warnings.catch_warnings(action="ignore"):
                return float(_diagram(self, frozenset(composition)).get_hull_energy_per_atom(Composition(composition)))
        except RuntimeError as error:
            raise ComputationError(f"the hull of {'-'.join(sorted(composition))} failed: {error}"[:200]) from None

    def _within(self, system: frozenset[str]) -> Iterable[tuple[dict[str, float], float]]:
        parts: Iterable[frozenset[str]]
        if 2 ** len(system) < len(self._systems):
            parts = (frozenset(part) for size in range(len(system)) for part in combinations(system, size + 1))
        else:
            parts = (part for part in self._systems if part <= system)
        return [(dict(key), energy) for part in parts for key, energy in self._systems.get(part, {}).items()]


@lru_cache(256)
def _diagram(references: References, system: frozenset[str]) -> Any:
    """Return the phase diagram of one chemical system, from only the entries that lie within it."""
    from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram

    return PhaseDiagram([PDEntry(*entry, name="phase") for entry in references._within(system)])


def has_other_unit(heading: str) -> bool:
    """Return whether the heading or key of an energy names a unit that is not eV."""
    return _OTHER_UNITS.search(heading) is not None


def read_entries(path: PathLike) -> list[Entry]:
    """Return the entries of a CSV table or of pymatgen's JSON. Any other file holds none."""
    suffix = uncompressed_name(path).suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return _table_entries(path)
    if suffix in (".pkl", ".pickle"):
        raise InputError(f"{path}: a pickle can run code, so it is not read; save the entries as JSON")
    return _json_entries(path) if suffix in (".json", ".jsonl", ".ndjson") else []


def _json_entries(path: PathLike) -> list[Entry]:
    """Find entries however they are nested. Each is reduced as it is parsed, so that no structure stays in memory."""
    entries: list[Entry] = []

    def collect(record: dict[str, Any]) -> Any:
        if "composition" not in record or "energy" not in record:
            return record
        try:
            correction = _correction(record)
            entries.append(_entry((record["composition"], _number(record["energy"]) + correction, correction)))
        except InputError as error:
            raise InputError(f"{path}, entry {len(entries) + 1}: {error}") from None
        return None

    text, decoder = read_text(path, limit=MOST_BYTES).strip(), json.JSONDecoder(object_hook=collect)
    place, value = 0, None
    try:
        while place < len(text):
            value, place = decoder.raw_decode(text, place)
            place = space.end() if (space := _BETWEEN_VALUES.match(text, place)) else place
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({error})") from None
    if entries or not isinstance(value, dict) or not all(isinstance(energy, int | float) for energy in value.values()):
        return entries
    try:
        return [_entry(pair) for pair in value.items()]  # {"Cu": -4.1, ...}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _correction(record: Mapping[str, Any]) -> float:
    """Return an entry's correction. As in pymatgen, its adjustments count where it lists any."""
    adjustments = record.get("energy_adjustments")
    if not adjustments:
        return _number(record.get("correction") or 0)
    try:
        return sum(
            _number(item["value"])
            if "value" in item
            else _number(item["adj_per_atom"] if "adj_per_atom" in item else item["adj_per_deg"])
            * _number(item.get("temp", 1))
            * _number(item["n_atoms"])
            for item in adjustments
        )
    except (KeyError, TypeError):
        raise InputError("its energy_adjustments are not pymatgen's") from None


def _table_entries(path: PathLike) -> list[Entry]:
    table = read_table(path, _COLUMNS, required=["element"])
    column = next((name for name in ("energy per atom", "energy") if name in table.columns), None)
    if column is None:
        raise InputError(f"{path}: needs a column headed 'energy' or 'energy per atom', in eV")
    if has_other_unit(table.headings[column]):
        raise InputError(f"{path}: the column {table.headings[column]!r} must be in eV")
    per_atom = "atom" in table.headings[column].casefold()
    counts = table.numbers("atoms") if "atoms" in table.columns and not per_atom else None
    entries = []
    for row, (formula, energy) in enumerate(zip(table.columns["element"], table.numbers(column), strict=True)):
        if not math.isfinite(energy):
            raise table.error(row, column, "is not an energy")
        try:
            composition = _composition(formula)
        except InputError:
            raise table.error(row, "element", "is neither an element nor a formula") from None
        # Beside a reduced formula, the energy may be that of the formula or of the cell.
        if counts and abs(counts[row] - sum(composition.values())) > 1e-6:
            raise table.error(row, "atoms", f"is not the size of {formula[:40]}; give a column 'energy per atom'")
        entries.append(Entry(composition, energy * (sum(composition.values()) if per_atom else 1)))
    if not entries:
        raise InputError(f"{path}: has no rows below its header")
    return entries


def _entry(given: Any) -> Entry:
    if isinstance(given, Entry):
        return given
    if hasattr(given, "composition"):
        given = (given.composition.get_el_amt_dict(), given.energy, getattr(given, "correction", 0.0))
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(f"a reference is a pymatgen entry or a pair of formula and energy, not {given!r:.60}")
    return Entry(_composition(given[0]), *map(_number, given[1:]))


def _number(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{value!r:.40} is not a finite number")
    return number


def _composition(given: Any) -> dict[str, float]:
    """Return the amount of each element. Species such as Fe2+ and Fe3+ are added up."""
    if isinstance(given, str):
        given = _formula(given)
    amounts: dict[str, float] = {}
    for species, amount in given.items() if isinstance(given, Mapping) else ():
        match = _SPECIES.match(str(species))
        if not match or match[1] not in _ELEMENTS or _number(amount) < 0:
            raise InputError(f"its composition has {amount!r:.20} of {species!r:.20}")
        if _number(amount):
            amounts[match[1]] = amounts.get(match[1], 0) + _number(amount)
    if not amounts:
        raise InputError("its composition holds no element")
    return amounts


def _formula(text: str) -> Any:
    # CO is carbon monoxide, but co and FE can only be elements.
    if text.capitalize() in _ELEMENTS and not (text.isupper() and len(text) == 2 and set(text) <= _ELEMENTS):
        return {text.capitalize(): 1}
    from pymatgen.core import Composition

    try:
        with warnings.catch_warnings(action="ignore"):
            return Composition(text, strict=True).get_el_amt_dict()
    except (ValueError, KeyError):
        raise InputError(f"{text!r:.40} is not a formula") from None
