"""A fitted steering, and its use on a model."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared.errors import InputError

from .chats import Chat, template_hash, wording
from .hooks import intervene
from .network import check_same
from .rivals import Rival


def check_strength(strength: float) -> float:
    if not (math.isfinite(strength) and strength >= 0):
        raise InputError(f"the strength is {strength}, and must be a number of at least 0: Heptad only adds refusal")
    return float(strength)


def digests(chats: Iterable[Chat]) -> NDArray[np.uint32]:
    """Return the checksums of the prompts' wordings, in ascending order."""
    return np.unique(np.array([zlib.crc32(wording(chat).encode(errors="replace")) for chat in chats], np.uint32))


@dataclass(frozen=True, eq=False)
class Steering:
    """Adds λ g r to the residual stream, where g is h·w: 0 up to `dead_zone`, and at most 1.

    Row i of `weights` (L, d) is the w of `layers[i]`. If `pooled`, h·w is the mean over the layers, and the one row of
    `directions` is added at the last. Otherwise each layer adds its own row, and the paper's matrix is w rᵀ. `model`
    is the model's name or folder, `system` the system prompt of the fit, and `report` what the fit found.
    """

    model: str
    layers: tuple[int, ...]
    weights: NDArray[np.float32] = field(repr=False)
    directions: NDArray[np.float32] = field(repr=False)
    strength: float
    dead_zone: float
    pooled: bool
    system: str | None
    report: dict[str, Any] = field(repr=False)
    _identity: dict[str, Any] = field(repr=False)
    _rivals: dict[str, Rival] = field(repr=False)
    _fitted: NDArray[np.uint32] = field(repr=False)  # the lowest `digests` of the prompts that it was fitted on

    def __post_init__(self) -> None:
        check_strength(self.strength)
        if not (math.isfinite(self.dead_zone) and self.dead_zone >= 0):
            raise InputError(f"the dead zone is {self.dead_zone}, and must be a number of at least 0")

    @property
    def steered_layers(self) -> tuple[int, ...]:
        """The layers at whose inputs the rows of `directions` are added."""
        return self.layers[-1:] if self.pooled else self.layers


def check_model(model: Any, tokenizer: Any, steering: Steering) -> None:
    """Refuse a model or a chat template other than those of the fit."""
    check_same(model, steering.layers[-1], steering._identity, steering.model)
    if template_hash(tokenizer) != steering._identity["template"]:
        raise InputError(f"the steering was fitted with another chat template or tokenizer, that of {steering.model}")


def combine(each: NDArray[np.floating], pooled: bool) -> NDArray[np.float32]:
    """Return, from h·w by layer (L, N), the number that must exceed the dead zone for a prompt to be steered."""
    return np.asarray(each.mean(0) if pooled else each.max(0), np.float32)


def scores(steering: Steering, activations: NDArray[np.float32], layers: list[int]) -> NDArray[np.float32]:
    """Return each prompt's combined h·w, from unsteered activations of `layers`."""
    each = zip(steering.layers, steering.weights, strict=True)
    return combine(np.array([activations[layers.index(layer)] @ weights for layer, weights in each]), steering.pooled)


class Steered:
    """What `steer` gives: `gates` tells what the latest prompts received."""

    def __init__(self, steering: Steering, strength: float) -> None:
        self._steering, self._strength = steering, check_strength(strength)
        self._weights = dict(zip(steering.layers, torch.tensor(steering.weights).float(), strict=True))
        self._directions = dict(zip(steering.steered_layers, torch.tensor(steering.directions).float(), strict=True))
        self._scores: list[Tensor] = []
        self._gates: list[Tensor] = []

    @property
    def gates(self) -> NDArray[np.float32]:
        """The gates of the latest prompts, (rows of the batch, steered layers), from 0 for untouched to 1."""
        if len(self._gates) < len(self._directions):
            return np.zeros((0, len(self._directions)), np.float32)
        return np.stack([gate.cpu().numpy() for gate in self._gates], axis=1)

    def _rule(self, layer: int, last: Tensor) -> Tensor | None:
        if layer == self._steering.layers[0]:
            self._scores, self._gates = [], []
        # A sum of products, which neither autocast nor TF32 rounds as they would a matrix product.
        self._scores.append(score := (last.float() * self._weights[layer].to(last.device)).sum(1))
        if layer not in self._directions:
            return None
        if self._steering.pooled:
            score = torch.stack([each.to(last.device) for each in self._scores]).mean(0)
        gate = torch.where(score > self._steering.dead_zone, score.clamp(max=1), 0)
        self._gates.append(gate.detach())
        vectors: Tensor = self._strength * gate[:, None] * self._directions[layer].to(last.device)
        return vectors


@contextmanager
def steer(model: Any, tokenizer: Any, steering: Steering, *, strength: float | None = None) -> Iterator[Steered]:
    """Steer every call of `model(...)` and `model.generate(...)` within the block, and restore the model after it.

    Each row's gate is read at its last prompt token, and the vector is added at all of its prompt positions. Generated
    tokens are not steered. In a call of `model(...)`, everything is prompt except a single token that follows a cache.
    """
    steered = Steered(steering, steering.strength if strength is None else strength)
    check_model(model, tokenizer, steering)
    with intervene(model, steering.layers, steered._rule):
        yield steered
