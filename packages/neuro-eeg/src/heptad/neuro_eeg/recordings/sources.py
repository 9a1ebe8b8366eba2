"""What DATA stands for: which files, whose they are, and which reader opens each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike, natural

from ..preparation import Reading
from ..wording import counted, listed
from . import bids, formats, naming
from .recording import Opened, Origin, Recording
from .table import read_file_table

# A path, `mne.io.Raw` or `mne.Epochs`.
Source = PathLike | Any
MOST_FILES = 100_000
_NO_RECORDING = "Not taken for recordings: {}."


@dataclass(frozen=True)
class Entry:
    """One file, or an object of MNE's, under the name that messages and `Trials.files` give it.

    `guessed` names the fields of `origin` that come from the path alone, and yield to what the file states.
    """

    source: Source
    name: str
    origin: Origin = field(default_factory=Origin)
    guessed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Data:
    """The files of a source, none of which is open yet. `tables` are those that were read to find them."""

    entries: list[Entry]
    reading: Reading
    name: str
    where: str
    tables: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    def parts(self) -> Iterator[Opened]:
        """Open the files one after another. One file may hold several recordings."""
        counting: formats.Counting = {}
        for entry in self.entries:
            for part in formats.open_source(entry.source, entry.name, self.reading, counting):
                yield _placed(part, entry, alone=len(self.entries) == 1)


def _placed(part: Opened, entry: Entry, *, alone: bool) -> Opened:
    """Give a file's trials what the table or the folder says of it. Where nothing names its run, a file is a run."""
    told = entry.origin
    for what in entry.guessed:
        own_names = [getattr(part.origin, what)] if isinstance(part, Recording) else getattr(part.trials, f"{what}s")
        if "" not in (values := set(own_names)):
            blank: dict[str, Any] = {what: ""}
            if set(map(naming.number_of, values)) != {naming.number_of(getattr(told, what))}:
                part = replace(part, notes=(*part.notes, f"{part.file}: states its {what}, which outranks its name."))
            told = replace(told, **blank)
    if isinstance(part, Recording):
        own = part.origin
        origin = replace(
            told,
            subject=told.subject or own.subject,
            session=told.session or own.session,
            run=told.run or own.run or ("" if alone else part.file),
            label=told.label or own.label,
            split=own.split if told.split < 0 else told.split,
        )
        return replace(part, origin=origin)
    if told.spans is not None:
        raise InputError(f"{part.file}: holds trials that are cut already, so the table can give it no onsets")
    stated: dict[str, Any] = {"subjects": told.subject, "sessions": told.session, "labels": told.label}
    stated["runs"] = told.run or ("" if alone or (part.trials.runs != "").any() else part.file)
    changes: dict[str, Any] = {name: np.full(len(part.trials), value) for name, value in stated.items() if value}
    if told.split >= 0:
        changes["split"] = np.full(len(part.trials), told.split, np.int8)
    return replace(part, trials=replace(part.trials, **changes))


def open_recording(source: Source, reading: Reading | None = None) -> Recording:
    """Open one continuous recording without loading it: a file or `Raw`, with what `reading.labels` says of it."""
    data = locate(source, reading or Reading(), labelled=False)
    parts = data.parts()
    first = next(parts)
    if not isinstance(first, Recording):
        raise InputError(f"{data.where}: holds trials that are cut already, and a continuous recording is needed")
    if len(data.entries) > 1 or next(parts, None) is not None:
        raise InputError(f"{data.where}: holds several recordings; name one of them")
    return first


def input_files(source: Source, reading: Reading | None = None) -> list[Path]:
    """Return every file that reading `source` would open."""
    data = locate(source, reading or Reading(), labelled=False)
    files = [file for entry in data.entries for file in formats.files_of(entry.source)]
    return list(dict.fromkeys([*files, *data.tables]))


