"""Made-up talkers, and EEG that follows them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from heptad.shared.tables import write_table

SFREQ = 64
CHANNELS = ("Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T7", "C3", "Cz", "C4", "T8", "P3", "Pz", "P4", "Oz")
_TOPOGRAPHY = np.array([3, 3, 2, 8, 10, 8, 2, -4, 6, 9, 6, -4, 0, 2, 0, -3]) / 10


def syllables(seconds: float, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return an envelope at 64 Hz: bursts of uneven length and loudness, with pauses."""
    lengths = generator.integers(7, 26, int(10 * seconds) + 1)
    bursts = [np.hanning(length) * generator.gamma(3) * (generator.random() > 0.15) for length in lengths]
    return np.asarray(np.concatenate(bursts)[: round(seconds * SFREQ)])


def listening(envelope: NDArray[Any], strength: float, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return (channels, samples) in µV: a response 50 to 250 ms after the envelope, `strength` times the noise."""
    time = np.arange(26) / SFREQ
    kernel = sum(size * np.exp(-(((time - peak) / 0.03) ** 2)) for peak, size in ((0.05, 0.5), (0.11, -1), (0.19, 0.8)))
    response = lfilter(kernel, 1, envelope - envelope.mean())
    noise = lfilter([1], [1, -0.8], generator.standard_normal((len(CHANNELS) + 1, len(envelope))))
    noise = noise[1:] + noise[0]
    return np.asarray(10 * (noise / noise.std() + strength * np.outer(_TOPOGRAPHY, response / response.std())))


def voiced(envelope: NDArray[Any], pitch: float, rate: int = 8000) -> NDArray[np.float64]:
    """Return a buzz of this pitch whose loudness follows the envelope."""
    time = np.arange(round(len(envelope) * rate / SFREQ)) / rate
    phase = 2 * np.pi * pitch * (time + 0.002 * np.sin(5 * time))
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 5))
    wave = wave * np.interp(time * SFREQ, np.arange(len(envelope)), envelope) ** (1 / 0.6)
    return np.asarray(0.9 * wave / np.abs(wave).max())


def write_study(
    folder: Path, *, listeners: int = 3, trials: int = 6, seconds: float = 40, strength: float = 0.12, seed: int = 0
) -> Path:
    """Write two talkers for each trial, each listener's EEG, and their table. The last trial is the test part."""
    import soundfile

    generator, rows = np.random.default_rng(seed), []
    folder.mkdir(parents=True, exist_ok=True)
    for trial in range(1, trials + 1):
        voices = {f"{name}{trial}.flac": syllables(seconds, generator) for name in ("low", "high")}
        for (name, envelope), pitch in zip(voices.items(), (110, 210), strict=True):
            soundfile.write(folder / name, voiced(envelope, pitch), 8000)
        for listener in range(1, listeners + 1):
            attended, ignored = list(voices)[:: (-1) ** (trial + listener)]
            eeg = listening(voices[attended] + 0.3 * voices[ignored], strength, generator)
            name = f"S{listener}_trial{trial}.npz"
            np.savez(folder / name, eeg=eeg.astype(np.float32), sfreq=SFREQ, ch_names=CHANNELS)
            rows.append([name, attended, ignored, "test" if trial == trials else ""])
    write_table(folder / "pairs.csv", ["eeg", "audio", "ignored", "split"], rows)
    return folder / "pairs.csv"


def write_switch(folder: Path, seconds: float, *, strength: float = 0.12, seed: int = 0) -> tuple[Path, list[Path]]:
    """Write two voices, and EEG that follows the low one and then the high one, for `seconds` each."""
    import soundfile

    generator, voices = np.random.default_rng([seed, 1]), [folder / "low.flac", folder / "high.flac"]
    low, high = (syllables(2 * seconds, generator) for _ in voices)
    for file, envelope, pitch in zip(voices, (low, high), (110, 210), strict=True):
        soundfile.write(file, voiced(envelope, pitch), 8000)
    followed = np.where(np.arange(len(low)) < seconds * SFREQ, low + 0.3 * high, high + 0.3 * low)
    np.savez(folder / "switch.npz", eeg=listening(followed, strength, generator), sfreq=SFREQ, ch_names=CHANNELS)
    return folder / "switch.npz", voices
