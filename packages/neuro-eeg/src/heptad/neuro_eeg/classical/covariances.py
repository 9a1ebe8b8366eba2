"""Covariance matrices and their geometry, for all trials at once. Importing pyRiemann would load torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# A power below this share of the typical one is rounding: of a flat channel, or of what a reference took away.
NEGLIGIBLE = 1e-10


def in_blocks(function: Callable[[Array], Array], values: NDArray[Any]) -> Array:
    """Apply a function of trials in double precision, to a few at a time."""
    blocks = np.array_split(values, max(1, min(len(values), values.size >> 20)))
    return np.concatenate([function(np.asarray(block, np.float64)) for block in blocks])


def covariance(signals: Array) -> Array:
    """Return (…, channels, channels) for (…, channels, samples)."""
    centred = signals - signals.mean(-1, keepdims=True)
    return np.asarray(centred @ centred.mT / signals.shape[-1])


def shrunk(matrices: Array, samples: int) -> Array:
    """Return (1 − ρ)·S + ρ·μ·I, with μ = tr S / p and the ρ of oracle approximating shrinkage (Chen et al., 2010)."""
    size = matrices.shape[-1]
    mu = np.trace(matrices, axis1=-2, axis2=-1)[..., None, None] / size
    alpha = (matrices**2).mean((-2, -1), keepdims=True)
    above, below = alpha + mu**2, (samples + 1) * (alpha - mu**2 / size)
    rho = np.divide(above, below, out=np.ones_like(above), where=below > above)
    return np.asarray((1 - rho) * matrices + rho * mu * np.eye(size))


def least_power(powers: Array) -> Array:
    """Return what to add to powers, in their own unit, so that a flat signal has a logarithm."""
    return np.array(NEGLIGIBLE * np.median(powers[powers > 0]) if (powers > 0).any() else 1.0)


def spatial_filters(target: Array, total: Array) -> tuple[Array, Array]:
    """Solve target·w = λ·total·w where `total` has variance. Return λ, ascending, and the w as rows."""
    powers, axes = np.linalg.eigh(total)
    if powers[-1] <= 0:
        return np.zeros(1), np.eye(len(total))[:1]
    kept = powers > NEGLIGIBLE * powers[-1]
    whitening = axes[:, kept] / np.sqrt(powers[kept])
    values, vectors = np.linalg.eigh(whitening.T @ target @ whitening)
    return values, (whitening @ vectors).T


def riemannian_mean(matrices: Array) -> Array:
    """Return the M at which the mean of log(M^-½·C·M^-½) vanishes, by gradient descent."""
    mean, step, last = matrices.mean(0), 1.0, np.inf
    blocks = np.array_split(matrices, max(1, min(len(matrices), matrices.size >> 20)))
    for _ in range(50):
        root, inverse = _function(mean, np.sqrt), _inverse_root(mean)
        gradient = np.sum([_function(inverse @ b @ inverse, np.log).sum(0) for b in blocks], 0) / len(matrices)
        if (size := float(np.linalg.norm(gradient))) < 1e-6:
            break
        # A full step overshoots where the matrices lie far apart.
        step, last = step * 0.7 if size > 0.7 * last and step > 0.4 else step / 2 if size > last else step, size
        values, vectors = np.linalg.eigh(step * gradient)
        mean = root @ (vectors * np.exp(values)) @ vectors.T @ root
    return np.asarray(mean)


def tangent_vectors(matrices: Array, mean: Array) -> Array:
    """Return the upper triangle of log(M^-½·C·M^-½), weighted so that its norm is the distance from M to C."""
    inverse, (rows, columns) = _inverse_root(mean), np.triu_indices(len(mean))
    weights = np.where(rows == columns, 1, np.sqrt(2))
    return in_blocks(lambda block: _function(inverse @ block @ inverse, np.log)[:, rows, columns] * weights, matrices)


def _inverse_root(matrix: Array) -> Array:
    return _function(matrix, lambda values: values**-0.5)


def _function(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to the eigenvalues of positive definite matrices, which rounding may have left below zero."""
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray((vectors * function(np.maximum(values, 1e-15 * values[..., -1:]))[..., None, :]) @ vectors.mT)
