"""Labels such as emotion, from the head on the fused EEG and sound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import write_table

from .applying import Progress, read_for, starts_of, times
from .audio_only import described
from .model import MindMix, as_model, finite
from .reading.pairs import Pair, as_pairs
from .stretches import Stretch
from .tallies import SHIFTED, Tallies, Tally

_MOST_DONORS = 6


@torch.no_grad()
def probabilities(
    model: MindMix, stretch: Stretch, starts: Sequence[int], donor: Stretch | None = None
) -> NDArray[np.float64]:
    """Return (windows, classes). With a `donor`, its EEG stands in for the stretch's own."""
    size, donor, found = model.design.frames(model.design.window), donor or stretch, []
    for block in model.blocks(len(starts), size):
        eeg = model.eeg_side(donor, [start % (len(donor) - size + 1) for start in starts[block]], size)
        audio = model.audio_side(stretch.sounds[0], starts[block], size)
        found.append(model.network.logits(eeg, audio, model.kind(stretch)).softmax(-1))
    return finite(torch.cat(found))


def _by_sound(model: MindMix, stretch: Stretch, starts: Sequence[int]) -> NDArray[np.int64]:
    assert model.audio_only is not None
    features = described(stretch.sounds[0], starts, model.design.frames(model.design.window), model.design.rate)
    return np.asarray((features @ model.audio_only).argmax(1))


def count_labels(tallies: Tallies, model: MindMix, stretches: Sequence[Stretch]) -> None:
    """Add the head's decisions and those of its controls, counted by class so that the accuracy is balanced."""
    size, classes = model.design.frames(model.design.window), model.names.classes
    labelled = [stretch for stretch in stretches if stretch.label and len(stretch) >= size]
    # Every sound gets the same few donors, so their EEG says nothing of its label.
    donors = list({stretch.label: stretch for stretch in labelled}.values())[:_MOST_DONORS]
    for stretch in labelled:
        tally = tallies.setdefault(("label", model.design.window), Tally())
        starts = range(0, len(stretch) - size + 1, size)
        true = classes.index(stretch.label) if stretch.label in classes else -1
        guesses = [("mindmix", probabilities(model, stretch, starts).argmax(1))]
        guesses += [("audio_only", _by_sound(model, stretch, starts))]
        guesses += [(SHIFTED, probabilities(model, stretch, starts, donor).argmax(1)) for donor in donors]
        for method, guess in guesses:
            tally.add(method, stretch.label, (guess == true).sum(), len(starts))
        tally.add("chance", stretch.label, len(starts) / len(classes), len(starts))
        # The windows of a trial stand or fall together.
        tally.independent += 1


@dataclass(frozen=True)
class Labels:
    """A row for each window: its trial, its onset, `probabilities` (windows, classes), and what sound alone says."""

    classes: tuple[str, ...]
    window: float
    trials: list[str]
    onsets: list[float]
    probabilities: NDArray[np.float64]
    audio_only: list[str]
    notes: tuple[str, ...] = ()

    @property
    def predicted(self) -> list[str]:
        """The likeliest class of each window."""
        return [self.classes[number] for number in self.probabilities.argmax(1)]

    def save(self, path: PathLike) -> None:
        """Write a table with a row for each window."""
        header = ["trial", "onset", "duration", "predicted", "audio only", *(f"probability {c}" for c in self.classes)]
        rows = zip(self.trials, self.onsets, self.predicted, self.audio_only, self.probabilities.round(5), strict=True)
        write_table(path, header, ([t, at, self.window, own, other, *p.tolist()] for t, at, own, other, p in rows))


def label(
    model: MindMix | PathLike,
    data: Pair | Sequence[Pair] | PathLike,
    *,
    device: str = "auto",
    on_progress: Progress = None,
) -> Labels:
    """Label consecutive windows of pairs, with a model that was trained with a head."""
    model = as_model(model, device)
    if not (classes := model.names.classes):
        raise InputError("the model has no head for labels; train one with --head, on a table with a column `label`")
    corpus, size, rate = (
        read_for(model, as_pairs(data), on_progress),
        model.design.frames(model.design.window),
        model.design.rate,
    )
    parts = starts_of(corpus.stretches, size, size, rate)
    return Labels(
        classes,
        size / rate,
        [stretch.trial for stretch, starts in parts for _ in starts],
        [onset for stretch, starts in parts for onset in times(stretch, starts, rate)],
        np.concatenate([probabilities(model, stretch, starts) for stretch, starts in parts]),
        [classes[number] for stretch, starts in parts for number in _by_sound(model, stretch, starts)],
        tuple(corpus.notes),
    )