def locate(source: Source, reading: Reading, *, labelled: bool) -> Data:
    """Find the files of a source. If `labelled`, those that a table of labels does not list are left out."""
    if hasattr(source, "info"):
        path = next(iter(formats.files_of(source)), None)
        where = path.name if path else "the Epochs" if hasattr(source, "event_id") else "the Raw"
        data = Data([Entry(source, where)], reading, formats.stem(path) if path else "", where)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"the data must be a path, mne.io.Raw or mne.Epochs, not {type(source).__name__}")
    elif not naming.exists(path := Path(source)):
        raise InputError(f"{path}: there is no such file or folder")
    elif path.is_dir() and not formats.is_recording_folder(path):
        data = _folder(path, reading)
    elif formats.is_file_table(path):
        data = _table(path, reading)
    else:
        origin = bids.origin_of(path) if bids.is_member(path) else Origin()
        data = Data([Entry(path, path.name, origin)], reading, formats.stem(path), str(path))
    data = _with_labels(data, Path(reading.labels), labelled) if reading.labels else _with_column(data)
    blank = [entry.name for entry in data.entries if not entry.origin.label and entry.origin.spans is None]
    if labelled and 0 < len(blank) < len(data.entries):
        note = f"The table gives no label for {listed(blank, 5)}, whose own events therefore label the trials."
        return replace(data, notes=(*data.notes, note))
    return data


def _folder(folder: Path, reading: Reading) -> Data:
    found, tables, others = _walk(folder)
    name = folder.resolve().name
    if members := [path for path in found if bids.is_member(path)]:
        entries = [Entry(path, path.name, bids.origin_of(path)) for path in members]
        if len({entry.name for entry in entries}) == len(entries):
            return Data(bids.with_tasks(entries), reading, name, str(folder))
    if not found:
        only = f", only {listed(others, 5)}" * bool(others)
        raise InputError(f"{folder}: holds no recording{only}; give a folder of files such as .edf, .fif or .npz")
    names = [path.relative_to(folder).as_posix() for path in found]
    entries, notes = _named([Entry(path, name) for path, name in zip(found, names, strict=True)])
    if others:
        notes += (_NO_RECORDING.format(listed(others, 5)),)
    if tables and not reading.labels:
        notes += (f"{tables[0]} lists files, and was not read; pass it with --labels to use it.",)
    return Data(entries, reading, name, str(folder), notes=notes)


def _walk(folder: Path) -> tuple[list[Path], list[Path], list[str]]:
    """Return the recordings below a folder in natural order, its tables of files, and the names of what else may be."""
    paths: list[Path] = []
    for parent, children, files in os.walk(folder):
        skipped = {"derivatives", "sourcedata", "code", "stimuli"} if "dataset_description.json" in files else set()
        whole = [name for name in children if formats.is_recording_folder(Path(parent, name))]
        children[:] = [name for name in children if not name.startswith((".", "__")) and name not in {*skipped, *whole}]
        paths += [Path(parent, name) for name in (*files, *whole) if not name.startswith((".", "~$"))]
        if len(paths) > 10 * MOST_FILES:
            break
    paths.sort(key=lambda path: natural(str(path)))
    roles = {path: formats.role(path) for path in paths}
    # Beside real recordings, arrays and other tables of numbers are logs or results.
    wanted = "recording" if "recording" in roles.values() else "numbers"
    found = [path for path in paths if roles[path] == wanted]
    if len(found) > MOST_FILES or len(paths) > 10 * MOST_FILES:
        raise InputError(f"{folder}: holds more than the limit of {MOST_FILES:,} recordings; name a folder within it")
    others = [path.relative_to(folder).as_posix() for path in paths if roles[path] in {"unknown", "numbers"} - {wanted}]
    return found, [path for path in paths if roles[path] == "table"], others


def _named(entries: list[Entry]) -> tuple[list[Entry], tuple[str, ...]]:
    """Take subjects and sessions from the files' names, where every name has one and no table states them."""
    notes = []
    for what in ("subject", "session") if len(entries) > 1 else ():
        words = naming.in_paths([entry.name for entry in entries], what)
        if words and not any(getattr(entry.origin, what) for entry in entries):
            changes: list[dict[str, Any]] = [{what: word} for word in words]
            entries = [
                replace(entry, origin=replace(entry.origin, **change), guessed=(*entry.guessed, what))
                for entry, change in zip(entries, changes, strict=True)
            ]
            notes.append(f"The files' names give {counted(len(set(words)), what)}: {listed(dict.fromkeys(words), 5)}.")
    return entries, tuple(notes)


