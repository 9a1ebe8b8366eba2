"""One time step's arithmetic on (batch, neurons): a compiled loop for the CPU, and plain torch for other devices."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..neurons.layout import can_fuse

Array = NDArray[Any]
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}


class Dynamics(NamedTuple):
    """u[t] = β·(u − s·(a·θ + z·u))[t−1] + I[t] − d·θ·s[t−1], where at most one of a, z and d is 1."""

    beta: float
    theta: float
    a: float
    z: float
    d: float


def fire(current: Tensor, u: Tensor, s: Tensor, distance: Tensor, dynamics: Dynamics, jitter: Tensor | None) -> None:
    """Advance u and s in place, and fill `distance` with 4(u + jitter − θ). The jitter leaves no mark on u."""
    if jitter is None and can_fuse(u):
        _fire(current.numpy(), u.numpy(), s.numpy(), distance.numpy(), *dynamics)
        return
    beta, theta, a, z, d = dynamics
    if a or z:
        u -= s * (theta if a else u)
    u.mul_(beta).add_(current)
    if d:
        u -= theta * s
    torch.sub(u if jitter is None else u + jitter, theta, out=distance)
    s.copy_(distance > 0)
    distance *= 4


def gate(signal: Tensor, distance: Tensor, total: Tensor, share: float, surrogate: str) -> None:
    """Multiply the signal by the surrogate's slope ψ(u) in place, and add `share` times the result to `total`."""
    sigmoid = surrogate == "sigmoid"
    if can_fuse(signal):
        _gate(signal.numpy(), (distance.sigmoid() if sigmoid else distance).numpy(), total.numpy(), share, sigmoid)
    else:
        total.add_(signal.mul_(slope(distance, surrogate)), alpha=share)


def slope(distance: Tensor, surrogate: str) -> Tensor:
    """Return ψ(u) from 4(u − θ): 4σ(1 − σ) for the sigmoid, and 1/(1 + (π(u − θ))²) for the arctangent."""
    if surrogate == "sigmoid":
        y = distance.sigmoid()
        return 4 * y * (1 - y)
    return (1 + (distance * (math.pi / 4)).square()).reciprocal()


def score(output: Tensor, labels: Tensor, weights: Tensor, smoothing: float, mix: float) -> tuple[Tensor, Tensor]:
    """Return each sample's weighted loss, (1 − mix)·cross-entropy + mix·mean squared error, and its derivative e."""
    if can_fuse(output):
        losses, error = torch.empty_like(weights), torch.empty_like(output)
        _score(output.numpy(), labels.numpy(), weights.numpy(), smoothing, mix, losses.numpy(), error.numpy())
        return losses, error
    classes = output.shape[1]
    target = functional.one_hot(labels, classes).to(output.dtype) * (1 - smoothing) + smoothing / classes
    logs, miss = output.log_softmax(1), output - target
    losses = mix * miss.square().mean(1) - (1 - mix) * (target * logs).sum(1)
    return weights * losses, weights[:, None] * ((1 - mix) * (logs.exp() - target) + 2 * mix / classes * miss)


# Without fast-math, and in the order of the sequence kernels, so that both give the same spikes.
@njit(**_OPTIONS)
def _fire(
    current: Array, u: Array, s: Array, distance: Array, beta: float, theta: float, a: float, z: float, d: float
) -> None:
    real = u.dtype.type
    decay, level, early, wipe, late = real(beta), real(theta), real(a * theta), real(z), real(d * theta)
    zero, one, four = real(0), real(1), real(4)
    for b in range(len(u)):
        for i in range(u.shape[1]):
            value = decay * (u[b, i] - s[b, i] * (early + wipe * u[b, i])) + current[b, i] - s[b, i] * late
            u[b, i] = value
            s[b, i] = one if value > level else zero
            distance[b, i] = four * (value - level)


@njit(**_OPTIONS)
def _gate(signal: Array, y: Array, total: Array, share: float, sigmoid: bool) -> None:
    real = signal.dtype.type
    part, one, four, width = real(share), real(1), real(4), real((math.pi / 4) ** 2)
    for b in range(len(signal)):
        for i in range(signal.shape[1]):
            v = y[b, i]
            value = signal[b, i] * (four * v * (one - v) if sigmoid else one / (one + width * v * v))
            signal[b, i] = value
            total[b, i] += part * value


@njit(**_OPTIONS)
def _score(
    output: Array, labels: Array, weights: Array, smoothing: float, mix: float, losses: Array, error: Array
) -> None:
    classes = output.shape[1]
    for b in range(len(output)):
        top, total, loss = output[b].max(), 0.0, 0.0
        for j in range(classes):
            error[b, j] = math.exp(output[b, j] - top)
            total += error[b, j]
        normaliser = top + math.log(total)
        for j in range(classes):
            target = smoothing / classes + (1 - smoothing) * (j == labels[b])
            miss = output[b, j] - target
            loss += (1 - mix) * target * (normaliser - output[b, j]) + mix * miss * miss / classes
            error[b, j] = weights[b] * ((1 - mix) * (error[b, j] / total - target) + 2 * mix * miss / classes)
        losses[b] = weights[b] * loss
