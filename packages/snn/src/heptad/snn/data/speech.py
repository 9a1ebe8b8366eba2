"""Sound to spikes: a mel spectrogram whose bands fire at a rate that rises with their level."""

from functools import lru_cache

import numpy as np

from heptad.snn.data.recordings import Array

BANDS = 64
# Background is at least this many blocks of 16 ms that are about as quiet as each other, and far below the peak.
_QUIET_BLOCKS, _BELOW_PEAK, _ABOVE_BACKGROUND = 16, 10**-1.2, 2.5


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


def trimmed(wave: Array, rate: int) -> Array:
    """Return a waveform without its offset, with any steady background silenced, and cut to what is left.

    The background's spectrum is that of the quietest blocks. Sound is where the mean ratio to it, over frequencies,
    is well above 1, and two blocks on either side.
    """
    size = max(2, round(0.016 * rate))
    if len(wave) < size:
        return wave
    blocks = np.pad(wave, (0, -len(wave) % size), mode="reflect").reshape(-1, size)
    # A stretch of one value is padding, whatever the offset of the rest.
    live = np.ptp(blocks, axis=1) > 1e-5 * np.ptp(wave)
    if not live.any():
        return np.zeros_like(wave)
    blocks = (blocks - blocks[live].mean()) * live[:, None]
    # Differences weaken a rumble, whose energy would vary too much from block to block.
    power = np.abs(np.fft.rfft(np.diff(blocks, prepend=blocks[:, :1]) * np.hanning(size))) ** 2
    energy = power.sum(axis=1)
    floor = np.partition(energy[live], least := min(_QUIET_BLOCKS, live.sum()) - 1)[least]
    quiet = live & (energy < 3 * floor) & (energy > floor / 3)
    sound, loudness = live, blocks.var(axis=1)
    if quiet.sum() >= _QUIET_BLOCKS and loudness[quiet].mean() < _BELOW_PEAK * loudness.max():
        above = (power / (power[quiet].mean(axis=0) + 1e-4 * floor / size)).mean(axis=1) > _ABOVE_BACKGROUND
        sound = live & (np.convolve(above, np.ones(5), "same") > 0) if above.any() else live
    kept = np.flatnonzero(sound)
    result: Array = (blocks * sound[:, None]).ravel()[kept[0] * size : min((kept[-1] + 1) * size, len(wave))]
    return result
