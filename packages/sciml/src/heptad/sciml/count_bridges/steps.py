"""An update and a validation: on single cells, and by EM from sums."""

import math
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.schedules import follow
from heptad.shared.training import Batch

from .maths.bridge import bridge
from .maths.energy import energy_score
from .maths.sums import added
from .network import Denoiser, Side, Sums
from .sampler import draw

AVERAGING, MASKED, PROJECTING = 0.999, 0.1, 10  # the last: every so many updates teach the projection
VALIDATED, E_STEPS = 512, 3
Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Recipe:
    batch_size: int = 64  # cells; of sums, as many as hold about twice this
    samples: int = 4  # of the denoiser, in the energy score
    learning_rate: float = 1e-3
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("samples", 2), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if not 0 < self.learning_rate < math.inf:
            raise InputError("learning_rate must be positive")


class Learner(ABC):
    """`x` has a row for each cell or sum. `mean` is the running mean of the weights, which is validated and saved."""

    def __init__(self, denoiser: Denoiser, recipe: Recipe, x: Any, side: Side, fitted: Rows, held_out: Rows) -> None:
        self.denoiser, self.recipe, self.mean = denoiser, recipe, deepcopy(denoiser).requires_grad_(False)
        self.x, self.side, self.fitted, self.held_out = x, side, fitted, held_out
        self.validated = int(np.clip(8 * VALIDATED * x.shape[0] // len(side.labels), 1, VALIDATED))

    @abstractmethod
    def loss(self, net: Denoiser, rows: Rows, generator: torch.Generator, batch: Batch | None) -> Tensor:
        """Return the mean energy score of these rows. Without a `batch`, it is a validation."""

    def step(self, batch: Batch) -> Tensor:
        rows, generator = self.fitted[batch.whole % len(self.fitted)], torch.Generator().manual_seed(batch.seed)
        torch.autograd.backward(loss := self.loss(self.denoiser, rows, generator, batch))
        batch.apply()
        follow(self.mean, self.denoiser, batch.update, AVERAGING)
        return loss

    def validate(self) -> dict[str, float]:
        """Score the same rows, times and noise every time. Few rows are repeated."""
        parts = np.array_split(np.resize(self.held_out, self.validated), min(16, self.validated))
        losses = [self.loss(self.mean, rows, torch.Generator().manual_seed(n), None) for n, rows in enumerate(parts)]
        return {"score": -(loss := torch.stack(losses).mean().item()), "loss": loss}

    def _counts(self, rows: Rows) -> Tensor:
        return torch.from_numpy(self.x[rows].toarray()).long().to(self.mean.means.device)

    def _noised(self, net: Denoiser, x: Tensor, source: Tensor, t: Tensor, generator: torch.Generator) -> Tensor:
        return bridge(x, source, t, torch.ones_like(t), net.design.rate, generator)

    def _side(self, rows: Rows, generator: torch.Generator) -> Side:
        """Return side information, each part of it hidden now and then."""
        side, hidden = self.side[torch.from_numpy(rows)], torch.rand(2, len(rows), generator=generator) < MASKED
        return Side(side.labels * ~hidden[0], side.sizes.masked_fill(hidden[1], torch.nan)).to(self.mean.means.device)


def _times(count: int, generator: torch.Generator, device: torch.device) -> Tensor:
    """Uniform, but for a share at t = 1, where sampling starts."""
    return (1.15 * torch.rand(count, generator=generator)).clamp(max=1).to(device)


class CellLearner(Learner):
    def loss(self, net: Denoiser, rows: Rows, generator: torch.Generator, batch: Batch | None) -> Tensor:
        if batch and not net.windows and batch.update % PROJECTING == PROJECTING - 1:
            return self._projection_loss(len(rows), generator, np.random.default_rng(batch.seed))
        x, side, window = self._counts(rows), self._side(rows, generator), None
        if net.windows:
            window = torch.randint(net.windows, [len(x)], generator=generator).to(x.device)
            x = x.view(len(x), net.windows, -1)[torch.arange(len(x)), window]
        t, share = _times(len(x), generator, x.device), batch.share if batch else slice(None)
        noised = self._noised(net, x, net.source(side, generator, window), t, generator)
        drawn = net(noised, t, side, self.recipe.samples, generator, window=window, share=share)
        return energy_score(drawn, x[share]).mean()

    def _projection_loss(self, count: int, generator: torch.Generator, rng: np.random.Generator) -> Tensor:
        """Mix groups of cells in varied proportions, and score each cell after the projection onto its group's sum."""
        net, labels, parts = self.denoiser, self.side.labels.numpy()[self.fitted], list[Rows]()
        while (left := count - sum(map(len, parts))) > 0:
            chances = (rng.dirichlet(np.ones(len(net.means))) / np.bincount(labels, minlength=len(net.means)).clip(1))[
                labels
            ]
            parts.append(rng.choice(self.fitted, min(left, int(rng.integers(2, 41))), p=chances / chances.sum()))
        x, side = self._counts(rows := np.concatenate(parts)), self._side(rows, generator)
        groups = torch.arange(len(parts)).repeat_interleave(torch.tensor(list(map(len, parts)))).to(x.device)
        named = torch.from_numpy(rng.random(len(parts)) < 0.5).to(x.device)
        side, t = Side(side.labels * named[groups], side.sizes), _times(len(parts), generator, x.device)[groups]
        noised, sums = (
            self._noised(net, x, net.source(side, generator), t, generator),
            Sums(groups, added(x.float(), groups)),
        )
        return energy_score(net(noised, t, side, self.recipe.samples, generator, sums=sums, learned=True), x).mean()


class SumLearner(Learner):
    """The units of sum k are the rows of `side` from `edges[k]` to `edges[k + 1]`."""

    edges: Rows

    def loss(self, net: Denoiser, rows: Rows, generator: torch.Generator, batch: Batch | None) -> Tensor:
        """E-step: units that add up to each sum. M-step: predictions from their bridges, scored as a sum."""
        totals, counts = self._counts(rows).float(), self.edges[rows + 1] - self.edges[rows]
        groups = torch.from_numpy(np.repeat(np.arange(len(rows)), counts)).to(totals.device)
        side = self._side(np.concatenate([np.arange(self.edges[k], self.edges[k + 1]) for k in rows]), generator)
        side = replace(side, groups=groups)
        if batch is None:
            # Latent units hold the sum, so a fair validation starts from the source alone.
            drawn = torch.stack([draw(net, side, E_STEPS, generator) for _ in range(2)])
            return energy_score(added(drawn.float(), groups), totals).mean()
        units = draw(self.mean, side, E_STEPS, generator, sums=Sums(groups, totals))
        t = _times(len(rows), generator, totals.device)[groups]
        noised, edges = self._noised(net, units, net.source(side, generator), t, generator), np.r_[0, counts.cumsum()]
        share = slice(int(edges[batch.share.start]), int(edges[batch.share.stop]))
        drawn = net(noised, t, side, self.recipe.samples, generator, share=share)
        return energy_score(added(drawn, groups[share] - batch.share.start), totals[batch.share]).mean()
