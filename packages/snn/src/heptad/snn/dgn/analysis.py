"""The gates of a trained DGN, and its first layer's variance about the data's mean input."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from heptad.shared import InputError

from ..data import Samples
from ..model import Model
from ..scoring import batches
from .neuron import DGN
from .stability import layer_variance, simulate_variance

# The formula is of first order, so the noise is this share of each input's own spread.
NOISE = 0.1
MOST_SAMPLES = 256


@torch.no_grad()
def analyse(model: Model, samples: Samples, *, seed: int = 0) -> dict[str, Any]:
    """Return the first layer's `gate_quantiles`, `gate_histogram` and variances on the samples, as plain values.

    `formula`, `simulated` and `ungated` (the formula with C = 0) have a value for each neuron that leaks.
    `simulated_over_formula` and `gated_over_ungated` are the medians of their ratios.
    """
    stage = model.network.stages[0]
    layer = deepcopy(getattr(stage, "neuron", None))
    if not isinstance(layer, DGN) or layer.conductance.dim() != 2:
        raise InputError("this analysis needs a network whose first layer is a dense DGN")
    layer.cpu()
    chosen = np.random.default_rng(seed).permutation(len(samples))[:MOST_SAMPLES]
    moments, steps, tally = torch.zeros(2, layer.conductance.shape[1], dtype=torch.float64), 0, torch.zeros(200)
    for x, lengths in batches(samples.take(chosen)):
        own = torch.arange(len(x))[:, None] < lengths
        frames = x.flatten(2)[own].double()
        moments += torch.stack([frames.sum(0), frames.square().sum(0)])
        steps += len(frames)
        tally += layer.record(x).gates[own].histc(len(tally), 0, 1)
    mean, square = moments / steps
    noise = NOISE * (square - mean**2).clamp(min=0).sqrt()
    formula, simulated = layer_variance(layer, mean, noise), simulate_variance(layer, mean, noise, steps=500, seed=seed)
    layer.weight = torch.nn.Parameter(layer.matrices()[0] / layer.dt)
    layer.conductance.zero_()
    ungated = layer_variance(layer, mean, noise)
    known = formula.isfinite() & ungated.isfinite() & (formula > 0)
    if not known.any():
        raise InputError("no neuron has a variance to compare: the input never changes, or none of them leaks")
    places = np.searchsorted((tally.cumsum(0) / tally.sum()).numpy(), [0.05, 0.5, 0.95])
    return {
        "gate_quantiles": ((places + 0.5) / len(tally)).tolist(),
        "gate_histogram": (tally / tally.sum()).tolist(),
        "formula": formula[known].tolist(),
        "simulated": simulated[known].tolist(),
        "ungated": ungated[known].tolist(),
        "simulated_over_formula": float((simulated / formula)[known].median()),
        "gated_over_ungated": float((formula / ungated)[known].median()),
    }


def plot_variance(summary: Mapping[str, Any]) -> Figure:
    """Draw what `analyse` returns."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    gates, *others = figure.subplots(1, 3)
    gates.stairs(summary["gate_histogram"], np.linspace(0, 1, len(summary["gate_histogram"]) + 1), fill=True)
    gates.set(xlabel="gate ρ", ylabel="share of neurons and steps")
    for axes, key, label in zip(others, ("simulated", "ungated"), ("simulated", "with C = 0"), strict=True):
        axes.loglog(summary["formula"], summary[key], ".")
        axes.loglog(*[[min(summary["formula"]), max(summary["formula"])]] * 2, color="grey", linewidth=0.8)
        axes.set(xlabel="variance by the formula", ylabel=f"variance {label}")
    return figure
