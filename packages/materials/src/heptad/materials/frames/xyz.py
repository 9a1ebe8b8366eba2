"""Extended XYZ as people have it. ASE reads each frame, once it is cut out and its comment line put in order."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixCartesian, FixScaled
from ase.data import atomic_numbers, chemical_symbols
from ase.io.extxyz import key_val_str_to_dict, per_config_properties, read_xyz
from ase.stress import full_3x3_to_voigt_6_stress

from heptad.shared.errors import InputError

from .structures import constraints_from

# The column for directions that are fixed along the cell's vectors, which ASE's `move_mask` cannot express.
SELECTIVE = "selective_dynamics"

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PAIR = re.compile(
    rf"""({_QUOTED}|[^\s=]+)(?:\s*=(?:\s+(?![^\s="]+=)|(?!\s))"""
    rf"""({_QUOTED}|'[^']*'|\{{[^}}]*\}}|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|\S+)|\s*(=))?"""
)
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_PLAIN = "species:S:1:pos:R:3"
_COLUMNS = {"species": "species", "element": "species", "pos": "pos", "positions": "pos", "z": "Z"}
_COLUMNS |= {name: name for name in ("forces", "move_mask", "masses", "momenta", "tags", SELECTIVE)}
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def split_xyz(text: str) -> Iterator[Callable[[], Atoms]]:
    """Yield a function for each frame. ASE alone would stop without a word at the first blank line."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if line and not line.isspace()]
    at = 0
    while at < len(filled):
        first = filled[at]
        head = lines[first].strip()
        at += 1
        if head.startswith("#"):
            continue
        if not re.fullmatch(r"[0-9]{1,12}", count := head.split("#")[0].strip()):
            raise InputError(f"line {first + 1}: {head[:40]!r} stands where a frame's number of atoms should")
        comment = None
        if at < len(filled) and (filled[at] == first + 1 or "=" in lines[filled[at]]):
            comment, at = filled[at], at + 1
        rows = filled[at : at + int(count)]
        at += int(count)
        if len(rows) < int(count) or (rows and rows[-1] == len(lines) - 1 and _is_cut([lines[n] for n in rows[-9:]])):
            raise InputError(f"line {first + 1}: the file ends inside this frame of {count} atoms")
        vectors = []
        while at < len(filled) and lines[filled[at]].lstrip().startswith("VEC"):
            vectors.append(lines[filled[at]])
            at += 1
        yield partial(_frame, lines, comment, rows, vectors)


def _is_cut(rows: Sequence[str]) -> bool:
    """Return whether a last line without a line ending stops short of the fixed format of those above it."""
    *above, last = (len(row.split()[-1].partition(".")[2]) for row in rows)
    short = len(rows[-1].split()) < len(rows[0].split())
    return short or (len(above) > 1 and len(set(above)) == 1 and above[0] >= 6 and last < above[0])


def _frame(lines: Sequence[str], comment: int | None, rows: Sequence[int], vectors: Sequence[str]) -> Atoms:
    if not rows:
        raise InputError("has no atoms")
    try:
        info = _comment("" if comment is None else lines[comment].strip())
        declared = "Properties" in info
        header, kinds = _header(info)
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {(comment or 0) + 1}: {str(error)[:200]}") from None
    table = [lines[number].split() for number in rows]
    for number, cells in zip(rows, table, strict=True):
        if len(cells) < len(kinds) or (declared and len(cells) > len(kinds) and cells[len(kinds)][0] != "#"):
            raise InputError(
                f"line {number + 1}: has {len(cells)} columns, where {header['Properties']} needs {len(kinds)}; "
                "check that line and the frame's number of atoms"
            )

    def parse(body: Sequence[str]) -> Atoms:
        text = "\n".join([str(len(rows)), "-", *body, *vectors, ""])
        return next(read_xyz(io.StringIO(text), 0, properties_parser=lambda _: dict(header)))

    try:
        try:
            atoms = None if "L" in kinds else parse([lines[number] for number in rows])
        except (ValueError, KeyError):
            atoms = None
        if atoms is None:
            atoms = parse([_mended(cells, kinds, number) for number, cells in zip(rows, table, strict=True)])
    except InputError:
        raise
    except (ValueError, KeyError, IndexError, TypeError, OverflowError, AssertionError, OSError) as error:
        raise InputError(f"line {rows[0] + 1} and below cannot be read ({str(error)[:100]})") from None
    return _finished(atoms, info)


def _comment(line: str) -> dict[str, Any]:
    """Return the pairs of a comment line, or all of a line of free text as `comment`."""
    if "=" not in line:
        return {"comment": _value(line) if re.fullmatch(r"[-+.\deEdD]+", line) else line} if line else {}
    info = {}
    for key, value, empty in _PAIR.findall(line if '"' in line else re.sub("[“”]", '"', line)):
        if value.startswith('"') and not value[1:].endswith('"'):
            raise ValueError(f"the quote after {key}= is never closed")
        key = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}.get(key.casefold(), key.strip('"'))
        info[key] = "" if empty or value in ('""', "''") else _value(value, key) if value else True
    return info


def _value(text: str, key: str = "") -> Any:
    if text.startswith("["):
        text = '"' + re.sub(r"""[\[\]"']""", " ", text).strip() + '"'
    if re.fullmatch(r"""["']?[-+−\s,]*\d*\.[-+−.\d\s,eEdD]*["']?""", text):
        text = _FORTRAN.sub("e", text).replace("−", "-")
    if key == "uid" or re.fullmatch(r"0\d+|\d+(_\d+)+", text):  # identifiers, which would lose digits as numbers
        return text.strip('"')
    return key_val_str_to_dict(f"value={text}")["value"]


def _header(info: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Take the cell and the columns out of `info`. Return them for ASE, and the kind of each column."""
    header: dict[str, Any] = {}
    if "Lattice" in info:
        lattice = np.asarray(info.pop("Lattice"))
        if lattice.size != 9 or lattice.dtype.kind not in "if":
            raise ValueError("Lattice needs nine numbers between quotes")
        if lattice.any():
            header["Lattice"] = lattice.reshape(3, 3).T
    if "pbc" in info:
        words = " ".join(map(str, np.ravel(info.pop("pbc")))).casefold().replace(",", " ").split()
        words = list(words[0]) if len(words) == 1 and re.fullmatch("[tf]{3}", words[0]) else words
        if len(words) not in (1, 3) or not set(words) <= _TRUTH.keys():
            raise ValueError('pbc needs three of T and F, as in pbc="T T F"')
        header["pbc"] = [_TRUTH[word] for word in words * (3 // len(words))]
    fields = str(info.pop("Properties", _PLAIN)).rstrip(":").split(":")
    names = [_COLUMNS.get(name.casefold(), name) for name in fields[::3]]
    columns = list(zip(names, map(str.upper, fields[1::3]), fields[2::3], strict=False))
    well_formed = all(kind in ("R", "I", "S", "L") and re.fullmatch(r"[1-9]\d{0,3}", n) for _, kind, n in columns)
    if len(fields) % 3 or not well_formed or ("pos", "R", "3") not in columns or not {"species", "Z"} & set(names):
        raise ValueError(f"Properties must name the elements and positions, as {_PLAIN} does, and then other columns")
    header["Properties"] = ":".join(":".join(column) for column in columns)
    return header, ["element" if name == "species" else kind for name, kind, n in columns for _ in range(int(n))]


def _mended(cells: Sequence[str], kinds: Sequence[str], number: int) -> str:
    """Return a row as ASE reads it, from atomic numbers, labels such as Si1, Fortran's exponents and truth values."""
    mended = []
    for cell, kind in zip(cells, kinds, strict=False):
        try:
            if kind == "element":
                symbol = chemical_symbols[int(cell)] if cell.isdigit() else re.sub(r"_?\d+$", "", cell).capitalize()
                mended.append(chemical_symbols[atomic_numbers[symbol]])
            elif kind == "L":
                mended.append("T" if _TRUTH[cell.casefold().strip(".")] else "F")
            elif kind == "S":
                mended.append(cell)
            else:
                mended.append(str(int(cell) if kind == "I" else float(_FORTRAN.sub("e", cell).replace("−", "-"))))
        except (ValueError, KeyError, IndexError):
            wanted = {"element": "an element", "L": "T or F", "I": "a whole number"}.get(kind, "a number")
            raise InputError(f"line {number + 1}: {cell[:40]!r} is not {wanted}") from None
    return " ".join(mended)


def _finished(atoms: Atoms, info: dict[str, Any]) -> Atoms:
    """Add the comment line's results to the calculator, as ASE does, and gather the constraints of single atoms."""
    results = dict(atoms.calc.results) if atoms.calc is not None else {}
    for key, value in list(info.items()):
        if key in per_config_properties and isinstance(value, np.ndarray | np.number):
            del info[key]
            matrix = key == "stress" and value.size == 9
            results[key] = full_3x3_to_voigt_6_stress(value.reshape(3, 3)) if matrix else value
    atoms.info = info
    if atoms.constraints and isinstance(atoms.constraints[0], FixCartesian):
        atoms.set_constraint(constraints_from(np.array([each.mask for each in atoms.constraints]), FixCartesian))
    if SELECTIVE in atoms.arrays and atoms.arrays[SELECTIVE].shape == (len(atoms), 3):
        atoms.constraints += constraints_from(~atoms.arrays.pop(SELECTIVE).astype(bool), FixScaled)
    atoms.calc = SinglePointCalculator(atoms, **results) if results else None
    return atoms
