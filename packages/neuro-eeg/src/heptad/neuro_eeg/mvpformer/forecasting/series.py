"""A table of series, on a regular grid of time, and the table of its forecast."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text
from heptad.shared.tables import HEADER_ROWS, Table, write_table

from ...wording import counted, listed
from . import calendars

MOST_BYTES, MOST_VALUES = 1 << 29, 1 << 27
_TIME = re.compile(r"(date|time|date ?time|time ?stamp|ds|t|year|month|day|week|step|index|period|epoch)?( \(.*\))?")
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?")
# Up to this share of the rows may repeat a time, as when the clocks go back.
REPEATS = 0.02


@dataclass(frozen=True)
class Series:
    """`values` is (steps, series), with NaN in the gaps. `columns` are their places among the table's `headings`."""

    values: NDArray[np.float64]
    headings: list[str]
    columns: list[int]
    grid: calendars.Grid
    time: list[int]  # the columns that hold the time: none, one, or a date and a time of day
    texts: dict[int, str]  # what the forecast holds in each other column
    where: str
    delimiter: str = ","
    decimal: str = "."
    headed: bool = True
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [self.headings[column] for column in self.columns]

    def write(self, path: PathLike, future: NDArray[np.float64]) -> None:
        """Write the steps after the last in the table's own columns and conventions."""
        stamps, rows = self.grid.written(len(self.values) + np.arange(len(future))), []
        for stamp, values in zip(stamps, future.tolist(), strict=True):
            cells: dict[int, object] = dict(self.texts)
            cells |= zip(self.time, stamp.split(" ", len(self.time) - 1) if self.time else (), strict=True)
            cells |= {
                place: _Number(f"{v:.8g}".replace(".", self.decimal))
                for place, v in zip(self.columns, values, strict=True)
            }
            rows.append([_Number(c) if p in self.time else c for p, c in sorted(cells.items())])
        table: list[Any] = [self.headings] * self.headed + rows
        write_table(path, table[0], table[1:], self.delimiter)


@dataclass(frozen=True)
class _Number:
    """A cell that is no user's text, so that its minus sign is not guarded."""

    text: object

    def __str__(self) -> str:
        return str(self.text)


def read_series(source: Any, *, time: str | None = None, day_first: bool | None = None) -> Series:
    """Read a CSV file, or a DataFrame. Without a column of time, the rows are taken as regular and in order."""
    if hasattr(source, "to_csv"):
        counting = source.index.dtype.kind in "iu" and source.index.name is None
        table, headed = _table("the table", source.to_csv(index=not counting), ",", headed=True)
    else:
        text = read_text(source, limit=MOST_BYTES)
        table, headed = _table(Path(source), text, _delimiter(text))
    headings, notes = list(table.headings.values()), []
    places, grid = _time(table, time, day_first)
    numbers, texts = {}, {}
    for place, key in enumerate(table.columns):
        if place in places:
            continue
        cells = [cell for cell, blank in zip(table.columns[key], table.blanks(key), strict=True) if not blank]
        if 2 * sum(bool(_NUMBER.fullmatch(re.sub(r"[\s'’]", "", cell))) for cell in cells) > len(cells):
            numbers[place] = np.array(table.numbers(key))
            if (wrong := np.abs(numbers[place]) > 1e100).any():
                raise table.error(int(np.argmax(wrong)), key, "is too large")
        else:
            texts[place] = cells[0] if len(set(cells)) == 1 else ""
    if not numbers:
        raise InputError(f"{table.path}: has no column of numbers to forecast; it has {listed(headings)}")
    if empty := [headings[place] or f"column {place + 1}" for place, text in texts.items() if not text]:
        notes.append(f"Not numbers, so left empty in the forecast: {listed(empty)}.")
    if not places:
        notes.append("No column holds dates, so the rows were taken as regular steps in order; --time names one.")
    values = _on_grid(table, grid, places, np.stack(list(numbers.values()), 1), notes)
    commas = any(re.fullmatch(r"[^.]*\d,\d+", cell) for place in numbers for cell in table.columns[str(place)][:200])
    decimal = "," if commas and table.delimiter != "," else "."
    where, told = str(table.path), (*grid.notes, *notes)
    return Series(values, headings, list(numbers), grid, places, texts, where, table.delimiter, decimal, headed, told)


def _rows(path: PathLike, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: is not a row of a CSV table ({error})") from None
    return [(line, row) for line, row in rows if any(row) and not (row[0].startswith("#") and not any(row[1:]))]


def _delimiter(text: str) -> str:
    """Return the delimiter that most of the first rows have. A comma comes last, as it may be a decimal mark."""
    head = [line for line in text[: 1 << 20].split("\n")[: 4 * HEADER_ROWS] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]
    found = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in unquoted) > len(head)), ",")
    one_column = (
        found == "," and head and "," not in head[0] and all(_NUMBER.fullmatch(line.strip()) for line in head[1:])
    )
    return ";" if one_column and all(line.count(",") < 2 for line in head) else found


