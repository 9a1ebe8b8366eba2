""".npy and .npz files, with one recording or with many. Nothing is unpickled."""

import io
import math
import re
import tokenize
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.npy import read_header
from heptad.snn.data.arrays import TIMES, as_events, as_recording, list_stack
from heptad.snn.data.layout import split_within
from heptad.snn.data.recordings import Array, Entry, Listing, Options, Recording, label_name, label_names
from heptad.snn.data.tree import DAMAGE, File

MOST_BYTES = 1 << 32
_VALUES = ("frames", "spikes", "images", "image", "x", "data", "inputs", "features", "events", "arr_0", "")
_LABELS = ("labels", "label", "y", "targets", "target", "arr_1")
_STILL = {"frames": False, "spikes": False, "images": True, "image": True}


def load(file: File) -> dict[str, Array]:
    """Return a file's arrays by their names in lower case. That of a .npy file has the name ""."""
    content = file.read(MOST_BYTES)
    try:
        if not content.startswith(b"PK"):
            return {"": _array(io.BytesIO(content), len(content), file.place)}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            items = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            if sum(item.file_size for item in items) > MOST_BYTES:
                raise InputError(f"{file.place}: holds more than the limit of {MOST_BYTES:,} bytes")
            return {i.filename[:-4].lower(): _array(archive.open(i), i.file_size, file.place) for i in items}
    except InputError:
        raise
    except (*DAMAGE, tokenize.TokenError, SyntaxError, TypeError) as error:
        raise InputError(f"{file.place}: is not a NumPy file, or is damaged ({error})") from None


def _array(stream: IO[bytes], size: int, place: str) -> Array:
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{place}: holds pickled objects, which could run code; save plain arrays of numbers")
    if math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"{place}: is too short for its array of shape {shape}")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _first(arrays: Mapping[str, Array], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in arrays), None)


def _has_events(arrays: Mapping[str, Array]) -> bool:
    return (
        not TIMES.keys().isdisjoint(arrays) and ("x" not in arrays or arrays["x"].ndim == 1) and "frames" not in arrays
    )


def _values_key(arrays: Mapping[str, Array], place: str) -> str:
    key = next(iter(arrays)) if len(arrays) == 1 else _first(arrays, _VALUES)
    if key is None:
        raise InputError(
            f"{place}: needs an array named frames, images or x, or events as t, x, y and p, "
            f"but has {', '.join(arrays) or 'none'}"
        )
    return key


def _still(key: str, options: Options) -> bool | None:
    return _STILL.get(key) if options.still is None else options.still


def read_one(file: File, options: Options) -> Recording:
    """Return the recording of a file that holds one."""
    arrays = load(file)
    if _has_events(arrays):
        return as_events(arrays, file.place)
    key = _values_key(arrays, file.place)
    values = arrays[key]
    if values.ndim == 2 and values.shape[1] == 4 and values.size and options.still is None and not options.encoding:
        rising = (np.diff(values.astype(np.float64), axis=0) >= 0).all(axis=0) & (values[-1] > values[0])
        if len(values) > 16 and rising.any():
            raise InputError(
                f"{file.place}: looks like events in four unnamed columns; save them as t, x, y and p in a .npz, "
                "or pass --frames"
            )
    return as_recording(values, file.place, options, _still(key, options))


def holds_one(file: File, options: Options) -> bool:
    """Tell a recording from a collection, for a file whose folder does not say."""
    arrays = load(file)
    if _has_events(arrays):
        return _first(arrays, ("offset", "offsets")) is None
    key = next(iter(arrays)) if len(arrays) == 1 else _first(arrays, _VALUES)
    if key is None or arrays[key].dtype.names:
        return key is not None
    if (encoding := options.encoding) is None or _first(arrays, _LABELS):
        return False
    shape = arrays[key].shape
    if encoding.still:
        return shape in (encoding.shape, encoding.shape[1:], (*encoding.shape[1:], encoding.shape[0]))
    return len(shape) == len(encoding.shape) + 1


def list_arrays(file: File, labels: Array | None, options: Options) -> Listing:
    """List a collection. `labels` come from another file, and replace any in this one."""
    arrays = load(file)
    key = _first(arrays, ("classes", "class_names", "label_names"))
    classes = tuple(map(label_name, arrays[key].ravel())) if key else ()
    groups: dict[str | None, dict[str, Array]] = {}
    for name, values in arrays.items():
        split = split_within(name)
        role = "_".join(word for word in re.split(r"[\W_]+", name) if not split_within(word)) if split else name
        groups.setdefault(split, {})[role] = values
    if len(groups) > 1 and _first(groups.get(None, {}), _VALUES) is None:
        groups.pop(None, None)
    entries = []
    for split, group in (groups or {None: {}}).items():
        name, place = (f"{text}:{split}" if split else text for text in (file.name, file.place))
        events = _has_events(group)
        key = _first(group, tuple(key for key in _LABELS if key != "y" or not events))
        found = _list_events(group, name, place) if events else _list_values(group, name, place, options)
        stated = labels if labels is not None else group[key] if key else None
        source = place if labels is None else f"{options.labels or 'the labels'} for {place}"
        names = label_names(stated, len(found), source, classes) if stated is not None and options.labelled else None
        entries += [replace(entry, label=names[i] if names else None, split=split) for i, entry in enumerate(found)]
    return Listing(entries, classes)


def _list_values(arrays: Mapping[str, Array], name: str, place: str, options: Options) -> list[Entry]:
    key = _values_key(arrays, place)
    return list_stack(arrays[key], None, name, place, options, _still(key, options))


def _list_events(arrays: Mapping[str, Array], name: str, place: str) -> list[Entry]:
    events = as_events(arrays, place)
    offsets = arrays.get("offset", arrays.get("offsets", np.zeros(0)))
    edges = offsets.tolist() if offsets.ndim == 1 and offsets.dtype.kind in "iu" else []
    if not edges or edges[0] != 0 or edges[-1] != len(events.t) or edges != sorted(edges):
        raise InputError(f"{place}: 'offset' must rise from 0 to the number of events, {len(events.t):,}")
    parts = ((events.t[a:b], tuple(axis[a:b] for axis in events.address)) for a, b in pairwise(edges))
    return [
        Entry(f"{name}[{i}]", f"{place}[{i}]", partial(replace, events, t=t, address=address))
        for i, (t, address) in enumerate(parts)
    ]
