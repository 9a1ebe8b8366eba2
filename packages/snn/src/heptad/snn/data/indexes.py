"""Tables that list recordings, or segments of audio files, with their labels and splits."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from heptad.shared.tables import Table, parse_table
from heptad.snn.data import media
from heptad.snn.data.layout import split_named
from heptad.snn.data.recordings import Entry, Listing, Options, Recording, Sound
from heptad.snn.data.tree import File

_COLUMNS = {
    "file": ["file", "file name", "path", "file path", "fname", "image", "name", "id"],
    "segment": ["name"],
    "speaker": ["speaker"],
    "label": ["label", "digit", "class", "category", "target", "word"],
    "split": ["split", "subset", "set"],
    "start": ["start"],
    "length": ["length"],
}
_MOST_AUDIO_BYTES = 1 << 31


class _Player:
    """Keeps the last audio file open, since the segments of one file mostly follow each other."""

    def __init__(self) -> None:
        self.file: File | None = None
        self.sound: Any = None

    def read(self, file: File, place: str, start: int, length: int | None) -> Sound:
        if file is not self.file:
            self.close()
            content = file.read(_MOST_AUDIO_BYTES) if file.member or file.packed else file.place
            self.sound, self.file = media.open_sound(content, file.place), file
        return media.read_segment(self.sound, place, start, length)

    def close(self) -> None:
        if self.file:
            self.sound.close()
            self.file = None


def list_index(
    index: File, text: str, files: Sequence[File], load: Callable[[File], Recording], options: Options, stack: ExitStack
) -> Listing:
    """List the rows of an index, each of which names one of `files` by its path, its name or its stem."""
    table = parse_table(index.place, text, _COLUMNS, required=["file"])
    columns, lookup = table.columns, _lookup(files)
    starts, lengths = _counts(table, "start"), _counts(table, "length")
    blank = table.blanks("label") if "label" in columns else [True] * len(table.lines)
    player = _Player()
    stack.callback(player.close)
    # A segment's name need not be a file's; then the speaker's name is.
    keys = ["speaker", "file"] if "speaker" in columns and "start" in columns else ["file"]
    if table.headings["file"].casefold() != "name":
        keys.reverse()
    entries, used = [], set()
    for row, line in enumerate(table.lines):
        names = (columns[key][row].replace("\\", "/").removeprefix("./").casefold() for key in keys)
        found = next((lookup[name] for name in names if name in lookup), [])
        if len(found) != 1:
            problem = f"fits both {found[0].name} and {found[1].name}" if found else "is no recording in the folder"
            raise table.error(row, keys[0], problem)
        file, start = found[0], starts[row]
        used.add(file.name)
        cell = columns["split"][row] if "split" in columns else ""
        if cell and not split_named(cell):
            raise table.error(row, "split", "is none of train, validation and test")
        if options.labelled and blank[row] and not all(blank) and split_named(cell) != "test":
            raise table.error(row, "label", "names no class")
        name, place = file.name, file.place
        reader: Callable[[], Recording] = partial(load, file)
        if start is not None:
            if file.suffix not in media.AUDIO:
                raise table.error(row, "start", f"marks a segment, but {file.name} is not audio")
            given = columns.get("segment", columns["file"])[row]
            name = given if given and given.casefold() not in (file.name.casefold(), file.base) else f"{name}[{start}]"
            place = f"{index.place}, line {line}"
            reader = partial(player.read, file, place, start, lengths[row])
        entries.append(Entry(name, place, reader, None if blank[row] else columns["label"][row], split_named(cell)))
    if unused := len(files) - len(used):
        options.note(f"Passed over {unused:,} recordings that {index.name} does not use.")
    return Listing(entries)


def _lookup(files: Sequence[File]) -> dict[str, list[File]]:
    """Return the files under each tail of their paths, with and without the suffix. A whole path comes first."""
    tails: dict[str, list[File]] = {}
    for file in files:
        parts = file.name.casefold().split("/")
        for tail in ("/".join(parts[i:]) for i in range(len(parts))):
            for key in {tail, tail.removesuffix(file.suffix)}:
                tails.setdefault(key, []).append(file)
    return tails | {file.name.casefold(): [file] for file in files}


def _counts(table: Table, column: str) -> list[int | None]:
    if column not in table.columns or "start" not in table.columns:
        return [None] * len(table.lines)
    values = table.numbers(column)
    for row, value in enumerate(values):
        if not (value >= 0 and value.is_integer()):
            raise table.error(row, column, "is not a whole number of samples")
    return [int(value) for value in values]
