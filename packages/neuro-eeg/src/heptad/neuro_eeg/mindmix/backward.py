"""The field's linear baseline: ridge regression from lagged EEG back to the envelope."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from ..signals import resample
from .stretches import Sound, Stretch, rows_of, windows

# The rows of `Sound.envelope` that may be reconstructed.
TARGETS = {"onsets": 2, "envelope": 0}
PENALTIES = (1.0, 0.1, 10.0, 0.01)


def _frames(stretch: Stretch) -> NDArray[np.float32]:
    """Return the EEG at the rate of the frames."""
    return np.asarray(resample(stretch.eeg, stretch.stride, 1), np.float32)


@dataclass(frozen=True)
class Backward:
    """`weights` is (1 + listeners, lags, channels). The first map is that of all listeners, and serves new ones.

    The penalty is `penalty` times the mean diagonal of XᵀX.
    """

    weights: NDArray[np.float32]
    channels: tuple[str, ...]
    listeners: tuple[str, ...]
    target: str
    penalty: float

    def reconstruct(self, stretch: Stretch) -> NDArray[np.float32]:
        """Return y(t) = Σ w(lag, channel) x(channel, t + lag)."""
        own = self.listeners.index(stretch.listener) + 1 if stretch.listener in self.listeners else 0
        by_lag = self.weights[own][:, rows_of(stretch.channels, self.channels)] @ _frames(stretch)
        for lag in range(1, min(len(by_lag), len(stretch))):
            by_lag[0, :-lag] += by_lag[lag, lag:]
        return np.asarray(by_lag[0])

    def goal(self, sound: Sound) -> NDArray[np.float32]:
        """Return what the reconstruction is compared with."""
        return np.asarray(sound.envelope[TARGETS[self.target]])

    def scores(self, stretch: Stretch, sounds: Sequence[Sound], pairs: NDArray[np.int64], size: int) -> NDArray[Any]:
        """Return Pearson's r for each row of `pairs`: the EEG's first frame, a sound, and that sound's first frame."""
        made, found = self.reconstruct(stretch), np.zeros(len(pairs))
        for number in np.unique(pairs[:, 1]):
            goal, own = self.goal(sounds[number]), np.flatnonzero(pairs[:, 1] == number)
            for rows in np.array_split(own, 1 + len(own) * size // (1 << 21)):
                x, y = (_unit(signal, pairs[rows, column], size) for signal, column in ((made, 0), (goal, 2)))
                found[rows] = (x * y).sum(1)
        return found


def _unit(signal: NDArray[Any], starts: NDArray[np.int64], size: int) -> NDArray[Any]:
    cut = np.lib.stride_tricks.sliding_window_view(signal, size)[starts]
    cut = cut - cut.mean(1, keepdims=True)
    return np.asarray(cut / (np.linalg.norm(cut, axis=1, keepdims=True) + 1e-12))


def _moments(
    stretches: Sequence[Stretch], channels: Sequence[str], lags: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return XᵀX and XᵀY without X: its blocks are the EEG's covariances at each lag, less the rows before time 0."""
    count = len(channels)
    blocks, products = np.zeros((lags, count, count)), np.zeros((lags, count, len(TARGETS)))
    heads = []
    for stretch in stretches:
        x = np.zeros((count, len(stretch)), np.float32)
        x[rows_of(stretch.channels, channels)] = _frames(stretch)
        y = stretch.sounds[0].envelope[list(TARGETS.values())]
        for lag in range(min(lags, len(stretch))):
            blocks[lag] += x[:, : len(stretch) - lag] @ x[:, lag:].T
            products[lag] += x[:, lag:] @ y[:, : len(stretch) - lag].T
        heads.append(windows(x, range(1 - lags, 0), lags).swapaxes(1, 2).reshape(lags - 1, lags * count))
    gram = np.block([[blocks[j - i] if j >= i else blocks[i - j].T for j in range(lags)] for i in range(lags)])
    early = np.concatenate(heads)
    return gram - early.T @ early, products.reshape(lags * count, -1)


def _solved(gram: NDArray[Any], products: NDArray[Any], penalties: Sequence[float]) -> Iterator[NDArray[Any]]:
    # Channels that a listener lacks have no part in the mean.
    size = gram.trace() / max(1, np.count_nonzero(gram.diagonal())) + 1e-12
    for penalty in penalties:
        ridge = gram.copy()
        ridge[np.diag_indices_from(ridge)] += penalty * size
        yield cho_solve(cho_factor(ridge, overwrite_a=True, check_finite=False), products)


def _evidence(made: NDArray[Any], goal: NDArray[Any]) -> float:
    """Return the correlation in deviations of its values at all shifts, which makes slow and quick targets alike."""
    by_shift = np.fft.irfft(np.fft.rfft(made - made.mean()) * np.fft.rfft(goal).conj(), len(made))
    return float(by_shift[0] / (by_shift.std() + 1e-12) * np.sqrt(len(made)))


def fit_backward(
    training: Sequence[Stretch],
    validation: Sequence[Stretch],
    channels: Sequence[str],
    rate: int,
    *,
    reach: float = 0.4,
    targets: Sequence[str] = tuple(TARGETS),
    penalties: Sequence[float] = PENALTIES,
) -> Backward:
    """Fit a map for each listener and one for all. Validation picks the target and the penalty, or else the first."""
    listeners, lags = tuple(dict.fromkeys(stretch.listener for stretch in training)), round(reach * rate) + 1
    penalties = penalties if validation else penalties[:1]
    solutions, gram, products = [], np.zeros(()), np.zeros(())
    for listener in listeners:
        own = _moments([stretch for stretch in training if stretch.listener == listener], channels, lags)
        solutions.append(list(_solved(*own, penalties)))
        gram, products = gram + own[0], products + own[1]
    pooled = list(_solved(gram, products, penalties)) if len(listeners) > 1 else solutions[0]
    weights = np.array([pooled, *solutions], np.float32).reshape(-1, len(penalties), lags, len(channels), len(TARGETS))
    models = [
        Backward(weights[:, at, ..., list(TARGETS).index(target)].copy(), tuple(channels), listeners, target, size)
        for target, (at, size) in product(targets, enumerate(penalties))
    ]
    evidence = [sum(_evidence(m.reconstruct(s), m.goal(s.sounds[0])) for s in validation) for m in models]
    return models[int(np.argmax(evidence))]
