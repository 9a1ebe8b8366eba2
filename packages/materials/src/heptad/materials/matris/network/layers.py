"""Separable attention and refinement, on the atom graph and on the line graph. Matrices multiply from the right."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ..architecture import Architecture
from .wiring import Geometry

# torch's defaults in float32, held fixed so that float64 computes the same function.
EPSILON = {"rms": 2.0**-23, "layer": 1e-5}


def matrix(*shape: int, fan_in: int | None = None) -> nn.Parameter:
    """Return weights drawn as torch draws those of a linear layer."""
    bound = (fan_in or shape[-2]) ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class GatedMLP(nn.Module):
    """G of several inputs. The core takes the first D columns of `first` and `affine`, and the gate the others."""

    def __init__(self, inputs: Sequence[int], design: Architecture) -> None:
        super().__init__()
        width, fan_in = design.width, sum(inputs)
        self.first = nn.ParameterList([matrix(size, 2 * width, fan_in=fan_in) for size in inputs])
        self.second = matrix(2, width, width)
        rows = [matrix(2 * width, fan_in=fan_in), matrix(2 * width, fan_in=width), torch.ones(2 * width)]
        self.affine = nn.Parameter(torch.stack(rows + [torch.zeros(2 * width)] * (design.norm == "layer")).detach())
        self.epsilon = EPSILON[design.norm]

    def forward(self, inputs: Sequence[Tensor], picks: Tensor, geometry: Geometry) -> Tensor:
        first = list(self.first.parameters(recurse=False))
        out: Tensor = geometry.operations.gated(inputs, first, self.second, self.affine, picks, self.epsilon)
        return out


def _both_ways(directed: Tensor) -> Tensor:
    """Return the mean over each bond's two directions."""
    forth, back = directed.chunk(2) if len(directed) else (directed, directed)
    return torch.lerp(forth, back, 0.5)


class Attention(nn.Module):
    """m = G([v_i, v_j, e]);  v ← λ_v ⊙ v + G([v, Σ α^t ⊙ m, Σ α^s ⊙ m]);  e ← λ_e ⊙ e + m.

    α^t and α^s are softmaxes, channel by channel, of the two halves of e · `logits`.
    """

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        width, self.smooth = design.width, design.smooth
        self.message = GatedMLP([width] * 3, design)
        self.update = GatedMLP([width, 2 * width], design)
        self.logits = matrix(width, 2 * width)
        self.node_carry, self.edge_carry = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def on_atoms(self, atoms: Tensor, bonds: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        wiring, attend = geometry.wiring, geometry.operations.attend
        m = self.message([atoms, atoms, bonds], wiring.edge_picks, geometry)
        pooled = attend(bonds @ self.logits, m, geometry.bond_weights, wiring.edges, len(atoms), self.smooth)
        update = self.update([atoms, pooled], wiring.atom_picks, geometry)
        return update.addcmul(self.node_carry, atoms), _both_ways(m).addcmul(self.edge_carry, bonds)

    def on_lines(self, bonds: Tensor, angles: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        wiring, attend = geometry.wiring, geometry.operations.attend
        short = bonds.index_select(0, wiring.graph.short)
        m = self.message([short, short, angles], wiring.angle_picks, geometry)
        pooled = attend(angles @ self.logits, m, geometry.angle_weights, wiring.angles, len(short) + 1, self.smooth)
        update = self.update([bonds, pooled], wiring.bond_picks, geometry)
        return update.addcmul(self.node_carry, bonds), m.addcmul(self.edge_carry, angles)


class Refinement(nn.Module):
    """m = G([v_i, v_j, e]);  v ← λ_v ⊙ v + FFN(Σ w ⊙ m);  e ← λ_e ⊙ e + FFN(m), with w a learnable envelope.

    On the line graph the centre atom is a fourth input. `edges` says whether anything will read the new e.
    """

    def __init__(self, design: Architecture, inputs: int) -> None:
        super().__init__()
        width, self.enveloped = design.width, design.enveloped_bonds
        self.message = GatedMLP([width] * inputs, design)
        self.envelope = matrix(design.radial_terms, width)
        self.node_in, self.node_out, self.edge_in, self.edge_out = (matrix(width, width) for _ in range(4))
        self.node_carry, self.edge_carry = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def on_atoms(self, atoms: Tensor, bonds: Tensor, geometry: Geometry, edges: bool) -> tuple[Tensor, Tensor]:
        wiring, w = geometry.wiring, geometry.bond_basis @ self.envelope
        m = self.message([atoms, atoms, bonds], wiring.edge_picks, geometry)
        summed = geometry.operations.collect(m, w, wiring.edges, 2, len(atoms))
        atoms = torch.addmm(self.node_carry * atoms, silu(summed @ self.node_in), self.node_out)
        if edges:
            hidden = silu((m * w.repeat(2, 1) if self.enveloped else m) @ self.edge_in)
            bonds = torch.addmm(self.edge_carry * bonds, _both_ways(hidden), self.edge_out)
        return atoms, bonds

    def on_lines(
        self, atoms: Tensor, bonds: Tensor, angles: Tensor, geometry: Geometry, edges: bool
    ) -> tuple[Tensor, Tensor]:
        wiring, w = geometry.wiring, geometry.short_basis @ self.envelope
        short = bonds.index_select(0, wiring.graph.short)
        m = self.message([short, short, angles, atoms], wiring.centred_picks, geometry)
        # The target's factor of the envelope is the same throughout its sum.
        summed = w * geometry.operations.collect(m, w, wiring.angles, 1, len(short))
        bonds = (self.node_carry * bonds).index_add_(0, wiring.graph.short, silu(summed @ self.node_in) @ self.node_out)
        if edges:
            angles = torch.addmm(self.edge_carry * angles, silu(m @ self.edge_in), self.edge_out)
        return bonds, angles


class Block(nn.Module):
    """Line attention, atom attention, line refinement, atom refinement. The line layers run without angles too."""

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        self.line_attention, self.atom_attention = Attention(design), Attention(design)
        self.line_refinement, self.atom_refinement = Refinement(design, 4), Refinement(design, 3)

    def forward(
        self, atoms: Tensor, bonds: Tensor, angles: Tensor, geometry: Geometry, more_bonds: bool, more_angles: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        bonds, angles = self.line_attention.on_lines(bonds, angles, geometry)
        atoms, bonds = self.atom_attention.on_atoms(atoms, bonds, geometry)
        bonds, angles = self.line_refinement.on_lines(atoms, bonds, angles, geometry, more_angles)
        atoms, bonds = self.atom_refinement.on_atoms(atoms, bonds, geometry, more_bonds)
        return atoms, bonds, angles
