"""Functions of symmetric matrices (..., m, m), with a backward pass that is stable at equal eigenvalues.

For A = U diag(λ) Uᵀ, the derivative of f(A) along E is U (K ∘ UᵀEU) Uᵀ, where K holds the divided differences
(f(a) − f(b))/(a − b) of the eigenvalues, and f′(a) at ties. Each K below is in a closed form without that subtraction,
so no threshold has to say which eigenvalues are equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# The compiled logarithm is faster than LAPACK for matrices up to this side, if there are at least so many.
_KERNEL_SIDE, _KERNEL_COUNT = 16, 48


def logm(matrices: Tensor) -> Tensor:
    """Return the logarithm of positive definite matrices."""
    small = matrices.shape[-1] <= _KERNEL_SIDE and matrices.shape[:-2].numel() >= _KERNEL_COUNT
    if small and matrices.is_cpu and matrices.dtype == torch.float64:
        result: Tensor = _SmallLogarithms.apply(matrices)
        return result
    return _apply(matrices, _Scalar(torch.log, _log_differences))


def expm(matrices: Tensor) -> Tensor:
    """Return the exponential of symmetric matrices."""
    return _apply(matrices, _Scalar(torch.exp, _exp_differences, positive=False))


def sqrtm(matrices: Tensor) -> Tensor:
    """Return the square root of positive definite matrices."""
    return _apply(matrices, _Scalar(torch.sqrt, lambda a, b: 1 / (a.sqrt() + b.sqrt())))


def invsqrtm(matrices: Tensor) -> Tensor:
    """Return the inverse square root of positive definite matrices."""
    return _apply(matrices, _Scalar(torch.rsqrt, lambda a, b: -a.rsqrt() * b.rsqrt() / (a.sqrt() + b.sqrt())))


def upper(matrices: Tensor) -> Tensor:
    """Return the upper triangle, row by row, as (..., m(m + 1)/2)."""
    size = matrices.shape[-1]
    rows, columns = torch.triu_indices(size, size)
    return matrices.flatten(-2).index_select(-1, (rows * size + columns).to(matrices.device))


def vectorise(matrices: Tensor) -> Tensor:
    """Return the upper triangle with the off-diagonal entries times √2, which keeps the Frobenius norm."""
    return upper(matrices) * upper(2 - identity(matrices)).sqrt()


def identity(like: Tensor) -> Tensor:
    """Return one identity matrix of the size, type and device of these."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def trace(matrices: Tensor) -> Tensor:
    """Return the traces as (..., 1, 1)."""
    return matrices.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]


def symmetric(matrices: Tensor) -> Tensor:
    """Return the symmetric part."""
    return (matrices + matrices.mT) / 2


def capable(device: torch.device) -> torch.device:
    """Return this device if it has float64 and `eigh`, and otherwise the CPU."""
    return device if device.type in ("cpu", "cuda") else torch.device("cpu")


@dataclass(frozen=True)
class _Scalar:
    value: Callable[[Tensor], Tensor]
    differences: Callable[[Tensor, Tensor], Tensor]
    positive: bool = True


def _log_differences(a: Tensor, b: Tensor) -> Tensor:
    low = torch.minimum(a, b)
    gap = ((a - b).abs() / low).clamp(min=torch.finfo(a.dtype).eps)
    return gap.log1p() / (gap * low)


def _exp_differences(a: Tensor, b: Tensor) -> Tensor:
    gap = (a - b).abs().clamp(min=torch.finfo(a.dtype).eps)
    return -torch.maximum(a, b).exp() * (-gap).expm1() / gap


def _decompose(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return eigenvalues and eigenvectors. A matrix that is not finite gives NaN, where `eigh` would raise."""
    broken = ~matrices.sum((-2, -1)).isfinite()[..., None]
    values, vectors = torch.linalg.eigh(matrices.masked_fill(broken[..., None], 0))
    return values.masked_fill(broken, torch.nan), vectors


class _Spectral(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor, function: _Scalar) -> Tensor:
        values, vectors = _decompose(symmetric(matrices))
        if function.positive:
            # Below this, an eigenvalue is rounding error and may have either sign.
            precision = torch.finfo(values.dtype)
            values = values.maximum((precision.eps * values.amax(-1, keepdim=True)).clamp(min=precision.tiny**0.5))
        ctx.function = function
        ctx.save_for_backward(values, vectors)
        return (vectors * function.value(values)[..., None, :]) @ vectors.mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        values, vectors = ctx.saved_tensors
        differences = ctx.function.differences(values[..., :, None], values[..., None, :])
        return vectors @ (differences * (vectors.mT @ symmetric(gradient) @ vectors)) @ vectors.mT, None


class _SmallLogarithms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        from .kernels import logarithms

        result, values, vectors = map(
            torch.from_numpy, logarithms(matrices.flatten(0, -3).contiguous().numpy(force=True))
        )
        ctx.save_for_backward(values, vectors)
        return result.view(matrices.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        from .kernels import pull_back

        parts = gradient.flatten(0, -3).contiguous(), *ctx.saved_tensors
        return torch.from_numpy(pull_back(*(part.numpy(force=True) for part in parts))).view(gradient.shape)


def _apply(matrices: Tensor, function: _Scalar) -> Tensor:
    result: Tensor = _Spectral.apply(matrices.to(capable(matrices.device)), function)
    return result.to(matrices.device)
