"""Synthetic "words" for the demo and the tests: two bands of spikes that glide, as formants do."""

import numpy as np

from .data import Samples, from_arrays

WORDS = ("rise", "fall", "peak", "dip", "meet", "part")


def words(count: int, *, steps: int = 50, channels: int = 48, seed: int = 0) -> Samples:
    """Return that many recordings. Each pair of words differs only in the order of time."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % len(WORDS)
    start, length = generator.uniform(0, 0.25, (count, 1)), generator.uniform(0.55, 0.75, (count, 1))
    phase = (np.linspace(0, 1, steps) - start) / length
    arch = np.abs(2 * phase - 1)
    lower = np.stack([phase, 1 - phase, 1 - arch, arch, phase, 1 - phase])[labels, np.arange(count)]
    upper = np.where(labels[:, None] >= 4, 1 - lower, lower)
    pitch, place = generator.normal(0, 0.03, (count, 1)), np.linspace(0, 1, channels)
    rate = np.full((count, steps, channels), 0.02)
    for centre in (0.1 + 0.35 * lower + pitch, 0.55 + 0.35 * upper + pitch):
        rate += (
            0.6 * ((phase >= 0) & (phase <= 1))[..., None] * np.exp(-0.5 * ((place - centre[..., None]) / 0.04) ** 2)
        )
    spikes = (generator.random(rate.shape) < rate).astype(np.uint8)
    return from_arrays(spikes, labels, still=False, dt=0.01, classes=WORDS)
