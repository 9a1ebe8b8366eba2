"""Signals as text: the CSV files of Muse, OpenBCI, Emotiv and anything like them.

The text is parsed once, in pieces, into a temporary file of numbers, from which the recording is then read.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import why_not_eeg
from ..preparation import Reading
from .clocks import SHORTEST_GAP, nominal_rate, read_clock, seconds_per_tick
from .columns import Columns, sort_columns, stated_rate
from .events import MOST_CODES, Events, from_runs
from .raws import MOST_CHANNELS, from_array, renamed
from .recording import Origin, Recording
from .staging import Scratch
from .text_header import WHITESPACE, Header, read_header, text_stream
from .wording import as_text, counted, listed

# More than two weeks at 128 Hz. Each row's timestamp is held in memory.
MOST_ROWS = 200_000_000
CELLS_AT_ONCE = 1 << 19
_MISSING = ["", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]


@dataclass(frozen=True)
class _OnDisk:
    """Rows `first` to `stop` of a file of single-precision rows, sliced like an array of (channels, samples)."""

    scratch: Scratch
    width: int
    columns: list[int]
    first: int
    stop: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), self.stop - self.first

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[np.float32]:
        start, stop, _ = index[1].indices(self.shape[1])
        offset, count = 4 * self.width * (self.first + int(start)), self.width * int(stop - start)
        rows = np.fromfile(self.scratch.path / "rows", np.float32, count, offset=offset)
        return rows.reshape(-1, self.width).T[self.columns][index[0]]


@dataclass
class _Parsed:
    """What is kept in memory. For a column of markers or labels, `runs` has the rows at which its value changes."""

    rows: int = 0
    dated: bool = False
    times: list[NDArray[np.float64]] = field(default_factory=list)
    runs: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    remarks: list[tuple[int, str]] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)


def open_text(path: Path, name: str, reading: Reading) -> Iterator[Recording]:
    """Open a table with a row for each sample. Columns of subject, session or run divide it into recordings."""
    header = read_header(path)
    columns, scratch = sort_columns(header), Scratch()
    if header.width > MOST_CHANNELS:
        raise InputError(
            f"{path}: has {header.width:,} columns; it needs a row for each sample, and a column a channel"
        )
    if not columns.signals:
        raise InputError(f"{path}: has no column of EEG, only {listed(columns.names)}")
    parsed = _parse(path, header, columns, scratch)
    places = [place for place in columns.signals if place in parsed.numeric]
    if not places or parsed.rows < 2:
        raise InputError(f"{path}: holds no signal: it needs a column of numbers with at least two rows")
    others = columns.others | {place: "it holds no numbers" for place in columns.signals if place not in places}
    names = renamed(str(path), [columns.names[place] for place in places], reading)
    whose = {role: parsed.runs[own[0]] for role in ("subject", "session", "run") if (own := columns.roles[role])}
    edges = sorted({0, parsed.rows, *(row for runs in whose.values() for row, _ in runs)})
    if len(edges) > MOST_CODES:
        raise InputError(
            f"{path}: its {listed(whose)} changes {len(edges):,} times; keep each recording's rows together"
        )
    times = np.concatenate(parsed.times) if parsed.times else np.full(0, np.nan)
    parsed.times.clear()
    for first, stop in pairwise(edges):
        file = name if len(edges) == 2 else f"{name}[{first}:{stop}]"
        sfreq, gaps, notes = _timing(times[first:stop], path, file, header, columns, reading, parsed.dated)
        signals = _OnDisk(scratch, len(columns.signals), [columns.signals.index(p) for p in places], first, stop)
        events = _events(parsed, columns, first, stop, sfreq).over(Events.of(gaps / sfreq, 0.0, "BAD_gap"))
        recording = from_array(signals, sfreq, names, file, reading.unit or columns.unit, events=events)
        if not header.names and not reading.names:
            notes.append("No row names the columns, so they are called by their numbers; --names gives them names.")
        told: dict[str, Any] = {role: [text for row, text in runs if row <= first][-1] for role, runs in whose.items()}
        unread = {columns.names[place] or f"column {place + 1}": why for place, why in sorted(others.items())}
        montage = replace(recording.montage, ignored=unread | recording.montage.ignored)
        montage = replace(montage, ignored={k: v for k, v in montage.ignored.items() if k not in recording.channels})
        yield replace(recording, montage=montage, origin=Origin(**told), notes=(*notes, *recording.notes))


def _chunks(path: Path, header: Header) -> Iterator[Any]:
    """Yield the rows as data frames. Each has one column too many, for a delimiter at the end of a line."""
    try:
        with text_stream(path) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(header.skip):
                stream.readline()
            yield from pd.read_csv(
                stream,
                sep=r"\s+" if header.delimiter == WHITESPACE else header.delimiter,
                decimal=header.decimal,
                names=range(header.width + 1),
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=_MISSING,
                chunksize=max(1, CELLS_AT_ONCE // header.width),
            )
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError, OverflowError) as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _too_long(path, int(found[1]) + header.skip, header) from None
        raise InputError(f"{path}: is not a CSV table ({error})") from None


def _too_long(path: Path, line: int, header: Header) -> InputError:
    return InputError(f"{path}, line {line}: has more cells than the {header.width} columns of the rows above")


def _parse(path: Path, header: Header, columns: Columns, scratch: Scratch) -> _Parsed:
    parsed = _Parsed(runs={place: [] for places in columns.roles.values() for place in places})
    with (scratch.path / "rows").open("wb") as store:
        for chunk in _chunks(path, header):
            if not isinstance(chunk.index, pd.RangeIndex):
                raise _too_long(path, header.skip + 1, header)
            chunk = _without_remarks(chunk, header)
            if (extra := chunk[header.width].notna()).any():
                raise _too_long(path, header.skip + 1 + extra.idxmax(), header)
            with np.errstate(over="ignore"):
                values = np.stack([_signal(chunk[p], p, path, header, columns, parsed) for p in columns.signals], 1)
                values = values.astype(np.float32)
            # A row without any sample is blank, or is one that Mind Monitor adds for a marker.
            sampled = chunk[columns.signals].notna().any(axis=1).to_numpy()
            for place in columns.roles["marker"]:
                marked = ~sampled & chunk[place].notna().to_numpy() & (chunk[place] != 0).to_numpy()
                rows = parsed.rows + np.cumsum(sampled)[marked]
                parsed.remarks += zip(rows.tolist(), as_text(chunk[place].to_numpy()[marked]).tolist(), strict=True)
            # If it has a time and no marker, it is a sample that was lost.
            if columns.time is not None:
                quiet = (chunk[columns.roles["marker"]].fillna(0) == 0).all(axis=1)
                sampled = sampled | (chunk[columns.time].notna() & quiet).to_numpy()
            elif parsed.runs:
                sampled = sampled | chunk[list(parsed.runs)].notna().any(axis=1).to_numpy()
            chunk = chunk[sampled]
            store.write(values[sampled].tobytes())
            if columns.time is not None and len(chunk):
                parsed.times.append(_times(chunk[columns.time], path, header, columns, parsed))
            for place, runs in parsed.runs.items():
                codes, values = pd.factorize(chunk[place])
                texts = [*(_plain_code(text, header) for text in as_text(np.asarray(values, object)).tolist()), ""]
                for row in np.flatnonzero(np.diff(codes, prepend=-2)).tolist():
                    if not runs or runs[-1][1] != texts[codes[row]]:
                        runs.append((parsed.rows + row, texts[codes[row]]))
            parsed.rows += len(chunk)
            if parsed.rows > MOST_ROWS:
                raise InputError(f"{path}: has more than the limit of {MOST_ROWS:,} rows")
    return parsed


def _plain_code(text: str, header: Header) -> str:
    return re.sub(rf"^(-?[0-9]+)[{header.decimal}]0*$", r"\1", text)


def _without_remarks(chunk: Any, header: Header) -> Any:
    """Drop comments, and the headings that files repeat when they are put end to end."""
    if chunk[0].dtype.kind in "iuf":
        return chunk
    first = chunk[0].astype(str).str.strip("\x1a \ufeff")
    remark = first.str.startswith(("#", "%"), na=False) | ((first == "") & chunk[1].isna())
    return chunk[~(remark | first.isin([name for name in header.names[:1] if name]))]


def _numbers(cells: Any, header: Header) -> tuple[NDArray[np.float64], Any]:
    """Return a column as numbers, and its cells that are neither numbers nor empty."""
    if cells.dtype.kind in "iufb":
        return cells.to_numpy(np.float64), cells[:0]
    texts = cells.astype(object).map(lambda cell: cell.strip().replace("−", "-") if isinstance(cell, str) else cell)
    if header.decimal == ",":
        texts = texts.map(lambda cell: cell.replace(".", "?").replace(",", ".") if isinstance(cell, str) else cell)
    values = pd.to_numeric(texts, errors="coerce")
    return values.to_numpy(np.float64), cells[values.isna() & texts.notna() & ~texts.isin(_MISSING)]


def _wrong(cells: Any, path: Path, header: Header, heading: str, problem: str) -> InputError:
    line = header.skip + 1 + cells.index[0]
    return InputError(f"{path}, line {line}, column {heading!r}: {str(cells.iloc[0])[:40]!r} {problem}")


def _signal(cells: Any, place: int, path: Path, header: Header, columns: Columns, parsed: _Parsed) -> NDArray[Any]:
    values, wrong = _numbers(cells, header)
    if not np.isnan(values).all():
        parsed.numeric.add(place)
    # A column of words is a remark, but one of numbers in another form is a signal that would be lost.
    meant = len(wrong) and (place in parsed.numeric or re.fullmatch(r"[-+−]?[\d.,' ]+[µumV]*", str(wrong.iloc[0])))
    if meant and not why_not_eeg(columns.names[place]):
        raise _wrong(wrong, path, header, columns.names[place], "is not a number like the others in the file")
    return values


def _times(cells: Any, path: Path, header: Header, columns: Columns, parsed: _Parsed) -> NDArray[np.float64]:
    """Return a clock's column as numbers, and dates or times of day as seconds."""
    if cells.dtype.kind in "iuf" or ":" not in str(next(iter(cells.dropna()), "")):
        times, wrong = _numbers(cells, header)
    else:
        texts, parsed.dated = cells.str.strip().str.replace(",", "."), True
        if re.fullmatch(r"\d+:\d+(:\d+)?(\.\d+)?", first := str(texts.dropna().iloc[0])):
            spans = pd.to_timedelta("0:" * (first.count(":") == 1) + texts, errors="coerce")
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
                if dates.isna().all():
                    dates = pd.to_datetime(texts, errors="coerce", utc=True)
                if (odd := dates.isna() & texts.notna()).any():
                    dates = dates.fillna(pd.to_datetime(texts[odd], format="mixed", errors="coerce", utc=True))
            spans = dates - pd.Timestamp("1970-01-01", tz="UTC")
        times, wrong = spans.dt.total_seconds().to_numpy(np.float64), cells[spans.isna() & cells.notna()]
    if len(wrong):
        raise _wrong(wrong, path, header, columns.names[columns.time or 0], "is not a time")
    return times


