"""A classifier as a list of stages, each of which takes a whole sequence."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from snntorch import SpikingNeuron, surrogate
from torch import Tensor, nn
from torch.nn import functional

from .architecture import Architecture, Layer, parse_layers
from .dgn.neuron import DGN
from .neurons.base import Neuron, Surrogate
from .neurons.lif import LIF, CubaLIF
from .pit.neuron import PIT, IntegerLIF
from .synapses import Synapse, each_step

# One over the standard deviation of spikes at a threshold of 1, for unit Gaussian potentials.
SPIKE_GAIN = 2.74


@dataclass(frozen=True)
class Activity:
    """`logits` (batch, classes) are the mean of the readout over each recording's own steps.

    `spikes` has each layer's output, and `features` the readout's input, as (steps, batch, ...).
    """

    logits: Tensor
    spikes: list[Tensor]
    features: Tensor


class _Norm(nn.modules.batchnorm._BatchNorm):
    """Batch normalisation that also takes a single value, which has no variance and is scaled as in evaluation."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() > input.shape[1]:
            return super().forward(input)
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class _DenseNorm(_Norm, nn.BatchNorm1d):
    pass


class _PictureNorm(_Norm, nn.BatchNorm2d):
    pass


class Fire(nn.Module):
    """Batch normalisation if any, then neurons (None for ReLU), then dropout with one mask for a whole recording."""

    def __init__(self, neuron: Neuron | None, norm: nn.BatchNorm1d | nn.BatchNorm2d | None, dropout: float) -> None:
        super().__init__()
        self.neuron, self.norm, self.dropout = neuron, norm, dropout

    def forward(self, x: Tensor, spikes: list[Tensor], own: Tensor | None = None) -> Tensor:
        """`own`, (steps, batch), marks the steps that are not padding. Only they count towards any statistics."""
        if self.norm is not None and own is not None:
            x = torch.zeros_like(x).index_put((own,), self.norm(x[own]))
        elif self.norm is not None:
            x = each_step(self.norm, x)
        if own is not None and isinstance(self.neuron, PIT):
            self.neuron.prepare(x, own)
        x = each_step(torch.relu, x) if self.neuron is None else self.neuron.sequence(x)
        spikes.append(x)
        return x * functional.dropout(torch.ones_like(x[0]), self.dropout) if self.training and self.dropout else x


