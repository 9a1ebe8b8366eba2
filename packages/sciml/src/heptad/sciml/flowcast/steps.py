"""An update and a validation, for each stage."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.schedules import follow
from heptad.shared.soap import Soap
from heptad.shared.training import Batch

from .archive import RATES, Crops, Series
from .fields import Field, filled, to_rain
from .forecasting import Stages
from .network.autoencoder import Autoencoder
from .network.critic import Critic, balance
from .network.objectives import errors
from .network.unet import Network
from .scores import Tally

AVERAGING, WIDEST = 0.999, 160
CRITIC_FROM = 0.14  # of the autoencoder's budget
FRAMES, CASES, MEMBERS, STEPS = 64, 24, 4, 5  # of a validation


@dataclass(frozen=True)
class Recipe:
    batch_size: int = 6  # sequences
    coder_batch_size: int = 16  # frames
    coder_crop: int = 64  # pixels, at most
    optimizer: str = "soap"
    learning_rate: float = 3e-3
    coder_learning_rate: float = 3e-3
    weight_decay: float = 0.01
    adversarial: bool = False
    gain: float = 0.3  # the spread of the logarithm of a random factor on a crop's rates
    drift: float = 0.7  # the spread of a random velocity of a crop, in pixels a frame
    bfloat16: bool | None = None  # in the second stage; None where the device computes in it
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise InputError(f"the optimizer is soap or adamw, not {self.optimizer!r}")
        for name, least in (("batch_size", 1), ("coder_batch_size", 1), ("coder_crop", 32), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if not all(0 < rate < math.inf for rate in (self.learning_rate, self.coder_learning_rate)):
            raise InputError("a learning rate must be positive")
        if not all(0 <= value <= 10 for value in (self.weight_decay, self.gain, self.drift)):
            raise InputError("weight_decay, gain and drift must be from 0 to 10")

    def optimizer_for(self, module: nn.Module, rate: float) -> torch.optim.Optimizer:
        every = list(module.parameters())
        if self.optimizer == "soap":
            # The critic's kernels, with four axes, are no stacks of matrices. Wide matrices cost more than they gain.
            chosen = {p for p in every if p.ndim in (2, 3) and max(p.shape) <= WIDEST}
            matrices, others = ([p for p in every if (p in chosen) == flag] for flag in (True, False))
            return Soap(matrices, others, rate, self.weight_decay)
        return torch.optim.AdamW(every, rate, weight_decay=self.weight_decay, fused=True)

    def precision(self, device: torch.device) -> AbstractContextManager[object]:
        native = torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else False
        if device.type == "cpu":
            # Emulated bfloat16 is slower than float32, and torch has no public way to tell.
            native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
        wanted = native if self.bfloat16 is None else self.bfloat16
        return torch.autocast(device.type, torch.bfloat16) if wanted else nullcontext()


PUBLISHED = {
    "batch_size": 12,
    "coder_batch_size": 12,
    "coder_crop": 384,
    "optimizer": "adamw",
    "learning_rate": 5e-4,
    "coder_learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "adversarial": True,
    "gain": 0.0,
    "drift": 0.0,
}


def schedule(warm_up: float, fraction: float) -> float:
    """Rise in a line from a tenth, then fall along a cosine to a hundredth."""
    if fraction < warm_up:
        return 0.1 + 0.9 * fraction / warm_up
    return 0.01 + 0.495 * (1 + math.cos(math.pi * (fraction - warm_up) / (1 - warm_up)))


def _generators(batch: Batch) -> list[np.random.Generator]:
    """Return one for each of this process's samples, so that the number of processes changes nothing."""
    return [np.random.default_rng([batch.seed, place]) for place in range(len(batch.whole))[batch.share]]


def _normal(generators: Sequence[np.random.Generator], shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in generators])).to(device)


