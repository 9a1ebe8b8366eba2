"""Training a policy on demonstrations."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from heptad.shared import training as loop
from heptad.shared.budgets import Budget
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import MOST_BYTES, check_folder
from heptad.shared.locations import CHECKPOINT, check_resume
from heptad.shared.schedules import warm_cosine
from heptad.shared.settings import sort_settings

from .acting import Sampling
from .corpus import gather
from .design import PRESETS, Design, Robot, choose_design
from .locations import KIND
from .model import Model, fetch_parts, words_of
from .network.vision import SmallCNN
from .policy import Policy
from .scaling import Scaling
from .sources import Data, Source, source_of
from .steps import Learner, Recipe

RATE = 10  # Hz, at which a policy looks unless told otherwise
# Episodes are repeated until a pass, after which comes a validation, has about this many updates.
PASS = 250
WARM_UP = 0.02
CALIBRATION = 1 << 22  # pixels, from which the mean image is taken
SETTINGS = Design, Recipe, Sampling


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def train(
    data: Data,
    *,
    out: PathLike | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    episodes: Iterable[int] | None = None,
    validation: Iterable[int] | None = None,
    use_state: bool = False,
    stride: int | None = None,
    preset: str = "small",
    resume: bool = False,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
    **settings: Any,
) -> Policy:
    """Train on a data set or on `Episode`s, and return the policy with its best weights on validation.

    The budget is 5 minutes unless one is given. `episodes` are those to fit and `validation` those to hold out, by
    position; by default every tenth is held out. With `out`, the policy and a checkpoint are saved as training goes,
    and `resume` continues from them. `settings` are the command's other options, such as memory, capacity and chunk.
    """
    shape, way, drawing = sort_settings("train", settings, *SETTINGS)
    folder = None if out is None else Path(out)
    if folder:
        check_folder(folder, KIND)
    check_resume(folder, resume)
    design, sampling, where = choose_design(preset, shape), Sampling(**drawing), loop.choose_device(device)
    minutes = 5 if minutes is None and updates is None else minutes
    # Both would be refused later, but only after a long download or the reading of every frame.
    Budget(minutes, updates, None, 1)
    if folder and design.language_model == PRESETS["paper"].language_model:
        raise InputError(f"{design.language_model} does not fit a model folder; name a smaller --language-model")
    source = source_of(data)
    fitted, held_out = _split(source, episodes, validation)
    robot, recipe = _robot(source, design, fitted, use_state, stride), _recipe(design, way)

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        model = Model(design, robot, *fetch_parts(design)).to(where)
    if folder and (size := 4 * sum(p.numel() for p in model.parameters())) > MOST_BYTES:
        raise InputError(
            f"the weights take {size / 1e9:.0f} GB, and a model folder holds {MOST_BYTES / 1e9:.1f} at most"
        )
    both, count = fitted + held_out, len(fitted)
    show = on_progress or (lambda fraction, remark: None)
    # Frozen features are costly, so they are made for one phase of the stride. Images serve every phase.
    spacing = robot.stride if design.frozen_vision else 1
    corpus = gather(model, source.read(both, design.size), spacing, lambda done: show(done / len(both), "reading"))
    model.scaling = Scaling.of(corpus.actions[:count], corpus.states[:count], design.chunk, robot.stride)
    if not np.ptp(model.scaling.actions, axis=0).any():
        raise InputError("the actions never change, so there is nothing to learn; choose others with --action")
    if loop.is_main():
        model.scaling.warn_of_narrow()
    if isinstance(model.network.vision, SmallCNN):
        sample = np.random.default_rng(0).integers(corpus.starts[count], size=CALIBRATION // design.size**2 + 8)
        model.network.vision.calibrate(torch.tensor(corpus.views[sample]), recipe.shift > 0)

    learner = Learner(model, recipe, sampling, corpus, range(count), range(count, len(both)))
    record = {"recipe": asdict(recipe), "episodes": count, "validation_episodes": held_out}
    policy = Policy(model, sampling, record | {"frames": sum(source.lengths[k] for k in fitted)})
    identity = {**asdict(design), **asdict(recipe), "stride": robot.stride, "state": use_state, "data": corpus.digest}
    outcome = loop.train(
        model.network,
        learner.step,
        optimizer=learner.optimizer(),
        samples=count * -(-PASS * recipe.batch_size // count),
        batch_size=recipe.batch_size,
        validate=learner.validate,
        minutes=minutes,
        updates=updates,
        schedule=partial(warm_cosine, warm_up=WARM_UP),
        clip=None if recipe.optimizer == "soap" else 1.0,
        seed=recipe.seed,
        device=device,
        checkpoint=folder and folder / CHECKPOINT,
        resume=resume,
        identity=json.loads(json.dumps(identity)),
        keep=(lambda: policy.save(folder)) if folder else None,
        on_progress=on_progress,
    )
    policy.training |= outcome.summary() | {"chunk_error": outcome.best["chunk_error"]}
    policy._losses = learner.losses
    if folder and outcome.main:
        policy.save(folder)
    return policy


def _split(
    source: Source, episodes: Iterable[int] | None, validation: Iterable[int] | None
) -> tuple[list[int], list[int]]:
    chosen = source.chosen(episodes)
    held_out = (chosen[9::10] or chosen[-1:]) if validation is None else source.chosen(validation)
    if not (fitted := sorted(set(chosen) - set(held_out))):
        hint = "" if episodes is None else ". --episodes gives their positions, such as 0-15"
        raise InputError(f"training needs at least two episodes: one to fit, and another to validate on{hint}")
    return fitted, held_out


def _robot(source: Source, design: Design, fitted: list[int], use_state: bool, stride: int | None) -> Robot:
    robot = source.robot
    if use_state and not robot.state_dim:
        raise InputError("the demonstrations have no state; name its key with --state")
    if stride is not None and not (isinstance(stride, int) and stride >= 1):
        raise InputError(f"stride must be a whole number of at least 1, not {stride!r}")
    instructions = {source.instructions[k] for k in fitted}
    words = () if design.text or design.language_model else {word for one in instructions for word in words_of(one)}
    return replace(
        robot if use_state else replace(robot, state_dim=0, state_keys=()),
        stride=stride or max(1, round((robot.fps or RATE) / RATE)),
        words=tuple(sorted(words)),
        instruction=instructions.pop() if len(instructions) == 1 else None,
    )


def _recipe(design: Design, given: dict[str, Any]) -> Recipe:
    tunes = bool(design.language_model or (design.vision and design.tune_vision))
    optimizer = given.get("optimizer", "adamw" if tunes else "soap")
    if tunes and optimizer == "soap":
        raise InputError("a pretrained model is fine-tuned with --optimizer adamw")
    if design.frozen_vision and (given.get("shift") or given.get("mix")):
        raise InputError("the features of a frozen encoder are made once, so its images cannot be shifted or mixed")
    usual: dict[str, Any] = {"optimizer": optimizer} | ({"learning_rate": 1e-3} if optimizer == "adamw" else {})
    return Recipe(**usual | given)
