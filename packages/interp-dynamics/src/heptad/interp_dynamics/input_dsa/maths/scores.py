"""The distances between two systems (A, B)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from . import Array
from .alignment import conjugation, input_rotation, polar, reach, state_rotation


@dataclass(frozen=True)
class Distances:
    """With K = [B, AB, AᵀB, A²B, …] and Q the orthogonal matrix that brings QK₁ closest to K₂.

    Between systems without inputs, Q minimises `state` itself, and the scores that need B are None.
    """

    joint: float | None  # ‖QK₁ − K₂‖
    state: float  # ‖QA₁Qᵀ − A₂‖
    input: float | None  # ‖QB₁ − B₂‖
    separate_state: float  # the 2-Wasserstein distance between the eigenvalues
    separate_input: float | None  # ‖QB₁ − B₂‖ with the Q that suits B alone


def padded(A: Array, B: Array, n: int, m: int) -> tuple[Array, Array]:
    """Add states and inputs that do nothing."""
    return np.pad(A, (0, n - len(A))), np.pad(B, ((0, n - len(B)), (0, m - B.shape[1])))


def between(A1: Array, B1: Array, A2: Array, B2: Array, angular: bool, align_inputs: bool) -> Distances:
    """Compare two systems of the same sizes."""
    gap = _angle if angular else _norm
    costs = np.abs(np.linalg.eigvals(A1)[:, None] - np.linalg.eigvals(A2)) ** 2
    spectral = float(np.sqrt(costs[linear_sum_assignment(costs)].mean()))
    if not B1.size:
        Q = conjugation(A1, A2)
        return Distances(None, gap(Q @ A1 @ Q.T, A2), None, spectral, None)
    K1, K2 = reach(A1, B1), reach(A2, B2)
    if align_inputs:
        K1 = K1 @ input_rotation(K1, K2)
        alone = gap(*(np.linalg.svd(B, compute_uv=False) for B in (B1, B2)))
    else:
        alone = gap(polar(B2 @ B1.T) @ B1, B2)
    Q = state_rotation(K1, K2, A1, A2)
    turned = np.tensordot(Q, K1, 1)
    return Distances(gap(turned, K2), gap(Q @ A1 @ Q.T, A2), gap(turned[:, 0], B2), spectral, alone)


def _norm(first: Any, second: Any) -> float:
    return float(np.linalg.norm(first - second))


def _angle(first: Any, second: Any) -> float:
    """The arccosine of the normalised inner product, in a form that stays accurate near zero."""
    a, b = (x / (np.linalg.norm(x) or 1) for x in (first, second))
    return 2 * float(np.arctan2(np.linalg.norm(a - b), np.linalg.norm(a + b)))
