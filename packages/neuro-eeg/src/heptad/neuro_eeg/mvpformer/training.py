"""Pre-training on any signal, and training on seizures or on labelled windows."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from heptad.shared import InputError
from heptad.shared import training as loop
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CHECKPOINT, check_resume
from heptad.shared.settings import sort_settings

from ..preparation import Preparation, Reading
from ..recordings.sources import Source
from ..trials import TRAIN, VALIDATION
from ..wording import condensed, listed
from . import sources
from .corpus import Corpus, of_clips, of_recordings
from .design import Design, choose_design
from .model import KIND, Model, as_model
from .network.decoder import Network
from .network.lora import adapt, merged
from .seizures import Marks, seizure_class
from .steps import Learner, Recipe, make_optimizer, schedule

# Examples are drawn freely, so a pass, after which comes a validation, is this many updates.
PASS = 100
# A wider network to go on from gets the published recipe.
SOAP_WIDTH = 256
Progress = Callable[[float, str], None]


@dataclass(frozen=True, kw_only=True)
class _Options:
    out: PathLike | None = None
    minutes: float | None = None
    updates: int | None = None
    resume: bool = False
    preset: str = "small"
    start: Model | None = None
    preparation: Preparation | None = None
    reading: Reading | None = None
    device: str = "auto"
    on_progress: Progress | None = None


def pretrain(data: Source, **options: Any) -> Model:
    """Learn to pick the next segment's token, from recordings or clips. The options are those of `train`."""
    run, shape, way = _sorted("pretrain", options)
    start, design = _begin(run, shape)
    preparation, reading = _preparation(run, start), run.reading or Reading()
    if found := sources.continuous(data, preparation, reading):
        unmarked = [sources.Marked(recording, Marks(np.zeros((0, 2)), "")) for recording, _ in found]
        corpus = of_recordings(unmarked, preparation, design, labelled=False)
    else:
        corpus = of_clips(sources.clips(data, preparation, reading, labelled=False), design, way.seed, labelled=False)
    if design.context < 2 or any(len(corpus.example(n)[1]) < 2 for n in np.unique(corpus.owners, return_index=True)[1]):
        raise InputError(f"pre-training needs two segments or more, of {design.segment / design.rate:g} s each")
    return _fit(corpus, None, start, run, way)


def train(data: Source, *, seizures: PathLike | None = None, seizure: str | None = None, **options: Any) -> Model:
    """Train on recordings with marked seizures, or on labelled windows, and return the best weights on validation.

    `seizures` is a table of their times. Among windows, `seizure` is the class that means one: by default `1` beside
    `0`, or a label such as `ictal`, and "none" for no class. `start` is a model to go on from, and with `lora=True`
    only its adapters and its head learn. Other options are `out`, `minutes`, `updates`, `resume`, `preset`, `seed`,
    `preparation`, `reading`, `device`, `on_progress`, and the command's settings, such as `rate` and `context`.
    """
    run, shape, way = _sorted("train", options)
    start, design = _begin(run, shape)
    preparation, reading = _preparation(run, start), run.reading or Reading()
    if found := sources.continuous(data, preparation, reading):
        recordings = sources.marked(found, seizures, preparation)
        if not any(len(one.marks.times) for one in recordings):
            told = " ".join(condensed((t for one in recordings for t in one.marks.notes), (r.file for r, _ in found)))
            raise InputError(
                f"{found[0][0].file}: no seizure is marked, in annotations or in a table beside the file. Give their "
                f"times with --seizures, or cut labelled windows with --window or --length. {told}".strip()
            )
        if design.pooling == "concat":
            raise InputError("--pooling concat ties the head to one montage, and serves labelled windows alone")
        corpus = of_recordings(recordings, preparation, design, labelled=True)
        if silent := [one.recording.file for one in recordings if not one.marks.source]:
            corpus.notes += (f"No seizure is marked in {listed(silent, 5)}, so all of that is background.",)
        return _fit(corpus, "sz", start, run, way)
    if seizures is not None:
        raise InputError(f"{seizures}: times of seizures need continuous recordings, without --window or --length")
    trials = sources.clips(data, preparation, reading, labelled=True)
    seizure = seizure_class(set(trials.labels.tolist()), seizure)
    if seizure is None and start is None and design.amplitude == "relative" and "amplitude" not in shape:
        # A window's class must not depend on the windows that it is read with.
        design = replace(design, amplitude="absolute")
    if seizure is None and options.get("vary") is None:
        # Sign and band may be what tells other classes apart.
        way = replace(way, vary=False)
    return _fit(of_clips(trials, design, way.seed, labelled=True), seizure, start, run, way)


