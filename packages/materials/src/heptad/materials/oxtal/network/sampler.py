"""From noise to a cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from heptad.shared import InputError

from .rigid import moved_at_random

RHO, CHURNED, MORE_NOISE = 7, 1.0, 1.003  # CHURNED is the level in Å above which noise is added back


@dataclass(frozen=True)
class Sampling:
    """The defaults are the published ones. `highest` and `lowest` are levels in units of σ_d."""

    steps: int = 200
    highest: float = 160.0
    lowest: float = 4e-4
    churn: float = 0.8
    step_scale: float = 1.5

    def __post_init__(self) -> None:
        if not (isinstance(self.steps, int) and 2 <= self.steps <= 100_000):
            raise InputError(f"steps must be a whole number from 2 to 100,000, not {self.steps!r}")
        if not (0 < self.lowest < self.highest < math.inf and 0 <= self.churn <= 2 and 0 < self.step_scale <= 2):
            raise InputError("churn and step_scale are at most 2, and the lowest level lies below the highest")

    def levels(self, spread: float) -> list[float]:
        """Return σ for each step, and a last 0."""
        top, bottom = self.highest ** (1 / RHO), self.lowest ** (1 / RHO)
        return [*(spread * (top + n / self.steps * (bottom - top)) ** RHO for n in range(self.steps)), 0.0]


@torch.no_grad()
def sample(
    denoise: Callable[[Tensor, Tensor], Tensor],
    like: Tensor,
    spread: float,
    sampling: Sampling,
    generator: torch.Generator,
) -> Tensor:
    """Return draws of the shape, type and device of `like`, which is (B, N, 3)."""

    def noise() -> Tensor:
        return torch.randn(like.shape, generator=generator).to(like)

    levels = sampling.levels(spread)
    x = levels[0] * noise()
    for level, following in pairwise(levels):
        raised = level * (1 + sampling.churn * (following > CHURNED))
        x = moved_at_random(x, generator) + MORE_NOISE * math.sqrt(raised**2 - level**2) * noise()
        x = x + sampling.step_scale * (following - raised) * (x - denoise(x, x.new_full([len(x)], raised))) / raised
    return x - x.mean(1, keepdim=True)
