"""Which reader a file belongs to, and which other files belong to it."""

import glob
import re
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from heptad.shared import InputError
from heptad.shared.files import uncompressed_name

from ..preparation import Reading
from . import bids
from .recording import Opened
from .staging import beside, named_in_header

ARRAYS = (".npz", ".npy", ".mat")
TEXT = (".csv", ".tsv", ".txt")
HDF5 = (".h5", ".hdf5")
# For each list of classes in the arrays so far: whether labels count from 1, and the file for which that was a guess.
Counting = dict[tuple[str, ...], tuple[bool, str | None]]
# In a folder, these are taken for recordings. A file that is named may have any other suffix that MNE knows.
_RECORDINGS = (
    ".edf",
    ".bdf",
    ".gdf",
    ".fif",
    ".vhdr",
    ".ahdr",
    ".set",
    ".cnt",
    ".cdt",
    ".nedf",
    ".nxe",
    ".ns3",
    ".lay",
)
_FOLDERS = (".mff", ".ds", ".mefd")
_COMPANIONS = (".vmrk", ".amrk", ".eeg", ".dat", ".fdt", ".eve", ".dpa", ".cef", ".dap", ".rs3", ".21e", ".pnt", ".log")
_DOCUMENTS = (".json", ".md", ".pdf", ".png", ".jpg", ".html", ".py", ".m", ".ipynb", ".event", ".safetensors", "")
_OTHER_FIF = re.compile(r"[-_](eve|ave|cov|fwd|inv|ica|trans|proj|annot|src|bem|sol)\.fif$|-\d+\.fif$")


def suffix(path: Path) -> str:
    """Return a file's suffix in small letters, without that of its compression."""
    return uncompressed_name(path).suffix.lower()


def stem(path: Path) -> str:
    """Return a file's name without its suffixes."""
    return uncompressed_name(path).stem


def is_recording_folder(path: Path) -> bool:
    """Whether a folder is one recording."""
    return path.suffix.lower() in _FOLDERS


def is_file_table(path: Path) -> bool:
    """Whether a file is a table that lists other files."""
    from .text_header import lists_files

    return suffix(path) in TEXT and lists_files(path)


def role(path: Path) -> str:
    """Say what a file in a folder is: recording, numbers that may be one, table of files, companion, or unknown."""
    from .text_header import holds_signals, names_eeg

    kind, name = suffix(path), uncompressed_name(path).name.lower()
    if kind == ".fif" and (other := _OTHER_FIF.search(name)):
        # FIF continues a large file in NAME-1.fif.
        return "companion" if other[1] or beside(path, [".fif"], stem(path).rpartition("-")[0]) else "recording"
    # An archive beside its unpacked copy is the same recording.
    if name.endswith("-hypnogram.edf") or (uncompressed_name(path) != path and uncompressed_name(path).exists()):
        return "companion"
    if kind in HDF5 and (piece := re.fullmatch(r"(.+)_(total|part_\d+)", stem(path))):
        return "companion" if piece[2] != "total" and beside(path, [kind], f"{piece[1]}_total") else "recording"
    if kind in (*_RECORDINGS, *_FOLDERS, *ARRAYS):
        return "numbers" if kind in ARRAYS else "recording"
    if kind == ".eeg" and beside(path, [".pnt", ".21e"]):
        return "recording"
    if kind in TEXT and not re.search(r"(^|_)(events|channels|electrodes|scans|sessions|participants)\.tsv$", name):
        if is_file_table(path):
            return "table"
        return "unknown" if not holds_signals(path) else "recording" if names_eeg(path) else "numbers"
    return "companion" if kind in _COMPANIONS or kind in _DOCUMENTS or kind in TEXT else "unknown"


def header_of(path: Path) -> Path:
    """Return the file to open for a recording that comes as several."""
    kind = suffix(path)
    headers = {".vmrk": ".vhdr", ".eeg": ".vhdr", ".dat": ".vhdr", ".amrk": ".ahdr", ".fdt": ".set"}
    if found := beside(path, [headers[kind]]) if kind in headers else []:
        return found[0]
    if kind in (".vmrk", ".amrk", ".fdt"):
        raise InputError(
            f"{path}: is a part of a recording whose header, {stem(path)}{headers[kind]}, is not beside it"
        )
    return path


def events_files(path: Path) -> list[Path]:
    """Return the files of events beside a FIF file, the likeliest first, or the hypnogram of a NAME-PSG.edf."""
    whole = stem(path)
    if suffix(path) == ".edf" and whole.endswith("-PSG"):
        # In Sleep-EDF, the last letter of a hypnogram's name is its scorer's.
        scored = sorted(path.parent.glob(f"{glob.escape(whole[:-5])}?-Hypnogram.edf")) if len(whole) == 12 else []
        return beside(path, [".edf"], f"{whole[:-4]}-Hypnogram") or scored
    if suffix(path) != ".fif":
        return []
    bare = re.sub(r"[-_](raw|eeg|meg)$", "", whole, flags=re.IGNORECASE)
    endings = ["-eve.fif", "_eve.fif", ".eve", "-eve.txt", "_eve.txt"]
    return [file for base in dict.fromkeys((whole, bare)) for file in beside(path, endings, base)]


def files_of(source: Any) -> list[Path]:
    """Return a recording's file, and then the others that are read with it."""
    if not isinstance(source, Path):
        names = getattr(source, "filenames", None) or [getattr(source, "filename", None)]
        return [Path(name) for name in names if name]
    if source.is_dir():
        return [source, *(file for file in source.rglob("*") if file.is_file())]
    header = header_of(source)
    files = [source, header]
    if suffix(header) not in (*ARRAYS, *TEXT):
        files += beside(header, _COMPANIONS)
    if suffix(header) in (".vhdr", ".ahdr"):
        files += [file for name in named_in_header(header).values() if (file := header.parent / name).is_file()]
    if suffix(header) in HDF5:
        from .swec import parts_of

        files += parts_of(header)
    files += events_files(header)
    if suffix(header) == ".fif":
        continued = (beside(header, [f"-{number}.fif"]) for number in count(1))
        files += [found[0] for found in takewhile(bool, continued)]
    return list(dict.fromkeys(files + (bids.sidecars(header) if bids.is_member(header) else [])))


def open_source(source: Any, name: str, reading: Reading, counting: Counting) -> Iterator[Opened]:
    """Open a file or an object of MNE's."""
    if hasattr(source, "event_id"):
        from .epochs import open_epochs

        yield open_epochs(source, name, reading)
    elif hasattr(source, "annotations"):
        from .raws import from_raw

        yield from_raw(source, name, reading)
    elif not isinstance(source, Path):
        raise InputError(f"the data must be a path, mne.io.Raw or mne.Epochs, not {type(source).__name__}")
    elif suffix(source) in ARRAYS:
        from .layouts import open_arrays

        yield from open_arrays(source, name, reading, counting)
    elif suffix(source) in HDF5:
        from .swec import open_swec

        yield open_swec(source, name, reading)
    elif suffix(source) in TEXT:
        from .headsets import open_text

        yield from open_text(source, name, reading)
    else:
        from .mne_files import open_file

        yield open_file(header_of(source), name, reading)
