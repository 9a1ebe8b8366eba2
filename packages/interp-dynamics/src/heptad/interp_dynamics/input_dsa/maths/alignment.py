"""The orthogonal matrices that carry one system onto another."""

from itertools import product

import numpy as np
from scipy.linalg import svd

from . import Array

# Directions of K₂K₁ᵀ weaker than this share of the strongest do not decide the rotation.
UNDECIDED = 1e-11
MOST_ROUNDS = 500


def polar(M: Array) -> Array:
    """Return the orthogonal Q that maximises ⟨Q, M⟩."""
    U, _, Vt = np.linalg.svd(M)
    Q: Array = U @ Vt
    return Q


def reach(A: Array, B: Array) -> Array:
    """Return the blocks B, AB, AᵀB, A²B, (Aᵀ)²B, … up to the power n − 1, as (n, 2n − 1, m)."""
    blocks = [B]
    forward = backward = B
    for _ in range(len(A) - 1):
        forward, backward = A @ forward, A.T @ backward
        blocks += [forward, backward]
    return np.stack(blocks, 1)


def state_rotation(K1: Array, K2: Array, A1: Array, A2: Array) -> Array:
    """Return the Q that minimises ‖QK₁ − K₂‖. Where that leaves Q free, it brings QA₁Qᵀ close to A₂."""
    U1, S1, V1t = np.linalg.svd(K1.reshape(len(K1), -1), full_matrices=False)
    U2, S2, V2t = np.linalg.svd(K2.reshape(len(K2), -1), full_matrices=False)
    # Powers of A fade quickly, and forming K₂K₁ᵀ would round the weak directions away. In the singular bases it is a
    # graded matrix, whose small singular vectors the QR iteration keeps.
    left, strengths, right = svd(S2[:, None] * (V2t @ V1t.T) * S1, lapack_driver="gesvd")
    left, right = U2 @ left, right @ U1.T
    k = int((strengths > UNDECIDED * strengths[0]).sum())
    fixed: Array = left[:, :k] @ right[:k]
    if k == len(A1):
        return fixed
    left, right, guess = left[:, k:], right[k:], _spectral_guess(A1, A2)
    starts = [fixed + sign * left @ polar(left.T @ guess @ right.T) @ right for sign in (1, -1)]
    return _descend(A1, A2, starts, fixed, left, right)


def input_rotation(K1: Array, K2: Array) -> Array:
    """Return the R (m, m), shared by all blocks, that minimises ‖QK₁R − K₂‖ together with Q.

    Procrustes steps for Q and R alternate. The problem is not convex, so they start from several guesses.
    """
    n, _, m = K1.shape
    if m == 1:
        return np.eye(1)
    # KᵢᵀKⱼ does not depend on Q.
    F1, F2 = (np.einsum("nim,nil->ml", K, K + np.roll(K, -1, 1)) for K in (K1, K2))
    guess, basis = _spectral_guess(F1, F2).T, np.linalg.eigh(F1 + F1.T)[1]
    flips = product((1, -1), repeat=min(m - 1, 3))
    starts = [np.eye(m)] + [(basis * [*(1,) * (m - len(flip)), *flip[::-1]]) @ basis.T @ guess for flip in flips]
    best, least = starts[0], np.inf
    for R in starts:
        before = np.inf
        for _ in range(MOST_ROUNDS):
            turned = polar(K2.reshape(n, -1) @ (K1 @ R).reshape(n, -1).T) @ K1.reshape(n, -1)
            R = polar(turned.reshape(-1, m).T @ K2.reshape(-1, m))
            gap = float(np.linalg.norm(turned.reshape(-1, m) @ R - K2.reshape(-1, m)))
            if gap >= before * (1 - 1e-8):
                break
            before = gap
        if gap < least:
            best, least = R, gap
    return best


def conjugation(A1: Array, A2: Array) -> Array:
    """Return an orthogonal Q that minimises ‖QA₁Qᵀ − A₂‖, as plain DSA does: the best of several local minima."""
    eye = np.eye(len(A1))
    random = [polar(M) for M in np.random.default_rng(0).standard_normal((3, *A1.shape))]
    starts = [_spectral_guess(A1, A2), eye, *random, *(Q.T for Q in random)]
    return _descend(A1, A2, starts, 0 * eye, eye, eye)


def _spectral_guess(A1: Array, A2: Array) -> Array:
    """Match the eigenvectors of the symmetric parts. This is exact for a rotated copy of almost any matrix."""
    V1, V2 = (np.linalg.eigh(A + A.T)[1] for A in (A1, A2))
    agreement = (V1.T @ A1 @ V1) * (V2.T @ A2 @ V2)
    agreement += agreement.T
    signs = np.zeros(len(A1))
    signs[0] = 1
    for _ in range(len(A1) - 1):
        votes = agreement @ signs
        surest = np.where(signs == 0, np.abs(votes), -1).argmax()
        signs[surest] = 1 if votes[surest] >= 0 else -1
    guess: Array = (V2 * signs) @ V1.T
    return guess


def _descend(A1: Array, A2: Array, starts: list[Array], fixed: Array, left: Array, right: Array) -> Array:
    """Lower ‖QA₁Qᵀ − A₂‖ over Q = fixed + left·W·right with W orthogonal, and return the best end.

    ⟨QA₁Qᵀ, A₂⟩ + ‖A₁‖‖A₂‖⟨Q, Q⟩ is convex in Q, so a Procrustes step on its gradient never raises the distance.
    Such steps are short, so they get Nesterov's momentum, which is dropped whenever it overshoots.
    """
    # A multiple of the identity is the same in every basis, and without it the steps are longer.
    eye = np.eye(len(A1))
    A1, A2 = (A - np.trace(A) / len(A) * eye for A in (A1, A2))
    shift = 2 * np.linalg.norm(A1, 2) * np.linalg.norm(A2, 2) + 1e-300
    Q = np.array(starts)
    last, gaps, run = Q.copy(), np.full(len(Q), np.inf), np.zeros(len(Q))
    moving = np.arange(len(Q))
    for _ in range(MOST_ROUNDS):
        now, steps = Q[moving], run[moving]
        Y = now + (steps / (steps + 3))[:, None, None] * (now - last[moving])
        new = fixed + left @ polar(left.T @ (A2 @ Y @ A1.T + A2.T @ Y @ A1 + shift * Y) @ right.T) @ right
        found = np.linalg.norm(new @ A1 - A2 @ new, axis=(1, 2))
        fell = found < gaps[moving] * (1 - 1e-6)
        kept = moving[fell]
        last[kept], Q[kept], gaps[kept], run[moving] = now[fell], new[fell], found[fell], fell * (steps + 1)
        moving = moving[fell | (steps > 0)]
        if not len(moving) or gaps.min() <= 1e-14 * np.sqrt(shift):
            break
    best: Array = Q[gaps.argmin()]
    return best
