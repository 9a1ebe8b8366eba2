"""`tf.train.Example` messages, read from the Protocol Buffers wire format. A malformed one raises ValueError.

Example = {1: Features}; Features = {1: repeated {1: name, 2: Feature}}; Feature = one of {1: bytes, 2: floats,
3: 64-bit integers}, each a message whose field 1 repeats. Numbers are usually packed, but need not be.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BYTES, FLOATS, INTEGERS = 1, 2, 3
_VARINT, _DELIMITED = 0, 2
_FIXED = {1: 8, 5: 4}
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Feature:
    """A list of values, still encoded, so that a key that nobody wants costs nothing."""

    kind: int
    content: memoryview

    def items(self) -> Iterator[memoryview]:
        """Yield each byte string, or each run of encoded numbers."""
        return (value for number, value in _fields(self.content) if number == 1)

    def count(self) -> int:
        """Return the number of values."""
        if self.kind == INTEGERS:
            return sum(int(np.count_nonzero(np.frombuffer(run, np.uint8) < 0x80)) for run in self.items())
        return sum(len(run) for run in self.items()) // 4 if self.kind == FLOATS else sum(1 for _ in self.items())

    def numbers(self, integers: DTypeLike = np.int64) -> NDArray[Any]:
        """Return the values of a list of numbers. Integers are narrowed as they are decoded, since pixels are many."""
        if self.kind == BYTES:
            raise ValueError("it holds byte strings where numbers should be")
        runs = list(self.items())
        packed = runs[0] if len(runs) == 1 else b"".join(runs)
        if self.kind == FLOATS:
            return np.frombuffer(packed, "<f4")
        blocks = [block.astype(integers) for block in _varints(np.frombuffer(packed, np.uint8))]
        return np.concatenate(blocks) if blocks else np.empty(0, integers)


def parse_example(record: bytes) -> dict[str, Feature]:
    """Return an Example's features by name."""
    features = {}
    for outer, content in _fields(memoryview(record)):
        for inner, entry in _fields(content) if outer == 1 else ():
            if inner == 1:
                parts = dict(_fields(entry))
                lists = [pair for pair in _fields(parts.get(2, memoryview(b""))) if BYTES <= pair[0] <= INTEGERS]
                features[str(parts.get(1, b""), "utf-8")] = Feature(*(lists or [(FLOATS, memoryview(b""))])[-1])
    return features


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield each field's number and its encoded value."""
    position = 0
    while position < len(message):
        tag, start = _varint(message, position)
        wire = tag & 7
        if wire == _DELIMITED:
            length, start = _varint(message, start)
            position = start + length
        elif wire == _VARINT:
            position = _varint(message, start)[1]
        elif wire in _FIXED:
            position = start + _FIXED[wire]
        else:
            raise ValueError(f"a field has the unknown wire type {wire}")
        if position > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag >> 3, message[start:position]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("an integer has no end")


def _varints(packed: NDArray[np.uint8]) -> Iterator[NDArray[np.int64]]:
    """Decode packed integers, a block at a time: seven bits to a byte, the lowest first, the top bit for "more"."""
    while len(packed):
        ends = np.flatnonzero(packed[:_BLOCK] < 0x80)
        sizes = np.diff(ends, prepend=-1)
        if not len(ends) or sizes.max() > 10:
            raise ValueError("an integer has no end")
        values = packed[ends].astype(np.uint64)
        for back in range(1, sizes.max()):
            values = np.where(
                sizes > back, values << np.uint64(7) | packed.take(ends - back, mode="clip") & 0x7F, values
            )
        yield values.view(np.int64)
        packed = packed[ends[-1] + 1 :]