def _table(path: PathLike, text: str, delimiter: str, headed: bool | None = None) -> tuple[Table, bool]:
    """Return all columns, keyed by their places. Titles above the header are passed over."""
    rows = _rows(path, text, delimiter)
    if len(rows) < 3:
        raise InputError(f"{path}: has {counted(len(rows), 'row')}, which is no series")
    filled = Counter(sum(map(bool, row)) for _, row in rows).most_common(1)[0][0]
    first = next(
        n for n, (_, row) in enumerate(rows) if n >= HEADER_ROWS or 2 * sum(map(bool, row)) > filled or row[:1] == [""]
    )
    header, below = rows[first][1], rows[min(first + 1, len(rows) - 1)][1]
    if headed is None:
        counts = header == [str(number) for number in range(len(header))] and len(header) > 1
        headed = counts or any(cell and cell not in below and not _is_value(cell) for cell in header)
        # As pandas writes an index above columns that are called by numbers
        headed = headed or (not header[0] and bool(below[0]))
    rows = [(line, row) for line, row in rows[first + headed :] if not (headed and row == header)]
    width = max(
        len(row) - next(n for n, cell in enumerate(reversed(row)) if cell)
        for row in (header, rows[0][1] if rows else header)
    )
    if headed and width == len(header) + 1 and len({len(row) for _, row in rows}) == 1:
        header = ["", *header]  # as R writes a table with row names
    header = [*header, *[""] * width][:width] if headed else [str(place + 1) for place in range(width)]
    for line, row in rows:
        if any(row[width:]):
            raise InputError(f"{path}, line {line}: has {len(row)} cells under {width} headings")
    if len(rows) < 2:
        raise InputError(f"{path}: has no rows below its header")
    columns = {str(place): [row[place] if place < len(row) else "" for _, row in rows] for place in range(width)}
    table = Table(path, delimiter, [line for line, _ in rows], columns, dict(zip(columns, header, strict=True)), [])
    table.drop_total("0", ())
    return table, headed


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in ("na", "nan", "null") or calendars.looks_like_date(cell)


def _time(table: Table, named: str | None, day_first: bool | None) -> tuple[list[int], calendars.Grid]:
    """Find the time: the column named, or the first of dates, or a first column whose heading says that it counts."""
    headings = [re.sub(r"[\s_]+", " ", heading.casefold()) for heading in table.headings.values()]
    columns = list(table.columns.values())
    if named is not None:
        if (name := re.sub(r"[\s_]+", " ", named.casefold())) not in headings:
            raise InputError(f"{table.path}: has no column {named!r}; it has {listed(table.headings.values())}")
        place = headings.index(name)
    else:
        dated = (n for n, cells in enumerate(columns) if calendars.looks_like_date(next(filter(None, cells), "0")))
        counts = _TIME.fullmatch(headings[0]) and all(_NUMBER.fullmatch(cell) for cell in columns[0][:5])
        place = next(dated, 0 if counts and len(columns) > 1 else -1)
    if place < 0:
        return [], calendars.of_numbers(np.arange(len(table.lines), dtype=np.float64))
    cells, places = columns[place], [place]
    clock = place + 1 < len(columns) and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", columns[place + 1][0])
    if clock and not re.search(r"[: ]", cells[0]):
        cells, places = [" ".join(pair) for pair in zip(cells, columns[place + 1], strict=True)], [place, place + 1]
    try:
        if calendars.looks_like_date(cells[0]) or all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", c) for c in cells):
            return places, calendars.of_dates(cells, day_first)
        if not _NUMBER.fullmatch(cells[0]):
            raise calendars.Misfit(0, "is neither a date nor a number")
        return places, calendars.of_numbers(np.array(table.numbers(str(place))))
    except calendars.Misfit as error:
        raise table.error(error.args[0], str(place), error.args[1]) from None


def _on_grid(
    table: Table, grid: calendars.Grid, time: Sequence[int], values: NDArray[np.float64], notes: list[str]
) -> NDArray[np.float64]:
    """Put the rows in order, average those that repeat a time, and leave NaN where there is none."""
    places, distinct = grid.places, len(np.unique(grid.places))
    if (repeats := len(places) - distinct) > max(1, REPEATS * len(places)):
        row = int(np.setdiff1d(np.arange(len(places)), np.unique(places, return_index=True)[1])[0])
        raise table.error(
            row, str(time[0]), f"and {repeats - 1:,} more repeat a time. Give each series a column of its own"
        )
    steps = int(places.max()) + 1
    if steps > 2 * distinct:
        order = np.argsort(places)
        row = int(order[1 + np.argmax(np.diff(places[order]))])
        raise table.error(row, str(time[0]), f"ends the longest gap; over half of the steps of {grid.step} have no row")
    if steps * values.shape[1] > MOST_VALUES:
        raise InputError(f"{table.path}: holds more than the limit of {MOST_VALUES:,} values")
    sums, counts = np.zeros((2, steps, values.shape[1]))
    np.add.at(sums, places, np.nan_to_num(values))
    np.add.at(counts, places, ~np.isnan(values))
    if (np.diff(places) < 0).any():
        notes.append("The rows were not in the order of time, and were sorted.")
    if repeats:
        notes.append(f"{counted(repeats, 'row')} with the time of another were averaged with it.")
    if steps > distinct:
        first = np.setdiff1d(np.arange(steps), places)[:1]
        notes.append(
            f"{counted(steps - distinct, 'step')} of {grid.step} have no row, the first at {grid.written(first)[0]}."
        )
    if blanks := int(np.isnan(values).sum()):
        notes.append(f"{counted(blanks, 'cell')} are empty.")
    return np.where(counts > 0, sums / counts.clip(1), np.nan)
