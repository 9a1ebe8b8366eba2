"""What the tests share: the command, and synthetic trials whose classes differ in a rhythm."""

import numpy as np
import pytest

from harness.commands import runner
from heptad.neuro_eeg.trials import Trials


@pytest.fixture
def run(capsys):
    """Run `heptad eeg`, and return its JSON, its table or, where it is to fail, its message."""
    return runner(capsys, "eeg")


@pytest.fixture(scope="session")
def rhythms():
    """Make trials of noise, with 10 Hz on the first channel for "left" and 20 Hz on the last for "right"."""

    def make(count=60, channels=("C3", "Cz", "C4"), sfreq=128, seconds=2, seed=0, **known):
        generator, time = np.random.default_rng(seed), np.arange(round(seconds * sfreq)) / sfreq
        signals = 5 * generator.standard_normal((count, len(channels), len(time)))
        phases = generator.uniform(0, 2 * np.pi, (count, 1))
        signals[0::2, 0] += 15 * np.sin(2 * np.pi * 10 * time + phases[0::2])
        signals[1::2, -1] += 15 * np.sin(2 * np.pi * 20 * time + phases[1::2])
        return Trials.of(signals, sfreq, channels, labels=np.resize(["left", "right"], count), **known)

    return make
