"""One demonstration, in the form that every reader gives and the writer takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """What the robot saw and did in each of T frames. Row t of `actions` is what it did on seeing frame t.

    Attributes:
        images: RGB frames (T, H, W, 3) by camera. A bare array is the one camera "image". Floats in [0, 1] are
            scaled to bytes.
        actions: (T, A), in the data's own units.
        instruction: The task in words.
        state: The robot's own readings (T, S), if there are any.
    """

    images: dict[str, NDArray[np.uint8]]
    actions: NDArray[np.float32]
    instruction: str = ""
    state: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.instruction, str):
            raise InputError(f"the instruction must be text, not {type(self.instruction).__name__}")
        given = self.images if isinstance(self.images, Mapping) else {"image": self.images}
        if not given:
            raise InputError("an episode needs at least one camera")
        actions = as_rows(self.actions, "actions")
        state = None if self.state is None else as_rows(self.state, "state")
        images = {str(camera): _as_frames(frames, f"camera {camera!r}") for camera, frames in given.items()}
        others = {"the state": state} | {f"camera {camera!r}": frames for camera, frames in images.items()}
        for name, values in others.items():
            if values is not None and len(values) != len(actions):
                raise InputError(f"{name} has {len(values)} frames, but there are {len(actions)} actions")
        for name, value in {"images": images, "actions": actions, "state": state}.items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"Episode({len(self)} frames, cameras={list(self.images)}, instruction={self.instruction!r})"


def as_rows(values: Any, name: str) -> NDArray[np.float32]:
    """Return finite numbers (T, width), from that shape or from (T,)."""
    array = _numbers(values, name)
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"{name} must have the shape (frames, width) and at least one frame, not {array.shape}")
    with np.errstate(over="ignore"):
        rows = np.require(array.reshape(len(array), -1), np.float32, ["C", "W"])
    if not np.isfinite(rows).all():
        frame, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"{name} is not finite at frame {frame}, dimension {column} ({rows[frame, column]})")
    return rows


def as_bytes(pixels: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Return pixels as bytes, from whole numbers up to 255 or from floats up to 1."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f" and low >= 0 and high <= 1.001:
        pixels = np.rint(pixels * 255)
    elif not (low >= 0 and high <= 255 and (pixels == np.rint(pixels)).all()):
        raise InputError(f"{name} must hold whole numbers from 0 to 255 or floats from 0 to 1, not {low} to {high}")
    return pixels.astype(np.uint8)


def _as_frames(values: Any, name: str) -> NDArray[np.uint8]:
    array = _numbers(values, name)
    if array.ndim != 4 or array.shape[-1] != 3 or array.size == 0:
        raise InputError(f"{name} must have the shape (frames, height, width, 3), not {array.shape}")
    return np.require(as_bytes(array, name), np.uint8, ["C", "W"])


def _numbers(values: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must have the same shape in every frame") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    return array
