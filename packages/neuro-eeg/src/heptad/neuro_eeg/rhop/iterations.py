"""Newton–Schulz roots, and the sparse inverse covariance (iSICE) that is built on them. All is matrix products."""

from collections.abc import Callable

import torch
from torch import Tensor

from .matrices import identity, symmetric, trace


def newton_schulz(matrices: Tensor, steps: int, *, inverse: bool = False) -> Tensor:
    """Approach the square root of positive semi-definite matrices (..., m, m), or with `inverse` its inverse.

    From U = A/tr A and Z = I, a step is W = (3I − ZU)/2, U ← UW, Z ← WZ. Z grows by at most 1.5 in a step, so small
    eigenvalues are damped, and singular matrices give finite results.
    """
    size, three_halves = trace(matrices), 1.5 * identity(matrices)
    root = (matrices / size).reshape(-1, *matrices.shape[-2:])
    factor = inverse_root = three_halves - root / 2
    for step in range(1, steps):
        root = root @ factor
        factor = torch.baddbmm(three_halves, inverse_root, root, alpha=-0.5)
        if inverse or step < steps - 1:
            inverse_root = factor @ inverse_root
    if inverse:
        return inverse_root.reshape(matrices.shape) * size.rsqrt()
    return (root @ factor).reshape(matrices.shape) * size.sqrt()


def damped_inverse(matrices: Tensor, steps: int = 7) -> Tensor:
    """Return the square of the Newton–Schulz inverse root. Its eigenvalues are at most 1.5^(2·steps)/tr A."""
    root = newton_schulz(matrices, steps, inverse=True)
    return root @ root


def sparse_inverse(
    matrices: Tensor,
    sparsity: float = 0.01,
    rate: float = 1.0,
    iterations: int = 5,
    invert: Callable[[Tensor], Tensor] = damped_inverse,
) -> Tensor:
    """Return iSICE of (..., q, q): S/√(tr S), after projected descent on tr(CS) − log det S + λ‖S‖₁ from S = C⁻¹.

    C is the matrix over its trace, and λ is `sparsity`. The step falls from `rate` to zero over the iterations.
    """
    covariance = matrices / trace(matrices)
    precision = invert(covariance)
    # The last of several iterations has a step of zero.
    moving = iterations - (iterations > 1)
    for iteration in range(moving):
        step = rate * (1 - iteration / moving)
        move = step * (covariance - invert(precision))
        positive = (precision.relu() - move - step * sparsity).relu()
        negative = ((-precision).relu() + move - step * sparsity).relu()
        precision = symmetric(positive - negative)
    return precision * trace(precision).clamp(min=torch.finfo(precision.dtype).eps).rsqrt()
