"""A network in which only integer counts travel between layers, and how it runs, in NumPy."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.jit import exact

from ..data import Encoding, Samples, read_samples
from ..scoring import groups

Array = NDArray[Any]
# The fraction bits of the fixed-point numbers.
INPUT_POINT, POTENTIAL_POINT, READOUT_POINT, DECAY_POINT = 20, 44, 28, 24
# A potential and a step's input each stay below this, so that their sum fits 64 bits.
LARGEST = 1 << 61


@dataclass(frozen=True, eq=False)
class Connection:
    """Weights from `source`, which is 0 for the input and i for the counts of the i-th layer.

    The source is first added up over windows of `pool`. `weight` is (steps, out, in) on the flattened result, or
    (steps, out, in, k, k) with zero padding of k // 2. In fixed point, the product is multiplied by `gain`,
    (steps, out). In every array that has steps, the last row serves all later steps.
    """

    source: int
    weight: Array
    stride: int = 1
    pool: tuple[int, int] = (1, 1)
    gain: Array | None = None

    @cached_property
    def _taps(self) -> Array:
        """The weights as (steps, k, k, in, out), so that one count meets a contiguous row."""
        weight = self.weight if self.weight.ndim == 5 else self.weight[..., None, None]
        return np.ascontiguousarray(weight.transpose(0, 3, 4, 2, 1), np.float64 if self.gain is None else np.int32)

    @cached_property
    def reach(self) -> float:
        """The largest size of the result, for a source that is at most 1."""
        sums = np.abs(self.weight.astype(np.float64)).reshape(*self.weight.shape[:2], -1).sum(2)
        return float(np.abs(sums if self.gain is None else sums * self.gain).max()) * math.prod(self.pool)

    def transmit(self, x: Array, t: int) -> Array:
        """Return the input that x brings at step t. Both are (batch, height, width, channels)."""
        if self.pool != (1, 1):
            (p, q), (batch, height, width, channels) = self.pool, x.shape
            windows = x[:, : height // p * p, : width // q * q].reshape(batch, height // p, p, width // q, q, channels)
            x = windows.sum((2, 4), dtype=x.dtype)
        if self.weight.ndim == 3:
            x = x.transpose(0, 3, 1, 2).reshape(len(x), 1, 1, -1)
        sides = [-(-side // self.stride) for side in x.shape[1:3]]
        total = np.zeros((len(x), *sides, self.weight.shape[1]), np.float64 if self.gain is None else np.int64)
        _gather(np.ascontiguousarray(x), _at(self._taps, t), self.stride, total)
        return total if self.gain is None else total * _at(self.gain, t)


@dataclass(frozen=True, eq=False)
class FoldedLayer:
    """u = β·v + `bias` + Σ `connections`;  k counts the thresholds (j − ½)·`unit` that u reaches;  v = u − k·`unit`.

    `bias` is (channels,) and `unit` (steps, channels). The readout has no unit, and only adds its input up.
    """

    connections: tuple[Connection, ...]
    bias: Array
    unit: Array | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Folded:
    """Layers of counts from 0 to `levels`, the last of which is the readout. Make it with `fold` or `load_folded`.

    With `bits`, the weights are integers of that width, and all arithmetic is on 64-bit integers. Without, they are
    float64. A still image is shown for `repeats` steps, and other input has None there.
    """

    layers: tuple[FoldedLayer, ...]
    shape: tuple[int, ...]
    levels: int
    beta: float
    repeats: int | None = None
    bits: int | None = None
    encoding: Encoding | None = None
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # The compiled loop checks no index, so every shape is checked here.
        shapes = [_image(self.shape)]
        for i, layer in enumerate(self.layers, 1):
            reached = {_output_shape(c, shapes, self.bits, f"layer {i}") for c in layer.connections}
            if len(reached) != 1 or layer.bias.shape != (shape := reached.pop())[:1]:
                raise InputError(f"layer {i}: its connections and its bias do not give one shape")
            if (layer.unit is None) != (i == len(self.layers)) or (layer.unit is None and shape[1:] != (1, 1)):
                raise InputError(f"layer {i}: all layers have units but the last, which is a dense readout")
            if layer.unit is not None and (layer.unit.shape[1:] != shape[:1] or not layer.unit.min(initial=1) > 0):
                raise InputError(f"layer {i}: needs a positive unit for each of its {shape[0]} channels")
            for array in (layer.bias, *(() if layer.unit is None else (layer.unit,))):
                if array.dtype != (np.float64 if self.bits is None else np.int64) or not _sound(array):
                    raise InputError(f"layer {i}: its bias and units must be finite, and 64 bits wide")
            shapes.append(shape)
        if len(self.layers) < 2 or len(self.classes) not in (0, shapes[-1][0]):
            raise InputError("a folded network needs a layer of neurons, and a readout with an output for each class")
        if not (1 <= self.levels <= 255 and 0 <= self.beta <= 1 and (self.repeats is None or self.repeats >= 1)):
            raise InputError("levels is from 1 to 255, beta from 0 to 1, and repeats at least 1")

    def run(self, x: Any, lengths: Any = None) -> tuple[Array, list[Array]]:
        """Return the logits, and each layer's counts as (steps, batch, channels, ...), for x of (steps, batch, *shape).

        In fixed point, only the rounding of x and the last division, which leaves the class alone, are not integer.
        """
        x = np.asarray(x)
        if x.shape[2:] != self.shape or not x.size:
            raise InputError(f"the network takes (steps, batch, {', '.join(map(str, self.shape))}), not {x.shape}")
        self._check_range(float(np.abs(x, dtype=np.float64).max()))
        steps = self.repeats or len(x)
        lengths = np.full(x.shape[1], steps) if lengths is None or self.repeats else np.asarray(lengths)
        potentials: list[Any] = [0] * (len(self.layers) - 1)
        counts: list[list[Array]] = [[] for _ in potentials]
        total: Any = 0
        for t in range(steps):
            frame = _at(x, t).reshape(-1, *_image(self.shape)).transpose(0, 2, 3, 1).astype(np.float64)
            sources: list[Array] = [np.rint(frame * (1 << INPUT_POINT)).astype(np.int64) if self.bits else frame]
            for i, layer in enumerate(self.layers):
                drive = sum((c.transmit(sources[c.source], t) for c in layer.connections), layer.bias)
                if layer.unit is None:
                    total = total + drive[:, 0, 0] * (t < lengths)[:, None]
                    continue
                u, unit = self._decay(potentials[i]) + drive if t else drive, _at(layer.unit, t)
                k = np.zeros(u.shape, np.uint8)
                for j in range(self.levels):
                    k += u >= j * unit + (unit / 2 if self.bits is None else (unit + 1) >> 1)
                if t + 1 < steps:
                    potentials[i] = u - k * unit
                sources.append(k.astype(np.int32))
                counts[i].append(k.transpose(0, 3, 1, 2) if layer.connections[0].weight.ndim == 5 else k[:, 0, 0])
        point = 0 if self.bits is None else READOUT_POINT
        return total / (lengths.clip(1, steps)[:, None] * 2.0**point), [np.stack(k) for k in counts]

    def logits(self, samples: Samples) -> Array:
        """Return (samples, classes)."""
        parts = [self.run(samples.batch(indices), samples.lengths[indices])[0] for indices in groups(samples)]
        return np.concatenate([np.empty((0, len(self.layers[-1].bias))), *parts])

    def read(self, source: Any, *, labelled: bool = True, **options: Any) -> Samples:
        """Read files or a data set as the training data was read."""
        if isinstance(source, Samples):
            return source
        if self.encoding is None:
            raise InputError("this was folded from a bare network, which cannot read files; fold the model instead")
        classes = self.classes if labelled else None
        return read_samples(source, encoding=self.encoding, classes=classes, labelled=labelled, **options)

    def predict(self, source: Any) -> list[str]:
        """Return the class of each sample in a file, a folder or a data set."""
        chosen = self.logits(self.read(source, labelled=False)).argmax(1)
        return [self.classes[i] if self.classes else str(i) for i in chosen]

    def _decay(self, v: Array) -> Array:
        if self.bits is None:
            return self.beta * v
        # ⌊β·v⌋ from v's high and low bits, since the whole product would not fit.
        v, beta = v.clip(-LARGEST, LARGEST), round(self.beta * (1 << DECAY_POINT))
        decayed: Array = (v >> DECAY_POINT) * beta + (((v & ((1 << DECAY_POINT) - 1)) * beta) >> DECAY_POINT)
        return decayed

    def _check_range(self, peak: float) -> None:
        if not math.isfinite(peak):
            raise InputError("the input is not finite")
        for i, layer in enumerate(self.layers if self.bits else (), 1):
            sizes = [c.reach * (self.levels if c.source else peak * (1 << INPUT_POINT)) for c in layer.connections]
            if sum(sizes) + float(np.abs(layer.bias).max()) >= LARGEST:
                raise InputError(f"layer {i} could overflow 64 bits on input as large as {peak:g}; fold without bits")


def _at(rows: Array, t: int) -> Array:
    row: Array = rows[min(t, len(rows) - 1)]
    return row


def _image(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) == 3 else (math.prod(shape), 1, 1)


def _sound(array: Array) -> bool:
    return bool(array.size and np.isfinite(array).all())


def _output_shape(c: Connection, shapes: list[tuple[int, ...]], bits: int | None, place: str) -> tuple[int, ...]:
    if not 0 <= c.source < len(shapes) or c.stride < 1 or len(c.pool) != 2 or min(c.pool) < 1:
        raise InputError(f"{place}: a connection needs an earlier source, and a stride and a pool of at least 1")
    channels, *sides = shapes[c.source]
    sides = [side // window for side, window in zip(sides, c.pool, strict=True)]
    size = c.weight.shape
    dense = size[2:] == (channels * math.prod(sides),)
    if not (dense or (len(size) == 5 and size[2] == channels and size[3] == size[4] and size[3] % 2 and min(sides))):
        raise InputError(f"{place}: weights of {size} do not fit a source of {(channels, *sides)}")
    types = (np.float64,) if bits is None else (np.int8, np.int16, np.int32)
    gains = bits is None if c.gain is None else bits and c.gain.shape == size[:2] and c.gain.dtype == np.int64
    if c.weight.dtype not in types or not _sound(c.weight) or not gains:
        raise InputError(f"{place}: its weights must be finite float64, or integers with a gain for each output")
    return (size[1], 1, 1) if dense else (size[1], *(-(-side // c.stride) for side in sides))


@exact
def _gather(x: Array, taps: Array, stride: int, total: Array) -> None:
    """Add a row of weights for each input that is not zero."""
    size = len(taps)
    for b, row, column in np.ndindex(total.shape[:3]):
        out = total[b, row, column]
        for p, q in np.ndindex(size, size):
            i, j = row * stride + p - size // 2, column * stride + q - size // 2
            if 0 <= i < x.shape[1] and 0 <= j < x.shape[2]:
                for c in range(x.shape[3]):
                    count = x[b, i, j, c]
                    if count != 0:
                        for o in range(len(out)):
                            out[o] += count * taps[p, q, c, o]
