"""What a program hands to an estimator: `Epochs`, an array, or the list that scikit-learn makes of `Epochs`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heptad.shared import InputError

from .channels import channel_key
from .trials import VOLTS_BELOW, Trials, join


def as_trials(X: Any, sfreq: float | None, channels: Sequence[str] | None) -> Trials:
    """Return trials in µV. `sfreq` and `channels` describe an array, whose channels are otherwise named by number."""
    if isinstance(X, Trials):
        return X
    if isinstance(X, list | tuple) and X and hasattr(X[0], "info"):
        first, *others = (_from_epochs(epochs) for epochs in X)
        return join([first, *(other.pick(first.channels).at_rate(first.sfreq) for other in others)])
    if hasattr(X, "info"):
        return _from_epochs(X)
    try:
        signals = np.asarray(X, np.float32)
    except (TypeError, ValueError):
        raise InputError("X must be mne.Epochs, or an array of numbers of (trials, channels, samples)") from None
    if signals.ndim != 3 or not signals.size:
        raise InputError(f"X has the shape {signals.shape}, and must be (trials, channels, samples)")
    if sfreq is None or not sfreq > 0:
        raise InputError("an array does not say its rate; give the estimator sfreq= in Hz, or pass mne.Epochs")
    names = [str(number + 1) for number in range(signals.shape[1])] if channels is None else list(channels)
    if len(names) != signals.shape[1]:
        raise InputError(f"X has {signals.shape[1]} channels, and {len(names)} are expected: {', '.join(names)}")
    if len(set(map(channel_key, names))) < len(names):
        raise InputError(f"the channels {', '.join(names)} name an electrode twice")
    _check_finite(signals)
    deviations = signals.std(-1)
    in_volts = deviations.any() and np.median(deviations[deviations > 0]) < VOLTS_BELOW
    return Trials.of(signals * 1e6 if in_volts else signals, sfreq, names)


def _from_epochs(epochs: Any) -> Trials:
    from .recordings import from_epochs

    trials = from_epochs(epochs)
    _check_finite(trials.signals)
    return replace(trials, notes=())


def _check_finite(signals: Any) -> None:
    if not (finite := np.isfinite(signals).all((1, 2))).all():
        raise InputError(f"trial {int(np.argmin(finite))} of X holds NaN or infinity")
