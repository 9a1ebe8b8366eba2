"""Tables of points: CSV as spreadsheets save it, columns set apart by spaces, and COMSOL's exports."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text
from heptad.shared.tables import MOST_BYTES, Table, parse_table, write_table

from .statement.expressions import Floats

_NUMBER = r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?|nan|inf)"
_DATA_LINE = re.compile(rf"[ \t]*{_NUMBER}(?:[ \t,;]|$)", re.IGNORECASE)
# A heading runs on through a unit in brackets, and through COMSOL's "@ t=0.1".
_HEADING = re.compile(r"\S+(?: [(\[][^)\]]*[)\]])?(?: @ \S+)?")
_AT_TIME = re.compile(rf"(.+?)(?: \(.*\))? @ t=({_NUMBER})")


@dataclass(frozen=True, eq=False)
class PointTable:
    """`values` holds the wanted columns that the file has, with NaN for a blank. `rows` holds all its text."""

    path: PathLike
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    values: dict[str, NDArray[Any]]
    others: list[str]  # the headings of the columns that were not wanted
    delimiter: str = ","
    decimal: str = "."
    units: list[str] | None = None  # a row between the header and the numbers


def read_points(path: PathLike, required: Sequence[str], optional: Sequence[str] = ()) -> PointTable:
    """Read the `required` columns, without blanks, and the `optional`. u_real and u_imag make a complex u."""
    text, snapshots = _as_csv(read_text(path, limit=MOST_BYTES), required[-1])
    wanted: dict[str, Sequence[str]] = {name: [name, *["time"] * (name == "t")] for name in (*required, *optional)}
    wanted |= {f"{name}_{part}": [f"{name}_{part}"] for name in optional for part in ("real", "imag")}
    needed = [name for name in required if name != "t" or not snapshots]
    table = parse_table(path, text, wanted | {key: [key] for key in snapshots}, required=needed or list(optional[:1]))
    units = _take_units(table)
    if not table.lines:
        raise InputError(f"{path}: has a header and no rows")
    values: dict[str, NDArray[Any]] = {name: np.array(table.numbers(name)) for name in table.columns}
    for name, column in values.items():
        for row in np.flatnonzero(~np.isfinite(column) if name in needed else np.isinf(column))[:1]:
            raise table.error(row, name, "is not a finite number")
    for name in optional:
        if f"{name}_real" in values and f"{name}_imag" in values:
            values[name] = values.pop(f"{name}_real") + 1j * values.pop(f"{name}_imag")
    if snapshots:
        return _one_row_per_time(table, values, snapshots, optional)
    comma = table.delimiter != "," and any("," in cell for cells in table.columns.values() for cell in cells)
    return PointTable(
        path,
        table.rows[0],
        table.rows[1:],
        table.lines,
        values,
        table.unused,
        table.delimiter,
        "," if comma else ".",
        units,
    )


def write_points(path: PathLike, table: PointTable, results: Mapping[str, NDArray[Any]]) -> None:
    """Write a table with more columns, in its own delimiter and decimal mark. A column in their way gets "_given"."""
    added: dict[str, Floats] = {}
    for name, values in results.items():
        added |= (
            {f"{name}_real": values.real, f"{name}_imag": values.imag} if np.iscomplexobj(values) else {name: values}
        )
    header = list(table.header)
    for k, heading in enumerate(header):
        while heading in added and (header[k] in added or header.count(header[k]) > 1):
            header[k] += "_given"
    cells = zip(
        *([repr(value).replace(".", table.decimal) for value in values.tolist()] for values in added.values()),
        strict=True,
    )
    plain = re.compile(_NUMBER)
    rows = (
        [_Numeral(cell) if plain.fullmatch(cell) else cell for cell in (*row, *new)]
        for row, new in zip(table.rows, cells, strict=True)
    )
    write_table(
        path,
        [*header, *added],
        chain([[*table.units, *[""] * len(added)]] if table.units else [], rows),
        table.delimiter,
    )


@dataclass(frozen=True, slots=True)
class _Numeral:
    """A number as its user wrote it. It is no `str`, so that its minus sign is not taken for the start of a formula."""

    text: str

    def __str__(self) -> str:
        return self.text


def _take_units(table: Table) -> list[str] | None:
    """Remove a first row that has no number in any wanted column, as data loggers write one of units."""
    if len(table.lines) < 2 or any(re.match(r"[-+−.,]*\d(?!/)", cells[0]) for cells in table.columns.values()):
        return None
    del table.lines[0]
    for cells in table.columns.values():
        del cells[0]
    return table.rows.pop(1)


def _as_csv(text: str, coordinate: str) -> tuple[str, dict[str, tuple[str, float]]]:
    """Return CSV with the same line numbers, and for each column that holds one time its name and that time."""
    lines = text.split("\n")
    first = next((k for k, line in enumerate(lines) if _DATA_LINE.match(line)), 0)
    heading = re.compile(rf'(?:^[%# ]*|[,;\t|" ]){re.escape(coordinate)}(?:$|[,;\t|" (\[])', re.IGNORECASE)
    named = [k for k in range(first) if heading.search(lines[k])]
    # The header is in a comment only if no plain line could be it.
    top = max([k for k in named if not lines[k].lstrip().startswith(("%", "#"))] or named, default=None)
    if top is None:
        return text, {}
    header = lines[top].strip()
    spaced = not re.search(r"[,;\t|]", header) and re.fullmatch(
        rf"(?:\s*{_NUMBER}\s){{2,}}\s*", lines[first] + " ", re.IGNORECASE
    )
    if not spaced and not header.startswith(("%", "#")):
        return text, {}
    delimiter = "," if spaced else max(",;\t", key=header.count)
    header = header.lstrip("%# ")
    headings = _HEADING.findall(header) if spaced else next(csv.reader([header], delimiter=delimiter), [])
    snapshots = {}
    for k, title in enumerate(headings):
        if match := _AT_TIME.fullmatch(title.strip()):
            headings[k] = f"{match[1]} snapshot {k}"
            snapshots[headings[k]] = (match[1], float(match[2].replace(",", ".")))
    result = io.StringIO("\n" * top)
    result.seek(top)
    writer = csv.writer(result, delimiter=delimiter, lineterminator="\n")
    writer.writerow(headings)
    for line in lines[top + 1 :]:
        data = "" if line.lstrip().startswith(("%", "#")) else line
        writer.writerow(data.split()) if spaced else result.write(data + "\n")
    return result.getvalue(), snapshots


def _one_row_per_time(
    table: Table, values: dict[str, Floats], snapshots: Mapping[str, tuple[str, float]], optional: Sequence[str]
) -> PointTable:
    times = list(dict.fromkeys(t for _, t in snapshots.values()))
    names = list(dict.fromkeys(name for name, _ in snapshots.values()))
    keys = {place: key for key, place in snapshots.items()}
    if len(keys) < len(times) * len(names):
        raise InputError(f"{table.path}: does not have each of {', '.join(names)} at each of its times")
    kept = [k for k, heading in enumerate(table.rows[0]) if heading not in snapshots]
    rows = [
        [repr(t), *(row[k] for k in kept), *(table.columns[keys[name, t]][i] for name in names)]
        for t in times
        for i, row in enumerate(table.rows[1:])
    ]
    long = {name: np.tile(column, len(times)) for name, column in values.items() if name not in snapshots}
    long |= {name: np.concatenate([values[keys[name, t]] for t in times]) for name in names if name in optional}
    header = ["t", *(table.rows[0][k] for k in kept), *names]
    return PointTable(
        table.path,
        header,
        rows,
        table.lines * len(times),
        long | {"t": np.repeat(times, len(table.lines))},
        [name for name in names if name not in optional],
    )
