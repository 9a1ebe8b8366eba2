"""Scoring a policy on recorded episodes, in open loop."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from ..demonstrations import Demonstrations, open_demonstrations
from .corpus import gather
from .observations import short_name
from .open_loop import predict_chunks
from .policy import Policy, wording
from .scaling import Array
from .sources import Data, source_of


@dataclass(frozen=True)
class OfflineEvaluation:
    """Mean absolute errors of the chunks that lie wholly inside an episode, in halves of each dimension's span.

    `baselines` has the error of the "mean action" and, if the state has the action's size, of "holding the state".
    `predicted` and `recorded` are the first episode's chunks (frames, T, A), in the data's units.
    """

    chunk_error: float
    by_step: list[float]
    by_episode: dict[int, float]
    baselines: dict[str, float]
    chunks: int
    predicted: Array
    recorded: Array


def open_as_trained(policy: Policy, path: PathLike) -> Demonstrations:
    """Open a data set with the policy's own keys, where it has them."""
    robot = policy._model.robot
    try:
        return open_demonstrations(path, cameras=robot.cameras, action=robot.action_keys, state=robot.state_keys)
    except InputError:
        data = open_demonstrations(path)
    same = [key for camera in robot.cameras for key in data.all_cameras if short_name(key) == short_name(camera)]
    return open_demonstrations(path, cameras=same) if len(same) == len(robot.cameras) else data


def evaluate_offline(
    policy: Policy,
    data: Data,
    episodes: Iterable[int] | None = None,
    *,
    seed: int = 0,
    on_progress: Callable[[float, str], None] | None = None,
) -> OfflineEvaluation:
    """Predict a chunk at every stride of some recorded episodes, with the memory of the recorded frames before it."""
    model, scaling = policy._model, policy._model.scaling
    source = source_of(open_as_trained(policy, data) if isinstance(data, str | os.PathLike) else data)
    if source.robot.fps and policy.fps and abs(source.robot.fps / policy.fps - 1) > 0.02:
        raise InputError(f"the data has {source.robot.fps:g} frames a second, and the policy learnt at {policy.fps:g}")
    least = (model.design.chunk - 1) * model.robot.stride + 1
    if not (chosen := [k for k in source.chosen(episodes) if source.lengths[k] >= least]):
        raise InputError(f"no episode has the {least} frames of one chunk")
    errors, rivals, first = {}, [], None
    for k, episode in zip(chosen, source.read(chosen, model.design.size), strict=True):
        corpus = gather(model, [episode], model.robot.stride)
        corpus.instructions[0] = wording(model, episode.instruction or model.robot.instruction or "")
        (found,) = predict_chunks(model, policy._sampling, corpus, [0], seed * len(source.lengths) + k)
        first, whole = first or found, found.real.all(1)
        errors[k] = scaling.errors(found.predicted, found.recorded)[whole]
        guesses = {"mean action": scaling.mean}
        if episode.state is not None and episode.state.shape == episode.actions.shape:
            guesses["holding the state"] = episode.state[:: model.robot.stride, None]
        rivals.append({name: scaling.errors(guess, found.recorded)[whole] for name, guess in guesses.items()})
        if on_progress:
            on_progress(len(errors) / len(chosen), "")
    assert first is not None
    every, names = np.concatenate(list(errors.values())), [n for n in rivals[0] if all(n in row for row in rivals)]
    return OfflineEvaluation(
        chunk_error=float(every.mean()),
        by_step=every.mean(0).tolist(),
        by_episode={k: float(error.mean()) for k, error in errors.items()},
        baselines={name: float(np.concatenate([row[name] for row in rivals]).mean()) for name in names},
        chunks=len(every),
        predicted=first.predicted,
        recorded=first.recorded,
    )
