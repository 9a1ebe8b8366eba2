"""Three ways of keeping frames in memory. Each gathers some of its samples into an array (T, B, F)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Array

MOST_BYTES = 1 << 33


def count_type(least: float, most: float) -> np.dtype[Any]:
    """Return the smallest of uint8, int16 and int32 that holds this range, or else float32."""
    fits = (
        kind for kind in (np.uint8, np.int16, np.int32) if np.iinfo(kind).min <= least <= most <= np.iinfo(kind).max
    )
    return np.dtype(next(fits, np.float32))


def check_room(size: int, place: str) -> None:
    """Refuse to keep more than `MOST_BYTES`."""
    if size > MOST_BYTES:
        raise InputError(
            f"{place}: takes the frames past the limit of {MOST_BYTES >> 30} GiB; pass a smaller --size or --steps, "
            "or a larger --dt"
        )


class Column:
    """A flat array that grows in place, and widens its type as needed. Joining parts would double the peak memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.buffer = bytearray()

    def add(self, values: Array) -> None:
        """Append values."""
        wider = np.promote_types(self.dtype, values.dtype)
        wider = np.dtype(np.float32) if wider.kind == "f" else wider
        if wider != self.dtype:
            self.buffer, self.dtype = bytearray(self.array().astype(wider).tobytes()), wider
        self.buffer += values.astype(wider, copy=False).tobytes()

    def array(self) -> Array:
        """Return all the values, without a copy."""
        return np.frombuffer(self.buffer, self.dtype)


@dataclass(frozen=True)
class Dense:
    """Sample i is frames[first[i] : first[i] + lengths[i]]. Frame 0 is empty, and serves as padding."""

    frames: Array
    first: Array
    lengths: Array

    def gather(self, rows: Array, steps: int) -> Array:
        """Return these samples, padded to `steps`."""
        t = np.arange(steps)[:, None]
        where = self.first[rows] + t
        where *= t < self.lengths[rows]
        return self.frames.take(where, axis=0)


@dataclass(frozen=True)
class Sparse:
    """Frame j has counts[edges[j] : edges[j + 1]] in those cells. Samples are runs of frames, as in `Dense`."""

    edges: Array
    cells: Array
    counts: Array
    first: Array
    lengths: Array
    width: int

    def gather(self, rows: Array, steps: int) -> Array:
        """Return these samples, padded to `steps`."""
        from heptad.snn.data.kernels import scatter

        out = np.zeros((steps, len(rows), self.width), self.counts.dtype)
        scatter(out, self.first[rows], self.lengths[rows], self.edges, self.cells, self.counts)
        return out


@dataclass(frozen=True)
class Stills:
    """Pixels (N, C, H·W), standardised on the way out as pixels·gain + offset."""

    pixels: Array
    gain: Array
    offset: Array

    def gather(self, rows: Array, steps: int) -> Array:
        """Return these images, as one step."""
        out = self.pixels.take(rows, axis=0).astype(np.float32, copy=False)
        out *= self.gain
        out += self.offset
        return out


Store = Dense | Sparse | Stills
