"""A data set of demonstrations, whatever its layout."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from heptad.robotics.images import resized
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, expanded

from . import limits
from .episode import Episode, as_rows
from .keys import choose_action, choose_cameras, choose_state
from .layouts import open_source
from .pictures import check_size
from .source import Source, Stored


class Demonstrations:
    """A data set's table of contents, from `open_demonstrations`. It holds no file open.

    Attributes:
        path: What was opened.
        format: Such as "LeRobot v3.0", "RLDS", "robomimic HDF5" or "LIBERO HDF5".
        fps: Frames per second, where the data set says.
        lengths: Each episode's number of frames.
        instructions: Each episode's task in words, or "".
        cameras, action_keys, state_keys: The chosen keys, as the data set spells them.
        all_cameras: (height, width) of every camera.
        vectors: The width of every numeric key that has a value in each frame.
        action_dim, state_dim: The widths of the joined keys; `state_dim` is 0 without a state.
        action_names: A name for each dimension of the action, where the data set gives them.
        warnings: What was assumed or left out, in sentences for the user.
        files: The data set's files, which no output may replace.
    """

    def __init__(
        self, path: Path, source: Source, cameras: Sequence[str], action: Sequence[str], state: Sequence[str]
    ) -> None:
        self._source = source
        self.path = path
        self.format, self.fps = source.format, source.fps
        self.lengths, self.instructions = list(source.lengths), list(source.instructions)
        self.all_cameras, self.vectors = dict(source.cameras), dict(source.vectors)
        self.warnings, self.files = source.warnings, source.files
        if not self.lengths:
            raise InputError(f"{path}: holds no episodes")
        if (longest := max(self.lengths)) > limits.EPISODE_FRAMES:
            raise InputError(f"{path}: an episode has {longest:,} frames; the limit is {limits.EPISODE_FRAMES:,}")
        try:
            self.cameras = choose_cameras(cameras, self.all_cameras)
            self.action_keys = choose_action(action, self.vectors)
            self.state_keys = choose_state(state, self.vectors, self.warnings)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        self.action_dim = sum(self.vectors[key] for key in self.action_keys)
        self.state_dim = sum(self.vectors[key] for key in self.state_keys)
        names = tuple(name for key in self.action_keys for name in source.names.get(key, ()))
        self.action_names = names if len(names) == self.action_dim else None
        for camera in self.cameras:
            check_size(*self.all_cameras[camera], f"{path}, {camera}")
        source.check(self.cameras)

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Demonstrations({str(self.path)!r}: {self.format}, {len(self)} episodes, {sum(self.lengths)} frames)"

    def episodes(self, indices: Sequence[int] | None = None, *, size: int | None = None) -> Iterator[Episode]:
        """Read episodes, one at a time.

        Args:
            indices: Positions from 0 to len − 1, in the order wanted. All, if left out.
            size: The side of the square to which each frame is resized as it is decoded.
        """
        positions = [operator.index(index) for index in (range(len(self)) if indices is None else indices)]
        for position in positions:
            if not 0 <= position < len(self):
                raise InputError(f"{self.path}: has no episode {position}; they run from 0 to {len(self) - 1}")
        if size is not None:
            check_size(size, size, "size")
        for position in positions:
            self._check_bytes(position, size, [self.all_cameras[camera] for camera in self.cameras])
        return self._read(positions, size)

    def _read(self, positions: list[int], size: int | None) -> Iterator[Episode]:
        vectors = list(dict.fromkeys(self.action_keys + self.state_keys))
        with closing(self._source.read(positions, self.cameras, vectors)) as episodes:
            for position, stored in zip(positions, episodes, strict=True):
                actions = _joined(stored, self.action_keys)
                state = _joined(stored, self.state_keys) if self.state_keys else None
                yield Episode(
                    {camera: self._gathered(stored, camera, position, size) for camera in self.cameras},
                    actions,
                    self.instructions[position],
                    state,
                )

    def _gathered(self, stored: Stored, camera: str, position: int, size: int | None) -> NDArray[np.uint8]:
        frames = np.empty(0, np.uint8)
        for number, frame in zip(range(self.lengths[position]), stored.frames[camera], strict=True):
            frame = resized(frame, size)
            if number == 0:
                # The first frame has the last word on the size, since metadata is often stale.
                self._check_bytes(position, size, [(frame.shape[0], frame.shape[1])])
                frames = np.empty((self.lengths[position], *frame.shape), np.uint8)
            if frame.shape != frames.shape[1:]:
                raise InputError(f"{stored.place}: {camera} changes its size at frame {number}; read it with a size")
            frames[number] = frame
        return frames

    def _check_bytes(self, position: int, size: int | None, shapes: list[tuple[int, int]]) -> None:
        pixels = sum((size or height) * (size or width) for height, width in shapes)
        needed = self.lengths[position] * (3 * pixels + 4 * (self.action_dim + self.state_dim))
        if needed > limits.EPISODE_BYTES:
            raise InputError(
                f"{self.path}: the episode at position {position} would take {needed:,} bytes, more than the limit of "
                f"{limits.EPISODE_BYTES:,}. Read it at a smaller size or with fewer cameras"
            )


def open_demonstrations(
    path: PathLike, *, cameras: Sequence[str] = (), action: Sequence[str] = (), state: Sequence[str] = ()
) -> Demonstrations:
    """Open a LeRobot, RLDS, robomimic or LIBERO data set, without decoding any image.

    Args:
        path: The data set's folder or one above it, an HDF5 file, or one RLDS shard.
        cameras: The cameras to read; ["all"] is every RGB camera. The main one, if left out.
        action: The keys that are joined, in order, into the action. The only likely one, if left out.
        state: The same for the robot's state. The usual key or none, if left out.
    """
    place = expanded(path)
    asked = [[names] if isinstance(names, str) else list(names) for names in (cameras, action, state)]
    return Demonstrations(place, open_source(place), *asked)


def _joined(stored: Stored, keys: Sequence[str]) -> NDArray[np.float32]:
    return np.concatenate([as_rows(stored.vectors[key], f"{stored.place}: {key}") for key in keys], axis=1)
