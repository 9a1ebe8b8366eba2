"""Sets of (start, end) rows, in seconds."""

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


def union(spans: Times, gap: float = 0.0) -> Times:
    """Return the spans in order, with those joined that are at most `gap` apart."""
    if not len(spans):
        return np.zeros((0, 2))
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    reached = np.maximum.accumulate(spans[:, 1])
    firsts = np.flatnonzero(np.r_[True, spans[1:, 0] > reached[:-1] + gap])
    return np.stack([spans[firsts, 0], reached[np.r_[firsts[1:], len(spans)] - 1]], 1)


def overlap(starts: Times, seconds: float, spans: Times) -> NDArray[np.bool_]:
    """Return which windows share any time with spans that are in order and apart."""
    after = np.searchsorted(spans[:, 1], starts + 1e-6)
    return np.asarray(np.r_[spans[:, 0], np.inf][after] < starts + seconds - 1e-6)
