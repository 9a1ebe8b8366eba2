"""Windows of a standardised series, their error, and ridge regression on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float32]
Predictor = Callable[[Array], Array]
AT_ONCE = 1 << 19  # values
ALPHAS = 10.0 ** np.arange(-1, 6)


@dataclass(frozen=True)
class Problem:
    """`values` is (steps, series), standardised by its first `fitted` rows. A gap holds the last value before it.

    A window is named by its first step to predict. Inputs may reach back across a boundary, and targets may not.
    """

    values: Array
    known: NDArray[np.bool_]
    centre: NDArray[np.float64]
    scale: NDArray[np.float64]
    fitted: int
    lookback: int
    horizon: int

    @classmethod
    def of(cls, values: NDArray[np.float64], fitted: int, lookback: int, horizon: int) -> "Problem":
        known = ~np.isnan(values)
        # A series that starts late is scaled by what there is of it.
        seen = np.where(known[:fitted].any(0) & (np.arange(len(values)) >= fitted)[:, None], np.nan, values)
        centre, spread = np.nanmean(seen, 0), np.nanstd(seen, 0)
        moves = spread > 1e-12 * np.abs(centre)
        scale = np.where(moves, spread, np.nanstd(values, 0))
        # Interpolating would let an input show the target that ends its gap.
        last = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], 0))
        held = np.nan_to_num((np.take_along_axis(values, last, 0) - centre) / np.where(scale > 0, scale, 1))
        return cls(held.astype(np.float32), known, centre, scale, fitted, lookback, horizon)

    def starts(self, first: int, stop: int) -> NDArray[np.int64]:
        """Return the windows whose targets lie within these rows."""
        return np.arange(max(first, self.lookback), stop - self.horizon + 1)

    def inputs(self, starts: NDArray[np.int64]) -> Array:
        """Return (windows, series, lookback)."""
        return sliding_window_view(self.values, self.lookback, 0)[starts - self.lookback]

    def targets(self, starts: NDArray[np.int64]) -> tuple[Array, NDArray[np.bool_]]:
        """Return (windows, series, horizon), and which of that is known."""
        values = sliding_window_view(self.values, self.horizon, 0)[starts]
        return values, sliding_window_view(self.known, self.horizon, 0)[starts]

    def batches(self, starts: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        size = max(1, AT_ONCE // (self.values.shape[1] * (self.lookback + self.horizon)))
        return (starts[first : first + size] for first in range(0, len(starts), size))

    def errors(self, predict: Predictor, starts: NDArray[np.int64]) -> tuple[float, float]:
        """Return the mean squared and the mean absolute error over the known targets."""
        sums = np.zeros(3)
        for part in self.batches(starts):
            targets, known = self.targets(part)
            errors = (predict(self.inputs(part)) - targets)[known].astype(np.float64)
            sums += np.array([errors @ errors, np.abs(errors).sum(), len(errors)])
        return float(sums[0] / sums[2]), float(sums[1] / sums[2])


def fit_ridge(problem: Problem, held_out: NDArray[np.int64]) -> Predictor:
    """Fit one map for all series, between windows less their mean, with the penalty that is best on `held_out`."""
    gram, cross = np.zeros((problem.lookback, problem.lookback)), np.zeros((problem.lookback, problem.horizon))
    for part in problem.batches(problem.starts(0, problem.fitted)):
        x, (y, known) = problem.inputs(part).astype(np.float64), problem.targets(part)
        mean, usable = x.mean(2, keepdims=True), known.mean(2) >= 0.5
        x, y = (x - mean)[usable], (y - mean)[usable]
        gram, cross = gram + x.T @ x, cross + x.T @ y

    def predictor(alpha: float) -> Predictor:
        weights = np.linalg.solve(gram + alpha * np.eye(len(gram)), cross).astype(np.float32)
        # Taking the mean off and adding it back is linear too.
        weights += (1 - weights.sum(0)) / len(weights)
        return lambda x: (x.reshape(-1, len(weights)) @ weights).reshape(*x.shape[:2], -1)

    return min(map(predictor, ALPHAS), key=lambda predict: problem.errors(predict, held_out)[0])
