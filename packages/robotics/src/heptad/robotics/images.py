"""One way to resize, so that a policy sees the same pixels in training and in acting."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def resized(image: NDArray[np.uint8], size: int | None) -> NDArray[np.uint8]:
    """Squeeze a whole RGB image (height, width, 3) to a square of `size`. None leaves it as it is."""
    if size is None or image.shape[:2] == (size, size):
        return image
    return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR))
