"""Pre-training: the output at (t, c) must pick the token of (t + 1, c) from among others."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

DISTRACTORS, TEMPERATURE = 30, 0.1
# Rows that draw their distractors from one pool. Their cosines are one product, where a gather would hold 30 copies.
POOL = 256


def draw_distractors(tokens: Sequence[int], generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """For a batch of (B, T, C) tokens, return the flat places of a pool, and (B, T − 1, C, 30) places in that pool."""
    batch, segments, channels = tokens
    pool = torch.randperm(batch * segments * channels, generator=generator)[:POOL]
    return pool, torch.randint(len(pool), (batch, segments - 1, channels, DISTRACTORS), generator=generator)


def contrast(predicted: Tensor, tokens: Tensor, distractors: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Return (B, T − 1, C, 31): cosine over temperature with the next token, and then with 30 others of the batch.

    `distractors` are a pool's tokens and the places in it, where these rows are only a share of the batch. One that
    equals the target, as the tokens of flat channels do, gets −∞.
    """
    if distractors is None:
        places, drawn = draw_distractors(tokens.shape[:3])
        distractors = tokens.flatten(0, 2)[places], drawn
    guesses, targets, pool = (
        nn.functional.normalize(part, dim=-1) for part in (predicted[:, :-1], tokens[:, 1:], distractors[0])
    )
    targets, drawn = targets.flatten(0, 2), distractors[1].flatten(0, 2).to(pool.device)
    same = (targets.detach() @ pool.detach().T).gather(1, drawn) > 1 - 1e-6
    others = (guesses.flatten(0, 2) @ pool.T).gather(1, drawn).masked_fill(same, -torch.inf)
    own = (guesses.flatten(0, 2) * targets).sum(1, keepdim=True)
    return (torch.cat([own, others], 1) / TEMPERATURE).view(*guesses.shape[:3], -1)


def within(predicted: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, T − 2, C): whether the next token beats all later ones of its own channel, and the chance of that.

    Neither the channel nor the state of the brain tells these apart, and the model has seen none of them.
    """
    guesses, tokens = (nn.functional.normalize(part, dim=-1) for part in (predicted[:, :-2], tokens))
    cosines = torch.einsum("btcd,bscd->btcs", guesses, tokens)
    times = torch.arange(tokens.shape[1], device=tokens.device)
    seen = (times <= times[:-2, None])[:, None]
    hits = cosines.masked_fill(seen, -torch.inf).argmax(-1) == times[1:-1, None]
    return hits, (1 / (~seen).sum(-1)).expand_as(hits)
