"""Working through recordings piece by piece, for commands that need no labels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from .preparation import Preparation, Reading
from .recordings import iter_trials
from .trials import PARTS, Trials

# A foundation model is given windows of this many seconds, unless the data's own trials are at most the longest.
USUAL_SECONDS, LONGEST_SECONDS = 4.0, 6.0


def windows(data: Any, preparation: Preparation, reading: Reading) -> Iterator[Trials]:
    """Yield the data's own trials if they are short, else windows of the usual length, or of less if none fits."""
    if preparation.window is None and preparation.length is None:
        for length in (None, *(USUAL_SECONDS / 2**halvings for halvings in range(5))):
            pieces = iter_trials(data, replace(preparation, length=length), reading)
            # Any cause but the length is raised again below.
            with suppress(InputError):
                if (first := next(pieces)).seconds <= LONGEST_SECONDS:
                    return chain([first], pieces)
        preparation = replace(preparation, length=USUAL_SECONDS)
    return iter_trials(data, preparation, reading)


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
