"""Transformers with linear attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear_attention(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """Return softmax(Q)·(softmax(K)ᵀV)/√d for each head, of (batch, positions, width).

    The queries' softmax is over a head's d features, and the keys' over the positions.
    """
    q, k, v = (torch.unflatten(x, -1, (heads, -1)).transpose(1, 2) for x in (queries, keys.softmax(1), values))
    q, (positions, size) = q.softmax(-1), q.shape[2:]
    # The product is associative, and over few positions the other order is the smaller one.
    attended: Tensor = (q @ k.mT * size**-0.5) @ v if positions <= size else q @ (k.mT @ v * size**-0.5)
    return attended.transpose(1, 2).flatten(2)


class Layer(nn.Module):
    """x ← x + dropout(attention(norm(x))), then x ← x + feed-forward(norm(x))."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.queries, self.keys, self.values = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.projection = nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, positions, width) to the same shape."""
        normed = self.norm1(x)
        attended = linear_attention(self.queries(normed), self.keys(normed), self.values(normed), self.heads)
        x = x + functional.dropout(self.projection(attended), self.dropout, self.training)
        fed: Tensor = self.narrow(functional.gelu(self.widen(self.norm2(x))))
        return x + fed


def transformer(width: int, depth: int, heads: int, dropout: float) -> nn.Sequential:
    """Return pre-norm layers, with no norm at the end."""
    return nn.Sequential(*(Layer(width, heads, dropout) for _ in range(depth)))
