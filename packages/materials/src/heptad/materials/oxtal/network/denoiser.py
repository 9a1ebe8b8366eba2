"""The diffusion transformer over atoms, with its preconditioning."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..design import Design
from .inputs import Inputs
from .kernels import SOFT
from .messages import Pairs, messages
from .rigid import best_turns
from .trunk import Maps, Transition, Trunk, linear

FOURIER, BINS = 32, 64
# The atom encoder and decoder attend within the list of atoms: each run of 32 sees the 128 around it.
QUERIES, KEYS = 32, 128
GUIDES = 4


@dataclass(frozen=True)
class Context:
    """What the trunk gives: it serves every draw and every step."""

    inputs: Inputs
    single: Tensor  # (N, single)
    z: Tensor  # (T, T, pair)
    biases: list[Tensor]  # for each block (heads, N, N)
    tables: list[Tensor]  # for each block (T², 3, C)
    rests: Tensor
    members: Tensor  # (molecules, N), each row summing to 1


@dataclass
class Geometry:
    """The present guess at the coordinates, and vector features that turn with it, as (B, N, 3, C)."""

    y: Tensor
    vectors: Tensor
    pairs: Pairs
    step: Tensor  # c_out, (B, 1, 1)


class Block(nn.Module):
    """Attention with a pair bias, and a transition. The noise level scales and shifts each norm, and gates each output.

    With geometry, attention also prefers near atoms and carries vectors, messages follow it, and the atoms move.
    """

    def __init__(self, width: int, heads: int, condition: int, channels: int) -> None:
        super().__init__()
        self.heads, self.modulation = heads, Maps(condition, width, 6, zero=True)
        self.maps, self.out = Maps(width, width, 4), linear(width + 2 * channels, width, zero=True)
        self.transition = Transition(width, 2)
        if channels:
            self.reach = nn.Parameter(torch.linspace(-7.0, -3.0, heads))
            self.ends = linear(width, 2 * channels)
            self.sent, self.mixed = linear(channels, 3 * channels), linear(2 * channels, 3 * channels)
            self.moves = nn.Linear(width, 2 * channels)
            nn.init.zeros_(self.moves.weight)
            nn.init.zeros_(self.moves.bias)

    def forward(self, a: Tensor, condition: Tensor, bias: Tensor, table: Tensor, state: Geometry | None) -> Tensor:
        scale, shift, gate, second_scale, second_shift, second_gate = self.modulation(condition).chunk(6, -1)
        width = a.shape[-1]
        n = torch.addcmul(shift, nn.functional.layer_norm(a, [width]), 1 + scale)
        parts = self.maps(n).chunk(4, -1)
        q, k, v = (self._by_head(part) for part in parts[:3])
        if state is None:
            seen = nn.functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
            seen = seen * parts[3].sigmoid()
        else:
            attended, felt, vectors = self._in_space(q, k, v, bias, self.ends(n), table, state)
            seen = torch.cat([attended * parts[3].sigmoid(), felt], -1)
        a = torch.addcmul(a, self.out(seen), 1 + gate)
        n = torch.addcmul(second_shift, nn.functional.layer_norm(a, [width]), 1 + second_scale)
        a = torch.addcmul(a, self.transition(n), 1 + second_gate)
        if state is not None:
            kept, pulls = self.moves(nn.functional.layer_norm(a, [width]))[:, :, None].chunk(2, -1)
            state.vectors = torch.addcmul(state.vectors, vectors, 1 + kept)
            state.y = torch.addcmul(state.y, (state.vectors * pulls).sum(-1), state.step, value=0.2)
        return a

    def _by_head(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)

    def _in_space(
        self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, ends: Tensor, table: Tensor, state: Geometry
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return what attention gathers, what the messages say that no rotation changes, and new vectors."""
        unit = state.vectors * (state.vectors.square().mean((2, 3), keepdim=True) + 0.1).rsqrt()
        own, other, carried = self.sent(unit).chunk(3, -1)
        own, other = (torch.cat(pair, 2) for pair in zip(ends[:, :, None].chunk(2, -1), (own, other), strict=True))
        felt, pushes = messages(state.y, own, other, table, state.pairs).split_with_sizes([1, 3], 2)
        # −γ|y_i − y_j|² is a product of four more numbers on each side, up to a term that softmax ignores.
        y = (state.y - state.y.mean(1, keepdim=True))[:, None].expand(-1, self.heads, -1, -1)
        near = self.reach.exp()[:, None, None] * torch.cat([2 * y, -y.square().sum(-1, keepdim=True)], -1)
        q, k = torch.cat([q / math.sqrt(q.shape[-1]), y, torch.ones_like(y[..., :1])], -1), torch.cat([k, near], -1)
        carried = carried.unflatten(3, (self.heads, -1)).permute(0, 3, 1, 2, 4).flatten(3)
        gathered = (q @ k.mT + bias).softmax(-1) @ torch.cat([v, carried], -1)
        attended, carried = gathered.transpose(1, 2).split_with_sizes([v.shape[-1], carried.shape[-1]], -1)
        carried = torch.unflatten(carried, 3, (3, -1)).transpose(2, 3).flatten(3)
        left, right, vectors = self.mixed(torch.cat([pushes, carried], -1)).chunk(3, -1)
        products = ((left + unit) * right).sum(2)
        return attended.flatten(2), torch.cat([felt[:, :, 0], products / (1 + products.abs()).sqrt()], -1), vectors


