"""A recording from named arrays, whatever the order of their axes and the way that they mark trials."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..maths import Array
from ..recording import Recording, as_trials
from .containers import Entries
from .request import Request, listed

USUAL = {"outputs": ("outputs", "output", "y"), "inputs": ("inputs", "input", "u")}
ORDER = ("trials", "time", "channels")
ADVICE = "pass their order, as in --axes channels,time or --axes time,channels,trials"


def from_arrays(request: Request, entries: Entries) -> Recording:
    request.refuse("arrays", "bin", "align", "span")
    ys, us = (_gathered(request, entries, role) for role in USUAL)
    if not ys and (request.needs_outputs or not us):
        raise request.error(f"has no array 'outputs'; name one with --outputs. It has {listed(list(entries))}")
    # A lone channel loses its axis in MATLAB, and often in NumPy, so another array must say what the rest mean.
    shape = next((value.shape for value in ys + us if not isinstance(value, list) and value.ndim == 3), None)
    y, u = (
        [_trials(request, value, shape, role) for value in part] for part, role in ((ys, "outputs"), (us, "inputs"))
    )
    lengths = [len(trial) for trial in (y or u)[0]]
    # One series of inputs may serve every trial.
    u = [part * len(lengths) if len(part) == 1 and {len(part[0])} == set(lengths) else part for part in u]
    for part in y + u:
        if [len(trial) for trial in part] != lengths:
            shapes = " and ".join(_shape(value) for value in ys + us)
            raise request.error(f"arrays of {shapes} do not agree as [trials ×] time × channels; {ADVICE}")
    outputs, inputs = (
        [np.hstack([np.empty((length, 0)), *(part[k] for part in parts)]) for k, length in enumerate(lengths)]
        for parts in (y, u)
    )
    wide = inputs[0].shape[1] if len(lengths) > 1 else max(inputs[0].shape[1], outputs[0].shape[1])
    if request.axes is None and wide > max(lengths):
        raise request.error(f"would have {wide} channels and only {max(lengths)} steps; if the axes differ, {ADVICE}")
    outputs, inputs = _cut(request, entries, outputs, inputs)
    recording = Recording(outputs, inputs, name=request.name)
    recording._offered = f"This file has {listed(list(entries))}."
    return recording


def _named(entries: Entries, *names: str) -> list[str]:
    """Return the entries under the first of the names that any has, in any letter case and inside any struct."""
    for name in names:
        if name in entries:
            return [name]
        if found := [key for key in entries if key.rpartition(".")[2].casefold() == name]:
            return found
    return []


def _gathered(request: Request, entries: Entries, role: str) -> list[Any]:
    """Return the arrays of a role, each as an array or a list of trials."""
    keys = list(entries)
    if not (patterns := getattr(request, role)):
        found = _named(entries, *USUAL[role])
        if len(found) > 1:
            raise request.error(f"each of {listed(found)} could be the {role}; choose with --{role}")
        return [_value(entries[found[0]]())] if found else _numbered(entries, role)
    if len(patterns) == 1 and patterns[0] not in entries and (trials := _numbered(entries, patterns[0])):
        return trials
    whole = [p if p in keys else next(iter(_named(entries, p.casefold())), p) for p in patterns]
    return [_value(entries[keys[k]]()) for k in request.match(whole, keys, "array")]


def _numbered(entries: Entries, stem: str) -> list[Any]:
    """Return `stem_0`, `stem_1` and so on as one list of trials, if there are any."""
    found = [m for key in entries if (m := re.fullmatch(rf"{re.escape(stem)}_?([0-9]{{1,9}})", key, re.IGNORECASE))]
    return [[np.asarray(entries[m[0]]()) for m in sorted(found, key=lambda m: int(m[1]))]] if found else []


def _value(value: Any) -> Any:
    if isinstance(value, list) and any(np.ndim(item) for item in value):
        return [np.asarray(item) for item in value]
    return np.asarray(value)


def _trials(request: Request, value: Any, shape: Sequence[int] | None, role: str) -> list[Array]:
    """Return (time, channels) arrays. `shape` is that of an array with all three axes, if the file has one."""
    what = f"{request.path}: the {role}"
    if isinstance(value, list):
        inner = ",".join(axis for axis in _axes(request) if axis != "trials")
        each = replace(request, axes=request.axes and inner)
        trials = [_trials(each, item, None, role)[0] if item.size else None for item in value]
        width = next((trial.shape[1] for trial in trials if trial is not None), 0)
        return as_trials([np.empty((0, width)) if trial is None else trial for trial in trials], what)
    axes = _axes(request)
    if value.ndim == 2 and value.shape[0] == 1 and request.axes is None and not (shape and shape[0] == 1):
        value = value[0]
    if value.ndim == 2 and len(axes) == 3:
        one_channel = shape and value.shape == tuple(
            n for n, axis in zip(shape, axes, strict=True) if axis != "channels"
        )
        axes.remove("channels" if one_channel or (request.axes and not shape) else "trials")
    if value.ndim > len(axes):
        raise request.error(f"the {role} have the shape {value.shape}, which has more axes than {', '.join(axes)}")
    if value.ndim > 1:
        missing = [axis for axis in ORDER if axis not in axes]
        value = value.reshape(*value.shape, *[1] * len(missing)).transpose([[*axes, *missing].index(a) for a in ORDER])
    return as_trials(value, what)


def _axes(request: Request) -> list[str]:
    if request.axes is None:
        return list(ORDER)
    words = re.findall(r"\w+", request.axes.casefold().replace(" x ", ","))
    axes = [next((axis for axis in ORDER if axis.rstrip("s") == word.rstrip("s")), "") for word in words]
    if "" in axes or "time" not in axes or len(set(axes)) < len(axes):
        raise request.error(f"--axes {request.axes!r} must list time, and channels or trials or both, once each")
    return axes


def _cut(request: Request, entries: Entries, y: list[Array], u: list[Array]) -> tuple[list[Array], list[Array]]:
    """Divide one series by its array `trial`, or shorten padded trials to their `lengths` or to their last value."""
    if len(y) == 1 and (key := _named(entries, "trial", "trials", "trial_id", "trial_ids")):
        labels = np.ravel(entries[key[0]]())
        if len(labels) == len(y[0]):
            edges = np.flatnonzero(labels[1:] != labels[:-1]) + 1
            return np.split(y[0], edges), np.split(u[0], edges)
    if key := _named(entries, "lengths", "trial_lengths"):
        given = np.ravel(entries[key[0]]())
        lengths = (
            given.astype(int) if given.dtype.kind in "iuf" and (given >= 0).all() and (given % 1 == 0).all() else None
        )
        if lengths is not None and len(y) == 1 and lengths.sum() == len(y[0]):
            return np.split(y[0], lengths.cumsum()[:-1]), np.split(u[0], lengths.cumsum()[:-1])
        if lengths is None or len(lengths) != len(y) or (lengths > [*map(len, y)]).any():
            raise request.error(f"{key[0]!r} must give the number of steps of each of the {len(y)} trials")
        ends = list(lengths)
    else:
        filled = (np.flatnonzero(~np.isnan(np.hstack(pair)).all(1)) for pair in zip(y, u, strict=True))
        ends = [steps[-1] + 1 if len(steps) else 0 for steps in filled]
    return [trial[:end] for trial, end in zip(y, ends, strict=True)], [
        trial[:end] for trial, end in zip(u, ends, strict=True)
    ]


def _shape(value: Any) -> str:
    return f"{len(value)} trials like {value[0].shape}" if isinstance(value, list) else str(value.shape)
