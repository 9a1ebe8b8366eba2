"""The HDF5 layout of the SWEC iEEG data set: `data/ieeg`, `data/seizures` and the attribute `sampling_rate`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Importing it registers the Blosc filter that the set is compressed with.
import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..preparation import Reading
from ..wording import listed
from .events import Events
from .raws import MOST_CHANNELS, from_array, renamed
from .recording import Origin, Recording

SIGNAL, SEIZURES = "data/ieeg", "data/seizures"
MOST_SEIZURES = 1_000_000


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, "r") as file:
            if not isinstance(file.get(SIGNAL), h5py.Dataset):
                raise InputError(f"{path}: has no {SIGNAL}, as SWEC's layout has; it has {listed(file) or 'nothing'}")
            yield file
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is damaged, or is not in SWEC's layout of HDF5 ({error})") from None


@dataclass(frozen=True)
class _Signal:
    """Slices of (channels, samples). The file is opened for each, so that a hundred patients hold no handles."""

    path: Path
    shape: tuple[int, int]

    def __getitem__(self, where: Any) -> NDArray[Any]:
        with _opened(self.path) as file:
            return np.asarray(file[SIGNAL][where])


def parts_of(path: Path) -> list[Path]:
    """Return the files that a `_total.h5` joins. HDF5 looks for each under its stored path, and then beside it."""
    with _opened(path) as file:
        sources = file[SIGNAL].virtual_sources() if file[SIGNAL].is_virtual else []
    stored = dict.fromkeys(Path(source.file_name) for source in sources if source.file_name != ".")
    return [path.parent / (name.name if name.is_absolute() and not name.exists() else name) for name in stored]


def open_swec(path: Path, name: str, reading: Reading) -> Recording:
    """Open a file lazily. Its seizures become events called `sz`."""
    # HDF5 fills what a missing part holds with zeros, and says nothing.
    if missing := [part.name for part in parts_of(path) if not part.is_file()]:
        raise InputError(f"{path}: joins parts that are not beside it: {listed(missing)}")
    with _opened(path) as file:
        shape, kind = file[SIGNAL].shape, file[SIGNAL].dtype.kind
        stated = file.attrs.get("sampling_rate", file[SIGNAL].attrs.get("sampling_rate"))
        sfreq = reading.sfreq if stated is None else float(np.ravel(stated)[0])
        events = _seizures(file[SEIZURES], path) if SEIZURES in file else None
    if len(shape) != 2 or kind not in "iuf" or not 0 < shape[0] <= min(MOST_CHANNELS, shape[1]):
        raise InputError(f"{path}: {SIGNAL} has the shape {shape}, and must be numbers as (channels, samples)")
    if not sfreq:
        raise InputError(f"{path}: has no attribute sampling_rate; pass --sfreq")
    names = renamed(name, [str(number + 1) for number in range(shape[0])], reading)
    recording = from_array(_Signal(path.absolute(), shape), sfreq, names, name, reading.unit, events=events)
    patient = re.match(r"ID\d+(?=_)", path.name)
    return replace(recording, origin=Origin(subject=patient[0] if patient else ""))


def _seizures(table: Any, path: Path) -> Events:
    """Read a table of onsets and offsets, or a group with an array of each."""
    grouped = isinstance(table, h5py.Group)
    if not (grouped or table.size):
        return Events.of()
    fields, parts = (set(table), table.values()) if grouped else (set(table.dtype.names or ()), [table])
    if not {"onsets", "offsets"} <= fields or max(getattr(part, "size", 0) for part in parts) > MOST_SEIZURES:
        raise InputError(f"{path}: {SEIZURES} must be a table with the fields onsets and offsets")
    onsets, offsets = (np.asarray(table[field], np.float64).ravel() for field in ("onsets", "offsets"))
    if onsets.shape != offsets.shape or not (np.isfinite(offsets - onsets) & (offsets >= onsets)).all():
        raise InputError(f"{path}: in {SEIZURES}, a seizure ends before it starts, or has no time")
    return Events.of(onsets, offsets - onsets, "sz")
