"""Scoring a policy on recorded episodes, in open loop."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, expanded

from ..demonstrations import Demonstrations
from ..demonstrations.layouts import open_source
from ..demonstrations.storage import listed
from .corpus import gather
from .design import Robot
from .names import find_keys
from .open_loop import predict_chunks
from .policy import Policy, wording
from .scaling import Array, to_unit
from .sources import Data, source_of

# Actions are foreign to a policy if this share of them lies over half a span outside its span.
FOREIGN = 0.1


@dataclass(frozen=True)
class OfflineEvaluation:
    """Mean absolute errors of the chunks that lie wholly inside an episode, in halves of each dimension's span.

    `baselines` has the error of the "mean action" and, if the state has the action's size, of "holding the state",
    and `baselines_by_step` has theirs along the chunk. `dimensions` are those of the action that count.
    `predicted` and `recorded` are the first episode's chunks (frames, T, A), in the data's units.
    """

    chunk_error: float
    by_step: list[float]
    by_episode: dict[int, float]
    baselines: dict[str, float]
    chunks: int
    predicted: Array
    recorded: Array
    baselines_by_step: dict[str, list[float]]
    dimensions: list[int]


def open_as_trained(
    policy: Policy,
    path: PathLike,
    *,
    cameras: Sequence[str] = (),
    action: Sequence[str] = (),
    state: Sequence[str] = (),
) -> Demonstrations:
    """Open a data set. Each kind of key that is not given is the policy's own, or failing that the usual one."""
    robot, place = policy._model.robot, expanded(path)
    source = open_source(place)
    return Demonstrations(
        place,
        source,
        cameras or find_keys(robot.cameras, source.cameras),
        action or find_keys(robot.action_keys, source.vectors),
        state or find_keys(robot.state_keys, source.vectors),
    )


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
    source = source_of(data, partial(open_as_trained, policy))
    _check_robot(model.robot, source.robot, source.name)
    least, asked = (model.design.chunk - 1) * model.robot.stride + 1, source.chosen(episodes)
    if not (chosen := [k for k in asked if source.lengths[k] >= least]):
        raise InputError(f"no episode has the {least} frames of one chunk")
    if short := [k for k in asked if source.lengths[k] < least]:
        warnings.warn(
            f"episodes with under the {least} frames of one chunk are left out: {listed(short)}", stacklevel=2
        )
    own, given = model.robot.cameras, source.robot.cameras
    if in_order := len(own) == len(given) > 1 and not find_keys(own, given):
        warnings.warn(f"the cameras {', '.join(given)} stand for {', '.join(own)}, in that order", stacklevel=2)
    scaling.warn_of_narrow()
    errors, rivals, far, first = {}, [], [], None
    for k, episode in zip(chosen, source.read(chosen, model.design.size), strict=True):
        if in_order:
            episode = replace(episode, images=dict(zip(own, episode.images.values(), strict=True)))
        corpus = gather(model, [episode], model.robot.stride)
        corpus.instructions[0] = wording(model, episode.instruction or model.robot.instruction or "")
        (found,) = predict_chunks(model, policy._sampling, corpus, [0], seed * len(source.lengths) + k)
        first, whole = first or found, found.real.all(1)
        errors[k] = scaling.errors(found.predicted, found.recorded)[whole]
        far.append((np.abs(to_unit(episode.actions, scaling.actions, 3))[:, scaling.scored] > 2).mean(1))
        guesses = {"mean action": scaling.mean}
        if episode.state is not None and episode.state.shape == episode.actions.shape:
            guesses["holding the state"] = episode.state[:: model.robot.stride, None]
        rivals.append({name: scaling.errors(guess, found.recorded)[whole] for name, guess in guesses.items()})
        if on_progress:
            on_progress(len(errors) / len(chosen), "")
    assert first is not None
    if (share := np.concatenate(far).mean()) > FOREIGN:
        warnings.warn(
            f"{share:.0%} of the recorded actions lie far outside the range that the policy learnt, as with another "
            "robot or other units. They are clipped to that range, so the errors are too low",
            stacklevel=2,
        )
    every, names = np.concatenate(list(errors.values())), [n for n in rivals[0] if all(n in row for row in rivals)]
    others = {name: np.concatenate([row[name] for row in rivals]) for name in names}
    return OfflineEvaluation(
        chunk_error=float(every.mean()),
        by_step=every.mean(0).tolist(),
        by_episode={k: float(error.mean()) for k, error in errors.items()},
        baselines={name: float(error.mean()) for name, error in others.items()},
        chunks=len(every),
        predicted=first.predicted,
        recorded=first.recorded,
        baselines_by_step={name: error.mean(0).tolist() for name, error in others.items()},
        dimensions=np.flatnonzero(scaling.scored).tolist(),
    )


def _check_robot(own: Robot, data: Robot, name: str) -> None:
    if data.fps and own.fps and abs(data.fps / own.fps - 1) > 0.02:
        raise InputError(f"{name} has {data.fps:g} frames a second, and the policy learnt at {own.fps:g}")
    for kind, found, wanted in (("action", data.action_dim, own.action_dim), ("state", data.state_dim, own.state_dim)):
        if wanted and found != wanted:
            raise InputError(
                f"{name} has {found} {kind} dimensions, and the policy {wanted}. "
                f"If it is of the same robot, name the keys with --{kind}"
            )
    if own.action_names and data.action_names and own.action_names != data.action_names:
        learnt, given = next(
            pair for pair in zip(own.action_names, data.action_names, strict=True) if pair[0] != pair[1]
        )
        if sorted(own.action_names) == sorted(data.action_names):
            raise InputError(
                f"{name} has its actions in another order: it has {given!r} where the policy has {learnt!r}"
            )
        warnings.warn(f"the data has the action {given!r} where the policy has {learnt!r}", stacklevel=3)
