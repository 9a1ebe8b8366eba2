"""Synthetic recordings with focal seizures, for the demo and the tests."""

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np
from scipy.signal import lfilter


def synthetic_recording(
    seconds: float,
    channels: int,
    seizures: Sequence[tuple[float, float, Sequence[int]]],
    *,
    sfreq: float = 256,
    seed: int = 0,
) -> Any:
    """Return a `Raw` of red noise with loud bursts that are no seizures. A seizure is (onset, duration, channels).

    It is a train of spikes that slows from about 9 to 3 Hz while it grows.
    """
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * sfreq)) / sfreq
    signals = lfilter([1], [1, -np.exp(-12 / sfreq)], rng.standard_normal((channels, len(time))))
    signals /= signals.std()
    for onset in rng.uniform(0, seconds, int(seconds / 60)):
        inside = (time >= onset) & (time < onset + rng.uniform(4, 12))
        signals[:, inside] += rng.uniform(0.5, 1.2) * rng.standard_normal((channels, inside.sum()))
    for onset, duration, involved in seizures:
        inside = (time >= onset) & (time < onset + duration)
        share = (time[inside] - onset) / duration
        phase = np.cumsum(rng.uniform(8, 10) - 6 * share) / sfreq
        for channel in involved:
            spikes = np.exp(4 * np.cos(2 * np.pi * (phase + rng.uniform(0, 0.2))) - 4)
            signals[channel, inside] += rng.uniform(4, 6) * (1 + share) * (spikes - spikes.mean())
    names = [f"{'ABCDEFGHIJKLMNOP'[number // 8]}D{number % 8 + 1}" for number in range(channels)]
    volts = signals * rng.uniform(20e-6, 60e-6, (channels, 1))
    raw = mne.io.RawArray(volts, mne.create_info(names, sfreq, "seeg"), verbose="error")
    marks = mne.Annotations([onset for onset, *_ in seizures], [length for _, length, _ in seizures], "sz")
    return raw.set_annotations(marks, verbose="error")
