"""Tonic and torch data sets, known by how they behave, so that neither library is imported."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.arrays import as_events, as_recording, fields
from heptad.snn.data.media import from_pillow
from heptad.snn.data.recordings import Entry, Listing, Options, Recording, Sound, label_name, label_names
from heptad.snn.data.tree import MOST_FILES


def list_dataset(dataset: Any, options: Options) -> Listing:
    """List anything whose items are (recording, label), (waveform, rate, label, ...) or a recording alone."""
    name = type(dataset).__name__
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")) or isinstance(dataset, dict | bytes):
        raise InputError(f"{name}: is neither a path nor a data set with a length and numbered items")
    if len(dataset) > MOST_FILES:
        raise InputError(f"{name}: holds more than the limit of {MOST_FILES:,} samples")
    # MNIST and N-MNIST call their classes "0 - zero", where their files say 0.
    stated = _inherited(dataset, "classes")
    classes = tuple(re.sub(r"^(\d+) - \w+$", r"\1", label_name(c)) for c in (() if stated is None else stated))
    size = _inherited(dataset, "sensor_size")
    sensor = tuple(int(n) for n in size[::-1]) if isinstance(size, tuple | list) and len(size) == 3 else None
    entries = []
    for i in range(len(dataset)):
        place = f"{name}[{i}]"
        label = _label(dataset[i], place, classes) if options.labelled else None
        entries.append(Entry(place, place, partial(_load, dataset, i, place, sensor, options), label))
    return Listing(entries, classes)


def _inherited(dataset: Any, name: str) -> Any:
    """Return an attribute of a data set, or of the one that it wraps, as a Subset or a cache does."""
    for _ in range(8):
        if (value := getattr(dataset, name, None)) is not None:
            return value
        dataset = getattr(dataset, "dataset", None)
    return None


def _is_audio(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) > 2 and isinstance(item[1], int) and item[1] >= 4000


def _label(item: Any, place: str, classes: tuple[str, ...]) -> str | None:
    label = item[2 if _is_audio(item) else 1] if isinstance(item, tuple | list) and len(item) > 1 else None
    if label is None:
        return None
    values = _array(label, place)[None]
    # Some of Tonic's sets list their classes but number them otherwise.
    known = values.size > 1 or (values.dtype.kind in "iu" and 0 <= values.item() < len(classes))
    return label_names(values, 1, place, classes if known else ())[0]


def _array(value: Any, place: str) -> Any:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: gives a {type(value).__name__} that is no array ({error})") from None


def _load(dataset: Any, index: int, place: str, sensor: tuple[int, ...] | None, options: Options) -> Recording:
    item = dataset[index]
    value = item[0] if isinstance(item, tuple | list) else item
    if hasattr(value, "getexif"):
        return from_pillow(value)
    values = _array(value, place)
    if _is_audio(item):
        return Sound(np.atleast_2d(values).mean(axis=0, dtype=np.float32), item[1])
    if values.dtype.names:
        events = as_events(fields(values), place, sensor)
        # A stated sensor is the mark of Tonic, whose times are microseconds even as floats.
        return replace(events, tick=events.tick or options.time_unit or 1e-6) if sensor else events
    return as_recording(values, place, options, still=False if sensor and options.still is None else None)
