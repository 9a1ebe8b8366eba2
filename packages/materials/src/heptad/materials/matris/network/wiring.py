"""The indices and envelopes that the layers of one pass share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..graphs import Graph


@dataclass(frozen=True)
class Wiring:
    """Indices of a graph, as the operations take them. "Picks" count rows through a gated MLP's inputs, end to end."""

    graph: Graph

    @cached_property
    def edges(self) -> Tensor:
        """[2B, 3] target, source and bond. Every bond comes in one direction, and then every bond in the other."""
        ends = self.graph.ends
        bond = self._count(len(ends))[:, None]
        return torch.cat([torch.cat([ends, bond], 1), torch.cat([ends.flip(1), bond], 1)])

    @cached_property
    def edge_picks(self) -> Tensor:
        """Into atoms as targets, atoms as sources, and bonds."""
        return self.edges + len(self.graph.numbers) * self._count(3)

    @cached_property
    def atom_picks(self) -> Tensor:
        """Into atoms, and what they pooled."""
        atoms = len(self.graph.numbers)
        return self._count(atoms)[:, None] + atoms * self._count(2)

    @cached_property
    def angles(self) -> Tensor:
        """[A, 3] target and source among the short bonds, and angle."""
        arms = self.graph.arms
        return torch.cat([arms >> 1, self._count(len(arms))[:, None]], 1)

    @cached_property
    def angle_picks(self) -> Tensor:
        """Into short bonds as targets, short bonds as sources, and angles."""
        return self.angles + len(self.graph.short) * self._count(3)

    @cached_property
    def centred_picks(self) -> Tensor:
        """The same, and then into atoms, for the centre."""
        graph = self.graph
        centres = graph.ends.index_select(0, graph.short).view(-1).index_select(0, graph.arms[:, 0])
        return torch.cat([self.angle_picks, centres[:, None] + 2 * len(graph.short) + len(graph.arms)], 1)

    @cached_property
    def bond_picks(self) -> Tensor:
        """Into bonds, and what the short ones pooled. The long ones share a last row, which pooled nothing."""
        bonds, short = len(self.graph.ends), self.graph.short
        slots = short.new_full((bonds,), len(short)).index_copy_(0, short, self._count(len(short)))
        return torch.stack([self._count(bonds), bonds + slots], 1)

    def _count(self, size: int) -> Tensor:
        return torch.arange(size, device=self.graph.ends.device)


@dataclass(frozen=True)
class Geometry:
    """What the layers need of the lengths. `operations` is the module `plain` or `fused`."""

    wiring: Wiring
    operations: Any
    bond_basis: Tensor  # [B, terms] b(r; r_c)
    short_basis: Tensor  # [S, terms] b(r; r_3)
    bond_weights: Tensor  # [B] u(r / r_c), or 1 in the published form
    angle_weights: Tensor  # [A] the product of u(r / r_3) over the two bonds, or 1
