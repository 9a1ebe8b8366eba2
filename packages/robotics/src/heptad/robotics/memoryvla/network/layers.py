"""Parts that several modules use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class TimeEncoding(nn.Module):
    """A sinusoid of `features` numbers, and a two-layer MLP."""

    frequencies: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        half = max(1, features // 2)
        self.register_buffer("frequencies", torch.exp(-math.log(10_000) * torch.arange(half) / half), persistent=False)
        self.mlp = nn.Sequential(nn.Linear(2 * half, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, times: Tensor) -> Tensor:
        angles = times[..., None] * self.frequencies
        encoded: Tensor = self.mlp(torch.cat([angles.cos(), angles.sin()], -1))
        return encoded


def feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class Attention(nn.Module):
    """Several heads. The keys and values are made apart, so that many calls can share them."""

    def __init__(self, width: int, heads: int, source: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.pair = nn.Linear(source or width, 2 * width)

    def keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.pair(source).view(*source.shape[:2], 2, self.heads, -1).permute(2, 0, 3, 1, 4)
        return keys, values

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, known: Tensor | None = None) -> Tensor:
        """x is (B, N, width), and `known` (B, M) marks the keys that are not padding."""
        queries = self.query(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2)
        mask = None if known is None else known[:, None, None]
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result
