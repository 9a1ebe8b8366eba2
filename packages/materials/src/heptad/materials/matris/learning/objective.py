"""The supervised loss and its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from ase.units import GPa
from torch import Tensor

from ..graphs import Graph
from ..network.whole import Network, forces_from, per_structure, stress_from
from ..network.wiring import Wiring

# The largest change of a bond's vector between the two passes of a difference, in Å.
NUDGE = 4e-3


class Weights(NamedTuple):
    """Of the errors in eV/atom, eV/Å, GPa and μ_B."""

    energy: float = 5.0
    forces: float = 5.0
    stress: float = 0.1
    magmoms: float = 0.1


@dataclass(frozen=True)
class Term:
    """Labels [rows, components], and each row's factor in the loss, which is 0 where there is no label."""

    labels: Tensor
    factors: Tensor


def terms_of(
    labels: Sequence[Mapping[str, Any]], sizes: Sequence[int], weights: Weights, like: Tensor
) -> dict[str, Term]:
    """Return a batch's terms. Errors are averaged within a structure first. Energies come less their references."""
    terms, counts = {}, np.asarray(sizes)
    shapes = {"energy": (1, 1 / counts), "forces": (3, 1 / counts), "stress": (6, 1 / GPa), "magmoms": (1, 1 / counts)}
    for name, weight in weights._asdict().items():
        known = np.array([name in own for own in labels])
        if weight and known.any():
            (width, factor), rows = shapes[name], counts if name in ("forces", "magmoms") else np.ones_like(counts)
            parts = [
                np.reshape(own[name], (size, width)) if name in own else np.zeros((size, width))
                for own, size in zip(labels, rows, strict=True)
            ]
            values = np.concatenate(parts)
            arrays = np.abs(values) if name == "magmoms" else values, np.repeat(known * factor * weight, rows)
            terms[name] = Term(*(torch.from_numpy(x).to(like) for x in (arrays[0], arrays[1] / len(labels))))
    return terms


def loss_of(graph: Graph, terms: Mapping[str, Term], energies: Tensor, slopes: Tensor, moments: Tensor) -> Tensor:
    """Return the weighted sum of the mean absolute errors, with the length of its error for a force."""
    loss = energies.sum() * 0
    for name, term in terms.items():
        if name == "forces":
            errors = (forces_from(graph, slopes) - term.labels).norm(dim=1)
        elif name == "stress":
            errors = (stress_from(graph, slopes) - term.labels).abs().mean(1)
        else:
            errors = ((per_structure(graph, energies) if name == "energy" else moments) - term.labels[:, 0]).abs()
        loss = loss + errors @ term.factors
    return loss


def exact_gradient(network: Network, graph: Graph, terms: Mapping[str, Term]) -> float:
    """Leave the loss's gradient in `.grad` by differentiating twice, which the compiled kernels cannot."""
    vectors = graph.vectors.clone().requires_grad_()
    energies, moments = network(Wiring(graph), vectors, "magmoms" in terms)
    (slopes,) = torch.autograd.grad(energies.sum(), vectors, create_graph=True)
    loss = loss_of(graph, terms, energies, slopes, moments)
    torch.autograd.backward(loss)
    return loss.item()


def nudged_gradient(network: Network, graph: Graph, terms: Mapping[str, Term], sign: float) -> float:
    """Leave the loss's gradient in `.grad`, from first derivatives alone.

    With g = ∂E/∂x for the bonds' vectors x, and v = ∂L/∂g, the part of ∂L/∂θ that passes through g is ∂/∂θ of v·g,
    a derivative of E along v: (∂E/∂θ(x + hv) − ∂E/∂θ(x)) / h. The rest of the loss rides on the second pass. The
    error is of first order in h, and averages out over updates whose `sign` of h is random.
    """
    parameters = [p for p in network.parameters() if p.requires_grad]
    wiring, vectors, magnetic = Wiring(graph), graph.vectors.clone().requires_grad_(), "magmoms" in terms
    energies, moments = network(wiring, vectors, magnetic)
    slopes, *before = torch.autograd.grad(energies.sum(), [vectors, *parameters], allow_unused=True)
    leaves = [x.detach().requires_grad_() for x in (energies, slopes, moments if magnetic else energies)]
    loss = loss_of(graph, terms, *leaves)
    by_energy, v, by_moment = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)
    # Where forces pull little or not at all, h stays finite and the other terms come out whole.
    pull = max(v.norm(dim=1).max().item() if len(v) else 0.0, 1e-9)
    h = sign * NUDGE / pull
    energies, moments = network(wiring, graph.vectors + h * v, magnetic)
    ridden = energies @ (1 / h + by_energy) + (moments @ by_moment if magnetic else 0)
    after = torch.autograd.grad(ridden, parameters, allow_unused=True)
    for p, late, early in zip(parameters, after, before, strict=True):
        p.grad = late if early is None else torch.sub(late, early, alpha=1 / h)
    return loss.item()
