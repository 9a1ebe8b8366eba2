"""When a recording's seizures are, by a table or by its annotations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..recordings.events import Events, match_events
from ..recordings.recording import Recording
from ..wording import counted, listed
from .intervals import union
from .seizure_tables import Rows, read_rows, tables_beside

# The endings in sz are TUH's kinds of seizure. A word of doubt or denial, or one for the time around it, rules it out.
_SEIZURE = re.compile(r"\b(\w{0,2}sz|seiz|seizures?|ictal)\b")
_NO_SEIZURE = re.compile(r"\b(no|non|not|inter|pre|post|peri|free|possible|without)\b|\?")
_BACKGROUND = re.compile(r"bckg|background|baseline|normal|(inter|pre|post|non) ?ictal|(no|non) ?seizure")
_START, _END = re.compile(r"\b(start|onset|begin|on)\w{0,2}\b"), re.compile(r"\b(end|offset|stop|off)\w{0,2}\b")


def _words(label: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).lower()))


def is_seizure(label: str) -> bool:
    """Whether a label names a seizure, as `sz`, `sz_foc_ia`, `fnsz`, `Seizure 2 onset` and `ictal` do."""
    return bool(_SEIZURE.search(_words(label))) and not _NO_SEIZURE.search(_words(label))


def seizure_class(classes: set[str], given: str | None) -> str | None:
    """Return the class that means a seizure: the one given, or `1` beside `0`, or the one whose name says so."""
    if given is not None and str(given) not in {*classes, "none"}:
        raise InputError(f"--seizure {given} is none of the classes {listed(sorted(classes))}")
    if given is not None:
        return str(given) if str(given) in classes else None
    named = ["1"] if classes == {"0", "1"} else list(filter(is_seizure, classes))
    return named[0] if len(named) == 1 else None


@dataclass(frozen=True)
class Marks:
    """Seizures as (start, end) rows in seconds, in order and apart. `source` is empty where nothing speaks of them."""

    times: NDArray[np.float64]
    source: str
    table: Path | None = None
    notes: tuple[str, ...] = ()


def find_seizures(recording: Recording, file: Path | None, table: Path | None, names: Sequence[str]) -> Marks:
    """Take the times from `table`, or from a table beside the file, or from the annotations. `names` choose events."""
    notes: list[str] = []
    if table is not None:
        rows = read_rows(table, recording.sfreq)
        events = rows.of(file or Path(recording.file))
        notes += [f"{table.name} has no row for {recording.file}, which is taken to have no seizure."] * (
            events is None
        )
        return _from_table(rows, events or Events.of(), recording, names, notes)
    for path in tables_beside(file) if file and recording.origin.spans is None else ():
        try:
            rows = read_rows(path, recording.sfreq)
        except InputError as error:
            # A file that only shares the recording's name may hold anything.
            if re.search(r"_seizures|events|summary", path.name.lower()) or "needs a column" not in str(error):
                raise
            continue
        if rows.detected:
            notes.append(f"{path.name} was passed over as a detector's output; --seizures reads it all the same.")
        elif (events := rows.of(file or path)) is not None:
            marks = _from_table(rows, events, recording, names, notes)
            if marks.source:
                return marks
            notes = list(marks.notes)
    events = recording.origin.spans or recording.events
    times = _times(_chosen(events, names), recording, recording.file, notes)
    if not len(times) and (others := events.take(events.usual).counts()):
        notes.append(f"{recording.file}: none of its events ({listed(others, 6)}) is a seizure; --events names them.")
    return Marks(times, "its annotations" * bool(len(times)), None, tuple(notes))


def _chosen(events: Events, names: Sequence[str]) -> Events:
    labels = match_events(names, events.counts())[0] if names else filter(is_seizure, events.counts())
    return events.take(np.isin(events.labels, list(labels)))


def _from_table(rows: Rows, events: Events, recording: Recording, names: Sequence[str], notes: list[str]) -> Marks:
    chosen = _chosen(events, names) if rows.typed else events
    others = [label for label in events.counts() if label not in chosen.labels]
    if unknown := [label for label in others if not _BACKGROUND.fullmatch(_words(label))]:
        notes.append(
            f"{rows.path.name}: {listed(unknown, 6)} were not taken for seizures; --events names those that are."
        )
    # A table of other events says nothing about seizures. One with `bckg`, or with no row, says that there are none.
    silent = not len(chosen) and bool(unknown) and len(unknown) == len(others)
    times = _times(chosen, recording, str(rows.path), notes)
    return Marks(times, "" if silent else rows.path.name, rows.path, tuple(notes))


def _times(events: Events, recording: Recording, where: str, notes: list[str]) -> NDArray[np.float64]:
    """Return the intervals of events that last, and of marks for a start and then an end."""
    lasting = events.durations > 1.5 / recording.sfreq
    spans = [(onset, onset + length) for onset, length in zip(events.onsets, events.durations, strict=True)]
    spans, marks = [span for span, lasts in zip(spans, lasting, strict=True) if lasts], events.take(~lasting)
    start = None
    for onset, label in zip(marks.onsets.tolist(), marks.labels.tolist(), strict=True):
        if _END.search(_words(label)) and not _START.search(_words(label)) and start is not None:
            spans, start = [*spans, (start, onset)], None
        elif any(first <= onset <= last for first, last in spans):
            continue
        elif _END.search(_words(label)):
            raise InputError(f"{where}: {label[:40]!r} at {onset:g} s ends a seizure that nothing starts")
        elif start is None:
            start = onset
        elif _START.search(_words(label)):
            break
    if start is not None:
        raise InputError(
            f"{where}: the seizure at {start:g} s has no end. Give a table of onset and duration with --seizures"
        )
    times = union(np.array(spans, np.float64).reshape(-1, 2))
    if len(times) and (times[-1, 0] >= recording.seconds or times[0, 1] <= 0):
        onset = times[-1 if times[-1, 0] >= recording.seconds else 0, 0]
        raise InputError(
            f"{where}: a seizure starts at {onset:g} s, and {recording.file} lasts {recording.seconds:g} s. "
            "Times are seconds from its start"
        )
    if len(times) < len(spans):
        notes.append(f"{where}: {len(spans)} marks that overlap were joined into {counted(len(times), 'seizure')}.")
    return times.clip(0, recording.seconds)
