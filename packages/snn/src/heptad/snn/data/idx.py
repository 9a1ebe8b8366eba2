"""IDX, the format of MNIST and its relatives."""

import math
import re
import struct

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Array
from heptad.snn.data.tree import File

MOST_BYTES = 1 << 31
_NAME = re.compile(r"(\.idx\d?|idx\d[-_][a-z]+|ubyte)$")
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(file: File) -> bool:
    """Tell by the name, as in t10k-images-idx3-ubyte or train-images.idx3-ubyte."""
    return bool(_NAME.search(file.base))


def read_idx(file: File) -> Array:
    """Read two zero bytes, a type, a number of axes, their big-endian lengths, and the values."""
    content = file.read(MOST_BYTES)
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or not 1 <= content[3] <= 5:
        raise InputError(f"{file.place}: does not begin like an IDX file")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = struct.unpack(f">{content[3]}I", content[4:start].ljust(start - 4, b"\0"))
    if (size := start + math.prod(shape) * dtype.itemsize) != len(content) or 0 in shape:
        problem = "holds no samples" if size == len(content) else f"has {len(content):,} bytes, not {size:,}"
        raise InputError(f"{file.place}: its header gives the shape {shape}, and it {problem}")
    return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
