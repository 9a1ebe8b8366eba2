"""A recording as consecutive windows, a piece at a time, and what is usual in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct

from heptad.shared import InputError

from ..preparation import Preparation
from ..recordings.cleaning import filter_notes
from ..recordings.cutting import cut, pick_channels
from ..recordings.events import Events
from ..recordings.recording import Origin, Recording
from ..signals import resample
from ..trials import Trials
from ..wording import listed
from .intervals import Times

Signals = NDArray[np.float32]
# What is usual comes from at most this many seconds, in stretches spread evenly over the recording.
SURVEYED, STRETCHES = 600, 100
MOST_CLIPS = 2000
# The quantile that counts as usual. A recording that was clipped around a seizure may be more than half seizure.
USUAL = 0.25
FAINT = 1 / 3  # of the median line length. Below it, an electrode is taken to have lost contact.
FLAT = 1e-6  # of the largest channel's deviation


class Unusable(InputError):
    """A recording has no signal to work on. Among several, it is passed over."""


@dataclass(frozen=True)
class Windows:
    """Windows of `seconds` from a recording. With `samples`, each is resampled to that many."""

    recording: Recording
    preparation: Preparation
    seconds: float
    samples: int | None
    notes: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        recording, steps = self.recording, self.preparation
        told = [*recording.notes, *pick_channels(recording, steps, None).notes, *filter_notes(recording.sfreq, steps)]
        if idle := [f"--{name}" for name in ("window", "length", "resample") if getattr(steps, name)]:
            told.append(f"Not used, since the detector sets the windows and the rate: {listed(idle)}.")
        self.notes.update(dict.fromkeys(told))

    @property
    def channels(self) -> list[str]:
        return pick_channels(self.recording, self.preparation, None).names

    def read(self, spans: Times | None = None) -> Iterator[tuple[Times, Signals]]:
        """Yield onsets and (windows, channels, samples). A piece has no gap; windows over a gap are left out."""
        events = None if spans is None else Events.of(spans[:, 0], spans[:, 1] - spans[:, 0], "span")
        part = replace(self.recording, origin=Origin(spans=events))
        steps = replace(self.preparation, events=None, window=None, length=self.seconds, resample=None)
        for trials in cut(part, steps, labelled=False):
            if spans is None:
                self.notes.update(dict.fromkeys(re.sub(r"\btrial(?=s? )", "window", text) for text in trials.notes))
            signals = at_length(trials.signals, self.samples) if len(trials) else trials.signals
            edges = np.flatnonzero(self.breaks(trials.onsets)) + 1
            yield from zip(np.split(trials.onsets, edges), np.split(signals, edges), strict=True) if len(trials) else ()

    def breaks(self, onsets: Times) -> NDArray[np.bool_]:
        """Return, for each two neighbours, whether the signal jumps between them."""
        stretches = np.searchsorted(self.recording.events.breaks(), onsets + 0.5 * self.seconds)
        return (np.abs(np.diff(onsets) - self.seconds) > 1.5 / self.recording.sfreq) | (np.diff(stretches) > 0)

    def sample(self) -> Signals:
        """Return windows from all over the recording."""
        total, spans = self.recording.seconds, None
        if total > SURVEYED:
            length = self.seconds * max(1, SURVEYED // STRETCHES // self.seconds)
            starts = np.linspace(0, total - length, int(min(STRETCHES, total // length)))
            spans = np.stack([starts, starts + length], 1)
        if not (pieces := [signals for _, signals in self.read(spans)]):
            lost = "Its signal is missing, marked as bad or rejected; --channels leaves out a dead channel."
            why = lost if total >= self.seconds else f"It lasts {total:g} s."
            raise Unusable(f"{self.recording.file}: gives no window of {self.seconds:g} s. {why}")
        return np.concatenate(pieces)


def at_length(signals: Signals, samples: int | None) -> Signals:
    """Resample each window to this many samples."""
    if samples in (None, signals.shape[-1]) or samples is None:
        return signals
    result = resample(signals, signals.shape[-1], samples)[..., :samples]
    padding = [(0, 0)] * (signals.ndim - 1) + [(0, samples - result.shape[-1])]
    return np.pad(result, padding, "edge").astype(np.float32, copy=False)


def narrowed(signals: Signals, share: float) -> Signals:
    """Keep this share of the band, as a recorder with a lower rate would."""
    if share == 1:
        return signals
    kept = dct(signals, norm="ortho")[..., : max(2, round(share * signals.shape[-1]))]
    return np.asarray(idct(kept, n=signals.shape[-1], norm="ortho"), np.float32)


@dataclass(frozen=True)
class Survey:
    """For each channel: its usual log deviation and log line length, whether it ever moves, and its merit."""

    levels: NDArray[np.float32]
    live: NDArray[np.bool_]
    merits: NDArray[np.float64]

    def best(self, count: int | None) -> NDArray[np.intp]:
        """Return, in the file's order, the live channels with the highest variance / (1 + kurtosis)."""
        ranked = np.argsort(-self.merits, kind="stable")
        return np.sort(ranked[self.live[ranked]][: count or None])


def survey(windows: Signals, segment: int | None, where: str) -> Survey:
    """Describe (windows, channels, samples), by segments of this many samples. Faint segments do not count."""
    rows = [_describe(windows[:, channel], segment or windows.shape[-1]) for channel in range(windows.shape[1])]
    table = np.array(rows)
    live = table[:, 0] > table[:, 0].max() + np.log(FLAT)
    if not live.any():
        raise Unusable(f"{where}: every channel is flat.")
    return Survey(np.where(live[:, None], table[:, :2], 0).astype(np.float32), live, table[:, 2])


def _describe(windows: NDArray[Any], segment: int) -> Sequence[float]:
    cells = windows[:, : windows.shape[1] // segment * segment].reshape(-1, segment).astype(np.float64)
    # Resampling turns a constant into its own rounding errors.
    cells = cells[np.ptp(cells, axis=1) > 1e-6 * np.abs(cells).max(1)]
    if not len(cells):
        return -np.inf, -np.inf, 0.0
    lengths = np.abs(np.diff(cells)).mean(1)
    sizes = np.quantile(np.stack([cells.std(1), lengths])[:, lengths >= FAINT * np.median(lengths)], USUAL, axis=1)
    centred = (windows - windows.mean(1, keepdims=True, dtype=np.float64)).ravel()
    variance = centred.var()
    # Pearson's kurtosis is at least 1. The excess would let the divisor reach zero.
    return *np.log(sizes), variance / (1 + np.mean((centred**2 / variance) ** 2))


def by_subject(trials: Trials) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield each subject's trials, and those of them, evenly spread, that say what is usual."""
    for subject in np.unique(trials.subjects):
        own = np.flatnonzero(trials.subjects == subject)
        yield own, own[:: 1 + len(own) // MOST_CLIPS]
