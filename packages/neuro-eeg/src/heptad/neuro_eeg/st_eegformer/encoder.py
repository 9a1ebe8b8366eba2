"""The encoder: patches of 16 samples, with a time and an electrode each, through pre-norm blocks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError

from ..backbone import Backbone, ChannelTable, Features, Recipe, Shape, sinusoids
from .slots import SLOTS

PATCH = 16
# Attention is quadratic. This is 256 channels for 8 s, where the authors use at most 6 s.
MOST_TOKENS = 1 << 14


def to_patches(signals: Tensor, patch: int = PATCH) -> Tensor:
    """Cut (batch, C, L) into (batch, S·C, patch), with patch s of channel c at s·C + c. A remainder is left out."""
    return signals.unfold(-1, patch, patch).transpose(1, 2).flatten(1, 2)


def positions(table: Tensor, segments: int, start: int = 0) -> tuple[Tensor, Tensor]:
    """Return P(0) for the class token, and P(s) + E(c) as (S·C, width), with s from `start` + 1. `table` is E."""
    times = sinusoids(start + segments + 1, table.shape[1], table)
    return times[0], (times[start + 1 :, None] + table).flatten(0, 1)


def initialise(module: nn.Module) -> None:
    """Give a linear layer Xavier's uniform weights and no bias."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)


class Block(nn.Module):
    """x ← x + attention(norm(x)), then x ← x + feed-forward(norm(x)). `drop_path` skips either for a whole trial."""

    def __init__(self, width: int, heads: int, expansion: int = 4, dropout: float = 0, drop_path: float = 0) -> None:
        super().__init__()
        self.heads, self.dropout, self.drop_path = heads, dropout, drop_path
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, expansion * width), nn.Linear(expansion * width, width)

    def forward(self, x: Tensor, *, averaged: bool = False) -> Tensor:
        """Map (batch, tokens, width) to the same shape or, if `averaged`, to the mean of all tokens but the first."""
        dropout = self.dropout if self.training else 0.0
        queries, keys, values = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # A CPU can drop attention weights only by storing them all, which takes memory quadratic in the tokens.
        attended = functional.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout * x.is_cuda)
        x = self._add(x, self.projection(attended.transpose(1, 2).flatten(2)), dropout)
        wide = self.widen(self.norm2(x))
        hidden = functional.gelu(wide) if wide.requires_grad else torch.ops.aten.gelu_(wide)
        if averaged:
            # The last map is linear, so it can be applied once, to the mean.
            x, hidden = ((part.sum(1, keepdim=True) - part[:, :1]) / (part.shape[1] - 1) for part in (x, hidden))
        return self._add(x, self.narrow(functional.dropout(hidden, dropout)), dropout)

    def _add(self, x: Tensor, branch: Tensor, dropout: float) -> Tensor:
        branch = functional.dropout(branch, dropout)
        if self.training and self.drop_path:
            return torch.addcmul(x, branch, functional.dropout(x.new_ones(len(x), 1, 1), self.drop_path))
        return x + branch if branch.requires_grad else branch.add_(x)