class CoderLearner:
    def __init__(
        self, coder: Autoencoder, recipe: Recipe, fitted: Sequence[Series], held_out: Sequence[Series]
    ) -> None:
        design = coder.design
        self.coder, self.recipe, self.crops = coder, recipe, Crops(fitted, design)
        self.size = max(32, min(design.crop, recipe.coder_crop)) // design.unit * design.unit
        self.critic = Critic(design.coder_widths[0] // 2) if recipe.adversarial else None
        self.parts = nn.ModuleList([coder, *([self.critic] if self.critic else [])])
        self.unseen = self._frames(Crops(held_out, design), FRAMES)

    def _frames(self, crops: Crops, count: int) -> Field:
        return np.stack([crops.frame(self.size, 0, np.random.default_rng(n)) for n in range(count)])

    def step(self, batch: Batch) -> Tensor:
        generators, design = _generators(batch), self.coder.design
        signal = np.stack([self.crops.frame(self.size, self.recipe.gain, rng) for rng in generators])
        frames, known = (torch.from_numpy(part).to(batch.device) for part in (filled(signal), ~np.isnan(signal)))
        noise = _normal(
            generators, (1, self.size // design.cell, self.size // design.cell, design.latents), batch.device
        )
        image, error, divergence = self.coder.losses(frames, known, noise)
        loss = total = error + divergence
        if self.critic and batch.fraction >= CRITIC_FROM:
            made, last = torch.where(known, image, frames), next(self.coder.decoder[-1].parameters())
            deceit = self.critic.deceit(made)
            slopes = [torch.autograd.grad(term, last, retain_graph=True)[0] for term in (error, deceit)]
            batch.mean(slopes)
            total = loss + balance(*slopes) * deceit + self.critic.hinge(frames, made)
        torch.autograd.backward(total)
        return loss

    def validate(self) -> dict[str, float]:
        coder, tally = self.coder, Tally(len(self.unseen))
        image = coder.decode(coder.encode(torch.from_numpy(filled(self.unseen)).to(coder.moments))).cpu().numpy()
        tally.add(to_rain(image)[None], to_rain(self.unseen))
        error, scores = float(np.nanmean(np.abs(image - self.unseen))), tally.result()
        # A critic trades error for sharpness, so the weights of least error would be those from before it.
        score = (scores["pooled_csi_m"] or 0.0) if self.critic else -error
        return {"score": score, "error": error, "csi_1": scores["csi"][1] or 0.0, "csi_m": scores["csi_m"] or 0.0}

    @torch.no_grad()
    def standardise(self) -> None:
        """Store one mean and one deviation of the latents."""
        self.coder.moments.copy_(torch.tensor([0.0, 1.0]))
        z = self.coder.encode(torch.from_numpy(filled(self._frames(self.crops, 4 * FRAMES))).to(self.coder.moments))
        self.coder.moments.copy_(torch.stack([z.mean(), z.std().clamp(min=1e-3)]))


class FlowLearner:
    """`stages` holds the running mean of the network's weights, which is what is validated and saved."""

    def __init__(
        self, coder: Autoencoder, network: Network, recipe: Recipe, fitted: Sequence[Series], held_out: Sequence[Series]
    ) -> None:
        self.network, self.recipe, design = network, recipe, network.design
        self.stages = Stages(coder, deepcopy(network)).requires_grad_(False).eval()
        self.crops, self.unseen, self.update = Crops(fitted, design), Crops(held_out, design), 0

    def loss(self, stack: Field, t: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
        """Return the mean squared error over a batch of sequences. A position counts by its share of known pixels."""
        design = self.network.design
        past, future, guide = np.split(stack, [design.past, design.past + design.future], 1)
        truth = self.stages.latents(future)
        data, shares = truth[..., :-1], truth[..., -1:]
        context = self.stages.context(past, guide if design.guide else None, (shares > 0).float())
        noise, jitter = (_normal(generators, data.shape[1:], t.device) for _ in range(2))
        missed = errors(design.objective, partial(self.network, context=context), data, t, noise, jitter)
        return (missed.square() * shares).mean()

    def step(self, batch: Batch) -> Tensor:
        generators, recipe, self.update = _generators(batch), self.recipe, batch.update
        stack = np.stack([self.crops.sequence(recipe.gain, recipe.drift, rng) for rng in generators])
        # Times are drawn by strata.
        strata = np.arange(len(batch.whole))[batch.share] + [rng.random() for rng in generators]
        with recipe.precision(batch.device):
            loss = self.loss(stack, torch.tensor(strata / len(batch.whole)).float().to(batch.device), generators)
        torch.autograd.backward(loss)
        batch.apply()
        follow(self.stages.network, self.network, batch.update, AVERAGING)
        return loss

    def validate(self) -> dict[str, float]:
        """Score sampled forecasts of the same cases each time."""
        design = self.network.design
        tally, count = Tally(design.future), 1 if design.objective == "mse" else MEMBERS
        for number in range(CASES):
            series, frame, row, column = self.unseen.where(design.crop, np.random.default_rng(number))
            frames = range(frame + 1 - design.past, frame + 1 + design.future)
            rain = RATES[np.stack([series.cut(k, row, column, (design.crop, design.crop)) for k in frames])]
            members = self.stages.members(rain[: design.past], count, design.future, STEPS, number)
            tally.add(np.stack(list(members)), rain[design.past :])
        scores = tally.result()
        skill = scores["csi_m"] or 0.0
        # Of equal scores, as on dry scans, the later wins.
        return {"score": skill + 1e-13 * self.update, "csi_m": skill, "crps": scores["crps"] or 0.0}
