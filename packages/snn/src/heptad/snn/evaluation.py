"""Scoring a classifier on labelled data."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from .classifier import Classifier
from .data import Samples
from .data.reading import MissingPartError
from .model import Model
from .robustness import Condition, measure_robustness
from .scoring import labels_of, logits


@dataclass(frozen=True)
class Evaluation:
    """`confusion[i, j]` counts samples of class i that were called j. `interval` is Wilson's, at 95%."""

    accuracy: float
    interval: tuple[float, float]
    samples: int
    classes: tuple[str, ...]
    confusion: NDArray[np.int64]


def read_labelled(model: Classifier, data: Any, *, split: str | None = None, **options: Any) -> Samples:
    """Read the part that `split` names, or "all". By default it is the test part if there is one, and else all."""
    try:
        samples = model.read(data, split=None if split == "all" else split or "test", **options)
        if split is None and not isinstance(data, Samples):
            samples.notes.append("The test part is scored.")
    except MissingPartError:
        if split is not None:
            raise
        samples = model.read(data, **options)
    if samples.labels is None:
        place = data if isinstance(data, str | Path) else "the data"
        raise InputError(f"{place}: has no labels; put each class in a sub-folder of its own, or pass --labels")
    return samples


def evaluate(model: Classifier, data: Any, **options: Any) -> Evaluation:
    """Score a model on a file, a folder, a data set or `Samples`. `options` are `split` and the reader's."""
    samples = read_labelled(model, data, **options)
    confusion = np.zeros((len(samples.classes),) * 2, np.int64)
    np.add.at(confusion, (labels_of(samples).numpy(), logits(model.network, samples).argmax(1).numpy()), 1)
    n, z = len(samples), 1.96
    p = float(confusion.trace()) / n
    centre, spread = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)
    low, high = ((centre + sign * spread) / (1 + z * z / n) for sign in (-1, 1))
    return Evaluation(p, (max(low, 0.0), min(high, 1.0)), n, samples.classes, confusion)


def evaluate_robustness(model: Model, data: Any, *, attacker: Model | None = None, **options: Any) -> list[Condition]:
    """Score a model under noise and attacks. `options` are `added`, `dropped`, `epsilons`, `repeats` and `seed`."""
    if attacker is not None and (attacker.encoding, attacker.classes) != (model.encoding, model.classes):
        raise InputError("the attacker must have been trained on the same encoding and classes as the model")
    source = None if attacker is None else attacker.network
    return measure_robustness(model.network, read_labelled(model, data), attacker=source, **options)
