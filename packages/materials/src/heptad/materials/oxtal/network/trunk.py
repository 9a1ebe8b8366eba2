"""The Pairformer: features s of each atom and z of each pair, from the molecules' graphs and reference conformers."""

import torch
from torch import Tensor, nn

from ..design import Design
from ..species import ATOM_SIZES, PAIR_SIZES, PUBLISHED_ATOM, PUBLISHED_PAIR
from .inputs import Inputs

MOST_INDEX, MOST_COPY, BASES = 32, 2, 16


def linear(inputs: int, outputs: int, *, zero: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    if zero:
        nn.init.zeros_(layer.weight)
    return layer


class Maps(nn.Module):
    """Several linear maps of one input, joined. As separate matrices they are far cheaper for SOAP."""

    def __init__(self, inputs: int, outputs: int, count: int, *, zero: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(count, outputs, inputs).uniform_(-1, 1) * (not zero) * inputs**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.flatten(0, 1))


class Table(nn.Module):
    """The sum of an embedding for each of several whole-numbered features."""

    offsets: Tensor

    def __init__(self, sizes: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.rows = nn.EmbeddingBag(sum(sizes), width, mode="sum")
        nn.init.normal_(self.rows.weight, std=len(sizes) ** -0.5)
        self.register_buffer("offsets", torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        chosen = features[..., : len(self.offsets)] + self.offsets
        rows: Tensor = self.rows(chosen.reshape(-1, len(self.offsets)))
        return rows.view(*features.shape[:-1], -1)


class Transition(nn.Module):
    """SwiGLU."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.widen, self.narrow = Maps(width, width, 2 * factor), linear(factor * width, width, zero=True)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.widen(x).chunk(2, -1)
        result: Tensor = self.narrow(nn.functional.silu(gate) * value)
        return result


class TriangleMultiplication(nn.Module):
    """gate ⊙ W Norm(Σ_k a_ik ⊙ b_jk). On the transposed z it is the incoming update."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.after = nn.LayerNorm(width), nn.LayerNorm(width)
        self.sides, self.gate, self.out = Maps(width, width, 4), linear(width, width), linear(width, width, zero=True)

    def forward(self, z: Tensor) -> Tensor:
        z = self.norm(z)
        # With the channels first, the sum is one batched product.
        sides = (self.sides.weight.flatten(0, 1) @ z.flatten(0, 1).T).view(-1, *z.shape[:2])
        a, b = nn.functional.glu(sides, 0).chunk(2)
        result: Tensor = self.gate(z).sigmoid() * self.out(self.after((a @ b.mT).permute(1, 2, 0)))
        return result


class Attention(nn.Module):
    """Gated attention along the last axis but one, with a bias of (heads, queries, keys)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.maps, self.out = heads, Maps(width, width, 4), linear(width, width, zero=True)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v, gate = self.maps(x).view(*x.shape[:-1], 4, self.heads, -1).movedim(-3, 0).transpose(-2, -3)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, bias) * gate.sigmoid()
        result: Tensor = self.out(mixed.transpose(-2, -3).flatten(-2))
        return result


class TriangleAttention(nn.Module):
    """Attention along each row of z, biased by the third side. On the transposed z it runs along the columns."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.bias, self.attention = nn.LayerNorm(width), linear(width, heads), Attention(width, heads)

    def forward(self, z: Tensor) -> Tensor:
        z = self.norm(z)
        result: Tensor = self.attention(z, self.bias(z).permute(2, 0, 1))
        return result


class Pairformer(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        updates: list[nn.Module] = [TriangleMultiplication(design.pair) for _ in range(2)]
        updates += [
            TriangleAttention(design.pair, design.triangle_heads) for _ in range(2 * bool(design.triangle_heads))
        ]
        self.triangles, self.dropout, factor = nn.ModuleList(updates), design.dropout, 2 if design.copies else 4
        self.pair = nn.Sequential(nn.LayerNorm(design.pair), Transition(design.pair, factor))
        self.bias = nn.Sequential(nn.LayerNorm(design.pair), linear(design.pair, design.single_heads))
        self.norm, self.attention = nn.LayerNorm(design.single), Attention(design.single, design.single_heads)
        self.single = nn.Sequential(nn.LayerNorm(design.single), Transition(design.single, factor))

    def forward(self, s: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        for number, triangle in enumerate(self.triangles):
            change = triangle(z.transpose(0, 1) if number % 2 else z)
            if self.training and self.dropout:  # One mask serves all rows.
                change = change * nn.functional.dropout(torch.ones_like(change[:1]), self.dropout)
            z = z + (change.transpose(0, 1) if number % 2 else change)
        z = z + self.pair(z)
        s = s + self.attention(self.norm(s), self.bias(z).permute(2, 0, 1))
        return s + self.single(s), z


class Trunk(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.atoms = Table(ATOM_SIZES if design.chemistry else ATOM_SIZES[:PUBLISHED_ATOM], design.single)
        bonds = PAIR_SIZES if design.chemistry else PAIR_SIZES[:PUBLISHED_PAIR]
        self.pairs = Table((2, 2 * MOST_COPY + 2, 2 * MOST_INDEX + 2, *bonds), design.pair)
        self.position, self.offset = linear(3, design.single), linear(5 + BASES * design.chemistry, design.pair)
        # The reference is turned at random, so its directions are noise until the network finds a use for them.
        nn.init.zeros_(self.position.weight)
        nn.init.zeros_(self.offset.weight[:, :3])
        self.ends = linear(design.single, 2 * design.pair)
        self.blocks = nn.ModuleList(Pairformer(design) for _ in range(design.trunk_blocks))
        widths = (design.single, design.pair) if design.recycles else ()
        self.again = nn.ModuleList(nn.Sequential(nn.LayerNorm(w), linear(w, w, zero=True)) for w in widths)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return s as (T, single) and z as (T, T, pair). Only the last pass has a gradient."""
        first = self._embedded(inputs)
        s, z = (torch.zeros_like(part) for part in first)
        for left in range(self.design.recycles, -1, -1):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not left):
                s, z = (first[0] + self.again[0](s), first[1] + self.again[1](z)) if self.again else first
                for block in self.blocks:
                    s, z = block(s, z)
        return s, z

    def _embedded(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        molecule, species, copy, index = inputs.labels[:, :, None] - inputs.labels[:, None]
        together, alike = molecule == 0, species == 0
        # Two copies stand for any two, so their order must mean nothing.
        copy = copy.abs() if self.design.copies else copy.clamp(-MOST_COPY, MOST_COPY)
        relations = (
            together,
            torch.where(alike, copy + MOST_COPY, 2 * MOST_COPY + 1),
            torch.where(together, index.clamp(-MOST_INDEX, MOST_INDEX) + MOST_INDEX, 2 * MOST_INDEX + 1),
        )
        offsets = inputs.reference[:, None] - inputs.reference
        squares = offsets.square().sum(-1, keepdim=True)
        shape = [offsets / 5, 1 / (1 + squares), torch.ones_like(squares)]
        if self.design.chemistry:
            centres = torch.linspace(0.7, 2.5, BASES, device=squares.device)
            shape.append((-(((squares.sqrt().log1p() - centres) / 0.15) ** 2)).clamp(min=-30).exp())
        s = self.atoms(inputs.atoms) + self.position(inputs.reference / 5)
        left, right = self.ends(s).chunk(2, -1)
        z = self.pairs(torch.cat([torch.stack(relations, -1), inputs.pairs], -1)) + left[:, None] + right
        return s, z + self.offset(torch.cat(shape, -1) * together[..., None])
