"""A table of series, on a regular grid of time, and the table of its forecast."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import Table, write_table

from ...wording import counted, listed
from .calendars import IN_ORDER, Grid, Places, looks_like_date
from .sheets import NUMBER, read_sheet, words
from .stamps import COUNTER, TIME, find_time, is_counter

MOST_VALUES = 1 << 27
# Up to this share of the rows may repeat a time, as when the clocks go back.
REPEATS = 0.02
MOST_KEYS = 8  # the columns that are tried as those that tell a long table's series apart


@dataclass(frozen=True)
class Series:
    """`values` is (steps, series), with NaN in the gaps.

    A wide table is one group of rows, and a long one has a group for each key. A series is a column within a group.
    """

    values: NDArray[np.float64]
    names: list[str]
    owners: list[tuple[int, int]]  # each series's group and column
    texts: list[dict[int, str]]  # for each group, what the forecast holds in the other columns
    headings: list[str]
    grid: Grid
    time: list[int]  # the columns that hold the time
    where: str
    delimiter: str
    decimal: str
    percents: frozenset[int]  # the columns that are written with %
    headed: bool
    notes: tuple[str, ...]

    def write(self, path: PathLike, future: NDArray[np.float64]) -> None:
        """Write the steps after the last in the table's own columns and conventions."""
        stamps = self.grid.written(len(self.values) + np.arange(len(future)))
        blocks = np.full((len(self.texts), len(future), len(self.headings)), "", object)
        for block, texts in zip(blocks, self.texts, strict=True):
            block[:, list(texts)] = list(texts.values())
        for step, stamp in enumerate(stamps if self.time else ()):
            plain = stamp.replace(".", self.decimal) if re.fullmatch(r"-?\d+\.\d+", stamp) else stamp
            blocks[:, step, self.time] = [_Number(part) for part in plain.split(" ", len(self.time) - 1)]
        for (group, column), values in zip(self.owners, future.T.tolist(), strict=True):
            blocks[group, :, column] = [self._written(value, column in self.percents) for value in values]
        table = [self.headings] * self.headed + blocks.reshape(-1, len(self.headings)).tolist()
        write_table(path, table[0], table[1:], self.delimiter)

    def _written(self, value: float, percent: bool) -> "_Number":
        """Give eight digits, but all that a large number has before its point."""
        value *= 100 if percent else 1
        text = f"{value:.0f}" if 1e7 <= abs(value) < 1e16 else f"{value:.8g}"
        return _Number(text.replace(".", self.decimal) + "%" * percent)


@dataclass(frozen=True)
class _Number:
    """A cell that is no user's text, so that its minus sign is not guarded."""

    text: str

    def __str__(self) -> str:
        return self.text


def read_series(source: Any, *, time: str | None = None, day_first: bool | None = None) -> Series:
    """Read a CSV file, or a DataFrame. Without a column of time, the rows are taken as regular and in order."""
    table, headed = read_sheet(source)
    headings, columns, notes = list(table.headings.values()), list(table.columns.values()), []
    places, grid = find_time(table, time, day_first)
    if not places and time is None:
        if headed and len(headings) > 4 and all(map(_is_time, headings[-4:])):
            raise InputError(f"{table.path}: its times run along the header. Transpose it, so that each time is a row")
        notes.append("No column holds dates, so the rows were taken as regular steps in order; --time names one.")
    keys, groups = _groups(table, places, grid.places)
    others = [place for place in range(len(headings)) if place not in places]
    numbers = {p: found for p in others if p not in keys and (found := _numbers(table, str(p))) is not None}
    if not numbers:
        raise InputError(f"{table.path}: has no column of numbers to forecast; it has {listed(headings)}")
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    texts = [
        {p: _common([columns[p][row] for row in rows[: 1 if p in keys else None]]) for p in others if p not in numbers}
        for rows in members
    ]
    if empty := [headings[p] or f"column {p + 1}" for p in texts[0] if not any(own[p] for own in texts)]:
        notes.append(f"No series, so left empty in the forecast: {listed(empty)}.")
    if keys:
        notes.append(f"The rows are {len(texts):,} groups by {listed(headings[p] for p in keys)}, forecast together.")
    values = _on_grid(table, grid, places, groups, np.stack(list(numbers.values()), 1), notes)
    known = ~np.isnan(values).all(0)
    owners = [(group, column) for group in range(len(texts)) for column in numbers]
    owners = [owner for owner, kept in zip(owners, np.ravel(known), strict=True) if kept]
    names = [
        " ".join([*(texts[group][p] for p in keys), *[headings[column]] * (len(numbers) > 1 or not keys)])
        for group, column in owners
    ]
    shown = [cell for place in numbers for cell in columns[place][:200]]
    commas = table.delimiter != "," and any("," in cell for cell in shown)
    return Series(
        values=values[:, known],
        names=names,
        owners=owners,
        texts=texts,
        headings=headings,
        grid=grid,
        time=places,
        where=str(table.path),
        delimiter=table.delimiter,
        decimal="," if commas and not any(re.search(r",\d{3}[,.]", cell) for cell in shown) else ".",
        percents=frozenset(place for place in numbers if any(cell.endswith("%") for cell in columns[place])),
        headed=headed,
        notes=(*grid.notes, *notes),
    )


