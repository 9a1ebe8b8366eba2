"""Bringing microvolts to the size that a network expects."""

import numpy as np
from numpy.typing import NDArray

SCALINGS = ("channel", "trial", "fixed", "percentile", "none")
# A channel whose deviation is below this share of its offset holds only rounding errors.
_FLAT = 1e-6


def typical_deviation(signals: NDArray[np.float32]) -> float:
    """Return the median deviation of a channel in a trial, which neither artefacts nor flat channels move."""
    deviations = signals.std(-1)
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0


def scale(signals: NDArray[np.float32], scaling: str, deviation: float = 1.0) -> NDArray[np.float32]:
    """Remove each channel's mean from (trials, channels, samples), and divide. A flat channel becomes zero.

    The divisor is the "channel"'s own deviation, that of the whole "trial", the "fixed" `deviation`, or the channel's
    95th "percentile" of absolute values. "none" returns the signals as they are.
    """
    if scaling == "none":
        return signals
    mean = signals.mean(-1, keepdims=True, dtype=np.float64).astype(np.float32)
    centred = signals - mean
    size = centred.std(-1, keepdims=True)
    centred *= size > _FLAT * np.abs(mean)
    if scaling == "trial":
        size = centred.std((1, 2), keepdims=True)
    elif scaling == "percentile":
        # A channel that is flat but for a short burst would have a percentile near zero.
        size = np.maximum(np.quantile(np.abs(centred), 0.95, axis=-1, keepdims=True), 0.1 * size)
    elif scaling == "fixed":
        size = np.float32(deviation)
    return np.asarray(centred / np.where(size > 0, size, 1), np.float32)
