"""What was observed of quantum states: wave functions, probabilities or counts, and how well a model explains it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from heptad.shared import InputError

from .grid import Array, Axis, read_ends
from .noise import noise_power, without_noisy_places, without_noisy_wavenumbers
from .pairs import check_shape, check_times, held_out, numbers
from .propagator import Parts, rollout
from .sparse import stacked

CHUNK = 1 << 14


@dataclass(frozen=True, eq=False)
class Snapshots:
    """States that start at `starts` (rows, N) and are observed after each of `durations` (times, rows, 1).

    `seen` is (times, rows, values): the wave function, or the histograms named in `bases` side by side.
    `shots` has the same shape, and is the total of each value's histogram. `floor` is added to every bin.
    """

    kind: Literal["psi", "probabilities", "counts"]
    axis: Axis
    starts: Array
    durations: Array
    seen: Array
    shots: Array
    bases: tuple[str, ...] = ()
    floor: float = 0.0

    def select(self, rows: slice | Array, times: slice = slice(None)) -> "Snapshots":
        durations = self.durations[times, rows].copy()
        durations[0] += self.durations[: times.start or 0, rows].sum(axis=0)
        seen, shots = self.seen[times, rows], self.shots[times, rows]
        return replace(self, starts=self.starts[rows], durations=durations, seen=seen, shots=shots)

    def thinned(self, values: int, fewest: int = 8) -> "Snapshots":
        count = min(max(values // (len(self.seen) * self.axis.size), fewest), len(self.starts))
        return self.select(np.linspace(0, len(self.starts) - 1, count).astype(int))

    def chunks(self) -> Iterator["Snapshots"]:
        count = max(CHUNK // (len(self.seen) * self.axis.size), 1)
        return (self.select(slice(start, start + count)) for start in range(0, len(self.starts), count))

    def predict(self, parts: Parts, step: float) -> Array:
        states = rollout(parts, self.axis, self.starts, self.durations, step)
        return self._measure(np.array([psi for psi, _ in states]))

    def still(self) -> Array:
        """What would be seen if nothing moved."""
        return self._measure(np.broadcast_to(self.starts, (len(self.seen), *self.starts.shape)))

    def residual(self, expected: Array) -> Array:
        """The relative residual of ψ, or Pearson's residual of the histograms."""
        return np.asarray((self.seen - expected) * self._weights(expected))

    def deviance(self, expected: Array) -> float:
        """The squared relative error of ψ, or twice the sum of the KL divergences, each times its shots."""
        if self.kind == "psi":
            return float(np.sum(np.abs(self.residual(expected)) ** 2))
        excess = (self.seen - expected) / (expected + self.floor)
        logarithm = np.log1p(np.maximum(excess, 1e-15 - 1))
        return float(2 * np.sum((expected + self.floor) * ((1 + excess) * logarithm - excess)))

    def linearise(self, parts: Parts, step: float, coarse: float) -> Array:
        """The Jacobian, from sub-steps of `coarse`, above the residual: real, shape (weights + 1, values)."""
        states = list(rollout(parts, self.axis, self.starts, self.durations, coarse, tangents=True))
        psi, delta = np.array([state[0] for state in states]), np.stack([state[1] for state in states], axis=1)
        expected = self._measure(psi) if coarse == step else self.predict(parts, step)
        if self.kind != "psi":
            pairs = zip(self._amplitudes(psi), self._amplitudes(delta), strict=True)
            delta = 2 * self.shots * np.concatenate([a.real * d.real + a.imag * d.imag for a, d in pairs], axis=-1)
        block = np.concatenate([delta, (self.seen - expected)[None]]) * self._weights(expected)
        return stacked(block.reshape(len(block), -1))

    def error(self, expected: Array) -> float:
        """The mean relative L2 error of the wave functions or histograms."""
        wrong, right = (
            np.linalg.norm(v.reshape(-1, self.axis.size), axis=1) for v in (self.seen - expected, self.seen)
        )
        return float(np.mean(wrong[right > 0] / right[right > 0]))

    def _weights(self, expected: Array) -> Array:
        if self.kind == "psi":
            return np.asarray(1 / np.linalg.norm(self.starts, axis=1, keepdims=True))
        return np.asarray(1 / np.sqrt(expected + self.floor))

    def _amplitudes(self, psi: Array) -> list[Array]:
        unit = psi / np.linalg.norm(self.starts, axis=1, keepdims=True)
        return [unit if basis == "position" else fft.fft(unit, norm="ortho") for basis in self.bases]

    def _measure(self, psi: Array) -> Array:
        if self.kind == "psi":
            return psi
        return np.asarray(self.shots * np.abs(np.concatenate(self._amplitudes(psi), axis=-1)) ** 2)


def _series(values: ArrayLike, name: str, axis: Axis, times: int) -> Array:
    """(times, states, N) from (times, N) or (states, times, N)."""
    array = numbers(values, name)
    check_shape(array, name, [axis], ["states", "times"] if array.ndim > 2 else ["times"])
    if array.shape[-2] != times:
        raise InputError(f"{name} has shape {array.shape}, which holds {array.shape[-2]} times, but t has {times}")
    return np.swapaxes(array.reshape(-1, times, axis.size), 0, 1)


def _starts(initial: ArrayLike, axis: Axis, states: int) -> Array:
    starts = np.atleast_2d(numbers(initial, "initial")).astype(complex)
    if starts.shape != (states, axis.size):
        raise InputError(f"initial has shape {starts.shape}, but the snapshots ask for shape ({states}, {axis.size})")
    if not (filled := starts.any(axis=1)).all():
        raise InputError(f"initial[{filled.argmin()}] is zero everywhere, and so is no state")
    return starts


