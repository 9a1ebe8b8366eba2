"""The whole network, and the forces and stress that follow from its energy."""

from importlib import import_module
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch.utils.checkpoint import checkpoint

from ..architecture import ELEMENTS, Architecture
from ..graphs import Graph
from .bases import AngleBasis, RadialBasis
from .layers import EPSILON, Block, matrix
from .wiring import Geometry, Wiring

# What a block keeps for the backward pass, per channel of an edge or angle. Above the limit, blocks are run twice.
BYTES_PER_CHANNEL, MOST_KEPT_BYTES = 64, 4 << 30


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Network(nn.Module):
    """Atomic energies in eV, without the elements' references, and magnetic moments in μ_B."""

    scale: Tensor

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.compiled = True
        self.elements = nn.Parameter(torch.randn(ELEMENTS, width))
        self.atom_in = matrix(width, width)
        self.bond_basis = RadialBasis(design.radial_terms, design.cutoff, design.envelope_power)
        self.short_basis = RadialBasis(design.radial_terms, design.angle_cutoff, design.envelope_power)
        self.bond_in, self.bond_mid = matrix(design.radial_terms, width), matrix(width, width)
        self.bond_norm, self.bond_out = nn.LayerNorm(width), matrix(width, width)
        self.angle_basis = AngleBasis(design.angle_terms, design.angle_basis)
        self.angle_in, self.angle_out = matrix(design.angle_terms, width), matrix(width, width)
        self.blocks = nn.ModuleList(Block(design) for _ in range(design.blocks))
        self.norm = (nn.RMSNorm if design.norm == "rms" else nn.LayerNorm)(width, eps=EPSILON[design.norm])
        self.energy_head, self.moment_head = _mlp(width, *design.head, 1), _mlp(width, 2 * width, 1)
        self.register_buffer("scale", torch.ones(()))

    @property
    def fused(self) -> bool:
        """Whether the compiled kernels serve this network where it now is."""
        suits = self.scale.is_cpu and self.scale.dtype == torch.float32 and self.design.width % 8 == 0
        return self.compiled and suits

    def forward(self, wiring: Wiring, vectors: Tensor, moments: bool = False) -> tuple[Tensor, Tensor | None]:
        """Return each atom's energy and, if asked, its moment, with the bonds at `vectors` [B, 3]."""
        atoms = self.norm(self.features(wiring, vectors)[0])
        return self.energy_head(atoms)[:, 0] * self.scale, self.moment_head(atoms)[:, 0].abs() if moments else None

    def features(self, wiring: Wiring, vectors: Tensor, hints: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the atoms' last features. With `hints` [B, D], added to the bonds' first, so are the bonds'."""
        graph, design = wiring.graph, self.design
        lengths = vectors.norm(dim=1)
        short = lengths.index_select(0, graph.short)
        (bond_basis, bond_u), (short_basis, short_u) = self.bond_basis(lengths), self.short_basis(short)
        directions = vectors.index_select(0, graph.short) / short[:, None]
        # Rows are x, y, z and u: torch is slow along a short last axis.
        arms = torch.cat([torch.stack([directions.T, -directions.T], 2).flatten(1), short_u.repeat_interleave(2)[None]])
        x, y, z, angle_u = (arms.index_select(1, graph.arms[:, 0]) * arms.index_select(1, graph.arms[:, 1])).unbind()
        weights = (bond_u, angle_u) if design.smooth else (torch.ones_like(bond_u), torch.ones_like(angle_u))
        operations = import_module(".fused" if self.fused else ".plain", __package__)
        geometry = Geometry(wiring, operations, bond_basis, short_basis, *weights)

        atoms = silu(self.elements.index_select(0, graph.numbers - 1) @ self.atom_in)
        bonds = silu(self.bond_norm(bond_basis @ (self.bond_in @ self.bond_mid)) @ self.bond_out)
        bonds = bonds if hints is None else bonds + hints
        angles = silu(self.angle_basis(x + y + z) @ (self.angle_in @ self.angle_out))
        twice = graph.rows * design.width * design.blocks * BYTES_PER_CHANNEL > MOST_KEPT_BYTES
        for number, block in enumerate(self.blocks, 1):
            more = number < design.blocks
            inputs = atoms, bonds, angles, geometry, more or hints is not None, more
            atoms, bonds, angles = checkpoint(block, *inputs, use_reentrant=False) if twice and more else block(*inputs)
        return atoms, bonds


def per_structure(graph: Graph, values: Tensor) -> Tensor:
    """Sum values of atoms."""
    return values.new_zeros(len(graph.volumes), *values.shape[1:]).index_add(0, graph.owner, values)


def forces_from(graph: Graph, slopes: Tensor) -> Tensor:
    """F = −∂E/∂x [N, 3], from `slopes` [B, 3], the derivative of E by each bond's vector."""
    zero = slopes.new_zeros(len(graph.numbers), 3)
    return zero.index_add(0, graph.ends[:, 0], slopes) - zero.index_add(0, graph.ends[:, 1], slopes)


def stress_from(graph: Graph, slopes: Tensor) -> Tensor:
    """σ = (1/V) ∂E/∂ε [structures, 6], in eV/Å³ and ASE's order. It means nothing where there is no volume."""
    outer = slopes[:, :, None] * graph.vectors.to(slopes.dtype)[:, None, :]
    virial = slopes.new_zeros(len(graph.volumes), 3, 3).index_add(0, graph.owner[graph.ends[:, 0]], outer)
    voigt = (virial + virial.mT).flatten(1)[:, [0, 4, 8, 5, 2, 1]] / 2
    return voigt / graph.volumes.where(graph.volumes > 0, 1)[:, None]


def empty_network(design: Architecture) -> Network:
    """Return a network whose weights are about to be replaced, without touching the caller's random numbers."""
    with torch.random.fork_rng([]):
        return Network(design).float()
