"""Second moments of stacked windows, without ever stacking them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import Array

# The numbers in one chunk of windows.
CHUNK = 1 << 19


@dataclass(frozen=True)
class Sums:
    """Σv vᵀ and Σv over `count` windows. A window of s steps of d channels has channel c of step i at i·d + c."""

    outer: Array
    total: Array
    count: int

    def moments(self, centre: bool) -> tuple[Array, Array]:
        """Return the covariance and the mean or, without `centre`, the raw second moment and zero."""
        if not centre:
            return self.outer / self.count, np.zeros_like(self.total)
        mean = self.total / self.count
        return self.outer / self.count - np.outer(mean, mean), mean


def window_sums(trials: Sequence[Array], span: int, spare: int = 0) -> Sums:
    """Sum over the windows of `span` steps that lie within one trial (T, d) and leave `spare` steps at its end.

    With G[i, j] = Σ_t w_{t+i} w_{t+j}ᵀ over a trial's J windows, G[i+1, j+1] = G[i, j] + w_{J+i} w_{J+j}ᵀ − w_i w_jᵀ.
    So only the first block row visits all the data, and the time is linear in both length and span.
    """
    d = trials[0].shape[1]
    size, inner = span * d, (span - 1) * d
    usable = [trial[: len(trial) - spare] for trial in trials if len(trial) >= span + spare]
    first, total = np.zeros((d, size)), np.zeros(size)
    for chunk in _chunks(usable, span):
        first += chunk[:, :d].T @ chunk
        total += np.ones(len(chunk)) @ chunk
    outer = np.zeros((size, size))
    batch = max(1, CHUNK // size)
    for start in range(0, len(usable), batch):
        heads = np.array([trial[: span - 1].ravel() for trial in usable[start : start + batch]])
        tails = np.array([trial[len(trial) - span + 1 :].ravel() for trial in usable[start : start + batch]])
        outer[d:, d:] += np.concatenate([tails, heads]).T @ np.concatenate([tails, -heads])
    outer[:d], outer[d:, :d] = first, first[:, d:].T
    for row in range(d, size, d):
        outer[row : row + d, d:] += outer[row - d : row, :inner]
    return Sums(outer, total, sum(len(trial) - span + 1 for trial in usable))


def _chunks(trials: Sequence[Array], span: int) -> Iterator[Array]:
    """Yield all the windows as rows. A long trial is divided, and short ones are joined."""
    size = span * trials[0].shape[1]
    rows = max(1, CHUNK // size)
    waiting: list[Array] = []
    held = 0
    for trial in map(np.ascontiguousarray, trials):
        windows = as_strided(trial, (len(trial) - span + 1, size), (8 * trial.shape[1], 8), writeable=False)
        for start in range(0, len(windows), rows):
            waiting.append(windows[start : start + rows])
            held += len(waiting[-1])
            if held >= rows:
                yield np.concatenate(waiting)
                waiting, held = [], 0
    if waiting:
        yield np.concatenate(waiting)
