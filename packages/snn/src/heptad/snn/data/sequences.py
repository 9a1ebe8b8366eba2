"""Sounds and ready-made frames, brought to an encoding and kept densely."""

import math
from collections.abc import Sequence

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data import speech
from heptad.snn.data.encoding import DEFAULT_DT, KINDS, MOST_STEPS, Encoding
from heptad.snn.data.recordings import Array, Entry, Frames, Options, Sound, some
from heptad.snn.data.stores import Column, Dense, check_room, count_type

_MOST_SECONDS = 7200


def frame_sequences(entries: Sequence[Entry], encoding: Encoding, options: Options) -> Dense:
    """Read recordings one at a time, and keep their frames end to end."""
    width = math.prod(encoding.shape)
    frames = Column(np.uint8)
    frames.add(np.zeros(width, np.uint8))
    lengths, silent, cut, lost = [], [], 0, 0
    for entry in entries:
        recording = entry.load()
        if isinstance(recording, Sound) and encoding.kind == "audio":
            values, whole = _spikes(recording, entry.place, encoding, options)
            if not values.any():
                silent.append(entry.name)
        elif isinstance(recording, Frames):
            values, whole = _fitted(recording.values[: encoding.steps], entry.place, encoding), len(recording.values)
        else:
            raise InputError(f"{entry.place}: holds {KINDS[recording.kind]}, not {KINDS[encoding.kind]}")
        if whole > len(values):
            cut, lost = cut + 1, lost + whole - len(values)
        check_room(len(frames.buffer) + values.nbytes, entry.place)
        frames.add(values)
        lengths.append(len(values))
    if cut:
        options.note(
            f"Cut {cut:,} of {len(entries):,} recordings at {encoding.steps} steps, which leaves out {lost:,} steps."
        )
    if silent:
        options.note(f"Only silence in {some(silent)}.")
    length = np.array(lengths, np.int64)
    return Dense(frames.array().reshape(-1, width), 1 + length.cumsum() - length, length)


def _spikes(sound: Sound, place: str, encoding: Encoding, options: Options) -> tuple[Array, int]:
    """Return a sound's spikes, and how many steps it would have had uncut."""
    wave, dt = sound.wave, encoding.dt or DEFAULT_DT
    if not np.isfinite(wave).all():
        raise InputError(f"{place}: sample {np.argmin(np.isfinite(wave))} is not a number")
    whole = max(1, math.ceil(len(wave) / sound.rate / dt - 1e-9))
    steps = encoding.steps or whole
    if steps > MOST_STEPS or max(steps * dt, len(wave) / sound.rate) > _MOST_SECONDS:
        raise InputError(
            f"{place}: {steps:,} steps of {dt:g} s are past the limit of {MOST_STEPS:,} steps or {_MOST_SECONDS} s; "
            "check --dt, which is in seconds, or cut the recording"
        )
    if sound.rate != encoding.rate and len(wave):
        import soxr

        options.note(f"Audio at {sound.rate:,} Hz was resampled to {encoding.rate:,} Hz.")
        wave = soxr.resample(wave, sound.rate, encoding.rate)
    settings = {"window": encoding.window, "range_db": encoding.range_db}
    if encoding.trim:
        wave = speech.trimmed(wave, encoding.rate)
        whole = max(1, math.ceil(len(wave) / encoding.rate / dt - 1e-9))
        steps = encoding.steps or whole
    return speech.spikes(wave, rate=encoding.rate, dt=dt, steps=steps, bands=encoding.shape[0], **settings), whole


def _fitted(values: Array, place: str, encoding: Encoding) -> Array:
    """Return frames in the encoding's shape, and in the smallest type that loses nothing."""
    shape = values.shape[1:]
    if values.dtype.kind == "f" and not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise InputError(f"{place}: holds a value that is not a finite number")
    if shape == encoding.sensor != encoding.shape:
        for axis, (have, want) in enumerate(zip(shape, encoding.shape, strict=True), start=1):
            starts = -(-np.arange(want) * have // want)
            values = np.add.reduceat(values, starts, axis, np.float64 if values.dtype.kind == "f" else np.int64)
    elif [n for n in shape if n > 1] != [n for n in encoding.shape if n > 1]:
        raise InputError(f"{place}: has frames of {shape}, where {encoding.sensor or encoding.shape} is expected")
    if values.dtype.kind == "f" and (values != np.floor(values)).any():
        return values.astype(np.float32, copy=False)
    return values.astype(count_type(values.min(initial=0).item(), values.max(initial=0).item()), copy=False)
