"""Accuracy beside the backward model and the controls, and whether the split can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..trials import PARTS, TEST
from ..wording import listed
from .applying import Progress, read_for, starts_of
from .labelling import count_labels
from .model import MindMix, as_model
from .reading.pairs import Pair, as_pairs
from .repeats import Print, heard
from .stretches import Stretch
from .tallies import SHIFTED, TASKS, Scorer, Tallies, Tally, count_decisions

WINDOWS = (2.0, 5.0, 10.0)


@dataclass(frozen=True)
class Score:
    """Accuracies from 0 to 1, as means over the listeners or, for the task `label`, over the classes.

    `shifted` is the network's with the EEG shifted in time, or for labels with other trials' EEG. Guessing reaches
    `luck` one time in twenty. `error` is the standard error of `mindmix` over listeners. `each` holds the accuracies of
    the listeners or classes, for the network and for its baseline.
    """

    task: str
    seconds: float
    mindmix: float
    backward: float | None
    audio_only: float | None
    shifted: float
    chance: float
    luck: float
    error: float | None
    each: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Evaluation:
    """`repeated_audio` is the share of the scored sounds that the model was also trained on."""

    scores: list[Score]
    seconds: float
    repeated_audio: float
    backward: str
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def _score(task: str, seconds: float, tally: Tally) -> Score:
    means, chance = {method: tally.accuracy(method) for method in tally.counts}, tally.accuracy("chance")
    each = {method: tally.by_listener(method) for method in means if method not in ("chance", SHIFTED)}
    own = list(each["mindmix"].values())
    return Score(
        task,
        seconds,
        means["mindmix"],
        means.get("backward"),
        means.get("audio_only"),
        means[SHIFTED],
        chance,
        min(1.0, chance + 1.645 * (chance * (1 - chance) / tally.independent) ** 0.5),
        float(np.std(own, ddof=1) / len(own) ** 0.5) if len(own) > 1 and task != "label" else None,
        each,
    )


@dataclass
class Examiner:
    """Scores one model, or one for each fold, and sums the results."""

    windows: Sequence[float]
    on_progress: Progress = None
    tallies: Tallies = field(default_factory=dict)
    seconds: float = 0.0
    repeated: list[float] = field(default_factory=lambda: [0.0, 0.0])  # frames that were heard, and all frames
    backward: dict[str, None] = field(default_factory=dict)

    def add(self, model: MindMix, stretches: Sequence[Stretch], known: Sequence[Print]) -> None:
        """Score a model. `known` are the prints of the audio on the other side of the split."""
        rate, scorers = model.design.rate, dict[str, Scorer](mindmix=model, backward=model.backward)
        for number, seconds in enumerate(self.windows):
            if self.on_progress:
                self.on_progress(number / len(self.windows), f"scoring windows of {seconds:g} s")
            count_decisions(self.tallies, scorers, stretches, [seconds], rate, controlled="mindmix")
        if model.names.classes:
            count_labels(self.tallies, model, stretches)
        masks = heard(known, [sound.rises for stretch in stretches for sound in stretch.sounds], rate)
        self.repeated = [self.repeated[0] + sum(mask.sum() for mask in masks), self.repeated[1] + sum(map(len, masks))]
        self.seconds += sum(map(len, stretches)) / rate
        self.backward[f"{model.backward.target}, λ = {model.backward.penalty:g}"] = None

    def result(self, notes: Sequence[str] = ()) -> Evaluation:
        """Return the scores, with a warning for each reason to doubt them."""
        order = sorted(self.tallies, key=lambda key: (("label", *TASKS).index(key[0]), key[1]))
        scores, warnings = [_score(*key, self.tallies[key]) for key in order], []
        if (share := float(self.repeated[0] / max(1, self.repeated[1]))) >= 0.01:
            warnings.append(
                f"The same audio is on both sides of the split: {share:.0%} of the scored sound was heard in training. "
                "A model can learn a sound by heart, so these scores may be too good."
            )
        # The control must be far out before it is doubted, since there are several rows.
        off = [
            s for s in scores if s.task != "label" and s.luck < 1 and s.shifted - s.chance > 1.6 * (s.luck - s.chance)
        ]
        if off:
            warnings.append(
                f"With shifted EEG, {off[0].task} at {off[0].seconds:g} s still scores {off[0].shifted:.0%}. The model "
                "is using something other than the response to the sound, such as the voice or the trial."
            )
        for score in scores:
            if score.audio_only is not None and score.audio_only >= max(score.luck, score.mindmix - 0.02):
                warnings.append(f"Sound alone gets {score.audio_only:.0%} of the labels: the EEG may add nothing.")
        return Evaluation(scores, self.seconds, share, "; ".join(self.backward), tuple(warnings), tuple(notes))


def evaluate(
    model: MindMix | PathLike,
    data: Pair | Sequence[Pair] | PathLike,
    *,
    windows: Sequence[float] = WINDOWS,
    split: str | None = None,
    device: str = "auto",
    on_progress: Progress = None,
) -> Evaluation:
    """Score a model on pairs, in windows of these many seconds. By default only a stated test part is scored.

    The tasks are `attention` where there are ignored sounds, `match` against other times of the trial, `retrieval`
    among five windows, and `label` where the model has a head. `split` is train, validation, test or all.
    """
    if split not in (None, "all", *PARTS):
        raise InputError(f"--split is {listed(PARTS)} or all, not {split!r}")
    model = as_model(model, device)
    sizes = [model.design.frames(seconds) for seconds in windows or WINDOWS]
    corpus = read_for(model, as_pairs(data), on_progress)
    if split is None and any(stretch.split == TEST for stretch in corpus.stretches):
        split = "test"
        corpus.notes.append("Only the test part is scored; --split chooses another.")
    stretches = [s for s in corpus.stretches if split in (None, "all") or max(s.split, 0) == PARTS[str(split)]]
    if not stretches:
        raise InputError(f"the data have no {split} part")
    starts_of(stretches, min(sizes), 1, model.design.rate)
    if model.names.classes and (new := sorted({s.label for s in stretches} - {"", *model.names.classes})):
        corpus.notes.append(f"The head does not know the labels {listed(new)}, which count as misses.")
    examiner = Examiner(list(dict.fromkeys(windows or WINDOWS)), on_progress)
    examiner.add(model, stretches, model.heard)
    if not examiner.tallies:
        raise InputError(f"{stretches[0].trial}: has no two windows to compare; pass shorter --windows")
    if long := [f"{seconds:g}" for seconds in examiner.windows if all(seconds != own for _, own in examiner.tallies)]:
        corpus.notes.append(f"The trials are too short to compare windows of {listed(long)} s.")
    return examiner.result(corpus.notes)
