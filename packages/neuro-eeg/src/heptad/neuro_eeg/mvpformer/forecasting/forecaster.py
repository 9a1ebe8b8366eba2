"""The network for series, and its training."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared import training as loop

from ..design import Design
from ..network.decoder import Decoder, initialise
from ..steps import make_optimizer, schedule
from .problem import Array, Problem

# A wider table passes through the network in runs of this many neighbouring series.
TOGETHER = 32
DESIGN = Design(context=14, width=32, layers=1, heads=2, kv_heads=1, inner=64, channels=TOGETHER, dropout=0.1)
BATCH, RATE, DECAY = 32, 1e-3, 0.1
PASS, VALIDATED = 50, 3000  # the updates between two validations, and the windows times the series in one


class Forecaster(nn.Module):
    """Centre each window, map its patches to tokens, and read each series's horizon from all its outputs."""

    def __init__(self, lookback: int, horizon: int, design: Design) -> None:
        super().__init__()
        self.patch = -(-lookback // design.context)
        self.tokens, self.decoder = nn.Linear(self.patch, design.width), Decoder(design)
        self.head = nn.Linear(-(-lookback // self.patch) * design.width, horizon)
        initialise(self.decoder)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Turn (B, series, lookback) into (B, series, horizon)."""
        mean = x.mean(2, keepdim=True)
        patches = nn.functional.pad(x - mean, (-x.shape[2] % self.patch, 0)).view(*x.shape[:2], -1, self.patch)
        # The decoder's last norm would erase each patch's size, which a forecast needs.
        outputs = self.decoder.residual(self.tokens(patches.transpose(1, 2)))
        future: Tensor = self.head(outputs.transpose(1, 2).flatten(2)) + mean
        return future

    @torch.no_grad()
    def predict(self, x: Array) -> Array:
        parts = torch.from_numpy(x).to(self.head.weight).tensor_split(-(-x.shape[1] // TOGETHER), 1)
        return torch.cat([self(part) for part in parts], 1).cpu().numpy()


def fit(
    problem: Problem,
    held_out: NDArray[np.int64],
    design: Design,
    *,
    minutes: float | None,
    updates: int | None,
    seed: int,
    device: str,
    on_progress: Callable[[float, str], None] | None = None,
) -> tuple[Forecaster, loop.Outcome]:
    """Train on the fitted rows, and keep the weights with the lowest squared error on `held_out`."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = Forecaster(problem.lookback, problem.horizon, design)
    starts, series = problem.starts(0, problem.fitted), problem.values.shape[1]
    checked = held_out[:: -(-len(held_out) * series // VALIDATED)]

    def step(batch: loop.Batch) -> Tensor:
        rng = np.random.default_rng(batch.seed)
        chosen = rng.choice(starts, len(batch.whole))[batch.share]
        first = int(rng.integers(1 - TOGETHER, series).clip(0, max(0, series - TOGETHER)))
        parts = (problem.inputs(chosen), *problem.targets(chosen))
        x, y, known = (torch.from_numpy(part[:, first : first + TOGETHER]).to(batch.device) for part in parts)
        loss: Tensor = ((network(x) - y) * known).square().mean()
        torch.autograd.backward(loss)
        return loss

    def validate() -> dict[str, float]:
        mse, _ = problem.errors(network.predict, checked)
        return {"score": -mse, "mse": mse}

    outcome = loop.train(
        network,
        step,
        optimizer=make_optimizer(network, "adamw", RATE, DECAY),
        samples=PASS * BATCH,
        batch_size=BATCH,
        validate=validate,
        minutes=minutes,
        updates=updates,
        schedule=schedule,
        clip=1.0,
        seed=seed,
        device=device,
        on_progress=on_progress,
    )
    return network, outcome
