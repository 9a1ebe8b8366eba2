"""Writing a network as a NIR file, and measuring how far the file behaves like the network."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import nir
import torch
from torch import Tensor

from heptad.shared.files import PathLike, atomic_write

from ..network import Network, time_mean
from .conversion import GRAPH_DT, Spikes, convert
from .graph import Graph, read_nir


@dataclass(frozen=True)
class Export:
    """A written graph, and how it compared with its model when it was read back and run under NIR's own rules.

    A frame lasts `dt` seconds, and the time constants are written for steps of `graph_dt`. `agreement` is the share
    of the `samples` that get the same class. `spike_agreement` has for each layer the spikes that both fire, as a
    share of those that either fires. Without samples, the figures are None and there are no layers.
    """

    path: Path
    dt: float | None
    graph_dt: float
    model_reset: str
    graph_reset: str
    samples: int
    agreement: float | None
    largest_difference: float | None
    spike_agreement: tuple[float, ...]


def export_nir(
    network: Network,
    path: PathLike,
    *,
    dt: float | None,
    metadata: Mapping[str, Any] = MappingProxyType({}),
    check: Iterable[tuple[Tensor, Tensor | None]] = (),
    graph_dt: float = GRAPH_DT,
) -> Export:
    """Write `to_nir`'s graph, read it back, and compare it with the network on the (x, lengths) batches of `check`."""
    written, layers, model_reset = convert(network, dt, metadata, graph_dt)
    content = io.BytesIO()
    nir.write(content, written)
    with atomic_write(path) as stream:
        stream.write(content.getbuffer())
    device = next(network.parameters()).device
    graph = read_nir(path, reset="zero").to(device)
    samples, agreeing, largest = 0, 0, 0.0
    overlaps = torch.zeros(len(layers), 2, dtype=torch.float64)
    was_training = network.training
    try:
        network.eval()
        for x, lengths in check:
            own = None if lengths is None else lengths.to(device)
            expected, scores, overlap = _compare(network, graph, layers, x.to(device), own)
            samples += len(scores)
            agreeing += int((scores.argmax(1) == expected.argmax(1)).sum())
            largest = max(largest, float((scores - expected).abs().max()))
            overlaps += overlap
    finally:
        network.train(was_training)
    return Export(
        path=Path(path),
        dt=dt,
        graph_dt=graph_dt,
        model_reset=model_reset,
        graph_reset="none" if network.architecture.neuron in ("integer", "pit") else "zero",
        samples=samples,
        agreement=agreeing / samples if samples else None,
        largest_difference=largest if samples else None,
        spike_agreement=tuple(both / either if either else 1.0 for both, either in overlaps.tolist() if samples),
    )


@torch.no_grad()
def _compare(
    network: Network, graph: Graph, layers: list[Spikes], x: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the network's scores, the graph's, and for each layer the spikes of both and of either."""
    if graph.steps is not None:
        x, lengths = x.expand(graph.steps, *x.shape[1:]), None
    output, traces = graph.trace(x, [name for layer in layers for name in layer.nodes])
    activity = network.run(x, lengths)
    own = torch.arange(len(x), device=x.device)[:, None].expand(x.shape[:2]) < (len(x) if lengths is None else lengths)
    overlap = []
    for layer, spikes in zip(layers, activity.spikes, strict=True):
        ours = spikes[own] if layer.size is None else (spikes[own] / layer.size.to(spikes)).round()
        theirs = torch.stack([traces[name][own] for name in layer.nodes]).sum(0)
        overlap.append([float(pick(ours, theirs).sum()) for pick in (torch.minimum, torch.maximum)])
    return activity.logits, time_mean(output, lengths), torch.tensor(overlap, dtype=torch.float64)
