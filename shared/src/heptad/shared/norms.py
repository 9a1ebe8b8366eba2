"""Means and batch norm over the shares of all processes. torch's SyncBatchNorm does this on GPUs only."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared.devices import Processes

_Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, processes: Processes, weight: float) -> Tensor:
        ctx.processes, ctx.weight = processes, weight
        processes.mean([mean := own.clone()], weight)
        return mean

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        # This process's weight belongs here too, and the optimiser's step applies it.
        ctx.processes.mean([mean := gradients[0].clone()], ctx.weight)
        return mean, None, None


def pooled_mean(own: Tensor, processes: Processes, weight: float) -> Tensor:
    """Return the mean over the processes by their weights, with gradients for a loss that is such a mean too."""
    mean: Tensor = _Mean.apply(own, processes, weight)
    return mean


@contextmanager
def pooled_norms(model: nn.Module, processes: Processes, weight: float) -> Iterator[None]:
    """Within the block, the model's batch norms that are in training take their statistics from all processes."""
    norms = [layer for layer in model.modules() if isinstance(layer, _Norm) and layer.training and processes.count > 1]
    for norm in norms:
        vars(norm)["forward"] = partial(_normalise, norm, processes, weight)
    try:
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


def _normalise(norm: _Norm, processes: Processes, weight: float, x: Tensor) -> Tensor:
    axes, shape = [0, *range(2, x.ndim)], (1, -1, *[1] * (x.ndim - 2))
    own_variance, own_mean = (part.double() for part in torch.var_mean(x, axes, correction=0))
    moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean.square()])
    # Divided by its weight, each process counts by its number of values, which need not follow its number of samples.
    scale = x.numel() // x.shape[1] / weight if weight else 0.0
    count, first, second = pooled_mean(moments * scale, processes, weight)
    mean = first / count
    variance = (second / count - mean.square()).clamp(min=0)
    if norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None:
        with torch.no_grad():
            norm.num_batches_tracked += 1
            rate = 1 / float(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean.to(norm.running_mean), rate)
            norm.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).to(norm.running_var), rate)
    y: Tensor = (x - mean.to(x).view(shape)) * (variance + norm.eps).rsqrt().to(x).view(shape)
    y = y if norm.weight is None else y * norm.weight.view(shape)
    return y if norm.bias is None else y + norm.bias.view(shape)
