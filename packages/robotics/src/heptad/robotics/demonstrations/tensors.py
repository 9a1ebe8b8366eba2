"""The features of a TensorFlow Datasets record: what `features.json` says of each, and how its values are stored."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import limits
from .protobuf import BYTES, Feature
from .storage import whole

_NUMERIC = {"bool", "float16", "float32", "float64"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Tensor:
    """One leaf of the features. `shape` is a single step's, with −1 where it varies.

    `encoding` is "none" for a list of numbers, "bytes" or "zlib" for an array's memory, "image" for an image file, and
    "text".
    """

    shape: tuple[int, ...]
    dtype: str
    encoding: str

    @property
    def width(self) -> int:
        """The number of values in a step, or 0 if that varies."""
        return math.prod(max(size, 0) for size in self.shape)

    def steps(self, feature: Feature) -> int:
        """Return the number of steps that a feature holds."""
        if self.encoding != "none":
            return feature.count()
        steps, rest = divmod(feature.count(), self.width)
        if rest:
            raise ValueError(f"its {feature.count()} values do not make steps of {self.width}")
        return steps

    def arrays(self, feature: Feature) -> Iterator[NDArray[Any]]:
        """Yield each step's array."""
        if self.encoding == "none":
            yield from self.array(feature)
            return
        if feature.kind != BYTES:
            raise ValueError(f"it holds numbers, but features.json gives it the encoding {self.encoding!r}")
        dtype = np.dtype(self.dtype).newbyteorder("<")
        size = self.width * dtype.itemsize
        for step, item in enumerate(feature.items()):
            try:
                content = zlib.decompressobj().decompress(item, size + 1) if self.encoding == "zlib" else item
            except zlib.error as error:
                raise ValueError(f"step {step} cannot be unpacked ({error})") from None
            if len(content) != size:
                raise ValueError(f"step {step} is not of the {size} bytes that its shape and type need")
            yield np.frombuffer(content, dtype).reshape(self.shape)

    def array(self, feature: Feature) -> NDArray[Any]:
        """Return all steps, (T, *shape). As a list of numbers, float64 is stored in single precision."""
        if self.encoding == "none":
            return feature.numbers(self.dtype).reshape(-1, *self.shape)
        if feature.count() * self.width * np.dtype(self.dtype).itemsize > limits.BLOCK_BYTES:
            raise ValueError(f"it would unpack to more than the limit of {limits.BLOCK_BYTES:,} bytes")
        return np.array(list(self.arrays(feature)))

    def texts(self, feature: Feature) -> Iterator[str]:
        """Yield each step's text. Language Table stores it as character codes, padded with zeros."""
        if self.encoding == "text":
            items: Iterator[Any] = feature.items()
        else:
            items = (codes.astype(np.uint8) for codes in self.arrays(feature))
        return (bytes(item).strip(b"\0").decode("utf-8", "replace").strip() for item in items)


def flattened(feature: dict[str, Any], name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the leaves under the names that they have in a record. Lists within a step are passed over."""
    if "featuresDict" in feature:
        for key, child in feature["featuresDict"].get("features", {}).items():
            yield from flattened(child, f"{name}/{key}" if name else key)
    elif "sequence" in feature and name == "steps":
        yield from flattened(feature["sequence"]["feature"], name)
    elif "text" in feature:
        yield name, Tensor((), "string", "text")
    elif "classLabel" in feature:
        yield name, Tensor((), "int64", "none")
    elif leaf := feature.get("image") or feature.get("tensor"):
        shape = tuple(whole(size) for size in leaf.get("shape", {}).get("dimensions", ()))
        dtype, encoding = str(leaf.get("dtype", "uint8")), str(leaf.get("encoding") or "none").lower()
        if "image" in feature:
            yield name, Tensor(shape, dtype, "image")
        elif dtype in ("string", "str", "object"):
            yield name, Tensor(shape, "string", "text")
        elif dtype in _NUMERIC and encoding in ("none", "bytes", "zlib") and min(shape, default=1) > 0:
            yield name, Tensor(shape, dtype, encoding)