class Network(nn.Module):
    """The trunk, and D(x, σ) = c_skip x + c_out F(c_in x, ¼ ln(σ/σ_d))."""

    frequencies: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, self.trunk = design, Trunk(design)
        atoms = [(design.atom_width, design.atom_heads)] * design.atom_blocks
        self.shapes = [*atoms, *[(design.width, design.heads)] * design.blocks, *atoms]
        self.blocks = nn.ModuleList(Block(w, heads, design.single, design.geometry) for w, heads in self.shapes)
        self.single_norm, self.pair_norm = nn.LayerNorm(design.single), nn.LayerNorm(design.pair)
        self.pair_transition = Transition(design.pair, 2)
        self.biases = linear(design.pair, sum(heads for _, heads in self.shapes))
        self.distogram = linear(design.pair, BINS, zero=True)
        self.register_buffer("frequencies", torch.logspace(-0.3, 1.2, FOURIER // 2), persistent=False)
        self.level, self.condition = nn.Linear(FOURIER + 1, design.single), Transition(design.single, 2)
        self.atoms, self.position = (
            linear(design.single, design.atom_width),
            linear(3, design.atom_width, zero=bool(design.geometry)),
        )
        self.up, self.down = linear(design.atom_width, design.width), linear(design.width, design.atom_width)
        self.head = nn.Sequential(nn.LayerNorm(design.atom_width), linear(design.atom_width, 3, zero=True))
        if design.geometry:
            self.tables = nn.ModuleList(nn.Linear(design.pair, 3 * design.geometry) for _ in self.shapes)
            self.guides, self.lengths = linear(GUIDES, design.geometry), linear(GUIDES, design.atom_width)
            self.first_moves = nn.Linear(design.single, GUIDES)
            nn.init.zeros_(self.first_moves.weight)
            nn.init.zeros_(self.first_moves.bias)

    def context(self, inputs: Inputs) -> Context:
        """Run the trunk."""
        (s, z), design, count = self.trunk(inputs), self.design, len(inputs.tokens)
        rows = self.pair_norm(z).flatten(0, 1)
        rows = rows + self.pair_transition(rows)
        every = self.biases.weight @ rows.T
        every = every.gather(1, inputs.kinds.view(1, -1).expand(len(every), -1)).view(-1, count, count)
        biases = list(every.split_with_sizes([heads for _, heads in self.shapes]))
        if not design.geometry:
            places = torch.arange(count, device=z.device)
            outside = (places - (places // QUERIES * QUERIES + (QUERIES - 1) / 2)[:, None]).abs() > KEYS / 2
            for number in (*range(design.atom_blocks), *range(-design.atom_blocks, 0)):
                biases[number] = biases[number].masked_fill(outside, -torch.inf)
        tables = (
            [table(rows).view(len(rows), 3, -1) for table in self.tables] if design.geometry else [rows] * len(biases)
        )
        apart = ((inputs.reference[:, None] - inputs.reference).square().sum(-1) + SOFT).sqrt()
        rests = torch.where(inputs.labels[0, :, None] == inputs.labels[0], apart, inputs.radii[:, None] + inputs.radii)
        members = nn.functional.one_hot(inputs.molecules).T.to(z)
        single = self.single_norm(s)[inputs.tokens]
        return Context(inputs, single, z, biases, tables, rests.flatten(), members / members.sum(1, keepdim=True))

    def forward(self, x: Tensor, sigma: Tensor, context: Context) -> Tensor:
        """Denoise (B, N, 3), at a level for each draw."""
        design, spread, sigma = self.design, self.design.spread(x.shape[1]), sigma[:, None, None]
        c_in = (sigma**2 + spread**2).rsqrt()
        c_skip, c_out = (spread * c_in) ** 2, sigma * spread * c_in
        angles = (sigma / spread).log() / 4 * self.frequencies
        size = torch.full_like(sigma, math.log(x.shape[1] / 128) / 2)
        condition = self.level(torch.cat([angles.sin(), angles.cos(), size], -1))
        # With geometry, one modulation serves all atoms of a draw.
        condition = condition if design.geometry else condition + context.single
        condition = nn.functional.layer_norm(condition + self.condition(condition), [design.single])
        a, y, state = self.atoms(context.single) + self.position(c_in * x), c_skip * x, None
        if design.geometry:
            guides = self._guides(y, context)
            y = y + (guides * (c_out / (c_out + 1) * self.first_moves(condition))[:, :, None]).sum(-1)
            guides = guides * (guides.square().sum(2, keepdim=True) + 9 * c_out[..., None] ** 2).rsqrt() * 3
            a = a + self.lengths(guides.square().sum(2).add(0.01).sqrt())
            pairs = Pairs(context.inputs.kinds, context.inputs.molecules, context.rests, 0.1 + c_out.flatten())
            state = Geometry(y, self.guides(guides), pairs, c_out)
        skip = a
        for number, block in enumerate(self.blocks):
            if number == design.atom_blocks:
                skip, a = a, self.up(a)
            a = block(a, condition, context.biases[number], context.tables[number], state)
            if number == design.atom_blocks + design.blocks - 1:
                a = skip + self.down(a)
        denoised: Tensor = (y if state is None else state.y) + c_out * self.head(a)
        return denoised

    @staticmethod
    @torch.no_grad()
    def _guides(y: Tensor, context: Context) -> Tensor:
        """Return four vectors for each atom, as (B, N, 3, 4).

        They lead to the atom's place in the reference, turned onto its molecule; to its molecule's centre; from the
        cluster's centre to the molecule's; and from the origin to the cluster's centre.
        """
        reference, molecules = context.inputs.reference[context.inputs.tokens], context.inputs.molecules
        centres, middle = (context.members @ y)[:, molecules], y.mean(1, keepdim=True)
        covariances = context.members @ (reference[:, :, None] * (y - centres)[:, :, None]).flatten(2)
        placed = (reference[:, None] @ best_turns(covariances.view(len(y), -1, 3, 3))[:, molecules])[:, :, 0]
        return torch.stack([centres + placed - y, centres - y, centres - middle, middle.expand_as(y)], -1)
