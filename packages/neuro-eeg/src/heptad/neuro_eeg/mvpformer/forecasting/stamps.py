"""Which columns of a table hold its time."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heptad.shared import InputError
from heptad.shared.tables import Table

from ...wording import listed
from . import calendars
from .calendars import Grid, Misfit, looks_like_date
from .sheets import NUMBER, words

PARTS = ("year", "month", "day", "hour", "minute")
_UNIT = "( (s|sec|seconds|ms|us|ns|min|h|utc))?"
# A column with such a heading is the time wherever it stands. One of the others must come first, or rise throughout.
_SURE = re.compile(rf"(date|date ?time|time ?stamp|ds|year|unix ?(time|time ?stamp)?){_UNIT}")
TIME = re.compile(rf"{_SURE.pattern}|(time|t|ts|quarter|month|week|day|hour|minute|step|period|epoch){_UNIT}")
COUNTER = re.compile(r"|index|row|id|no\.?|nr\.?|#|unnamed: 0")


def is_counter(cells: Sequence[str]) -> bool:
    """Whether cells are whole numbers, each of its own, and all but a tenth of those in their range."""
    if not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells):
        return False
    numbers = set(map(int, cells))
    return len(numbers) == len(cells) > 0.9 * (max(numbers) - min(numbers))


def find_time(table: Table, named: str | None, day_first: bool | None) -> tuple[list[int], Grid]:
    """Return the columns of time, if there are any, and the rows' places by them. `named` may be "none"."""
    headings, columns = [words(heading) for heading in table.headings.values()], list(table.columns.values())
    place = _guessed(table, headings) if named is None else _named(table, named)
    if place is None:
        return [], calendars.of_numbers(np.arange(len(table.lines), dtype=np.float64))
    cells, after = columns[place], columns[place + 1] if place + 1 < len(columns) else [""]
    try:
        if headings[place] == "year" and (parts := _of_parts(headings, columns)):
            return parts
        if not re.search(r"[: ]", cells[0]) and (looks_like_date(cells[0]) or re.fullmatch(r"\d{8}", cells[0])):
            if re.fullmatch(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", after[0]):
                joined = [" ".join(pair) for pair in zip(cells, after, strict=True)]
                return [place, place + 1], calendars.of_dates(joined, day_first)
            if headings[place + 1 : place + 2] == ["hour"] and _whole(after):
                return [place, place + 1], _with_hours(cells, list(map(int, after)), day_first)
        if looks_like_date(cells[0]):
            return [place], calendars.of_dates(cells, day_first)
        if not NUMBER.fullmatch(cells[0]):
            raise Misfit(0, "is neither a date nor a number")
        return [place], calendars.of_digits(cells) or calendars.of_numbers(np.array(table.numbers(str(place))))
    except Misfit as error:
        raise table.error(error.args[0], str(place), error.args[1]) from None


def _named(table: Table, name: str) -> int | None:
    for plain in (str, words):
        if plain(name) in (headings := [plain(heading) for heading in table.headings.values()]):
            return headings.index(plain(name))
    if name.lower() != "none":
        raise InputError(f"{table.path}: has no column {name!r}; it has {listed(table.headings.values())}")
    return None


def _guessed(table: Table, headings: list[str]) -> int | None:
    """Return the first column of dates, or else of numbers under a heading for time, or else the rows' own numbers."""
    columns = list(table.columns.values())
    for place, cells in enumerate(columns):
        if looks_like_date(next(filter(None, cells), "0")):
            return place
    numeric = [n for n, cells in enumerate(columns) if len(columns) > 1 and all(map(NUMBER.fullmatch, cells[:5]))]
    for place in sorted(numeric, key=lambda n: not _SURE.fullmatch(headings[n])):
        if _SURE.fullmatch(headings[place]) or (
            TIME.fullmatch(headings[place]) and (not place or (np.diff(table.numbers(str(place))) > 0).all())
        ):
            return place
    counts = headings[0] in ("", "index") or (COUNTER.fullmatch(headings[0]) and is_counter(columns[0]))
    return 0 if counts and 0 in numeric else None


def _whole(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[0-9]{1,4}", cell) for cell in cells)


def _of_parts(headings: list[str], columns: list[list[str]]) -> tuple[list[int], Grid] | None:
    """Join a column of years to one of months or quarters, and to those of days, hours and minutes."""
    names = PARTS[: next((n for n, name in enumerate(PARTS) if name not in headings), len(PARTS))]
    names = ("year", "quarter") if len(names) == 1 and "quarter" in headings else names
    places = [headings.index(name) for name in names]
    if len(places) == 1:
        return None
    rows = list(zip(*(columns[place] for place in places), strict=True))
    if not _whole(columns[places[1]]):
        return places[:2], calendars.of_dates([" ".join(row[:2]) for row in rows])
    if names[1] == "quarter":
        grid = calendars.of_dates([" Q".join(row) for row in rows])
        return places, replace(grid, written=lambda chosen: [text.replace("Q", "") for text in grid.written(chosen)])
    grid = calendars.of_form([" ".join(row) for row in rows], "%Y %m %d %H %M"[: 3 * len(places) - 1])
    return places, replace(grid, written=lambda chosen: [re.sub(r" 0(?=\d)", " ", t) for t in grid.written(chosen)])


def _with_hours(dates: Sequence[str], hours: list[int], day_first: bool | None) -> Grid:
    """Join dates to hours, which count from 0 to 23 or from 1 to 24."""
    first = int(min(hours) > 0 and max(hours) == 24)
    grid = calendars.of_dates([f"{d} {h - first:02}:00" for d, h in zip(dates, hours, strict=True)], day_first)
    return replace(grid, written=lambda chosen: [f"{t[:-5]}{int(t[-5:-3]) + first}" for t in grid.written(chosen)])
