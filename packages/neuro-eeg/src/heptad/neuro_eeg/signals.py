"""Filters and rates. Time is the last axis."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

Signals = NDArray[np.floating[Any]]


def band_pass(signals: Signals, sfreq: float, low: float | None, high: float | None) -> Signals:
    """Apply a Butterworth filter of order 4 forward and backward. An edge that is None or 0 is left open."""
    from scipy.signal import butter, sosfiltfilt

    if low and low >= sfreq / 2:
        raise InputError(f"a band from {low:g} Hz is above the {sfreq / 2:g} Hz that a rate of {sfreq:g} Hz can hold")
    high = high if high and high < sfreq / 2 else None
    if not low and not high:
        return signals
    edges, kind = ((low, high), "bandpass") if low and high else (low, "highpass") if low else (high, "lowpass")
    sections = butter(4, edges, kind, fs=sfreq, output="sos")
    padding = min(3 * (2 * len(sections) + 1), signals.shape[-1] - 1)
    # Without its offset a flat channel is exactly zero, and leaves no rounding errors for a scaling to enlarge.
    offset = signals[..., :1].astype(np.float64)
    result = sosfiltfilt(sections, signals - offset, padlen=padding)
    return np.asarray(result if low else result + offset, signals.dtype)


def resample(signals: Signals, sfreq: float, wanted: float) -> Signals:
    """Return round(L · wanted / sfreq) samples, by a polyphase filter. An offset or a slope leaves no edge effect."""
    ratio = Fraction(wanted / sfreq).limit_denominator(2000)
    if ratio == 1:
        return signals
    from scipy.signal import resample_poly

    # The filter's phases differ in gain by a thousandth, which would turn a large offset into a tone.
    offset = signals.mean(-1, keepdims=True, dtype=np.float64)
    result = resample_poly(signals - offset, ratio.numerator, ratio.denominator, axis=-1, padtype="line") + offset
    return np.asarray(result[..., : max(1, round(signals.shape[-1] * ratio))], signals.dtype)
