"""Rollouts as a video."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from heptad.shared.errors import InputError
from heptad.shared.files import atomic_write

LEAST_HEIGHT = 256


def check_video_name(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"{path}: the name of a video must end in .mp4 or .gif")


def save_video(frames: Sequence[NDArray[np.uint8]], fps: float, path: Path) -> None:
    height, width = frames[0].shape[:2]
    # Players want H.264 with subsampled colour, whose sides must be even.
    size = [2 * -(-side * -(-LEAST_HEIGHT // height) // 2) for side in (width, height)]
    pictures = (Image.fromarray(frame).resize((size[0], size[1]), Image.Resampling.NEAREST) for frame in frames)
    with atomic_write(path) as stream:
        if path.suffix.lower() == ".gif":
            next(pictures).save(stream, "GIF", save_all=True, append_images=pictures, duration=1000 / fps, loop=0)
            return
        import av

        with av.open(stream, "w", format="mp4") as container:
            video = container.add_stream("h264", Fraction(fps).limit_denominator(1001))
            video.width, video.height, video.pix_fmt = size[0], size[1], "yuv420p"
            for picture in pictures:
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")))
            container.mux(video.encode())
