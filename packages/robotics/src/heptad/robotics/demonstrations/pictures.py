"""Single frames, stored as image files or as arrays, turned into RGB bytes."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from heptad.shared.errors import InputError

from . import limits
from .episode import as_bytes
from .keys import is_colour, words
from .storage import reading

_CHANNELS = (1, 3, 4)


def check_size(height: int, width: int, place: object) -> None:
    """Refuse a frame that has no pixels or too many."""
    if min(height, width) < 1 or height * width > limits.PICTURE_PIXELS:
        raise InputError(f"{place}: a frame of {height}×{width} is not within 1 to {limits.PICTURE_PIXELS:,} pixels")


def picture_size(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """Return (height, width, channels) of a shape with its channels last or first, or None if it is no picture's."""
    if len(shape) == 3 and shape[2] in _CHANNELS:
        return shape[0], shape[1], shape[2]
    if len(shape) == 3 and shape[0] in _CHANNELS:
        return shape[1], shape[2], shape[0]
    return None


def camera_size(key: str, shape: Sequence[int], dtype: str) -> tuple[int, int] | None:
    """Return (height, width) if arrays of this name, shape and type are a camera's frames, in colour or grey."""
    size = picture_size(shape)
    if size is None or (not is_colour(key) and (size[2] == 1 or dtype != "uint8")):
        return None
    return size[:2] if dtype == "uint8" or (size[2] > 1 and words(key) & {"image", "images", "rgb"}) else None


def from_array(pixels: NDArray[Any], place: str) -> NDArray[np.uint8]:
    """Return (H, W, 3) from a frame with 1, 3 or 4 channels, last or first."""
    if pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    return as_bytes(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3], f"{place}: a frame")


def encoded_size(content: bytes, place: str) -> tuple[int, int]:
    """Return (height, width) from an image file's header."""
    with _opened(content, place) as image:
        return image.height, image.width


def decoded(content: bytes, place: str) -> NDArray[np.uint8]:
    """Return (H, W, 3) from an image file's content."""
    with _opened(content, place) as image, reading(place, SyntaxError):
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{place}: is a depth map or another image of more than 8 bits; choose another --camera")
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _opened(content: bytes, place: str) -> Image.Image:
    with reading(place, Image.DecompressionBombError), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "WEBP", "BMP", "TIFF"])
        except UnidentifiedImageError:
            cause = "is not a PNG, JPEG, WebP, BMP or TIFF image" if content else "is empty; choose another --camera"
            raise InputError(f"{place}: {cause}") from None
    check_size(image.height, image.width, place)
    return image
