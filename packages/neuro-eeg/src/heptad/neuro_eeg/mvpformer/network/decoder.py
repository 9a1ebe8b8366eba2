"""The stack of blocks, and the network for signals around it."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..design import Design
from .attention import Cache, ParallelAttention, Tables
from .tokens import EPSILON, Tokens


class Block(nn.Module):
    """x + attention(n) + SwiGLU(n), with one n = RMSNorm(x)."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        plain = design.attention == "plain"
        self.norm = nn.RMSNorm(design.width, eps=EPSILON)
        self.attention = ParallelAttention(
            design.width,
            design.heads,
            design.kv_heads,
            window=design.context if plain else design.window,
            indexing=design.indexing,
            terms=("content",) if plain else design.terms,
            dropout=design.dropout,
            shared=True,
        )
        self.gate, self.up = (nn.Linear(design.width, design.inner, bias=False) for _ in range(2))
        self.down = nn.Linear(design.inner, design.width, bias=False)
        self.drop = nn.Dropout(design.dropout)

    def forward(self, x: Tensor, tables: Tables, cache: Cache | None) -> Tensor:
        n = self.norm(x)
        mixed = self.down(nn.functional.silu(self.gate(n)) * self.up(n))
        result: Tensor = x + mixed + self.drop(self.attention(n, tables, cache))
        return result


class Decoder(nn.Module):
    """Tokens to outputs, both (B, T, C, D). Plain attention, the rival, has its tables added to the tokens instead."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.plain = design.attention == "plain"
        lags = design.context if design.streams else max(design.context, design.lags)
        self.tables = Tables(design.width, lags, design.channels)
        self.drop = nn.Dropout(design.dropout)
        self.blocks = nn.ModuleList(Block(design) for _ in range(design.layers))
        self.norm = nn.RMSNorm(design.width, eps=EPSILON)

    def forward(self, x: Tensor, caches: Sequence[Cache] = ()) -> Tensor:
        result: Tensor = self.norm(self.residual(x, caches))
        return result

    def residual(self, x: Tensor, caches: Sequence[Cache] = ()) -> Tensor:
        """Return the outputs before the last norm."""
        if self.plain:
            x = x + self.tables.time[: x.shape[1], None] + self.tables.channel[: x.shape[2]]
        stream: Tensor = self.drop(x)
        for number, block in enumerate(self.blocks):
            stream = block(stream, self.tables, caches[number] if caches else None)
        return stream


class Network(nn.Module):
    """Segments to a class's logit for each segment. Without `classes`, the head predicts the next token instead."""

    def __init__(self, design: Design, classes: int, channels: int = 0) -> None:
        super().__init__()
        self.concat = design.pooling == "concat" and classes > 0
        self.tokens, self.decoder = Tokens(design), Decoder(design)
        self.head = nn.Linear(design.width * (channels if self.concat else 1), classes or design.width, bias=False)
        initialise(self)
        if self.tokens.amplitude is not None:
            nn.init.normal_(self.tokens.amplitude.weight, std=0.3)
            nn.init.normal_(self.tokens.amplitude.bias, std=0.3)

    def forward(self, x: Tensor, levels: Tensor | None = None, caches: Sequence[Cache] = ()) -> Tensor:
        """Return (B, T, classes), from the outputs of each segment's channels."""
        outputs = self.decoder(self.tokens(x, levels), caches)
        logits: Tensor = self.head(outputs.flatten(2) if self.concat else outputs.mean(2))
        return logits


def initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
