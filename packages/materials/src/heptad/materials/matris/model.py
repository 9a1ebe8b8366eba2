"""A potential: a network, with what is needed to use it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols
from numpy.typing import NDArray

from heptad.shared.errors import ComputationError, InputError

from ..frames import place_of
from .contacts import Distances
from .graphs import Graph, build_graph, join
from .network.whole import BYTES_PER_CHANNEL, Network, forces_from, stress_from
from .network.wiring import Wiring

# Edges and angles times the width, in one batch: a CPU is fastest within its cache, and a GPU when it is full.
BATCH_CHANNELS = {True: 1 << 19, False: 1 << 24}


@dataclass(eq=False)
class Model:
    """A MatRIS potential, from `load_model` or `train`.

    `elements` are the symbols that it was trained on, and `labels` those of energy, forces, stress and magmoms.
    `training` records the run that made it. The other fields are no part of the public interface.
    """

    network: Network
    elements: tuple[str, ...]
    labels: tuple[str, ...]
    references: NDArray[np.float64]  # [ELEMENTS] in eV
    closest: Distances
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def parameters(self) -> int:
        """The number of weights."""
        return sum(p.numel() for p in self.network.parameters())

    def __repr__(self) -> str:
        return f"<MatRIS model of {len(self.elements)} elements, with {self.parameters:,} weights>"


def is_trained(model: Model) -> bool:
    """Whether the model's energy means anything, which after denoising alone it does not."""
    return bool({"energy", "forces", "stress"} & {*model.labels})


def check_elements(model: Model, atoms: Atoms, number: int | None = None) -> None:
    """Refuse a structure with an element that the model never saw."""
    if unknown := [s for z in np.unique(atoms.numbers) if (s := chemical_symbols[z]) not in model.elements]:
        known = ", ".join(model.elements) if len(model.elements) <= 20 else f"{len(model.elements)} others"
        raise InputError(
            f"{place_of(atoms, number)}: the model never saw {', '.join(unknown)}; it was trained on {known}"
        )


def graph_of(model: Model, atoms: Atoms, number: int | None = None) -> Graph:
    """Return the graph of a structure that the model can take."""
    check_elements(model, atoms, number)
    design = model.network.design
    try:
        # The published form jumps at the cutoff, and its authors keep a bond of just that length, as round cells have.
        graph = build_graph(atoms, design.cutoff + 1e-8 * (not design.smooth), design.angle_cutoff)
        _check_memory(graph, model.network)
    except InputError as error:
        raise InputError(f"{place_of(atoms, number)}: {error}") from None
    return graph


def _check_memory(graph: Graph, network: Network) -> None:
    if not network.scale.is_cpu or "SC_PHYS_PAGES" not in getattr(os, "sysconf_names", ()):
        return
    # Past a size, each block keeps only its input, and one at a time is run again.
    need = graph.rows * network.design.width * (BYTES_PER_CHANNEL + 4 * network.design.blocks)
    if need > (have := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"its {graph.rows:,} edges and angles need about {need / 1e9:.0f} GB, and there are {have / 1e9:.0f}; "
            "take fewer atoms or a smaller model, and check that lengths are in Å"
        )


@contextmanager
def within_gpu_memory() -> Iterator[None]:
    """Say what to do when a GPU's memory runs out, which cannot be told beforehand."""
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise InputError("the GPU ran out of memory; take fewer atoms or a smaller model, or --device cpu") from None


def in_batches(graphs: Iterable[Graph], network: Network) -> Iterator[list[Graph]]:
    """Group graphs, in order, into batches of bounded memory."""
    most, rows = BATCH_CHANNELS[network.scale.is_cpu] // network.design.width, 0
    batch: list[Graph] = []
    for graph in graphs:
        size = graph.rows + len(graph.numbers)
        if batch and rows + size > most:
            yield batch
            batch, rows = [], 0
        batch.append(graph)
        rows += size
    if batch:
        yield batch


def compute(model: Model, graphs: Sequence[Graph]) -> list[dict[str, Any]]:
    """Return each structure's results under ASE's names. Sums over atoms and bonds are taken in float64."""
    network, graph = model.network, join(graphs)
    whole_precision = torch.autocast("cuda" if network.scale.is_cuda else "cpu", enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), whole_precision, within_gpu_memory():
        moved = graph.to(network.scale.device, network.scale.dtype)
        vectors = moved.vectors.clone().requires_grad_()
        own, moments = network(Wiring(moved), vectors, "magmoms" in model.labels)
        slopes = torch.autograd.grad(own.sum(), vectors)[0].cpu().double()
    energies = own.detach().cpu().double().numpy() + model.references[graph.numbers.numpy() - 1]
    by_atom = {"energies": energies, "forces": forces_from(graph, slopes).numpy()}
    if moments is not None:
        by_atom["magmoms"] = moments.detach().cpu().double().numpy()
    if not all(np.isfinite(values).all() for values in by_atom.values()):
        raise ComputationError("the model gives numbers that are not finite; its weights are damaged or have diverged")
    stresses, results, start = stress_from(graph, slopes).numpy(), [], 0
    for single, stress in zip(graphs, stresses, strict=True):
        found: dict[str, Any] = {key: values[start : start + len(single.numbers)] for key, values in by_atom.items()}
        found["energy"] = found["free_energy"] = float(found["energies"].sum())
        results.append(found | ({"stress": stress} if single.volumes.item() > 0 else {}))
        start += len(single.numbers)
    return results
