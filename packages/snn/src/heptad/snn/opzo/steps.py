"""One time step's arithmetic on (batch, neurons): compiled loops for the CPU, and plain torch for other devices."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from heptad.shared.jit import exact, fast

from ..architecture import Architecture
from ..neurons.layout import can_fuse
from ..neurons.lif import RESETS
from ..sparse import DENSITY

Array = NDArray[Any]


class Neurons:
    """u[t] = β·(u − s·(a·θ + z·u))[t−1] + I[t] − d·θ·s[t−1], where the reset sets at most one of a, z and d to 1.

    `distance` is how far above the threshold the neurons were when they last fired or failed to. `total` is where
    `gate` keeps its sum.
    """

    def __init__(self, architecture: Architecture, total: Tensor) -> None:
        self.constants = tuple(map(float, (architecture.beta, architecture.threshold, *RESETS[architecture.reset])))
        self.sigmoid, self.total = architecture.surrogate == "sigmoid", total
        self.u, self.s, self.distance = (torch.zeros_like(total) for _ in range(3))
        # In a small layer, making these views at each step would take as long as the loops.
        self.arrays = [x.numpy() for x in (self.u, self.s, self.distance, total)] if can_fuse(total) else []

    def fire(self, current: Tensor, jitter: Tensor | None) -> None:
        """Advance u and s. The `jitter` is added to the potentials for this decision only."""
        if self.arrays and jitter is None:
            potentials, spikes, distance, _ = self.arrays
            _fire(current.numpy(), potentials, spikes, distance, *self.constants)
            return
        (beta, theta, a, z, d), u = self.constants, self.u
        if a or z:
            u -= self.s * (theta if a else u)
        u.mul_(beta).add_(current)
        if d:
            u -= theta * self.s
        torch.sub(u if jitter is None else u + jitter, theta, out=self.distance)
        self.s.copy_(self.distance > 0)

    def gate(self, signal: Tensor, share: float) -> None:
        """Multiply the signal by ψ(u) in place, and add `share` times the result to `total`."""
        if self.arrays:
            _gate(signal.numpy(), self.arrays[2], self.arrays[3], share, self.sigmoid)
        else:
            self.total.add_(signal.mul_(self.slope()), alpha=share)

    def slope(self) -> Tensor:
        """Return the surrogate's ψ(u): 4σ(1 − σ) with σ of 4(u − θ), or the arctangent's 1/(1 + (π(u − θ))²)."""
        if self.sigmoid:
            y = (4 * self.distance).sigmoid()
            return 4 * y * (1 - y)
        return (1 + (math.pi * self.distance).square()).reciprocal()


def score(output: Tensor, labels: Tensor, weights: Tensor, smoothing: float, mix: float) -> tuple[Tensor, Tensor]:
    """Return each sample's weighted loss, (1 − mix)·cross-entropy + mix·mean squared error, and its derivative e."""
    if can_fuse(output):
        losses, error = _score(output.numpy(), labels.numpy(), weights.numpy(), float(smoothing), float(mix))
        return torch.from_numpy(losses), torch.from_numpy(error)
    classes = output.shape[1]
    target = functional.one_hot(labels, classes).to(output.dtype) * (1 - smoothing) + smoothing / classes
    logs, miss = output.log_softmax(1), output - target
    loss = mix * miss.square().mean(1) - (1 - mix) * (target * logs).sum(1)
    return weights * loss, weights[:, None] * ((1 - mix) * (logs.exp() - target) + 2 * mix / classes * miss)


class SparseProduct:
    """x·Wᵀ + b on the CPU, skipping the zeros of x. The weights are laid out for it once, for all steps."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.columns = weight.T.contiguous().numpy()
        self.bias = (weight.new_zeros(len(weight)) if bias is None else bias).numpy()

    def __call__(self, x: Tensor) -> Tensor | None:
        """Return the product, or None if x is too dense for this to pay."""
        out = np.empty((len(x), len(self.bias)), self.bias.dtype)
        return torch.from_numpy(out) if _sparse(x.contiguous().numpy(), self.columns, self.bias, DENSITY, out) else None


# Without fast-math, and in the order of the sequence kernels, so that both give the same spikes.
@exact
def _fire(
    current: Array, u: Array, s: Array, distance: Array, beta: float, theta: float, a: float, z: float, d: float
) -> None:
    real = u.dtype.type
    decay, level, early, wipe, late = real(beta), real(theta), real(a * theta), real(z), real(d * theta)
    zero, one = real(0), real(1)
    for b in range(len(u)):
        for i in range(u.shape[1]):
            value = decay * (u[b, i] - s[b, i] * (early + wipe * u[b, i])) + current[b, i] - s[b, i] * late
            u[b, i] = value
            s[b, i] = one if value > level else zero
            distance[b, i] = value - level


@fast
def _gate(signal: Array, distance: Array, total: Array, share: float, sigmoid: bool) -> None:
    real = signal.dtype.type
    part, one, two, pi = real(share), real(1), real(2), real(math.pi)
    for b in range(len(signal)):
        for i in range(signal.shape[1]):
            if sigmoid:
                # 4σ(1 − σ) = 1/cosh²(2·distance). A call to cosh would keep the loop from being vectorised, so this
                # takes the series of c = cosh(distance/4) − 1, and doubles the argument three times.
                q = min(distance[b, i] * distance[b, i], real(64)) * real(1 / 16)
                tail = real(1 / 720) + q * (real(1 / 40320) + q * real(1 / 3628800))
                c = q * (real(1 / 2) + q * (real(1 / 24) + q * tail))
                for _ in range(3):
                    c = two * c * (c + two)
                divisor = (one + c) * (one + c)
            else:
                divisor = one + (pi * distance[b, i]) * (pi * distance[b, i])
            value = signal[b, i] / divisor
            signal[b, i] = value
            total[b, i] += part * value


@exact
def _score(output: Array, labels: Array, weights: Array, smoothing: float, mix: float) -> tuple[Array, Array]:
    classes, losses, error = output.shape[1], np.empty_like(weights), np.empty_like(output)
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
    return losses, error


@fast
def _sparse(x: Array, columns: Array, bias: Array, density: float, out: Array) -> bool:
    found, allowed = np.empty(x.shape[1], np.uint32), density * x.size
    for b in range(len(x)):
        count = np.uint64(0)
        for j in range(x.shape[1]):
            found[count] = j
            count += np.uint64(x[b, j] != 0)
        allowed -= count
        if allowed < 0:
            return False
        for i in range(len(bias)):
            out[b, i] = bias[i]
        for j in found[:count]:
            value = x[b, j]
            for i in range(len(bias)):
                out[b, i] += value * columns[j, i]
    return True
