"""robomimic's HDF5 layout, which LIBERO, MimicGen and RoboCasa share: `data/demo_N` with `actions` and `obs`."""

import json
import math
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import natural_cased

from . import limits
from .keys import is_colour
from .pictures import camera_size, check_size, from_array, picture_size
from .source import Source, Stored
from .storage import check_file, listed, rate, reading

_SLAB_BYTES = 1 << 26


@dataclass(frozen=True)
class _File:
    path: Path
    demos: dict[str, tuple[int, str]]
    empty: list[str]
    cameras: dict[str, tuple[int, int]]
    vectors: dict[str, int]
    fps: float | None
    libero: bool
    upside_down: bool


class Robomimic(Source):
    """One file or several. The keys offered are those that the first demonstration of every file has."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self.files = list(paths)
        files = [_read_file(path) for path in paths]
        if empty := [f"{file.path.name} {name}" for file in files for name in file.empty]:
            self.warnings.append(f"Demonstrations without frames are left out: {listed(empty)}.")
        # robomimic's downloads put the same demonstrations, with and without images, side by side.
        if blind := [file.path.name for file in files if not file.cameras]:
            self.warnings.append(f"Files without images are left out: {listed(blind)}.")
        if not any(file.cameras for file in files):
            cause = "camera images. robomimic's dataset_states_to_obs.py renders them" if files[0].demos else "episodes"
            raise InputError(f"{paths[0]}: holds no {cause}")
        files = [file for file in files if file.cameras]

        self.format = "LIBERO HDF5" if all(file.libero for file in files) else "robomimic HDF5"
        self.fps = files[0].fps if len({file.fps for file in files}) == 1 else None
        self.cameras, self.vectors = files[0].cameras, files[0].vectors
        for file in files[1:]:
            self.cameras = {key: size for key, size in self.cameras.items() if key in file.cameras}
            self.vectors = {key: width for key, width in self.vectors.items() if file.vectors.get(key) == width}
            if not self.cameras or ("actions" in files[0].vectors and "actions" not in self.vectors):
                raise InputError(f"{file.path}: its cameras or actions are not those of {files[0].path}; give one file")
        self._demos = [(file, name) for file in files for name in file.demos]
        self.lengths = [file.demos[name][0] for file, name in self._demos]
        self.instructions = [file.demos[name][1] for file, name in self._demos]
        if any(file.upside_down for file in files):
            self.warnings.append(
                "The images are stored bottom row first, and are flipped upright. "
                "Give a policy that is trained on them image[::-1] of the simulator's frames."
            )

    def read(
        self, indices: Sequence[int], cameras: Sequence[str], vectors: Sequence[str]
    ) -> Generator[Stored, None, None]:
        with ExitStack() as stack:
            opened = None
            for position in indices:
                (file, name), length = self._demos[position], self.lengths[position]
                place = f"{file.path}, data/{name}"
                with reading(place, RuntimeError):
                    if file is not opened:
                        stack.close()
                        opened, handle = file, stack.enter_context(_open(file.path))
                    arrays = {key: _array(handle["data"][name], key, length, place) for key in [*vectors, *cameras]}
                    for key in vectors:
                        if (width := math.prod(arrays[key].shape[1:])) != self.vectors[key]:
                            raise InputError(f"{place}: {key} is {width} wide here and {self.vectors[key]} elsewhere")
                    values = {key: arrays[key][()].reshape(length, -1) for key in vectors}
                frames = {key: _frames(arrays[key], file.upside_down, f"{place}/{key}") for key in cameras}
                yield Stored(place, values, frames)


def _open(path: Path) -> h5py.File:
    # Locks fail on many cluster file systems, and reading needs none.
    return h5py.File(path, "r", locking=False)


def _read_file(path: Path) -> _File:
    check_file(path)
    with reading(path, RuntimeError), _open(path) as handle:
        data = handle.get("data")
        if not isinstance(data, h5py.Group):
            raise InputError(f"{path}: has no group `data`, as robomimic's and LIBERO's have; it has {listed(handle)}")
        demos: dict[str, tuple[int, str]] = {}
        empty = []
        cameras: dict[str, tuple[int, int]] = {}
        vectors: dict[str, int] = {}
        for name in sorted(data, key=natural_cased):
            with reading(place := f"{path}, data/{name}", RuntimeError):
                demo = data[name]
                if not isinstance(demo, h5py.Group) or name == "mask":
                    continue
                if not (length := _length(demo, place)):
                    empty.append(name)
                    continue
                if not demos:
                    cameras, vectors = _keys(demo)
                demos[name] = length, _text(_settings(demo, "ep_meta", place).get("lang"))
        libero = "problem_info" in data.attrs or "obs/agentview_rgb" in cameras
        task = _text(_settings(data, "problem_info", path).get("language_instruction"))
        if libero and not task and (named := re.fullmatch(r"(?:[A-Z_]+SCENE\d+_)?(\w+)_demo", path.stem)):
            task = named[1].replace("_", " ")
        convention = _text(data.attrs.get("macros_image_convention")).lower()
        options = _settings(data, "env_args", path).get("env_kwargs")
        return _File(
            path,
            {name: (length, own or task) for name, (length, own) in demos.items()},
            empty,
            cameras,
            vectors,
            rate(options.get("control_freq")) if isinstance(options, dict) else None,
            libero,
            convention == "opengl" if convention else libero,
        )


def _length(demo: h5py.Group, place: str) -> int:
    for key in ("actions", "action"):
        if isinstance(array := demo.get(key), h5py.Dataset):
            return len(array)
    if "num_samples" not in demo.attrs:
        raise InputError(f"{place}: has neither `actions` nor the attribute `num_samples`")
    return max(0, int(demo.attrs["num_samples"]))


def _keys(group: h5py.Group, prefix: str = "") -> tuple[dict[str, tuple[int, int]], dict[str, int]]:
    cameras: dict[str, tuple[int, int]] = {}
    vectors: dict[str, int] = {}
    for name in sorted(group, key=natural_cased):
        key, item = prefix + name, group.get(name)
        if isinstance(item, h5py.Group) and key not in ("next_obs", "initial_state") and key.count("/") < 3:
            inner = _keys(item, f"{key}/")
            cameras, vectors = cameras | inner[0], vectors | inner[1]
        elif isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.ndim and item.size:
            shape = item.shape[1:]
            if size := camera_size(key, shape, item.dtype.name):
                cameras[key] = size
            elif math.prod(shape) <= limits.VECTOR_WIDTH and (len(shape) < 2 or is_colour(key)):
                vectors[key] = math.prod(shape)
    return cameras, vectors


def _array(demo: h5py.Group, key: str, length: int, place: str) -> h5py.Dataset:
    array = demo.get(key)
    if not isinstance(array, h5py.Dataset) or array.dtype.kind not in "biuf":
        raise InputError(f"{place}: has no array of numbers {key!r}")
    if len(array) != length:
        raise InputError(f"{place}: {key} has {len(array)} frames, but the demonstration has {length}")
    return array


def _frames(array: h5py.Dataset, upside_down: bool, place: str) -> Iterator[NDArray[np.uint8]]:
    if (size := picture_size(array.shape[1:])) is None:
        raise InputError(f"{place}: has the shape {array.shape}, which is not that of a camera's frames")
    check_size(size[0], size[1], place)
    # A compressed chunk spans many frames and is unpacked whole, so slabs end where chunks do.
    frame_bytes, depth = math.prod(size) * array.dtype.itemsize, (array.chunks or (1,))[0]
    depth = min(depth, max(1, limits.BLOCK_BYTES // frame_bytes))
    step = depth * max(1, _SLAB_BYTES // (frame_bytes * depth))
    for start in range(0, len(array), step):
        with reading(f"{place}, from frame {start}", RuntimeError):
            slab = array[start : start + step]
        for pixels in slab:
            yield from_array(pixels, place)[:: -1 if upside_down else 1]


def _settings(group: h5py.Group, name: str, place: object) -> dict[str, Any]:
    """Return an attribute that holds a JSON object."""
    with reading(f"{place}, attribute {name}"):
        value = json.loads(_text(group.attrs.get(name)) or "{}")
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    """LIBERO's instructions may be a list of words, and may be wrapped in quotes."""
    if isinstance(value, list | np.ndarray):
        value = " ".join(_text(word) for word in np.ravel(value))
    text = value.decode("utf-8", "replace") if isinstance(value, bytes) else "" if value is None else str(value)
    return text.strip().removeprefix('"').removesuffix('"') if text.strip().startswith('"') else text.strip()
