"""Random shifts and mirror images of a batch, the same for all steps of a recording."""

import numpy as np
from numpy.typing import NDArray

from heptad.shared.training import Batch


def augment(x: NDArray[np.generic], batch: Batch, *, shift: int, flip: bool, still: bool) -> NDArray[np.generic]:
    """Return x, (steps, batch, channels, height, width), with each sample moved by up to `shift` pixels each way.

    A still image continues its edge, whatever its background is. Event frames are filled with silence.
    """
    if x.ndim != 5 or not (shift or flip):
        return x
    generator = np.random.default_rng([batch.seed, 1])
    corners = generator.integers(0, 2 * shift + 1, (len(batch.whole), 2))[batch.share]
    mirrored = (generator.random(len(batch.whole)) < 0.5 * flip)[batch.share]
    padded = np.pad(x, [(0, 0)] * 3 + [(shift, shift)] * 2, mode="edge" if still else "constant")
    result, (height, width) = np.empty_like(x), x.shape[3:]
    for i, (top, left) in enumerate(corners):
        window = padded[:, i, :, top : top + height, left : left + width]
        result[:, i] = window[..., ::-1] if mirrored[i] else window
    return result
