"""The HDF5 layout of the Spiking Heidelberg Digits and Spiking Speech Commands."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Entry, Events, Listing, Options, label_name, label_names
from heptad.snn.data.tree import MOST_FILES, File

MOST_PACKED_BYTES = 1 << 33
_DAMAGE = (OSError, KeyError, ValueError, RuntimeError, TypeError)
_MOST_ROW = 1 << 28


def list_hdf5(file: File, options: Options, stack: ExitStack) -> Listing:
    """List spikes/times in seconds and spikes/units, with labels and the names in extra/keys if it has them."""
    import h5py

    path = file.on_disk(MOST_PACKED_BYTES, stack)
    try:
        root = stack.enter_context(h5py.File(path, "r"))
        times, units, labels, keys = map(root.get, ("spikes/times", "spikes/units", "labels", "extra/keys"))
        if not all(isinstance(column, h5py.Dataset) and column.ndim in (1, 2) for column in (times, units)):
            raise InputError(f"{file.place}: needs spikes/times and spikes/units, as SHD has, but has {list(root)}")
        if times.shape != units.shape:
            raise InputError(f"{file.place}: has times of shape {times.shape}, but units of shape {units.shape}")
        sizes = [len(times), *(column.size for column in (labels, keys) if isinstance(column, h5py.Dataset))]
        if max(sizes) > MOST_FILES or max(times.shape) > _MOST_ROW:
            raise InputError(f"{file.place}: is past the limit of {MOST_FILES:,} recordings of {_MOST_ROW:,} events")
        classes = () if keys is None else tuple(map(label_name, np.ravel(keys[()])))
        wanted = labels is not None and options.labelled
        names = label_names(labels[()], len(times), file.place, classes) if wanted else None
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{file.place}: is not an HDF5 file, or is damaged ({error})") from None
    entries = []
    for i in range(len(times)):
        place = f"{file.place}[{i}]"
        load = partial(_row, times, units, i, place)
        entries.append(Entry(f"{file.name}[{i}]", place, load, names[i] if names else None))
    return Listing(entries, classes)


def _row(times: Any, units: Any, row: int, place: str) -> Events:
    try:
        t, unit = np.asarray(times[row]), np.asarray(units[row])
    except _DAMAGE as error:
        raise InputError(f"{place}: is damaged ({error})") from None
    if t.ndim != 1 or t.shape != unit.shape or t.dtype.kind not in "iuf" or unit.dtype.kind not in "iuf":
        raise InputError(f"{place}: needs a time and a unit per spike, but has {t.size:,} and {unit.size:,}")
    if not np.isfinite(unit).all():
        raise InputError(f"{place}: has a unit that is not a number")
    return Events(t, (unit,), 1.0 if t.dtype.kind == "f" else None, origin=0)
