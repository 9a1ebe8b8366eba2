"""Whether a distance matrix tells groups apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import Array, Index

PERMUTATIONS = 9999


@dataclass(frozen=True)
class GroupTest:
    """Permutation tests of the groups' labels."""

    between: float  # mean distance between members of different groups
    within: dict[str, float]  # mean distance inside each group that has a pair
    silhouette: float
    p: float  # for pairs being closer inside groups than across them
    p_spread: float | None  # for some groups being tighter than others; None without two groups that have a pair


def group_test(distances: Array, labels: Sequence[str], seed: int = 0) -> GroupTest:
    """Test a symmetric matrix. There must be two groups or more, and one of them must have a pair."""
    names, codes, sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    pairs, rng = sizes * (sizes - 1), np.random.default_rng(seed)
    paired = pairs > 0

    def inside(orders: Index) -> Array:
        return np.stack([((member := 1.0 * (orders == g)) @ distances * member).sum(-1) for g in range(len(names))], -1)

    observed = inside(codes)
    rounds = [inside(rng.permuted(np.tile(codes, (PERMUTATIONS // 9, 1)), axis=1)) for _ in range(9)]
    sums = np.concatenate([observed[None], *rounds])
    total, spread = sums.sum(1), (sums[:, paired] / pairs[paired]).std(1)
    # The same partition, summed in another order, must count as a tie.
    tie = 1e-12 * distances.max()
    return GroupTest(
        between=float((distances.sum() - observed.sum()) / (len(codes) * (len(codes) - 1) - pairs.sum())),
        within={str(name): float(s / k) for name, s, k in zip(names, observed, pairs, strict=True) if k},
        silhouette=_silhouette(distances, codes, sizes),
        p=float((total <= total[0] + tie * pairs.sum()).mean()),
        p_spread=float((spread >= spread[0] - tie).mean()) if paired.sum() > 1 else None,
    )


def _silhouette(distances: Array, codes: Index, sizes: Index) -> float:
    member = codes[:, None] == np.arange(len(sizes))
    sums = distances @ member
    own = sums[member] / np.maximum(sizes[codes] - 1, 1)
    nearest = np.where(member, np.inf, sums / sizes).min(1)
    return float(np.mean((sizes[codes] > 1) * (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-300)))
