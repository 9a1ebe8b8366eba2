"""What tokens say, as numbers. Tokens are (trials, channels, T), with −1 where there is none. Classes count from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import xlogy

Integers = NDArray[np.integer[Any]]


def usage(tokens: Integers, codes: int) -> tuple[float, float]:
    """Return the share of the codes that occur, and the perplexity: e to the entropy of their frequencies."""
    counts = np.bincount(tokens[tokens >= 0], minlength=codes)
    shares = counts[counts > 0] / counts.sum()
    return len(shares) / codes, float(np.exp(-(shares * np.log(shares)).sum()))


def count_tokens(tokens: Integers, codes: int) -> Any:
    """Return sparse counts (trials, channels · codes), with token k of channel c in column c·codes + k."""
    trials, channels, _ = places = np.nonzero(tokens >= 0)
    indices = trials.astype(np.int32), (channels * codes + tokens[places]).astype(np.int32)
    return sparse.csr_array((np.ones(len(trials)), indices), (len(tokens), tokens.shape[1] * codes))


def class_information(tokens: Integers, classes: Integers, codes: int, orders: Integers) -> NDArray[np.float64]:
    """Return I(token; class | channel) in bits, with the trials' classes taken in each of `orders` (orders, trials).

    I = H(token, channel) + H(class, channel) − H(token, class, channel) − H(channel), from counts. The estimate is
    biased upwards, by about what shuffled classes give.
    """
    counts, present = count_tokens(tokens, codes), (tokens >= 0).sum(2)
    counts = counts[:, np.unique(counts.indices)].T.tocsr()
    members = np.eye(classes.max() + 1)[classes]

    def spread(table: Any) -> float:
        return float(xlogy(table, table).sum())

    fixed = spread(present.sum(0)) - spread(counts.sum(1))
    varying = [spread(counts @ members[order]) - spread(present.T @ members[order]) for order in orders]
    bits: NDArray[np.float64] = (fixed + np.array(varying)) / present.sum() / np.log(2)
    return bits


def retrieval(
    tokens: Integers, classes: Integers, groups: Integers, codes: int, most: int, generator: np.random.Generator
) -> tuple[NDArray[np.float64], float]:
    """Return the share of a trial's 1, 2 … `most` nearest trials that have its class, and that of random trials.

    Nearness is the Jaccard overlap of the sets of (channel, token). A trial's own group is not searched.
    """
    sets = count_tokens(tokens, codes).sign()
    common, sizes = (sets @ sets.T).toarray(), sets.sum(1)
    allowed, same = groups[:, None] != groups, classes[:, None] == classes
    # Ties are broken at random, since the order of trials often follows their class.
    overlap = common / (sizes[:, None] + sizes - common) + 1e-12 * generator.random(common.shape)
    nearest = np.argsort(np.where(allowed, -overlap, 1), 1)[:, : min(most, allowed.sum(1).min())]
    precision = np.take_along_axis(same, nearest, 1).mean(0).cumsum() / np.arange(1, nearest.shape[1] + 1)
    return precision, float(((same & allowed).sum(1) / allowed.sum(1)).mean())
