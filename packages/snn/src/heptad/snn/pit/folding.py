"""Moving a trained network's scales, normalisation and averages into its weights and thresholds."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from heptad.shared import InputError

from ..model import Model
from ..network import Fire, Network, Pool, Residual
from ..synapses import Synapse
from .folded import INPUT_POINT, LARGEST, POTENTIAL_POINT, READOUT_POINT, Array, Connection, Folded, FoldedLayer
from .neuron import IntegerLIF

MOST_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class _Counts:
    """Spikes as the next synapse sees them: a source's counts, added over `pool`, times `worth` (steps, channels)."""

    source: int
    worth: Array
    pool: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class _Current:
    """A current, as a sum of connections and a bias."""

    connections: tuple[Connection, ...]
    bias: Array

    def __add__(self, other: "_Current") -> "_Current":
        return _Current(self.connections + other.connections, self.bias + other.bias)


def fold(network: Network | Model, *, bits: int | None = None) -> Folded:
    """Return the network of counts that does what a PIT or integer LIF network does in evaluation mode.

    W·(a[t] ⊙ k) = (W·diag(a[t]))·k, so each of PIT's steps gets its own weights. A shortcut's current is a sum of
    earlier products, and each becomes a connection of its own. With `bits`, from 2 to 32, the weights become integers
    of that width, and nothing is left in floating point. From a `Model`, the result also reads files and names classes.
    """
    if isinstance(network, Model):
        return replace(fold(network.network, bits=bits), encoding=network.encoding, classes=network.classes)
    a = network.architecture
    if a.neuron not in ("pit", "integer"):
        raise InputError(f"only networks of the neuron pit or integer can be folded, and this one has {a.neuron}")
    if bits is not None and bits not in range(2, 33):
        raise InputError(f"the weights can have from 2 to 32 bits, not {bits}")
    steps = a.steps if a.neuron == "pit" else 1
    if (size := steps * sum(p.numel() for p in network.parameters())) > MOST_WEIGHTS:
        raise InputError(f"{steps} steps would fold into about {size:,} weights; the limit is {MOST_WEIGHTS:,}")
    network = deepcopy(network).cpu().double()
    layers: list[FoldedLayer] = []

    def fire(stage: Fire, current: _Current) -> _Counts:
        layers.append(layer := _layer(stage, current, steps))
        assert layer.unit is not None
        return _Counts(len(layers), layer.unit)

    counts, current = _Counts(0, np.ones((1, 1))), _Current((), np.zeros(0))
    for stage in network.stages:
        if isinstance(stage, Synapse):
            current = _through(stage, counts)
        elif isinstance(stage, Fire):
            counts = fire(stage, current)
        elif isinstance(stage, Pool):
            pool = counts.pool[0] * stage.size[0], counts.pool[1] * stage.size[1]
            counts = _Counts(counts.source, counts.worth / math.prod(stage.size), pool)
        elif isinstance(stage, Residual):
            first = fire(stage.fire1, current)
            main = _through(stage.conv2, fire(stage.fire2, _through(stage.conv1, first)))
            current = main + (current if stage.shortcut is None else _through(stage.shortcut, first))
    assert isinstance(network.readout, Synapse)
    current = _through(network.readout, counts)
    layers.append(FoldedLayer(current.connections, current.bias))
    if bits is not None:
        layers = [_fixed(layer, bits, a.levels) for layer in layers]
    neuron = network.fires()[0].neuron
    assert isinstance(neuron, IntegerLIF)
    repeats = a.steps if a.still else None
    return Folded(
        layers=tuple(layers), shape=a.shape, levels=a.levels, beta=float(neuron.beta), repeats=repeats, bits=bits
    )


def _array(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


def _along(values: Array, weight: Array) -> Array:
    return values.reshape(values.shape + (1,) * (weight.ndim - values.ndim))


def _through(synapse: Synapse, counts: _Counts) -> _Current:
    weight = _array(synapse.matrix())[None]
    # A dense layer sees each channel at all its positions in turn.
    worth = counts.worth.repeat(weight.shape[2] // counts.worth.shape[1], axis=1)
    connection = Connection(counts.source, weight * _along(worth[:, None], weight), synapse.stride, counts.pool)
    return _Current((connection,), np.zeros(weight.shape[1]) if synapse.bias is None else _array(synapse.bias))


def _layer(stage: Fire, current: _Current, steps: int) -> FoldedLayer:
    connections, bias, norm = current.connections, current.bias, stage.norm
    if norm is not None:
        assert norm.running_mean is not None and norm.running_var is not None
        gain = _array(norm.weight / (norm.running_var + norm.eps).sqrt())
        bias = gain * (bias - _array(norm.running_mean)) + _array(norm.bias)
        connections = tuple(replace(c, weight=c.weight * _along(gain[None], c.weight)) for c in connections)
    assert isinstance(stage.neuron, IntegerLIF)
    return FoldedLayer(connections, bias, _array(stage.neuron.scales(steps)) * np.ones(len(bias)))


def _fixed(layer: FoldedLayer, bits: int, levels: int) -> FoldedLayer:
    """Return the layer in fixed point. Each output's gain is the least with which its weights fit their width."""
    one = 2.0 ** (READOUT_POINT if layer.unit is None else POTENTIAL_POINT)
    dtype = np.int8 if bits <= 8 else np.int16 if bits <= 16 else np.int32

    def whole(values: Array, times: int = 1) -> Array:
        if not np.abs(values).max() * times < LARGEST:
            raise InputError("the network's values are too large for 64-bit fixed point; fold without bits")
        return np.rint(values).astype(np.int64)

    connections = []
    for c in layer.connections:
        weight = c.weight * (one if c.source else one / (1 << INPUT_POINT))
        peak = np.abs(weight).reshape(*weight.shape[:2], -1).max(2)
        gain = whole(np.ceil(peak / ((1 << (bits - 1)) - 1)).clip(min=1))
        connections.append(replace(c, weight=np.rint(weight / _along(gain, weight)).astype(dtype), gain=gain))
    unit = None if layer.unit is None else whole(layer.unit * one, levels)
    return FoldedLayer(tuple(connections), whole(layer.bias * one), unit)