class Pool(nn.Module):
    """The average over windows of `size`, which do not overlap. An odd last row or column is left out."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return each_step(
            lambda rows: functional.avg_pool2d(rows if x.is_floating_point() else rows.float(), self.size), x
        )


class Residual(nn.Module):
    """A pre-activation block, from currents to currents. A shortcut that changes the shape starts from the spikes."""

    def __init__(self, fire1: Fire, conv1: Synapse, fire2: Fire, conv2: Synapse, shortcut: Synapse | None) -> None:
        super().__init__()
        self.fire1, self.conv1, self.fire2, self.conv2, self.shortcut = fire1, conv1, fire2, conv2, shortcut

    def forward(self, x: Tensor, spikes: list[Tensor], own: Tensor | None = None) -> Tensor:
        first = self.fire1(x, spikes, own)
        result: Tensor = self.conv2(self.fire2(self.conv1(first), spikes, own))
        return result + (x if self.shortcut is None else self.shortcut(first))


class Network(nn.Module):
    """`stages` are `Synapse`, `Fire`, `Pool` and `Residual`. A DGN has its own synapses, so it is a `Fire` alone."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        layers, shapes = parse_layers(a.layers), a.shapes()
        self.stages = nn.ModuleList()
        gain, listed = 1.0, len(SpikingNeuron.instances)
        for i, layer in enumerate(layers):
            before, after = shapes[i : i + 2]
            if layer.kind == "block":
                self.stages.append(_block(a, layer, before, after, gain))
            elif layer.width and not a.gated:
                self.stages.append(_synapse(a, layer, before, gain))
            elif not layer.width:
                self.stages.append(Pool((2, 2) if layer.kind == "pool" else (before[1], before[2])))
            if layer.width:
                gain = SPIKE_GAIN if a.norm == "weight" else 1.0
                if i + 1 == len(layers) or layers[i + 1].kind != "block":
                    self.stages.append(_fire(a, layer, before, after))
        features = math.prod(shapes[-1])
        self.readout: Synapse | DGN = (
            _gated(a, Layer("dense", a.classes), (features,), firing=False)
            if a.readout == "gated"
            else Synapse(features, a.classes, bias=a.bias, scale=gain * a.readout_gain)
        )
        # These neurons hold no state for snnTorch to reset, and its list would keep them alive for ever.
        del SpikingNeuron.instances[listed:]

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the logits for x of shape (steps, batch, *shape). Steps from a recording's length on are padding."""
        return self.run(x, lengths).logits

    def run(self, x: Tensor, lengths: Tensor | None = None) -> Activity:
        """Return the logits with every layer's spikes."""
        if self.architecture.still:
            x, lengths = x.expand(self.architecture.steps, *x.shape[1:]), None
        spikes: list[Tensor] = []
        own = None
        if self.training and lengths is not None and int(lengths.min()) < len(x):
            own = torch.arange(len(x), device=x.device)[:, None] < lengths
        for stage in self.stages:
            x = stage(x, spikes, own) if isinstance(stage, Fire | Residual) else stage(x)
        if self.architecture.readout == "gated":
            return Activity(time_mean(self.outputs(x), lengths), spikes, x)
        # The readout is linear, so it needs only the mean rates.
        rates, readout = time_mean(x, lengths).flatten(1), cast(Synapse, self.readout)
        return Activity(functional.linear(rates, readout.matrix(), readout.bias), spikes, x)

    def outputs(self, features: Tensor) -> Tensor:
        """Return the readout at every step, (steps, batch, classes)."""
        if isinstance(self.readout, DGN):
            return self.architecture.readout_gain * self.readout.record(features).potentials
        result: Tensor = self.readout(features)
        return result

    def counts(self, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        """Return each layer's spikes, with PIT's as counts, without their scales."""
        pairs = zip(self.fires(), self.run(x, lengths).spikes, strict=True)
        return [fire.neuron.counts(s).to(s.dtype) if isinstance(fire.neuron, PIT) else s for fire, s in pairs]

    def fires(self) -> list[Fire]:
        """Return the layers of neurons, in the order of `Activity.spikes`."""
        return [module for module in self.modules() if isinstance(module, Fire)]


def time_mean(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Return the mean of (steps, batch, ...) over each recording's own steps."""
    if lengths is None or int(lengths.min()) >= len(x):
        return x.sum(0) / len(x)
    weights = (torch.arange(len(x), device=x.device)[:, None] < lengths).to(x.dtype) / lengths.clamp(1, len(x))
    return (x * weights.view(*weights.shape, *[1] * (x.dim() - 2))).sum(0)


def _synapse(a: Architecture, layer: Layer, before: tuple[int, ...], gain: float, kernel: int = 3) -> Synapse:
    dense = layer.kind in ("dense", "recurrent")
    return Synapse(
        math.prod(before) if dense else before[0],
        layer.width,
        kernel=0 if dense else kernel,
        stride=layer.stride,
        bias=a.bias and a.norm != "batch",
        standardise=a.norm == "weight",
        scale=gain,
    )


def _block(a: Architecture, layer: Layer, before: tuple[int, ...], after: tuple[int, ...], gain: float) -> Residual:
    return Residual(
        _fire(a, layer, before, before),
        _synapse(a, layer, before, gain),
        _fire(a, layer, before, after),
        _synapse(a, Layer("conv", layer.width), after, gain),
        None if before == after else _synapse(a, layer, before, gain, kernel=1),
    )


def _surrogate(a: Architecture) -> Surrogate | None:
    return surrogate.custom_surrogate(_sigmoid_slope) if a.surrogate == "sigmoid" else None


def _sigmoid_slope(distance: Tensor, gradient: Tensor, spikes: Tensor) -> Tensor:
    """4σ(1 − σ) at 4(u − θ). snnTorch's own sigmoid overflows to NaN far below the threshold."""
    sigma = torch.sigmoid(4 * distance)
    return gradient * 4 * sigma * (1 - sigma)


def _gated(a: Architecture, layer: Layer, before: tuple[int, ...], *, firing: bool = True) -> DGN:
    return DGN(
        before[0] if layer.kind == "conv" else math.prod(before),
        layer.width,
        alpha=a.alpha,
        leak=a.leak,
        threshold=a.threshold,
        gate=a.gate,
        shared_reversal=a.neuron == "sdgn",
        recurrent=layer.kind == "recurrent",
        firing=firing,
        kernel=3 if layer.kind == "conv" else 0,
        stride=layer.stride,
        spike_grad=_surrogate(a),
    )


def _fire(a: Architecture, layer: Layer, before: tuple[int, ...], shape: tuple[int, ...]) -> Fire:
    neuron: Neuron | None = None
    recurrent = layer.width if layer.kind == "recurrent" else None
    if a.gated:
        neuron = _gated(a, layer, before)
    elif a.neuron == "lif":
        neuron = LIF(a.beta, a.threshold, _surrogate(a), reset_mechanism=a.reset, recurrent=recurrent)
    elif a.neuron == "cuba":
        neuron = CubaLIF(a.alpha, a.beta, a.threshold, _surrogate(a), reset_mechanism=a.reset, recurrent=recurrent)
    elif a.neuron == "integer":
        neuron = IntegerLIF(beta=a.beta, levels=a.levels)
    elif a.neuron == "pit":
        neuron = PIT(shape[0], a.steps, beta=a.beta, levels=a.levels, correction=a.correction)
    norm = (_PictureNorm if len(shape) == 3 else _DenseNorm)(shape[0]) if a.norm == "batch" else None
    return Fire(neuron, norm, a.dropout)
