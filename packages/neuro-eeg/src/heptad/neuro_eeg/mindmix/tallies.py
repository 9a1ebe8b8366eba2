"""Counting right decisions, for any scorer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .stretches import Sound, Stretch

# A window is matched against this many others, and ranked among this many.
NEGATIVES, GALLERY = 8, 5
# The shifted control is repeated until it has seen about this many seconds, or this many shifts.
_CONTROL_SECONDS, _MOST_SHIFTS = 1500, 5
SHIFTED = "shifted"
# Scores that differ by less than this are equal but for rounding.
TIE = 1e-5
TASKS = ("attention", "match", "retrieval")


class Scorer(Protocol):
    """Anything that says how well windows of EEG fit windows of sound."""

    def scores(self, stretch: Stretch, sounds: Sequence[Sound], pairs: NDArray[np.int64], size: int) -> NDArray[Any]:
        """Return a score for each row of `pairs`: the EEG's first frame, a sound, and that sound's first frame."""


@dataclass
class Tally:
    """For one task and length of window: by method and listener, the right decisions and all decisions."""

    counts: dict[str, dict[str, NDArray[np.float64]]] = field(default_factory=lambda: defaultdict(dict))
    independent: int = 0  # windows that do not overlap

    def add(self, method: str, listener: str, right: float, decisions: float) -> None:
        """Count more decisions."""
        self.counts[method][listener] = self.counts[method].get(listener, 0) + np.array([right, decisions], np.float64)

    def by_listener(self, method: str) -> dict[str, float]:
        """Return each listener's accuracy."""
        return {listener: float(right / count) for listener, (right, count) in self.counts[method].items()}

    def accuracy(self, method: str) -> float:
        """Return the mean over the listeners."""
        return float(np.mean(list(self.by_listener(method).values())))


Tallies = dict[tuple[str, float], Tally]
# (decisions, candidates, 3): rows of `pairs`, of which each decision's first is the true one.
Questions = NDArray[np.int64]


def _asked(starts: NDArray[Any], sounds: Any, frames: NDArray[Any]) -> Questions:
    return np.stack(np.broadcast_arrays(starts[:, None], sounds, frames), -1).astype(np.int64)


def questions(stretch: Stretch, size: int, hop: int) -> dict[str, Questions]:
    """Return the decisions of each task that fits into a stretch."""
    starts, found = np.arange(0, len(stretch) - size + 1, hop), {}
    count, apart = len(starts), -(-size // hop)
    if count and len(stretch.sounds) > 1:
        found["attention"] = _asked(starts, np.arange(len(stretch.sounds)), starts[:, None])
    if count > apart:
        few = count < 2 * apart + NEGATIVES
        steps = np.arange(1, count) if few else np.linspace(apart, count - apart, NEGATIVES).round().astype(np.int64)
        true, other = np.broadcast_arrays(starts[:, None], starts[(np.arange(count)[:, None] + steps) % count])
        clear = np.abs(true - other) >= size
        found["match"] = _asked(true[clear], 0, np.c_[true[clear], other[clear]])
    if sets := len(stretch) // (GALLERY * size):
        own = np.arange(sets * GALLERY)
        others = own[:, None] // GALLERY * GALLERY + (own[:, None] + np.arange(GALLERY)) % GALLERY
        found["retrieval"] = _asked(own * size, 0, others * size)
    return found


def _across_trials(stretch: Stretch, others: Sequence[Stretch], size: int) -> tuple[list[Sound], dict[str, Questions]]:
    """Match a trial that holds one window against the sounds of some others."""
    prints, sounds = {sound.rises[: 2 * size].tobytes() for sound in stretch.sounds[:1]}, list(stretch.sounds)
    for other in others:
        if len(prints) <= NEGATIVES and (bits := other.sounds[0].rises[: 2 * size].tobytes()) not in prints:
            prints.add(bits)
            sounds.append(other.sounds[0])
    rivals = np.arange(len(stretch.sounds), len(sounds))
    return sounds, {"match": _asked(0 * rivals, np.c_[0 * rivals, rivals], np.zeros(1))} if len(rivals) else {}


def credit(scores: NDArray[Any]) -> NDArray[np.float64]:
    """Return 1 for each row whose first score is the greatest. Equal scores share it."""
    best = scores >= scores.max(1, keepdims=True) - TIE
    return np.asarray(best[:, 0] / best.sum(1), np.float64)


def shifts(stretch: Stretch, rate: int, count: int) -> list[int]:
    """Return shifts around a stretch. Each is half a second off the windows' grid, so no candidate fits its EEG."""
    return [len(stretch) * (turn + 1) // (count + 1) // rate * rate + rate // 2 for turn in range(count)]


def count_decisions(
    tallies: Tallies,
    scorers: Mapping[str, Scorer],
    stretches: Sequence[Stretch],
    seconds: Sequence[float],
    rate: int,
    *,
    controlled: str | None = None,
    tasks: Sequence[str] = TASKS,
) -> None:
    """Add the decisions on windows that start every second. The scorer `controlled` is also given shifted EEG."""
    turns = int(np.clip(_CONTROL_SECONDS * rate // max(1, sum(map(len, stretches))), 1, _MOST_SHIFTS))
    for length in seconds:
        size = round(length * rate)
        usable = [stretch for stretch in stretches if len(stretch) >= size]
        clips = all(len(stretch) - size < -(-size // rate) * rate for stretch in usable)
        for number, stretch in enumerate(usable):
            sounds, asked = list(stretch.sounds), questions(stretch, size, rate)
            if clips:
                near = (usable[(number + step) % len(usable)] for step in range(1, min(len(usable), 8 * NEGATIVES)))
                sounds, more = _across_trials(stretch, [s for s in near if s.kind == stretch.kind], size)
                asked |= more
            if not (asked := {task: own for task, own in asked.items() if task in tasks}):
                continue
            rows = np.concatenate([own.reshape(-1, 3) for own in asked.values()])
            pairs, places = np.unique(rows, axis=0, return_inverse=True)
            runs = [(name, scorer, 0) for name, scorer in scorers.items()]
            runs += (
                [(SHIFTED, scorers[controlled], shift) for shift in shifts(stretch, rate, turns)] if controlled else []
            )
            for task, own in asked.items():
                tally = tallies.setdefault((task, length), Tally())
                tally.independent += len(stretch) // size
                tally.add("chance", stretch.listener, len(own) / own.shape[1], len(own))
            for name, scorer, shift in runs:
                scores = scorer.scores(stretch.shifted(shift) if shift else stretch, sounds, pairs, size)[
                    places.ravel()
                ]
                for task, own in asked.items():
                    mine, scores = np.split(scores, [own.size // 3])
                    tallies[task, length].add(
                        name, stretch.listener, credit(mine.reshape(len(own), -1)).sum(), len(own)
                    )
