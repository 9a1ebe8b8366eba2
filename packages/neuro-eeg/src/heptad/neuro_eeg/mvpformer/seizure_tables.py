"""Tables of seizure times: SzCORE's and BIDS's events, TUH's `.csv_bi`, CHB-MIT's summaries, and a user's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import read_text
from heptad.shared.tables import Table, parse_table

from ..recordings.events import Events
from ..recordings.formats import stem
from ..recordings.staging import beside

MOST_BYTES = 1 << 26
_UNITS = ("", "s", "sec", "seconds", "ms", "msec", "min", "minutes", "h", "hours", "sample", "samples", "index")


def _headings(*words: str) -> list[str]:
    return [" ".join(parts) for parts in product(("", "seizure", "sz"), words, ("", "time"), _UNITS)]


_WANTED = {
    "onset": _headings("onset", "onsets", "start", "begin"),
    "duration": _headings("duration", "length"),
    "end": _headings("end", "stop", "offset", "offsets"),
    "type": ["eventType", "trial type", "label", "description", "annotation", "event", "type", "seizure type", "class"],
    "file": ["file", "filename", "path", "recording"],
    "confidence": ["confidence"],
}
_SECONDS = {"ms|msecs?|milliseconds?": 1e-3, "mins?|minutes?": 60.0, "h|hrs?|hours?": 3600.0}
_BESIDE = [f"{ending}{suffix}" for ending in ("_seizures", "_events", ".events", "") for suffix in (".tsv", ".csv")]


@dataclass(frozen=True)
class Rows:
    """A table's rows. `files` is None where it names none. Unless `typed`, every row is a seizure."""

    path: Path
    onsets: NDArray[np.float64]
    durations: NDArray[np.float64]
    labels: NDArray[np.str_]
    files: Sequence[str] | None
    typed: bool
    detected: bool  # every row has a confidence short of certainty, as a detector's output has

    def of(self, file: Path) -> Events | None:
        """Return the rows of a recording, or None if the table names other files alone."""
        own = np.ones(len(self.onsets), bool)
        if self.files is not None:
            names = {name: PurePosixPath(name.replace("\\", "/").casefold()).parts for name in set(self.files)}
            forms = [(*map(str.casefold, file.parent.absolute().parts), n.casefold()) for n in (file.name, stem(file))]
            fitting = [name for name, parts in names.items() if any(form[-len(parts) :] == parts for form in forms)]
            # The table may have been written where the folders were others.
            moved = [name for name, parts in names.items() if parts[-1:] in [form[-1:] for form in forms]]
            own = np.isin(self.files, fitting or (moved if len(moved) == 1 else []))
            if not own.any():
                return None
        own &= ~np.isnan(self.onsets)
        return Events.of(self.onsets[own], self.durations[own], self.labels[own])


def tables_beside(file: Path) -> list[Path]:
    """Return the files beside a recording that may hold its seizures, the likeliest first."""
    bases = dict.fromkeys([stem(file), re.sub(r"_i?eeg$", "", stem(file)), file.name])
    found = [table for base in bases for table in beside(file, [*_BESIDE, ".csv_bi"], base)]
    return [table for table in found if table != file] + sorted(file.parent.glob("*-summary.txt"))


def read_rows(path: Path, sfreq: float) -> Rows:
    """Read a table. `sfreq` serves for columns that count samples."""
    text = read_text(path, limit=MOST_BYTES)
    if re.search(r"^ *Number of Seizures in File *:", text, re.MULTILINE | re.IGNORECASE):
        return _summary(path, text)
    table = parse_table(path, text, _WANTED, required=["onset"])
    onsets, durations, ends = (_seconds(table, column, sfreq) for column in ("onset", "duration", "end"))
    durations = np.where(np.isnan(durations), ends - onsets, durations)
    for column, wrong, problem in (
        ("onset", np.isnan(onsets) & ~np.isnan(np.fmin(durations, ends)), "is no time"),
        ("onset", np.abs(onsets) > 1e8, "is no time in seconds from the recording's start"),
        ("onset", durations < 0, "starts an event that ends before it"),
    ):
        if wrong.any():
            raise table.error(int(np.argmax(wrong)), column, problem)
    confidences = table.columns.get("confidence", ())
    return Rows(
        path,
        onsets,
        durations,
        np.array(table.columns.get("type", ["sz"] * len(onsets)), np.str_),
        table.columns.get("file"),
        typed="type" in table.columns and not re.search(r"seizure|sz", table.headings["type"], re.IGNORECASE),
        detected=bool(confidences) and all(re.fullmatch(r"0\.\d*[1-9]\d*", cell) for cell in confidences),
    )


def _seconds(table: Table, column: str, sfreq: float) -> NDArray[np.float64]:
    if column not in table.columns:
        return np.full(len(table.lines), np.nan)
    if (row := next((row for row, cell in enumerate(table.columns[column]) if ":" in cell), None)) is not None:
        raise table.error(row, column, "may be a time of day; write seconds from the recording's start")
    units, words = (
        _SECONDS | {"samples?|index|idx": 1 / sfreq},
        re.findall(r"[A-Z]?[a-z]+|[A-Z]+", table.headings[column]),
    )
    unit = next((size for form, size in units.items() if any(re.fullmatch(form, word.lower()) for word in words)), 1.0)
    return np.array(table.numbers(column), np.float64) * unit


def _summary(path: Path, text: str) -> Rows:
    """Read `chbNN-summary.txt`. A file without seizures gets a row without a time."""
    rows: list[tuple[str, float, float]] = []
    for block in re.split(r"^ *File Name *: *", text, flags=re.MULTILINE | re.IGNORECASE)[1:]:
        name = block.partition("\n")[0].strip()
        starts, ends = (
            [float(time) for time in re.findall(rf"Seizure(?: +\d+)? +{edge} Time *: *(\d+\.?\d*) *s", block, re.I)]
            for edge in ("Start", "End")
        )
        stated = re.search(r"Seizures in File *: *(\d{1,9})\b", block, re.IGNORECASE)
        if not stated or not int(stated[1]) == len(starts) == len(ends) or (np.subtract(ends, starts) < 0).any():
            raise InputError(f"{path}: the entry for {name[:60]} does not give a start and an end for each seizure")
        rows += [(name, start, end - start) for start, end in zip(starts, ends, strict=True)] or [(name, np.nan, 0)]
    onsets, durations = (np.array([row[place] for row in rows], np.float64) for place in (1, 2))
    return Rows(path, onsets, durations, np.full(len(rows), "sz"), [row[0] for row in rows], False, False)
