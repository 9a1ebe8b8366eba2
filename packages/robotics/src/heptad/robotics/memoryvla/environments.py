"""Any Gymnasium environment with images, as a policy sees it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from ..tasks.catalogue import TASKS, make_task, task_name
from .model import Model
from .names import find_keys, last_part
from .observations import as_array, camera_images, joint_state
from .scaling import Array

Task = str | Callable[[], Any] | gymnasium.Env[Any, Any]
INSTRUCTIONS = ("instruction", "language_instruction", "task_description", "mission", "task")
STATES = ("state", "agent_pos", "proprio", "qpos")
SUCCESSES = ("is_success", "success")


def open_environment(task: Task, size: int, options: Mapping[str, Any]) -> Any:
    if not isinstance(task, str):
        return task if isinstance(task, gymnasium.Env) else task(**options)
    try:
        if task_name(task):
            return make_task(task, **{"size": size, **options})
        env = gymnasium.make(task, **options)
        if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(task, **{**options, "render_mode": "rgb_array"})
        return env
    except InputError:
        raise
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        hint = f"choose {', '.join(TASKS)}, or a Gymnasium id such as package:Name-v0"
        if isinstance(error, ImportError):
            hint = "for a module in this folder, set PYTHONPATH=."
        cause = str(error).partition("\n")[0]
        raise InputError(f"the task {task!r} cannot be made: {cause} ({hint})") from None


def check_actions(env: Any, model: Model) -> None:
    space, wanted, span = env.action_space, model.robot.action_dim, model.scaling.actions
    if not isinstance(space, gymnasium.spaces.Box) or np.prod(space.shape) != wanted:
        raise InputError(f"the policy gives {wanted} numbers, and the task takes {space}")
    low, high = space.low.ravel(), space.high.ravel()
    cut = np.abs(span.clip(low, high) - span).sum(0) > (span[1] - span[0]) / 2 + 1e-6
    for k in np.flatnonzero(cut)[:1]:
        warnings.warn(
            f"the policy's action {k + 1} runs from {span[0, k]:.3g} to {span[1, k]:.3g}, and is clipped to the "
            f"task's {low[k]:.3g} to {high[k]:.3g}; the units may differ",
            stacklevel=3,
        )


def fitted(action: Array, space: Any) -> NDArray[Any]:
    """Return an action in the shape, the bounds and the type of a Box."""
    bounded = action.reshape(space.shape).clip(space.low, space.high)
    return np.asarray(bounded if space.dtype.kind == "f" else bounded.round(), space.dtype)


@dataclass(frozen=True)
class Seen:
    images: NDArray[np.uint8]
    instruction: str | None
    state: Array


def look(env: Any, model: Model, cameras: Sequence[str], observation: Any, info: Mapping[str, Any]) -> Seen:
    """Find the images, the instruction and the state by their keys. Without an image, the environment renders one.

    `cameras`, if any, are the keys to take for the policy's own, in their order.
    """
    entries = dict(_flat("", observation))
    images: Any = {key: value for key, value in entries.items() if _is_image(value)}
    images = images or {key: value for key, value in entries.items() if _is_grey(value)}
    vectors = {key: value for key, value in entries.items() if not isinstance(value, str) and key not in images}
    if cameras:
        if len(keys := find_keys(cameras, images)) != len(own := model.robot.cameras):
            raise InputError(f"--camera must name {len(own)} of the task's images: {', '.join(images) or 'none'}")
        images = {camera: images[key] for camera, key in zip(own, keys, strict=True)}
    if not images and (env.render_mode != "rgb_array" or (images := env.render()) is None):
        raise InputError("the task's observations hold no image, and it does not render one as rgb_array")
    texts = {last_part(key): v for key, v in (*_flat("", info), *entries.items()) if isinstance(v, str)}
    choices = (model.robot.state_keys, *([key] for key in (*STATES, ""))) if model.robot.state_dim else ()
    keys = next((found for wanted in choices if (found := find_keys(wanted, vectors))), [])
    state = np.concatenate([as_array(vectors[key]).ravel() for key in keys]) if keys else None
    instruction = next((texts[key] for key in INSTRUCTIONS if key in texts), None)
    return Seen(camera_images(model, images), instruction, joint_state(model, state))


def succeeded(info: Mapping[str, Any]) -> bool | None:
    return next((bool(as_array(info[key]).any()) for key in SUCCESSES if key in info), None)


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple) and any(map(_is_image, value)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat(f"{name}.{key}" if name else str(key), inner)
    else:
        yield name, value


def _is_image(value: Any) -> bool:
    sizes = sorted(size for size in getattr(value, "shape", ()) if size > 1)
    return len(sizes) == 3 and sizes[0] in (3, 4) and sizes[1] > 4


def _is_grey(value: Any) -> bool:
    sizes = [size for size in getattr(value, "shape", ()) if size > 1]
    return len(sizes) == 2 and min(sizes) >= 16 and str(value.dtype).endswith("uint8")
