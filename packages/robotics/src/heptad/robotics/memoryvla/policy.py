"""A trained policy, as a robot's control loop uses it."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from heptad.shared.devices import choose_device
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from .acting import Actor, Sampling
from .model import Model
from .observations import camera_images, joint_state
from .scaling import Array
from .storage import load_model, save_model


class Policy:
    """`train` makes one, and `load_policy` opens one. Call `reset` before each episode, and `act` on each frame."""

    def __init__(self, model: Model, sampling: Sampling, training: dict[str, Any]) -> None:
        self._model, self._sampling = model, sampling
        self.training = training
        self._losses: dict[int, float] = {}  # of each update in this process, to be drawn and not saved
        self.reset()

    @property
    def cameras(self) -> tuple[str, ...]:
        return self._model.robot.cameras

    @property
    def fps(self) -> float | None:
        """The rate of the demonstrations, at which `act` expects frames."""
        return self._model.robot.fps

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self._model.robot.action_names

    @property
    def chunk(self) -> Array | None:
        """The newest chunk (T, A), one action for every stride of frames."""
        return self._model.scaling.switched(self._actor.chunks[0][1][0]) if self._actor.chunks else None

    def reset(self, seed: int = 0) -> None:
        """Forget the episode. `seed` fixes the noise of the next one."""
        self._actor, self._frame = Actor(self._model, self._sampling, [seed]), -1
        self._action = np.zeros(0, np.float32)

    def act(self, image: Any, instruction: str | None = None, state: Any = None, *, frame: int | None = None) -> Array:
        """Return the action for this frame, in the units of the demonstrations.

        `image` is RGB of any size, or a dict of them by camera. `instruction` may be left out if all demonstrations
        had the same. `frame` is the index in the episode, for a loop that drops frames. Within one stride of frames
        the action is held.
        """
        model, now = self._model, self._frame + 1 if frame is None else int(frame)
        if now <= self._frame:
            raise InputError(f"frame {now} does not follow frame {self._frame}; call reset() for a new episode")
        if (time := now // model.robot.stride) > self._frame // model.robot.stride:
            images, joints = camera_images(model, image), joint_state(model, state)
            self._action = self._actor.act(images[None], [wording(model, instruction)], joints[None], time)[0]
        self._frame = now
        return self._action.copy()

    def save(self, folder: PathLike) -> None:
        save_model(self._model, self._sampling, self.training, folder)


def wording(model: Model, instruction: str | None) -> str:
    """Return the instruction to follow, after a warning about words that mean nothing to the model."""
    instruction = model.robot.instruction if instruction is None else instruction
    if not isinstance(instruction, str):
        raise InputError(
            f"the policy knows several instructions, and needs one as text (--instruction), not {instruction!r}"
        )
    if unknown := model.unknown_words(instruction):
        warnings.warn(f"no demonstration has the words {', '.join(unknown)}, so they are passed over", stacklevel=3)
    return instruction


def load_policy(
    name: PathLike,
    *,
    device: str = "auto",
    steps: int | None = None,
    guidance: float | None = None,
    temperature: float | None = None,
    ensemble: int | None = None,
) -> Policy:
    """Open a folder from `train`, or the shipped "shell-game". The options replace its own way of sampling.

    `steps` of DDIM run with `guidance`, from noise times `temperature`, and the last `ensemble` chunks are averaged.
    """
    where = choose_device(device)
    model, sampling, training = load_model(name)
    given: dict[str, Any] = {"steps": steps, "guidance": guidance, "temperature": temperature, "ensemble": ensemble}
    return Policy(model.to(where), replace(sampling, **{k: v for k, v in given.items() if v is not None}), training)
