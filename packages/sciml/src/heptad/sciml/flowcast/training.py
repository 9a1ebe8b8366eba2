"""Training both stages."""

import json
import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from heptad.shared import InputError
from heptad.shared import training as loop
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, CONFIG, check_resume
from heptad.shared.settings import sort_settings

from ..radar.source import Options
from . import corpus
from .archive import Series
from .corpus import Progress, Radar
from .design import CODER, Design, choose_design
from .grids import Grid
from .model import KIND, Model, as_model
from .network.autoencoder import Autoencoder
from .network.unet import Network
from .steps import PUBLISHED, CoderLearner, FlowLearner, Recipe, schedule

PASS = 1000  # updates between validations
CODER_SHARE = 0.15  # of the minutes
CODER_CHECKPOINT = "autoencoder-checkpoint.safetensors"


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def train(
    radar: Radar,
    *,
    validation: Radar | None = None,
    out: PathLike | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    coder_updates: int | None = None,
    preset: str = "small",
    autoencoder: Model | PathLike | None = None,
    step_minutes: float | None = None,
    grid_km: float | None = None,
    resume: bool = False,
    device: str = "auto",
    on_progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Train the autoencoder and then the network, on files, folders or arrays. The best weights on validation are kept.

    The budget is 10 minutes unless one is given. Without `validation`, some series are held out. `autoencoder` is a
    model whose first stage is used as it is. `settings` are the command's other options, such as `objective`, `guide`,
    `unit` and `seed`.
    """
    shape, way, reading = sort_settings("train", settings, Design, Recipe, Options)
    limits = {"minutes": minutes, "updates": updates, "coder_updates": coder_updates}
    for name, value in (limits | {"step_minutes": step_minutes, "grid_km": grid_km}).items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be a positive number, not {value}")
    minutes = 10 if minutes is None and updates is None else minutes
    folder, lender = None if out is None else Path(out), None if autoencoder is None else as_model(autoencoder, "cpu")
    if folder:
        check_folder(folder, KIND)
    first, second = (folder and folder / name for name in (CODER_CHECKPOINT, CHECKPOINT))
    # The first stage's checkpoint lasts only until the second has one, which holds the autoencoder too.
    in_first = resume and not lender and first is not None and first.is_file()
    check_resume(folder, resume and not in_first)
    design = choose_design(preset, shape)
    if lender:
        design = replace(design, **{name: getattr(lender._stages.design, name) for name in CODER})
    recipe = Recipe(**PUBLISHED | way if preset == "paper" else way)
    loop.choose_device(device)

    step_s = step_minutes and 60 * step_minutes
    fitted, held_out, grid, record = _read(radar, validation, reading, step_s, grid_km, design, recipe, on_progress)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed % (1 << 64))
        coder, network = Autoencoder(design), Network(design)
        coding = CoderLearner(coder, recipe, fitted, held_out)
    identity = {**asdict(design), **asdict(recipe), "bfloat16": None, "data": corpus.digest(fitted + held_out)}
    run = partial(
        loop.train,
        clip=None if recipe.optimizer == "soap" else 1.0,
        seed=recipe.seed,
        device=device,
        identity=json.loads(json.dumps(identity)),
    )
    if lender:
        coder.load_state_dict(lender._stages.coder.state_dict())
    elif in_first or not resume:
        outcome = run(
            coding.parts,
            coding.step,
            optimizer=recipe.optimizer_for(coding.parts, recipe.coder_learning_rate),
            samples=PASS * recipe.coder_batch_size,
            batch_size=recipe.coder_batch_size,
            validate=coding.validate,
            minutes=minutes and minutes * CODER_SHARE,
            updates=coder_updates or updates,
            schedule=partial(schedule, 0.02 if recipe.optimizer == "soap" else 0.2),
            checkpoint=first,
            resume=resume,
            on_progress=_labelled(on_progress, "autoencoder"),
        )
        if outcome.stopped == "interrupt":
            raise KeyboardInterrupt
        coding.standardise()
        if second and outcome.main:
            second.unlink(missing_ok=True)  # an earlier run's
        minutes, resume = minutes and minutes * (1 - CODER_SHARE), False
        record["autoencoder"] = {"updates": outcome.updates, "seconds": outcome.seconds}

    if resume and folder and (folder / CONFIG).is_file():
        record["autoencoder"] = as_model(folder, "cpu").training.get("autoencoder", {})
    learner = FlowLearner(coder, network, recipe, fitted, held_out)
    model = Model(learner.stages, grid, record, corpus.spans(fitted))

    def drop_first() -> None:
        if first and second and loop.is_main() and second.is_file():
            first.unlink(missing_ok=True)

    def step(batch: loop.Batch) -> torch.Tensor:
        # The second checkpoint may be written long before there is a model to keep.
        drop_first()
        return learner.step(batch)

    def keep() -> None:
        if folder:
            model.save(folder)
            drop_first()

    outcome = run(
        network,
        step,
        optimizer=recipe.optimizer_for(network, recipe.learning_rate),
        samples=PASS * recipe.batch_size,
        batch_size=recipe.batch_size,
        validate=learner.validate,
        extra={"stages": learner.stages},
        minutes=minutes,
        updates=updates,
        schedule=partial(schedule, 0.01),
        checkpoint=second,
        resume=resume,
        keep=keep,
        on_progress=_labelled(on_progress, "forecast"),
    )
    record["autoencoder"] = record.get("autoencoder", {}) | _figures(coding.validate())
    record |= outcome.summary() | {"validation": _figures(outcome.best)}
    if outcome.main:
        keep()
    return model


def _figures(validation: Any) -> dict[str, float]:
    return {name: value for name, value in validation.items() if name != "score"}


def _labelled(on_progress: Progress | None, stage: str) -> Progress | None:
    return on_progress and (lambda fraction, remark: on_progress(fraction, f"{stage}: {remark}"))


def _read(
    radar: Radar,
    validation: Radar | None,
    reading: dict[str, Any],
    step_s: float | None,
    pixel_km: float | None,
    design: Design,
    recipe: Recipe,
    on_progress: Progress | None,
) -> tuple[list[Series], list[Series], Grid, dict[str, Any]]:
    """Return the series to fit and those to validate on, their grid, and a record of them."""
    skipped, notes = list[str](), list[str]()
    found = corpus.each_series(radar, reading, skipped, on_progress)
    series, grid = corpus.with_grid(found, step_s, pixel_km, design, skipped)
    fitted = corpus.gather(series, grid, design, notes, skipped) if grid else []
    if grid is None or not corpus.teaches(fitted, design):
        apart = f", {grid.step_s / 60:g} minutes apart" if grid else ""
        need = f"{design.future + 2} scans in a row{apart}: two before the {design.future} that are forecast"
        raise InputError(f"training needs {need}. Give more, or a smaller --future. {'; '.join(skipped[:3])}".strip())
    if validation is None:
        fitted, held_out, what = corpus.split(fitted, design, recipe.seed)
    else:
        found, what = corpus.each_series(validation, reading, skipped, on_progress), "the series given"
        if not (held_out := corpus.gather(found, grid, design, notes, skipped)):
            raise InputError(f"--validation needs at least three scans in a row. {'; '.join(skipped[-3:])}".strip())
    seen = corpus.spans(fitted)
    if any(corpus.overlaps(span, seen) for span in corpus.spans(held_out)):
        notes.append("Some validation scans have the times of training scans, so the scores may flatter the model.")
    if not any(one.wet for one in held_out):
        notes.append("The validation scans are dry, so the last weights are kept.")
    scans, unseen = (sum(int((one.masses > 0).sum()) for one in part) for part in (fitted, held_out))
    record = {"recipe": asdict(recipe), "scans": scans, "validation_scans": unseen, "held_out": what}
    return fitted, held_out, grid, record | {"skipped": skipped, "notes": notes}
