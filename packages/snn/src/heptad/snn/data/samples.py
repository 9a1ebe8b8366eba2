"""A set of encoded recordings, from which batches are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.snn.data.encoding import Encoding
from heptad.snn.data.recordings import Array
from heptad.snn.data.stores import Store

MOST_BATCH_VALUES = 1 << 32

Indices = Sequence[int] | Array | slice


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Recordings with their names and labels. Make them with `read_samples`, `read_splits` or `from_arrays`."""

    encoding: Encoding
    names: list[str]
    labels: NDArray[np.int64] | None  # indices into `classes`
    classes: tuple[str, ...]
    lengths: NDArray[np.int64]  # in steps
    notes: list[str]  # what the user should be told: skipped files, resized images, cut events
    _store: Store
    _rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {self.encoding.kind} {self.encoding.shape} in {len(self.classes)} classes>"

    def take(self, indices: Indices) -> "Samples":
        """Return some of the samples, by position or by mask. The frames are shared, not copied."""
        chosen = np.arange(len(self))[_index(indices)]
        return replace(
            self,
            names=[self.names[i] for i in chosen.tolist()],
            labels=None if self.labels is None else self.labels[chosen],
            lengths=self.lengths[chosen],
            notes=list(self.notes),
            _rows=self._rows[chosen],
        )

    def batch(self, indices: Indices) -> Array:
        """Return a new C-contiguous array (T, B, *shape), with zeros after each recording up to the longest.

        Counts and spikes come in the smallest of uint8, int16 and int32 that holds the whole set's, and analogue
        values as float32. Still images are standardised, and have T = 1.
        """
        index = _index(indices)
        rows, shape = self._rows[index], self.encoding.shape
        steps = self.encoding.steps or int(self.lengths[index].max(initial=1))
        if steps * len(rows) * math.prod(shape) > MOST_BATCH_VALUES:
            raise InputError(
                f"a batch of {len(rows)} recordings with {steps:,} frames of {shape} is past the limit of "
                f"{MOST_BATCH_VALUES:,} values; pass a smaller --size or --steps, or a larger --dt"
            )
        return self._store.gather(rows, steps).reshape(steps, len(rows), *shape)


def _index(indices: Indices) -> Array | slice:
    if isinstance(indices, slice):
        return indices
    index = np.asarray(indices)
    return index if index.size else index.astype(np.int64)
