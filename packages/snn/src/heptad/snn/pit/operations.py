"""What a sample costs a network that works only when a spike arrives."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from heptad.shared import InputError

from ..data import Samples
from ..dgn.neuron import DGN
from ..network import Fire, Network, Pool, Residual
from ..scoring import batches, device_of
from ..synapses import Synapse
from .neuron import IntegerLIF


def synaptic_operations(network: Network, samples: Samples) -> dict[str, float]:
    """Return the means over samples of `spikes` (Σ k), `synaptic_operations` and `multiply_accumulates`.

    A synaptic operation is one spike reaching one weight: Σ k × fan-out, for the input's events too. Padding and
    strides lower the fan-out, and a pooled spike has that of its window. Recurrent weights count, and a DGN's W and C
    each do; s-DGN has only C. An analogue value, from an image or a ReLU, costs a multiply-accumulate for each weight
    instead, even if it is zero, and a still image does so once. The neurons' own updates and identity shortcuts are
    not counted.
    """
    if not len(samples):
        raise InputError("there are no samples to count operations on")
    totals = dict.fromkeys(("spikes", "synaptic_operations", "multiply_accumulates"), 0.0)
    was_training = network.training
    network.eval()
    with torch.no_grad():
        for x, lengths in batches(samples, device_of(network)):
            _count(network, x, lengths, totals)
    network.train(was_training)
    return {name: total / len(samples) for name, total in totals.items()}


@dataclass(frozen=True)
class _Traffic:
    """How much leaves each place of a frame, over all steps and samples."""

    amount: Tensor
    analogue: bool

    def pooled(self, size: tuple[int, int]) -> "_Traffic":
        """Spikes keep their number, while analogue values merge into one."""
        divisor = None if self.analogue else 1
        return _Traffic(functional.avg_pool2d(self.amount, size, divisor_override=divisor), self.analogue)

    def cost(self, weight: Tensor, stride: int) -> float:
        amount = self.amount
        if weight.dim() == 2:
            return len(weight) * float(amount.sum())
        window = amount.new_ones(1, 1, *weight.shape[2:])
        met = functional.conv2d(amount.sum(0)[None], window, None, stride, weight.shape[-1] // 2)
        return len(weight) * float(met.sum())


def _count(network: Network, x: Tensor, lengths: Tensor, totals: dict[str, float]) -> None:
    a, outputs = network.architecture, iter(network.run(x, lengths).spikes)
    ends = torch.full_like(lengths, a.steps) if a.still else lengths.clamp(max=len(x))

    def gathered(values: Tensor, until: Tensor, analogue: bool) -> _Traffic:
        valid = torch.arange(len(values), device=x.device)[:, None] < until
        amount = valid.sum().expand(values.shape[2:]) if analogue else values[valid].abs().sum(0)
        return _Traffic(amount.cpu().double(), analogue)

    def send(traffic: _Traffic, weights: Sequence[Tensor | None], stride: int = 1) -> None:
        name = "multiply_accumulates" if traffic.analogue else "synaptic_operations"
        totals[name] += sum(traffic.cost(weight, stride) for weight in weights if weight is not None)

    def through(traffic: _Traffic, target: Synapse | DGN | None) -> None:
        if isinstance(target, DGN):
            send(traffic, [target.weight, target.conductance], target.stride)
        elif target is not None:
            send(traffic, [target.weight], target.stride)

    def fire(stage: Fire) -> _Traffic:
        neuron, spikes = stage.neuron, next(outputs)
        k = neuron.counts(spikes) if isinstance(neuron, IntegerLIF) else spikes
        if feedback := [p for name, p in stage.named_parameters() if name.startswith("neuron.recurrent")]:
            # The last step's spikes reach no later step.
            send(gathered(k, ends - 1, False), feedback)
        traffic = gathered(k, ends, neuron is None)
        totals["spikes"] += 0 if neuron is None else float(traffic.amount.sum())
        return traffic

    traffic = gathered(x, ends, x.is_floating_point())
    for stage in network.stages:
        if isinstance(stage, Synapse):
            through(traffic, stage)
        elif isinstance(stage, Pool):
            traffic = traffic.pooled(stage.size)
        elif isinstance(stage, Fire):
            through(traffic, stage.neuron if isinstance(stage.neuron, DGN) else None)
            traffic = fire(stage)
        elif isinstance(stage, Residual):
            first = fire(stage.fire1)
            through(first, stage.conv1)
            through(first, stage.shortcut)
            through(fire(stage.fire2), stage.conv2)
    through(traffic, network.readout)
