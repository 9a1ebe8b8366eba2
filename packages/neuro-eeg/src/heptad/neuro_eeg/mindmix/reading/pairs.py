"""Which EEG goes with which sound: from a command's arguments, or from a table."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text
from heptad.shared.tables import Table, parse_table

from ...preparation import Reading
from ...recordings import formats, input_files, naming
from ...recordings.sources import Source
from ...wording import listed
from .audio import Audio, parted

MOST_BYTES = 1 << 27
_WANTED = {
    "eeg": ("eeg", "eeg file", "eeg path", "recording", "file"),
    "audio": ("audio", "audio file", "audio path", "attended", "attended audio", "sound", "stimulus", "stim file",
              "envelope", "wav"),
    "ignored": ("ignored", "ignored audio", "unattended", "unattended audio", "distractor", "masker"),
    "listener": ("listener", "subject", "subject id", "participant", "participant id"),
    "kind": ("kind",),
    "label": ("label", "emotion", "class"),
    "split": ("split",),
    "event": ("event", "marker", "trigger"),
    "onset": ("onset", "start"),
    "end": ("end", "stop"),
    "skip": ("skip",),
    "duration": ("duration",),
    "trials": ("row", "rows"),
    "rate": ("audio rate",),
}  # fmt: skip


@dataclass(frozen=True)
class Pair:
    """EEG, and the sound that was attended during it.

    `eeg` is a recording, a file of trials, a folder of either, `Raw` or `Epochs`. `audio` and each of `ignored` is a
    file, FILE:PART for one variable or channel, or (numbers, rate). Without `audio`, the sounds are those beside the
    EEG in its file. The sound starts `onset` seconds after the start of the recording, the time 0 of each trial, or
    each `event`. Its first `skip` seconds were not played, and `duration` ends the pair early. `rows` picks trials or
    events of each file, counted from 1. `audio_rate` is that of envelopes whose file states none. `kind` is the kind
    of sound, `label` is for the head, and `split` is train, validation or test.
    """

    eeg: Source
    audio: Audio | None = None
    ignored: Sequence[Audio] = ()
    listener: str = ""
    kind: str = ""
    label: str = ""
    split: str = ""
    event: str = ""
    onset: float | None = None
    skip: float = 0.0
    duration: float | None = None
    rows: Sequence[int] = ()
    audio_rate: float | None = None
    reading: Reading = field(default_factory=Reading)
    where: str = field(default="", repr=False)  # the table's line, for messages

    def __post_init__(self) -> None:
        if isinstance(self.ignored, str | Path):
            object.__setattr__(self, "ignored", (self.ignored,))
        place = f"{self.where}: " * bool(self.where)
        for name, least in (("onset", -1e7), ("skip", 0), ("duration", 1e-9), ("audio_rate", 1e-9)):
            if (value := getattr(self, name)) is not None and not least <= value <= 1e7:
                raise InputError(f"{place}the {name.replace('_', ' ')} cannot be {value:g}")
        if any(row < 1 for row in self.rows):
            raise InputError(f"{place}rows are counted from 1")


def row_numbers(text: str) -> tuple[int, ...]:
    """Read 1-4,7."""
    rows: list[int] = []
    for part in re.split(r"\s*[,;]\s*", re.sub(r"(?<=[0-9])[.,]0$", "", text.strip())):
        found = re.fullmatch(r"([0-9]{1,5})(?:\s*[-–]\s*([0-9]{1,5}))?", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
            raise InputError(f"rows are numbers from 1, such as 5 or 1-4,7, and not {text[:40]!r}")
        rows += range(int(found[1]), int(found[2] or found[1]) + 1)
    return tuple(dict.fromkeys(rows))


def _as_table(path: Path) -> Table | None:
    """Return a text file's columns if it lists files, and None if it holds a signal."""
    if formats.suffix(path) not in formats.TEXT or not naming.exists(path) or not path.is_file():
        return None
    from ...recordings.text_header import holds_signals

    if path.stat().st_size > 1 << 20 and holds_signals(path):
        return None
    text = read_text(path, limit=MOST_BYTES)
    try:
        table = parse_table(path, text, _WANTED, required=["eeg"])
    except InputError:
        if holds_signals(path):
            return None
        raise
    numeric = [re.fullmatch(r"[-+.,0-9eE]+", cell) for cell in table.columns["eeg"][:20]]
    return None if numeric and all(numeric) else table


