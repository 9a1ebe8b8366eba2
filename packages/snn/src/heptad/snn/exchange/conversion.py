"""A network as a NIR graph, with its normalisation and scales folded into the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import nir
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared import InputError

from ..architecture import Architecture
from ..network import Fire, Network, Pool, Residual
from ..neurons.lif import LIF, CubaLIF
from ..pit.neuron import IntegerLIF
from ..synapses import Synapse
from .reading import Record

# snnTorch reads every graph with this step.
GRAPH_DT = 1e-4
# β = 1 has no finite τ. This leak is lost in single precision.
LEAST_LEAK = 1e-9

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Spikes:
    """The nodes whose outputs add up to a layer's spike counts, and what a count is worth if that is not 1."""

    nodes: tuple[str, ...]
    size: Tensor | None = None


def to_nir(
    network: Network,
    *,
    dt: float | None,
    metadata: Mapping[str, Any] = MappingProxyType({}),
    graph_dt: float = GRAPH_DT,
) -> nir.NIRGraph:
    """Return the network, as it runs in eval mode, as a graph whose output, averaged over time, is the logits.

    `dt` is the seconds of one input frame, or None. The time constants are written for steps of `graph_dt`, so pass
    `graph_dt=dt` for hardware that runs in the data's own time. `metadata` is any JSON.
    """
    return convert(network, dt, metadata, graph_dt)[0]


@torch.no_grad()
def convert(
    network: Network, dt: float | None, metadata: Mapping[str, Any], graph_dt: float
) -> tuple[nir.NIRGraph, list[Spikes], str]:
    """Return the graph, where each layer's spikes are in it, and the model's reset rule."""
    a = network.architecture
    _refuse_inexpressible(a)
    for step in (dt, graph_dt):
        if step is not None and not 0 < step < math.inf:
            raise InputError(f"the time step must be above 0, and is {step}")
    builder = _Builder(graph_dt)
    signal = _Signal(("input",), a.shape)
    builder.nodes["input"] = nir.Input(np.array(a.shape))
    for stage in (*network.stages, network.readout):
        signal = builder.stage(stage, signal)
    builder.nodes["output"] = nir.Output(np.array(signal.shape))
    builder.edges += [(term, "output") for term in signal.terms]
    reset = a.reset if a.neuron in ("lif", "cuba") else "none"
    record = Record(
        None if dt is None else float(dt), float(graph_dt), reset, a.steps if a.still else None, {**metadata}
    )
    return nir.NIRGraph(builder.nodes, builder.edges, record.as_metadata()), builder.layers, reset


def _refuse_inexpressible(a: Architecture) -> None:
    if a.gated:
        raise InputError(
            "NIR cannot express a DGN: its leak changes with the input at every step, and NIR's neurons have fixed "
            "time constants. Train with --neuron lif or cuba to export"
        )
    if a.neuron == "relu":
        raise InputError(
            "NIR cannot express ReLU: it has no graded nonlinearity. Train with a spiking neuron to export"
        )
    if a.neuron in ("integer", "pit") and not (a.still and a.steps == 1):
        raise InputError(
            f"NIR can express the neuron {a.neuron} only for one step on a still input: over more, it carries what is "
            "left after several spikes, and NIR's neurons fire once and forget it"
        )


@dataclass(frozen=True)
class _Signal:
    """The sum of the outputs of the nodes `terms`, times a `scale` for each channel that the next weights take up."""

    terms: tuple[str, ...]
    shape: tuple[int, ...]
    scale: Array | None = None


