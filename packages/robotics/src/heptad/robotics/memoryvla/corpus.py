"""Demonstrations as the network takes them. Images or frozen features lie in a temporary file, and not in memory."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared.errors import InputError

from ..demonstrations import Episode
from .model import Model
from .observations import camera_images
from .scaling import Array

Index = NDArray[np.intp]


@dataclass(frozen=True)
class Corpus:
    """Every `spacing`th frame of each episode has a view. Actions and states are kept for all frames."""

    views: NDArray[Any]
    starts: Index
    spacing: int
    actions: list[Array]
    states: list[Array]
    instructions: list[str]
    digest: str

    def fused(
        self,
        model: Model,
        episodes: Sequence[int],
        frames: Index,
        change: Callable[[NDArray[Any], Index], NDArray[Any]] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the fused tokens at `frames` (B, Q). Those of one episode lie whole strides apart.

        `change` may alter the views, given the row of each.
        """
        stride, device = model.robot.stride, model.device
        at = torch.as_tensor(frames // stride)
        rows, times = model.network.needed(at).numpy().nonzero()
        seen = frames[rows, 0] % stride + stride * times
        views = self.views[self.starts[np.asarray(episodes)[rows]] + seen // self.spacing]
        state = np.concatenate([self.states[k][seen[rows == row]] for row, k in enumerate(episodes)])
        inputs = change(views, rows) if change else views, model.scaling.state(state)
        text = model.text([self.instructions[k] for k in episodes])
        p, c = model.network(*(torch.as_tensor(x, device=device) for x in inputs), text, at.to(device))
        return p, c


def gather(
    model: Model, episodes: Iterable[Episode], spacing: int, on_episode: Callable[[int], None] | None = None
) -> Corpus:
    robot, digest = model.robot, hashlib.sha256()
    actions, states, instructions, counts = [], [], [], [0]
    try:
        with tempfile.TemporaryFile() as file:
            for number, episode in enumerate(episodes):
                state = episode.state if robot.state_dim and episode.state is not None else episode.actions[:, :0]
                if (found := (episode.actions.shape[1], state.shape[1])) != (robot.action_dim, robot.state_dim):
                    raise InputError(
                        f"an episode has {found[0]} action and {found[1]} state dimensions, and the policy "
                        f"{robot.action_dim} and {robot.state_dim}"
                    )
                frames = range(0, len(state), spacing)
                images = np.array([camera_images(model, {k: v[t] for k, v in episode.images.items()}) for t in frames])
                file.write((views := model.views(images)).tobytes())
                digest.update(images[-1].tobytes() + episode.actions.tobytes() + episode.instruction.encode())
                actions.append(episode.actions)
                states.append(state)
                instructions.append(episode.instruction)
                counts.append(counts[-1] + len(views))
                if on_episode:
                    on_episode(number + 1)
            file.flush()
            mapped = np.asarray(np.memmap(file, views.dtype, "r", shape=(counts[-1], *views.shape[1:])))
    except OSError as error:
        raise InputError(f"frames cannot be kept in {tempfile.gettempdir()}: {error}; set TMPDIR") from None
    return Corpus(mapped, np.array(counts[:-1]), spacing, actions, states, instructions, digest.hexdigest()[:16])
