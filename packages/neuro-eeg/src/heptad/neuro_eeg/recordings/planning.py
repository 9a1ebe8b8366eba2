"""Where the trials of a file lie, and the defaults that a preparation leaves to the files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import natural

from ..preparation import Preparation
from ..trials import is_measurement
from ..wording import counted, listed
from .events import PULSE, Events, match_events
from .recording import Opened, Precut, Recording

# An event or a file that lasts longer than this many seconds is not taken for one trial unless --window says so.
LONGEST_TRIAL = 60.0
# Past this many, labels are no classes to be written into a model.
MOST_CLASSES = 500


@dataclass(frozen=True)
class Plan:
    """Trials of `size` samples that start at `starts`. `causes` are their events' onsets, or their rows of an array."""

    starts: NDArray[np.int64]
    size: int
    labels: NDArray[np.str_]
    causes: NDArray[Any]
    tmin: float
    notes: tuple[str, ...] = ()


def settle(preparation: Preparation, parts: Iterable[Opened], *, labelled: bool) -> Preparation:
    """Write out the events and the window that these files give by default. It keeps no file open."""
    asked, unstated = preparation.events, preparation.window is None and preparation.length is None
    names: set[str] = set()
    seen: set[str] = set()
    met: set[str] = set()
    whole_labels: set[str] = set()
    durations, windows, files, kinds = [np.zeros(0)], [], [], set()
    for part in parts:
        files.append(part.file)
        labels = set((part.trials.labels if isinstance(part, Precut) else _events(part).labels).tolist()) - {""}
        seen |= labels
        met |= match_events(asked or (), labels)[1]
        if isinstance(part, Precut):
            kinds.add("values" if is_measurement(part.trials.labels, part.trials.subjects) else "events")
            names |= labels
            windows.append((part.trials.tmin, part.trials.tmin + part.trials.seconds))
            continue
        events, kind = _chosen(part, preparation, labelled)
        kinds.add(kind)
        whole_labels.add(part.origin.label)
        names |= set(events.labels.tolist())
        # A last event is often cut short by the end of the recording.
        whole = events.onsets + events.durations < part.seconds - 1 / part.sfreq
        durations.append(events.durations[whole] if whole.sum() > 1 else events.durations)
    where = files[0] if len(files) == 1 else f"{files[0]} and {counted(len(files) - 1, 'other file')}"
    if labelled and (missing := [entry for entry in asked or () if entry not in met]):
        has = f"the events are {listed(sorted(seen, key=natural), 30)}" if seen else "there are none"
        hint = ". A table's labels belong to whole files, and need no --events" * bool(whole_labels & set(missing))
        raise InputError(f"{where}: no event is called {listed(missing)}; {has}{hint}")
    if labelled and not names:
        others = f"Choose among {listed(sorted(seen, key=natural))} with --events, or give" if seen else "Give"
        raise InputError(
            f"{where}: nothing labels the trials. {others} a table of file, subject and label with --labels"
        )
    if asked is None and kinds - {"none"} == {"file"}:
        preparation = replace(preparation, events=())
    elif asked is None and kinds - {"none"} == {"events"} and 0 < len(names) <= MOST_CLASSES:
        preparation = replace(preparation, events=tuple(sorted(names, key=natural)))
    if not unstated:
        return preparation
    if windows:
        start, stop = max(start for start, _ in windows), min(stop for _, stop in windows)
        if stop - start < 0.9 * max(stop - start for start, stop in windows):
            raise InputError(f"{where}: the trials differ in length or start; pass --window or --length")
        return replace(preparation, window=(start, stop))
    seconds = _common_duration(np.concatenate(durations), where, sorted(names, key=natural), whole="file" in kinds)
    return replace(preparation, length=seconds) if "file" in kinds else replace(preparation, window=(0.0, seconds))


def _common_duration(durations: NDArray[np.float64], where: str, names: list[str], *, whole: bool) -> float:
    cut = "pass --length SECONDS for consecutive windows"
    if not len(durations):
        raise InputError(f"{where}: no events say where the trials are; {cut}, such as --length 4")
    if (durations < PULSE).any():
        raise InputError(
            f"{where}: the events ({listed(names)}) do not say how long a trial is. Pass --window START,END in "
            f"seconds from each event, such as --window 0,1, and choose among them with --events; or {cut}"
        )
    seconds = float(durations.min())
    if durations.max() >= 2 * seconds or seconds > LONGEST_TRIAL:
        lasting = " to ".join(dict.fromkeys(f"{value:g}" for value in (durations.min(), durations.max())))
        raise InputError(
            f"{where}: the {'files' if whole else 'events'} last {lasting} s; {cut}, or --window START,END"
        )
    return round(seconds, 9)


