"""Trials as the package passes them around: an array, with whose each trial is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heptad.shared import InputError

from .channels import channel_key
from .preparation import Preparation
from .signals import resample
from .wording import listed

TRAIN, VALIDATION, TEST = 0, 1, 2
PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
PER_TRIAL = ("signals", "labels", "subjects", "sessions", "runs", "files", "onsets", "split")
# Scalp EEG is far below 1 mV and far above 1 nV, so a smaller deviation than this is in volts.
VOLTS_BELOW = 1e-3


@dataclass(frozen=True)
class Trials:
    """`signals` is (trials, channels, samples) in µV, and the other arrays have an entry per trial.

    Labels, subjects, sessions, runs and files are text, empty where unknown. `onsets` are the seconds from the start of
    a trial's file to its first sample, or NaN. `split` holds TRAIN, VALIDATION and TEST, or -1 where the data state
    none. `tmin` is the time of the first sample from its event. `name` is that of the data set. `preparation` repeats
    these trials on other files, with every default written out. `notes` are sentences for the user.
    """

    signals: NDArray[np.float32]
    sfreq: float
    channels: tuple[str, ...]
    labels: NDArray[np.str_]
    subjects: NDArray[np.str_]
    sessions: NDArray[np.str_]
    runs: NDArray[np.str_]
    files: NDArray[np.str_]
    onsets: NDArray[np.float64]
    split: NDArray[np.int8]
    tmin: float = 0.0
    name: str = ""
    preparation: Preparation = field(default_factory=Preparation)
    ignored: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, signals: ArrayLike, sfreq: float, channels: Sequence[str], **known: Any) -> Self:
        """Return trials from what is known of them. One value may stand for all trials."""
        signals = np.asarray(signals, np.float32)
        columns: dict[str, Any] = {}
        for name in PER_TRIAL[1:]:
            blank, kind = {"onsets": (np.nan, np.float64), "split": (-1, np.int8)}.get(name, ("", np.str_))
            columns[name] = np.broadcast_to(np.asarray(known.pop(name, blank)).astype(kind), len(signals)).copy()
        return cls(signals, float(sfreq), tuple(channels), **columns, **known)

    def __len__(self) -> int:
        return len(self.signals)

    @property
    def seconds(self) -> float:
        """The length of a trial."""
        return float(self.signals.shape[-1] / self.sfreq)

    def take(self, chosen: Any) -> Self:
        """Return the trials that a mask, a slice or indices choose."""
        return replace(self, **{name: getattr(self, name)[chosen] for name in PER_TRIAL})

    def part(self, which: int) -> Self:
        """Return the trials of TRAIN, VALIDATION or TEST."""
        return self.take(self.split == which)

    def at_rate(self, sfreq: float) -> Self:
        """Return the trials at another rate."""
        if abs(sfreq / self.sfreq - 1) < 1e-9:
            return self
        blocks = np.array_split(self.signals, max(1, min(len(self), self.signals.size >> 22)))
        return replace(self, signals=np.concatenate([resample(b, self.sfreq, sfreq) for b in blocks]), sfreq=sfreq)

    def missing(self, channels: Sequence[str]) -> list[str]:
        """Return those of `channels` that these trials lack, under any spelling."""
        keys = set(map(channel_key, self.channels))
        return [name for name in channels if channel_key(name) not in keys]

    def pick(self, channels: Sequence[str]) -> Self:
        """Return these channels, in this order and spelling."""
        if tuple(channels) == self.channels:
            return self
        if missing := self.missing(channels):
            raise InputError(
                f"{self.name or 'the data'}: has no channel {listed(missing)}; it has {listed(self.channels)}"
            )
        places = {channel_key(name): place for place, name in enumerate(self.channels)}
        order = [places[channel_key(name)] for name in channels]
        return replace(self, signals=self.signals[:, order], channels=tuple(channels))


def join(parts: Sequence[Trials]) -> Trials:
    """Put trials of one rate, length and order of channels end to end. The first speaks for all."""
    if len(parts) == 1:
        return parts[0]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in PER_TRIAL}
    notes = tuple(dict.fromkeys(text for part in parts for text in part.notes))
    ignored = tuple(dict.fromkeys(name for part in parts for name in part.ignored))
    return replace(parts[0], **arrays, notes=notes, ignored=ignored)


def is_measurement(labels: NDArray[Any], subjects: NDArray[np.str_] | None = None) -> bool:
    """Whether labels call for regression: all are numbers, and they are many or not all whole.

    Where each of the `subjects` has one label, such as an age, they are many if most subjects have their own.
    """
    try:
        values = np.unique(labels.astype(np.float64))
    except (TypeError, ValueError):
        return False
    if subjects is not None and one_label_each(labels, subjects) and len(values) > max(2, len(np.unique(subjects)) / 2):
        return True
    repeated = len(values) <= 12 and len(labels) >= 5 * len(values)
    return not repeated and bool(len(values) > max(20, len(labels) / 4) or (values != np.round(values)).any())


def one_label_each(labels: NDArray[Any], subjects: NDArray[np.str_]) -> bool:
    """Whether there are several subjects, and a label says no more than whose trial it is."""
    return 1 < len(np.unique(subjects)) == len(set(zip(subjects.tolist(), labels.tolist(), strict=True)))
