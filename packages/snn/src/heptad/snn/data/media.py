"""Audio and image files, through soundfile and Pillow."""

import io
import warnings
from typing import Any

import numpy as np

from heptad.shared.errors import InputError
from heptad.snn.data.recordings import Picture, Sound

AUDIO = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"}
IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
MOST_SAMPLES = 1 << 28
MOST_PIXELS = 1 << 26
_ORIENTATION = 0x0112
# Pillow goes by content, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def open_sound(content: bytes | str, place: str) -> Any:
    """Return a `soundfile.SoundFile` over a file's content, or its path."""
    import soundfile

    try:
        return soundfile.SoundFile(io.BytesIO(content) if isinstance(content, bytes) else content)
    except soundfile.SoundFileError as error:
        raise InputError(f"{place}: cannot be read as audio: {getattr(error, 'error_string', error)}") from None


def read_segment(sound: Any, place: str, start: int = 0, length: int | None = None) -> Sound:
    """Return some samples of an open file, with its channels averaged."""
    length = sound.frames - start if length is None else length
    if length < 0 or start + length > sound.frames:
        raise InputError(f"{place}: reaches past the end of the audio, which has {sound.frames:,} samples")
    if length * sound.channels > MOST_SAMPLES:
        raise InputError(f"{place}: holds more than the limit of {MOST_SAMPLES:,} samples")
    try:
        if sound.seekable() and sound.tell() != start:
            sound.seek(start)
        wave = sound.read(length, dtype="float32", always_2d=True)
    except RuntimeError as error:
        raise InputError(f"{place}: the audio is damaged or cut short ({error})") from None
    return Sound(wave.mean(axis=1), sound.samplerate)


def read_sound(content: bytes, place: str) -> Sound:
    """Return a whole audio file."""
    with open_sound(content, place) as sound:
        return read_segment(sound, place)


def read_picture(content: bytes, place: str) -> Picture:
    """Return an image file's first picture."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return from_pillow(image)
    except Image.DecompressionBombError:
        raise InputError(f"{place}: has more than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"{place}: is not an image in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise InputError(f"{place}: the image is damaged or cut short ({error})") from None


def from_pillow(image: Any) -> Picture:
    """Return an image as a viewer shows it: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return Picture(np.asarray(image, np.float32)[None] / np.float32(1 if image.mode == "F" else 65535))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return Picture(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))).transpose(2, 0, 1))
