"""Training data as examples: labelled clips, or stretches of long recordings that are read when they are drawn."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import natural

from ..preparation import Preparation
from ..splits import with_split
from ..trials import TRAIN, VALIDATION, Trials
from ..wording import listed
from .design import Design
from .intervals import overlap
from .sources import Marked
from .windows import MOST_CLIPS, Signals, Survey, Unusable, Windows, at_length, narrowed, survey

MOST_CACHED = 1 << 30  # bytes
SHARE = 0.2
# A stretch is this many contexts long, so that crops of it differ.
CONTEXTS = 3
LOWER_RATES = (100, 200)  # Hz, which examples are made to look like
IGNORED = -100  # the label that torch's cross-entropy passes over


@dataclass(frozen=True)
class Group:
    """Examples with the same channels: the clips of a subject, or one recording. `surveys` are by share of the band."""

    surveys: dict[float, Survey]
    clips: Signals | None = None
    windows: Windows | None = None
    seizures: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def found(self) -> Survey:
        return self.surveys[1.0]


def _surveys(signals: Signals, design: Design, where: str) -> dict[float, Survey]:
    shares = [1.0, *(rate / design.rate for rate in LOWER_RATES if rate < 0.75 * design.rate)]
    return {share: survey(narrowed(signals, share), design.segment, where) for share in shares}


@dataclass
class Corpus:
    """For each example: its group, its row or its onset there, its class, and TRAIN, VALIDATION or -1."""

    design: Design
    groups: list[Group]
    owners: NDArray[np.intp]
    places: NDArray[np.float64]
    labels: NDArray[np.intp]
    split: NDArray[np.int8]
    classes: tuple[str, ...]
    preparation: Preparation
    notes: tuple[str, ...]
    channels: tuple[str, ...] = ()  # of clips
    _cache: OrderedDict[int, tuple[Signals, NDArray[np.intp]]] = field(default_factory=OrderedDict)
    _cached: int = 0

    def example(self, number: int) -> tuple[Signals, NDArray[np.intp]]:
        """Return (channels, samples) and a label for each segment."""
        group, design = self.groups[self.owners[number]], self.design
        if group.clips is not None:
            clip = group.clips[int(self.places[number])]
            return clip, np.full(clip.shape[1] // design.segment, self.labels[number])
        if number not in self._cache:
            self._cache[number] = self._stretch(group, self.places[number])
            self._cached += self._cache[number][0].nbytes
            while self._cached > MOST_CACHED and len(self._cache) > 1:
                self._cached -= self._cache.popitem(last=False)[1][0].nbytes
        self._cache.move_to_end(number)
        return self._cache[number]

    def _stretch(self, group: Group, onset: float) -> tuple[Signals, NDArray[np.intp]]:
        """Read a stretch. What is missing or marked as bad is zero, and has no label."""
        assert group.windows is not None
        design, count = self.design, _steps(self.design, group.windows)
        signals = np.zeros((len(group.found.live), count, design.step * design.segment), np.float32)
        present = np.zeros(count, bool)
        for onsets, piece in group.windows.read(np.array([[onset, onset + count * design.seconds]])):
            rows = np.round((onsets - onset) / design.seconds).astype(int)
            signals[:, rows], present[rows] = piece.swapaxes(0, 1), True
        seconds = design.segment / design.rate
        labels = overlap(onset + seconds * np.arange(count * design.step), seconds, group.seizures).astype(np.intp)
        return signals.reshape(len(signals), -1), np.where(present.repeat(design.step), labels, IGNORED)

    def digest(self) -> str:
        """Return what tells these data from others, for a checkpoint."""
        parts = [self.owners, self.places, self.labels, self.split, *(g.found.levels.round(2) for g in self.groups)]
        return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest()[:16]


def clips_at_rate(trials: Trials, design: Design) -> Signals:
    """Return the clips at the design's rate, in whole segments. One per cent of a segment's length is forgiven."""
    count = int(trials.seconds * design.rate / design.segment + 0.01)
    if not count:
        raise InputError(
            f"{trials.name or 'the data'}: the windows last {trials.seconds:g} s, "
            f"and one segment of the model lasts {design.segment / design.rate:g} s; training sets that by --segment"
        )
    used = min(trials.signals.shape[-1], round(count * design.segment / design.rate * trials.sfreq))
    blocks = np.array_split(trials.signals[..., :used], max(1, min(len(trials), trials.signals.size >> 22)))
    return np.concatenate([at_length(block, count * design.segment) for block in blocks])


def of_clips(trials: Trials, design: Design, seed: int, *, labelled: bool) -> Corpus:
    """Hold out subjects, or else the last runs or clips. A subject's fitted clips say what is usual for it."""
    classes = tuple(sorted(set(trials.labels.tolist()), key=natural)) if labelled else ()
    if labelled and not 2 <= len(classes) <= max(2, len(trials) // 2):
        raise InputError(
            f"{trials.name or 'the data'}: needs two classes or more, with several windows each; "
            f"it has {listed(classes)}"
        )
    trials = with_split(
        trials if labelled else replace(trials, labels=np.full(len(trials), "")), by_subject=True, test=False, seed=seed
    )
    signals, groups = clips_at_rate(trials, design), []
    owners, places = np.unique(trials.subjects, return_inverse=True)[1], np.zeros(len(trials))
    for owner in range(owners.max() + 1):
        own = np.flatnonzero(owners == owner)
        fitted = own[trials.split[own] == TRAIN]
        places[own], seen = np.arange(len(own)), fitted if len(fitted) else own
        found = _surveys(signals[seen[:: 1 + len(seen) // MOST_CLIPS]], design, trials.name or "the data")
        groups.append(Group(found, clips=signals[own] if len(own) < len(signals) else signals))
    labels = np.array([classes.index(label) if labelled else 0 for label in trials.labels.tolist()], np.intp)
    return Corpus(
        design, groups, owners, places, labels, trials.split, classes, trials.preparation, trials.notes, trials.channels
    )


def _steps(design: Design, windows: Windows) -> int:
    return min(-(-CONTEXTS * design.context // design.step), int(windows.recording.seconds / design.seconds + 1e-6))


def of_recordings(recordings: Sequence[Marked], preparation: Preparation, design: Design, *, labelled: bool) -> Corpus:
    """Cut recordings into stretches. One that touches a seizure has the class 1."""
    groups, rows, notes, events, used = [], [], [], 0, list[Marked]()
    for marked in recordings:
        windows = Windows(marked.recording, preparation, design.seconds, design.step * design.segment)
        try:
            found = _surveys(windows.sample(), design, marked.recording.file)
        except Unusable as error:
            if not used and marked is recordings[-1]:
                raise
            notes.append(f"{error} It was left out.")
            continue
        used.append(marked)
        groups.append(Group(found, windows=windows, seizures=marked.marks.times))
        length = _steps(design, windows) * design.seconds
        onsets = length * np.arange(1 + int(marked.recording.seconds / length + 1e-6), dtype=np.float64)
        # What is left after the last whole stretch is worth its padding only if it holds a seizure.
        if not (
            overlap(onsets, length, marked.marks.times)[-1] and marked.recording.seconds - onsets[-1] >= design.seconds
        ):
            onsets = onsets[:-1]
        # A seizure's number, counted over all recordings, or -1
        nearest = events + np.searchsorted(marked.marks.times[:, 1], onsets + 1e-6)
        touched = np.where(overlap(onsets, length, marked.marks.times), nearest, -1)
        rows.append(np.stack([np.full(len(onsets), len(used) - 1), onsets, touched]))
        events += len(marked.marks.times)
        notes += [*marked.marks.notes, *windows.notes]
    table = np.hstack(rows)
    owners, seizures = table[0].astype(np.intp), table[2].astype(np.intp)
    split, how = _held_out(used, owners, seizures)
    labels = (seizures >= 0).astype(np.intp)
    for part, name in ((TRAIN, "train"), (VALIDATION, "validate")):
        if len(set(labels[split == part].tolist())) < 1 + labelled:
            lacking = "signal" if not labelled else "background" if labels[split == part].any() else "seizure"
            raise InputError(
                f"{used[0].recording.file}: there is too little {lacking} to {name} on. The signal is divided in "
                f"stretches of {CONTEXTS * design.context * design.segment / design.rate:g} s, which --context sets"
            )
    classes = ("bckg", "sz") * labelled
    return Corpus(design, groups, owners, table[1], labels, split, classes, preparation, (*notes, how))


def _held_out(
    recordings: Sequence[Marked], owners: NDArray[np.intp], seizures: NDArray[np.intp]
) -> tuple[NDArray[np.int8], str]:
    """Hold out what a table states, or else whole subjects, or else the last seizures and the last background."""
    stated = np.array([marked.recording.origin.split for marked in recordings], np.int8)[owners]
    if (stated == VALIDATION).any():
        return np.where(stated < 0, TRAIN, stated).astype(np.int8), "The validation part is the table's."
    usable, split = stated <= TRAIN, np.where(stated <= TRAIN, TRAIN, stated).astype(np.int8)
    subjects = np.array([marked.recording.origin.subject for marked in recordings])[owners]
    ill = usable & (seizures >= 0)
    if len(names := list(dict.fromkeys(subjects[ill if ill.any() else usable].tolist()))) >= 3:
        held = _last(np.array(names))
        split[usable & np.isin(subjects, held)] = VALIDATION
        return split, f"The validation part holds whole subjects: {listed(held)}."
    split[_last(np.flatnonzero(usable & ~ill))] = VALIDATION
    if len(numbers := np.unique(seizures[ill])) == 1:
        split[_last(np.flatnonzero(ill))] = VALIDATION
        return split, "There is one seizure, so its last fifth validates. That score says little about the next one."
    split[np.isin(seizures, _last(numbers))] = VALIDATION
    return split, "The validation part holds the last fifth" + " of the seizures, and of the rest" * bool(
        ill.any()
    ) + "."


def _last(values: NDArray[Any]) -> NDArray[Any]:
    return values[len(values) - max(1, round(SHARE * len(values))) :]
