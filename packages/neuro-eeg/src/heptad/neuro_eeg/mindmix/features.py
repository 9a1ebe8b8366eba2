"""From a waveform or an envelope to what the models take."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..signals import band_pass, resample
from .design import MEL_BANDS, Design
from .stretches import Sound

WAVE_RATE = 16_000
_FRAME, _TRANSFORM = 400, 512
_LOUDNESS = 0.6  # the power law of Biesmans and colleagues, 2017
_PIECE = 1 << 21


def resampled(
    read: Callable[[int, int], NDArray[Any]], rows: int, samples: int, rate: float, wanted: float
) -> NDArray[np.float32]:
    """Return (rows, time) at another rate, of a signal that `read` gives a piece at a time.

    Each piece is placed by its own time, so that a rate which is no simple fraction of the other does not drift.
    """
    total, seconds = int(samples * wanted / rate + 1e-6), max(8, int(_PIECE / (rows * max(rate, wanted))))
    whole, step = np.zeros((rows, total), np.float32), round(min(seconds, 120) * wanted)
    for start in range(0, total, step):
        first, stop = max(0, start - round(wanted)), min(total, start + step)
        piece = read(round(first * rate / wanted), min(samples, int((stop / wanted + 1) * rate)))
        piece = resample(np.asarray(piece, np.float64), rate, wanted)[:, start - first : stop - first]
        whole[:, start:stop] = np.pad(piece, ((0, 0), (0, stop - start - piece.shape[1])), "edge")
    return whole


def _mel_filters() -> NDArray[np.float64]:
    """Return (bands, bins): triangles from 50 Hz to 7.6 kHz, evenly spaced in mel."""
    edges = 700 * np.expm1(np.linspace(np.log1p(50 / 700), np.log1p(7600 / 700), MEL_BANDS + 2))
    bins = np.fft.rfftfreq(_TRANSFORM, 1 / WAVE_RATE)
    return np.array([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(MEL_BANDS)])


def mel_amplitudes(wave: NDArray[np.float32], rate: float) -> NDArray[np.float32]:
    """Return (bands, frames) of a waveform at 16 kHz, from windows of 25 ms about each frame's time."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, _FRAME // 2), _FRAME)
    centres = np.round(np.arange(int(len(wave) * rate / WAVE_RATE)) * WAVE_RATE / rate).astype(np.int64)
    taper, filters = np.hanning(_FRAME).astype(np.float32), _mel_filters().astype(np.float32)
    blocks = np.array_split(centres, 1 + len(centres) // 4096)
    powers = [filters @ np.square(np.abs(np.fft.rfft(frames[block] * taper, _TRANSFORM))).T for block in blocks]
    return np.asarray(np.sqrt(np.concatenate(powers, 1)), np.float32)


def _standard(x: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray((x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-9), np.float32)


def from_envelope(name: str, envelope: NDArray[Any], design: Design) -> Sound:
    """Take an envelope at twice the frame rate. Its features are itself, its logarithm, and the rises of both.

    Its floor and its mean are set to 0 and 1 first, so an envelope that was standardised gives the same.
    """
    frames = len(envelope) // 2
    level = np.asarray(envelope[: 2 * frames], np.float64)
    level = (level - np.percentile(level, 1)).clip(0)
    level /= level.mean() or 1.0
    curves = np.stack([level, np.log(level + 0.2)])
    curves = np.concatenate([curves, np.gradient(curves, axis=1).clip(0)])
    curves = band_pass(curves, 2 * design.rate, design.band[0], min(design.band[1] or np.inf, 0.47 * design.rate))
    features = _standard(resample(curves, 2, 1))
    taper = np.hanning(2 * round(design.rate / 8) + 1)
    smooth = np.convolve(np.pad(level, len(taper) // 2, "edge"), taper / taper.sum(), "valid")
    return Sound(name, features, features, np.gradient(smooth) > 1e-3)


def from_wave(
    name: str, wave: NDArray[np.float32], design: Design, speech: Callable[[NDArray[np.float32], int], NDArray[Any]]
) -> Sound:
    """Take a waveform at 16 kHz. `speech` gives wav2vec2's features for a number of frames."""
    bands = mel_amplitudes(wave, 2 * design.rate)
    sound = from_envelope(name, (bands**_LOUDNESS).sum(0), design)
    if design.audio == "envelope":
        return sound
    if design.audio == "mel":
        logs = np.log(bands[:, : 2 * len(sound)] / (bands.mean() or 1.0) + 0.01)
        more = np.asarray(resample(logs, 2, 1) / 2 + 0.5, np.float16)
    else:
        more = speech(wave, len(sound))
    features = more if design.pooled else np.concatenate([sound.envelope.astype(np.float16), more])
    return Sound(name, sound.envelope, features, sound.rises)
