"""Demonstrations by the scripted experts."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from heptad.shared.errors import ComputationError, InputError

from ..demonstrations import Episode
from .catalogue import make_task
from .tabletop import Tabletop

MOST_FAILURES = 50


def episode_seed(purpose: str, seed: int, number: int) -> int:
    """Return a seed that no other purpose, seed or episode has, so that evaluation never meets a recorded layout."""
    return (2 * seed + ("record", "evaluate").index(purpose)) * 2**32 + number


def demonstrate(
    task: str,
    episodes: int,
    *,
    size: int = 64,
    wait: int | tuple[int, int] | None = None,
    noise: float = 0.008,
    seed: int = 0,
) -> Iterator[Episode]:
    """Yield successful episodes of a task's expert.

    The hand is pushed off the expert's course by `noise` metres, while the clean action is recorded. So the
    demonstrations also show how to recover.
    """
    if episodes < 1 or not 0 <= noise < np.inf:
        raise InputError(f"episodes must be at least 1 and noise at least 0, not {episodes} and {noise}")
    return islice(_successes(make_task(task, size=size, wait=wait), noise, seed), episodes)


def _successes(env: Tabletop, noise: float, seed: int) -> Iterator[Episode]:
    failures = 0
    for number in count():
        observation, _ = env.reset(seed=episode_seed("record", seed, number))
        rng, push, frames = np.random.default_rng([seed, number]), np.zeros(4), []
        while True:
            action = env.expert()
            frames.append((observation["image"], action, observation["state"]))
            push = 0.6 * push + 0.8 * noise * rng.standard_normal(4) * [1, 1, 0.5, 0]
            observation, reward, ended, late, _ = env.step(action + push)
            if ended or late:
                break
        failures = 0 if reward else failures + 1
        if failures == MOST_FAILURES:
            raise ComputationError(f"the expert failed {failures} times in a row; give less noise than {noise} m")
        if reward:
            images, actions, states = map(np.array, zip(*frames, strict=True))
            yield Episode({"front": images}, actions, env.instruction, states)
