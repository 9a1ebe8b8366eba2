"""Tables of seizure times: SzCORE's and BIDS's events, TUH's `.csv_bi`, the data sets' lists, and a user's own."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import read_text
from heptad.shared.tables import Table, parse_table

from ..recordings.events import Events
from ..recordings.formats import stem
from ..recordings.naming import exists
from ..recordings.staging import beside
from ..recordings.table import FILE_HEADINGS
from .seizure_lists import read_list

MOST_BYTES = 1 << 26
_UNITS = ("", "s", "sec", "seconds", "ms", "msec", "min", "minutes", "h", "hours", "sample", "samples", "index")


def _headings(*words: str) -> list[str]:
    return [" ".join(parts) for parts in product(("", "seizure", "sz"), words, ("", "time"), _UNITS)]


_WANTED = {
    "onset": _headings("onset", "onsets", "start", "begin"),
    "duration": _headings("duration", "length"),
    "end": _headings("end", "stop", "offset", "offsets"),
    "type": [
        *("eventType", "trial type", "label", "description", "annotation", "event", "type", "seizure type", "class"),
        *("marker", "text", "state", "category", "value"),
    ],
    "flag": ["is seizure", "seizure", "sz", "ictal"],
    "file": [*FILE_HEADINGS, "record", "edf", "edf file"],
    "subject": ["subject", "subject id", "patient", "patient id", "participant", "participant id"],
    "confidence": ["confidence"],
    "span": ["recordingDuration"],
}
_SECONDS = {"ms|msecs?|milliseconds?": 1e-3, "mins?|minutes?": 60.0, "h|hrs?|hours?": 3600.0}
_BESIDE = [f"{ending}{suffix}" for ending in ("_seizures", "_events", ".events") for suffix in (".tsv", ".csv")]
# TUH's `.csv` repeats the seizures of its `.csv_bi` for each channel.
_BESIDE += [".csv_bi", ".tse_bi", ".tse", ".tsv", ".csv"]
_LISTS = ("*-summary.txt", "Seizures-list*.txt")


@dataclass(frozen=True)
class Rows:
    """A table's rows. `files` is None where it names none. Unless `typed`, a label need not name a seizure."""

    path: Path
    onsets: NDArray[np.float64]
    durations: NDArray[np.float64]
    labels: NDArray[np.str_]
    files: Sequence[str] | None
    typed: bool = False
    assumed: bool = False  # nothing in the table or its name says that the rows are seizures
    detected: bool = False  # SzCORE's columns, with confidences short of certainty, as a detector's output has
    began: NDArray[np.float64] | None = None  # the time of day that each onset was counted from

    @cached_property
    def _by_name(self) -> dict[str, dict[str, list[int]]]:
        """The rows of each path, under that path's last part."""
        found: dict[str, dict[str, list[int]]] = {}
        for row, cell in enumerate(self.files or ()):
            path = PurePosixPath(cell.replace("\\", "/"))
            found.setdefault(path.name.casefold(), {}).setdefault(str(path), []).append(row)
        return found

    def of(self, file: Path, namesakes: Sequence[Path] = ()) -> list[int] | None:
        """Return the rows of a recording, or None if the table names other files alone.

        `namesakes` are the recordings of the same name in other folders.
        """
        if self.files is None:
            return list(range(len(self.onsets)))
        paths = self._by_name.get(file.name.casefold(), {}) | self._by_name.get(stem(file).casefold(), {})
        fitting = [path for path in paths if _means(path, file)]
        for path, other in product(fitting, namesakes):
            if _means(path, other):
                raise InputError(f"{self.path}: {path} may be {file} or {other}; write its folder too")
        # The table may have been written where the folders were others. But a path that exists means that file.
        if not fitting and len(paths) == 1 and not namesakes:
            fitting = [path for path in paths if not exists(self.path.parent / path)]
        return [row for path in fitting for row in paths[path]] or None

    def events(self, rows: list[int]) -> Events:
        """Return those of these rows that have a time."""
        timed = [row for row in rows if not np.isnan(self.onsets[row])]
        return Events.of(self.onsets[timed], self.durations[timed], self.labels[timed])


