"""How far noise on its inputs moves a gated neuron's potential, by formula and by simulation. Firing is left out."""

import math
from copy import deepcopy

import torch
from torch import Tensor

from heptad.shared import InputError

from .neuron import DGN


def variance(weight: Tensor, conductance: Tensor, leak: float, mean: Tensor, noise: Tensor, *, shared: bool) -> Tensor:
    """Return the paper's stationary variance per neuron, in continuous time: (Σᵢ σᵢ·(Wᵢ − Cᵢ·V*))²/(2G).

    Input i is μᵢ plus white noise of strength σᵢ, G = g_l + Σ Cᵢ·μᵢ, and V* = Σ Wᵢ·μᵢ/G. That is for one `shared`
    source of noise; for independent ones the squares are summed. C = 0 gives a LIF's variance.
    """
    total = leak + conductance @ mean
    if (total <= 0).any():
        raise InputError("the formula needs a positive total conductance for every neuron")
    return _power(weight - conductance * ((weight @ mean) / total)[:, None], noise, shared) / (2 * total)


def layer_variance(layer: DGN, mean: Tensor, noise: Tensor, *, shared: bool = False) -> Tensor:
    """Return the same first-order variance for a layer as it is, with its time step, filter α and gate φ.

    δV[t] = ρ·δV[t−1] + (W − φ′·V*·C)·δD[t], and δD is the noise through the filter. As Δt → 0 with a clamp and α = 0,
    this becomes `variance`. It is infinite for a neuron that does not leak at this input.
    """
    weight, conductance = (matrix.detach().double() for matrix in _dense(layer).matrices())
    alpha, filtered = layer.filter, mean.double() / (1 - layer.filter)
    level = 1 - layer.leak * layer.dt - conductance @ filtered
    rho = level.sigmoid() if layer.gate == "sigmoid" else level.clamp(0, 1)
    slope = rho * (1 - rho) if layer.gate == "sigmoid" else ((level > 0) & (level < 1)).double()
    resting = weight @ filtered / (1 - rho)
    power = _power(weight - conductance * (slope * resting)[:, None], noise.double(), shared) / layer.dt
    gain = (1 + rho * alpha) / ((1 - rho**2) * (1 - alpha**2) * (1 - rho * alpha))
    return torch.where(rho < 1, power * gain, math.inf)


def simulate_variance(
    layer: DGN, mean: Tensor, noise: Tensor, *, shared: bool = False, steps: int = 1000, trials: int = 64, seed: int = 0
) -> Tensor:
    """Return the variance per neuron that the layer shows across trials, after the first fifth of the steps."""
    silent = deepcopy(_dense(layer)).double().cpu()
    silent.firing = False
    silent.threshold.fill_(math.inf)
    generator, total, groups = torch.Generator().manual_seed(seed), torch.zeros(()), -(-trials // 16)
    for _ in range(groups):
        white = torch.randn(steps, 16, 1 if shared else len(mean), generator=generator)
        with torch.no_grad():
            potentials = silent.record(mean.double() + noise.double() * white / math.sqrt(layer.dt)).potentials
        total = total + potentials[steps // 5 :].var(1).mean(0)
    return total / groups


def _power(effect: Tensor, noise: Tensor, shared: bool) -> Tensor:
    return (effect @ noise).square() if shared else effect.square() @ noise.square()


def _dense(layer: DGN) -> DGN:
    if layer.conductance.dim() != 2:
        raise InputError("the variance is worked out for a dense layer, and this one is a convolution")
    return layer
