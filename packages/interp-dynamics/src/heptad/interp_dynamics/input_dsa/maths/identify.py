"""From trials to x′ = Ax + Bu + b, y = Cx + c, by subspace DMDc, DMDc or DMD.

A trial is an array (T, m + q), with its m inputs first. Each method finds a linear map from a window of p + 1 steps to
the state now and one step later. The maps are nested in the rank, so one factorisation serves every rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cholesky, eigh, solve_triangular

from . import Array, Index
from .grams import Sums, window_sums

# A variance below this share of the largest is rounding error, since a Gram matrix squares the condition number.
NEGLIGIBLE = 1e-13
RIDGE = 1e-13


@dataclass(frozen=True)
class Model:
    """The matrices, and the statistics that a Kalman filter needs. Any leading axes index several models."""

    A: Array  # (n, n)
    B: Array  # (n, m)
    C: Array  # (q, n)
    b: Array  # (n,)
    c: Array  # (q,)
    noise: Array  # (n + q, n + q): covariance of the residuals of both equations
    spread: Array  # (n, n): covariance of the state, whose mean is zero


@dataclass(frozen=True)
class States:
    """The moments of (x_t, x_{t+1}, u_t, y_t) at the highest rank N."""

    covariance: Array
    mean: Array
    C: Array  # (q, N)
    strengths: Array  # (N,): the singular values that order the states
    excited: bool  # False if some combination of inputs follows from the others and from the past

    @property
    def rank(self) -> int:
        return len(self.strengths)

    def model(self, n: int) -> Model:
        """Regress x_{t+1} on x_t and u_t, with the first n states."""
        N, q, size = self.rank, len(self.C), len(self.mean)
        causes, effects = np.r_[:n, 2 * N : size - q], np.r_[N : N + n, size - q : size]
        gram, cross = self.covariance[np.ix_(causes, causes)], self.covariance[np.ix_(effects, causes)]
        weights = np.zeros(cross.shape)
        weights[:n] = np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal() + 1e-300), cross[:n].T).T
        weights[n:, :n] = self.C[:, :n]
        mixed = weights @ cross.T
        noise = self.covariance[np.ix_(effects, effects)] - mixed - mixed.T + weights @ gram @ weights.T
        offsets = self.mean[effects] - weights @ self.mean[causes]
        A, B, C = weights[:n, :n], weights[:n, n:], weights[n:, :n]
        return Model(A, B, C, offsets[:n], offsets[n:], noise, gram[:n, :n])


def subspace_states(trials: Sequence[Array], m: int, p: int, rank: int, centre: bool) -> States:
    """Subspace DMDc. The state is the part of the next p outputs that the last p steps predict.

    Y_f is regressed on U_f and the past Z together, and O = L·Z keeps the part due to the past. With O/√J = U S Vᵀ,
    the state is S^−½ Uᵀ L z, whose covariance is S whatever the number J of windows.
    """
    d = trials[0].shape[1]
    # As in the authors' code, a trial of T steps gives T − 2p windows.
    sums = window_sums(trials, 2 * p, spare=1)
    gram, mean = sums.moments(centre)
    past, future = slice(p * d), np.arange(p * d, 2 * p * d).reshape(p, d)
    coming, wanted = future[:, :m].ravel(), future[:, m:].ravel()
    L, excited = _oblique(gram, coming, np.arange(p * d), wanted, np.flatnonzero(np.arange(p * d) % d < m))
    variances, U = _leading(L @ gram[past, past] @ L.T, rank)
    root = variances**0.25

    # A trial's last window has no successor.
    size = (p + 1) * d
    last = np.array([trial[-2 * p - 1 : len(trial) - p].ravel() for trial in trials if len(trial) > 2 * p])
    pairs = Sums(sums.outer[:size, :size] - last.T @ last, sums.total[:size] - last.sum(0), sums.count - len(last))
    covariance, means = _transitions(pairs, (U / root).T @ L, mean[past], d, p, centre)
    return States(covariance, means, (U * root)[: d - m], root**2, excited)


def delay_states(trials: Sequence[Array], m: int, p: int, rank: int, centre: bool) -> States:
    """DMDc, or DMD if there are no inputs. The state is the leading principal components of the last p outputs."""
    d = trials[0].shape[1]
    sums = window_sums(trials, p + 1)
    gram, mean = sums.moments(centre)
    outputs = np.flatnonzero(np.arange(p * d) % d >= m)
    variances, U = _leading(gram[np.ix_(outputs, outputs)], rank)
    to_state = np.zeros((len(variances), p * d))
    to_state[:, outputs] = U.T
    covariance, means = _transitions(sums, to_state, mean[: p * d], d, p - 1, centre)
    return States(covariance, means, U[m - d :], np.sqrt(variances), _whitener(gram[:m, :m]).shape[1] == m)


def _transitions(sums: Sums, to_state: Array, origin: Array, d: int, now: int, centre: bool) -> tuple[Array, Array]:
    """Return the covariance and mean of (x_t, x_{t+1}, u_t, y_t), where t is step `now` of a window of p + 1."""
    n = len(to_state)
    pick = np.zeros((2 * n + d, len(sums.total)))
    pick[:n, :-d], pick[n : 2 * n, d:], pick[2 * n :, now * d : (now + 1) * d] = to_state, to_state, np.eye(d)
    covariance, mean = Sums(pick @ sums.outer @ pick.T, pick @ sums.total, sums.count).moments(centre)
    mean[: 2 * n] -= np.tile(to_state @ origin, 2)
    return covariance, mean


def _oblique(gram: Array, coming: Index, past: Index, wanted: Index, earlier: Index) -> tuple[Array, bool]:
    """Regress `wanted` on `coming` and `past`, and return the weights of `past`.

    Also return whether the `earlier` and `coming` inputs vary independently.
    """
    both = np.concatenate([coming, past])
    rows = gram[both]
    joint, cross, k = rows[:, both], rows[:, wanted], len(coming)
    try:
        factor = cholesky(joint, lower=True, check_finite=False)
        if (factor.diagonal() ** 2 > 1e-10 * joint.diagonal()).all():
            half = solve_triangular(factor, cross, lower=True, check_finite=False)[k:]
            return solve_triangular(factor[k:, k:], half, lower=True, trans="T", check_finite=False).T, True
    except LinAlgError:
        pass
    # Noise-free outputs and repetitive inputs make the past collinear, and then the pseudo-inverse serves.
    explained = _whitener(joint[:k, :k]).T @ rows[:k]
    left = _whitener(joint[k:, k:] - explained[:, past].T @ explained[:, past], joint.diagonal()[k:])
    inputs = np.concatenate([earlier, coming])
    excited = _whitener(gram[np.ix_(inputs, inputs)]).shape[1] == len(inputs)
    return (cross[k:] - explained[:, past].T @ explained[:, wanted]).T @ left @ left.T, excited


def _whitener(gram: Array, variances: Array | None = None) -> Array:
    """Return W with WᵀGW = I, without the directions that are negligible beside the `variances` of the variables."""
    scale = np.sqrt(np.maximum(gram.diagonal() if variances is None else variances, 0))
    scale[scale <= 1e-150] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    kept = values > NEGLIGIBLE * max(1.0, values.max(initial=0))
    whitener: Array = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
    return whitener


def _leading(gram: Array, most: int) -> tuple[Array, Array]:
    """Return at most `most` eigenpairs, largest first, without the negligible ones."""
    size = len(gram)
    values, vectors = eigh(gram, subset_by_index=(max(0, size - most), size - 1), check_finite=False)
    kept = np.flatnonzero(values > NEGLIGIBLE * max(values[-1], 0))[::-1]
    return values[kept], vectors[:, kept]
