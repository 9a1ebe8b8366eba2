"""Scoring a policy in closed loop."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from ..tasks.catalogue import task_name
from ..tasks.recording import episode_seed
from .acting import Actor
from .environments import Task, check_actions, fitted, look, open_environment, succeeded
from .observations import as_rgb
from .policy import Policy, wording

SIDE_BY_SIDE = 25
# For an environment that never ends an episode.
MOST_STEPS = 20_000


@dataclass
class Rollout:
    """One episode. `retrieved` has, for each bank and frame, the frame at which each entry begins and its attention."""

    success: bool | None = None
    reward: float = 0.0
    steps: int = 0
    instruction: str = ""
    frames: list[NDArray[np.uint8]] = field(default_factory=list)
    retrieved: dict[str, dict[int, tuple[NDArray[Any], NDArray[Any]]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """`success_rate` and its 95% Wilson `interval` are None for a task that never says whether it succeeded."""

    success_rate: float | None
    interval: tuple[float, float] | None
    mean_reward: float
    rollouts: list[Rollout]
    fps: float


def evaluate(
    policy: Policy,
    task: Task,
    episodes: int = 50,
    *,
    options: Mapping[str, Any] | None = None,
    instruction: str | None = None,
    cameras: Sequence[str] = (),
    max_steps: int | None = None,
    watch: int = 0,
    seed: int = 0,
    on_progress: Callable[[float, str], None] | None = None,
) -> Evaluation:
    """Run `episodes` of a task's name, a Gymnasium id, an environment, or a function that makes one with `options`.

    An episode is a success once `info` has a true "is_success" or "success". The first `watch` episodes keep their
    frames and what was retrieved. The four tasks never give a layout that `demonstrate` gives. `cameras` are the
    observation's keys to take for the policy's own, where their names differ.
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise InputError(f"episodes and max_steps must be at least 1, not {episodes} and {max_steps}")
    own = isinstance(task, str) and task_name(task) is not None
    # Other environments may pass their seed to code that takes 32 bits.
    seeds = [episode_seed("evaluate", seed, k) if own else (10**6 * (seed + 1) + k) % 2**32 for k in range(episodes)]
    rollouts: list[Rollout] = []
    keys, most = [cameras] if isinstance(cameras, str) else cameras, max_steps or MOST_STEPS
    with ExitStack() as stack:
        envs = []
        for _ in range(min(episodes, SIDE_BY_SIDE) if own else 1):
            envs.append(open_environment(task, policy._model.robot.height, options or {}))
            if not isinstance(task, gymnasium.Env):
                stack.callback(envs[-1].close)
        check_actions(envs[0], policy._model)
        while (done := len(rollouts)) < episodes:
            batch = seeds[done : done + len(envs)]
            rollouts += _run(policy, envs[: len(batch)], batch, instruction, keys, most, watch - done)
            if on_progress:
                on_progress(len(rollouts) / episodes, f"{sum(bool(r.success) for r in rollouts)} of {len(rollouts)}")
        fps = envs[0].metadata.get("render_fps") or policy.fps or 10
    reward = float(np.mean([rollout.reward for rollout in rollouts]))
    if all(rollout.success is None for rollout in rollouts):
        return Evaluation(None, None, reward, rollouts, fps)
    from scipy.stats import binomtest

    test = binomtest(sum(bool(rollout.success) for rollout in rollouts), episodes)
    low, high = test.proportion_ci(method="wilson")
    return Evaluation(float(test.statistic), (float(low), float(high)), reward, rollouts, fps)


def _run(
    policy: Policy,
    envs: Sequence[Any],
    seeds: Sequence[int],
    instruction: str | None,
    cameras: Sequence[str],
    most: int,
    watch: int,
) -> list[Rollout]:
    model, stride = policy._model, policy._model.robot.stride
    actor, rollouts = Actor(model, policy._sampling, seeds), [Rollout() for _ in envs]
    seen = [look(env, model, cameras, *env.reset(seed=seed)) for env, seed in zip(envs, seeds, strict=True)]

    def film(k: int) -> None:
        if k < watch:
            rendered = envs[k].render() if envs[k].render_mode == "rgb_array" else None
            # An environment may draw every frame into the same array.
            rollouts[k].frames.append(seen[k].images[0] if rendered is None else as_rgb(rendered).copy())

    running = list(range(len(envs)))
    for frame in range(most):
        if frame % stride == 0:
            for rollout, one in zip(rollouts, seen, strict=True):
                # An environment may give its instruction only at the start.
                rollout.instruction = wording(model, instruction or one.instruction or rollout.instruction or None)
            images, states = np.array([one.images for one in seen]), np.array([one.state for one in seen])
            actions = actor.act(images, [rollout.instruction for rollout in rollouts], states, frame // stride)
            for k in (k for k in running if k < watch):
                for stream, bank in actor.banks.items():
                    found = stride * bank.attended[k].cpu().numpy(), bank.attention[k].cpu().numpy()
                    rollouts[k].retrieved.setdefault(stream, {})[frame] = found
        for k in running.copy():
            film(k)
            rollout = rollouts[k]
            observation, reward, ended, late, info = envs[k].step(fitted(actions[k], envs[k].action_space))
            seen[k], verdict = look(envs[k], model, cameras, observation, info), succeeded(info)
            rollout.reward, rollout.steps = rollout.reward + float(reward), frame + 1
            rollout.success = rollout.success if verdict is None else verdict
            if ended or late or verdict:
                film(k)
                running.remove(k)
        if not running:
            break
    return rollouts
