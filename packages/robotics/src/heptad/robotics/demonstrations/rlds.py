"""RLDS as TensorFlow Datasets stores it: one record for each episode, with its steps laid end to end under each key."""

import re
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import natural_cased

from . import limits
from .keys import words
from .pictures import camera_size, decoded, encoded_size, from_array
from .protobuf import Feature, parse_example
from .source import Source, Stored
from .storage import filled, listed, read_json, reading, whole
from .tensors import Tensor, flattened
from .tfrecords import record_at, records

_STEPS = "steps/"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# A key's last part, the likeliest first. The numbered ones are other wordings, of which any may be empty.
_INSTRUCTIONS = (
    "language_instruction",
    "natural_language_instruction",
    "language_instruction_2",
    "language_instruction_3",
    "instruction",
    "task_description",
    "language",
    "task",
    "prompt",
)


class Rlds(Source):
    """A folder with `features.json`, or one shard in it. Opening reads and verifies every record once."""

    def __init__(self, root: Path, shard: Path | None = None) -> None:
        super().__init__()
        self.format = "RLDS"
        described = read_json(path := root / "features.json")
        with reading(path):
            self._tensors = dict(flattened(described))
        if "featuresDict" not in described:
            raise InputError(f"{path}: has no `featuresDict`; a recent TensorFlow Datasets writes it")
        steps = {key.removeprefix(_STEPS): tensor for key, tensor in self._tensors.items() if key.startswith(_STEPS)}
        if not steps:
            raise InputError(f"{path}: has no feature `steps`, so this is not an RLDS data set")
        self._spoken = [
            key
            for name in _INSTRUCTIONS
            for key in sorted(self._tensors, key=lambda key: (not key.startswith(_STEPS), key))
            if key.split("/")[-1].lower() == name and _is_text(name, self._tensors[key])
        ]
        for key, tensor in sorted(steps.items(), key=lambda item: natural_cased(item[0])):
            is_image = tensor.encoding == "image"
            shape = (*tensor.shape, 1) if is_image and len(tensor.shape) == 2 else tensor.shape
            if size := camera_size(key, shape, tensor.dtype):
                self.cameras[key] = size
            elif tensor.encoding == "text":
                if not shape and words(key) & {"image", "rgb"} and not words(key) & {"path", "name", "file"}:
                    self.cameras[key] = (-1, -1)
            elif not is_image and tensor.width <= limits.VECTOR_WIDTH and _STEPS + key not in self._spoken:
                self.vectors[key] = tensor.width
        if not self.vectors:
            raise InputError(f"{path}: its steps hold no numbers, and so no action")
        self._counter = "is_first" if "is_first" in self.vectors else min(self.vectors, key=self.vectors.__getitem__)

        self._records: list[tuple[Path, int, int]] = []
        self.files = sorted(path for path in root.iterdir() if path.is_file())
        self._read_splits(root, shard)
        self.cameras = {key: size for key, size in self.cameras.items() if min(size) > 0}

    def read(
        self, indices: Sequence[int], cameras: Sequence[str], vectors: Sequence[str]
    ) -> Generator[Stored, None, None]:
        for position in indices:
            path, offset, number = self._records[position]
            place, length = f"{path}, record {number}", self.lengths[position]
            with reading(place):
                example = parse_example(record_at(path, offset, number))
            values = {}
            for key in [*vectors, *cameras]:
                with reading(f"{place}, {key}"):
                    tensor, feature = self._tensors[_STEPS + key], example[_STEPS + key]
                    if (steps := tensor.steps(feature)) != length:
                        raise InputError(f"{place}: {key} has {steps} steps, but {self._counter} has {length}")
                    if key in vectors:
                        values[key] = tensor.array(feature).reshape(length, -1)
            frames = {
                key: _frames(self._tensors[_STEPS + key], example[_STEPS + key], f"{place}, {key}") for key in cameras
            }
            yield Stored(place, values, frames)

    def _read_splits(self, root: Path, only: Path | None) -> None:
        splits = _splits(root)
        if only is not None:
            counts = {path.name: count for shards in splits.values() for path, count in shards.items()}
            splits = {"": {only: counts.get(only.name)}}
        absent = {path: None for shards in splits.values() for path in shards if not path.exists()}
        if len(absent) == sum(map(len, splits.values())):
            raise InputError(f"{next(iter(absent))}: is missing" if absent else f"{root}: holds no .tfrecord file")
        if absent:
            self.warnings.append(f"Shards are missing, and their episodes left out: {listed(p.name for p in absent)}.")
        ranges, empty = [], []
        for name, shards in splits.items():
            first = len(self.lengths)
            for path, expected in shards.items():
                if path not in absent:
                    empty += self._read_shard(path, expected)
                    self.files += [] if path.parent == root else [path]
            if len(self.lengths) > first:
                ranges.append(f"{name} at {first} to {len(self.lengths) - 1}")
        if len(ranges) > 1:
            self.warnings.append(f"All splits are read as one: {listed(ranges, 20)}.")
        if empty:
            self.warnings.append(f"Records without steps are left out: {listed(empty)}.")

    def _read_shard(self, path: Path, expected: int | None) -> list[str]:
        """List a shard's episodes, and return the places of those without steps."""
        empty, number = [], -1
        for number, (offset, record) in enumerate(records(path)):
            place = f"{path}, record {number}"
            with reading(place):
                example = parse_example(record)
                length = self._tensors[_STEPS + self._counter].steps(example[_STEPS + self._counter])
                if not length:
                    empty.append(f"{path.name} record {number}")
                    continue
                texts = (self._tensors[key].texts(example[key]) for key in self._spoken if key in example)
                self.instructions.append(next((text for steps in texts for text in steps if text), ""))
                self._measure(example, place)
            self.lengths.append(length)
            self._records.append((path, offset, number))
        if expected is not None and number + 1 < expected:
            raise InputError(f"{path}: is truncated: it holds {number + 1} records; dataset_info.json says {expected}")
        return empty

    def _measure(self, example: dict[str, Feature], place: str) -> None:
        """Take from an image's header the size that `features.json` leaves open. Text that has none is no camera."""
        for key, size in self.cameras.items():
            if min(size) < 0 and _STEPS + key in example:
                try:
                    self.cameras[key] = encoded_size(bytes(next(example[_STEPS + key].items(), b"")), place)
                except InputError:
                    continue