def _events(recording: Recording) -> Events:
    return recording.events if recording.origin.spans is None else recording.origin.spans


def _chosen(recording: Recording, preparation: Preparation, labelled: bool) -> tuple[Events, str]:
    """Return the events that start trials, under their new names, and their kind: events, spans, file or none."""
    origin, events = recording.origin, _events(recording)
    whole = Events.of([0.0], recording.seconds, origin.label)
    if preparation.events:
        names, _ = match_events(preparation.events, events.counts())
        # A table may give the onsets of trials whose labels are still to be found.
        names |= {"": ""} if origin.spans is not None and not labelled else {}
        events = events.take(np.isin(events.labels, list(names)))
        labels = [origin.label or names[label] for label in events.labels.tolist()]
        events = replace(events, labels=np.array(labels, np.str_))
    elif origin.spans is None:
        if origin.label or preparation.events == ():
            return (whole, "file") if origin.label or not labelled else (Events.of(), "none")
        events = events.take(events.usual)
        if preparation.window is None and preparation.length and not labelled:
            return Events.of(), "none"
        if preparation.window is None and (lasting := events.durations >= PULSE).any():
            events = events.take(lasting)
    return events, "none" if not len(events) else "events" if origin.spans is None else "spans"


def _samples(seconds: float, sfreq: float, file: str) -> int:
    if not 2 <= seconds * sfreq + 0.5 < 1 << 40:
        raise InputError(f"{file}: a trial of {seconds:g} s cannot be cut at {sfreq:g} Hz; times are in seconds")
    return round(seconds * sfreq)


def _trial_seconds(preparation: Preparation, labelled: bool) -> float | None:
    window, length = preparation.window, preparation.length
    if window and length and length > window[1] - window[0] + 1e-9:
        if labelled:
            raise InputError(f"--length {length:g} is longer than --window {window[0]:g},{window[1]:g}")
        length = None
    return length or (window and window[1] - window[0])


