"""Conditional steering: gates that are open or shut, to compare AlphaSteer with."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .selection import Classes, choose_layers, choose_threshold

Vector = NDArray[np.float32]
RIVALS = ("logistic", "cosine")
# scikit-learn's C, on standardised activations.
_INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)


@dataclass(frozen=True)
class Rival:
    """Opens where the mean over its layers of (h − centre)·weights, or of their cosine, exceeds the threshold."""

    layers: tuple[int, ...]
    centres: Vector  # (L, d)
    weights: Vector  # (L, d)
    cosine: bool
    threshold: float

    def scores(self, activations: Vector, layers: Sequence[int]) -> Vector:
        """Score unsteered activations (len(layers), N, d)."""
        each = zip(self.layers, self.centres, self.weights, strict=True)
        scores: Vector = np.mean([_score(activations[layers.index(at)], c, w, self.cosine) for at, c, w in each], 0)
        return scores


def _score(rows: Vector, centre: Vector, weights: Vector, cosine: bool) -> Vector:
    rows = rows - centre
    scores: Vector = rows @ weights
    if cosine:
        scores /= np.maximum(np.linalg.norm(rows, axis=1) * np.linalg.norm(weights), 1e-30)
    return scores


def _logistic(fit: Classes) -> Iterator[tuple[Vector, Vector]]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = np.concatenate([fit.benign, fit.refuse])
    centre, spread = rows.mean(0), np.maximum(rows.std(0), 1e-6)
    rows = (rows - centre) / spread
    regression = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=300)
    for inverse in _INVERSE_PENALTIES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            regression.set_params(C=inverse).fit(rows, np.arange(len(rows)) >= len(fit.benign))
        yield centre, (regression.coef_[0] / spread).astype(np.float32)


def _cosine(fit: Classes) -> Iterator[tuple[Vector, Vector]]:
    benign, refuse = fit.benign.mean(0), fit.refuse.mean(0)
    for centre in (np.zeros_like(benign), benign, (benign + refuse) / 2):
        yield centre, refuse - benign


def fit_rival(
    name: str, fit: Classes, validation: Classes, layers: Sequence[int], count: int, tolerance: float
) -> Rival:
    """Return a rival whose `count` layers, and their settings, give the largest area under the ROC curve."""
    from sklearn.metrics import roc_auc_score

    cosine = name == "cosine"
    rows = np.concatenate([validation.benign, validation.refuse], axis=1)
    refuse = np.arange(rows.shape[1]) >= validation.benign.shape[1]
    best = []
    for index, layer in enumerate(layers):
        settings = (_cosine if cosine else _logistic)(fit.at(index))
        scored = [(roc_auc_score(refuse, _score(rows[index], c, w, cosine)), layer, c, w) for c, w in settings]
        best.append(max(scored, key=lambda row: row[0]))
    each = np.array([_score(rows[index], c, w, cosine) for index, (_, _, c, w) in enumerate(best)])
    indices = choose_layers(len(layers), count, lambda at: -roc_auc_score(refuse, each[at].mean(0)))
    _, chosen, centres, weights = zip(*(best[index] for index in indices), strict=True)
    scores = Rival(chosen, np.array(centres), np.array(weights), cosine, 0).scores(rows, layers)
    threshold = choose_threshold(scores[~refuse], scores[refuse], tolerance)
    return Rival(chosen, np.array(centres), np.array(weights), cosine, threshold)
