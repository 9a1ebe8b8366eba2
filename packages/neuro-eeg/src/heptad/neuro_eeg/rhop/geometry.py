"""The mean of positive definite matrices under the affine-invariant metric, and their tangent vectors."""

from torch import Tensor

from .matrices import expm, invsqrtm, logm, sqrtm, symmetric, vectorise


def karcher_mean(matrices: Tensor, steps: int = 1) -> Tensor:
    """Move from the arithmetic mean of (..., N, m, m) towards the Fréchet mean, and return (..., m, m).

    A step is A ← A^½ exp(θ · meanₙ log(A^−½ Yₙ A^−½)) A^½. The first has θ = 1, as in the paper. Whole steps
    oscillate among matrices that lie far apart, so later ones have θ = 2/(1 + L), where L bounds the cost's curvature.
    """
    mean = matrices.mean(-3)
    for step in range(steps):
        logarithms = _logarithms(matrices, mean)
        direction, root = logarithms.mean(-3), sqrtm(mean)
        if step:
            curvature = (1 + logarithms.square().sum((-2, -1), keepdim=True) / 2).sqrt().mean(-3)
            direction = direction * 2 / (1 + curvature)
        mean = symmetric(root @ expm(direction) @ root)
    return mean


def tangent_vectors(matrices: Tensor, base: Tensor) -> Tensor:
    """Return vₙ = vec(log(B^−½ Yₙ B^−½)) as (..., N, m(m + 1)/2). ‖vₙ‖ is the distance from B (..., m, m) to Yₙ."""
    return vectorise(_logarithms(matrices, base))


def _logarithms(matrices: Tensor, base: Tensor) -> Tensor:
    # Stacking the N matrices' rows makes each side one tall product in place of N tiny ones.
    whitening = invsqrtm(base)
    half = (matrices.flatten(-3, -2) @ whitening).view(matrices.shape)
    return logm((half.mT.flatten(-3, -2) @ whitening).view(matrices.shape))
