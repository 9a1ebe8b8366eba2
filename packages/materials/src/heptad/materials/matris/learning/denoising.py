"""Pre-training by denoising: displace the atoms, and predict each displacement."""

import numpy as np
import torch
from torch import Tensor, nn

from ..graphs import Graph
from ..network.bases import envelope
from ..network.whole import Network, per_structure
from ..network.wiring import Wiring

NOISE = 0.1  # Å, in each direction


class Denoiser(nn.Module):
    """A head that is dropped afterwards. An atom's displacement is Σ (a number per edge) × (the edge's direction).

    A frame with forces is not at rest, and could not be recovered from its noisy copy alone. So each bond is told the
    frame's forces along it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hint = nn.Linear(1, width, bias=False)
        self.bond, self.atom, self.out = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, network: Network, graph: Graph, forces: Tensor) -> Tensor:
        """Return the displacements [N, 3] in units of the noise. `forces` [N, 3] are zero where they are unknown."""
        wiring, lengths = Wiring(graph), graph.vectors.norm(dim=1)
        directions = graph.vectors / lengths[:, None]
        along = ((forces[graph.ends[:, 1]] - forces[graph.ends[:, 0]]) * directions).sum(1, keepdim=True)
        atoms, bonds = network.features(wiring, graph.vectors, self.hint((along / network.scale).asinh()))
        target, _, bond = wiring.edges.T
        hidden = self.bond(bonds).index_select(0, bond) + self.atom(atoms).index_select(0, target)
        faded = directions * envelope(lengths / network.design.cutoff, network.design.envelope_power)[:, None]
        pulls = self.out(nn.functional.silu(hidden)) * torch.cat([faded, -faded])
        return forces.new_zeros(forces.shape).index_add(0, target, pulls)

    def loss(self, network: Network, graph: Graph, forces: Tensor, noise: Tensor) -> Tensor:
        """Return the mean over structures of the mean length of the error."""
        errors = (self(network, graph, forces) - noise / NOISE).norm(dim=1)
        return (per_structure(graph, errors) / per_structure(graph, torch.ones_like(errors))).mean()


def draw_noise(atoms: int, seed: list[int]) -> np.ndarray:
    """Return displacements [atoms, 3] that sum to zero, since no network can see a shift of the whole."""
    noise = np.random.default_rng(seed).normal(0, NOISE, (atoms, 3))
    return np.asarray(noise - noise.mean(0))
