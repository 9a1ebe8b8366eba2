"""The ways in which people lay out recordings and trials as arrays."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import Montage
from ..preparation import Reading
from ..trials import TEST, TRAIN, VALIDATION, Trials
from ..wording import as_text, listed
from .arrays import Variables, as_array, load, plain_key
from .axes import channel_axis, spelt, stated_order, trial_order
from .events import Events, from_codes, from_runs
from .formats import Counting, suffix
from .raws import MOST_CHANNELS, from_array, unit_name
from .recording import Opened, Origin, Precut, Recording
from .stated import named_labels, one_each, stated_rate, stated_scale, stated_unit
from .table import split_codes
from .units import guess_gain, size_notes, typical_deviation

_PARTS = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}


def open_arrays(path: Path, name: str, reading: Reading, counting: Counting) -> Iterator[Opened]:
    """Open a .npz, .npy or .mat file."""
    values, matlab = load(path), suffix(path) == ".mat"
    for key, cells in values.items():
        # The BNCI Horizon sets hold a structure for each run.
        if isinstance(cells, list) and cells and all(isinstance(cell, Mapping) and "X" in cell for cell in cells):
            shared = {other: value for other, value in values.items() if other != key}
            for number, cell in enumerate(cells, 1):
                part = _open(Variables(shared | cell, f"{name}[{number}]", matlab, counting), reading)
                yield replace(part, origin=replace(part.origin, run=part.file)) if isinstance(part, Recording) else part
            return
    variables = Variables(_joined_parts(values, name), name, matlab, counting)
    numbered = {int(found[2]): key for key in values if (found := re.fullmatch(r"(signal|eeg)_([0-9]{1,6})", key))}
    if numbered and not any(variables.candidates("signals")):
        yield from _numbered(variables, dict(sorted(numbered.items())), reading)
    else:
        yield _open(variables, reading)


def _joined_parts(values: dict[str, Any], file: str) -> dict[str, Any]:
    """Turn X_train, y_train, X_test and the like into X, y and split."""
    arrays = {plain_key(key): array for key, value in values.items() if (array := as_array(value)) is not None}
    signals = {part: arrays[key] for part in _PARTS for key in (f"x{part}", f"{part}x", f"{part}data") if key in arrays}
    if not signals or "x" in arrays:
        return values
    labels = {
        part: arrays[key] for part in signals for key in (f"y{part}", f"{part}y", f"{part}labels") if key in arrays
    }
    first = next(iter(signals))
    fitting = [
        axis
        for axis in range(signals[first].ndim)
        if all(signals[part].shape[axis : axis + 1] == (max(y.shape, default=1),) for part, y in labels.items())
    ]
    try:
        axis = fitting[0]
        counts = {part: array.shape[axis] for part, array in signals.items()}
        joined = np.concatenate(list(signals.values()), axis)
    except (IndexError, ValueError):
        shapes = listed(f"{part} {array.shape}" for part, array in signals.items())
        raise InputError(f"{file}: the parts {shapes} do not fit each other or their labels") from None
    y = np.concatenate([as_text(one_each(labels[part])) if part in labels else [""] * counts[part] for part in signals])
    return values | {"X": joined, "y": y, "split": np.repeat([_PARTS[part] for part in counts], list(counts.values()))}


def _signals(variables: Variables) -> tuple[NDArray[Any], str]:
    """Return the variable with a usual name, or else the only large one."""
    arrays = {name: as_array(value) for name, value in variables.values.items()}
    numeric = {name: array for name, array in arrays.items() if array is not None and array.dtype.kind in "iuf"}
    largest = max((array.size for array in numeric.values()), default=0)
    named = [name for name in variables.candidates("signals") if name in numeric and numeric[name].size > largest / 10]
    large = [name for name, array in numeric.items() if array.size > largest / 2 and array.size > 15]
    if not named and len(large) != 1:
        variables.get("signals")
        raise InputError(
            f"{variables.file}: cannot tell which variable is the signal; save it as an array of numbers called X. "
            f"The file has {listed(variables.describe()) or 'none'}"
        )
    name = (named or large)[0]
    variables.used[name] = "signals"
    if not 1 <= numeric[name].ndim <= 4 or numeric[name].size < 2:
        raise InputError(f"{variables.file}: {name} has the shape {numeric[name].shape}, and must have 1 to 4 axes")
    return numeric[name], f"{variables.file}: {name}"


def _open(variables: Variables, reading: Reading) -> Opened:
    signals, what = _signals(variables)
    names = variables.texts("channels")
    if names is None and "fsample" in map(plain_key, variables.values) and (found := variables.texts("labels")):
        # FieldTrip calls the channels' names `label`.
        names, variables.used[variables.name_of("labels")] = found, "channels"
    names = list(reading.names or names or ()) or None
    stated = variables.get("labels")
    labels = None if stated is None else one_each(stated)
    count, channels = None if labels is None else len(labels), len(names) if names else None
    notes: tuple[str, ...] = ()
    signals, steady = _scaled_by_trial(variables, signals)
    if signals.ndim == 4 and 1 in signals.shape[1:] and (labels is None or labels.ndim == 1) and not reading.axes:
        # Convolutional networks take trials with one more axis.
        signals = signals.squeeze(signals.shape.index(1, 1))
    if signals.ndim == 1:
        signals = signals[None]
    if reading.axes:
        order = stated_order(reading.axes, signals.shape, what)
        signals = signals.transpose([axis for axis in order if axis is not None])
        signals = np.expand_dims(signals, -2) if order[1] is None else signals
    elif steady == (1,) and not variables.matlab and channels in (None, signals.shape[2]):
        # A scale changes with the trial and the channel, and not with time.
        signals = signals.swapaxes(1, 2)
    elif signals.ndim == 3:
        found_order, sure = trial_order(signals.shape, count, channels, what, matlab=variables.matlab)
        if not sure and (found_order != (0, 1, 2) or not count or 2 * signals.shape[1] > signals.shape[2]):
            notes = (f"{what} was read as --axes {spelt(found_order)}.",)
        signals = signals.transpose(found_order)
    elif signals.ndim == 2 and labels is not None and channels in (None, 1) and _label_rows(variables, signals, labels):
        signals = (signals if len(signals) == count else signals.T)[:, None]
    elif signals.ndim == 2:
        signals = signals.T if channel_axis(signals.shape, channels, what) else signals
    if channels not in (None, signals.shape[-2]) or signals.shape[-2] > MOST_CHANNELS:
        told = f"there are {channels} names" if channels else f"the limit is {MOST_CHANNELS:,}; check --axes"
        raise InputError(f"{what} has {signals.shape[-2]:,} channels, and {told}")
    if not names:
        notes += ("The channels have no names, and are called by their numbers; --names gives them some.",)
    names = names or [str(number + 1) for number in range(signals.shape[-2])]
    part = (_continuous if signals.ndim == 2 else _precut)(variables, signals, names, labels, reading)
    return replace(part, notes=(*notes, *variables.notes, *part.notes))


def _scaled_by_trial(variables: Variables, signals: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Apply a scale with a factor for each trial and channel, and return the axis along which it does not change."""
    scale = variables.get("scale", "iuf")
    if scale is None or scale.ndim != 3 or signals.ndim != 3 or scale.shape.count(1) != 1:
        return signals, ()
    if any(own not in (1, size) for own, size in zip(scale.shape, signals.shape, strict=True)):
        return signals, ()
    del variables.values[variables.name_of("scale")]
    return signals * scale.astype(np.float32), (scale.shape.index(1),)


