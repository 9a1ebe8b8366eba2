"""Demonstrations from files or from memory, behind one description."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from ..demonstrations import Demonstrations, Episode, open_demonstrations
from .design import Robot

Data = PathLike | Demonstrations | Iterable[Episode]


@dataclass(frozen=True)
class Source:
    robot: Robot
    lengths: Sequence[int]
    instructions: Sequence[str]
    read: Callable[[Sequence[int], int], Iterator[Episode]]
    name: str = "the data"  # as a message starts

    def chosen(self, episodes: Iterable[int] | None) -> list[int]:
        numbers = list(range(len(self.lengths)) if episodes is None else dict.fromkeys(map(int, episodes)))
        if not numbers or not 0 <= min(numbers) <= max(numbers) < len(self.lengths):
            wrong = next((f"episode {k}" for k in numbers if not 0 <= k < len(self.lengths)), "none")
            raise InputError(f"{self.name} has the episodes 0 to {len(self.lengths) - 1}, and {wrong} was asked for")
        return numbers


def source_of(data: Data, opener: Callable[[PathLike], Demonstrations] = open_demonstrations) -> Source:
    if isinstance(data, str | os.PathLike):
        data = opener(data)
        # Whoever gives a path never sees the data set's own list.
        for warning in data.warnings:
            warnings.warn(warning, stacklevel=3)
    if isinstance(data, Demonstrations):
        files, height = data, data.all_cameras[data.cameras[0]][0]
        robot = Robot(tuple(data.cameras), height, data.action_dim, data.state_dim, fps=data.fps)
        robot = replace(robot, action_names=data.action_names, action_keys=data.action_keys, state_keys=data.state_keys)
        name = f"{data.path}: the data"
        return Source(robot, data.lengths, data.instructions, lambda ks, size: files.episodes(ks, size=size), name)
    episodes = list(data)
    if not episodes or not all(isinstance(episode, Episode) for episode in episodes):
        raise InputError("the demonstrations must be a path, or one or more of Episode(images, actions, instruction)")
    first = episodes[0]
    height, state_dim = next(iter(first.images.values())).shape[1], 0 if first.state is None else first.state.shape[1]
    robot = Robot(tuple(first.images), height, first.actions.shape[1], state_dim)
    lengths, instructions = [len(e.actions) for e in episodes], [e.instruction for e in episodes]
    return Source(robot, lengths, instructions, lambda ks, _: (episodes[k] for k in ks))