def _from_zero(times: Array) -> None:
    if times[0] < 0 or times[-1] == 0:
        raise InputError(
            f"t runs from {times[0]:.6g} to {times[-1]:.6g}, but must count on from the initial states at 0"
        )


def from_states(
    axis: Axis, t: ArrayLike, psi: ArrayLike, initial: ArrayLike | None, share: float
) -> tuple[Snapshots, Snapshots]:
    """Training and validation steps, each from one snapshot to the next."""
    times = check_times(t)
    states = _series(psi, "psi", axis, len(times))
    if not np.iscomplexobj(states):
        raise InputError("psi is real, but a wave function that evolves is complex; give probabilities as position")
    if initial is not None and times[0] != 0:
        _from_zero(times)
        times, states = np.append(0, times), np.concatenate([_starts(initial, axis, states.shape[1])[None], states])
    if not (filled := states.any(axis=2)).all():
        n, state = np.argwhere(~filled)[0]
        raise InputError(f"psi is zero everywhere in state {state} at t = {times[n]:.6g}")
    if len(times) < 2:
        raise InputError("at least 2 times are needed, but there is 1")
    if read_ends(axis, states, -1)[0].repeated:
        axis, states = replace(axis, size=axis.size - 1), states[..., :-1]
    # A step starts from a cleaned state. It ends at the raw one, or else leaving the cleaned range would be penalised.
    clean = states
    if noise := noise_power(states, -1):
        clean = without_noisy_wavenumbers(without_noisy_places(states, noise), -1, noise)
    count, steps = states.shape[1], len(times) - 1
    before, after = (np.swapaxes(part, 0, 1).reshape(-1, axis.size) for part in (clean[:-1], states[1:]))
    durations = np.tile(np.diff(times), count)[None, :, None]
    everything = Snapshots("psi", axis, before, durations, after[None], np.ones((1, len(after), 1)))
    cut = len(after) - (held_out(count, share, "states") * steps if count > 1 else held_out(steps, share, "steps"))
    return everything.select(slice(cut)), everything.select(slice(cut, None))


def from_histograms(
    axis: Axis, t: ArrayLike, initial: ArrayLike, histograms: dict[str, ArrayLike], share: float
) -> tuple[Snapshots, Snapshots]:
    """Training and validation states or, of a single state, times. The initial states are at t = 0."""
    times = check_times(t)
    _from_zero(times)
    found = {name: _histograms(_series(values, name, axis, len(times)), name) for name, values in histograms.items()}
    if len({(array.shape, counted) for array, counted in found.values()}) > 1:
        described = [
            f"{n} holds {'counts' if c else 'probabilities'} of {a.shape[1]} states" for n, (a, c) in found.items()
        ]
        raise InputError(f"{' and '.join(described)}; they must be alike")
    arrays = {name: array for name, (array, _) in found.items()}
    first, counted = next(iter(found.values()))
    starts = _starts(initial, axis, first.shape[1])
    if "momentum" in arrays:
        arrays["momentum"] = _in_fft_order(arrays["momentum"], starts, axis)
    seen = np.concatenate(list(arrays.values()), axis=-1)[times > 0]
    shots = np.concatenate([a.sum(axis=-1, keepdims=True) + 0 * a for a in arrays.values()], axis=-1)[times > 0]
    durations = np.tile(np.diff(times[times > 0], prepend=0)[:, None, None], (1, len(starts), 1))
    # The floor keeps a stray count, or rounding, in an empty tail from outweighing everything else.
    floor = 0.01 if counted else max(1e-10, float(np.quantile(seen, 0.1)))
    kind: Literal["counts", "probabilities"] = "counts" if counted else "probabilities"
    everything = Snapshots(kind, axis, starts, durations, seen, shots, tuple(arrays), floor)
    if len(starts) > 1:
        cut = len(starts) - held_out(len(starts), share, "states")
        return everything.select(slice(cut)), everything.select(slice(cut, None))
    cut = len(seen) - held_out(len(seen), share, "times after the start")
    return everything.select(slice(None), slice(cut)), everything.select(slice(None), slice(cut, None))


def _histograms(array: Array, name: str) -> tuple[Array, bool]:
    """Counts, if the values are whole multiples of one shot, and otherwise probabilities that sum to 1."""
    if np.iscomplexobj(array):
        raise InputError(f"{name} is complex, but must hold probabilities or counts; give wave functions as psi")
    if array.min() < -1e-9 * array.max():
        n, state, point = np.unravel_index(array.argmin(), array.shape)
        raise InputError(f"{name} is negative ({array.min():.3g}) in state {state}, snapshot {n}, bin {point}")
    array = np.maximum(array, 0)
    if not (filled := array.any(axis=-1)).all():
        n, state = np.argwhere(~filled)[0]
        raise InputError(f"{name} is empty in state {state}, snapshot {n}")
    for counts in (
        array,
        array / array[array > 0].min().clip(1e-300) if array.max() < 1e6 * array[array > 0].min() else None,
    ):
        if counts is not None and counts.max() < 1e12 and np.all(np.abs(counts - counts.round()) <= 1e-6 * counts):
            return counts.round(), True
    return array / array.sum(axis=-1, keepdims=True), False


def _in_fft_order(momentum: Array, starts: Array, axis: Axis) -> Array:
    """Bins come in the order of `fftfreq` or by rising wavenumber. The first snapshot is nearer to the start in one."""
    expected = np.abs(fft.fft(starts)) / np.linalg.norm(starts, axis=1, keepdims=True)
    rising = np.argsort(np.argsort(fft.fftfreq(axis.size, axis.step)))
    return max((momentum, momentum[..., rising]), key=lambda order: float(np.sum(np.sqrt(order[0]) * expected)))
