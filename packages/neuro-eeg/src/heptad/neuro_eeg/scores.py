"""How good a decoder's outputs are. A score that the trials leave undefined is None."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heptad.shared import ComputationError, InputError

from .wording import as_text

if TYPE_CHECKING:
    from .decoder import Decoder

SCORES = {"classification": ("accuracy", "balanced_accuracy", "auc", "kappa"), "regression": ("mse", "r", "r2")}
Scores = dict[str, float | None]


def decide(decoder: "Decoder", trials: Any) -> NDArray[np.float64]:
    """Return probabilities as (trials, classes), or for regression a value per trial."""
    outputs = decoder.predict(trials) if decoder.task == "regression" else decoder.predict_proba(trials)
    return np.asarray(outputs, np.float64)


def score(
    labels: ArrayLike, outputs: ArrayLike, classes: ArrayLike | None, *, chosen: ArrayLike | None = None
) -> Scores:
    """Return accuracy, balanced_accuracy, auc and kappa, or with `classes=None`, mse, r and r2.

    `outputs` are probabilities in the order of `classes`, or values. `chosen` gives each trial's predicted column where
    that is not the most probable one. A label that is not among `classes` counts as a miss. Balanced accuracy and AUC
    are means over the classes that occur, each against the rest.
    """
    labels, outputs = np.asarray(labels).reshape(-1), np.asarray(outputs, np.float64)
    if len(outputs) != len(labels):
        raise InputError(f"there are {len(labels)} labels for {len(outputs)} outputs")
    if not len(labels):
        return dict.fromkeys(SCORES["regression" if classes is None else "classification"])
    if not np.isfinite(outputs).all():
        raise ComputationError("the outputs to be scored are not all finite")
    if classes is None:
        return _of_values(as_values(labels), outputs.reshape(len(labels)))
    # Labels that were read from a file are text, even where the decoder was fitted to numbers.
    labels, classes = as_text(labels), as_text(classes)
    if outputs.shape != (len(labels), len(classes)):
        raise InputError(f"the outputs have the shape {outputs.shape}, and there are {len(classes)} classes")
    return _of_classes(labels, outputs, classes, classes[outputs.argmax(1) if chosen is None else np.asarray(chosen)])


def as_values(labels: NDArray[Any]) -> NDArray[np.float64]:
    """Return the numbers that regression predicts."""
    try:
        values = labels.astype(np.float64)
    except ValueError as error:
        raise InputError(f"regression needs a number for each trial ({error})") from None
    if not np.isfinite(values).all():
        raise InputError("regression needs a finite number for each trial")
    return values


def _of_classes(
    labels: NDArray[np.str_], outputs: NDArray[np.float64], classes: NDArray[np.str_], predicted: NDArray[np.str_]
) -> Scores:
    hits, recalls, areas, by_luck = labels == predicted, [], [], 0.0
    for label in np.unique(labels):
        members = labels == label
        recalls.append(hits[members].mean())
        by_luck += members.mean() * (predicted == label).mean()
        if not members.all():
            areas.append(_area(outputs[:, classes == label].sum(1), members))
    return {
        "accuracy": float(hits.mean()),
        "balanced_accuracy": float(np.mean(recalls)),
        "auc": float(np.mean(areas)) if areas else None,
        "kappa": float((hits.mean() - by_luck) / (1 - by_luck)) if areas else None,
    }


def _area(values: NDArray[np.float64], members: NDArray[np.bool_]) -> float:
    """Return the share of pairs in which a member's value exceeds another trial's. A tie counts half."""
    others, own = np.sort(values[~members]), values[members]
    return float((others.searchsorted(own, "left") + others.searchsorted(own, "right")).mean() / (2 * len(others)))


def _of_values(truth: NDArray[np.float64], predicted: NDArray[np.float64]) -> Scores:
    mse, varies = float(np.mean((truth - predicted) ** 2)), np.ptp(truth) > 0
    follows = varies and np.ptp(predicted) > 1e-12 * np.abs(predicted).max()
    return {
        "mse": mse,
        "r": float(np.corrcoef(truth, predicted)[0, 1]) if follows else None,
        "r2": float(1 - mse / truth.var()) if varies else None,
    }
