"""One update, and validation, for pre-training and for labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.schedules import warm_cosine
from heptad.shared.soap import Soap
from heptad.shared.training import Batch

from ..scores import score
from ..trials import TRAIN, VALIDATION
from .corpus import IGNORED, Corpus
from .model import Model
from .network.contrast import contrast, draw_distractors, within
from .network.tokens import log_amplitudes
from .scoring import AT_ONCE, Stream, channels_for, levels_for, segments
from .windows import narrowed

WARM_UP = 0.1
# The spread of an example's log gain, the share of updates with fewer channels, and of examples with a lower rate
GAIN, THINNED, NARROWED = 0.4, 0.4, 0.3
# The share of a detector's examples that are made fainter than usual and called background, and their lowest log level
FADED, FAINTEST = 0.15, -2.5
VALIDATED = 1 << 18  # tokens at most


@dataclass(frozen=True)
class Recipe:
    optimizer: str = "soap"
    learning_rate: float = 3e-3
    weight_decay: float = 0.3
    batch_size: int = 32
    keep: int = 32  # channels at most, drawn anew for each update
    vary: bool = True  # give examples another sign, gain and rate, and fewer channels
    lora: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise InputError(f"optimizer {self.optimizer!r} is not known; choose soap or adamw")
        for name, least in (("batch_size", 1), ("keep", 0), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf):
            raise InputError("learning_rate must be positive, and weight_decay at least 0")


def schedule(fraction: float) -> float:
    return warm_cosine(fraction, WARM_UP)


def make_optimizer(network: nn.Module, name: str, rate: float, decay: float) -> torch.optim.Optimizer:
    trained = [p for p in network.parameters() if p.requires_grad]
    matrices, others = ([p for p in trained if (p.ndim == 2) == flag] for flag in (True, False))
    if name == "soap":
        return Soap(matrices, others, rate, decay)
    groups = [{"params": matrices, "weight_decay": decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, rate, fused=True)


@dataclass(frozen=True)
class Examples:
    x: Tensor  # (B, T, C, S)
    levels: Tensor  # (B, C, 2)
    labels: Tensor  # (B, T)


class Learner:
    def __init__(self, model: Model, corpus: Corpus, recipe: Recipe) -> None:
        self.model, self.corpus, self.recipe, self.design = model, corpus, recipe, model._design
        self.keep = min(filter(None, (recipe.keep, self.design.most_channels, 1 << 30)))
        self.fitted = [np.flatnonzero((corpus.split == TRAIN) & (corpus.labels == k)) for k in np.unique(corpus.labels)]
        self.fitted = [numbers for numbers in self.fitted if len(numbers)]

    def step(self, batch: Batch) -> Tensor:
        """Draw every class equally often. Examples of different shapes pass through the network in turn."""
        rng = np.random.default_rng(batch.seed)
        kinds = (rng.integers(len(self.fitted)) + np.arange(len(batch.whole))) % len(self.fitted)
        numbers = [int(rng.choice(self.fitted[kind])) for kind in kinds]
        most = self.keep
        if self.recipe.vary and not self.model.channels and rng.random() < THINNED:
            widest = max(self.corpus.groups[self.corpus.owners[n]].found.live.sum() for n in numbers)
            most = int(np.exp(rng.uniform(0, np.log(1 + min(most, widest)))))
        drawn = list(zip(numbers, rng.integers(1 << 31, size=len(numbers)).tolist(), strict=True))
        # Distractors come from the whole batch, so in pre-training every process cuts all of it.
        drawn, ask = (drawn[batch.share], self._class_logits) if self.model.classes else (drawn, self._token_logits)
        total = torch.zeros(())
        for logits, labels in ask([self._crop(n, most, np.random.default_rng(seed)) for n, seed in drawn], batch):
            losses = nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
            loss = losses.mean() * len(logits) / len(batch.indices)
            torch.autograd.backward(loss)
            total += loss.item()
        return total

    def _class_logits(self, share: list[Examples], batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the logits and the labels of the examples of each shape."""
        last = -1 if self.design.indexing == "published" else 0
        for _, part in _stacked(share):
            x, levels, labels = (tensor.to(batch.device) for tensor in (part.x, part.levels, part.labels))
            yield self.model.network(x, levels)[:, last:], labels[:, last:]

    def _token_logits(self, whole: list[Examples], batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the same for this process's examples, in which the first choice is the next token."""
        network, generator = self.model.network, torch.Generator().manual_seed(batch.seed)
        for places, part in _stacked(whole):
            pool, drawn = draw_distractors(part.x.shape[:3], generator)
            if not (own := [row for row, place in enumerate(places) if place in range(len(whole))[batch.share]]):
                continue
            example, segment, channel = torch.unravel_index(pool, part.x.shape[:3])
            others = part.x[example, segment, channel, None, None], part.levels[example, channel, None]
            pooled = network.tokens(*(tensor.to(batch.device) for tensor in others)).flatten(0, 2)
            x, levels, labels = (tensor[own].to(batch.device) for tensor in (part.x, part.levels, part.labels))
            tokens = network.tokens(x, levels)
            logits = contrast(network.head(network.decoder(tokens)), tokens, (pooled, drawn[own]))
            yield logits, labels[:, 1:, None].clamp(max=0).expand(logits.shape[:3])

    def _crop(self, number: int, most: int, rng: np.random.Generator) -> Examples:
        """Take a context from any sample on, and some channels in their order."""
        (signals, labels), size = self.corpus.example(number), self.design.segment
        group, count = self.corpus.groups[self.corpus.owners[number]], min(self.design.context, len(labels))
        start = int(rng.integers(signals.shape[1] - count * size + 1))
        channels = np.sort(rng.permutation(np.flatnonzero(group.found.live))[:most])
        channels = np.arange(len(signals)) if self.model.channels else channels
        crop, share = signals[None, channels, start : start + count * size], 1.0
        if self.recipe.vary:
            share = rng.choice(list(group.surveys)[1:] or [1.0]) if rng.random() < NARROWED else 1.0
            crop = narrowed(crop, share) * np.float32(rng.choice([-1, 1]) * np.exp(GAIN * rng.standard_normal()))
        levels = torch.from_numpy(levels_for(self.model, group.surveys[share])[None, channels])
        example = Examples(segments(crop, size), levels, torch.tensor(labels[None, round(start / size) :][:, :count]))
        detects = self.model.seizure is not None and len(self.model.classes) == 2 and self.design.amplitude != "none"
        return self._faded(example, rng) if self.recipe.vary and detects and rng.random() < FADED else example

    def _faded(self, example: Examples, rng: np.random.Generator) -> Examples:
        """Lost contact looks like nothing that a few hours of training hold, and must not pass for a seizure."""
        excess = (log_amplitudes(example.x) - example.levels[:, None])[..., 1].mean(2).max()
        labels = torch.where(example.labels == IGNORED, IGNORED, 1 - self.model.classes.index(self.model.seizure))
        return Examples(example.x * (rng.uniform(FAINTEST, 0) - excess).clamp(max=0).exp(), example.levels, labels)

    def _held_out(self) -> Iterator[Examples]:
        """Yield the validation examples, or as many of each class, evenly spread, as the limit allows."""
        corpus, held = self.corpus, np.flatnonzero(self.corpus.split == VALIDATION)
        signals, labels = corpus.example(int(held[0]))
        tokens = len(labels) * min(self.keep, len(signals))
        most = max(8, VALIDATED // tokens // len(self.fitted))
        kinds = (held[corpus.labels[held] == kind] for kind in np.unique(corpus.labels[held]))
        chosen = np.concatenate([numbers[:: -(-len(numbers) // most)] for numbers in kinds])
        chosen, size = np.random.default_rng(0).permutation(chosen), max(1, AT_ONCE // (tokens * self.design.width))
        for start in range(0, len(chosen), size):
            yield from (part for _, part in _stacked([*map(self._whole, chosen[start : start + size].tolist())]))

    def _whole(self, number: int) -> Examples:
        (signals, labels), found = self.corpus.example(number), self.corpus.groups[self.corpus.owners[number]].found
        channels = channels_for(self.model, found, self.keep)
        levels = torch.from_numpy(levels_for(self.model, found)[None, channels])
        return Examples(segments(signals[None, channels], self.design.segment), levels, torch.tensor(labels[None]))

    def validate(self) -> dict[str, float]:
        return self._classified() if self.model.classes else self._predicted()

    def _classified(self) -> dict[str, float]:
        """Score clips whole, and stretches decision by decision. The loss gives every class the same weight."""
        outputs, truths = [], []
        for part in self._held_out():
            logits = Stream(self.model, part.levels)(part.x)
            if self.corpus.groups[0].clips is None:
                outputs.append(logits.flatten(0, 1))
                truths.append(part.labels.reshape(-1, self.design.step).amax(1))
            else:
                outputs.append(logits.mean(1))
                truths.append(part.labels[:, 0])
        labels = torch.cat(truths)
        logits, labels = torch.cat(outputs)[labels != IGNORED], labels[labels != IGNORED]
        if not len(labels):
            raise InputError("all of the validation part is missing or marked as bad")
        losses = nn.functional.cross_entropy(logits, labels, reduction="none")
        loss = float(np.mean([losses[labels == kind].mean() for kind in set(labels.tolist())]))
        scores = score(labels.numpy(), logits.softmax(1).numpy(), np.arange(logits.shape[1]))
        return {"score": -loss, "loss": loss} | {name: value for name, value in scores.items() if value is not None}

    def _predicted(self) -> dict[str, float]:
        """Give how often the next token is picked, by the model and by a copy of the present token."""
        network, hits = self.model.network, dict[str, list[Tensor]]()
        for part in self._held_out():
            x, levels = (t.to(network.head.weight.device) for t in (part.x[:, : self.design.context], part.levels))
            tokens = network.tokens(x, levels)
            for name, guess in (("", network.head(network.decoder(tokens))), ("copy_", tokens)):
                logits = contrast(guess, tokens)
                found = {f"{name}top1": logits[..., 0] > logits[..., 1:].amax(-1)}
                found |= {} if name else {"loss": -logits.log_softmax(-1)[..., 0]}
                if x.shape[1] > 2:
                    found[f"{name}within"], found["within_chance"] = within(guess, tokens)
                for key, value in found.items():
                    hits.setdefault(key, []).append(value.flatten().float())
        means = {key: float(torch.cat(values).mean()) for key, values in hits.items()}
        return {"score": -means["loss"], **means}


def _stacked(examples: list[Examples]) -> Iterator[tuple[list[int], Examples]]:
    """Yield the places of the examples of each shape, and those examples as one."""
    for shape in dict.fromkeys(example.x.shape for example in examples):
        places = [place for place, example in enumerate(examples) if example.x.shape == shape]
        parts = ([getattr(examples[place], name) for place in places] for name in ("x", "levels", "labels"))
        yield places, Examples(*map(torch.cat, parts))
