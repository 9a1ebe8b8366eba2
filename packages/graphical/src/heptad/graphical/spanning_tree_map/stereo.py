"""Disparity from a rectified pair of pictures."""

import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from heptad.shared import InputError
from heptad.shared.files import PathLike, atomic_write

from .kernels.graph import Floats, Ints
from .model import MOST_ENTRIES, Model
from .solver import check_limits
from .terms import TruncatedLinear, as_costs

MOST_PIXELS = 50_000_000
DISPARITY_FORMATS = (".png", ".pfm", ".npy")


def stereo_model(
    left: ArrayLike | PathLike,
    right: ArrayLike | PathLike,
    *,
    labels: int = 64,
    shrink: int = 1,
    smoothness: float = 5.0,
    jump: float = 2.0,
    mismatch: float = 20.0,
) -> Model:
    """Return the model whose label at a pixel is its disparity d: left column x shows what right column x − d shows.

    left, right: picture files, or (height, width[, channels]) arrays on a scale of 0 to 255.
    labels: the disparities are 0 to labels − 1, in pixels after shrinking.
    shrink: first take the means of squares of this many pixels a side.
    A pixel costs the mean absolute difference of its colours, at most `mismatch`, which it also pays outside the
    picture. Two adjacent pixels cost smoothness·min(|d − d'|, jump).
    """
    check_limits(None, 0, labels=labels, shrink=shrink)
    if not (0 <= smoothness < math.inf and jump > 0 and 0 < mismatch < math.inf):
        raise InputError("smoothness must be finite and not negative, and jump and mismatch above 0")
    first, second = read_pair(left, right)
    if first.shape != second.shape:
        first, second = _grey(first), _grey(second)
    height, width = first.shape[0] // shrink, first.shape[1] // shrink
    if not height or not width:
        raise InputError(f"shrinking by {shrink} leaves no pixel")
    if height * width * labels > MOST_ENTRIES:
        raise InputError(
            f"{width}×{height} pixels with {labels} labels exceed the limit of {MOST_ENTRIES:,}; pass --shrink"
        )
    first, second = (
        picture[: height * shrink, : width * shrink].reshape(height, shrink, width, shrink, -1).mean(axis=(1, 3))
        for picture in (first, second)
    )
    unary = np.full((height, width, labels), float(mismatch))
    for d in range(min(labels, width)):
        unary[:, d:, d] = np.minimum(np.abs(first[:, d:] - second[:, : width - d]).mean(axis=2), mismatch)
    return Model.from_grid(unary, TruncatedLinear(smoothness, jump))


def read_pair(left: ArrayLike | PathLike, right: ArrayLike | PathLike) -> tuple[Floats, Floats]:
    """Return two pictures, upright, as (height, width, channels) on a scale of 0 to 255."""
    pictures = [_pixels(left, "left"), _pixels(right, "right")]
    # A camera's 10, 12 or 14 bits are often stored in 16 unscaled. Both pictures get one factor, or none would match.
    brightest = max((float(pixels.max()) for pixels, deep in pictures if deep), default=255.0)
    factor = next((255 / (2**bits - 1) for bits in (1, 8, 10, 12, 14) if brightest <= 2**bits - 1), 255 / 65535)
    first, second = (pixels * factor if deep else pixels for pixels, deep in pictures)
    if first.shape[:2] != second.shape[:2]:
        sizes = [f"{picture.shape[1]}×{picture.shape[0]}" for picture in (first, second)]
        place = f"{right}: " if isinstance(right, str | os.PathLike) else ""
        raise InputError(
            f"{place}the left picture is {sizes[0]} and the right one {sizes[1]}; a rectified pair has one size"
        )
    return first, second


def check_disparity_name(path: PathLike) -> None:
    """Refuse a name whose format `write_disparity` does not have."""
    if Path(path).suffix.lower() not in DISPARITY_FORMATS:
        raise InputError(f"{path}: the name must end in one of {', '.join(DISPARITY_FORMATS)}")


def write_disparity(disparity: Ints, labels: int, path: PathLike) -> int:
    """Write disparities, and return the factor by which they were multiplied: in a PNG, to fill its range of greys."""
    check_disparity_name(path)
    suffix, scale = Path(path).suffix.lower(), 1
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, disparity)
        elif suffix == ".pfm":
            Image.fromarray(disparity.astype(np.float32)).save(stream, "PPM")
        else:
            depth = np.uint8 if labels <= 256 else np.uint16
            scale = max(1, np.iinfo(depth).max // max(labels - 1, 1))
            notes = PngImagePlugin.PngInfo()
            notes.add_text("disparity_scale", str(scale))
            Image.fromarray((disparity * scale).astype(depth)).save(stream, "PNG", pnginfo=notes)
    return scale


def _read_picture(path: PathLike) -> tuple[Floats, bool]:
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise InputError(f"{path}: has more than the limit of {MOST_PIXELS:,} pixels")
            picture = ImageOps.exif_transpose(opened)
            deep = picture.mode == "F" or picture.mode.startswith("I")
            if not deep:
                picture = picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")
            return _pixels(np.asarray(picture), str(path))[0], deep
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{path}: cannot be read as a picture; give one such as PNG, JPEG or TIFF") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as a picture: {getattr(error, 'strerror', None) or error}") from None


def _pixels(picture: ArrayLike | PathLike, name: str) -> tuple[Floats, bool]:
    """Return the pixels, and whether they come from a file that is deeper than 8 bits."""
    if isinstance(picture, str | os.PathLike):
        return _read_picture(picture)
    pixels = as_costs(picture, name)
    if pixels.ndim not in (2, 3) or not pixels.size or not np.isfinite(pixels).all():
        raise InputError(f"{name} must be a finite array of (height, width) or (height, width, channels)")
    pixels = np.atleast_3d(pixels)
    return pixels[:, :, :3] if pixels.shape[2] == 4 else pixels, False


def _grey(picture: Floats) -> Floats:
    """Return the brightness as ITU-R 601 weighs the colours, which is how Pillow makes grey."""
    weights = [0.299, 0.587, 0.114] if picture.shape[2] == 3 else None
    return np.asarray(np.average(picture, axis=2, weights=weights, keepdims=True))
