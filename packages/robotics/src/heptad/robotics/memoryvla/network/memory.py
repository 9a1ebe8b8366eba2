"""A bank of past tokens: retrieval, fusion, writing and consolidation."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from heptad.shared.errors import InputError

from .consolidation import closest_pair, merged, plan
from .layers import TimeEncoding, feed_forward

# A whole episode is retrieved in blocks of this many frames, so that time and memory are linear in its length.
BLOCK = 64
# Each chosen frame has weights over the whole episode, so more than this many are picked from the blocks.
MOST_CHOSEN = 256


@dataclass(frozen=True)
class Bank:
    """The entries (B, K, N, d), oldest first, and the time (B, K) at which each begins.

    `attention` (B, K′) is the share that the last retrieval gave to each entry that it found, at `attended` (B, K′).
    """

    entries: Tensor
    times: Tensor
    attention: Tensor
    attended: Tensor


class Retrieval(nn.Module):
    """h ← LN(h + softmax(QKᵀ/√d)V), then h ← LN(h + FFN(h)), with one head and no output projection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # A bias on the keys would cancel in the softmax.
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.mlp = nn.Linear(width, width), feed_forward(width)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, h: Tensor, keys: Tensor, values: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
        # Q(kWᵀ)ᵀ = (QW)kᵀ, and the weights sum to one, so the L times larger bank is never projected.
        queries = self.query(h) @ self.key.weight
        weights = torch.baddbmm(penalty, queries, keys.mT, alpha=h.shape[-1] ** -0.5).softmax(-1)
        h = self.first(h + self.value(weights @ values))
        return self.second(h + self.mlp(h)), weights


