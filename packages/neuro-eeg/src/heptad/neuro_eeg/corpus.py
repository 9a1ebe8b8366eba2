"""Unlabelled windows from several data sets, each with its own montage, for pre-training."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .trials import Trials


@dataclass(frozen=True)
class Corpus:
    """`training` and `validation` hold trials of one montage and length an entry. Test parts are in neither."""

    training: Sequence[Trials]
    validation: Sequence[Trials]

    def at_rate(self, sfreq: float) -> "Corpus":
        """Return the corpus at another rate."""
        return Corpus([t.at_rate(sfreq) for t in self.training], [t.at_rate(sfreq) for t in self.validation])

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *map(len, self.training)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def groups(self, indices: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
        """For each set among these training windows, give its number, its places in `indices`, and its own rows."""
        sets = np.searchsorted(self._starts, indices, "right") - 1
        for number in np.unique(sets).tolist():
            places = np.flatnonzero(sets == number)
            yield number, places, indices[places] - self._starts[number]

    def seen(self) -> dict[str, list[str]]:
        """Return the subjects that are trained on, by data set."""
        seen: dict[str, list[str]] = {}
        for trials in self.training:
            seen[trials.name] = sorted({*seen.get(trials.name, ()), *trials.subjects.tolist()})
        return seen

    def digest(self) -> str:
        """Return a fingerprint of the training windows, by which a checkpoint knows its data."""
        digest = hashlib.sha256()
        for trials in self.training:
            digest.update(np.ascontiguousarray(trials.signals).data)
        return digest.hexdigest()[:16]
