"""From a path, a data set or arrays to `Samples`: find the recordings, name their classes, and encode them."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, natural
from heptad.snn.data import framing, speech
from heptad.snn.data.arrays import list_stack
from heptad.snn.data.datasets import list_dataset
from heptad.snn.data.encoding import DEFAULT_DT, KINDS, Encoding
from heptad.snn.data.folders import list_path
from heptad.snn.data.layout import SPLITS
from heptad.snn.data.recordings import Entry, Events, Frames, Listing, Options, Recording, label_name, label_names, some
from heptad.snn.data.samples import Samples
from heptad.snn.data.sequences import frame_sequences
from heptad.snn.data.stills import frame_stills
from heptad.snn.data.stores import Store


class MissingPartError(InputError):
    """The source has no part of the name that was asked for."""


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_samples` and `read_splits`."""

    encoding: Encoding | None
    classes: Sequence[str] | None
    dt: float | None
    steps: int | None
    size: int | Sequence[int] | None
    labels: PathLike | None
    time_unit: float | None
    still: bool | None
    trim: bool | None
    sensor: int | Sequence[int] | None
    labelled: bool


def read_samples(source: Any, *, split: str | None = None, **keywords: Unpack[ReadOptions]) -> Samples:
    """Read a file, a folder, an archive, or a Tonic or torch data set.

    split: read only "train", "validation" or "test". By default all the parts are read as one.
    encoding, classes: a model's. The data is converted to the former, and labels are matched by name to the latter.
    dt: seconds per step, by default 0.01.
    steps: cut or pad every recording to this many. By default each keeps its length.
    size: pixels per side, or (height, width), or a number of channels, to downsample to.
    labels: a file of labels; "name" for what precedes the first _ of each file's name; or "first" or "last" for the
        column of a CSV of pixels.
    time_unit: seconds per tick, for event files that do not state it.
    still: whether plain arrays are images or sequences of frames. By default their shape decides.
    trim: remove a sound's offset, and the steady background around it.
    sensor: the pixels per side, (height, width) or channels of the sensor, for event files that do not state them.
    labelled: False ignores all labels.
    """
    options = _options(keywords)
    with ExitStack() as stack:
        listing = _list(source, options, stack)
        parts = _parts(listing)
        if split is not None and split not in parts:
            raise MissingPartError(f"{_shown(source)}: has no part {split!r}, only {', '.join(parts)}")
        if split is None and len(parts) > 1:
            options.note(f"The parts {', '.join(parts)} were read as one.")
        entries = parts[split] if split else listing.entries
        return _encode(entries, entries, listing, options)


def read_splits(source: Any, *, test: bool = True, **keywords: Unpack[ReadOptions]) -> dict[str, Samples]:
    """Read the parts "train", "validation" and "test" that a source has, with the options of `read_samples`.

    A source with one part is all "train". Each part gets the encoding and the classes of the first. With
    `test=False`, a test part beside others is left unread.
    """
    options = _options(keywords)
    splits = {}
    with ExitStack() as stack:
        listing = _list(source, options, stack)
        parts = _parts(listing)
        if len(parts) == 1 and "train" not in parts:
            options.note(f"The only part is named {next(iter(parts))}, so the data counts as not split.")
            parts = {"train": listing.entries}
        if not test:
            parts.pop("test", None)
        everything = [entry for entries in parts.values() for entry in entries]
        for name, entries in parts.items():
            part = splits[name] = _encode(entries, everything, listing, replace(options, notes=[*options.notes]))
            options = replace(options, encoding=part.encoding, classes=part.classes or None)
    return splits


def from_arrays(
    x: Any,
    labels: Any = None,
    *,
    still: bool | None = None,
    dt: float | None = None,
    classes: Sequence[str] | None = None,
    encoding: Encoding | None = None,
) -> Samples:
    """Return samples from frames (N, T, *shape) or images (N, [C,] H, W). Labels are names, or index `classes`."""
    options = _options({"still": still, "dt": dt, "classes": classes, "encoding": encoding})
    values, names = np.asarray(x), None
    if labels is not None and values.ndim:
        names = label_names(labels, len(values), "labels")
        if options.classes and not set(names) <= set(options.classes):
            names = label_names(labels, len(values), "labels", options.classes)
    entries = list_stack(values, names, "x", "x", options)
    if not entries:
        raise InputError("x: holds no samples")
    return _encode(entries, entries, Listing(entries), options)


