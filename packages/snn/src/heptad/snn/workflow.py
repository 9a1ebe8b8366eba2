"""From the user's data to a trained model: read it, set validation data aside, choose a recipe, and fit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import check_folder
from heptad.shared.locations import CONFIG, check_resume

from .data import Encoding, Samples, read_samples, read_splits
from .data.reading import MissingPartError
from .model import KIND, Model, load_model
from .pit.recipe import MOST_STEPS
from .recipes import canonical, changed, recipe
from .scoring import labels_of
from .training import fit, load_kernels

_READING = ("dt", "size", "labels", "time_unit", "still", "trim", "sensor")
_LABEL_WORDS = ("name", "first", "last")


def train(
    data: Any,
    *,
    rule: str | None = None,
    neuron: str | None = None,
    preset: str | None = None,
    validation: Any = None,
    steps: int | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
    on_data: Callable[[Samples, Samples], None] | None = None,
    **options: Any,
) -> Model:
    """Train on a file, a folder, a Tonic or torch data set, or `Samples`; by default a LIF by BPTT for a minute.

    `validation` is other data, or the share of each class to set aside. By default it is the data's own validation
    part, or else a tenth. A test part is never used. `steps` is for how long a still image is shown, or the length
    that every recording is cut or padded to. `options` are the other keywords of `read_samples`, such as `dt`,
    and any fields of `Architecture` and `Settings`. `on_data` is given the training and validation samples.

    With `out` the model is saved as training goes. `resume` goes on from there, with the settings that were saved.
    """
    named = {kind: canonical(kind, name) for kind, name in (("rule", rule), ("neuron", neuron)) if name is not None}
    if out is not None:
        check_folder(out, KIND)
    check_resume(out, resume)
    # A run that was killed before its first validation has a checkpoint, and no model to take the settings from.
    earlier = out if out is not None and Path(out, CONFIG).exists() else None
    saved = load_model(earlier) if resume and earlier is not None else None
    reading = {name: options.pop(name, None) for name in _READING} | {"steps": steps}
    run = _remembered(
        saved.run if saved else {},
        preset=preset,
        seed=seed,
        validation=validation,
        labels=reading["labels"],
        sensor=reading["sensor"],
    )
    preset, seed = run.get("preset", "small"), run.get("seed", 0)
    validation = run.get("validation") if validation is None else validation
    reading |= {"labels": run.get("labels"), "sensor": run.get("sensor")}
    fitted, held = _read(data, validation, saved.encoding if saved else None, reading)
    if fitted.encoding.still:
        options["steps"] = steps
    if saved:
        architecture, settings = changed(saved.network.architecture, saved.settings, **named, **options)
    else:
        if named.get("neuron") == "pit" and not fitted.encoding.still:
            options["steps"] = min(int(np.median(fitted.lengths)), MOST_STEPS)
        architecture, settings = recipe(fitted.encoding, len(fitted.classes), preset=preset, **named, **options)
    if earlier is not None and not resume:
        fitted.notes.append(f"This run replaces the model in {out}. To go on training that one, pass --resume.")
    if on_data:
        on_data(fitted, held)
    if minutes is None and epochs is None and updates is None:
        minutes = 1.0
    if minutes is not None:
        # Compiling must not use up the budget and the rate's schedule.
        load_kernels(architecture, settings, fitted, device)
    return fit(
        architecture,
        settings,
        fitted,
        held,
        minutes=minutes,
        epochs=epochs,
        updates=updates,
        seed=seed,
        device=device,
        out=out,
        resume=resume,
        on_progress=on_progress,
        run=run,
    )


def hold_out(samples: Samples, share: float) -> tuple[Samples, Samples]:
    """Set aside a share of each class, at least one sample of each that has two. It is the same for every seed."""
    if not 0 < share < 1:
        raise InputError(f"the share for validation lies between 0 and 1, and is {share}")
    labels, generator = labels_of(samples).numpy(), np.random.default_rng(0)
    held = np.zeros(len(samples), bool)
    for label in np.unique(labels):
        members = generator.permutation(np.flatnonzero(labels == label))
        held[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
    if not held.any():
        raise InputError("each class has one sample, which leaves none for validation; add more, or pass --validation")
    return samples.take(~held), samples.take(held)


def _remembered(saved: dict[str, Any], **given: Any) -> dict[str, Any]:
    """Return the saved arguments with the given ones, as far as JSON can hold them."""
    if saved and given["preset"] not in (None, saved.get("preset", "small")):
        raise InputError(f"the model was begun with another preset than {given['preset']}, so it cannot be resumed so")
    run = dict(saved)
    for name, value in given.items():
        if isinstance(value, str | Path) and name != "preset" and (name == "validation" or value not in _LABEL_WORDS):
            run[name] = str(Path(value).absolute())
        elif isinstance(value, str | int | float | tuple):
            run[name] = value
    return run


def _read(data: Any, validation: Any, encoding: Encoding | None, reading: dict[str, Any]) -> tuple[Samples, Samples]:
    parts = (
        {"train": data} if isinstance(data, Samples) else read_splits(data, test=False, encoding=encoding, **reading)
    )
    place = data if isinstance(data, str | Path) else "the data"
    if "train" not in parts:
        raise InputError(f"{place}: has no training part; name the folder or file to train on")
    training = parts["train"]
    if training.labels is None:
        raise InputError(f"{place}: has no labels; put each class in a sub-folder of its own, or pass --labels")
    if len(training.classes) < 2:
        raise InputError(f"{place}: has the one class {training.classes[0]!r}, and training needs two or more")
    if validation is None and "validation" in parts:
        return training, parts["validation"]
    if validation is None or isinstance(validation, int | float):
        return hold_out(training, 0.1 if validation is None else validation)
    if isinstance(validation, Samples):
        return training, validation
    labels = reading["labels"] if reading["labels"] in _LABEL_WORDS else None
    options = {
        "encoding": training.encoding,
        "classes": training.classes,
        "labels": labels,
        "sensor": reading["sensor"],
    }
    try:
        held = read_samples(validation, split="validation", **options)
    except MissingPartError:
        held = read_samples(validation, **options)
    if _places(data, training) & _places(validation, held):
        raise InputError(f"{validation}: holds training data; validation needs other data, or a share such as 0.1")
    return training, held


def _places(source: Any, samples: Samples) -> set[Path]:
    """Return the samples' names from the root of the file system, so that two sources can be compared."""
    if not isinstance(source, str | Path):
        return set()
    path = Path(source).resolve()
    folder = path if path.is_dir() else path.parent
    return {folder / name if path.is_dir() or name.startswith(path.name) else path / name for name in samples.names}
