"""DVS-Gesture as it is published: long AEDAT trials, each with a table of the gestures in it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from heptad.shared.tables import parse_table
from heptad.snn.data.layout import split_within
from heptad.snn.data.pixel_rows import table_text
from heptad.snn.data.recordings import Entry, Events, Listing, Options, some
from heptad.snn.data.sensors import read_aedat
from heptad.snn.data.tree import File

_COLUMNS = {"class": ["class"], "startTime_usec": ["startTime_usec"], "endTime_usec": ["endTime_usec"]}


def list_trials(files: Sequence[File], options: Options) -> Listing | None:
    """List the rows of each X_labels.csv beside an X.aedat, if there are such pairs."""
    by_name = {file.name: file for file in files}
    tables = {f: by_name.get(f.name.removesuffix(".aedat") + "_labels.csv") for f in files if f.suffix == ".aedat"}
    if not any(tables.values()):
        return None
    lists = [file for file in files if file.base.startswith("trials_to_")]
    splits = {name: split_within(file.base) for file in lists for name in table_text(file).lower().split()}
    # The gestures of a trial follow each other, so it is decoded once.
    read = lru_cache(maxsize=1)(read_aedat)
    entries, skipped = [], []
    for trial, file in tables.items():
        if file is None or (splits and trial.base not in splits):
            skipped.append(trial.name)
            continue
        table = parse_table(file.place, table_text(file), _COLUMNS, required=list(_COLUMNS))
        rows = zip(table.columns["class"], table.numbers("startTime_usec"), table.numbers("endTime_usec"), strict=True)
        for row, (label, start, end) in enumerate(rows):
            if not 0 <= start <= end < math.inf:
                raise table.error(row, "endTime_usec", "is not a time after the gesture's start")
            load = partial(_gesture, read, trial, int(start), int(end))
            entries.append(Entry(f"{trial.name}[{row}]", f"{trial.place}[{row}]", load, label, splits.get(trial.base)))
    if skipped:
        options.note(f"Passed over, as without labels or in no list of trials: {some(skipped)}.")
    return Listing(entries)


def _gesture(read: Callable[[File], Events], trial: File, start: int, end: int) -> Events:
    events = read(trial)
    kept = (events.t >= start) & (events.t < end)
    return replace(events, t=events.t[kept], address=tuple(axis[kept] for axis in events.address), origin=start)