def _table(table: Path, reading: Reading) -> Data:
    entries, seen = [], dict[Path, int]()
    for name, line, origin in read_file_table(table):
        path = _beside(table, name, line)
        if (earlier := seen.setdefault(formats.header_of(path).resolve(), line)) != line:
            raise InputError(f"{table}, line {line}: {name} is the file of line {earlier} under another name")
        entries.append(Entry(path, name, origin))
    entries, notes = _named(entries)
    return Data(entries, reading, formats.stem(table), str(table), (table,), notes)


def _beside(table: Path, name: str, line: int) -> Path:
    """Return the file that a table names: relative to the table, or else to the working folder."""
    for path in (Path.home() / name[2:],) if name.startswith("~/") else (table.parent / name, Path(name)):
        if naming.exists(path) and (path.is_file() or formats.is_recording_folder(path)):
            return path
    raise InputError(f"{table}, line {line}: there is no file {name!r}, beside the table or in the working folder")


def _with_labels(data: Data, table: Path, labelled: bool) -> Data:
    """Match a table's rows to the files by their paths' ends, with or without the suffix, or else by subject."""
    rows = read_file_table(table, by_subject=True)
    paths = [next(iter(formats.files_of(entry.source)), Path(entry.name)).absolute() for entry in data.entries]
    if any(name for name, _, _ in rows):
        found = naming.by_file(paths, {name: origin for name, _, origin in rows}, table.parent)
    else:
        subjects = [entry.origin.subject or naming.subject_in(entry.name) for entry in data.entries]
        found = naming.by_subject(subjects, [origin for _, _, origin in rows])
    entries, unlisted = [], []
    for entry, told in zip(data.entries, found, strict=True):
        if told is None:
            unlisted.append(entry.name)
            entries += [entry] * (not labelled)
            continue
        own = entry.origin
        origin = replace(told, subject=told.subject or own.subject, session=told.session or own.session)
        guessed = tuple(what for what in entry.guessed if not getattr(told, what))
        entries.append(replace(entry, origin=replace(origin, run=told.run or own.run), guessed=guessed))
    if len(unlisted) == len(data.entries):
        raise InputError(
            f"{table}: has no row for {listed(unlisted, 3)}; it has {listed((n or o.subject for n, _, o in rows), 3)}"
        )
    restated, own_name = any(name and origin.subject for name, _, origin in rows), _NO_RECORDING.format(table.name)
    notes = [
        text
        for text in data.notes
        if text != own_name and not (restated and text.startswith("The files' names") and "subject" in text)
    ]
    if unlisted:
        notes.append(f"{table.name} has no row for {listed(unlisted, 5)}{', which were left out' * labelled}.")
    if (spare := len(rows) - len({id(told) for told in found if told})) > 0 and len(data.entries) > 1:
        what = "file" if rows[0][0] else "subject"
        notes.append(f"{table.name} lists {counted(spare, what)} that {data.where} does not hold.")
    return replace(data, entries=entries, tables=(*data.tables, table), notes=tuple(notes))


def _with_column(data: Data) -> Data:
    """Label each file with its subject's entry in a column of BIDS's participants.tsv."""
    if not (column := data.reading.participants):
        return data
    entries, tables = [], []
    for entry in data.entries:
        label, table = bids.participant_label(entry.source, column, data.where)
        tables.append(table)
        entries += [replace(entry, origin=replace(entry.origin, label=label))] * bool(label)
    if not entries:
        raise InputError(f"{tables[0]}: the column {column!r} is empty for every subject")
    lost = len(data.entries) - len(entries)
    notes = (f"Left out {counted(lost, 'file')} whose subject has no {column}.",) * bool(lost)
    return replace(data, entries=entries, tables=(*data.tables, *tables), notes=data.notes + notes)
