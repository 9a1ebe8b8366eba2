"""The atom list of a block."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from heptad.shared import InputError

from .blocks import Block
from .elements import NUMBERS, Flags, Floats, Integers, symbol_of_label, symbol_of_type

MOST_ATOMS = 500_000
FARTHEST = 1e5

# Peaks of the difference map, and centroids of rings.
_NO_ATOM = re.compile(r"(?:Q|Cg|Cnt|Cent|X)(?:\d\w*)?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Sites:
    """The listed atoms. `rows` are their rows in the loop, `groups` their disorder groups or "".

    `attached` counts the hydrogens that a site is said to carry without their being listed.
    """

    rows: Integers
    labels: list[str]
    numbers: Integers
    coordinates: Floats
    fractional: bool
    occupancies: Floats
    assemblies: list[str]
    groups: list[str]
    deuterium: Flags
    attached: Floats


def atom_column(block: Block, count: int, *names: str) -> list[str]:
    """Return a column of the atom list, which is all "" if there is none."""
    values = block.column(*(f"_atom_site_{name}" for name in names))
    if values and len(values) != count:
        raise InputError(f"_atom_site_{names[0]} has {len(values)} values for {count} atoms")
    return values or [""] * count


def read_sites(block: Block, expected: Collection[str]) -> Sites:
    """Return the real atoms of a block. `expected` are the elements of its formula."""
    kind = next((kind for kind in ("fract", "cartn") if block.column(f"_atom_site_{kind}_x")), None)
    if kind is None:
        raise InputError("has no atoms")
    axes = [block.numbers(f"_atom_site_{kind}_{axis}") for axis in "xyz"]
    count, line = len(axes[0]), block.items[f"_atom_site_{kind}_x"][0]
    if any(len(axis) != count for axis in axes):
        raise InputError(f"line {line}: the atom list lacks a y or z coordinate")
    if count > MOST_ATOMS:
        raise InputError(f"has more than the limit of {MOST_ATOMS:,} atoms")

    def numeric(name: str, default: float) -> Floats:
        if not any(atom_column(block, count, name)):
            return np.full(count, default)
        return np.nan_to_num(block.numbers(f"_atom_site_{name}"), nan=default)

    coordinates, occupancies = np.stack(axes, axis=1), numeric("occupancy", 1.0)
    types = atom_column(block, count, "type_symbol")
    labels = atom_column(block, count, "label", "label_atom_id", "auth_atom_id")
    flags, models = atom_column(block, count, "calc_flag"), atom_column(block, count, "pdbx_pdb_model_num")
    if len(set(models)) > 1:
        block.notes.append(f"Only the first of the {len(set(models))} models was read.")
    placed = np.asarray(~np.isnan(coordinates).any(axis=1))
    known = {text: symbol_of_type(text) for text in set(types)}
    rows, symbols, unplaced = [], [], []
    for row in np.flatnonzero(occupancies > 0).tolist():
        labels[row] = labels[row] or f"{types[row]}{row + 1}"
        if flags[row].lower() == "dum" or models[row] != models[0]:
            continue
        if re.fullmatch(r"Q\d+", labels[row]) or (not known[types[row]] and _NO_ATOM.fullmatch(labels[row])):
            continue
        symbol = known[types[row]] or symbol_of_label(types[row] or labels[row], expected)
        if symbol is None:
            raise InputError(f"line {line}: the element of the atom {labels[row][:20]!r} in this list is not known")
        if placed[row]:
            rows.append(row)
            symbols.append(symbol)
        else:
            unplaced.append(labels[row])
    if unplaced:
        block.notes.append(f"Atoms without coordinates were left out: {some(unplaced)}.")
    numbers = np.array([NUMBERS[symbol] for symbol in symbols], np.int64)
    if not (numbers > 1).any():
        raise InputError("has no atoms other than hydrogen" if rows else "has no atoms")
    if np.abs(coordinates[rows]).max() > FARTHEST:
        raise InputError(f"line {line}: the atom list has a coordinate beyond {FARTHEST:g}")
    assemblies = atom_column(block, count, "disorder_assembly")
    groups = atom_column(block, count, "disorder_group", "label_alt_id")
    return Sites(
        np.array(rows),
        [labels[row] for row in rows],
        numbers,
        coordinates[rows],
        kind == "fract",
        np.minimum(occupancies[rows], 1.0),
        [assemblies[row] for row in rows],
        ["" if groups[row] == "0" else groups[row] for row in rows],
        np.array(symbols) == "D",
        numeric("attached_hydrogens", 0.0)[rows].clip(0, 4),
    )


def some(names: Collection[str], most: int = 6) -> str:
    """Return the first few names, and how many more there are."""
    shown = ", ".join(name[:40] for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
