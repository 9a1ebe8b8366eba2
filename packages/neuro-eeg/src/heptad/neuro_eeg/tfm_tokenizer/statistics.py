"""What tokens say, as numbers. Tokens are integers of (trials, channels, T), and classes are numbered from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


def usage(tokens: Integers, codes: int) -> tuple[float, float]:
    """Return the share of the codes that occur, and the perplexity: e to the entropy of their frequencies."""
    counts = np.bincount(tokens.ravel(), minlength=codes)
    shares = counts[counts > 0] / counts.sum()
    return len(shares) / codes, float(np.exp(-(shares * np.log(shares)).sum()))
