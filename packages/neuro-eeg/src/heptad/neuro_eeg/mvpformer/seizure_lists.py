"""The lists of seizures that come with CHB-MIT, Siena and the older releases of TUH, none of which is a table."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from heptad.shared import InputError

DAY = 86_400
_FLAGS = re.MULTILINE | re.IGNORECASE


class Entry(NamedTuple):
    """An event in seconds. `began` is the time of day at which the list takes its recording to start."""

    file: str
    onset: float
    duration: float
    label: str = "sz"
    began: float = math.nan


def read_list(path: Path, text: str) -> list[Entry] | None:
    """Return the events of a list, or None if the text is none of these."""
    for sign, reader in (
        ("Number of Seizures in File *:", _chb),
        ("Registration start time *:", _siena),
        ("version *= *tse_", _tse),
    ):
        if re.search(f"^ *{sign}", text, _FLAGS):
            return reader(path, text)
    return None


def _chb(path: Path, text: str) -> list[Entry]:
    """Read `chbNN-summary.txt`. A file without seizures gets an entry without a time."""
    entries = []
    for block in re.split(r"^ *File Name *: *", text, flags=_FLAGS)[1:]:
        name = block.partition("\n")[0].strip()
        starts, ends = (
            [float(time) for time in re.findall(rf"Seizure(?: +\d+)? +{edge} Time *: *(\d+\.?\d*) *s", block, _FLAGS)]
            for edge in ("Start", "End")
        )
        stated = re.search(r"Seizures in File *: *(\d{1,9})\b", block, _FLAGS)
        own = [Entry(name, start, end - start) for start, end in zip(starts, ends, strict=False)]
        if not stated or not int(stated[1]) == len(starts) == len(ends) or any(entry.duration < 0 for entry in own):
            raise InputError(f"{path}: the entry for {name[:60]} does not give a start and an end for each seizure")
        entries += own or [Entry(name, math.nan, 0)]
    return entries


def _siena(path: Path, text: str) -> list[Entry]:
    """Read `Seizures-list-PNnn.txt`, in which all times are times of day. Its slips are named, and not guessed at."""
    entries, name, began, start = [], "", None, None
    for number, line in enumerate(text.split("\n"), 1):
        words, _, value = (part.strip() for part in line.partition(":"))
        key, place = " ".join(words.lower().split()).removeprefix("seizure "), f"{path}, line {number}"
        if key not in ("file name", "registration start time", "start time", "end time"):
            continue
        if (key == "end time") != (start is not None):
            raise InputError(f"{place}: each seizure needs a start time and then an end time")
        if key == "file name":
            name, began = value, None
            continue
        if not (clock := re.fullmatch(r"([01]?\d|2[0-3])[.:]([0-5]\d)[.:]([0-5]\d)", value)):
            raise InputError(f"{place}: {value[:60]!r} is not one time of day; correct it to the form 19.58.36")
        seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
        if key == "registration start time":
            began = seconds
        elif not name or began is None:
            raise InputError(f"{place}: no file name and registration start time come before this seizure")
        elif start is None:
            start = seconds
        elif (duration := (seconds - start) % DAY) > DAY / 2:
            raise InputError(f"{place}: the seizure ends before it starts")
        else:
            entries.append(Entry(name, (start - began) % DAY, duration, began=began))
            start = None
    if start is not None:
        raise InputError(f"{path}: its last seizure has no end time")
    return entries


def _tse(path: Path, text: str) -> list[Entry]:
    """Read `.tse` or `.tse_bi`: rows of a start, an end, a label and a probability."""
    entries = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.lower().startswith(("#", "version")):
            row = re.match(r"(\d{1,8}(?:\.\d*)?)\s+(\d{1,8}(?:\.\d*)?)\s+(\S+)", line)
            if not row or float(row[2]) < float(row[1]):
                raise InputError(f"{path}, line {number}: is not a start, a later end and a label")
            entries.append(Entry("", float(row[1]), float(row[2]) - float(row[1]), row[3]))
    return entries