class Memory(nn.Module):
    """MemoryVLA's memory for one stream of tokens of `width` channels, to put between an encoder and a head.

    Call it on whole episodes to train, and `step` through frames to act: both give the same. A full bank merges its
    most alike neighbours, or without `merge` drops its oldest entry. Without `gate` the fusion is a plain mean.
    `detach` keeps gradients out of the bank, as published, which suits only an encoder that is already trained.
    `write_fused` stores the fused tokens, and then an episode runs frame by frame.
    """

    def __init__(
        self,
        width: int,
        capacity: int = 16,
        *,
        merge: bool = True,
        time_encoding: bool = True,
        gate: bool = True,
        detach: bool = False,
        write_fused: bool = False,
    ) -> None:
        super().__init__()
        if min(width, capacity) < 1:
            raise InputError(f"width and capacity must be at least 1, not {width} and {capacity}")
        self.width, self.capacity = width, capacity
        self.merge, self.detach, self.write_fused = merge, detach, write_fused
        self.clock = TimeEncoding(width // 4, width) if time_encoding else None
        self.layers = nn.ModuleList(Retrieval(width) for _ in range(2))
        self.gate = nn.Linear(2 * width, width) if gate else None
        for parameter in self.gate.parameters() if self.gate else ():
            nn.init.normal_(parameter, std=1e-3)

    def forward(self, tokens: Tensor, times: Tensor | None = None, at: Tensor | None = None) -> Tensor:
        """Fuse the frames of episodes (B, T, N, d), each with the frames before it. Pad short episodes at the end.

        `times` (B, T) are 0, 1, … unless given. `at` (B, Q) asks for those frames alone, and gives (B, Q, N, d).
        """
        self._check(tokens, "episodes, frames, tokens")
        (B, T), every = tokens.shape[:2], torch.arange(tokens.shape[1] + 1, device=tokens.device)
        times = every[:T].expand(B, T) if times is None else times.expand(B, T)
        rows = torch.arange(B, device=tokens.device)[:, None]
        if self.write_fused:
            bank, frames = None, []
            for t in range(T):
                fused, bank = self.step(tokens[:, t], times[:, t], bank)
                frames.append(fused)
            return torch.stack(frames, 1) if at is None else torch.stack(frames, 1)[rows, at]
        if at is not None and at.shape[1] <= MOST_CHOSEN:
            return self._recall(tokens[rows, at], *self._banks(tokens, times, at), at)
        held, stamps, blocks = tokens[:, :0], times[:, :0], []
        for block, when in zip(torch.split(tokens, BLOCK, 1), torch.split(times, BLOCK, 1), strict=True):
            # What the bank holds so far enters a new bank as its first frames, and fills it without a merge.
            places = every[held.shape[1] : held.shape[1] + block.shape[1] + 1].expand(B, -1)
            entries, begun = self._banks(torch.cat([held, block], 1), torch.cat([stamps, when], 1), places)
            blocks.append(self._recall(block, entries[:, :-1], begun[:, :-1], places[:, :-1]))
            held, stamps = entries[:, -1], begun[:, -1]
        return torch.cat(blocks, 1) if at is None else torch.cat(blocks, 1)[rows, at]

    def step(self, tokens: Tensor, time: Tensor | int, bank: Bank | None = None) -> tuple[Tensor, Bank]:
        """Fuse one frame (B, N, d), and return it with the bank for the next. An episode starts without a bank."""
        self._check(tokens, "episodes, tokens")
        times = torch.as_tensor(time, device=tokens.device).expand(len(tokens))[:, None]
        if bank is None:
            fused, attention, attended = tokens, tokens[:, :0, 0].detach(), times[:, :0]
        else:
            fused, weights = self._fuse(tokens, bank.entries, bank.times, tokens.new_zeros(1))
            attention = torch.cat(weights, 1).detach().mean(1).view(*bank.times.shape, -1).sum(-1)
            attended = bank.times
        written = fused if self.write_fused else tokens
        entries = (written.detach() if self.detach else written)[:, None]
        if bank is not None:
            entries, times = torch.cat([bank.entries, entries], 1), torch.cat([bank.times, times], 1)
        if times.shape[1] > self.capacity:
            entries, times = (
                merged(entries, times, closest_pair(entries)) if self.merge else (entries[:, 1:], times[:, 1:])
            )
        return fused, Bank(entries, times, attention, attended)

    def _banks(self, tokens: Tensor, times: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
        weights, stamps = plan(tokens, times, at, self.capacity, self.merge)
        entries = weights.flatten(1, 2) @ (tokens.detach() if self.detach else tokens).flatten(2)
        return entries.view(*stamps.shape, *tokens.shape[2:]), stamps

    def _recall(self, x: Tensor, entries: Tensor, times: Tensor, before: Tensor) -> Tensor:
        """Fuse x (B, Q, N, d) with banks (B, Q, L, N, d) to which `before` (B, Q) frames have been written."""
        unused = torch.arange(times.shape[2], device=x.device) >= before.reshape(-1, 1).clamp(min=1)
        penalty = torch.zeros_like(unused, dtype=x.dtype).masked_fill_(unused, -torch.inf)
        penalty = penalty.repeat_interleave(x.shape[2], 1)[:, None]
        fused, _ = self._fuse(x.flatten(0, 1), entries.flatten(0, 1), times.flatten(0, 1), penalty)
        return torch.where(before[..., None, None] > 0, fused.view_as(x), x)

    def _fuse(self, x: Tensor, entries: Tensor, times: Tensor, penalty: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Keys are m + TE(t) and values are m. Then x̃ = g·x + (1 − g)·h, with g = σ(W[x; h] + b)."""
        values = entries.flatten(1, 2)
        keys = (entries + self.clock(times)[:, :, None]).flatten(1, 2) if self.clock else values
        h, weights = x, []
        for layer in self.layers:
            h, weight = layer(h, keys, values, penalty)
            weights.append(weight)
        return h.lerp(x, self.gate(torch.cat([x, h], -1)).sigmoid()) if self.gate else (x + h) / 2, weights

    def _check(self, tokens: Tensor, axes: str) -> None:
        if tokens.ndim != axes.count(",") + 2 or tokens.shape[-1] != self.width or not tokens.numel():
            raise InputError(f"the memory takes ({axes}, {self.width}), not {tuple(tokens.shape)}")
