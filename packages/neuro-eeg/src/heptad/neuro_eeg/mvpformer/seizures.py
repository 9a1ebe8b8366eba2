"""When a recording's seizures are, by a table or by its annotations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..recordings.events import Events, match_events
from ..recordings.recording import Recording
from ..wording import counted, listed
from .intervals import union
from .seizure_tables import Rows, tables_beside

# The endings in sz are TUH's kinds of seizure. A word of doubt or denial, or one for the time around it, rules it out.
_SEIZURE = re.compile(r"\b(\w{0,2}sz|seiz|seizures?|ictal)\b")
_NO_SEIZURE = re.compile(r"\b(no|non|not|inter|pre|post|peri|free|possible|without)\b|\?")
_BACKGROUND = re.compile(r"bckg|background|baseline|normal|none|(inter|pre|post|non) ?ictal|(no|non) ?seizure")
_START, _END = re.compile(r"\b(start|onset|begin|on)\w{0,2}\b"), re.compile(r"\b(end|offset|stop|off)\w{0,2}\b")

# Some systems give a mere mark a duration of up to this many seconds.
MARK = 2.0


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
    notes: tuple[str, ...] = ()


def find_seizures(
    recording: Recording,
    file: Path | None,
    table: Path | None,
    names: Sequence[str],
    namesakes: Sequence[Path],
    read_rows: Callable[[Path, float], Rows],
) -> Marks:
    """Take the times from `table`, or from a table beside the file, or from the annotations. `names` choose events."""
    notes: list[str] = []
    if table is not None:
        rows = read_rows(table, recording.sfreq)
        if (own := rows.of(file or Path(recording.file), namesakes)) is None:
            notes.append(f"{recording.file} has no row in {table.name}, and is taken to have no seizure.")
        return _from_table(rows, own or [], recording, names, notes)
    for path in tables_beside(file) if file and recording.origin.spans is None else ():
        try:
            rows = read_rows(path, recording.sfreq)
        except InputError as error:
            # A file that only shares the recording's name may hold anything.
            if re.search(r"seizures|events|^chb\d+-summary", path.name.lower()) or "headed 'onset'" not in str(error):
                raise
            continue
        if rows.detected:
            notes.append(f"{path.name} was passed over as a detector's output; --seizures reads it all the same.")
        elif (own := rows.of(file or path)) is not None:
            marks = _from_table(rows, own, recording, names, notes)
            if rows.assumed and own:
                notes.append(f"{recording.file}: every row of the table beside it was taken for a seizure.")
            if marks.source and not len(marks.times) and len(_chosen(recording.events, names)):
                notes.append(f"{recording.file}: its annotations name a seizure, but {path.name} outranks them.")
            if marks.source:
                return replace(marks, notes=tuple(notes))
        elif rows.began is not None:
            # Each of Siena's recordings has a seizure, and some of its lists misspell a name.
            raise InputError(f"{path}: names {listed(dict.fromkeys(rows.files or ()))}, and not {recording.file}")
    events = recording.origin.spans or recording.events
    times = _times(_chosen(events, names), recording, recording.file, notes)
    if not len(times) and (others := events.take(events.usual).counts()):
        notes.append(f"{recording.file}: none of its events ({listed(others, 6)}) is a seizure; --events names them.")
    return Marks(times, "its annotations" * bool(len(times)), tuple(notes))


def _is_background(label: str) -> bool:
    return bool(_BACKGROUND.fullmatch(_words(label)))


def _chosen(events: Events, names: Sequence[str]) -> Events:
    """Return the seizures. Of the events that are named, those that are called background are none."""
    if not names:
        return events.take(np.isin(events.labels, list(filter(is_seizure, events.counts()))))
    renamed = match_events(names, events.counts())[0]
    return events.take(np.isin(events.labels, [label for label, name in renamed.items() if not _is_background(name)]))


def _check_clock(rows: Rows, own: list[int], recording: Recording) -> None:
    """Refuse times of day that count from another start than the file's. Midnight is what an unknown start gets."""
    date = recording.raw.info["meas_date"]
    if rows.began is not None and date and (start := 3600 * date.hour + 60 * date.minute + date.second):
        for began in rows.began[own].astype(int).tolist():
            if abs(began - start) > 1:
                raise InputError(
                    f"{rows.path}: has {recording.file} start at {timedelta(seconds=began)}, and the file's own header "
                    f"says {date:%H:%M:%S}. Correct the list, or give a table of onset and duration with --seizures"
                )


def _from_table(rows: Rows, own: list[int], recording: Recording, names: Sequence[str], notes: list[str]) -> Marks:
    _check_clock(rows, own, recording)
    events = rows.events(own)
    if rows.typed or match_events(names, events.counts())[0]:
        chosen = _chosen(events, names)
    else:
        chosen = events.take(~np.isin(events.labels, list(filter(_is_background, events.counts()))))
    others = [label for label in events.counts() if label not in chosen.labels]
    if unknown := [label for label in others if not _is_background(label)]:
        notes.append(
            f"{rows.path.name}: {listed(unknown, 6)} were not taken for seizures; --events names those that are."
        )
    # A table of other events says nothing about seizures. One with `bckg`, or with no row, says that there are none.
    silent = not len(chosen) and bool(unknown) and len(unknown) == len(others)
    times = _times(chosen, recording, str(rows.path), notes)
    return Marks(times, "" if silent else rows.path.name, tuple(notes))


def _times(events: Events, recording: Recording, where: str, notes: list[str]) -> NDArray[np.float64]:
    """Return the intervals of events that last, and of marks for a start and then an end."""
    ends, starts = (
        np.array([bool(form.search(_words(label))) for label in events.labels.tolist()], bool)
        for form in (_END, _START)
    )
    lasting = events.durations > np.where((ends | starts) & ends.any(), MARK, 1.5 / recording.sfreq)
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
    if len(times) and times[-1, 1] > recording.seconds + MARK:
        notes.append(f"{recording.file}: a seizure is marked until {times[-1, 1]:g} s, past its end; check that time.")
    if len(times) < len(spans):
        notes.append(
            f"{recording.file}: {len(spans)} marks that overlap were joined into {counted(len(times), 'seizure')}."
        )
    return times.clip(0, recording.seconds)