def _tile(spans: NDArray[np.int64], step: float, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return, for consecutive windows within spans of these many samples, the span and the offset of each."""
    # A step of a fraction of a sample keeps the windows on the clock. One sample is forgiven for rounding.
    counts = np.maximum(0, np.floor((spans + 0.51 - size) / step) + 1).astype(np.int64)
    owners = np.repeat(np.arange(len(spans)), counts)
    numbers = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    return owners, np.minimum(np.round(numbers * step).astype(np.int64), spans[owners] - size)


def plan_recording(recording: Recording, preparation: Preparation, labelled: bool) -> Plan:
    """Return the trials of a recording in the order of time. Some may lie over its ends."""
    sfreq, window, seconds = recording.sfreq, preparation.window, _trial_seconds(preparation, labelled)
    if not seconds:
        raise InputError(f"{recording.file}: nothing says how long a trial is; pass --length SECONDS")
    size, notes = _samples(seconds, sfreq, recording.file), []
    events, kind = _chosen(recording, preparation, labelled)
    marks = zip(np.round(events.onsets * sfreq).tolist(), events.labels.tolist(), strict=True)
    once = sorted({mark: place for place, mark in reversed(list(enumerate(marks)))}.values())
    if twice := len(events) - len(once):
        notes.append(f"{recording.file}: left out {counted(twice, 'event')} with the label and the time of another.")
        events = events.take(once)
    if kind == "none" and labelled:
        notes.append(f"{recording.file} has none of the events, and gave no trials.")
    elif kind == "none":
        if preparation.events or window:
            lacks = f"none of the events {listed(preparation.events)}" if preparation.events else "no events"
            notes.append(f"{recording.file} has {lacks}, and was cut into consecutive windows of {seconds:g} s.")
        edges = np.unique(np.r_[0, recording.events.breaks(), recording.seconds].clip(0, recording.seconds))
        events, window = Events.of(edges[:-1], np.diff(edges)), None
    elif kind == "file" and window and not preparation.length and recording.seconds > 2 * window[1]:
        notes.append("A whole file is one event, so --window gave one trial of each; --length gives more.")
    firsts = np.round(events.onsets * sfreq).astype(np.int64)
    if window:
        firsts += round(window[0] * sfreq)
        spans = np.full(len(events), _samples(window[1] - window[0], sfreq, recording.file))
    elif kind in ("events", "spans") and (events.durations < min(PULSE, seconds)).all():
        spans = np.full(len(events), size)
        notes.append(f"The events have no duration, so each gave one trial of {seconds:g} s; --window gives more.")
    else:
        spans = np.round(events.durations * sfreq).astype(np.int64)
        # A file's mark may last far past its end.
        spans = np.minimum(spans, np.maximum(size, recording.samples - firsts))
        if kind != "none" and (short := int((spans < size).sum())):
            notes.append(f"{recording.file}: {counted(short, 'event')} shorter than {seconds:g} s gave no trial.")
    owners, offsets = _tile(np.minimum(spans, max(size, 2 * recording.samples)), seconds * sfreq, size)
    starts, labels = firsts[owners] + offsets, events.labels[owners]
    if kind == "none":
        labels = _covering(recording, starts / sfreq, (starts + size) / sfreq, preparation)
    order = np.argsort(starts, kind="stable")
    tmin = preparation.window[0] if preparation.window else 0.0
    return Plan(starts[order], size, labels[order], events.onsets[owners[order]], tmin, tuple(notes))


def _covering(
    recording: Recording, starts: NDArray[np.float64], stops: NDArray[np.float64], preparation: Preparation
) -> NDArray[np.str_]:
    """Return the label of the file, or of the event that lasts throughout each window."""
    events = recording.events.take(recording.events.usual & (recording.events.durations >= PULSE))
    if recording.origin.label or preparation.events or not len(events):
        return np.full(len(starts), recording.origin.label)
    slack = 0.51 / recording.sfreq
    last = np.searchsorted(events.onsets, starts + slack) - 1
    return np.where((last >= 0) & (stops <= (events.onsets + events.durations)[last] + slack), events.labels[last], "")


def plan_precut(part: Precut, preparation: Preparation, labelled: bool, every_row: bool = False) -> Plan:
    """Return the rows of an array that are trials, and the part or the windows of each."""
    trials, window, notes = part.trials, preparation.window, []
    labels, sfreq, have = trials.labels, trials.sfreq, trials.signals.shape[-1]
    keep = labels != "" if labelled else np.ones(len(labels), bool)
    if not keep.all():
        notes.append(f"{part.file}: {counted(int((~keep).sum()), 'trial')} without a label were left out.")
    names, _ = match_events(preparation.events or (), set(labels.tolist()) - {""})
    if every_row:
        labels = np.array([names.get(label, label) for label in labels.tolist()], np.str_)
    elif names or (labelled and preparation.events):
        if others := sorted(set(labels.tolist()) - {"", *names}, key=natural):
            notes.append(f"Trials labelled {listed(others)} are not among the events, and were left out.")
        keep &= np.isin(labels, ["", *names])
        labels = np.array([names.get(label, "") for label in labels.tolist()], np.str_)

    seconds = _trial_seconds(preparation, labelled) or trials.seconds
    size, first, span, tmin = _samples(seconds, sfreq, part.file), 0, have, trials.tmin
    if window:
        first, span = round((window[0] - tmin) * sfreq), _samples(window[1] - window[0], sfreq, part.file)
        # A start at 0 may mean that none was stated, be it by this file or by those that a model was trained on.
        untold = abs(first) <= 1 or not tmin or not (labelled or window[0])
        if first >= 0 and first + span <= have + 1 and span <= have:
            first = min(first, have - span)
            tmin += first / sfreq
        elif (untold and min(abs(have - size), abs(have - span)) <= 1) or (size < min(span, have) and not labelled):
            if first:
                notes.append(f"{part.file}: the trials were taken as cut already, so the window was not applied.")
            first, span, tmin = 0, have, window[0]
        else:
            raise InputError(
                f"{part.file}: the trials run from {tmin:g} to {tmin + trials.seconds:g} s, "
                f"so the window {window[0]:g},{window[1]:g} does not fit"
            )
    if size > span + 1 and labelled:
        raise InputError(f"{part.file}: the trials are {span / sfreq:g} s long, and --length is {seconds:g}")
    if size > span + 1:
        notes.append(f"{part.file}: the trials are shorter than {seconds:g} s, and were kept whole.")
    size, rows = min(size, span), np.flatnonzero(keep)
    owners, offsets = _tile(np.full(len(rows), span), seconds * sfreq, size)
    return Plan(first + offsets, size, labels[rows[owners]], rows[owners], tmin, tuple(notes))
