"""The user's data as a study: read, checked and split."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..preparation import Preparation, Reading
from ..scores import as_values
from ..splits import with_split
from ..trials import PARTS, TEST, TRAIN, Trials, is_measurement, join, one_label_each
from .protocols import Design


def read_design(data: Any, preparation: Preparation, reading: Reading, task: str | None, seed: int) -> Design:
    """Read and split the trials, and settle the task."""
    if not isinstance(data, Trials):
        from ..recordings import read_trials

        data = read_trials(data, preparation, reading)
    elif preparation != Preparation():
        raise InputError("these trials are already prepared; pass a path or Epochs with a preparation")
    trials: Trials = data
    name = trials.name or "the data"
    if unlabelled := int((trials.labels == "").sum()):
        raise InputError(f"{name}: {unlabelled} trials have no label")
    if len(np.unique(trials.labels)) < 2:
        raise InputError(f"{name}: a benchmark needs trials with at least two different labels")
    if not np.isfinite(trials.signals).all():
        raise InputError(f"{name}: the signals hold NaN or infinity")
    if (unnamed := trials.subjects == "").any():
        note = f"{int(unnamed.sum())} trials name no subject, and are taken to be of one."
        trials = replace(trials, subjects=np.where(unnamed, "unnamed", trials.subjects), notes=(*trials.notes, note))
    regression = is_measurement(trials.labels, trials.subjects) if task is None else task == "regression"
    if task is None and (note := _guess(trials, regression)):
        trials = replace(trials, notes=(*trials.notes, note))
    indivisible = False
    try:
        trials = with_split(trials, by_subject=False, test=True, seed=seed)
    except InputError as error:
        if len(set(trials.subjects.tolist())) < 2 or (trials.split == TEST).any():
            raise
        note = "No subject is divided: each is tested on all its trials, by a model of all the others' trials."
        cause = str(error).removeprefix(f"{name}: ").partition(". A decoder")[0]
        note += f" The cause: {cause}."
        trials = join([replace(trials, split=np.full_like(trials.split, part)) for part in (TRAIN, TEST)])
        trials, indivisible = replace(trials, notes=(*trials.notes, note)), True
    if regression:
        return Design(trials, as_values(trials.labels), None, indivisible)
    classes, targets = np.unique(trials.labels, return_inverse=True)
    return Design(trials, targets, classes, indivisible)


def _guess(trials: Trials, regression: bool) -> str:
    """Say what numbers were taken for, where they could be either: flickers in Hz are classes, and ages are not."""
    if regression:
        return "The labels are taken as values to predict. If they are classes, give --task classification."
    kinds = np.unique(trials.labels)
    if len(kinds) > 3 and np.char.isdigit(kinds).all() and one_label_each(trials.labels, trials.subjects):
        return f"The labels are taken as {len(kinds)} classes. If they are ages or scores, give --task regression."
    return ""


def describe(design: Design) -> dict[str, Any]:
    """Return what a report says of the data."""
    trials = design.trials
    counts = (
        None if design.classes is None else np.bincount(design.truth if design.indivisible else design.targets).tolist()
    )
    return {
        "name": trials.name,
        "subjects": design.subjects,
        "trials": {name: int((trials.split == part).sum()) for name, part in PARTS.items()},
        "classes": None if design.classes is None else dict(zip(design.classes.tolist(), counts or (), strict=True)),
        "channels": list(trials.channels),
        "ignored": list(trials.ignored),
        "sfreq": float(trials.sfreq),
        "seconds": trials.seconds,
        "preparation": {name: value for name, value in asdict(trials.preparation).items() if value is not None},
    }