class Encoder(Backbone):
    """ST-EEGFormer. `mean` is taken before the last LayerNorm, and `tokens` and `summary` after it.

    The authors' electrode vectors start at zero. In a short run they stay too small to tell C3 from C4, so `small`
    starts them with the `spread` of the sinusoids.
    """

    name = "st-eegformer"
    sfreq = 128.0
    presets: ClassVar = {
        "small": {"width": 64, "depth": 4, "heads": 4, "dropout": 0.0, "spread": 0.7},
        "paper-small": {"width": 512, "depth": 8, "heads": 8},
        "paper-base": {"width": 768, "depth": 12, "heads": 12},
        "paper": {"width": 1024, "depth": 24, "heads": 16},
    }
    recipes: ClassVar = {
        "small": Recipe(
            epochs=20,
            least_updates=200,
            batch_size=32,
            learning_rate=1e-3,
            weight_decay=0.05,
            layer_decay=0.75,
            label_smoothing=0.1,
            mixup=0.2,
            scaling="trial",
        ),
        "paper": Recipe(
            epochs=100,
            batch_size=16,
            learning_rate=3e-4,
            weight_decay=0.05,
            layer_decay=0.75,
            label_smoothing=0.1,
            mixup=0.2,
            scaling="channel",
        ),
    }

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        dropout: float = 0.1,
        drop_path: float = 0.1,
        patch: int = PATCH,
        expansion: int = 4,
        spread: float = 0.0,
        channels: Sequence[str] = SLOTS,
    ) -> None:
        sizes = {"width": width, "depth": depth, "heads": heads, "patch": patch, "expansion": expansion}
        if min(sizes.values()) < 1 or width % 2 or width % heads:
            raise InputError(f"the width must be even and a multiple of the heads, and all sizes positive: {sizes}")
        if not (0 <= dropout < 1 and 0 <= drop_path < 1):
            raise InputError(f"dropout and drop_path are shares below 1, not {dropout} and {drop_path}")
        super().__init__(**sizes, dropout=dropout, drop_path=drop_path, spread=spread, channels=list(channels))
        self.width, self.patch, self.dropout = width, patch, dropout
        self.embedding = nn.Linear(patch, width)
        self.table = ChannelTable(self.settings["channels"], width, spread)
        self.class_token = nn.Parameter(0.02 * torch.randn(width))
        chances = [drop_path * layer / max(1, depth - 1) for layer in range(depth)]
        self.layers = nn.Sequential(*(Block(width, heads, expansion, dropout, chance) for chance in chances))
        self.norm = nn.LayerNorm(width, 1e-6)
        self.apply(initialise)

    def adopt(self, shape: Shape) -> None:
        tokens = shape.samples // self.patch * len(shape.channels)
        if not tokens:
            raise InputError(f"{self.name} takes trials of at least {self.patch / 128:g} s")
        if tokens > MOST_TOKENS:
            raise InputError(
                f"{len(shape.channels)} channels for {shape.samples / 128:g} s are {tokens:,} tokens, and the limit is "
                f"{MOST_TOKENS:,}; cut shorter windows with --length, or choose --channels"
            )
        self.table.adopt(shape.channels)

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        return self.table.unplaced(channels)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Turn dropout and drop-path off within the block."""
        layers = [layer for layer in self.layers if isinstance(layer, Block)]
        dropout, chances = self.dropout, [layer.drop_path for layer in layers]
        self.dropout = 0.0
        for layer in layers:
            layer.dropout = layer.drop_path = 0.0
        try:
            yield
        finally:
            self.dropout = dropout
            for layer, chance in zip(layers, chances, strict=True):
                layer.dropout, layer.drop_path = dropout, chance

    def encode(self, patches: Tensor, channels: Sequence[str], kept: Tensor | None = None, start: int = 0) -> Tensor:
        """Return the class token and the tokens `kept` (batch, K), or all, as (batch, 1 + K, width) before the norm."""
        encoded: Tensor = self.layers(self._embed(patches, channels, kept, start))
        return encoded

    def mean(self, inputs: Tensor, channels: Sequence[str]) -> Tensor:
        if self.training and self.dropout:
            return super().mean(inputs, channels)
        tokens = self.layers[:-1](self._embed(to_patches(inputs, self.patch), channels))
        mean: Tensor = self.layers[-1](tokens, averaged=True)[:, 0]
        return mean

    def _embed(self, patches: Tensor, channels: Sequence[str], kept: Tensor | None = None, start: int = 0) -> Tensor:
        origin, places = positions(self.table(channels), patches.shape[1] // len(channels), start)
        if kept is not None:
            patches, places = patches.take_along_dim(kept[..., None], 1), functional.embedding(kept, places)
        first = (self.class_token + origin).expand(len(patches), 1, -1)
        tokens = torch.cat([first, self.embedding(patches) + places], 1)
        return functional.dropout(tokens, self.dropout, self.training)

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Features:
        encoded = self.encode(to_patches(inputs, self.patch), channels)
        normed = self.norm(encoded)
        grid = normed[:, 1:].unflatten(1, (-1, len(channels))).transpose(1, 2)
        return Features(grid, normed[:, 0], functional.dropout(encoded[:, 1:].mean(1), self.dropout, self.training))

    def blocks(self) -> Iterable[nn.Module]:
        return [*self.layers[:-1], nn.ModuleList([self.layers[-1], self.norm])]
