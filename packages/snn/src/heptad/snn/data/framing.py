"""Events to counts on a fixed grid: step k holds the events with k·dt ≤ t − origin < (k + 1)·dt."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.encoding import DEFAULT_DT, MOST_CELLS, MOST_STEPS, Encoding
from heptad.snn.data.recordings import Array, Entry, Events, Options, Recording, some
from heptad.snn.data.stores import Column, Sparse, check_room, count_type

# Formats that do not state their sensor are taken to come from one of these, if their events nearly fill it.
_SENSORS = [(64,), (128,), (256,), (700,)] + [
    (2, *size) for size in [(34, 34), (128, 128), (180, 240), (240, 320), (260, 346), (480, 640), (720, 1280)]
]
# A clock of unknown origin that starts later than this, in seconds, did not start with the recording.
_LATE = 1.0


@lru_cache(maxsize=8)
def _steps_per_tick(tick: float, dt: float) -> Fraction:
    return Fraction(tick / dt).limit_denominator(1 << 40)


def step_numbers(t: Array, origin: float, tick: float, dt: float) -> Array:
    """Return each event's step, up to `MOST_STEPS`. An event on an edge opens a step, though 0.29/0.01 < 29."""
    if t.dtype.kind == "f":
        # Times within rounding of an edge are on it. Float16 is too coarse for that, and is taken at its word.
        slack = 1 + (2.0**-23 if t.dtype.itemsize == 4 else 2.0**-50)
        elapsed = (t.astype(np.float64) - origin) * (tick / dt * slack)
        return np.minimum(elapsed + 1e-9, MOST_STEPS).astype(np.int64)
    ratio = _steps_per_tick(tick, dt)
    ticks = t.astype(np.int64) - int(origin)
    if int(ticks.max(initial=1)) * ratio.numerator >= 1 << 63 or ratio.numerator >= 1 << 63:
        return step_numbers(ticks.astype(np.float64), 0, tick, dt)
    return np.minimum(ticks * ratio.numerator // ratio.denominator, MOST_STEPS)


def shrunk(sensor: tuple[int, ...], size: tuple[int, ...] | None) -> tuple[int, ...]:
    """Return the shape of a frame whose channels, or rows and columns, are at most `size`."""
    if size is None:
        return sensor
    if len(sensor) < 3:
        return (*sensor[:-1], min(sensor[-1], size[-1]))
    return (*sensor[:-2], min(sensor[-2], size[0]), min(sensor[-1], size[-1]))


def choose_encoding(entries: Sequence[Entry], options: Options) -> Encoding:
    """Return an encoding for these recordings, on the sensor that the first states or else on one that fits all."""
    first = _events(entries[0], entries[0].load())
    sensor = first.sensor
    if sensor is None:
        extent = _extent(first, entries[0].place)
        for entry in entries[1:]:
            events = _events(entry, entry.load(), len(extent))
            extent = tuple(map(max, extent, events.sensor or _extent(events, entry.place)))
        sensor = _usual_sensor(extent) or extent
    dt = options.dt or DEFAULT_DT
    return Encoding("events", shrunk(sensor, options.size), dt, options.steps, sensor, options.time_unit)


def frame_events(entries: Sequence[Entry], encoding: Encoding, options: Options) -> Sparse:
    """Read recordings one at a time, and keep the count of each cell that has any events."""
    width = math.prod(encoding.shape)
    sizes, cells, counts = Column(np.int64), Column(np.uint16 if width <= 1 << 16 else np.uint32), Column(np.uint8)
    sizes.add(np.zeros(1, np.int64))
    lengths, empty, cut, lost, total = [], [], 0, 0, 0
    for entry in entries:
        events = _events(entry, entry.load(), len(encoding.shape))
        step, cell = _steps(events, entry.place, encoding, options), _cells(events, entry.place, encoding, options)
        total += len(step)
        if not len(step):
            empty.append(entry.name)
        last = int(step.max(initial=0))
        if encoding.steps and last >= encoding.steps:
            kept = step < encoding.steps
            step, cell, last = step[kept], cell[kept], encoding.steps - 1
            cut, lost = cut + 1, lost + len(kept) - len(step)
        elif last >= MOST_STEPS:
            raise InputError(
                f"{entry.place}: lasts over {MOST_STEPS:,} steps of {encoding.dt:g} s; pass a larger --dt, "
                "--steps to cut it, or the right --time-unit"
            )
        keys, count = np.unique(step * width + cell, return_counts=True)
        check_room(len(sizes.buffer) + len(cells.buffer) + len(counts.buffer) + 8 * (last + len(keys)), entry.place)
        sizes.add(np.diff(np.searchsorted(keys, np.arange(last + 2) * width)))
        cells.add((keys % width).astype(cells.dtype))
        counts.add(count.astype(count_type(0, count.max(initial=0))))
        lengths.append(last + 1)
    if cut:
        options.note(
            f"Cut {cut:,} of {len(entries):,} recordings at {encoding.steps} steps, "
            f"which leaves out {lost:,} of {total:,} events."
        )
    if empty:
        options.note(f"No events in {some(empty)}.")
    length = np.array(lengths, np.int64)
    return Sparse(sizes.array().cumsum(), cells.array(), counts.array(), length.cumsum() - length, length, width)


def _events(entry: Entry, recording: Recording, axes: int | None = None) -> Events:
    if not isinstance(recording, Events):
        raise InputError(f"{entry.place}: holds {recording.kind}, where events are expected")
    if axes not in (None, len(recording.address)):
        has, needed = ("pixels", "channels") if axes == 1 else ("channels", "pixels")
        raise InputError(
            f"{entry.place}: has events from {has}, where events from {needed} are expected; "
            "pass files from one kind of sensor"
        )
    return recording


def _extent(events: Events, place: str) -> tuple[int, ...]:
    if any(axis.dtype.kind != "u" and axis.min(initial=0) < 0 for axis in events.address):
        raise InputError(f"{place}: has an event with a negative address")
    extent = tuple(int(axis.max(initial=0)) + 1 for axis in events.address)
    if math.prod(extent) > MOST_CELLS:
        raise InputError(f"{place}: its addresses span {extent}, which is past the limit of {MOST_CELLS:,} cells")
    return (max(2, extent[0]), *extent[1:]) if len(extent) == 3 and events.sensor is None else extent


def _usual_sensor(extent: tuple[int, ...]) -> tuple[int, ...] | None:
    for sensor in _SENSORS:
        if len(sensor) == len(extent) and all(0.75 * n < e <= n for e, n in zip(extent, sensor, strict=True)):
            return sensor
    return None


def _cells(events: Events, place: str, encoding: Encoding, options: Options) -> Array:
    """Return each event's place in a flattened frame."""
    extent, expected = _extent(events, place), encoding.sensor or encoding.shape
    sensor = events.sensor or expected
    if any(e > n for e, n in zip(extent, sensor, strict=True)):
        other = None if events.sensor else _usual_sensor(extent)
        if other is None:
            raise InputError(f"{place}: its addresses span {extent}, outside a sensor of {sensor}; pass --sensor")
        sensor = other
    elif events.sensor is None and extent == _usual_sensor(extent) != expected and len(extent) == 3:
        options.note(f"Some events span only {extent} of a sensor of {expected}; are they from a smaller camera?")
    if sensor != expected:
        options.note(f"Events from a sensor of {sensor} were rescaled to frames of {encoding.shape}.")
    cell = np.zeros(len(events.t), np.int64)
    for axis, have, want in zip(events.address, sensor, encoding.shape, strict=True):
        cell *= want
        cell += axis.astype(np.int64) if have == want else axis.astype(np.int64) * want // have
    return cell


def _steps(events: Events, place: str, encoding: Encoding, options: Options) -> Array:
    t, origin = events.t, events.origin
    if not len(t):
        return np.zeros(0, np.int64)
    if t.dtype.kind == "f" and not np.isfinite(t).all():
        raise InputError(f"{place}: the time of event {np.argmin(np.isfinite(t))} is not a number")
    tick = events.tick or options.time_unit or encoding.time_unit
    if tick is None:
        tick, unit = (1.0, "seconds") if t.dtype.kind == "f" else (1e-6, "microseconds")
        options.note(f"The files state no unit of time, so {unit} were assumed; pass --time-unit if that is wrong.")
    first = t.min().item()
    if origin is None:
        origin = 0 if 0 <= first * tick < _LATE else first
    if first < origin:
        raise InputError(f"{place}: has an event at the time {first}, before the recording starts")
    if origin == first != 0:
        options.note("Where the clock does not start with the recording, frames start at its first event.")
    return step_numbers(t, origin, tick, encoding.dt or DEFAULT_DT)
