"""What DATA is to MVPFormer: long recordings with their seizures, or labelled windows."""

import os
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..preparation import Preparation, Reading
from ..recordings import formats, open_recording, read_trials
from ..recordings.recording import Origin, Recording
from ..recordings.sources import Entry, Source, locate
from ..trials import Trials
from .seizure_tables import read_rows, tables_beside
from .seizures import Marks, find_seizures

# In TUH's names the patient comes first, and s001 is a session.
_TUH = re.compile(r"([a-z]{8}|\d{8})_s\d{3}_t\d{3}\.edf", re.IGNORECASE)


@dataclass(frozen=True)
class Marked:
    recording: Recording
    marks: Marks


def continuous(source: Source, preparation: Preparation, reading: Reading) -> list[tuple[Recording, Path | None]]:
    """Return the recordings of a source with their files, or none if it holds, or is asked for, labelled windows."""
    if isinstance(source, Trials) or preparation.window or preparation.length:
        return []
    data, found = locate(source, reading, labelled=False), []
    origins = [_origin(entry) for entry in data.entries]
    if any(own.subject != entry.origin.subject for own, entry in zip(origins, data.entries, strict=True)):
        data = replace(data, notes=tuple(text for text in data.notes if not text.startswith("The files' names")))
    for entry, origin in zip(data.entries, origins, strict=True):
        for part in replace(data, entries=[replace(entry, origin=origin)]).parts():
            if not isinstance(part, Recording) or part.origin.label:
                return []
            part = replace(part, notes=(*data.notes, *part.notes))
            found.append((part, next(iter(formats.files_of(entry.source)), None)))
    return found


def _origin(entry: Entry) -> Origin:
    """Return whose a whole recording is, and the part of a split that its rows in a table of files put it in."""
    origin = entry.origin
    if "subject" in entry.guessed and (name := _TUH.fullmatch(Path(entry.name).name)):
        origin = replace(origin, subject=name[1])
    if origin.span_splits is None:
        return origin
    if len(parts := set(origin.span_splits.tolist()) - {-1}) > 1:
        raise InputError(f"{entry.name}: its rows differ in their split. Give it one, or cut windows with --length")
    return replace(origin, split=max(parts, default=-1))


def one_recording(source: Source, reading: Reading) -> tuple[Recording, Path | None]:
    """Return the one recording of a source, with its file."""
    recording, (entry,) = open_recording(source, reading), locate(source, reading, labelled=False).entries
    return recording, next(iter(formats.files_of(entry.source)), None)


def marked(
    found: list[tuple[Recording, Path | None]], table: PathLike | None, preparation: Preparation
) -> list[Marked]:
    """Find each recording's seizures."""
    read, path = lru_cache(16)(read_rows), None if table is None else Path(table)
    if path is not None and len(found) > 1 and (rows := read(path, 1.0)).files is None and len(rows.onsets):
        raise InputError(f"{table}: needs a column headed 'file', since there are {len(found)} recordings")
    files: dict[str, set[Path]] = {}
    for file in (file for _, file in found if file):
        files.setdefault(file.name.casefold(), set()).add(file)
    results = []
    for recording, own in found:
        namesakes = sorted(files[own.name.casefold()] - {own}) if own else []
        results.append(
            Marked(recording, find_seizures(recording, own, path, preparation.events or (), namesakes, read))
        )
    return results


def clips(source: Source, preparation: Preparation, reading: Reading, *, labelled: bool) -> Trials:
    """Return a source's windows."""
    return source if isinstance(source, Trials) else read_trials(source, preparation, reading, labelled=labelled)


def files_read(source: Source, reading: Reading) -> list[Path]:
    """Return the files of a source, and the tables of seizures beside them, so that no output replaces one."""
    data = locate(source, reading, labelled=False)
    files = [file for entry in data.entries for file in formats.files_of(entry.source)]
    paths = [Path(entry.source) for entry in data.entries if isinstance(entry.source, os.PathLike)]
    return [*files, *data.tables, *(table for path in paths for table in tables_beside(path))]