def _means(path: str, file: Path) -> bool:
    """Whether a file's path ends with the folders of `path`."""
    folders = [part for part in PurePosixPath(path.casefold()).parent.parts if part != ".."]
    return not folders or [part.casefold() for part in file.absolute().parent.parts][-len(folders) :] == folders


def tables_beside(file: Path) -> list[Path]:
    """Return the files beside a recording that may hold its seizures, the likeliest first."""
    bases = dict.fromkeys([stem(file), re.sub(r"_i?eeg$", "", stem(file)), file.name])
    found = [table for base in bases for table in beside(file, _BESIDE, base) if table != file]
    return found + [table for form in _LISTS for table in sorted(file.parent.glob(form))]


def is_detection(path: Path) -> bool:
    """Whether a file is a detector's output, which is no truth and may be replaced."""
    try:
        return read_rows(path, 1.0).detected
    except InputError:
        return False


def read_rows(path: Path, sfreq: float) -> Rows:
    """Read a table or a list. `sfreq` serves for columns that count samples."""
    text = read_text(path, limit=MOST_BYTES)
    if (entries := read_list(path, text)) is not None:
        onsets, durations, began = np.array([(e.onset, e.duration, e.began) for e in entries], float).reshape(-1, 3).T
        files = [entry.file for entry in entries]
        kinds, clocked = np.array([entry.label for entry in entries], np.str_), bool(np.isfinite(began).any())
        named = files if any(files) else None
        return Rows(path, onsets, durations, kinds, named, typed=not named, began=began if clocked else None)
    table = parse_table(path, text, _WANTED, required=["onset"])
    table.drop_total("onset", ())
    onsets, durations, ends = (_seconds(table, column, sfreq) for column in ("onset", "duration", "end"))
    durations = np.where(np.isnan(durations), ends - onsets, durations)
    unnamed = np.array(table.blanks("file") if "file" in table.columns else False, bool)
    for column, wrong, problem in (
        ("onset", np.isnan(onsets) & ~np.isnan(np.fmin(durations, ends)), "is no time"),
        ("onset", np.abs(onsets) > 1e8, "is no time in seconds from the recording's start"),
        ("onset", durations < 0, "starts an event that ends before it"),
        ("file", unnamed & ~np.isnan(onsets), "names no file; repeat the name in each of its rows"),
    ):
        if wrong.any():
            raise table.error(int(np.argmax(wrong)), column, problem)
    if "file" not in table.columns and len({cell.casefold() for cell in table.columns.get("subject", ())} - {""}) > 1:
        raise InputError(f"{path}: holds several subjects' seizures, so it needs a column headed 'file'")
    (labels, typed), confidences = _labels(table), table.columns.get("confidence", ())
    return Rows(
        path,
        onsets,
        durations,
        np.array(labels, np.str_),
        table.columns.get("file"),
        typed,
        assumed=not typed and not re.search(r"seiz|sz|ictal", " ".join([path.name, *table.rows[0]]), re.IGNORECASE),
        detected=bool(confidences)
        and "span" in table.columns
        and all(re.fullmatch(r"0[.,]\d*[1-9]\d*", cell) for cell in confidences),
    )


def _labels(table: Table) -> tuple[list[str], bool]:
    """Return each row's label, and whether it is the labels that say which rows are seizures."""
    # A column headed Seizure may also count them.
    with suppress(InputError):
        if "flag" in table.columns and not all(flags := table.flags("flag")) and not any(table.blanks("flag")):
            return ["sz" if flag else cell for flag, cell in zip(flags, table.columns["flag"], strict=True)], True
    if not any(table.columns.get("type", ())):
        return ["sz"] * len(table.lines), False
    return table.columns["type"], not re.search(r"seizure|sz", table.headings["type"], re.IGNORECASE)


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