def _sorted(function: str, options: dict[str, Any]) -> tuple[_Options, dict[str, Any], Recipe]:
    """Divide the options among the run, the design and the recipe."""
    run, shape, way = sort_settings(function, options, _Options, Design, Recipe)
    if "start" in run:
        run["start"] = as_model(run["start"], "cpu")
    published: dict[str, Any] = {"optimizer": "adamw", "learning_rate": 1e-4, "weight_decay": 0.01, "vary": False}
    large = run.get("preset") == "paper" or ("start" in run and run["start"]._design.width > SOAP_WIDTH)
    recipe = Recipe(**published | way if large else way)
    if recipe.lora and "start" not in run:
        raise InputError("LoRA adapts a model that is trained already; name it with --from")
    return _Options(**run), shape, recipe


def _begin(run: _Options, shape: dict[str, Any]) -> tuple[Model | None, Design]:
    if run.out is not None:
        check_folder(run.out, KIND)
    check_resume(run.out, run.resume)
    loop.choose_device(run.device)
    if (start := run.start) is None:
        return None, choose_design(run.preset, shape)
    design = replace(start._design, **shape)
    if fixed := [
        name
        for name in shape
        if name not in ("dropout", "pooling") and getattr(design, name) != getattr(start._design, name)
    ]:
        raise InputError(f"the model of --from fixes {listed(sorted(fixed))}")
    return start, design


def _preparation(run: _Options, start: Model | None) -> Preparation:
    """A model that goes on from another filters as that one did."""
    earlier = Preparation(band=start.preparation.band, notch=start.preparation.notch) if start else Preparation()
    return earlier.updated(run.preparation or Preparation())


def _fit(corpus: Corpus, seizure: str | None, start: Model | None, run: _Options, recipe: Recipe) -> Model:
    design, folder = corpus.design, None if run.out is None else Path(run.out)
    if not (corpus.split == VALIDATION).any():
        raise InputError("there are too few windows to hold some out for validation")
    fitted = np.flatnonzero(corpus.split == TRAIN)
    longest = max(len(corpus.example(fitted[n])[1]) for n in np.unique(corpus.owners[fitted], return_index=True)[1])
    if longest < design.context and (start is None or design.streams):
        # A model must not look further back in a long recording than it ever did in training.
        design = replace(design, context=longest)
    channels = corpus.channels if design.pooling == "concat" and corpus.classes else ()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(design, len(corpus.classes), len(channels))
        if start:
            weights = start.network.state_dict()
            weights["decoder.tables.time"] = weights["decoder.tables.time"][: len(network.decoder.tables.time)]
            kept = (start.classes, start.channels) == (corpus.classes, channels)
            network.load_state_dict(weights if kept else weights | {"head.weight": network.head.weight})
        if recipe.lora:
            adapt(network)
    groups = [corpus.groups[owner].found for owner in np.unique(corpus.owners[fitted])]
    deviation, length = np.median(np.vstack([found.levels[found.live] for found in groups]), axis=0).tolist()
    level = start._level if start else (deviation, length)
    counts = {"examples": len(fitted), "validation_examples": int((corpus.split == VALIDATION).sum())}
    record = {"recipe": asdict(recipe), **counts}
    model = Model(network, design, corpus.classes, seizure, channels, corpus.preparation, level, record)

    learner = Learner(model, corpus, recipe)
    outcome = loop.train(
        network,
        learner.step,
        optimizer=make_optimizer(network, recipe.optimizer, recipe.learning_rate, recipe.weight_decay),
        samples=PASS * recipe.batch_size,
        batch_size=recipe.batch_size,
        validate=learner.validate,
        minutes=1 if run.minutes is None and run.updates is None else run.minutes,
        updates=run.updates,
        schedule=schedule,
        clip=None if recipe.optimizer == "soap" else 1.0,
        seed=recipe.seed,
        device=run.device,
        checkpoint=folder and folder / CHECKPOINT,
        resume=run.resume,
        identity=json.loads(json.dumps({**asdict(design), **asdict(recipe), "data": corpus.digest()})),
        keep=(lambda: model.save(folder)) if folder else None,
        on_progress=run.on_progress,
    )
    files = [group.windows.recording.file for group in corpus.groups if group.windows]
    model.network = merged(network)
    model.training |= outcome.summary() | {
        "validation": {name: value for name, value in outcome.best.items() if name != "score"},
        "notes": condensed(corpus.notes, files),
    }
    if folder and outcome.main:
        model.save(folder)
    return model