def _options(keywords: ReadOptions) -> Options:
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    for name in ("dt", "steps", "time_unit"):
        if not 0 < given.get(name, 1) < math.inf:
            raise InputError(f"{name} must be a positive number, not {given[name]}")
    for name in {"size", "sensor"} & set(given):
        given[name] = tuple(int(n) for n in np.ravel(given[name]))
        if len(given[name]) not in (1, 2) or min(given[name]) < 1:
            raise InputError(f"{name} must be one or two positive numbers, not {given[name]}")
    if "classes" in given:
        given["classes"] = tuple(map(label_name, given["classes"])) or None
    if "labels" in given:
        given["labels"] = os.fspath(given["labels"])
    options = Options(**given)
    if options.encoding and not options.encoding.still:
        for name in ("dt", "steps", "trim"):
            if name in given and given[name] != (fixed := getattr(options.encoding, name)):
                raise InputError(f"{name} is {given[name]}, but the encoding fixes it at {fixed}")
    return options


def _shown(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__


def _list(source: Any, options: Options, stack: ExitStack) -> Listing:
    if isinstance(source, str | os.PathLike):
        listing = list_path(Path(source), options, stack)
    else:
        listing = list_dataset(source, options)
    if not listing.entries:
        raise InputError(f"{_shown(source)}: holds no samples")
    if options.sensor:
        listing.entries = [replace(e, load=partial(_on_sensor, e.load, options.sensor)) for e in listing.entries]
    return listing


def _on_sensor(load: Callable[[], Recording], sides: tuple[int, ...]) -> Recording:
    recording = load()
    if not isinstance(recording, Events):
        return recording
    return replace(recording, sensor=(2, sides[0], sides[-1]) if len(recording.address) == 3 else sides[:1])


def _parts(listing: Listing) -> dict[str, list[Entry]]:
    parts = {name: [entry for entry in listing.entries if (entry.split or "train") == name] for name in SPLITS}
    return {name: entries for name, entries in parts.items() if entries}


def _labels(entries: list[Entry], listing: Listing, options: Options) -> tuple[tuple[str, ...], list[int] | None]:
    names = {entry.label for entry in entries if entry.label is not None}
    if not (options.labelled and names):
        return options.classes or (), None
    stated = listing.classes if names <= set(listing.classes) else ()
    classes = options.classes or stated or tuple(sorted(names, key=natural))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    for entry in entries:
        if entry.label is None:
            raise InputError(f"{entry.place}: has no label, though other samples have; pass the labelled ones alone")
        if entry.label not in numbers:
            raise InputError(f"{entry.place}: its class {entry.label!r} is not among the known: {some(classes, 12)}")
    return classes, [numbers[entry.label] for entry in entries]


def _encode(entries: list[Entry], everything: list[Entry], listing: Listing, options: Options) -> Samples:
    """Encode one part. A sensor that the files do not state is chosen to fit `everything`."""
    classes, labels = _labels(entries, listing, options)
    first, encoding = entries[0].load(), options.encoding
    # Frames that were made elsewhere can stand in for events or audio, if their shape is right.
    if encoding and first.kind != encoding.kind and (first.kind != "frames" or encoding.still):
        kinds = f"{KINDS[first.kind]}, not {KINDS[encoding.kind]}"
        raise InputError(f"{entries[0].place}: holds {kinds}; pass the kind of data that the model trains on")
    store: Store
    if first.kind == "images":
        encoding, store = frame_stills(entries, encoding, options)
        lengths = np.ones(len(entries), np.int64)
    else:
        if first.kind == "events":
            encoding = encoding or framing.choose_encoding(everything, options)
            store = framing.frame_events(entries, encoding, options)
        else:
            if encoding is None and isinstance(first, Frames):
                sensor = first.values.shape[1:]
                encoding = Encoding("frames", framing.shrunk(sensor, options.size), options.dt, options.steps, sensor)
            bands = framing.shrunk((speech.BANDS,), options.size)
            encoding = encoding or Encoding("audio", bands, options.dt or DEFAULT_DT, options.steps, trim=options.trim)
            store = frame_sequences(entries, encoding, options)
        lengths = np.maximum(store.lengths, encoding.steps or 1)
    numbers = None if labels is None else np.array(labels, np.int64)
    names = [entry.name for entry in entries]
    return Samples(encoding, names, numbers, classes, lengths, options.notes, store, np.arange(len(entries)))