def _timing(
    times: NDArray[np.float64], path: Path, file: str, header: Header, columns: Columns, reading: Reading, dated: bool
) -> tuple[float, NDArray[np.intp], list[str]]:
    """Return the rate, the rows that follow a gap, and notes. A rate that is stated outranks the timestamps."""
    stated, known = reading.sfreq or stated_rate(header.preamble), np.isfinite(times)
    step, unit, gaps, notes = 0.0, None, np.zeros(0, np.intp), []
    if known.sum() > 1:
        if not known.all():
            times = np.interp(np.arange(len(times)), np.flatnonzero(known), times[known])
        if times[-1] < times[0] and (np.diff(times) <= 0).all():
            raise InputError(f"{path}: its times run backwards; sort the rows from the earliest to the latest")
        step, jumps, sizes = read_clock(times)
        unit = 1.0 if dated else seconds_per_tick(columns.names[columns.time or 0], times[0], step)
    if not stated and not (step and unit):
        why = "has no column of timestamps" if columns.time is None else "has timestamps that do not show the rate"
        raise InputError(f"{path}: {why}; pass --sfreq in Hz")
    sfreq = stated or nominal_rate(1 / (step * (unit or 1)))
    if step:
        gaps = jumps[np.abs(sizes) / step / sfreq >= SHORTEST_GAP]
        if unit and abs(step * unit * sfreq - 1) > 0.02:
            notes.append(
                f"{file}: was read at the stated {sfreq:g} Hz, but its timestamps give {1 / step / unit:.4g} Hz."
            )
        if len(jumps) > len(times) / 20 and (sizes < 0).any():
            raise InputError(f"{path}: its times are out of order; sort the rows from the earliest to the latest")
        if len(jumps):
            notes.append(
                f"{file}: has {counted(len(jumps), 'gap')} in its timestamps; times count the recorded signal alone."
            )
    if sfreq < 20:
        notes.append(f"{file}: has {sfreq:g} rows a second, too few for EEG. Record every sample, or pass --sfreq.")
    return sfreq, gaps, notes


def _events(parsed: _Parsed, columns: Columns, first: int, stop: int, sfreq: float) -> Events:
    """Return the events of the columns of labels, or else of markers. Each new `trial` is a break in the signal."""
    marks = [(row - first, text) for row, text in parsed.remarks if first <= row < stop]
    events = Events.of([row / sfreq for row, _ in marks], 0.0, np.array([text for _, text in marks], np.str_))
    cuts = {row - first for place in columns.roles["trial"] for row, _ in parsed.runs[place] if first < row < stop}
    for role in ("marker", "label"):
        for place in reversed(columns.roles[role]):
            rows, texts = (np.array(values) for values in zip(*parsed.runs[place], strict=True))
            starts = np.unique(np.r_[0, rows[(rows > first) & (rows < stop)] - first, [*cuts] * (role == "label")])
            labels = texts[np.searchsorted(rows, starts + first, side="right") - 1]
            events = from_runs(starts, stop - first, labels, sfreq, zero_is_class=role == "label").over(events)
    return events.over(Events.of(np.array(sorted(cuts)) / sfreq, 0.0, "boundary"))
