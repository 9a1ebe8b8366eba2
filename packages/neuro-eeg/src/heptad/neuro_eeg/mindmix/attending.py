"""Which of several simultaneous sounds is followed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import write_table

from ..recordings.sources import Source
from .applying import Progress, familiar, read_for, starts_of, times
from .model import MindMix, as_model
from .reading.audio import Audio
from .reading.pairs import one_pair
from .stretches import Stretch
from .tallies import TIE, Scorer, shifts

_SHIFTS = 3


def choices(scores: NDArray[Any]) -> NDArray[np.int64]:
    """Return the column of each row's greatest score, or -1 for a tie."""
    alone = (scores >= scores.max(1, keepdims=True) - TIE).sum(1) == 1
    return np.where(alone, scores.argmax(1), -1)


@dataclass(frozen=True)
class Attention:
    """A row for each window: its trial, its onset in seconds, and the `scores` (windows, candidates).

    `backward` holds the linear model's correlations, and `shifted` the network's scores with the EEG shifted in time.
    """

    candidates: tuple[str, ...]
    window: float
    trials: list[str]
    onsets: list[float]
    scores: NDArray[np.float64]
    backward: NDArray[np.float64]
    shifted: NDArray[np.float64]
    notes: tuple[str, ...] = ()

    @property
    def choices(self) -> NDArray[np.int64]:
        """The attended candidate of each window, from 0, or -1 for a tie."""
        return choices(self.scores)

    @property
    def shares(self) -> dict[str, list[float]]:
        """The share of the windows that each candidate wins: by the network, the backward model, and the control."""
        return {
            name: [float(np.mean(choices(scores) == number)) for number in range(len(self.candidates))]
            for name, scores in (("mindmix", self.scores), ("backward", self.backward), ("shifted", self.shifted))
        }

    def save(self, path: PathLike) -> None:
        """Write a table with a row for each window."""
        names = [*self.candidates, ""]
        header = ["trial", "onset", "duration", "attended", "backward", *(f"score {name}" for name in self.candidates)]
        rows = zip(self.trials, self.onsets, self.choices, choices(self.backward), self.scores.round(5), strict=True)
        write_table(path, header, ([t, at, self.window, names[a], names[b], *s.tolist()] for t, at, a, b, s in rows))


def _each(scorer: Scorer, stretch: Stretch, starts: range, size: int) -> NDArray[np.float64]:
    """Return (windows, sounds). Each sound has a call to itself, so that not even rounding depends on the others."""
    pairs = np.array([(start, 0, start) for start in starts])
    return np.stack([scorer.scores(stretch, [sound], pairs, size) for sound in stretch.sounds], 1)


def attend(
    model: MindMix | PathLike,
    eeg: Source,
    candidates: Sequence[Audio],
    *,
    window: float = 5.0,
    hop: float | None = None,
    device: str = "auto",
    on_progress: Progress = None,
    **known: Any,
) -> Attention:
    """Score each candidate in windows of `window` seconds, one every `hop`. `known` are fields of `Pair`.

    The candidates played at the same time. Each is fused with the EEG on its own, and their order does not matter.
    """
    if isinstance(candidates, str | os.PathLike) or len(candidates) < 2:
        raise InputError("attention needs two sounds or more; for a stereo file, name FILE:left and FILE:right")
    if hop is not None and not 0 < hop < 1e5:
        raise InputError(f"--hop must be above 0 seconds, not {hop:g}")
    model = as_model(model, device)
    rate, size = model.design.rate, model.design.frames(window)
    corpus = read_for(model, [one_pair(eeg, candidates, known)], on_progress)
    corpus.notes += familiar(model, [sound for stretch in corpus.stretches for sound in stretch.sounds])
    trials, onsets, scores, backward, shifted = [], [], [], [], []
    parts = starts_of(corpus.stretches, size, max(1, round((hop or window) * rate)), rate)
    for number, (stretch, starts) in enumerate(parts):
        if on_progress:
            on_progress(number / len(parts), stretch.trial)
        trials += [stretch.trial] * len(starts)
        onsets += times(stretch, starts, rate)
        scores.append(_each(model, stretch, starts, size))
        backward.append(_each(model.backward, stretch, starts, size))
        for shift in shifts(stretch, rate, _SHIFTS):
            shifted.append(_each(model, stretch.shifted(shift), starts, size))
    names = tuple(f"sound {n}" if isinstance(c, tuple) else os.fspath(c) for n, c in enumerate(candidates, 1))
    own, linear, control = map(np.concatenate, (scores, backward, shifted))
    return Attention(names, size / rate, trials, onsets, own, linear, control, tuple(corpus.notes))
