"""The integral c = ∫ ∂y/∂h ⊙ dh along the line αx, and where on that line to put the points.

A walk is a generator: it yields the values of α that it needs, and is sent their points. So several walks can share
a batch. Points are placed by the model's outputs alone. The placing therefore does not depend on which layers are
asked for, and never sees the completeness gap, which stays an independent check.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

# The survey of the path adds ROUND points at a time, and keeps at most SURVEY. No other point outlives its batch.
ROUND, SURVEY = 4, 16
FIRST = (1.0, 1 / 4, 1 / 16, 1 / 2)
# This share of the points is spread evenly, whatever the outputs do.
EVEN_SHARE = 0.1


@dataclass(frozen=True)
class Point:
    """The outputs and target at one α, and each layer's output h and gradient g = ∂y/∂h."""

    outputs: Tensor
    y: float
    h: list[Tensor]
    g: list[Tensor]


@dataclass(frozen=True)
class Integral:
    """Each layer's contributions by unit, y(x) − y(0), and the point at x."""

    units: list[Tensor]
    change: float
    end: Point


Walk = Generator[list[float], list[Point], Integral]


def place(outputs: dict[float, Tensor], count: int) -> list[float]:
    """Return `count` further values of α, such that the outputs travel about equally far in every step."""
    known = sorted(outputs)
    widths = np.diff(known)
    lengths = torch.stack([outputs[alpha] for alpha in known]).diff(dim=0).norm(dim=1).cpu().double().numpy()
    weights = EVEN_SHARE * widths + (1 - EVEN_SHARE) * (lengths / lengths.sum() if lengths.any() else widths)
    parts = np.ones(len(widths), int)
    for _ in range(count):
        # Rounding keeps the last digits, which differ between batch sizes, from breaking a tie.
        parts[np.argmax(np.round(np.log(weights / parts), 3))] += 1
    return [a + (b - a) * i / n for (a, b), n in zip(pairwise(known), parts.tolist(), strict=True) for i in range(1, n)]


def adaptive(steps: int, at_zero: Tensor, chunk: int) -> Walk:
    """Survey the path in rounds, and then fill in the remaining steps. The survey's points are used in the sum."""
    kept: dict[float, Point] = {}
    wanted = list(FIRST[:steps])
    while wanted:
        kept |= zip(wanted, (yield wanted), strict=True)
        outputs = {0.0: at_zero} | {alpha: point.outputs for alpha, point in kept.items()}
        wanted = place(outputs, min(ROUND, min(steps, SURVEY) - len(kept)))
    return (yield from _sweep(sorted([*outputs, *place(outputs, steps - len(kept))]), kept, chunk))


def even(steps: int, at_zero: Tensor, chunk: int) -> Walk:
    """Take equal steps, as the paper does."""
    alphas = [step / steps for step in range(steps + 1)]
    wanted = alphas[:0:-1][:chunk]
    return (yield from _sweep(alphas, dict(zip(wanted, (yield wanted), strict=True)), chunk))


def _sweep(alphas: Sequence[float], kept: dict[float, Point], chunk: int) -> Walk:
    """c = Σ ½ (g_{s−1} + g_s) ⊙ (h_s − h_{s−1})."""
    previous, start = None, 0.0
    units: list[Tensor] = []
    for position, alpha in enumerate(alphas):
        if alpha not in kept:
            wanted = [later for later in alphas[position:] if later not in kept][:chunk]
            kept |= zip(wanted, (yield wanted), strict=True)
        point = kept.pop(alpha)
        if previous is None:
            start, units = point.y, [torch.zeros_like(h) for h in point.h]
        else:
            for c, h0, g0, h1, g1 in zip(units, previous.h, previous.g, point.h, point.g, strict=True):
                c.addcmul_(g0 + g1, h1 - h0, value=0.5)
        previous = point
    return Integral(units, point.y - start, point)


def at_input(normalised: bool) -> Walk:
    """h ⊙ g at x alone, with g scaled to unit length in each layer if `normalised`."""
    (end,) = yield [1.0]
    (zero,) = yield [0.0]
    gradients = [g / g.norm().clamp_min(torch.finfo(g.dtype).tiny) for g in end.g] if normalised else end.g
    return Integral([h * g for h, g in zip(end.h, gradients, strict=True)], end.y - zero.y, end)
