"""The supervised loss and its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from ase.units import GPa
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from ..graphs import Graph
from ..network.whole import Network, forces_from, per_structure, stress_from
from ..network.wiring import Wiring

# The largest change of a bond's vector between the two passes of a difference, in Å.
NUDGE = 2e-3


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
    shapes = {"energy": (1, 1), "forces": (3, 1 / counts), "stress": (6, 1 / GPa), "magmoms": (1, 1 / counts)}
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


class Loss(nn.Module):
    """The weighted sum of the mean absolute errors, with the length of its error for a force.

    A small batch has few energies and stresses, and the signs of their errors would mostly follow the jitter of the
    weights. So those two are rounded off, as in Huber's loss, below twice their running mean error.
    """

    typical: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("typical", torch.zeros(2))
        # For energy and stress, the sum and the number of the errors since `adapt`.
        self.tally = torch.zeros(2, 2, dtype=torch.float64)

    def adapt(self) -> None:
        """Move the running means by the tally. Once for each batch, so that its parts all have the same loss."""
        for which, (total, count) in enumerate(self.tally.tolist()):
            if count:
                typical, now = float(self.typical[which]), total / count
                self.typical[which] = typical + 0.02 * (now - typical) if typical else now
        self.tally.zero_()

    def forward(
        self, graph: Graph, terms: Mapping[str, Term], energies: Tensor, slopes: Tensor, moments: Tensor
    ) -> Tensor:
        loss = energies.sum() * 0
        for name, term in terms.items():
            if name == "forces":
                errors = (forces_from(graph, slopes) - term.labels).norm(dim=1)
            elif name == "magmoms":
                errors = (moments - term.labels[:, 0]).abs()
            else:
                sizes = per_structure(graph, torch.ones_like(energies))[:, None] if name == "energy" else 1
                found = per_structure(graph, energies)[:, None] if name == "energy" else stress_from(graph, slopes)
                errors = self._rounded((found - term.labels) / sizes, term.factors > 0, int(name == "stress"))
            loss = loss + errors @ term.factors
        return loss

    def _rounded(self, errors: Tensor, known: Tensor, which: int) -> Tensor:
        typical = float(self.typical[which])
        # One wild label moves the mean by little.
        sizes = errors.detach()[known].abs().clamp(max=10 * typical or None, min=0)
        self.tally[which] += self.tally.new_tensor([sizes.mean().item(), 1]) * len(sizes)
        return smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=2 * typical).mean(1)


def exact_gradient(network: Network, loss_of: Loss, graph: Graph, terms: Mapping[str, Term]) -> float:
    """Add the loss's gradient to `.grad` by differentiating twice, which the compiled kernels cannot."""
    vectors = graph.vectors.clone().requires_grad_()
    energies, moments = network(Wiring(graph), vectors, "magmoms" in terms)
    (slopes,) = torch.autograd.grad(energies.sum(), vectors, create_graph=True)
    loss = loss_of(graph, terms, energies, slopes, moments)
    torch.autograd.backward(loss)
    return float(loss.item())


def nudged_gradient(network: Network, loss_of: Loss, graph: Graph, terms: Mapping[str, Term], sign: float) -> float:
    """Add the loss's gradient to `.grad`, from first derivatives alone.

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
        change = late if early is None else torch.sub(late, early, alpha=1 / h)
        p.grad = change if p.grad is None else p.grad if change is None else p.grad + change
    return float(loss.item())