def _label_rows(variables: Variables, signals: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether two axes are trials of one channel, and not channels with a label for each sample or event."""
    if labels.ndim != 1 or len(labels) not in signals.shape or len(labels) == 1 or any(variables.candidates("onsets")):
        return False
    restless = min(signals.shape) > 64 and np.mean(labels[1:] != labels[:-1]) > 0.1
    return bool(len(labels) == min(signals.shape) or restless)


def _precut(
    variables: Variables, signals: NDArray[Any], names: list[str], labels: NDArray[Any] | None, reading: Reading
) -> Precut:
    """Describe (trials, channels, samples), or (subjects, classes or trials, channels, samples)."""
    lead, file, sfreq = signals.shape[:-2], variables.file, stated_rate(variables, reading)

    def spread(values: NDArray[Any], purpose: str, axis: int = 0) -> NDArray[Any]:
        values = values.squeeze()
        if values.size in (1, np.prod(lead)) and values.ndim <= len(lead):
            return np.broadcast_to(values.ravel(), int(np.prod(lead)))
        for place in (axis, 1 - axis)[: len(lead) if len(lead) == 2 else 0]:
            if values.shape == (lead[place],):
                return np.broadcast_to(np.expand_dims(values, 1 - place), lead).ravel()
        raise InputError(
            f"{file}: {variables.name_of(purpose)} has the shape {values.shape}, and needs one entry for each of the "
            f"{' × '.join(map(str, lead))} trials"
        )

    known: dict[str, Any] = {"files": file, "onsets": np.arange(np.prod(lead)) * signals.shape[-1] / sfreq}
    if len(lead) == 2:
        known["subjects"] = np.repeat(np.arange(1, lead[0] + 1), lead[1])
        if labels is None and len(classes := variables.texts("classes") or ()) == lead[1]:
            known["labels"] = known["runs"] = np.tile(classes, lead[0])
    if labels is not None:
        known["labels"] = spread(named_labels(variables, labels), "labels", 1)
    for purpose in ("subjects", "sessions", "runs", "split"):
        if (values := variables.get(purpose)) is not None:
            texts = spread(as_text(values), purpose)
            known[purpose] = split_codes(texts, file) if purpose == "split" else texts
    montage, scale = Montage.of(names), stated_scale(variables, len(names))
    signals = signals.reshape(-1, *signals.shape[-2:])
    kept = montage.places(montage.kept)
    deviation = typical_deviation(signals[:: max(1, len(signals) // 32), kept] * scale[kept, None])
    gain, notes = guess_gain(deviation, stated_unit(variables, reading))
    with np.errstate(over="ignore"):
        signals = np.multiply(signals, scale[:, None] * gain, out=np.empty(signals.shape, np.float32), casting="unsafe")
    trials = Trials.of(signals, sfreq, montage.names, tmin=_tmin(variables, signals.shape[-1], sfreq), **known)
    return Precut(
        trials=trials, file=file, montage=montage, unit=unit_name(gain), notes=notes + size_notes(deviation * gain)
    )


def _tmin(variables: Variables, samples: int, sfreq: float) -> float:
    """Return the time of a trial's first sample, from `tmin` or from an axis of time in seconds or milliseconds."""
    if (stated := variables.get("tmin", "iuf")) is not None and np.isfinite(stated.flat[0]):
        return float(stated.flat[0])
    if (times := variables.get("times", "iuf")) is not None and times.shape[-1:] == (samples,) and samples > 1:
        first, second = times.reshape(-1, samples)[0, :2].tolist()
        return next((first / per for per in (1, 1000) if abs((second - first) * sfreq / per - 1) < 0.05), 0.0)
    return 0.0


def _continuous(
    variables: Variables, signals: NDArray[Any], names: list[str], labels: NDArray[Any] | None, reading: Reading
) -> Recording:
    """Describe (channels, samples), with a label for the file, for each sample, for each epoch or for each onset."""
    sfreq, samples, events, label = stated_rate(variables, reading), signals.shape[1], None, ""
    table, onsets, markers = (variables.get(purpose, "iuf") for purpose in ("events", "onsets", "markers"))
    if table is not None and table.ndim == 2 and table.shape[1] in (2, 3):
        # EEGLAB and others put the code before the time. Codes repeat, and times do not.
        late = 2 * len(np.unique(table[:, 0])) <= len(table) == len(np.unique(table[:, 1]))
        onsets, labels = (table[:, 1], table[:, 0]) if late else (table[:, 0], table[:, -1])
    if onsets is not None and labels is not None and onsets.size == labels.size:
        onsets = onsets.astype(np.float64).ravel()
        if not np.isfinite(onsets).all():
            raise InputError(f"{variables.file}: an event's onset is not a number")
        # Whole numbers count samples, unless they would put all events within the first moments.
        in_seconds = (onsets % 1).any() or onsets.max() <= samples / sfreq
        events = Events.of(
            onsets if in_seconds else (onsets - variables.matlab) / sfreq, 0.0, named_labels(variables, labels.ravel())
        )
    elif labels is not None and labels.shape == (samples,):
        starts = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
        events = from_runs(starts, samples, named_labels(variables, labels[starts]), sfreq, zero_is_class=True)
    elif labels is not None and labels.size == 1:
        label = str(named_labels(variables, labels).flat[0])
    elif labels is not None:
        events = _staged(variables, labels, samples / sfreq)
    elif (codes := table if markers is None else markers) is not None and codes.size == samples:
        events = from_codes([codes.ravel()], sfreq)
    unit, scale = stated_unit(variables, reading), stated_scale(variables, len(names))
    whose = [variables.texts(purpose, "iufUS") or [""] for purpose in ("subjects", "sessions", "runs")]
    subject, session, run = (texts[0] if len(set(texts)) == 1 else "" for texts in whose)
    recording = from_array(signals, sfreq, names, variables.file, unit, scale=scale, events=events)
    return replace(recording, origin=Origin(subject=subject, session=session, run=run, label=label))


def _staged(variables: Variables, labels: NDArray[Any], seconds: float) -> Events:
    """Return the events of a hypnogram: a label for each of consecutive epochs."""
    epoch = variables.get("epoch", "iuf")
    if epoch is None or labels.ndim != 1 or not 0 < epoch.flat[0] * (len(labels) - 1) < seconds:
        raise InputError(
            f"{variables.file}: {variables.name_of('labels')} has the shape {labels.shape}, and the signal is "
            f"continuous, {seconds:g} s long. Save the labels' `onsets`, or the `epoch_seconds` that each lasts; "
            "or if the rows are trials, pass --axes trials,time"
        )
    events = Events.of(np.arange(len(labels)) * float(epoch.flat[0]), epoch.flat[0], named_labels(variables, labels))
    return events.take(events.labels != "")


def _numbered(variables: Variables, keys: dict[int, str], reading: Reading) -> Iterator[Recording]:
    """Describe signal_1, signal_2 and so on: a subject each, with a rate and a row of labels each."""
    labels, names = variables.get("labels"), list(reading.names or variables.texts("channels") or ())
    if labels is not None and labels.shape[:1] != (len(keys),):
        raise InputError(f"{variables.file}: {variables.name_of('labels')} needs a row for each of {len(keys)} signals")
    if labels is not None:
        # All rows together show whether the labels count from 0 or 1.
        named_labels(variables, labels)
    for row, (number, key) in enumerate(keys.items()):
        signals, file = as_array(variables.values[key]), f"{variables.file}[{key}]"
        if signals is None or signals.dtype.kind not in "iuf" or signals.ndim not in (1, 2) or signals.size < 2:
            raise InputError(f"{file}: must be an array of numbers, of (samples) or (channels, samples)")
        signals = np.atleast_2d(signals)
        signals = signals.T if channel_axis(signals.shape, len(names) or None, file) else signals
        sfreq, own = stated_rate(variables, reading, row), None if labels is None else labels[row]
        events = None if own is None or own.size == 1 else _staged(variables, own, signals.shape[1] / sfreq)
        label = str(named_labels(variables, np.asarray(own)).flat[0]) if own is not None and own.size == 1 else ""
        called = names or [str(place + 1) for place in range(len(signals))]
        unit, scale = stated_unit(variables, reading), stated_scale(variables, len(signals))
        recording = from_array(signals, sfreq, called, file, unit, scale=scale, events=events)
        notes = (*variables.notes, *recording.notes)
        yield replace(recording, origin=Origin(subject=str(number), label=label), notes=notes)
