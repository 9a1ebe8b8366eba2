"""A column of dates or counts as places on a regular grid, and the grid's next points."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

Places = NDArray[np.int64]
# How far from the grid, as a share of the step, a time may lie
JITTER = 0.25
DAY = 86_400 * 10**6  # µs
IN_ORDER = "--time none takes the rows as regular steps in their order"
_QUARTER = re.compile(r"\d{4}[ -]?[Qq][1-4]|[Qq][1-4][ /-]?\d{4}")
_WEEK = re.compile(r"\d{4}(-?W)\d\d")
_ZONE = re.compile(r" ?(Z|[-+]\d\d(:?\d\d)?)$")
# Unix time in seconds from 1989 to 2103
_UNIX = range(6 * 10**8, 42 * 10**8)
_SHORT_YEARS = [f"{order.format(mark)}{mark}%y" for mark in "/.-" for order in ("%m{}%d", "%d{}%m")]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_OTHER_FORMATS = [f"{day}{time}" for day in (*_SHORT_YEARS, "%d-%b-%y") for time in _CLOCKS]
_OTHER_FORMATS += ["%b %Y", "%B %Y", "%b-%y", "%Y %b", "%Y %B", "%m/%Y", "%YM%m"]


class Misfit(ValueError):
    """The cell of the row `args[0]` has the problem `args[1]`."""


@dataclass(frozen=True)
class Grid:
    """Each row's place, from 0. `at` gives the times of places, and `written` gives them as the file writes them."""

    places: Places
    step: str
    at: Callable[[Places], Any]
    written: Callable[[Places], list[str]]
    notes: tuple[str, ...] = ()


def looks_like_date(cell: str) -> bool:
    if _QUARTER.fullmatch(cell) or _WEEK.fullmatch(cell):
        return True
    return not re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell) and bool(_formats(cell))


def _formats(cell: str) -> list[str]:
    """Return the formats that a date may have. One that starts with its year never has the day next."""
    # Pandas guesses a clock of twelve hours only where it agrees with one of 24.
    cell = re.sub(r"\b\d\d?((:\d\d){1,2} ?)[AaPp][Mm]\b", r"11\1AM", cell[:64])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            guesses = [guess_datetime_format(cell, dayfirst=first) for first in (False, True)]
        except (ValueError, OverflowError):
            guesses = []
    known = [form for form in guesses if form and "%Y" in form and not re.match(r"%Y\W?%d", form)]
    known = known or [form for form in _OTHER_FORMATS if pd.notna(pd.to_datetime(cell, format=form, errors="coerce"))]
    return list(dict.fromkeys(known))


def of_dates(cells: Sequence[str], day_first: bool | None = None) -> Grid:
    """Read dates. Where day and month can be read both ways, the way with evener steps wins, unless one is given."""
    if _QUARTER.fullmatch(cells[0]):
        return _of_quarters(cells)
    if week := _WEEK.fullmatch(cells[0]):
        weeks = of_form([f"{cell} 1" for cell in cells], f"%G{week[1]}%V %u")
        return replace(weeks, written=lambda chosen: [text[:-2] for text in weeks.written(chosen)])
    grids, failures = {}, []
    # A column may leave out the time at midnight, or the seconds' fraction where it is zero.
    for form in _formats(max(cells, key=len)) or _formats(cells[0]):
        first = bool(re.match(r"%d\W%m", form))
        if day_first is None or day_first == first or not re.match(r"%[dm]\W%[dm]", form):
            try:
                grids[first] = of_form(cells, form)
            except Misfit as error:
                failures.append(error)
    if not grids:
        raise max(failures, key=lambda error: error.args[0], default=Misfit(0, "is not a date of the kind asked for"))
    if len(grids) == 2 and grids[True].at(grids[True].places).equals(grids[False].at(grids[False].places)):
        return grids[False]
    spans = {first: int(grid.places.max()) for first, grid in grids.items()}
    # Nobody writes the month first with dots.
    if len(grids) == 2 and spans[True] == spans[False] and not re.match(r"\d+\.", cells[0]):
        raise Misfit(0, "may start with its day or with its month; pass --day-first or --month-first")
    first = min(sorted(spans, reverse=True), key=spans.__getitem__)
    grid = grids[first]
    notes = (f"The dates were read with the {'day' if first else 'month'} first.",) * (first or len(grids) == 2)
    return replace(grid, notes=notes)


def of_form(cells: Sequence[str], form: str) -> Grid:
    """Read dates of a known format."""
    times = _parsed(cells, form)
    if form.endswith("%z") and _usual_step(times.asi8) >= 0.9 * DAY:
        # Days and months go by the clock on the wall, whatever its offset from UTC.
        times = _parsed([_ZONE.sub("", cell) for cell in cells], form[:-2].rstrip()).tz_localize(times.tz)
    return _of_times(times, form.replace("%z", "Z") if cells[-1][-1:] == "Z" else form)


