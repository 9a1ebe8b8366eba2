"""The control for labels: logistic regression on the sound alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stretches import Sound, Stretch, windows

_MOST_WINDOWS = 20_000


def described(sound: Sound, starts: Sequence[int], size: int, rate: int) -> NDArray[np.float64]:
    """Return (windows, features + 1): each feature's mean and deviation, the envelope's spectrum, and a 1."""
    rows = []
    for start in starts:
        features, envelope = (windows(signal, [start], size)[0] for signal in (sound.features, sound.envelope))
        power = np.square(np.abs(np.fft.rfft(envelope * np.hanning(size), max(size, 2 * rate)))) / size
        hertz = np.fft.rfftfreq(max(size, 2 * rate), 1 / rate)
        bands = [power[:, (low < hertz) & (hertz <= low + 1)].mean(1) for low in range(min(15, rate // 2))]
        rows.append(np.r_[features.mean(1), features.std(1), np.log(np.ravel(bands) + 1e-6), 1.0])
    return np.array(rows, np.float64)


def fit_audio_only(stretches: Sequence[Stretch], classes: Sequence[str], size: int, rate: int) -> NDArray[Any]:
    """Return (features + 1, classes), which gives logits from `described`."""
    from sklearn.linear_model import LogisticRegression

    hop = max(size // 2, sum(map(len, stretches)) // _MOST_WINDOWS)
    own = [(s, range(0, len(s) - size + 1, hop)) for s in stretches if s.label in classes and len(s) >= size]
    x = np.concatenate([described(stretch.sounds[0], starts, size, rate) for stretch, starts in own])[:, :-1]
    y = np.concatenate([np.full(len(starts), classes.index(stretch.label)) for stretch, starts in own])
    mean, deviation = x.mean(0), x.std(0) + 1e-6
    fitted = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit((x - mean) / deviation, y)
    weights = np.vstack([(fitted.coef_ / deviation).T, fitted.intercept_ - fitted.coef_ @ (mean / deviation)])
    return np.asarray(weights if len(classes) > 2 else np.c_[np.zeros(len(weights)), weights], np.float32)
