"""Working through recordings piece by piece, for commands that need no labels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from .preparation import Preparation, Reading
from .recordings.reader import TooShort, iter_trials
from .trials import PARTS, Trials

# A foundation model is given windows of this many seconds, unless the data's own trials are at most the longest.
USUAL_SECONDS, LONGEST_SECONDS = 4.0, 6.0
_SHORTER = (16.0, 8.0, 4.0, 3.0, 2.0, 1.0, 0.5, 0.25, 0.125)


def windows(
    data: Any,
    stored: Preparation,
    changes: Preparation | None,
    reading: Reading | None,
    *,
    usual: float = USUAL_SECONDS,
    least: float = 0.125,
) -> Iterator[Trials]:
    """Cut data with a model's `stored` steps and the user's `changes`. Where neither gives a length, choose one.

    That is the length of the data's own trials if it suits the model, which takes `least` seconds or more. Otherwise it
    is the `usual` one, or less for data that are shorter.
    """
    steps = stored.updated(changes := changes or Preparation())
    cut = partial(iter_trials, data, reading=reading, every_row=changes.events is None)
    if steps.window is not None or steps.length is not None:
        return cut(steps)
    # Any cause but the missing length is raised again below.
    with suppress(InputError):
        first = next(pieces := cut(steps))
        if first.seconds < least - 0.5 / first.sfreq:
            steps = replace(steps, events=steps.events or ())
        elif first.seconds <= max(usual, LONGEST_SECONDS):
            return chain([first], pieces)
    for length in (usual, *(shorter for shorter in _SHORTER if least <= shorter < usual)):
        try:
            return chain([next(pieces := cut(replace(steps, length=length)))], pieces)
        except TooShort as error:
            where = error.args[0]
    raise InputError(f"{where}: is shorter than the {least:g} s that the model needs")


@dataclass(frozen=True)
class Origins:
    """Where each trial lay, and its label. Text is empty, and an onset NaN, where the data do not say."""

    files: NDArray[np.str_]
    subjects: NDArray[np.str_]
    onsets: NDArray[np.float64]
    labels: NDArray[np.str_]
    parts: NDArray[np.str_]

    @classmethod
    def of(cls, trials: Trials) -> "Origins":
        """Return all of some trials but their signals."""
        return cls(trials.files, trials.subjects, trials.onsets, trials.labels, np.array([*PARTS, ""])[trials.split])

    @classmethod
    def join(cls, pieces: list["Origins"]) -> "Origins":
        """Put pieces end to end."""
        return cls(**{name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in vars(pieces[0])})

    def columns(self) -> dict[str, list[Any]]:
        """Return the first columns of a table with a row per trial."""
        onsets = ["" if np.isnan(onset) else round(onset, 6) for onset in self.onsets.tolist()]
        table: dict[str, list[Any]] = {"file": self.files.tolist(), "subject": self.subjects.tolist(), "onset": onsets}
        table |= {"split": self.parts.tolist()} if (self.parts != "").any() else {}
        return table | {"label": [as_cell(label) for label in self.labels.tolist()]}


def as_cell(label: str) -> str | float:
    """Return a negative number as a number, which as text would be guarded against spreadsheets' formulas."""
    for kind in (int, float) if label.startswith("-") else ():
        try:
            return kind(label)
        except ValueError:
            continue
    return label
