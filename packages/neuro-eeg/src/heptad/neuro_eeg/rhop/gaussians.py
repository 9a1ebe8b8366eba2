"""Gaussians as positive definite matrices of determinant 1: steps 1 to 3 of RHOP."""

import torch
from torch import Tensor

from .geometry import karcher_mean, tangent_vectors
from .matrices import identity, logm, vectorise

# What stands for the variance of a segment that is all zeros, where the ridge is relative.
_SILENCE = 1e-14


def moments(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the covariance (..., p, p), with the divisor n − 1, and the mean (..., p) of samples (..., n, p)."""
    mean = samples.mean(-2, keepdim=True)
    centred = samples - mean
    return centred.mT @ centred / (samples.shape[-2] - 1), mean.squeeze(-2)


def quotient_gaussian(
    samples: Tensor, ridge: float = 1e-3, *, correlation: bool = True, scale_invariant: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the correlation C (..., T, T) and the mean μ (..., T) of D electrodes' samples (..., D, T).

    With `scale_invariant`, μ is divided by the deviations and the ridge is a share of each segment's mean square, so
    that a positive gain per segment changes neither. Without `correlation`, C is the covariance.
    """
    covariance, mean = moments(samples)
    added = ridge * samples.square().mean(-2) + _SILENCE if scale_invariant else ridge
    # The first term keeps C positive definite where the variances are so large that rounding swallows the ridge.
    added = 64 * torch.finfo(samples.dtype).eps * covariance.diagonal(dim1=-2, dim2=-1).detach() + added
    covariance = covariance + added.diag_embed()
    if not correlation:
        return covariance, mean
    scales = covariance.diagonal(dim1=-2, dim2=-1).rsqrt()
    return covariance * (scales[..., :, None] * scales[..., None, :]), mean * scales if scale_invariant else mean


def embed_gaussian(covariance: Tensor, mean: Tensor, k: int) -> Tensor:
    """Return E_k(C, μ) = (det C)^(−1/(T + k)) · [[C + kμμᵀ, M], [Mᵀ, I]], where M holds k copies of μ."""
    copies = mean[..., None].expand(*mean.shape, k)
    corner = torch.eye(k, dtype=mean.dtype, device=mean.device).expand(*mean.shape[:-1], k, k)
    top = torch.cat([covariance + k * mean[..., :, None] * mean[..., None, :], copies], -1)
    block = torch.cat([top, torch.cat([copies.mT, corner], -1)], -2)
    logarithm: Tensor = torch.linalg.slogdet(covariance).logabsdet
    return block * (-logarithm / block.shape[-1]).exp()[..., None, None]


def riemannian_gaussian(matrices: Tensor, steps: int = 1, ridge: float = 1e-3) -> tuple[Tensor, Tensor]:
    """Return Yᶜ = Σₙ vₙvₙᵀ/(N − 1) + ridge · I as (..., p, p), and φ = vec(log Yᵐ) as (..., p), of (..., N, m, m)."""
    mean = karcher_mean(matrices, steps)
    vectors = tangent_vectors(matrices, mean)
    covariance = vectors.mT @ vectors / (vectors.shape[-2] - 1)
    return covariance + ridge * identity(covariance), vectorise(logm(mean))


def euclidean_gaussian(matrices: Tensor, ridge: float = 1e-3) -> tuple[Tensor, Tensor]:
    """Return the plain covariance and mean of the vectorised matrices, which is step 2 without its geometry."""
    covariance, mean = moments(vectorise(matrices))
    return covariance + ridge * identity(covariance), mean
