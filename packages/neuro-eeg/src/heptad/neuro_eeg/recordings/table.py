"""A table of files, with the subject and the label of each."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import read_text
from heptad.shared.tables import Table, parse_table

from ..trials import TEST, TRAIN, VALIDATION
from ..wording import as_text
from .events import Events
from .recording import Origin

MOST_BYTES = 1 << 27
FILE_HEADINGS = ("file", "filename", "files", "path", "filepath", "recording", "fname")
_WANTED = {
    "file": FILE_HEADINGS,
    "subject": ("subject", "subject id", "participant", "participant id", "sub", "subj", "patient", "patient id"),
    "label": ("label", "labels", "class", "target", "condition", "y", "trial type", "group", "diagnosis"),
    "session": ("session", "session id", "ses"),
    "run": ("run",),
    "split": ("split", "set", "partition"),
    "onset": ("onset", "start"),
    "duration": ("duration",),
    "end": ("end", "stop", "offset"),
}
_PARTS = {
    **dict.fromkeys(("", "-1"), -1),
    **dict.fromkeys(("0", "train", "training"), TRAIN),
    **dict.fromkeys(("1", "validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("2", "test", "testing", "eval", "evaluation"), TEST),
}


def split_codes(words: NDArray[np.str_], where: str) -> NDArray[np.int8]:
    """Return TRAIN, VALIDATION, TEST or -1 for each word or number."""
    if unknown := [word for word in words.ravel().tolist() if word.lower() not in _PARTS]:
        raise InputError(f"{where}: the split {unknown[0]!r} is none of train, validation and test (or 0, 1 and 2)")
    return np.array([_PARTS[word.lower()] for word in words.ravel().tolist()], np.int8).reshape(words.shape)


def _texts(table: Table, column: str) -> list[str]:
    if column not in table.columns:
        return [""] * len(table.lines)
    # "None" may well name a condition.
    pairs = zip(table.columns[column], table.blanks(column), strict=True)
    texts = ["" if blank and cell.lower() != "none" else cell for cell, blank in pairs]
    if column == "file":
        return texts
    # Rest and rest are one class, and S01 and s01 one person. Single letters keep their case, as in a speller.
    first: dict[str, str] = {}
    return [
        first.setdefault(unicodedata.normalize("NFKC", text).casefold(), text) if text[1:] else text for text in texts
    ]


def _labels(table: Table) -> list[str]:
    """Return the labels. Numbers get one spelling, so that 1.0 is the class 1, and 2,5 is a value to predict."""
    texts = _texts(table, "label")
    if not any(re.search(r"\d[.,]\d", text) for text in texts):
        return texts
    if all(re.fullmatch(r"[-+−]?[\d.,eE+-]*", text) for text in texts):
        return list(as_text(table.numbers("label")).tolist())
    return texts


def read_file_table(path: Path, *, by_subject: bool = False) -> list[tuple[str, int, Origin]]:
    """Return each file's name as the table gives it, its first line, and what the table says of it.

    With `by_subject`, a table may do without `file`; its subjects then stand in for the names.
    """
    text = read_text(path, limit=MOST_BYTES)
    try:
        table = parse_table(path, text, _WANTED, required=["file"])
    except InputError as error:
        if not by_subject or "needs a column" not in str(error):
            raise
        try:
            table = parse_table(path, text, _WANTED, required=["subject", "label"])
        except InputError:
            raise error from None
    key = "file" if "file" in table.columns else "subject"
    table.drop_total(key, ())
    if not table.lines:
        raise InputError(f"{path}: lists no files")
    columns = {name: _texts(table, name) for name in (key, "subject", "session", "run", "split")}
    labels, rows = _labels(table), dict[str, list[int]]()
    for row, name in enumerate(columns[key]):
        if not name:
            raise table.error(row, key, f"names no {key}")
        if columns["split"][row].lower() not in _PARTS:
            raise table.error(row, "split", "is none of train, validation and test")
        if "subject" in table.columns and not columns["subject"][row] and any(columns["subject"]):
            raise table.error(row, "subject", "names no subject, and other rows do")
        rows.setdefault(name.replace("\\", "/"), []).append(row)
    splits, times = split_codes(np.array(columns["split"]), str(path)), _times(table)
    entries = []
    for name, own in rows.items():
        first, timed = own[0], ~np.isnan(times[0, own])
        for column in ("subject", "session", "run", *(() if timed.all() else ("label", "split"))):
            cells = labels if column == "label" else columns[column]
            if other := next((row for row in own if cells[row] != cells[first]), None):
                hint = "; give each row an onset and a duration" * (column == "label")
                raise table.error(other, column, f"differs from line {table.lines[first]}, for the same {key}{hint}")
        origin = Origin(subject=columns["subject"][first], session=columns["session"][first], run=columns["run"][first])
        if timed.all():
            origin = _with_spans(origin, times[:, own], [labels[row] for row in own], splits[own])
        elif timed.any():
            raise table.error(own[int(np.argmin(timed))], "onset", "is no onset, and other rows of this file have one")
        else:
            origin = replace(origin, label=labels[first], split=int(splits[first]))
        entries.append((name if key == "file" else "", table.lines[first], origin))
    return entries


def _times(table: Table) -> NDArray[np.float64]:
    """Return the rows' onsets and durations in seconds, NaN where there are none."""
    onsets, durations, ends = (
        np.array(table.numbers(name)) if name in table.columns else np.full(len(table.lines), np.nan)
        for name in ("onset", "duration", "end")
    )
    length = "duration" if "duration" in table.columns else "end"
    durations = durations if length == "duration" else ends - onsets
    for column, values in (("onset", onsets), (length, durations)):
        if (wrong := (values < 0) | (values > 1e8)).any():
            raise table.error(int(np.argmax(wrong)), column, "gives no time in seconds within a recording")
    return np.stack([onsets, durations])


def _with_spans(origin: Origin, times: NDArray[np.float64], labels: Sequence[str], splits: NDArray[np.int8]) -> Origin:
    spans = Events.of(times[0], times[1], np.array(labels))
    return replace(origin, spans=spans, span_splits=splits[np.argsort(times[0], kind="stable")])
