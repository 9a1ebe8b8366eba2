"""Signals as text: the CSV files of Muse, OpenBCI, Emotiv and anything like them.

The text is parsed once, in pieces, into a temporary file of numbers, from which the recording is then read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..preparation import Reading
from ..wording import counted, listed
from .clocks import SHORTEST_GAP, follow_clock, nominal_rate, seconds_per_tick
from .columns import Columns, sort_columns, stated_rate
from .events import MOST_CODES, Events, from_runs
from .raws import MOST_CHANNELS, from_array, renamed
from .recording import Origin, Recording
from .staging import Scratch
from .text_header import Header, read_header
from .text_rows import Parsed, parse_rows

CLOCK_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class _OnDisk:
    """Rows `first` to `stop` of a temporary file, sliced like an array of (channels, samples)."""

    scratch: Scratch
    name: str
    kind: type[np.floating[Any]]
    width: int
    columns: list[int]
    first: int
    stop: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), self.stop - self.first

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[Any]:
        start, stop, _ = index[1].indices(self.shape[1])
        offset = np.dtype(self.kind).itemsize * self.width * (self.first + start)
        rows = np.fromfile(self.scratch.path / self.name, self.kind, self.width * (stop - start), offset=offset)
        return rows.reshape(-1, self.width).T[self.columns][index[0]]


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
    parsed = parse_rows(path, header, columns, scratch)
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
    for first, stop in pairwise(edges):
        file = name if len(edges) == 2 else f"{name}[{first}:{stop}]"
        clock = _OnDisk(scratch, "times", np.float64, 1, [0], first, stop)
        sfreq, gaps, notes = _timing(clock, path, file, header, columns, reading, parsed.dated)
        stored = [columns.signals.index(place) for place in places]
        signals = _OnDisk(scratch, "rows", np.float32, len(columns.signals), stored, first, stop)
        events = _events(parsed, columns, first, stop, sfreq).over(Events.of(gaps / sfreq, 0.0, "BAD_gap"))
        recording = from_array(signals, sfreq, names, file, reading.unit or columns.unit, events=events)
        if not header.names and not reading.names:
            notes.append("No row names the columns, so they are called by their numbers; --names gives them names.")
        told: dict[str, Any] = {role: [text for row, text in runs if row <= first][-1] for role, runs in whose.items()}
        unread = {columns.names[place] or f"column {place + 1}": why for place, why in sorted(others.items())}
        montage = replace(recording.montage, ignored=unread | recording.montage.ignored)
        montage = replace(montage, ignored={k: v for k, v in montage.ignored.items() if k not in recording.channels})
        yield replace(recording, montage=montage, origin=Origin(**told), notes=(*notes, *recording.notes))


def _timing(
    clock: _OnDisk, path: Path, file: str, header: Header, columns: Columns, reading: Reading, dated: bool
) -> tuple[float, NDArray[np.intp], list[str]]:
    """Return the rate, the rows that follow a gap, and notes. A rate that is stated outranks the timestamps."""
    stated, rows = reading.sfreq or stated_rate(header.preamble), clock.shape[1] * (columns.time is not None)
    edges = np.linspace(0, rows, 2 + rows // CLOCK_AT_ONCE).astype(int).tolist() if rows else []
    step, jumps, sizes = follow_clock(clock[:, start : stop + 1][0] for start, stop in pairwise(edges))
    unit, gaps, notes = None, np.zeros(0, np.intp), []
    if rows > 1 and not step and clock[:, rows - 1 :][0, 0] < clock[:, :1][0, 0]:
        raise InputError(f"{path}: its times run backwards; sort the rows from the earliest to the latest")
    if step:
        unit = 1.0 if dated else seconds_per_tick(columns.names[columns.time or 0], clock[:, :1][0, 0], step)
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
        if len(jumps) > rows / 20 and (sizes < 0).any():
            raise InputError(f"{path}: its times are out of order; sort the rows from the earliest to the latest")
        if len(jumps):
            notes.append(
                f"{file}: has {counted(len(jumps), 'gap')} in its timestamps; times count the recorded signal alone."
            )
    if sfreq < 20:
        notes.append(f"{file}: has {sfreq:g} rows a second, too few for EEG. Record every sample, or pass --sfreq.")
    return sfreq, gaps, notes


def _events(parsed: Parsed, columns: Columns, first: int, stop: int, sfreq: float) -> Events:
    """Return the events of the columns of labels, or else of markers. Each new `trial` is a break in the signal."""
    marks = [(row - first, text) for row, text in parsed.remarks if first <= row < stop]
    remarks = Events.of([row / sfreq for row, _ in marks], 0.0, np.array([text for _, text in marks], np.str_))
    events = Events.of()
    cuts = {row - first for place in columns.roles["trial"] for row, _ in parsed.runs[place] if first < row < stop}
    for role in ("marker", "label"):
        for place in reversed(columns.roles[role]):
            rows, texts = (np.array(values) for values in zip(*parsed.runs[place], strict=True))
            starts = np.unique(np.r_[0, rows[(rows > first) & (rows < stop)] - first, [*cuts] * (role == "label")])
            labels = texts[np.searchsorted(rows, starts + first, side="right") - 1]
            events = from_runs(starts, stop - first, labels, sfreq, zero_is_class=role == "label").over(events)
        events = events.plus(remarks) if role == "marker" else events
    return events.over(Events.of(np.array(sorted(cuts)) / sfreq, 0.0, "boundary"))
