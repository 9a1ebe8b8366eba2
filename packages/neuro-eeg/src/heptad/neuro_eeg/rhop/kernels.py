"""The logarithm of many small matrices on the CPU, and its backward pass.

LAPACK spends its time on overhead at these sizes. Here cyclic Jacobi rotations run on LANES matrices at once, with the
lane as the last axis, so that every inner loop is vectorised. A lane's result does not depend on its neighbours.
"""

import numpy as np
from numpy.typing import NDArray

from heptad.shared.jit import kernel

Array = NDArray[np.float64]

LANES = 64
_EPS = float(np.finfo(np.float64).eps)
_LEAST = float(np.finfo(np.float64).tiny) ** 0.5
# Jacobi's method converges quadratically, in five to eight sweeps.
_MOST_SWEEPS = 40
_compiled = kernel()


def logarithms(matrices: Array) -> tuple[Array, Array, Array]:
    """Return the logarithms of (n, m, m), with eigenvalues (blocks, m, LANES) and vectors (blocks, m, m, LANES)."""
    count, size, _ = matrices.shape
    blocks = -(-count // LANES)
    result, values = np.empty_like(matrices), np.empty((blocks, size, LANES))
    vectors = np.tile(np.eye(size)[..., None], (blocks, 1, 1, LANES))
    _forward(matrices, result, values, vectors, np.empty((2, size, size, LANES)), np.empty((2, LANES)))
    return result, values, vectors


def pull_back(gradient: Array, values: Array, vectors: Array) -> Array:
    """Return the gradient of the matrices, given that of their logarithms."""
    result = np.empty_like(gradient)
    _backward(gradient, result, values, vectors, np.empty((3, *vectors.shape[1:])))
    return result


@_compiled
def _forward(matrices: Array, result: Array, values: Array, vectors: Array, work: Array, angles: Array) -> None:
    a, b, size = work[0], work[1], matrices.shape[1]
    for block in range(len(values)):
        u = vectors[block]
        _gather(matrices, block, a)
        _diagonalise(a, u, angles[0], angles[1])
        for lane in range(LANES):
            # A rotation passes any entry that is not finite on to the diagonal.
            floor, total = _LEAST, 0.0
            for i in range(size):
                floor = max(floor, _EPS * a[i, i, lane])
                total += a[i, i, lane]
            for j in range(size):
                values[block, j, lane] = max(a[j, j, lane], floor) if np.isfinite(total) else np.nan
                logarithm = np.log(values[block, j, lane])
                for i in range(size):
                    b[i, j, lane] = u[i, j, lane] * logarithm
        _multiply(b, u, a)
        _scatter(a, block, result)


@_compiled
def _backward(gradient: Array, result: Array, values: Array, vectors: Array, work: Array) -> None:
    a, b, transposed, size = work[0], work[1], work[2], gradient.shape[1]
    for block in range(len(values)):
        u = vectors[block]
        for i in range(size):
            for j in range(size):
                for lane in range(LANES):
                    transposed[i, j, lane] = u[j, i, lane]
        _gather(gradient, block, a)
        _multiply(transposed, a, b)
        _multiply(b, transposed, a)
        for i in range(size):
            for j in range(i, size):
                for lane in range(LANES):
                    first, second = values[block, i, lane], values[block, j, lane]
                    low = min(first, second)
                    gap = abs(first - second) / low
                    a[i, j, lane] *= (np.log1p(gap) / gap if gap else 1.0) / low
                    a[j, i, lane] = a[i, j, lane]
        _multiply(u, a, b)
        _multiply(b, u, a)
        _scatter(a, block, result)


@_compiled
def _diagonalise(a: Array, u: Array, cosines: Array, sines: Array) -> None:
    """Rotate the upper triangle of `a` until it is diagonal, and the columns of `u` with it."""
    size = len(a)
    for _ in range(_MOST_SWEEPS):
        turned = 0
        for p in range(size):
            for q in range(p + 1, size):
                first, second, between, active = a[p, p], a[q, q], a[p, q], 0
                for lane in range(LANES):
                    x, y, z = first[lane], second[lane], between[lane]
                    large = z * z > _EPS * _EPS * abs(x * y)
                    tangent = 2 * z / (y - x + np.copysign(np.sqrt((y - x) * (y - x) + 4 * z * z), y - x))
                    tangent = tangent if large else 0.0
                    cosine = 1 / np.sqrt(1 + tangent * tangent)
                    cosines[lane], sines[lane] = cosine, tangent * cosine
                    first[lane], second[lane], between[lane] = x - tangent * z, y + tangent * z, 0.0
                    active += large
                if active:
                    turned += 1
                    for r in range(size):
                        _rotate(u[r, p], u[r, q], cosines, sines)
                        if r != p and r != q:
                            _rotate(a[min(r, p), max(r, p)], a[min(r, q), max(r, q)], cosines, sines)
        if not turned:
            return


@_compiled
def _rotate(first: Array, second: Array, cosines: Array, sines: Array) -> None:
    for lane in range(LANES):
        x, y, cosine, sine = first[lane], second[lane], cosines[lane], sines[lane]
        first[lane], second[lane] = cosine * x - sine * y, sine * x + cosine * y


@_compiled
def _multiply(left: Array, right: Array, product: Array) -> None:
    """Write left · rightᵀ for each lane."""
    size = len(left)
    for i in range(size):
        for j in range(size):
            for lane in range(LANES):
                product[i, j, lane] = 0.0
            for k in range(size):
                for lane in range(LANES):
                    product[i, j, lane] += left[i, k, lane] * right[j, k, lane]


@_compiled
def _gather(matrices: Array, block: int, lanes: Array) -> None:
    """Load the symmetric parts of a block's matrices. The last matrix fills any spare lanes."""
    for lane in range(LANES):
        n = min(block * LANES + lane, len(matrices) - 1)
        for i in range(len(lanes)):
            for j in range(len(lanes)):
                lanes[i, j, lane] = (matrices[n, i, j] + matrices[n, j, i]) / 2


@_compiled
def _scatter(lanes: Array, block: int, matrices: Array) -> None:
    for lane in range(min(LANES, len(matrices) - block * LANES)):
        for i in range(len(lanes)):
            for j in range(len(lanes)):
                matrices[block * LANES + lane, i, j] = lanes[i, j, lane]
