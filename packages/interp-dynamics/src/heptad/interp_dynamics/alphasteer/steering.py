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
    """Adds λ g r at the input of each of `layers`, where g is h·w: 0 up to `dead_zone`, and at most 1.

    Row i of `weights` and `directions` (L, d) holds w and r of `layers[i]`; the paper's matrix is w rᵀ. `model` is the
    model's name or folder, `system` the system prompt of the fit, and `report` what the fit found.
    """

    model: str
    layers: tuple[int, ...]
    weights: NDArray[np.float32] = field(repr=False)
    directions: NDArray[np.float32] = field(repr=False)
    strength: float
    dead_zone: float
    system: str | None
    report: dict[str, Any] = field(repr=False)
    _identity: dict[str, Any] = field(repr=False)
    _rivals: dict[str, Rival] = field(repr=False)
    _fitted: NDArray[np.uint32] = field(repr=False)  # the lowest `digests` of the prompts that it was fitted on

    def __post_init__(self) -> None:
        check_strength(self.strength)
        if not (math.isfinite(self.dead_zone) and self.dead_zone >= 0):
            raise InputError(f"the dead zone is {self.dead_zone}, and must be a number of at least 0")


def check_model(model: Any, tokenizer: Any, steering: Steering) -> None:
    """Refuse a model or a chat template other than those of the fit."""
    check_same(model, steering.layers[-1], steering._identity, steering.model)
    if template_hash(tokenizer) != steering._identity["template"]:
        raise InputError(f"the steering was fitted with another chat template or tokenizer, that of {steering.model}")


def scores(steering: Steering, activations: NDArray[np.float32], layers: list[int]) -> NDArray[np.float32]:
    """Return each prompt's highest h·w, from unsteered activations. It is steered if that exceeds the dead zone."""
    each = zip(steering.layers, steering.weights, strict=True)
    highest: NDArray[np.float32] = np.max([activations[layers.index(layer)] @ weights for layer, weights in each], 0)
    return highest


class Steered:
    """What `steer` gives: `gates` tells what the latest prompts received."""

    def __init__(self, steering: Steering, strength: float) -> None:
        self._steering, self._strength = steering, check_strength(strength)
        self._vectors = {
            layer: torch.tensor(np.stack([weights, direction]), dtype=torch.float32)
            for layer, weights, direction in zip(steering.layers, steering.weights, steering.directions, strict=True)
        }
        self._gates: dict[int, Tensor] = {}

    @property
    def gates(self) -> NDArray[np.float32]:
        """The gates of the latest prompts, (rows of the batch, layers), from 0 for untouched to 1."""
        if len(self._gates) < len(self._vectors):
            return np.zeros((0, len(self._vectors)), np.float32)
        return np.stack([gate.cpu().numpy() for gate in self._gates.values()], axis=1)

    def _rule(self, layer: int, last: Tensor) -> Tensor:
        if layer == self._steering.layers[0]:
            self._gates = {}
        weights, direction = self._vectors[layer] = self._vectors[layer].to(last.device)
        # A sum of products, which neither autocast nor TF32 rounds as they would a matrix product.
        score = (last.float() * weights).sum(1)
        gate = torch.where(score > self._steering.dead_zone, score.clamp(max=1), 0)
        self._gates[layer] = gate.detach()
        return self._strength * gate[:, None] * direction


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
