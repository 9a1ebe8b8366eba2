"""Paired tests on one difference per subject. All are two-sided."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
CORRECTIONS = ("holm", "bonferroni")
MOST_EXACT, DRAWS, RESAMPLES = 20, 50_000, 10_000


def ranks(values: Array) -> Array:
    """Return 1 for the least value. Values that differ only by rounding share the mean of their ranks."""
    values = (values / (float(np.abs(values).max(initial=0)) or 1.0)).round(10)
    ordered = np.sort(values)
    return np.asarray((ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1) / 2)


def wilcoxon(differences: Array) -> float:
    """Return the signed-rank test's p, which is exact with ties too. Differences of zero are left out."""
    differences = differences[np.abs(differences) > 1e-10 * np.abs(differences).max(initial=0)]
    doubled = np.rint(2 * ranks(np.abs(differences))).astype(np.int64)
    observed = min(doubled[differences > 0].sum(), doubled[differences < 0].sum())
    # chances[s] is that of a rank sum of s/2, when each rank so far is taken or left by the toss of a coin.
    chances = np.zeros(observed + 1)
    chances[0] = 1
    for rank in doubled:
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def sign_flip(differences: Array, seed: int = 0) -> float:
    """Return the share of sign patterns whose sum is as far from 0. Past MOST_EXACT subjects, they are drawn."""
    bound = abs(differences.sum()) - 1e-10 * np.abs(differences).sum()
    if len(differences) <= MOST_EXACT:
        sums = np.zeros(1)
        for difference in differences:
            sums = np.concatenate([sums + difference, sums - difference])
        return float(np.mean(np.abs(sums) >= bound))
    generator, shape = np.random.default_rng(seed), (DRAWS // 10, len(differences))
    beyond = sum(int((np.abs(generator.choice([-1.0, 1], shape) @ differences) >= bound).sum()) for _ in range(10))
    return (beyond + 1) / (DRAWS + 1)


def interval(values: Array, seed: int = 0) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the mean."""
    means = np.random.default_rng(seed).choice(values, (RESAMPLES, len(values))).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def corrected(p: Array, method: str) -> Array:
    """Return p-values that hold for the whole family, by Holm's steps or Bonferroni's factor."""
    if method == "bonferroni":
        return np.minimum(1.0, p * len(p))
    order, result = np.argsort(p), np.empty(len(p))
    result[order] = np.minimum(1.0, np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)))
    return result


def subjects_needed(family: int, alpha: float) -> int:
    """Return the least n at which the smallest possible p, 2^(1−n), survives the correction."""
    return 1 + int(np.ceil(np.log2(family / alpha) - 1e-12))


def follows_labels(outputs: Array, truth: Array, seed: int = 0) -> float:
    """Return one subject's one-sided p: how often shuffled trials reach Σ outputs·truth, of (trials, columns) each."""
    generator, observed = np.random.default_rng(seed), float((outputs * truth).sum())
    bound, matched = observed - 1e-10 * abs(observed), 0
    # Twenty matches settle that p is not small (Besag and Clifford, 1991).
    for draws in range(1, 2000):
        matched += float(np.vdot(outputs, truth[generator.permutation(len(truth))])) >= bound
        if matched == 20:
            return matched / draws
    return (matched + 1) / 2000
