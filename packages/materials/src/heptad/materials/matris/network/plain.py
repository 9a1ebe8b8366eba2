"""The three operations of the layers in plain torch: for any device and precision, and twice differentiable."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

# Importing it warns of torch.jit, which is nothing that a user could act on.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.utils import scatter


def gated(
    inputs: Sequence[Tensor], first: Sequence[Tensor], second: Tensor, affine: Tensor, picks: Tensor, epsilon: float
) -> Tensor:
    """G(x) = SiLU(Norm(M₁x)) ⊙ sigmoid(Norm(M₂x)), [R, D], where x joins a row of each input.

    The first linear map is applied to each input before its rows are gathered. `picks` [R, K] counts rows through the
    inputs laid end to end.
    """
    table = torch.cat([x @ weight for x, weight in zip(inputs, first, strict=True)])
    z = sum((table.index_select(0, pick) for pick in picks.T), affine[0])
    width = second.shape[-1]
    _, bias, gain, *shift = affine.view(-1, 2, 1, width)
    y = functional.silu(z).view(len(z), 2, width).transpose(0, 1) @ second + bias
    if shift:
        y = y - y.mean(-1, keepdim=True)
    y = y * (y.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gain
    core, gate = y + shift[0] if shift else y
    return functional.silu(core) * torch.sigmoid(gate)


def attend(logits: Tensor, messages: Tensor, weights: Tensor, edges: Tensor, nodes: int, smooth: bool) -> Tensor:
    """Return [Σ α^t ⊙ m, Σ α^s ⊙ m], [nodes, 2D], with a softmax for each node and channel.

    α = u exp(s) / (c + Σ u exp(s)), where u is `weights`, and c is 1 if `smooth` and 0 if not. `edges` [R, 3] holds
    each edge's target, its source, and its row of `logits` and `weights`.
    """
    scores, u = logits.index_select(0, edges[:, 2]), weights.index_select(0, edges[:, 2])[:, None]
    pooled = []
    for s, node in zip(scores.chunk(2, dim=1), edges.T[:2], strict=True):
        peak = scatter(s.detach(), node, dim_size=nodes, reduce="max")
        peak = peak.clamp(min=0) if smooth else peak
        power = u * (s - peak.index_select(0, node)).exp()
        rest = (-peak).clamp(min=-60).exp() if smooth else (scatter(u.detach(), node, dim_size=nodes) == 0)
        pooled.append(scatter(power * messages, node, dim_size=nodes) / (scatter(power, node, dim_size=nodes) + rest))
    return torch.cat(pooled, dim=1)


def collect(messages: Tensor, envelopes: Tensor, edges: Tensor, by: int, nodes: int) -> Tensor:
    """Return Σ w ⊙ m at each target, [nodes, D]. Column `by` of `edges` names the row of `envelopes`."""
    summed: Tensor = scatter(messages * envelopes.index_select(0, edges[:, by]), edges[:, 0], dim_size=nodes)
    return summed
