"""Multi-variate parallel attention, in a factorised form that never holds the whole attention matrix.

The query at segment t and channel c gives the key at (t′, c′) the logit

    [ m(t, t′) (q + u)·k  +  (q + b)·R[t − t′]  +  (q + w)·E[|c − c′|] ] / √d  =  m·content + α[t′] + β[c′],

where m is 1 within the window and 0 before it. There the exponential factorises, so all distant segments act as one,
with zero keys and the time term logsumexp(α). Its weights are then shared out among them by softmax(α).
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from heptad.shared.errors import InputError

from ..design import INDEXINGS, TERMS

# Query segments are taken together until their logits fill about a core's cache. A GPU wants far more at once.
CPU_BLOCK, GPU_BLOCK = 1 << 18, 1 << 26
# With more attention weights than this, the backward pass computes them again instead of keeping them.
MOST_KEPT = 1 << 25


@dataclass
class Cache:
    """The keys and values that a layer keeps between two pieces of a stream."""

    keys: Tensor | None = None
    values: Tensor | None = None


@dataclass(frozen=True)
class _Keys:
    """What all queries of a call share."""

    k: Tensor  # (B, H_kv, 1 + segments, C, d)
    v: Tensor
    by_lag: Tensor  # (H_kv, d, lags), the longest lag first
    by_distance: Tensor  # (H_kv, d, distances)
    distances: Tensor  # (C, C)
    biases: Tensor
    scale: float


class Tables(nn.Module):
    """The learnt rows P and E for distances in time and between channels, which the layers of a network share."""

    def __init__(self, width: int, segments: int, channels: int) -> None:
        super().__init__()
        self.time = nn.Parameter(0.02 * torch.randn(segments, width))
        self.channel = nn.Parameter(0.02 * torch.randn(channels, width))


class ParallelAttention(nn.Module):
    """Causal attention over (batch, segments, channels, width), with any number of channels.

    Keys more than `window` segments back lose their content term. With `indexing="distance"`, a query sees `segments`
    segments, its own among them, and channels `channels - 1` or more apart share a row. With `"published"`, rows count
    from the input's end, the last segment has its content term everywhere, and a larger input is refused.
    `dropout` removes whole key segments and whole key channels. With `shared`, each call is given the tables.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        kv_heads: int | None = None,
        *,
        window: int = 10,
        segments: int = 110,
        channels: int = 128,
        indexing: str = "distance",
        terms: Collection[str] = TERMS,
        dropout: float = 0.0,
        shared: bool = False,
    ) -> None:
        super().__init__()
        kv_heads = heads if kv_heads is None else kv_heads
        if min(width, heads, kv_heads, segments, channels, window + 1) < 1 or width % heads or heads % kv_heads:
            raise InputError("sizes must be positive, width a multiple of heads, and heads a multiple of kv_heads")
        if indexing not in INDEXINGS or not terms or set(terms) - set(TERMS) or not 0 <= dropout < 1:
            raise InputError(f"indexing is {' or '.join(INDEXINGS)}, terms are of {TERMS}, and dropout is below 1")
        self.kv_heads, self.size, self.window, self.dropout = kv_heads, width // heads, window, dropout
        self.published, self.terms = indexing == "published", frozenset(terms)
        self.query: nn.Module = nn.Linear(width, width, bias=False)
        self.value: nn.Module = nn.Linear(width, kv_heads * self.size, bias=False)
        self.key, self.time, self.channel = (nn.Linear(width, kv_heads * self.size, bias=False) for _ in range(3))
        self.out = nn.Linear(width, width, bias=False)
        self.biases = nn.Parameter(0.02 * torch.randn(3, kv_heads, self.size))  # u, b and w
        self.tables = None if shared else Tables(width, segments, channels)

    def forward(self, x: Tensor, tables: Tables | None = None, cache: Cache | None = None) -> Tensor:
        """Attend. With a `cache`, `x` continues the earlier calls, and the result is that of one long input."""
        if (tables := tables or self.tables) is None or x.ndim != 4 or 0 in x.shape:
            raise InputError(f"attention takes (batch, segments, channels, width) and tables, not {tuple(x.shape)}")
        if cache and self.published:
            raise InputError(
                "with the published indexing every output depends on the input's length: no cache is exact"
            )
        count, channels = x.shape[1:3]
        # q is (B, H_kv, T, G, C, d), where G query heads share a key. k and v are (B, H_kv, T, C, d).
        q = self.query(x).unflatten(3, (self.kv_heads, -1, self.size)).permute(0, 3, 1, 4, 2, 5)
        k, v = (f(x).unflatten(3, (self.kv_heads, -1)).permute(0, 3, 1, 2, 4) for f in (self.key, self.value))
        if cache:
            if cache.keys is not None and cache.values is not None:
                k, v = torch.cat([cache.keys, k], 2), torch.cat([cache.values, v], 2)
            kept = slice(max(0, k.shape[2] - len(tables.time) + 1), None)
            cache.keys, cache.values = k[:, :, kept].detach().clone(), v[:, :, kept].detach().clone()
        if self.training and self.dropout:
            v = v * structured_mask(v, self.dropout)

        # Row 0 is the zero key of the distant segments, and what a lag before the first segment finds.
        rows, values = (nn.functional.pad(part, (0, 0, 0, 0, 1, 0)).contiguous() for part in (k, v))
        keys = _Keys(
            rows, values, *self._relative_keys(tables, k.shape[2], channels), self.biases, self._scale("content")
        )

        lags, weights = keys.by_lag.shape[-1], q.numel() // count // self.size * channels
        again = torch.is_grad_enabled() and weights * count * lags > MOST_KEPT
        blocks = q.split_with_sizes(list(self._blocks(count, weights * min(self.window + 2, lags), x.device)), 2)
        first, outputs = 1 + k.shape[2], list[Tensor]()
        # The last block needs the most memory, and what it frees serves all the others.
        for block in reversed(blocks):
            first -= block.shape[2]
            arguments = (block, keys, first, count if self.published and not outputs else self.window + 1)
            heads = checkpoint(_attend, *arguments, use_reentrant=False) if again else _attend(*arguments)
            outputs.append(heads.permute(0, 2, 4, 1, 3, 5))
        result: Tensor = self.out(torch.cat(outputs[::-1], 1).flatten(3))
        return result

    def _scale(self, term: str) -> float:
        return (term in self.terms) / math.sqrt(self.size)

    def _relative_keys(self, tables: Tables, count: int, channels: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return R and E over √d, and the column of E for each pair of channels."""
        time, channel = tables.time[:count], tables.channel[:channels]
        if self.published:
            if (len(time), len(channel)) != (count, channels):
                raise InputError(
                    f"with the published indexing the input may have {len(tables.time)} segments and "
                    f"{len(tables.channel)} channels, and it has {count} and {channels}"
                )
            time, channel = time.flip(0), channel.flip(0)
        by_lag, by_distance = (
            (f(rows) * self._scale(term)).T.contiguous().unflatten(0, (self.kv_heads, -1))
            for term, f, rows in (("time", self.time, time.flip(0)), ("channel", self.channel, channel))
        )
        places = torch.arange(channels, device=time.device)
        return by_lag, by_distance, (places[:, None] - places).abs().clamp(max=len(channel) - 1)

    def _blocks(self, count: int, logits: int, device: torch.device) -> Iterator[int]:
        """Yield the numbers of query segments to take at once. The published last segment is a block of its own."""
        step, most = max(1, (CPU_BLOCK if device.type == "cpu" else GPU_BLOCK) // logits), count - self.published
        yield from (min(step, most - start) for start in range(0, most, step))
        yield from [1] * self.published


def structured_mask(v: Tensor, p: float) -> Tensor:
    """Keep a segment, and a channel, with probability √(1 − p). Masking values is masking every query's weights."""
    batch, heads, count, channels, _ = v.shape
    segments, rows = (
        v.new_empty(batch, heads, *shape, 1).bernoulli_(math.sqrt(1 - p)) for shape in ((count, 1), (1, channels))
    )
    return segments * rows / (1 - p)


def _attend(q: Tensor, keys: _Keys, first: int, near: int) -> Tensor:
    """Attend from the query segments whose own keys are rows `first` and up. Lags below `near` have a content term."""
    shape, q = q.shape, q.contiguous().flatten(2, 4)
    count, channels, queries = shape[2], shape[4], shape[3] * shape[4]
    lags = min(keys.by_lag.shape[-1], first + count - 1)
    oldest, far = first - lags + 1, max(0, lags - near)
    rows = torch.arange(oldest, oldest + count, device=q.device)[:, None] + torch.arange(lags, device=q.device)
    u, b, w = keys.biases[:, :, None]
    alpha = ((q + b) @ keys.by_lag[..., -lags:]).view(-1, count, queries, lags)
    beta = ((q + w) @ keys.by_distance).view(-1, channels, keys.by_distance.shape[-1])
    beta = beta.gather(2, keys.distances.expand(len(beta), -1, -1)).view(-1, count, queries, 1, channels)
    if oldest < 1:
        # A finite number keeps the gradient of logsumexp finite where all its terms are masked.
        alpha = alpha.masked_fill((rows < 1)[:, None], torch.finfo(alpha.dtype).min / 2)
        rows = rows.clamp(min=0)
    if far:
        distant, alpha = alpha.split_with_sizes([far, near], -1)
        alpha = torch.cat([distant.logsumexp(-1, True), alpha], -1)
    logits = (alpha[..., None] + beta).view(-1, queries, alpha.shape[-1] * channels)
    content = ((q + u) * keys.scale).view(-1, queries, shape[5])

    if count == 1 and not torch.is_grad_enabled():
        # One segment's keys lie side by side, and without a gradient its logits may be overwritten: nothing is copied.
        k, v = (part.flatten(0, 1)[:, oldest : first + 1].flatten(1, 2) for part in (keys.k, keys.v))
        own, far_values = logits[..., channels * bool(far) :], v[:, : far * channels]
        own.baddbmm_(content, k[:, far * channels :].mT)
        p = torch.softmax(logits, -1, out=logits)
        out: Tensor = own @ v[:, far * channels :]
    else:
        close = nn.functional.pad(rows[:, far:], (int(far > 0), 0))
        k, v, far_values = (
            part.index_select(2, chosen.flatten()).view(len(logits), -1, shape[5]) if chosen.numel() else part
            for part, chosen in ((keys.k, close), (keys.v, close), (keys.v, rows[:, :far]))
        )
        p = logits.baddbmm_(content, k.mT).softmax(-1)
        out = p @ v
    if far:
        shares = distant.softmax(-1).flatten(0, 1)[..., None] * p[..., None, :channels]
        out = out.baddbmm(shares.flatten(2), far_values)
    return out.view(shape)
