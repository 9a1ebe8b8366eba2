"""Any Gymnasium environment with images, as a policy sees it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from ..tasks.catalogue import TASKS, make_task, task_name
from .model import Model
from .observations import as_array, camera_images, joint_state, short_name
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
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(
            f"the task {task!r} cannot be made: {str(error).splitlines()[0]} "
            f"(choose {', '.join(TASKS)}, or a Gymnasium id such as package:Name-v0)"
        ) from None


def check_actions(env: Any, model: Model) -> None:
    space, wanted = env.action_space, model.robot.action_dim
    if not isinstance(space, gymnasium.spaces.Box) or np.prod(space.shape) != wanted:
        raise InputError(f"the policy gives {wanted} numbers, and the task takes {space}")


@dataclass(frozen=True)
class Seen:
    images: NDArray[np.uint8]
    instruction: str | None
    state: Array


def look(env: Any, model: Model, observation: Any, info: Mapping[str, Any]) -> Seen:
    """Find the images, the instruction and the state by their keys. Without an image, the environment renders one."""
    entries = dict(_flat("", observation))
    images: Any = {key: value for key, value in entries.items() if _is_image(value)}
    if not images and (env.render_mode != "rgb_array" or (images := env.render()) is None):
        raise InputError("the task's observations hold no image, and it does not render one as rgb_array")
    texts = {short_name(key): v for key, v in (*_flat("", info), *entries.items()) if isinstance(v, str)}
    vectors = {short_name(key): v for key, v in entries.items() if not isinstance(v, str) and not _is_image(v)}
    own = [short_name(key) for key in model.robot.state_keys]
    keys = own if own and set(own) <= set(vectors) else [key for key in (*STATES, "") if key in vectors][:1]
    state = np.concatenate([as_array(vectors[key]).ravel() for key in keys]) if keys and model.robot.state_dim else None
    instruction = next((texts[key] for key in INSTRUCTIONS if key in texts), None)
    return Seen(camera_images(model, images), instruction, joint_state(model, state))


def succeeded(info: Mapping[str, Any]) -> bool | None:
    return next((bool(as_array(info[key]).any()) for key in SUCCESSES if key in info), None)


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat(f"{name}.{key}" if name else str(key), inner)
    else:
        yield name, value


def _is_image(value: Any) -> bool:
    sizes = sorted(size for size in getattr(value, "shape", ()) if size > 1)
    return len(sizes) == 3 and sizes[0] in (3, 4) and sizes[1] > 4
