"""Training and fine-tuning."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms

from heptad.shared import training as loop
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, CONFIG, check_resume
from heptad.shared.settings import sort_settings

from .. import frames as reading
from .learning.denoising import Denoiser
from .learning.objective import Loss
from .locations import KIND, NO_CHECKPOINT, locate
from .model import Model, graph_of, is_trained
from .predicting import UNITS, Progress
from .preparing import fitted_to, fresh_model, split
from .recipes import Recipe, Sizes, choose_design, choose_recipe
from .sources import Source, frames_from
from .steps import Learner
from .storage import load_model, save_model


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def train(
    frames: Source,
    *,
    out: PathLike | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    validation: Source | None = None,
    start: Model | PathLike | None = None,
    resume: bool = False,
    preset: str | None = None,
    smooth: bool | None = None,
    labels: reading.Labels | None = None,
    check_stress: bool = True,
    device: str = "auto",
    on_note: Callable[[str], None] | None = None,
    on_progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Fit a potential to labelled Atoms, or to files of them, and return it with its best weights on validation.

    The budget is 5 minutes unless one is given. `start` is a model to fine-tune. With `out`, the model and a checkpoint
    are saved as training goes, and `resume` continues from them. `settings` are the command's other options: blocks,
    width, cutoff, angle_cutoff, optimizer, learning_rate, batch_size, weight_decay, energy_weight, forces_weight,
    stress_weight, magmoms_weight, denoise and seed.
    """
    sizes, given = sort_settings("train", settings, Sizes, Recipe)
    folder, device = None if out is None else Path(out), str(device)
    base, continued = _base(folder, start, resume)
    if base and continued:
        given = base.training["recipe"] | given
    design = choose_design(preset, sizes, smooth, base.network.design if base else None)
    notes: list[str] = []

    def tell(*sentences: str) -> None:
        notes.extend(sentences)
        if on_note and loop.is_main():
            for sentence in sentences:
                on_note(sentence)

    found = frames_from(frames, labels or reading.Labels())
    others = None if validation is None else frames_from(validation, labels or reading.Labels())
    tell(*reading.survey(found).notes)
    tuning = base is not None and is_trained(base)
    recipe = choose_recipe(given, (preset or "").lower(), design, sum(map(len, found)) / len(found), tuning)
    wanted = [name for name in UNITS if getattr(recipe, f"{name}_weight") and recipe.denoise < 1]
    if check_stress and "stress" in wanted and (remark := reading.check_stress(found + (others or []))):
        tell(remark)
    everything, labelled, held_out, learnt = _parts(found, others, wanted, recipe)
    numbers = {id(atoms): number for own in (others or [], found) for number, atoms in enumerate(own)}

    digests = {"frames": _digest(labelled), "validation": _digest(held_out)}
    # A run that was killed before its first validation leaves its checkpoint beside an earlier run's model.
    if base and continued and base.training.get("digests") != digests:
        raise InputError(f"{folder}: holds a model from other frames or other settings; start without --resume")

    model = base or fresh_model(design, recipe.seed)
    if design != model.network.design:
        weights, model.network = model.network.state_dict(), fresh_model(design, 0).network
        model.network.load_state_dict(weights)
    model.network.to(loop.choose_device(device), torch.float32).requires_grad_(False)
    if not continued:
        model, remarks = fitted_to(model, labelled, [numbers[id(atoms)] for atoms in labelled], learnt)
        tell(*remarks)
    for atoms in held_out:
        graph_of(model, atoms, numbers[id(atoms)])
    model.network.requires_grad_(True)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        denoiser = Denoiser(design.width).to(model.network.scale)
    # Denoising takes unlabelled frames too, but makes no element usable.
    usable = [atoms for atoms in everything if {*atoms.symbols} <= {*model.elements}] if recipe.denoise else labelled
    learner = Learner(model, Loss(), denoiser, recipe, usable, labelled, held_out, learnt)
    learner.warm_up()
    origin = model.training.get("start") if continued else "a model" if isinstance(start, Model) else start
    record = {"recipe": asdict(recipe), "frames": len(labelled), "validation_frames": len(held_out), "notes": notes}
    model.training = record | {"start": origin and Path(origin).name, "digests": digests}
    outcome = loop.train(
        model.network,
        learner.step,
        optimizer=learner.optimizer(),
        samples=len(labelled),
        batch_size=min(recipe.batch_size, len(labelled)),
        validate=learner.validate,
        extra={"denoiser": denoiser, "loss": learner.loss},
        minutes=5 if minutes is None and epochs is None and updates is None else minutes,
        epochs=epochs,
        updates=updates,
        schedule=recipe.schedule,
        clip=None if recipe.optimizer == "soap" else 10.0,
        seed=recipe.seed,
        device=device,
        checkpoint=folder and folder / CHECKPOINT,
        resume=resume,
        identity={**asdict(design), **asdict(recipe), **digests},
        keep=(lambda: save_model(model, folder)) if folder else None,
        on_progress=on_progress,
    )
    errors = {name: value for name, value in outcome.best.items() if name != "score"}
    model.training |= outcome.summary() | {"epochs": outcome.epochs, "validation": errors}
    model.network.cpu()
    if folder and outcome.main:
        save_model(model, folder)
    return model


def _base(folder: Path | None, start: Model | PathLike | None, resume: bool) -> tuple[Model | None, bool]:
    """Return the model to go on from, if any, and whether it is this run's own."""
    if folder:
        check_folder(folder, KIND)
    check_resume(folder, resume, NO_CHECKPOINT)
    if resume and folder and (folder / CONFIG).is_file() and "recipe" in (own := load_model(folder)).training:
        return own, True
    if isinstance(start, Model):
        return replace(start, network=deepcopy(start.network)), False
    if start is not None and folder and locate(start).resolve() == folder.resolve():
        raise InputError(f"{folder}: is the model to start from; give another --out, or pass --resume")
    return (None if start is None else load_model(start)), False


def _parts(
    frames: Sequence[Atoms], others: Sequence[Atoms] | None, wanted: Sequence[str], recipe: Recipe
) -> tuple[list[Atoms], list[Atoms], list[Atoms], list[str]]:
    """Return the frames that are not held out, those of them to fit, those held out, and the labels to learn."""

    def useful(candidates: Sequence[Atoms], names: Sequence[str] = wanted) -> list[Atoms]:
        return [atoms for atoms in candidates if recipe.denoise == 1 or atoms.calc.results.keys() & names]

    if not useful(frames):
        raise InputError(
            "no frame has an energy, forces, a stress or moments to learn from; name their keys, as with --energy-key. "
            "--denoise 1 pre-trains without labels"
        )
    fitted, held_out = split(useful(frames)) if others is None else (useful(frames), others)
    learnt = [name for name in wanted if any(name in atoms.calc.results for atoms in fitted)]
    if not (held_out := useful(held_out, learnt)):
        raise InputError(
            f"no validation frame has a label that is learnt ({', '.join(learnt)}); give others with --validation"
        )
    aside = {id(atoms) for atoms in held_out} - {id(atoms) for atoms in fitted}
    return [atoms for atoms in frames if id(atoms) not in aside], fitted, held_out, learnt


def _digest(frames: Sequence[Atoms]) -> str:
    digest = hashlib.sha256()
    for atoms in frames:
        results = atoms.calc.results
        for values in (atoms.numbers, atoms.positions, atoms.cell.array, *(results[key] for key in sorted(results))):
            digest.update(np.asarray(values, np.float64).tobytes())
    return digest.hexdigest()[:16]
