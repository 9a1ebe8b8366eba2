"""Finding a recording's other files, and showing them to a reader that knows neither compression nor capitals."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from heptad.shared import InputError
from heptad.shared.files import open_unpacked, read_bytes, uncompressed_name

# A compressed recording is unpacked into the temporary folder, up to this size.
MOST_UNPACKED = 1 << 36


class Scratch:
    """A temporary folder that lasts while anything refers to it. A copy of a `Raw` shares it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="heptad-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __deepcopy__(self, memo: object) -> "Scratch":
        return self


def beside(path: Path, endings: Sequence[str], base: str | None = None) -> list[Path]:
    """Return the files beside `path` that have its stem, or `base`, and one of these endings, in either case."""
    base = uncompressed_name(path).stem if base is None else base
    names = [
        base + case(ending) + packing
        for ending in endings
        for case in (str.lower, str.upper)
        for packing in ("", ".gz")
    ]
    return [file for name in names if len(name.encode()) < 256 and (file := path.parent / name).is_file()]


def named_in_header(header: Path) -> dict[str, str]:
    """Return the names of the data file and the marker file in a BrainVision header, by their usual suffixes."""
    content = read_bytes(header, limit=1 << 24)
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    found = re.findall(r"^(DataFile|MarkerFile)\s*=\s*([^\r\n\0]{1,200})", text, re.MULTILINE | re.IGNORECASE)
    return {".eeg" if key.lower() == "datafile" else ".vmrk": name.strip() for key, name in found}


def stage(path: Path, companions: Sequence[Path]) -> tuple[Path, Scratch | None]:
    """Return a path that MNE can open, and the scratch folder that holds it if the file's own will not do.

    BrainVision's files name each other, so the names in a header that was renamed are given to the files beside it.
    """

    def plain(file: Path) -> str:
        return uncompressed_name(file).stem + uncompressed_name(file).suffix.lower()

    wanted = {plain(file): file for file in (*companions, path)}
    # Nihon Kohden's reader looks for its other files in capitals.
    wanted |= {file.name: file for file in companions if uncompressed_name(file) == file}
    if plain(path).endswith((".vhdr", ".ahdr")):
        for ending, name in named_in_header(path).items():
            found = [file for file in (path.parent / name, *beside(path, [ending])) if file.is_file()]
            if found and Path(name).name == name:
                wanted[name] = found[0]
    if all(name == file.name for name, file in wanted.items()):
        return path, None
    scratch = Scratch()
    for name, file in wanted.items():
        if (scratch.path / name).exists():  # on a disk that ignores case
            continue
        if uncompressed_name(file) == file:
            try:
                (scratch.path / name).symlink_to(file.absolute())
                continue
            except OSError:  # Windows lets few users make links.
                pass
        with open_unpacked(file) as stream, (scratch.path / name).open("xb") as copy:
            while chunk := stream.read(1 << 22):
                if copy.tell() + copy.write(chunk) > MOST_UNPACKED:
                    raise InputError(f"{file}: unpacks to more than the limit of {MOST_UNPACKED:,} bytes")
    return scratch.path / plain(path), scratch
