"""What integer spikes carry, what rounding loses, and how often training sends a count back and forth."""

import math
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heptad.shared import InputError

from ..data import Samples
from ..network import Fire, Network
from ..scoring import batches, device_of, labels_of
from ..settings import Settings
from ..synapses import each_step
from ..training import bptt_loss, make_optimizer
from .neuron import PIT, IntegerLIF


def capacity(neurons: int, steps: int, levels: int) -> float:
    """Return the paper's capacity log₂(T·(D + 1)^N), in bits. Binary spikes have D = 1."""
    return math.log2(steps) + neurons * math.log2(levels + 1)


def entropy(histograms: Tensor) -> Tensor:
    """Return the entropy in bits of each row of tallies."""
    shares = histograms.double() / histograms.sum(-1, keepdim=True)
    bits: Tensor = torch.special.entr(shares).sum(-1) / math.log(2)
    return bits


def summarise(network: Network, samples: Samples, settings: Settings | None = None, *, seed: int = 0) -> dict[str, Any]:
    """Return, as plain values, the `layers` of a PIT or integer LIF network on samples. Each has:

    - `neurons`, `mean_count`, and `level_shares`, how often k is 0, 1, ..., D;
    - `capacity_bits` and `binary_capacity_bits`, and `entropy_bits`: the sum over neurons of the entropy of k across
      samples and steps. It ignores what neurons share, so it bounds a step's information from above;
    - `quantisation_error`, ‖s − u⁺‖/‖u⁺‖ with u⁺ = max(u, 0), and `error_by_step`, which is None where u⁺ is all zero;
    - `saturated`, the share of potentials that would round to more than D, and `scale`, a's least, median and largest.

    With the `settings` that it was trained by, a PIT network also gets its `oscillation`, `with_correction` and
    `without_correction`, which takes 60 updates of a copy on these samples.
    """
    neurons = integer_neurons(network)
    if not len(samples):
        raise InputError("there are no samples to analyse")
    network = deepcopy(network).eval()
    steps = network.architecture.steps if network.architecture.still else max(1, int(samples.lengths.max()))
    tallies = {fire: _Tally(neuron, steps) for fire, neuron in zip(network.fires(), neurons, strict=True)}
    currents: dict[Fire, Tensor] = {}
    for fire in tallies:
        fire.register_forward_pre_hook(lambda module, arguments: currents.update({module: arguments[0]}))
    with torch.no_grad():
        for x, lengths in batches(samples, device_of(network)):
            ends = torch.full_like(lengths, steps) if network.architecture.still else lengths.clamp(min=1)
            for (fire, tally), s in zip(tallies.items(), network.run(x, lengths).spikes, strict=True):
                tally.add(currents[fire] if fire.norm is None else each_step(fire.norm, currents[fire]), s, ends)
    summary: dict[str, Any] = {"layers": [tally.row() for tally in tallies.values()]}
    if settings is not None and isinstance(neurons[0], PIT):
        summary["oscillation"] = {
            "with_correction": oscillation(network, samples, settings, seed=seed),
            "without_correction": oscillation(network, samples, settings, correction=0.0, seed=seed),
        }
    return summary


def integer_neurons(network: Network) -> list[IntegerLIF]:
    """Return the layers of neurons, which must be PIT or integer LIF."""
    neurons = [fire.neuron for fire in network.fires() if isinstance(fire.neuron, IntegerLIF)]
    if not neurons:
        raise InputError(f"this needs the neuron pit or integer, and the network has {network.architecture.neuron}")
    return neurons


