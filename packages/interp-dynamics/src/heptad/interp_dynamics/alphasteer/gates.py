"""The null space of benign activations, and the regression within it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
_CHUNK = 4096


def second_moment(activations: NDArray[np.floating]) -> Array:
    """Return the uncentred HᵀH of H (N, d), summed in chunks in float64."""
    total = np.zeros((activations.shape[1],) * 2)
    for start in range(0, len(activations), _CHUNK):
        chunk = activations[start : start + _CHUNK].astype(np.float64)
        total += chunk.T @ chunk
    return total


def null_spaces(benign: NDArray[np.floating], ratios: Sequence[float]) -> list[Array]:
    """Return, for each ρ, N (d, ⌊ρd⌋): the eigenvectors of H_bᵀH_b with the smallest eigenvalues. P is NNᵀ."""
    vectors = np.linalg.eigh(second_moment(benign))[1]
    # 0.29 × 100 is a hair under 29 in floating point.
    return [vectors[:, : math.floor(ratio * len(vectors) + 1e-9)] for ratio in ratios]


def regress(null: Array, refuse: NDArray[np.floating], penalties: Sequence[float]) -> Array:
    """Return, for each α, the gate w = N (XᵀX + αI)⁻¹ Xᵀ1 with X = H_m N, as rows (A, d).

    Δ = w rᵀ minimises ‖H_m P W − 1rᵀ‖² + α‖PW‖² over Δ = PW, whatever r is.
    """
    projected = refuse.astype(np.float64) @ null
    moment, total = projected.T @ projected, projected.sum(0)
    return np.array([null @ np.linalg.solve(moment + alpha * np.eye(len(moment)), total) for alpha in penalties])
