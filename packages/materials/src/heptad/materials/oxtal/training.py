"""Training on crystals."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from heptad.shared import InputError
from heptad.shared import training as loop
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, check_resume
from heptad.shared.settings import sort_settings

from . import corpus
from .corpus import Crystals, Progress
from .design import Design, choose_design
from .locations import KIND
from .model import Model, as_model
from .network.denoiser import Network
from .network.sampler import Sampling
from .steps import PUBLISHED, Learner, Recipe, schedule

# A few crystals are repeated until a pass, after which comes a validation, has about this many updates.
PASS = 500
SMALL_SAMPLING = Sampling(steps=50, highest=2.0, lowest=0.01, step_scale=1.8)


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def train(
    crystals: Crystals,
    *,
    validation: Crystals | None = None,
    out: PathLike | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    preset: str = "small",
    start: Model | PathLike | None = None,
    resume: bool = False,
    device: str = "auto",
    on_progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Train on CIF files, folders of them or `Crystal`s, and return the averaged weights that are best on validation.

    The budget is 10 minutes unless one is given. Without `validation`, some compounds are held out. `start` is a model
    to go on from. `settings` are the command's other options, such as `atoms`, `crop` and `seed`.
    """
    shape, way = sort_settings("train", settings, Design, Recipe)
    folder, earlier = None if out is None else Path(out), None if start is None else as_model(start, "cpu")
    if folder:
        check_folder(folder, KIND)
    check_resume(folder, resume)
    design = replace(earlier._network.design, **shape) if earlier else choose_design(preset, shape)
    if earlier and design != earlier._network.design:
        raise InputError(f"the model of --from fixes {', '.join(sorted(shape))}; leave that out")
    if earlier and preset != "small" and design != choose_design(preset, shape):
        raise InputError(f"the model of --from is not of the preset {preset}; leave out --preset")
    recipe = Recipe(**way if design.copies else PUBLISHED | way)
    loop.choose_device(device)

    fitted, skipped = _read(crystals, recipe, on_progress)
    if validation is None:
        fitted, held_out = corpus.split(fitted, recipe.seed)
    else:
        held_out, more = _read(validation, recipe, on_progress)
        skipped += more
    known = set().union(*map(corpus.main_molecules, fitted))
    record = {"recipe": asdict(recipe), "crystals": len(fitted), "validation_crystals": len(held_out)}
    record["validation_seen"] = sum(bool(corpus.main_molecules(one) & known) for one in held_out)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(design)
    elements, seen = corpus.element_counts(fitted), frozenset(map(corpus.fingerprint, known))
    if earlier:
        seen |= earlier._seen
        network.load_state_dict(earlier._network.state_dict())
        elements = {s: elements.get(s, 0) + earlier.elements.get(s, 0) for s in earlier.elements | elements}
    learner = Learner(network, recipe, fitted, held_out)
    model = Model(
        learner.mean, SMALL_SAMPLING if design.geometry or design.copies else Sampling(), elements, record, seen
    )
    outcome = loop.train(
        network,
        learner.step,
        optimizer=learner.optimizer(),
        samples=len(fitted) * -(-PASS * recipe.batch_size // len(fitted)),
        batch_size=recipe.batch_size,
        validate=learner.validate,
        extra={"mean": learner.mean},
        minutes=10 if minutes is None and updates is None else minutes,
        updates=updates,
        schedule=schedule,
        clip=None if recipe.optimizer == "soap" else 10.0,
        seed=recipe.seed,
        device=device,
        checkpoint=folder and folder / CHECKPOINT,
        resume=resume,
        identity=json.loads(json.dumps({**asdict(design), **asdict(recipe), "data": corpus.digest(fitted)})),
        keep=(lambda: model.save(folder)) if folder else None,
        on_progress=on_progress,
    )
    scores = {name: value for name, value in outcome.best.items() if name != "score"}
    model.training |= outcome.summary() | {"validation": scores, "skipped": skipped}
    if folder and outcome.main:
        model.save(folder)
    return model


def _read(source: Crystals, recipe: Recipe, on_progress: Progress | None) -> tuple[list[Any], list[str]]:
    found, unread = corpus.crystals_of(source, on_progress)
    kept, unfit = corpus.usable(found, recipe.atoms, on_progress)
    if not kept:
        raise InputError(f"no crystal can be learnt from. {' '.join((unread + unfit)[:3])}".strip())
    return kept, unread + unfit
