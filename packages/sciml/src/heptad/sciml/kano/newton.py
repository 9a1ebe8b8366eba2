"""Damped Gauss–Newton steps."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from .grid import Array

EXACT = 1e-27


def damped(gram: Array, metrics: Sequence[Array], damping: float) -> Array:
    """JᴴJ + μK. K has a block for each edge, scaled to that edge's share of JᴴJ, so that no unit matters."""
    matrix, diagonal = gram.copy(), gram.diagonal().real
    start = 0
    for metric in metrics:
        block = slice(start, start + len(metric))
        matrix[block, block] += damping * (diagonal[block].mean() or 1.0) * metric
        start = block.stop
    return np.asarray(matrix + np.diag(1e-13 * diagonal))


def solve(matrix: Array, right: Array) -> Array:
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()))
    factors = linalg.lu_factor(matrix * np.outer(scale, scale), check_finite=False)
    scale = scale.reshape(-1, *[1] * (right.ndim - 1))
    return np.asarray(scale * linalg.lu_solve(factors, scale * right, check_finite=False))


def minimise(
    loss: Callable[[Array], float],
    normal: Callable[[Array], tuple[Array, Array]],
    weights: Array,
    metrics: Sequence[Array],
    *,
    steps: int,
    tolerance: float = 1e-3,
    caution: float = 1e-2,
) -> Array:
    """Lower `loss`, a relative mean square, given JᴴJ and Jᴴr from `normal`, until a step gains under `tolerance`.

    The damping is `caution` times the loss. It vanishes on exact data, and on noisy data it holds back the
    directions that the data hardly see.
    """

    def step(start: Array, equations: tuple[Array, Array], damping: float) -> tuple[Array, float]:
        end = start + solve(damped(equations[0], metrics, damping), equations[1])
        with np.errstate(all="ignore"):
            reached = loss(end) if np.isfinite(end).all() else np.inf
        return end, reached if np.isfinite(reached) else np.inf

    value, boost = loss(weights), 1.0
    for _ in range(steps):
        if value < EXACT:
            break
        equations = normal(weights)
        for attempt in range(6):
            damping = boost * max(caution * min(value, 1e-2), 1e-15)
            trial, lower = step(weights, equations, damping)
            if attempt == 0 and (1 + tolerance) * value < lower < 1:
                # A long step along the curved valley of a product node leaves its floor, and the next one returns.
                trial, lower = step(trial, normal(trial), damping)
            if lower < value:
                break
            boost *= 30
        else:
            break
        weights, gain, value, boost = trial, 1 - lower / value, lower, max(boost / 30, 1.0)
        if gain < tolerance:
            break
    return weights
