"""Signals at 200 Hz as frames of one second, two a second: scaling, spectrograms and masks. Time is the last axis."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared import InputError

SFREQ, FRAME, HOP = 200.0, 200, 100
BAND = 5  # bins to a patch of the frequency path, and to a masked band
# A channel whose deviation is below this share of its offset holds only rounding errors.
_FLAT = 1e-6


def count_frames(samples: int) -> int:
    """Return T = ⌊(L − 200)/100⌋ + 1."""
    if samples < FRAME:
        raise InputError(f"a token describes 1 s, and these trials are {samples / SFREQ:g} s long; cut longer ones")
    return (samples - FRAME) // HOP + 1


def span(frames: int) -> int:
    """Return the samples that this many frames cover."""
    return FRAME + HOP * (frames - 1)


def to_windows(signals: Tensor, frames: int) -> Tensor:
    """Cut (…, L) into (…, windows, samples) of at most `frames` frames. The last window ends with the last frame."""
    total = count_frames(signals.shape[-1])
    frames = min(frames, total)
    starts = [min(start, total - frames) for start in range(0, total, frames)]
    return signals.unfold(-1, span(frames), HOP)[..., starts, :]


def from_windows(values: Tensor, total: int) -> Tensor:
    """Join (…, windows, frames) into (…, total). The last window gives the frames that no other has."""
    whole = values[..., :-1, :].flatten(-2)
    return torch.cat([whole, values[..., -1, whole.shape[-1] - total :]], -1)


def normalise(signals: Tensor, highest: int = 100) -> Tensor:
    """Remove the mean and what is above `highest` Hz, and divide by the 95th percentile of the absolute value.

    No constant is added to the divisor, so the unit does not matter. A flat channel becomes zero.
    """
    mean = signals.mean(-1, keepdim=True)
    centred = signals - mean
    peak = centred.abs().amax(-1, keepdim=True)
    centred = torch.where(peak > _FLAT * mean.abs(), centred / peak, 0)
    centred = centred - centred.mean(-1, keepdim=True)
    if highest < SFREQ / 2:
        centred = _low_pass(centred, highest)
    below, part = divmod(0.95 * (signals.shape[-1] - 1), 1)
    largest = centred.abs().topk(signals.shape[-1] - int(below)).values
    percentile = torch.lerp(largest[..., -1:], largest[..., -2:-1], part)
    # A channel that is flat but for a short burst would have a percentile near zero.
    size = torch.maximum(percentile, 0.1 * centred.std(-1, keepdim=True))
    return torch.where(size > 0, centred / size, 0)


def spectrogram(signals: Tensor, bins: int = 100) -> Tensor:
    """Return the STFT's magnitude under a periodic Hann window, as (…, T, bins). Bin f is f Hz."""
    window = torch.hann_window(FRAME, dtype=signals.dtype, device=signals.device)
    spectra: Tensor = torch.fft.rfft(signals.unfold(-1, FRAME, HOP) * window)[..., :bins].abs()
    return spectra


def smooth(spectra: Tensor, smoothing: float) -> Tensor:
    """Replace the power at f Hz, in magnitudes (…, bins), by a Gaussian mean of deviation ½ + `smoothing`·f Hz."""
    hertz = torch.arange(spectra.shape[-1], dtype=spectra.dtype, device=spectra.device)
    distances = (hertz[:, None] - hertz) / (0.5 + smoothing * hertz)
    weights = torch.where(distances.abs() < 6, torch.exp(-0.5 * distances.square()), 0)
    return (spectra.square() @ (weights / weights.sum(0))).sqrt()


def draw_masks(kind: str, count: int, frames: int, bins: int, generator: np.random.Generator) -> Tensor:
    """Return the cells that stay in each view, as (views, count, frames, bins). The second view is the complement.

    With "bands", half the bands and ⌊T/2⌋ frames are hidden, and a cell stays if its band and its frame both do.
    "random" keeps as many cells, anywhere. "none" gives one view, which is whole.
    """

    def keep(among: int, hidden: int) -> NDArray[np.bool_]:
        return generator.random((count, among)).argsort(1) >= hidden

    bands = bins // BAND
    if kind == "none":
        return torch.ones(1, count, frames, bins, dtype=torch.bool)
    if kind == "random":
        staying = (frames - frames // 2) * (bands - bands // 2) * BAND
        kept = keep(frames * bins, frames * bins - staying).reshape(count, frames, bins)
    else:
        kept = keep(frames, frames // 2)[:, :, None] & keep(bands, bands // 2).repeat(BAND, 1)[:, None]
    return torch.from_numpy(np.stack([kept, ~kept]))


def _low_pass(signals: Tensor, highest: int) -> Tensor:
    """Fade the spectrum out over the 5 Hz above `highest`. The mirror image keeps the ends from meeting in a step."""
    hertz = torch.linspace(0, SFREQ / 2, signals.shape[-1] + 1, dtype=signals.dtype, device=signals.device)
    gain = torch.cos(((hertz - highest) / BAND).clamp(0, 1) * math.pi / 2).square()
    mirrored = torch.cat([signals, signals.flip(-1)], -1)
    result: Tensor = torch.fft.irfft(torch.fft.rfft(mirrored) * gain)[..., : signals.shape[-1]]
    return result