def _is_text(name: str, tensor: Tensor) -> bool:
    """Integers are character codes under `instruction`, but under `task` they are a task's number."""
    codes = len(tensor.shape) == 1 and tensor.width > 1 and tensor.dtype in ("int32", "uint8")
    return tensor.encoding == "text" or (codes and "instruction" in name)


def _frames(tensor: Tensor, feature: Feature, place: str) -> Iterator[NDArray[np.uint8]]:
    with reading(place):
        if tensor.encoding in ("image", "text"):
            yield from (decoded(bytes(item), f"{place}, step {step}") for step, item in enumerate(feature.items()))
        else:
            yield from (from_array(pixels, place) for pixels in tensor.arrays(feature))


def _splits(root: Path) -> dict[str, dict[Path, int | None]]:
    """Return each split's shards with their numbers of records, training first. Without a list, file names serve."""
    splits: dict[str, dict[Path, int | None]] = {}
    if (path := root / "dataset_info.json").exists():
        info = read_json(path)
        with reading(path):
            if (kind := str(info.get("fileFormat") or "tfrecord").strip().lower()) != "tfrecord":
                raise InputError(f"{path}: its files are in the format {kind!r}, and only 'tfrecord' can be read")
            for split in info.get("splits", ()):
                name, counts = str(split["name"]), split.get("shardLengths", ())
                template = str(split.get("filepathTemplate") or _TEMPLATE)
                fields = {"DATASET": str(info["name"]), "SPLIT": name, "FILEFORMAT": kind}
                fields["NUM_SHARDS"] = f"{len(counts):05d}"
                splits[name] = {}
                for shard, count in enumerate(counts):
                    fields |= {"SHARD_INDEX": f"{shard:05d}", "SHARD_X_OF_Y": f"{shard:05d}-of-{len(counts):05d}"}
                    splits[name][filled(root, template, path, **fields)] = whole(count)
    if not any(shard.exists() for shards in splits.values() for shard in shards):
        found: dict[str, dict[Path, int | None]] = {}
        for file in sorted(root.iterdir(), key=natural_cased):
            if match := re.fullmatch(r"(?!\.)(?:.*-)?(.+)\.tfrecords?(-\d+-of-\d+)?", file.name):
                found.setdefault(match[1] if match[2] else "", {})[file] = None
        splits = found or splits
    return dict(sorted(splits.items(), key=lambda split: (split[0] != "train", split[0])))