class _Tally:
    """One layer's sums over batches."""

    def __init__(self, neuron: IntegerLIF, steps: int) -> None:
        self.neuron, self.scales = neuron, neuron.scales(steps).detach()
        self.histograms = torch.zeros((), dtype=torch.int64)
        self.error, self.signal, self.saturated = np.zeros(steps), np.zeros(steps), 0

    def add(self, x: Tensor, s: Tensor, ends: Tensor) -> None:
        counts, levels, v = self.neuron.counts(s), self.neuron.levels, torch.zeros_like(s[0])
        for t in range(min(len(s), len(self.scales))):
            u, valid = self.neuron.beta * v + x[t], t < ends
            v = u - s[t]
            wanted, k = u[valid].clamp(min=0), counts[t][valid].flatten(1)
            self.error[t] += float((s[t][valid] - wanted).square().sum())
            self.signal[t] += float(wanted.square().sum())
            self.saturated += int((wanted.movedim(1, -1) >= (levels + 0.5) * self.scales[t]).sum())
            cells = k + (levels + 1) * torch.arange(k.shape[1], device=k.device)
            tallies = cells.flatten().bincount(minlength=k.shape[1] * (levels + 1))
            self.histograms = self.histograms + tallies.view(-1, levels + 1).cpu()

    def row(self) -> dict[str, Any]:
        neurons, steps, total = len(self.histograms), len(self.scales), int(self.histograms.sum())
        shares = self.histograms.sum(0).double() / total
        return {
            "neurons": neurons,
            "mean_count": float((shares * torch.arange(len(shares))).sum()),
            "level_shares": shares.tolist(),
            "capacity_bits": capacity(neurons, steps, self.neuron.levels),
            "binary_capacity_bits": capacity(neurons, steps, 1),
            "entropy_bits": float(entropy(self.histograms).sum()),
            "quantisation_error": _relative(self.error.sum(), self.signal.sum()),
            "error_by_step": list(map(_relative, self.error, self.signal)),
            "saturated": self.saturated / total,
            "scale": [float(self.scales.min()), float(self.scales.median()), float(self.scales.max())],
        }


def _relative(error: float, signal: float) -> float | None:
    return math.sqrt(error / signal) if signal else None


def flips(history: Tensor) -> dict[str, float]:
    """For counts (updates + 1, n), return the shares, per count and update, that `changed` and that `flipped_back`.

    A count flips back when it moves against its last move.
    """
    last, changed, back = torch.zeros_like(history[0], dtype=torch.int16), 0, 0
    for before, after in pairwise(history):
        move = (after.short() - before.short()).sign()
        changed, back = changed + int(move.count_nonzero()), back + int((move * last < 0).sum())
        last = torch.where(move != 0, move, last)
    return {"changed": changed / history[1:].numel(), "flipped_back": back / history[1:].numel()}


def oscillation(
    network: Network,
    samples: Samples,
    settings: Settings,
    *,
    correction: float | None = None,
    updates: int = 30,
    seed: int = 0,
) -> dict[str, float]:
    """Train a copy on, and return the `flips` of k on 16 fixed samples. `correction` replaces the network's λ.

    The learning rate is a tenth of that in `settings`, as late in training. Runs with one seed see the same batches.
    """
    if updates < 2 or len(samples) < 2:
        raise InputError("a count needs at least two updates, on at least two samples, to flip back")
    network, labels, where = deepcopy(network), labels_of(samples), device_of(network)
    neurons, generator = integer_neurons(network), np.random.default_rng(seed)
    for neuron in neurons:
        neuron.correction = neuron.correction if correction is None else correction
    # Running statistics that drifted would flip counts even if no weight moved.
    for fire in network.fires():
        if fire.norm is not None:
            fire.norm.momentum = 0.0
    optimizer = make_optimizer([network], replace(settings, learning_rate=settings.learning_rate / 10))

    def draw(size: int) -> tuple[Tensor, Tensor, Tensor | None]:
        chosen = generator.choice(len(samples), min(size, len(samples)), replace=False)
        lengths = None if network.architecture.still else torch.from_numpy(samples.lengths[chosen]).to(where)
        return torch.from_numpy(samples.batch(chosen)).to(where), labels[chosen].to(where), lengths

    probe, _, ends = draw(16)

    def counts() -> Tensor:
        with torch.no_grad():
            spikes = network.eval().run(probe, ends).spikes
        valid = slice(None) if ends is None else torch.arange(len(probe), device=where)[:, None] < ends
        return torch.cat([n.counts(s)[valid].flatten() for n, s in zip(neurons, spikes, strict=True)]).cpu()

    history = [counts()]
    with torch.random.fork_rng([where.index] if where.type == "cuda" else []), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for _ in range(updates):
            optimizer.zero_grad()
            loss = bptt_loss(network.train(), settings, *draw(max(settings.batch_size, 2)))
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            history.append(counts())
    return flips(torch.stack(history))
