"""What an array in memory stands for: events, an image, frames, or a stack of those."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Array, Entry, Events, Frames, Options, Picture, Recording

TIMES = {"t_us": 1e-6, "t_ms": 1e-3, "t_s": 1.0, "t_ns": 1e-9} | dict.fromkeys(
    ("t", "ts", "time", "times", "timestamp", "timestamps")
)
_CHANNELS = ("x", "channel", "channels", "unit", "units", "address", "addr")
_POLARITIES = ("p", "pol", "polarity", "on")


def fields(events: Array) -> dict[str, Array]:
    """Return the columns of a structured array, by their names in lower case."""
    return {name.lower(): events[name].ravel() for name in events.dtype.names or ()}


def as_events(columns: Mapping[str, Array], place: str, sensor: tuple[int, ...] | None = None) -> Events:
    """Return events from columns t, x and perhaps y and p. `sensor` is (polarities, height, width)."""
    time, channel, polarity = (
        next((k for k in keys if k in columns), None) for keys in (TIMES, _CHANNELS, _POLARITIES)
    )
    if time is None or channel is None:
        raise InputError(f"{place}: events need the fields t and x, but it has {', '.join(columns) or 'none'}")
    t = columns[time]
    for name in (name for name in columns if name in (time, channel, polarity, "y")):
        column = columns[name]
        if column.ndim != 1 or column.shape != t.shape or column.dtype.kind not in "biuf":
            raise InputError(f"{place}: {name!r} must hold one number per event, but is {column.dtype} {column.shape}")
        if name != time and column.dtype.kind == "f" and not (np.abs(column) < 2.0**15).all():
            raise InputError(f"{place}: {name!r} holds a value that is no address")
    x = columns[channel]
    # OFF is written as 0 or as -1.
    p = (columns[polarity] > 0).view(np.uint8) if polarity else np.zeros(len(t), np.uint8)
    if sensor and sensor[0] == 1:
        p = np.zeros_like(p)
    if "y" in columns and not (sensor and sensor[1] == 1):
        return Events(t, (p, columns["y"], x), TIMES[time], sensor)
    if sensor[0] == 2 if sensor else polarity:
        return Events(t, (2 * x.astype(np.int64) + p,), TIMES[time], sensor and (2 * sensor[2],))
    return Events(t, (x,), TIMES[time], sensor and sensor[2:])


def is_still(shape: tuple[int, ...], options: Options) -> bool:
    """Tell whether one sample of this shape is an image. A guess that could well be wrong is noted."""
    if options.still is not None:
        return options.still
    if options.encoding:
        return options.encoding.still
    if options.dt or len(shape) > 3:
        return False
    if len(shape) == 3:
        still = (shape[0] in (1, 3) and shape[1] > 1) or (shape[2] in (1, 3, 4) and shape[1] > 2)
    else:
        still = len(shape) == 1 or shape[0] == shape[1]
    if len(shape) == 2 or not still:
        taken, other = ("images", "--frames") if still else ("frames, with time first", "--still")
        options.note(f"Arrays of {len(shape)} axes were taken for {taken}; pass {other} if that is wrong.")
    return still


def _check_numbers(values: Array, axes: int, place: str) -> None:
    if values.dtype.kind not in "biuf" or values.ndim < axes or 0 in values.shape[1:]:
        raise InputError(f"{place}: holds {values.dtype} of shape {values.shape}, which is neither images nor frames")


def _pixels(stack: Array, place: str, options: Options) -> Array:
    """Return images (N, C, H, W) as uint8 or float32, or vectors (N, F) as float32."""
    if stack.ndim == 2:
        side = math.isqrt(stack.shape[1])
        if side * side != stack.shape[1] or not (len(options.encoding.shape) == 3 if options.encoding else side == 28):
            return stack.astype(np.float32, copy=False)
        options.note(f"Rows of {side * side} values were taken for images of {side}×{side}.")
        stack = stack.reshape(-1, side, side)
    if stack.ndim == 3:
        stack = stack[:, None]
    elif stack.ndim == 4 and stack.shape[3] in (1, 3, 4) and stack.shape[1] not in (1, 2, 3):
        stack = stack.transpose(0, 3, 1, 2)[:, :3]
    elif stack.ndim > 4:
        raise InputError(f"{place}: a sample of shape {stack.shape[1:]} has too many axes for an image")
    return stack if stack.dtype == np.uint8 else stack.astype(np.float32, copy=False)


def _picture(pixels: Array) -> Picture:
    return Picture(pixels, raw=pixels.ndim == 3 and pixels.dtype != np.uint8)


def as_recording(values: Array, place: str, options: Options, still: bool | None = None) -> Recording:
    """Return the one recording that an array holds."""
    if values.dtype.names:
        return as_events(fields(values), place)
    _check_numbers(values, 1, place)
    if is_still(values.shape, options) if still is None else still:
        _check_numbers(values[None], 2, place)
        return _picture(_pixels(values[None], place, options)[0])
    return Frames(values if values.ndim > 1 else values[:, None])


def list_stack(
    values: Array, labels: Sequence[str] | None, name: str, place: str, options: Options, still: bool | None = None
) -> list[Entry]:
    """Return an entry for each row of images or frames."""
    _check_numbers(values, 2, place)
    kind: Callable[[Array], Recording]
    if is_still(values.shape[1:], options) if still is None else still:
        kind, values = _picture, _pixels(values, place, options)
    else:
        kind, values = Frames, values if values.ndim > 2 else values[..., None]
    return [
        Entry(f"{name}[{i}]", f"{place}[{i}]", partial(kind, row), labels[i] if labels else None)
        for i, row in enumerate(values)
    ]
