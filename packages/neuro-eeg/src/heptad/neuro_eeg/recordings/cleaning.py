"""Filters for a signal that is read in pieces. Time is the last axis."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..preparation import Preparation
from ..signals import band_pass

NOTCH_QUALITY = 30.0
# A piece is padded until a filter's memory of its edge has decayed to this, which is below single precision.
FORGOTTEN = 1e-9


@lru_cache(maxsize=64)
def _notches(frequencies: tuple[float, ...], sfreq: float) -> NDArray[np.float64]:
    """Return a second-order section for each frequency that the rate can hold."""
    from scipy.signal import iirnotch

    sections = [np.concatenate(iirnotch(hertz, NOTCH_QUALITY, sfreq)) for hertz in frequencies if hertz < sfreq / 2]
    return np.array(sections).reshape(-1, 6)


def filtered(signals: NDArray[Any], sfreq: float, preparation: Preparation) -> NDArray[Any]:
    """Apply the notches and then the band, each forward and backward."""
    if preparation.notch and len(sections := _notches(preparation.notch, sfreq)):
        from scipy.signal import sosfiltfilt

        signals = sosfiltfilt(sections, signals, padlen=min(3 * (2 * len(sections) + 1), signals.shape[-1] - 1))
    return band_pass(signals, sfreq, *preparation.band) if preparation.band else signals


def padding(sfreq: float, preparation: Preparation) -> int:
    """Return the samples on each side of a piece that make its filtered middle equal to that of the whole signal."""
    if not preparation.band and not preparation.notch:
        return 0
    from scipy.signal import butter

    radii = [np.abs(np.roots(section[3:])).max() for section in _notches(preparation.notch or (), sfreq)]
    edges = [edge for edge in preparation.band or () if 0 < edge < sfreq / 2]
    if edges:
        # A low-pass and a high-pass Butterworth filter with one edge have the same poles.
        _, poles, _ = (
            butter(4, edges, "bandpass", fs=sfreq, output="zpk")
            if edges[1:]
            else butter(4, edges[0], fs=sfreq, output="zpk")
        )
        radii.append(np.abs(poles).max())
    if max(radii, default=0) > 1 - 1e-7:
        raise InputError(f"--band or --notch is too narrow or too low for a stable filter at {sfreq:g} Hz")
    return 64 + int(sum(np.log(FORGOTTEN) / np.log(max(radius, 0.1)) for radius in radii))


def filter_notes(sfreq: float, preparation: Preparation) -> list[str]:
    """Say which edges and notches lie above what the rate can hold."""
    beyond = [hertz for hertz in (*(preparation.band or ())[1:], *(preparation.notch or ())) if hertz >= sfreq / 2]
    return [f"A rate of {sfreq:g} Hz holds nothing at {hertz:g} Hz, so no filter acts there." for hertz in beyond]