def _is_time(heading: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", heading)) or looks_like_date(heading)


def _common(cells: Sequence[str]) -> str:
    """Return the text of a column that has only one."""
    return texts.pop() if len(texts := set(cells) - {""}) == 1 else ""


def _numbers(table: Table, key: str) -> NDArray[np.float64] | None:
    """Return a column as a series, or None if it is text, or numbers that name things or count the rows."""
    pairs = zip(table.columns[key], table.blanks(key), strict=True)
    cells = ["" if blank or cell in (".", "..", "?") else re.sub(r"\s*[$€£¥]\s*", "", cell) for cell, blank in pairs]
    filled, heading = list(filter(None, cells)), words(table.headings[key])
    if 2 * sum(bool(NUMBER.fullmatch(re.sub(r"[\s'’]", "", cell))) for cell in filled) <= len(filled):
        return None
    names = re.search(r"\bid$", heading) and all(map(str.isdecimal, filled))
    if names or (len(table.columns) > 1 and COUNTER.fullmatch(heading) and is_counter(cells)):
        return None
    values = np.array(replace(table, columns={key: cells}).numbers(key))
    if (wrong := np.abs(values) > 1e100).any():
        raise table.error(int(np.argmax(wrong)), key, "is too large")
    return values


def _repeats(slots: Places) -> int | None:
    """Return how many rows fall in the slot of another, or None if they are too many."""
    count = len(slots) - len(np.unique(slots))
    return count if count <= max(1, REPEATS * len(slots)) else None


def _groups(table: Table, time: Sequence[int], places: Places) -> tuple[tuple[int, ...], Places]:
    """Return the fewest columns within whose groups no time repeats and most are there, and each row's group."""
    if _repeats(places) is not None:
        return (), np.zeros_like(places)
    # Oslo and OSLO are one key, and a and A are two.
    columns = [
        [unicodedata.normalize("NFKC", c).casefold() if c[1:] else c for c in own] for own in table.columns.values()
    ]
    times = len(np.unique(places))
    candidates = [
        place
        for place, (cells, heading) in enumerate(zip(columns, table.headings.values(), strict=True))
        if place not in time and not TIME.fullmatch(words(heading)) and 1 < len(set(cells)) <= 2 * len(cells) / times
    ]
    for keys in (keys for count in (1, 2, 3) for keys in combinations(candidates[:MOST_KEYS], count)):
        seen: dict[tuple[str, ...], int] = {}
        groups = np.array([seen.setdefault(key, len(seen)) for key in zip(*(columns[p] for p in keys), strict=True)])
        if len(seen) * times <= 2 * len(places) and _repeats(places * len(seen) + groups) is not None:
            return keys, groups
    row = int(np.setdiff1d(np.arange(len(places)), np.unique(places, return_index=True)[1])[0])
    raise table.error(
        row,
        str(time[0]),
        f"and {len(places) - times - 1:,} more repeat a time. Put the whole time in one column, and give each series "
        "a column of its own",
    )


def _on_grid(
    table: Table, grid: Grid, time: Sequence[int], groups: Places, values: NDArray[np.float64], notes: list[str]
) -> NDArray[np.float64]:
    """Put the rows in order, average those that repeat a time, and leave NaN where there is none."""
    places, count = grid.places, int(groups.max()) + 1
    steps = int(places.max()) + 1
    if steps > 2 * len(np.unique(places)):
        order = np.argsort(places)
        row = int(order[1 + np.argmax(np.diff(places[order]))])
        problem = f"ends the longest gap; over half of the steps of {grid.step} have no row. {IN_ORDER}"
        raise table.error(row, str(time[0]), problem)
    if steps * count * values.shape[1] > MOST_VALUES:
        raise InputError(f"{table.path}: holds more than the limit of {MOST_VALUES:,} values")
    sums, counts = np.zeros((2, steps, count, values.shape[1]))
    np.add.at(sums, (places, groups), np.nan_to_num(values))
    np.add.at(counts, (places, groups), ~np.isnan(values))
    # A table may list the times to come, with nothing in them yet.
    used = 1 + int(np.flatnonzero(counts.any((1, 2)))[-1])
    if count == 1 and (np.diff(places) < 0).any():
        notes.append("The rows were not in the order of time, and were sorted.")
    if repeats := _repeats(places * count + groups):
        notes.append(f"Rows with the time of another were averaged with it: {repeats:,}.")
    if len(absent := np.setdiff1d(np.arange(used), places)):
        notes.append(f"Steps of {grid.step} that have no row: {len(absent):,}, from {grid.written(absent[:1])[0]}.")
    if blanks := int(np.isnan(values[places < used]).sum()):
        notes.append(f"Empty cells: {blanks:,}.")
    if used < steps:
        notes.append(f"The table ends in {counted(steps - used, 'step')} without values; the forecast starts there.")
    return np.where(counts > 0, sums / counts.clip(1), np.nan)[:used].reshape(used, -1)
