"""Finding the same audio twice, whatever its file, its gain, or the place at which it was cut.

A sound's print is one bit for each half frame: whether its loudness rises. Two seconds of those bits make a key, which
other audio all but never has.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Print = NDArray[np.bool_]
_BITS, _BITS_A_SECOND = 64, 32
# Silence and a steady fade are alike in any two sounds.
_FEWEST_TURNS = 6
# Keys that agree at one offset vouch for this many seconds between them, in which another encoding flipped bits.
_BRIDGE = 10


def _keys(bits: Print, step: int) -> NDArray[np.uint64]:
    """Return the key that starts at each place with room for one. A short sound has one, and a dull place has 0."""
    count = max(1, len(bits) - (_BITS - 1) * step)
    padded, keys = np.pad(bits, (0, _BITS * step)).astype(np.uint64), np.zeros(count, np.uint64)
    for bit in range(_BITS):
        keys |= padded[bit * step : bit * step + count] << np.uint64(bit)
    return np.where(np.bitwise_count(keys ^ (keys >> np.uint64(1))) >= _FEWEST_TURNS, keys, np.uint64(0))


def origins(prints: Sequence[Print], rate: int) -> list[NDArray[np.int64]]:
    """Lay the distinct sounds end to end, and return where on that line each frame of each sound first occurs."""
    distinct = {bits.tobytes(): bits for bits in prints}
    if not distinct:
        return []
    step = max(1, round(2 * rate / _BITS_A_SECOND))
    starts = np.cumsum([0, *map(len, distinct.values())])
    keys = [_keys(bits, step) for bits in distinct.values()]
    places = np.concatenate([start + np.arange(len(own)) for start, own in zip(starts, keys, strict=False)])
    joined = np.concatenate(keys)
    _, first, which = np.unique(joined, return_index=True, return_inverse=True)
    back = np.where(joined == 0, 0, places - places[first[which]])
    # A run is a row of repeated keys within one sound, all at one distance from their first occurrence.
    order = np.lexsort((places, back))
    places, back = places[order][back[order] > 0], back[order][back[order] > 0]
    owners = np.searchsorted(starts, places, "right")
    apart = (np.diff(back) != 0) | (np.diff(owners) != 0) | (np.diff(places) > 2 * rate * _BRIDGE)
    line = np.arange(starts[-1])
    for begin, end in pairwise([0, *(np.flatnonzero(apart) + 1), len(places)] if len(places) else []):
        run = np.arange(places[begin], min(places[end - 1] + (_BITS - 1) * step + 1, starts[owners[begin]]))
        line[run] = np.minimum(line[run], run - back[begin])
    while not np.array_equal(earlier := line[line], line):
        line = earlier
    found = {name: line[start:stop:2] // 2 for name, (start, stop) in zip(distinct, pairwise(starts), strict=True)}
    return [found[bits.tobytes()] for bits in prints]


def heard(known: Sequence[Print], prints: Sequence[Print], rate: int) -> list[NDArray[np.bool_]]:
    """Return which frames of each sound occur among the known ones."""
    end = sum(len(bits) for bits in distinct_prints(known)) // 2
    return [places < end for places in origins([*known, *prints], rate)[len(known) :]]


def distinct_prints(prints: Sequence[Print]) -> list[Print]:
    """Return each print once."""
    return list({bits.tobytes(): bits for bits in prints}.values())
