"""Acting in several episodes side by side, one frame at a time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared.errors import ComputationError, InputError

from .model import Model
from .network.diffusion import LEVELS
from .network.memory import Bank
from .scaling import Array

# How much more an earlier prediction counts for agreeing with the newest, as in CogACT.
AGREEMENT = 0.1


@dataclass(frozen=True)
class Sampling:
    """How chunks are drawn and joined.

    `steps` of DDIM run with `guidance`, from noise times `temperature`. The action is a mean of what the last
    `ensemble` chunks foresaw for this moment.
    """

    steps: int = 10
    guidance: float = 1.5
    temperature: float = 1.0
    ensemble: int = 2

    def __post_init__(self) -> None:
        if not (1 <= self.steps <= LEVELS and self.ensemble >= 1):
            raise InputError(
                f"steps must be 1 to {LEVELS} and ensemble at least 1, not {self.steps} and {self.ensemble}"
            )
        if not (0 <= self.guidance <= 100 and 0 <= self.temperature <= 100):
            raise InputError(f"guidance and temperature must be 0 to 100, not {self.guidance} and {self.temperature}")


def draw(model: Model, sampling: Sampling, p: Tensor, c: Tensor, noise: NDArray[Any], state: Array) -> Array:
    """Return a chunk (F, T, A), in the data's units, for each frame's fused tokens and standard noise (F, T, A)."""
    start = torch.as_tensor(sampling.temperature * noise[:, None]).to(p)
    chunks = model.network.expert.sample(p, c, start, sampling.steps, sampling.guidance)[:, 0].float().cpu().numpy()
    if not np.isfinite(chunks).all():
        raise ComputationError("the policy's actions are not finite")
    return model.scaling.decode(chunks, state)


def ensembled(foreseen: Array) -> Array:
    """Join predictions (K, B, A) of one action, the newest first, each weighted by exp(0.1 cos) to the newest."""
    units = foreseen / (np.linalg.norm(foreseen, axis=-1, keepdims=True) + 1e-7)
    weights = np.exp(AGREEMENT * (units * units[0]).sum(-1, keepdims=True))
    return np.asarray((weights * foreseen).sum(0) / weights.sum(0), np.float32)


class Actor:
    """The memories of some episodes that began together. Each draws its noise from its own seed."""

    def __init__(self, model: Model, sampling: Sampling, seeds: Sequence[int]) -> None:
        self.model, self.sampling = model, sampling
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._memories: dict[str, Any] = {"perceptual": None, "cognitive": None}
        self._instructions: list[str] | None = None
        self._words: tuple[Tensor, Tensor]
        self.chunks: deque[tuple[int, Array]] = deque(maxlen=sampling.ensemble)

    @property
    def banks(self) -> dict[str, Bank]:
        return {stream: held for stream, held in self._memories.items() if isinstance(held, Bank)}

    @torch.inference_mode()
    def act(self, images: NDArray[np.uint8], instructions: list[str], state: Array, time: int) -> Array:
        """Return actions (B, A) for images (B, cameras, size, size, 3). `time` is the frame's index in strides."""
        model, network, design = self.model, self.model.network, self.model.design
        if instructions != self._instructions:
            text = model.text(instructions)
            self._instructions, self._words = instructions, (network.reader.prepare(*text), text.known)
        views, scaled = (
            torch.tensor(x, device=model.device) for x in (model.views(images), model.scaling.state(state))
        )
        p, c = network.encode(views, scaled, *self._words)
        p, self._memories["perceptual"] = network.perceptual.step(p, time, self._memories["perceptual"])
        c, self._memories["cognitive"] = network.cognitive.step(c, time, self._memories["cognitive"])
        noise = np.array([rng.standard_normal((design.chunk, model.robot.action_dim)) for rng in self._generators])
        self.chunks.appendleft((time, draw(model, self.sampling, p, c, noise, state)))
        foreseen = [chunk[:, time - made] for made, chunk in self.chunks if time - made < design.chunk]
        return model.scaling.switched(ensembled(np.array(foreseen)))