def of_digits(cells: Sequence[str]) -> Grid | None:
    """Read dates without marks, such as 202403 and 2024033123, or Unix time in any unit. Other numbers give None."""
    size = len(cells[0])
    if size in (6, 8, 10, 12, 14) and all(len(c) == size and re.fullmatch(r"(19|20)\d\d[01]\d+", c) for c in cells):
        form = "%Y%m%d%H%M%S"[: size - 2]
        if size == 8 or pd.to_datetime(list(cells), format=form, errors="coerce").notna().all():
            return of_form(cells, form)
    if not all(re.fullmatch(r"[0-9]{1,19}", cell) for cell in cells):
        return None
    counts = list(map(int, cells))
    if not (per := next((per for per in (1, 10**3, 10**6, 10**9) if max(counts) // per in _UNIX), 0)):
        return None
    grid = _of_times(pd.DatetimeIndex(np.array([count * 10**6 // per for count in counts], "datetime64[us]")), "")
    return replace(
        grid, written=lambda chosen: [str(us * per // 10**6) for us in grid.at(chosen).as_unit("us").asi8.tolist()]
    )


def _parsed(cells: Sequence[str], form: str) -> Any:
    zoned = "%z" in form or "%Z" in form
    times = pd.Series(pd.to_datetime(list(cells), format=form, errors="coerce", utc=zoned))
    for shorter in (form.replace(".%f", ""), re.sub(r":%S.*", "", form), re.sub(r"[ T]%[HI].*", "", form)):
        if times.isna().any() and shorter != form and (not zoned or "%z" in shorter):
            times = times.fillna(pd.Series(pd.to_datetime(list(cells), format=shorter, errors="coerce", utc=zoned)))
    if times.isna().any():
        raise Misfit(int(times.isna().argmax()), "is not a date like the others")
    index = pd.DatetimeIndex(times).as_unit("us")
    # The forecast keeps the last row's offset from UTC.
    return index.tz_convert(pd.to_datetime(cells[int(index.argmax())], format="mixed").tz) if zoned else index


def _of_times(times: Any, form: str) -> Grid:
    ticks, start = times.asi8, times.min()
    months, usual = np.asarray(12 * times.year + times.month, np.int64), _usual_step(ticks)
    at: Callable[[Places], Any]
    if (
        usual >= 28 * DAY
        and (times.is_month_end.all() or np.ptp(times.day) <= 6)
        and (np.diff(ticks) % (7 * DAY)).any()
    ):
        places, size = _regular(months)
        step, last = f"{size:g} month" + "s" * bool(size != 1), times.max()
        to_end = pd.offsets.MonthEnd(0) if times.is_month_end.all() else pd.Timedelta(0)

        def at(chosen: Places) -> Any:
            return pd.DatetimeIndex(
                [last + pd.DateOffset(months=int(size * n)) + to_end for n in chosen - places.max()]
            )

    elif (
        usual == DAY
        and np.ptp(ticks) >= 13 * DAY
        and (times.day_of_week < 5).all()
        and (times.time == start.time()).all()
    ):
        days = np.asarray(times.tz_localize(None), "datetime64[D]")
        places, step = np.busday_count(days.min(), days).astype(np.int64), "1 working day"

        def at(chosen: Places) -> Any:
            return start + pd.to_timedelta(np.busday_offset(days.min(), chosen) - days.min())

    else:
        places, size = _regular(ticks)
        step = str(pd.Timedelta(size, "us").to_pytimedelta()).removesuffix(", 0:00:00")
        order = np.argsort(ticks)

        def at(chosen: Places) -> Any:
            # Steps count from the last row before them, since a clock may drift.
            rows = order[places[order].searchsorted(chosen, "right") - 1]
            return times[rows] + pd.to_timedelta((chosen - places[rows]) * int(size), "us")

    def written(chosen: Places) -> list[str]:
        texts = at(chosen).strftime(form)
        return [re.sub(r"([-+]\d\d)(\d\d)$", r"\1:\2", text) if form.endswith("%z") else text for text in texts]

    return Grid(places, step, at, written)


def _of_quarters(cells: Sequence[str]) -> Grid:
    found = [_QUARTER.fullmatch(cell) for cell in cells]
    if None in found:
        raise Misfit(found.index(None), "is not a quarter like the others")
    year, quarter = re.compile(r"\d{4}(?!\d)"), re.compile(r"(?<=[Qq])[1-4]")
    counts = [4 * int(year.findall(cell)[0]) + int(quarter.findall(cell)[0]) - 1 for cell in cells]
    counted = of_numbers(np.array(counts, np.float64))

    def written(chosen: Places) -> list[str]:
        return [quarter.sub(f"{int(n) % 4 + 1}", year.sub(f"{int(n) // 4}", cells[0])) for n in counted.at(chosen)]

    return Grid(counted.places, "1 quarter", lambda chosen: counted.at(chosen) / 4, written)


def of_numbers(values: NDArray[np.float64]) -> Grid:
    """Read a column that counts years, seconds or steps."""
    if not np.isfinite(values).all():
        raise Misfit(int(np.argmin(np.isfinite(values))), "is no time")
    places, size = _regular(values)
    # The whole span gives the step more exactly than two rounded neighbours do.
    size = size if float(size).is_integer() else np.ptp(values) / places.max()

    def at(chosen: Places) -> Any:
        return values.max() + size * (chosen - places.max())

    def written(chosen: Places) -> list[str]:
        return [f"{value:.0f}" if value.is_integer() else f"{value:.13g}" for value in at(chosen).tolist()]

    return Grid(places, f"{size:.6g}", at, written)


def _usual_step(ticks: NDArray[Any]) -> Any:
    steps = np.diff(np.unique(ticks))
    if not len(steps):
        raise Misfit(0, "is the time of every row")
    return np.quantile(steps, 0.5, method="lower")


def _regular(ticks: NDArray[Any]) -> tuple[Places, Any]:
    """Return each time's place and the step. Places are counted from neighbour to neighbour, so a clock may drift."""
    size, order = _usual_step(ticks), np.argsort(ticks, kind="stable")
    steps = np.diff(ticks[order]) / size
    if (wrong := (np.abs(steps - steps.round()) > JITTER) | (steps > 1e9)).any():
        problem = f"is no whole number of the usual steps after the time before it. {IN_ORDER}"
        raise Misfit(int(order[1 + np.argmax(wrong)]), problem)
    places = np.empty(len(ticks), np.int64)
    places[order] = np.r_[0, np.cumsum(steps.round())]
    return places, size
