"""Messages between atoms that depend on where they are now. This is no part of the published network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import kernels
from .kernels import BETWEEN, CUTOFF, SOFT, WITHIN


@dataclass(frozen=True)
class Pairs:
    kinds: Tensor  # (N, N)
    molecules: Tensor  # (N,)
    rests: Tensor  # for each kind: the reference's distance within a molecule, and else the sum of the radii
    widths: Tensor  # for each draw: the difference from that which counts as large


def plain(y: Tensor, own: Tensor, other: Tensor, tables: Tensor, pairs: Pairs) -> Tensor:
    """Return Σ_j weight_ij · relu(Z_ij·(1, φ₁, φ₂) + (own_i + other_j)·(1, û_ij)) ⊗ (1, û_ij), as (B, N, 4, C).

    `y` is (B, N, 3), `own` and `other` are (B, N, 4, C), and `tables` holds Z as (kinds, 3, C). With e the distance
    less its rest, φ₁ = e/2 and φ₂ = e/√(e² + width²). Between molecules the weight fades to nothing at the cutoff.
    """
    r = y[:, None] - y[:, :, None]
    d = (r.square().sum(-1) + SOFT).sqrt()
    e, one = d - pairs.rests[pairs.kinds], torch.ones_like(d)
    phi = torch.stack([one, e / 2, e / torch.hypot(e, pairs.widths[:, None, None])], -1)
    unit = torch.cat([one[..., None], r / d[..., None]], -1)
    u = torch.einsum("bijk,ijkc->bijc", phi, tables[pairs.kinds]) + unit @ own
    u = u + torch.einsum("bijk,bjkc->bijc", unit, other)
    fading = BETWEEN * (1 - (d / CUTOFF) ** 2).clamp(min=0) ** 2
    weights = torch.where(pairs.molecules[:, None] == pairs.molecules, WITHIN, fading)
    weights = weights * (1 - torch.eye(y.shape[1], device=y.device, dtype=y.dtype))
    return (unit * weights[..., None]).mT @ u.relu()


def _arrays(y: Tensor, own: Tensor, other: Tensor, tables: Tensor, pairs: Pairs) -> list[Any]:
    rows = (part.reshape(-1, part.shape[-1]) for part in (own, other, tables))
    tensors = (y, *rows, pairs.kinds, pairs.molecules, pairs.rests, pairs.widths)
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, own: Tensor, other: Tensor, tables: Tensor, pairs: Pairs) -> Tensor:
        ctx.arrays, ctx.shapes = _arrays(y, own, other, tables, pairs), (y.shape, own.shape, other.shape, tables.shape)
        out = own.new_empty(own.shape)
        kernels.forward(*ctx.arrays, out.view(-1, own.shape[-1]).numpy())  # type: ignore[call-arg]
        return out

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        into = [torch.zeros(array.shape) for array in ctx.arrays[:4]]
        rows = g.reshape(-1, g.shape[-1]).contiguous().numpy()
        kernels.backward(*ctx.arrays, rows, tuple(part.numpy() for part in into))  # type: ignore[call-arg]
        return *(part.view(shape) for part, shape in zip(into, ctx.shapes, strict=True)), None


def messages(y: Tensor, own: Tensor, other: Tensor, tables: Tensor, pairs: Pairs) -> Tensor:
    """Return what `plain` does, by compiled loops where they can run."""
    if y.device.type != "cpu" or y.dtype != torch.float32:
        return plain(y, own, other, tables, pairs)
    result: Tensor = _Fused.apply(y, own, other, tables, pairs)
    return result