class _Builder:
    def __init__(self, dt: float) -> None:
        self.dt = dt
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.layers: list[Spikes] = []

    def stage(self, stage: nn.Module, x: _Signal) -> _Signal:
        if isinstance(stage, Synapse):
            return self._synapse(stage, x)
        if isinstance(stage, Fire):
            return self._fire(stage, x)
        if isinstance(stage, Pool):
            size = np.array(stage.size)
            name = self._add("pool", nir.AvgPool2d(size, size, np.array([0, 0])), x)
            return _Signal((name,), (x.shape[0], x.shape[1] // stage.size[0], x.shape[2] // stage.size[1]), x.scale)
        if isinstance(stage, Residual):
            first = self._fire(stage.fire1, x, shared=stage.shortcut is None)
            result = self._synapse(stage.conv2, self._fire(stage.fire2, self._synapse(stage.conv1, first)))
            shortcut = x if stage.shortcut is None else self._synapse(stage.shortcut, first)
            return replace(result, terms=result.terms + shortcut.terms)
        raise InputError(f"NIR cannot express a {type(stage).__name__}")

    def _add(self, kind: str, node: Any, x: _Signal) -> str:
        # HDF5 sorts by name, and some importers go by that order: input, layer…, output.
        name = f"layer{len(self.nodes):04d}_{kind}"
        self.nodes[name] = node
        self.edges += [(term, name) for term in x.terms]
        return name

    def _synapse(self, synapse: Synapse, x: _Signal) -> _Signal:
        weight = _array(synapse.matrix())
        if x.scale is not None:
            weight = (weight.reshape(len(weight), len(x.scale), -1) * x.scale[:, None]).reshape(weight.shape)
        bias = np.zeros(len(weight)) if synapse.bias is None else _array(synapse.bias)
        return self._weights(weight, bias, synapse.stride, x)

    def _weights(self, weight: Array, bias: Array, stride: int, x: _Signal) -> _Signal:
        w, b = weight.astype(np.float32), bias.astype(np.float32)
        if w.ndim == 4:
            node = nir.Conv2d(x.shape[1:], w, stride, w.shape[-1] // 2, 1, 1, b)
            return _Signal((self._add("conv", node, x),), (len(w), *(-(-side // stride) for side in x.shape[1:])))
        if len(x.shape) > 1:
            # Counted from the end, the axes are the same with a batch axis, which snnTorch has and NIR has not.
            node = nir.Flatten(np.array(x.shape), -len(x.shape), -1)
            x = _Signal((self._add("flatten", node, x),), (math.prod(x.shape),))
        return _Signal((self._add("dense", nir.Affine(w, b), x),), (len(w),))

    def _normalise(self, norm: nn.BatchNorm1d | nn.BatchNorm2d, x: _Signal, shared: bool) -> _Signal:
        assert norm.running_mean is not None and norm.running_var is not None
        gain = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
        shift = _array(norm.bias) - gain * _array(norm.running_mean)
        if shared or len(x.terms) > 1:
            # An identity shortcut needs these currents as they are, so the norm is a convolution of its own.
            return self._weights(np.diag(gain)[:, :, None, None], shift, 1, x)
        node = self.nodes[x.terms[0]]
        node.weight = (node.weight * gain.reshape(-1, *[1] * (node.weight.ndim - 1))).astype(np.float32)
        node.bias = (gain * node.bias + shift).astype(np.float32)
        return x

    def _fire(self, fire: Fire, x: _Signal, shared: bool = False) -> _Signal:
        if fire.norm is not None:
            x = self._normalise(fire.norm, x, shared)
        if isinstance(fire.neuron, IntegerLIF):
            return self._thresholds(fire.neuron, x)
        if not isinstance(fire.neuron, LIF | CubaLIF):
            raise InputError(f"NIR cannot express a {type(fire.neuron).__name__}")
        name = self._add("lif", self._leaky(fire.neuron, x.shape), x)
        self.layers.append(Spikes((name,)))
        if fire.neuron.recurrent is not None:
            # snnTorch's importer miswires such a loop in the outer graph, and leaves one in an inner graph alone.
            feedback = nir.Linear(_array(fire.neuron.recurrent.weight).astype(np.float32))
            ports = {"input": nir.Input(np.array(x.shape)), "output": nir.Output(np.array(x.shape))}
            edges = [("input", "lif"), ("lif", "loop"), ("loop", "lif"), ("lif", "output")]
            self.nodes[name] = nir.NIRGraph({**ports, "lif": self.nodes[name], "loop": feedback}, edges)
            self.layers[-1] = Spikes((f"{name}/lif",))
        return _Signal((name,), x.shape)

    def _leaky(self, neuron: LIF | CubaLIF, shape: tuple[int, ...]) -> Any:
        """τ = Δt/(1 − β) and R = τ/Δt make the Euler step v ← β·v + I. Doubles give back a single β exactly."""
        zeros = np.zeros(shape)
        r = 1 / np.maximum(1 - _array(neuron.beta).clip(0, 1), LEAST_LEAK) + zeros
        common = {"r": r, "v_leak": zeros, "v_threshold": _array(neuron.threshold) + zeros, "v_reset": zeros}
        if isinstance(neuron, LIF):
            return nir.LIF(tau=self.dt * r, **common)
        w_in = 1 / max(1 - neuron.filter, LEAST_LEAK) + zeros
        return nir.CubaLIF(tau_syn=self.dt * w_in, tau_mem=self.dt * r, w_in=w_in, **common)

    def _thresholds(self, neuron: IntegerLIF, x: _Signal) -> _Signal:
        """clip(round(u/a), 0, D) counts the j from 1 to D for which u ≥ (j − ½)·a."""
        scale = _array(neuron.scales(1)[0])
        size = scale.reshape(-1, *[1] * (len(x.shape) - 1))
        names = []
        for j in range(1, neuron.levels + 1):
            # NIR fires above its threshold, so that is the last number below the boundary.
            below = np.nextafter(((j - 0.5) * size + np.zeros(x.shape)).astype(np.float32), np.float32(-np.inf))
            names.append(self._add("threshold", nir.Threshold(below), x))
        self.layers.append(Spikes(tuple(names), torch.from_numpy(size)))
        return _Signal(tuple(names), x.shape, scale)


def _array(tensor: Tensor) -> Array:
    values: Array = tensor.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise InputError("the model holds numbers that are not finite")
    return values
