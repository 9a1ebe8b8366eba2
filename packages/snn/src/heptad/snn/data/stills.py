"""Images, brought to one size and one set of channels, and standardised."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.encoding import KINDS, Encoding
from heptad.snn.data.recordings import Array, Entry, Options, Picture, some
from heptad.snn.data.stores import Stills, check_room

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def frame_stills(entries: Sequence[Entry], encoding: Encoding | None, options: Options) -> tuple[Encoding, Stills]:
    """Read images. Without an encoding they get their commonest size, and colour if any has it."""
    size = encoding.shape[1:] if encoding else options.size and (options.size[0], options.size[-1])
    images, before, raw, room = [], [], [], 0
    for entry in entries:
        picture = entry.load()
        if not isinstance(picture, Picture):
            raise InputError(f"{entry.place}: holds {KINDS[picture.kind]}, not still images")
        if picture.pixels.dtype.kind == "f" and not np.isfinite(picture.pixels).all():
            raise InputError(f"{entry.place}: holds a value that is not a finite number")
        raw.append(picture.raw)
        before.append(picture.pixels.shape)
        check_room(room + len(picture.pixels) * math.prod(size or ()), entry.place)
        images.append(_resized(picture.pixels, size) if size else picture.pixels)
        room += images[-1].nbytes
    level = _white([image for image, is_raw in zip(images, raw, strict=True) if is_raw], encoding, options)
    commonest = Counter(image.shape[1:] for image in images).most_common(1)[0][0]
    shape = encoding.shape if encoding else (max(map(len, images)), *commonest)
    dtype = np.dtype(np.uint8 if all(image.dtype == np.uint8 for image in images) else np.float32)
    white = 255 if dtype == np.uint8 else 1
    check_room(len(images) * math.prod(shape) * dtype.itemsize, entries[-1].place)
    pixels = np.empty((len(images), *shape), dtype)
    for row, (entry, image) in enumerate(zip(entries, images, strict=True)):
        if raw[row] and level:
            image = image / np.float32(level)
        if image.shape != shape:
            image = _converted(image, shape, entry.place)
        pixels[row] = image if image.dtype == dtype else image / 255
    if resized := [entry.name for entry, old in zip(entries, before, strict=True) if old[1:] != shape[1:]]:
        options.note(f"Resized to {shape[-1]}×{shape[-2]}: {some(resized)}.")
    if greyed := [entry.name for entry, old in zip(entries, before, strict=True) if old[0] > shape[0]]:
        options.note(f"Turned from colour to grey: {some(greyed)}.")
    pixels = pixels.reshape(len(pixels), shape[0], -1)
    if encoding is None:
        mean, std = _moments(pixels, white)
        encoding = Encoding("images", shape, white=level, mean=tuple(mean.tolist()), std=tuple(std.tolist()))
    mean, std = np.array(encoding.mean or (0,))[:, None], np.array(encoding.std or (1,))[:, None]
    return encoding, Stills(pixels, (1 / (white * std)).astype(np.float32), (-mean / std).astype(np.float32))


def _white(images: Sequence[Array], encoding: Encoding | None, options: Options) -> float | None:
    """Return the value of white in raw arrays: the training data's, or else one guess for all of them."""
    if not images:
        return None
    if encoding and encoding.white:
        return encoding.white
    least, most = min(image.min() for image in images), max(image.max() for image in images)
    white = 1.0 if most < 2 or least < -0.1 * most or most > 65535 else 255.0 if most < 512 else 65535.0
    if encoding:
        options.note(f"The arrays reach {most:g}, so white was taken to be {white:g}.")
    return white


def _moments(pixels: Array, white: int) -> tuple[Array, Array]:
    """Return each channel's mean and standard deviation, or 1 for that of a constant channel."""
    mean = pixels.mean(axis=(0, 2), dtype=np.float64)
    blocks = np.array_split(pixels, min(len(pixels), 1 + (pixels.size >> 18)))
    squares = sum(((block - mean[:, None]) ** 2).sum(axis=(0, 2)) for block in blocks)
    std = np.sqrt(squares / pixels[:, 0].size) / white
    return mean / white, np.where(std > 1e-12, std, 1)


def _converted(image: Array, shape: tuple[int, ...], place: str) -> Array:
    if image.ndim == len(shape) == 3:
        image = _resized(image, shape[1:])
        if len(image) == 1:
            return np.broadcast_to(image, shape)
        if (len(image), shape[0]) == (3, 1):
            grey = np.tensordot(_LUMA, image, 1)[None]
            return np.rint(grey).astype(np.uint8) if image.dtype == np.uint8 else grey
    if image.shape != shape:
        raise InputError(f"{place}: has the shape {image.shape}, which cannot be converted to {shape}")
    return image


def _resized(image: Array, size: tuple[int, ...]) -> Array:
    if image.shape[1:] == size or image.ndim != 3 or len(size) != 2:
        return image
    from PIL import Image

    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in image)
    return np.stack([np.asarray(plane.resize((size[1], size[0]), Image.Resampling.BILINEAR)) for plane in planes])
