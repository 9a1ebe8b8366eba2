"""The log odds of a seizure along a recording, by a model or by line length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..preparation import Preparation
from ..recordings.cutting import is_average
from ..recordings.recording import Recording
from ..wording import listed
from .intervals import Times
from .windows import Signals, Survey, Windows, survey

if TYPE_CHECKING:
    from .model import Model

LINE_LENGTH = "line-length"
# Line length's odds are even at this many times the usual, and grow with this power of it.
EVEN, POWER = 2.0, 4
Scorer = Callable[[Signals], NDArray[np.float32]]


def open_detector(model: "Model | PathLike", device: str, needs: str = "seizure") -> "Model | None":
    """Return a model, or None for line length, which needs no torch."""
    if str(model).lower().replace("_", "-") == LINE_LENGTH:
        return None
    from .model import as_model

    return as_model(model, device, needs=needs)


def line_length_odds(signals: Signals, found: Survey) -> NDArray[np.float32]:
    """Return (windows, channels)."""
    logs = np.log(np.abs(np.diff(signals)).mean(-1).clip(1e-12)) - found.levels[:, 1]
    return np.asarray(POWER * (logs.clip(-5, 5) - np.log(EVEN)), np.float32)


def applied(model: "Model | None", given: Preparation | None) -> Preparation:
    """Return the model's filters and an average reference, with the changes given. The reference "none" takes it off.

    Channels' names carry over only where the head is tied to one montage.
    """
    given, own = given or Preparation(), model.preparation if model else Preparation()
    if model and model.channels:
        steps = Preparation(band=own.band, notch=own.notch, reference=own.reference, channels=own.channels)
    else:
        steps = Preparation(band=own.band, notch=own.notch, reference=("average",) if _averages(own) else None)
    steps = steps.updated(given)
    return replace(steps, reference=None) if given.reference == ("none",) else steps


def _averages(own: Preparation) -> bool:
    # Trials write an average out as the names of its channels.
    return is_average(own) or len(own.reference or ()) > 2


def not_carried(model: "Model | None", given: Preparation | None) -> list[str]:
    """Tell of the channels that the model's training named, unless the user has named others."""
    if model is None or model.channels:
        return []
    own, given = model.preparation, given or Preparation()
    named = {"channels": own.channels, "reference": None if _averages(own) else own.reference}
    return [
        f"The model was trained with --{flag} {listed(names, 6)}; pass that again if it applies here."
        for flag, names in named.items()
        if names and not getattr(given, flag)
    ]


@dataclass(frozen=True)
class Scanner:
    """A detector, set up for one recording. `chosen` are the channels that it decides by."""

    model: "Model | None"
    windows: Windows
    found: Survey
    chosen: NDArray[np.intp]

    @classmethod
    def of(cls, model: "Model | None", recording: Recording, preparation: Preparation, keep: int) -> "Scanner":
        if not (isinstance(keep, int) and keep >= 0):
            raise InputError(f"keep must be a number of channels, or 0 for all, not {keep!r}")
        if is_average(preparation) and len(preparation.channels or recording.channels) == 1:
            raise InputError(f"{recording.file}: one channel less its own average is nothing; pass --reference none")
        if model is None:
            windows = Windows(recording, preparation, 1.0, None)
            found = survey(windows.sample(), None, recording.file)
            return cls(None, windows, found, found.best(keep))
        from .scoring import channels_for

        design = model._design
        windows = Windows(recording, preparation, design.seconds, design.step * design.segment)
        found = survey(windows.sample(), design.segment, recording.file)
        return cls(model, windows, found, channels_for(model, found, keep))

    def together(self, on_progress: Callable[[float, str], None] | None = None) -> tuple[Times, NDArray[np.float64]]:
        """Return each window's onset, and its log odds by the chosen channels."""
        pieces, total = [], self.windows.recording.seconds
        for onsets, odds in self._scan(None, alone=False):
            pieces.append((onsets, odds))
            if on_progress:
                on_progress(onsets[-1] / total, f"{onsets[-1] / 3600:.1f} of {total / 3600:.1f} h")
        times, scores = zip(*pieces, strict=True)
        return np.concatenate(times), np.concatenate(scores).astype(np.float64)

    def alone(self, start: float, stop: float) -> Iterator[tuple[Times, NDArray[np.float32]]]:
        """Yield onsets and (windows, channels): the log odds by each channel of the file alone. A flat one gets NaN."""
        for onsets, odds in self._scan(np.array([[start, stop]]), alone=True):
            yield onsets, np.where(self.found.live, odds, np.nan)

    def _scan(self, spans: Times | None, *, alone: bool) -> Iterator[tuple[Times, NDArray[np.float32]]]:
        scorer, last = None, np.nan
        for onsets, signals in self.windows.read(spans):
            if scorer is None or self.windows.breaks(np.array([last, onsets[0]]))[0]:
                scorer = self._scorer(alone)
            last = onsets[-1]
            yield onsets, scorer(signals)

    def _scorer(self, alone: bool) -> Scorer:
        """Return what scores the pieces of one unbroken stretch."""
        if (model := self.model) is None:
            if alone:
                return lambda signals: line_length_odds(signals, self.found)
            return lambda signals: line_length_odds(signals, self.found)[:, self.chosen].mean(1)
        import torch

        from .scoring import Stream, levels_for, segments, seizure_odds

        chosen, axis = (slice(None), 1) if alone else (self.chosen, 0)
        stream = Stream(model, torch.from_numpy(np.expand_dims(levels_for(model, self.found)[chosen], axis)))

        def scorer(signals: Signals) -> NDArray[np.float32]:
            joined = signals[:, chosen].swapaxes(0, 1).reshape(-1, signals.shape[0] * signals.shape[2])
            odds = seizure_odds(model, stream(segments(np.expand_dims(joined, axis), model._design.segment))).numpy()
            return odds.T.copy() if alone else odds[0].copy()

        return scorer
