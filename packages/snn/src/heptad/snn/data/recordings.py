"""What readers give: recordings as they are in their files, and lists of where to find them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.snn.data.encoding import Encoding, Kind

Array = NDArray[Any]


@dataclass(frozen=True)
class Events:
    """Times, and the address of each event along each axis of a frame: (p, y, x) or (channel,)."""

    kind: ClassVar[Kind] = "events"
    t: Array
    address: tuple[Array, ...]
    tick: float | None  # seconds per unit of t, if the format states it
    sensor: tuple[int, ...] | None = None
    origin: float | None = None  # the t at which frames start; None leaves it to the first event's time


@dataclass(frozen=True)
class Sound:
    """A waveform (samples,) at `rate` Hz."""

    kind: ClassVar[Kind] = "audio"
    wave: Array
    rate: int


@dataclass(frozen=True)
class Picture:
    """Pixels (C, H, W), or a vector: uint8 where white is 255, or float32 where it is 1, unless they are `raw`."""

    kind: ClassVar[Kind] = "images"
    pixels: Array
    raw: bool = False  # from an array that does not say what white is


@dataclass(frozen=True)
class Frames:
    """Values (T, ...) that are on a time grid already."""

    kind: ClassVar[Kind] = "frames"
    values: Array


Recording = Events | Sound | Picture | Frames


@dataclass(frozen=True, slots=True)
class Entry:
    """One sample that has been found but not yet read."""

    name: str
    place: str  # what an error calls it
    load: Callable[[], Recording]
    label: str | None = None
    split: str | None = None


@dataclass
class Listing:
    """The samples of a source. `classes` is their order, if the source states one."""

    entries: list[Entry] = field(default_factory=list)
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    """The caller's wishes, as `read_samples` describes them, and the notes that readers leave for the user."""

    encoding: Encoding | None = None
    classes: tuple[str, ...] | None = None
    dt: float | None = None
    steps: int | None = None
    size: tuple[int, ...] | None = None
    labels: str | None = None
    time_unit: float | None = None
    still: bool | None = None
    trim: bool = False
    sensor: tuple[int, ...] | None = None
    labelled: bool = True
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        if text not in self.notes:
            self.notes.append(text)


def some(names: Sequence[str], most: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def label_name(value: Any) -> str:
    """Return a label as the name of its class, so that 7, 7.0 and b"7" are one class."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def label_names(values: Any, count: int, place: str, classes: Sequence[str] = ()) -> list[str]:
    """Return the class of each of `count` samples, from names, numbers or one-hot rows. Numbers index `classes`."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise InputError(f"{place}: needs one label for each of {count:,} samples, but they have shape {labels.shape}")
    if labels.dtype.kind == "f" and not (whole := np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise InputError(f"{place}: label {np.argmin(whole)} is {labels[~whole][0]}, which names no class")
    if classes and labels.dtype.kind in "iuf":
        if count and not 0 <= labels.min() <= labels.max() < len(classes):
            raise InputError(f"{place}: labels run from {labels.min()} to {labels.max()}, for {len(classes)} classes")
        return [classes[int(label)] for label in labels.tolist()]
    return [label_name(label) for label in labels.tolist()]
