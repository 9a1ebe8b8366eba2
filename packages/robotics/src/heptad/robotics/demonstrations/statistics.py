"""The statistics with which LeRobot normalises each feature."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_LEVELS = np.arange(256) / 255


def of_rows(values: NDArray[Any], starts: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    """Return each statistic (runs, width) of the runs of rows (frames, width) that begin at `starts`."""
    values = values.astype(np.float64)
    counts = np.diff(starts, append=len(values))
    mean = np.add.reduceat(values, starts) / counts[:, None]
    variance = np.add.reduceat((values - mean.repeat(counts, axis=0)) ** 2, starts) / counts[:, None]
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    return {"min": low, "max": high, "mean": mean, "std": np.sqrt(variance), "count": counts[:, None]}


def of_all_rows(values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return each statistic (width,) of all rows, with quantiles."""
    moments = {name: value[0] for name, value in of_rows(values, np.zeros(1, np.int64)).items()}
    return moments | dict(zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=0), strict=True))


def histogram(frames: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Count each level of each channel, (3, 256), in frames (T, H, W, 3)."""
    step = max(1, (1 << 22) // frames[0].size)
    strips = (frames[start : start + step].reshape(-1, *frames.shape[2:]) for start in range(0, len(frames), step))
    counts: NDArray[np.int64] = np.sum([Image.fromarray(strip).histogram() for strip in strips], axis=0)
    return counts.reshape(3, 256)


def of_histogram(counts: NDArray[np.int64], frames: int, *, quantiles: bool = False) -> dict[str, NDArray[Any]]:
    """Return each statistic (3, 1, 1) of pixels on a scale of 0 to 1. LeRobot's count is of frames."""
    shares, seen = counts / counts[0].sum(), counts > 0
    mean = shares @ _LEVELS
    result = {
        "min": seen.argmax(axis=1) / 255,
        "max": 1 - seen[:, ::-1].argmax(axis=1) / 255,
        "mean": mean,
        "std": np.sqrt((shares * (_LEVELS - mean[:, None]) ** 2).sum(axis=1)),
    }
    if quantiles:
        result |= {name: (shares.cumsum(axis=1) >= q).argmax(axis=1) / 255 for name, q in _QUANTILES.items()}
    return {name: value.reshape(3, 1, 1) for name, value in result.items()} | {"count": np.array([frames])}
