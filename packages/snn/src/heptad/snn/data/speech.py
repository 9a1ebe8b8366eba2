"""Sound to spikes: a mel spectrogram whose bands fire at a rate that rises with their level."""

from functools import lru_cache

import numpy as np

from heptad.snn.data.recordings import Array

BANDS = 64


@lru_cache(maxsize=4)
def _filters(rate: int, width: int, bands: int) -> tuple[Array, Array]:
    """Return a periodic Hann window, and triangles of height 1 (frequencies, bands) on HTK's mel scale."""
    corners = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), bands + 2))
    hertz = np.fft.rfftfreq(width, 1 / rate)
    triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.hanning(width + 1)[:-1], np.stack(triangles, axis=1)


def spikes(wave: Array, *, rate: int, dt: float, steps: int, window: float, bands: int, range_db: float) -> Array:
    """Return spikes (steps, bands) for a waveform, cut or padded to steps·dt. Window k is centred on k·dt.

    With L the level in dB below the peak, a band's drive is max(0, 1 − L/range_db)², and it fires whenever the running
    sum of its drive passes an integer.
    """
    width = max(2, round(window * rate))
    taper, triangles = _filters(rate, width, bands)
    fitted = np.zeros(max(1, round(steps * dt * rate)))
    fitted[: len(wave)] = wave[: len(fitted)]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(fitted, (width // 2, width), mode="reflect"), width)
    centres = np.rint(np.arange(steps) * (dt * rate)).astype(np.int64)
    power = np.empty((steps, bands))
    for start in range(0, steps, 4096):
        spectrum = np.fft.rfft(windows[centres[start : start + 4096]] * taper)
        power[start : start + 4096] = (spectrum.real**2 + spectrum.imag**2) @ triangles
    if (peak := power.max()) == 0:
        return np.zeros((steps, bands), np.uint8)
    level = 10 * np.log10(np.maximum(power / peak, 1e-30))
    total = np.floor(np.cumsum(np.maximum(1 + level / range_db, 0) ** 2, axis=0))
    return np.asarray(np.diff(total, axis=0, prepend=0) > 0, np.uint8)