def _file(table: Table, row: int, column: str, name: str) -> str:
    """Return a cell's file: beside the table, or else in the working folder."""
    name = name.strip().replace("\\", "/")
    for path in (Path.home() / name[2:],) if name.startswith("~/") else (Path(table.path).parent / name, Path(name)):
        if name and naming.exists(parted(path)[0]):
            return str(path)
    raise table.error(row, column, "names no file, beside the table or in the working folder")


def _from_table(table: Table, shared: Pair) -> list[Pair]:
    table.drop_total("eeg", ())
    if not table.lines:
        raise InputError(f"{table.path}: lists no files")
    if others := [name for name in table.unused if re.match(r"(?i)ignored|unattended|distractor|masker", name)]:
        raise InputError(
            f"{table.path}: has the column {listed(others)}; put all ignored sounds in one, with + between"
        )
    texts = {
        name: [
            "" if blank and cell.lower() != "none" else cell
            for cell, blank in zip(cells, table.blanks(name), strict=True)
        ]
        for name, cells in table.columns.items()
    }
    numbers = {name: table.numbers(name) for name in ("onset", "end", "skip", "duration", "rate") if name in texts}
    for name in numbers:
        if re.search(r"(?i)[(\[]\s*(ms|msec|milli\w*|samples?|min\w*|khz)\s*[)\]]", table.headings[name]):
            raise InputError(f"{table.path}: the column {table.headings[name]!r} must be in seconds, or a rate in Hz")
    pairs = []
    for row, line in enumerate(table.lines):
        cells = {name: column[row] for name, column in texts.items() if column[row]}
        given: dict[str, Any] = {n: cells[n] for n in ("listener", "kind", "label", "split", "event") if n in cells}
        for name, column in numbers.items():
            if not math.isnan(column[row]):
                given["audio_rate" if name == "rate" else name] = column[row]
        if "onset" not in given and "event" not in given and shared.onset is None and any(texts.get("onset", ())):
            raise table.error(row, "onset", "is no onset, and other rows have one; write 0 for the recording's start")
        if "end" in given:
            given.setdefault("duration", given["end"] - given.get("onset", shared.onset or 0.0))
            del given["end"]
        given["eeg"] = Path(_file(table, row, "eeg", cells.get("eeg", "")))
        if "audio" in cells:
            given["audio"] = _file(table, row, "audio", cells["audio"])
        if cells.get("ignored", "none").lower() != "none":
            names = re.split(r"\s+\+\s+|(?<=\.\w\w\w)\+|(?<=\.flac)\+", cells["ignored"])
            given["ignored"] = [_file(table, row, "ignored", name) for name in names]
        try:
            given["rows"] = row_numbers(cells["trials"]) if "trials" in cells else shared.rows
        except InputError:
            raise table.error(row, "trials", "is no number from 1, or a list such as 1-4") from None
        pairs.append(replace(shared, **given, where=f"{table.path}, line {line}"))
    return pairs


def read_pairs(data: Source, audio: Audio | None = None, **known: Any) -> list[Pair]:
    """Return the pairs that a table lists, or the one pair of `data` and `audio`. No signal is read yet.

    `known` are fields of `Pair`. They fill in what a table leaves empty.
    """
    shared = Pair(data, audio, **known)
    table = _as_table(Path(data)) if isinstance(data, str | Path) else None
    return [shared] if table is None else _from_table(table, shared)


def one_pair(eeg: Source, sounds: Sequence[Audio], known: Mapping[str, Any]) -> Pair:
    """Return the pair of a command that takes its sounds apart from the EEG."""
    if isinstance(eeg, str | Path) and _as_table(Path(eeg)) is not None:
        raise InputError(f"{eeg}: is a table of pairs, which `evaluate` takes; name the EEG itself here")
    return Pair(eeg, sounds[0] if len(sounds) else None, sounds[1:], **known)


def as_pairs(data: Pair | Sequence[Pair] | PathLike) -> list[Pair]:
    """Take pairs, one pair, or what `read_pairs` takes alone."""
    if isinstance(data, list | tuple):
        if not data or not all(isinstance(pair, Pair) for pair in data):
            raise InputError("the data must be a table's path, a Pair, or a list of them that is not empty")
        return list(data)
    return [data] if isinstance(data, Pair) else read_pairs(data)


def files_of(pairs: Sequence[Pair]) -> list[Path]:
    """Return every file that these pairs are read from."""
    sounds = [sound for pair in pairs for sound in (pair.audio, *pair.ignored) if sound is not None]
    files = [parted(sound)[0] for sound in sounds if not isinstance(sound, tuple)]
    sources = {str(pair.eeg): pair for pair in pairs}
    return files + [file for pair in sources.values() for file in input_files(pair.eeg, pair.reading)]
