"""A synthetic study of motor imagery, for the demo."""

from pathlib import Path

import numpy as np

from heptad.shared.tables import write_table

from .signals import band_pass

CHANNELS = ("C3", "Cz", "C4", "Pz")
TRIAL, PAUSE = 2.0, 1.0


def write_study(folder: Path, *, subjects: int = 9, runs: int = 3, trials: int = 24, seed: int = 0) -> Path:
    """Write a FIF file for each run of each subject, and return the table that lists them.

    Imagining a hand weakens the mu rhythm of the other hemisphere. Subjects differ in its frequency, its strength and
    how the electrodes mix it, and their amplifiers in rate and in how they spell the channels.
    """
    import mne

    generator, rows = np.random.default_rng(seed), []
    for subject in range(1, subjects + 1):
        sfreq, spelling = ((128, "{}"), (250, "EEG {}-Ref"), (160, "{}.."))[subject % 3]
        peak, left_over = generator.uniform(9, 12), generator.uniform(0.45, 0.8)
        mixing = np.array([[1, 0.2], [0.4, 0.4], [0.2, 1], [0.2, 0.2]]) + 0.1 * generator.standard_normal((4, 2))
        for run in range(1, runs + 1):
            hands = generator.permutation(np.arange(trials) % 2)
            onsets = PAUSE + (TRIAL + PAUSE) * np.arange(trials)
            samples = round((onsets[-1] + TRIAL + PAUSE) * sfreq)
            mu = band_pass(generator.standard_normal((2, samples)), sfreq, peak - 2, peak + 2)
            mu *= 8 / mu.std()
            for onset, hand in zip(onsets, hands, strict=True):
                mu[1 - hand, round(onset * sfreq) : round((onset + TRIAL) * sfreq)] *= left_over
            noise = generator.standard_normal((4, samples))
            background = band_pass(noise.cumsum(1) * 30 / sfreq**0.5 + 2 * noise, sfreq, 1, 45)
            info = mne.create_info([spelling.format(name) for name in CHANNELS], sfreq, "eeg")
            raw = mne.io.RawArray(1e-6 * (mixing @ mu + background), info, verbose="error")
            raw.set_annotations(mne.Annotations(onsets, TRIAL, np.array(["left", "right"])[hands]))
            rows.append([f"subject{subject}_run{run}_raw.fif", subject, run])
            raw.save(folder / str(rows[-1][0]), overwrite=True, verbose="error")
    write_table(folder / "synthetic study.csv", ["file", "subject", "run"], rows)
    return folder / "synthetic study.csv"
