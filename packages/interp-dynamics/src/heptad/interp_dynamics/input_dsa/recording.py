"""Trials of outputs and inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from heptad.shared.errors import InputError

from .maths import Array

# Squares of larger or smaller numbers, multiplied in turn, would leave the range of float64.
LARGEST = 1e60


class Recording:
    """What one system gave out and took in.

    `outputs` and `inputs` are each an array of time × channels or trials × time × channels, or a list of trials of any
    lengths. An array with one axis is one channel. inputs[t] acts on outputs[t + 1] and later ones. NaN marks a missing
    value. Both attributes are lists of (time, channels) arrays, and without inputs those have no channels.
    `interval` is the time of one step, where it is known.
    """

    def __init__(
        self,
        outputs: Any,
        inputs: Any = None,
        *,
        name: str = "recording",
        output_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        interval: float | None = None,
    ) -> None:
        self.name, self.interval = name, interval
        # What a reader can say of the inputs that the file would offer.
        self._offered = ""
        self.outputs = as_trials(outputs, f"{name}: the outputs")
        empty = [np.empty((len(trial), 0)) for trial in self.outputs]
        self.inputs = empty if inputs is None else as_trials(inputs, f"{name}: the inputs")
        if len(self.inputs) != len(self.outputs):
            raise InputError(f"{name}: has {len(self.outputs)} trials of outputs and {len(self.inputs)} of inputs")
        for number, (y, u) in enumerate(zip(self.outputs, self.inputs, strict=True), 1):
            if len(y) != len(u):
                raise InputError(
                    f"{name}: trial {number} has {len(y)} steps of outputs and {len(u)} of inputs; "
                    "both must be time × channels"
                )
        self.output_names = _names(output_names, self.outputs, name)
        self.input_names = _names(input_names, self.inputs, name)

    def __repr__(self) -> str:
        return (
            f"Recording({self.name!r}: {len(self.outputs)} trials, {self.steps} steps, "
            f"{self.outputs[0].shape[1]} outputs, {self.inputs[0].shape[1]} inputs)"
        )

    @property
    def steps(self) -> int:
        return sum(map(len, self.outputs))

    def select(self, trials: slice | Sequence[int] = slice(None), steps: slice = slice(None)) -> "Recording":
        """Return some of the trials, or the same part of each."""
        chosen = np.arange(len(self.outputs))[trials if isinstance(trials, slice) else np.asarray(trials)]
        outputs, inputs = ([part[k][steps] for k in chosen] for part in (self.outputs, self.inputs))
        return Recording(
            outputs,
            inputs,
            name=self.name,
            output_names=self.output_names,
            input_names=self.input_names,
            interval=self.interval,
        )

    def lifted(
        self, outputs: Callable[[Array], Any] | None = None, inputs: Callable[[Array], Any] | None = None
    ) -> "Recording":
        """Return the recording with nonlinear features as further channels. Each function maps (T, d) to (T, k)."""
        y, u = (
            [np.column_stack([trial, features(trial)]) for trial in part] if features else part
            for part, features in ((self.outputs, outputs), (self.inputs, inputs))
        )
        return Recording(y, u, name=self.name, interval=self.interval)


def as_trials(value: Any, what: str) -> list[Array]:
    """Return a list of (time, channels) arrays of float64."""
    if isinstance(value, list | tuple) and value and all(hasattr(item, "shape") and item.shape for item in value):
        trials = [_numbers(item, what) for item in value]
    else:
        whole = _numbers(value, what)
        trials = list(whole) if whole.ndim == 3 else [whole]
    if not sum(len(trial) for trial in trials if trial.ndim):
        raise InputError(f"{what} hold no series")
    trials = [trial[:, None] if trial.ndim == 1 else trial for trial in trials]
    for number, trial in enumerate(trials, 1):
        if trial.ndim != 2:
            raise InputError(f"{what} must be time × channels or trials × time × channels, not {trial.shape}")
        if trial.shape[1] != trials[0].shape[1]:
            raise InputError(
                f"{what} have {trials[0].shape[1]} channels in trial 1 and {trial.shape[1]} in trial {number}; "
                "each trial must be time × channels"
            )
        if (wild := np.abs(trial) > LARGEST).any():
            step, channel = np.argwhere(wild)[0]
            raise InputError(
                f"{what} hold {trial[step, channel]} in trial {number}, step {step + 1}, channel {channel + 1}; "
                "mark a missing value as NaN"
            )
    return trials


def _numbers(value: Any, what: str) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu().double().numpy()
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} are ragged; give trials of different lengths as a list of arrays") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be real numbers, not {array.dtype}")
    return array.astype(np.float64, copy=False)


def _names(names: Sequence[str] | None, trials: list[Array], owner: str) -> tuple[str, ...] | None:
    if names is not None and len(names) != trials[0].shape[1]:
        raise InputError(f"{owner}: has {len(names)} names for {trials[0].shape[1]} channels")
    return None if names is None else tuple(map(str, names))
