"""Between the data's own units and the network's [−1, 1]."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
# A dimension whose range is under this share of the widest is not scored.
NARROW = 0.01


def span(values: Array) -> Array:
    """Return the 1st and 99th percentiles (2, D), or the extremes where those coincide or there are two values."""
    extremes, inner = np.array([values.min(0), values.max(0)]), np.percentile(values, [1, 99], axis=0)
    return np.where((inner[0] == inner[1]) | two_valued(values), extremes, inner).astype(np.float32)


def two_valued(values: Array) -> NDArray[np.bool_]:
    return np.asarray(((values == values.min(0)) | (values == values.max(0))).all(0))


def to_unit(values: Array, limits: Array, most: float = 1) -> Array:
    half = (limits[1] - limits[0]) / 2
    return np.asarray(((values - limits.mean(0)) / np.where(half > 0, half, np.inf)).clip(-most, most), np.float32)


def chunks_of(actions: Array, frames: NDArray[np.intp], length: int, stride: int) -> tuple[Array, NDArray[np.bool_]]:
    """Return the chunks (F, length, A) that start at `frames`, padded with the last action, and what is no padding."""
    places = frames[:, None] + stride * np.arange(length)
    return actions[np.minimum(places, len(actions) - 1)], places < len(actions)


@dataclass(frozen=True)
class Scaling:
    """The network predicts each action or, in the dimensions that are `relative`, its offset from the present state."""

    actions: Array  # (2, A): the span in which errors are measured
    targets: Array  # (2, A): the span of what is predicted
    states: Array  # (2, S)
    mean: Array  # (A,)
    switches: NDArray[np.bool_]  # (A,): the dimensions with two values, such as a gripper
    relative: NDArray[np.bool_]  # (A,)

    @classmethod
    def of(cls, actions: Sequence[Array], states: Sequence[Array], length: int, stride: int) -> "Scaling":
        """A dimension is relative if the state has as many, and holding it beats the best constant."""
        a, s = np.concatenate(actions), np.concatenate(states)
        limits, switches = span(a), two_valued(a)
        targets, relative = limits, np.zeros_like(switches)
        if s.shape == a.shape:
            starts = (np.arange(0, len(trial), length) for trial in actions)
            offsets = np.concatenate(
                [
                    (chunks_of(trial, frames, length, stride)[0] - state[frames, None]).reshape(-1, a.shape[1])
                    for trial, state, frames in zip(actions, states, starts, strict=True)
                ]
            )
            relative = ~switches & (np.abs(offsets).mean(0) < np.abs(a - np.median(a, 0)).mean(0))
            targets = np.where(relative, span(offsets), limits)
        return cls(limits, targets, span(s) if s.size else np.zeros((2, 0), np.float32), a.mean(0), switches, relative)

    @property
    def scored(self) -> NDArray[np.bool_]:
        """The dimensions (A,) that count in an error."""
        widths = self.actions[1] - self.actions[0]
        return np.asarray(widths >= NARROW * widths.max())

    def state(self, state: Array) -> Array:
        return to_unit(state, self.states, 3)

    def encode(self, chunks: Array, state: Array) -> Array:
        """`chunks` is (…, T, A), and `state` (…, S)."""
        return to_unit(chunks - self._origin(state), self.targets)

    def decode(self, predicted: Array, state: Array) -> Array:
        low, high = self.targets
        return np.asarray(low + (predicted + 1) / 2 * (high - low) + self._origin(state), np.float32)

    def switched(self, actions: Array) -> Array:
        """Give each switch the nearer of its two values."""
        return np.where(self.switches, np.where(actions > self.actions.mean(0), *self.actions[::-1]), actions)

    def errors(self, predicted: Array, recorded: Array) -> Array:
        """Return the mean absolute error of each action (…), in halves of each dimension's span."""
        gaps = np.abs(to_unit(predicted, self.actions) - to_unit(recorded, self.actions))
        return np.asarray(gaps[..., self.scored].mean(-1))

    def warn_of_narrow(self) -> None:
        """A gripper that counts to 255 beside joints in radians leaves the joints unscored."""
        if 2 * (scored := self.scored.sum()) < (varying := (self.actions[1] > self.actions[0]).sum()):
            warnings.warn(
                f"the chunk error covers only {scored} of the {varying} dimensions that vary, since the others have "
                f"under {NARROW:.0%} of the widest range; all are learnt",
                stacklevel=3,
            )

    def _origin(self, state: Array) -> Array | float:
        return (state * self.relative)[..., None, :] if self.relative.any() else 0.0
