"""A class for each labelled or unlabelled window."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from heptad.shared.files import PathLike
from heptad.shared.tables import write_table

from ..preparation import Preparation, Reading
from ..recordings.sources import Source
from ..trials import Trials
from . import sources
from .corpus import clips_at_rate
from .model import Model, as_model
from .scanning import applied, not_carried
from .scoring import channels_for, clip_logits, levels_for
from .windows import by_subject, survey


@dataclass(frozen=True)
class Classification:
    """`probabilities` is (windows, classes). Each window has its file, its onset there, and its true label or ""."""

    classes: tuple[str, ...]
    probabilities: NDArray[np.float64] = field(repr=False)
    files: NDArray[np.str_] = field(repr=False)
    onsets: NDArray[np.float64] = field(repr=False)
    labels: NDArray[np.str_] = field(repr=False)
    notes: tuple[str, ...] = ()

    @property
    def predicted(self) -> NDArray[np.str_]:
        """The likeliest class of each window."""
        return np.asarray(np.array(self.classes)[self.probabilities.argmax(1)])

    def write(self, path: PathLike) -> None:
        """Write a table with a row for each window."""
        columns = self.files, self.onsets.round(4), self.labels, self.predicted, *self.probabilities.round(6).T
        header = ["file", "onset", "label", "predicted", *(f"p_{name}" for name in self.classes)]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        write_table(path, header, rows)


def classify(
    model: Model | PathLike,
    data: Source,
    *,
    keep: int = 32,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    device: str = "auto",
) -> Classification:
    """Cut the data as the model's training data were cut, and classify each window alone."""
    model = as_model(model, device, needs="classes")
    trials = sources.clips(data, cutting(model, preparation), reading or Reading(), labelled=False)
    result = classify_trials(model, trials, keep)
    return replace(result, notes=(*not_carried(model, preparation), *result.notes))


def cutting(model: Model, given: Preparation | None) -> Preparation:
    """Return the model's filters, and its events and windows unless others are given."""
    own, given, design = model.preparation, given or Preparation(), model._design
    if not (given.window or given.length):
        usual = None if own.window else design.context * design.segment / design.rate
        given = replace(given, window=own.window, length=own.length or usual)
    return applied(model, Preparation(events=own.events).updated(given))


def classify_trials(model: Model, trials: Trials, keep: int) -> Classification:
    if model.channels:
        # An imported head knows how many channels it takes, and not their names.
        numbered = all(map(str.isdecimal, model.channels)) and len(model.channels) == len(trials.channels)
        trials = trials if numbered else trials.pick(model.channels)
    design, notes = model._design, trials.notes
    signals, logits = clips_at_rate(trials, design), np.zeros((len(trials), len(model.classes)))
    for own, seen in by_subject(trials):
        found = survey(signals[seen], design.segment, trials.name or "the data")
        channels = channels_for(model, found, keep)
        logits[own] = clip_logits(model, signals[np.ix_(own, channels)], levels_for(model, found)[channels])
        if design.amplitude == "relative" and len(own) * trials.seconds < 60:
            notes += ("Amplitudes count against what is usual among a subject's windows, and these are few.",)
    notes = tuple(dict.fromkeys(notes))
    return Classification(model.classes, softmax(logits, 1), trials.files, trials.onsets, trials.labels, notes)
