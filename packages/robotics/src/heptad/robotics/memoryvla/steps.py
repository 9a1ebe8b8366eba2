"""One update, and validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared.devices import Processes
from heptad.shared.errors import InputError
from heptad.shared.soap import Soap
from heptad.shared.training import Batch

from .acting import Sampling
from .corpus import Corpus, Index
from .model import Model
from .open_loop import predict_chunks
from .scaling import Array, chunks_of, to_unit

PRETRAINED_RATE = 2e-5
VALIDATION_EPISODES, VALIDATION_FRAMES = 24, 600


@dataclass(frozen=True)
class Recipe:
    optimizer: str = "soap"
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    batch_size: int = 8  # episodes
    frames: int = 8  # of each episode, that are learnt from in one update
    draws: int = 4  # of noise, for each such frame
    focus: float = 0.5  # the share of those frames that is drawn in proportion to the change in the action
    shift: int = 0  # the most pixels by which an episode's images are moved
    mix: float = 0.0  # how much of the difference between two other episodes' first images is added to them
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise InputError(f"optimizer {self.optimizer!r} is not known; choose soap or adamw")
        for name, least in (("batch_size", 1), ("frames", 1), ("draws", 1), ("shift", 0), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if self.seed >= 2**63:
            raise InputError(f"seed must be under 2^63, not {self.seed}")
        if not 0 <= self.mix <= 10:
            raise InputError(f"mix must be from 0 to 10, not {self.mix}")
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf and 0 <= self.focus <= 1):
            raise InputError("learning_rate must be positive, weight_decay at least 0, and focus from 0 to 1")


@dataclass
class Learner:
    model: Model
    recipe: Recipe
    sampling: Sampling
    corpus: Corpus
    fitted: Sequence[int]
    held_out: Sequence[int]
    losses: dict[int, float] = field(default_factory=dict)  # by update, of this process's share

    def optimizer(self) -> torch.optim.Optimizer:
        network, recipe = self.model.network, self.recipe
        pretrained = {p for m in network.modules() if hasattr(m, "config") for p in m.parameters()}
        tables = {p for m in network.modules() if isinstance(m, nn.Embedding) for p in m.parameters()}
        own = [p for p in network.parameters() if p not in pretrained]
        matrices, others = ([p for p in own if (p.ndim == 2 and p not in tables) == flag] for flag in (True, False))
        if recipe.optimizer == "soap":
            return Soap(matrices, others, recipe.learning_rate, recipe.weight_decay)
        groups: list[dict[str, Any]] = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": others}]
        if pretrained:
            rate = min(PRETRAINED_RATE, recipe.learning_rate)
            groups.append({"params": [p for p in network.parameters() if p in pretrained], "lr": rate})
        return torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True)

    def step(self, batch: Batch) -> Tensor:
        model, corpus, rng = self.model, self.corpus, np.random.default_rng(batch.seed)
        whole = [self.fitted[k % len(self.fitted)] for k in batch.whole.tolist()]
        frames, share = np.array([self._frames(k, rng) for k in whole]), batch.share
        shifts = rng.integers(-self.recipe.shift, self.recipe.shift + 1, (len(whole), 2))[share]
        others = rng.choice(self.fitted, (len(whole), 2))[share]
        with batch.pooled(model.network):
            p, c = corpus.fused(model, whole[share], frames[share], partial(self._disturbed, shifts, others))
        actions, real = (torch.as_tensor(x, device=batch.device) for x in self._targets(whole, frames))
        rows = slice(share.start * self.recipe.frames, share.stop * self.recipe.frames)
        # The loop seeds torch anew for each update and process. All draw the batch's noise from rank 0's seed.
        generator = torch.Generator(batch.device).manual_seed(Processes(batch.device).from_main(torch.initial_seed()))
        loss = model.network.expert.loss(p, c, actions, real, self.recipe.draws, rows, generator)
        torch.autograd.backward(loss)
        self.losses[batch.update + 1] = loss.item()
        return loss

    def validate(self) -> dict[str, float]:
        episodes = self.held_out[:: -(-len(self.held_out) // VALIDATION_EPISODES)]
        found = predict_chunks(self.model, self.sampling, self.corpus, episodes, 0, VALIDATION_FRAMES // len(episodes))
        errors = [self.model.scaling.errors(part.predicted, part.recorded)[part.real] for part in found]
        error = float(np.concatenate(errors).mean())
        return {"score": -error, "chunk_error": error}

    def _targets(self, episodes: Sequence[int], frames: Index) -> tuple[Array, NDArray[np.bool_]]:
        """Return the scaled chunks at each episode's frames, and which of their actions are no padding."""
        model, corpus, pairs = self.model, self.corpus, list(zip(episodes, frames, strict=True))
        found = [chunks_of(corpus.actions[k], at, model.design.chunk, model.robot.stride) for k, at in pairs]
        chunks, real = map(np.concatenate, zip(*found, strict=True))
        return model.scaling.encode(chunks, np.concatenate([corpus.states[k][at] for k, at in pairs])), real

    def _frames(self, episode: int, rng: np.random.Generator) -> Index:
        """Choose the frames to learn from. Decisions are rare beside waiting and moving on, so they are favoured."""
        actions, stride, spacing = self.corpus.actions[episode], self.model.robot.stride, self.corpus.spacing
        frames = np.arange(rng.choice(np.arange(0, min(stride, len(actions)), spacing)), len(actions), stride)
        scaled = to_unit(actions[frames], self.model.scaling.actions)
        change = np.linalg.norm(np.diff(scaled, axis=0, prepend=scaled[:1]), axis=1) + 1e-9
        edges = np.cumsum((1 - self.recipe.focus) / len(frames) + self.recipe.focus * change / change.sum())
        places = (np.arange(self.recipe.frames) + rng.random()) / self.recipe.frames
        return frames[edges[:-1].searchsorted(places)]

    def _disturbed(self, shifts: Index, others: Index, views: NDArray[Any], rows: Index) -> NDArray[Any]:
        """Change all images of an episode alike, as other light or a knocked camera would."""
        for row, (shift, pair) in enumerate(zip(shifts, others, strict=True)):
            part = slice(*rows.searchsorted([row, row + 1]))
            if self.recipe.mix:
                first, second = self.corpus.views[self.corpus.starts[pair]].astype(np.float32)
                views[part] = (views[part] + (self.recipe.mix * (first - second)).astype(np.int16)).clip(0, 255)
            if shift.any():
                down, across = (np.arange(views.shape[2]) + shift[:, None]).clip(0, views.shape[2] - 1)
                views[part] = views[part].take(down, 2).take(across, 3)
        return views
