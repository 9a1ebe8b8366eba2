"""What DATA is to MVPFormer: long recordings with their seizures, or labelled windows."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..preparation import Preparation, Reading
from ..recordings import formats, open_recording, read_trials
from ..recordings.recording import Recording
from ..recordings.sources import Source, locate
from ..trials import Trials
from .seizure_tables import read_rows, tables_beside
from .seizures import Marks, find_seizures


@dataclass(frozen=True)
class Marked:
    recording: Recording
    marks: Marks


def continuous(source: Source, preparation: Preparation, reading: Reading) -> list[tuple[Recording, Path | None]]:
    """Return the recordings of a source with their files, or none if it holds, or is asked for, labelled windows."""
    if isinstance(source, Trials) or preparation.window or preparation.length:
        return []
    data, found = locate(source, reading, labelled=False), []
    for entry in data.entries:
        for part in replace(data, entries=[entry]).parts():
            if not isinstance(part, Recording) or part.origin.label:
                return []
            part = replace(part, notes=(*data.notes, *part.notes))
            found.append((part, next(iter(formats.files_of(entry.source)), None)))
    return found


def one_recording(source: Source, reading: Reading) -> tuple[Recording, Path | None]:
    """Return the one recording of a source, with its file."""
    recording, (entry,) = open_recording(source, reading), locate(source, reading, labelled=False).entries
    return recording, next(iter(formats.files_of(entry.source)), None)


def marked(
    found: list[tuple[Recording, Path | None]], table: PathLike | None, preparation: Preparation
) -> list[Marked]:
    """Find each recording's seizures."""
    if table is not None and len(found) > 1 and read_rows(Path(table), 1.0).files is None:
        raise InputError(f"{table}: needs a column headed 'file', since there are {len(found)} recordings")
    path, names = None if table is None else Path(table), preparation.events or ()
    return [Marked(recording, find_seizures(recording, file, path, names)) for recording, file in found]


def clips(source: Source, preparation: Preparation, reading: Reading, *, labelled: bool) -> Trials:
    """Return a source's windows."""
    return source if isinstance(source, Trials) else read_trials(source, preparation, reading, labelled=labelled)


def files_read(source: Source, reading: Reading) -> list[Path]:
    """Return the files of a source, and the tables of seizures beside them, so that no output replaces one."""
    data = locate(source, reading, labelled=False)
    files = [file for entry in data.entries for file in formats.files_of(entry.source)]
    paths = [Path(entry.source) for entry in data.entries if isinstance(entry.source, os.PathLike)]
    return [*files, *data.tables, *(table for path in paths for table in tables_beside(path) if not _detected(table))]


def _detected(table: Path) -> bool:
    try:
        return read_rows(table, 1.0).detected
    except InputError:
        return False
