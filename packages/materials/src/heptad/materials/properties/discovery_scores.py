"""The scores of Matbench Discovery."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A prediction that errs by more than this, in eV/atom, counts as missing.
OUTLIER = 5.0


@dataclass(frozen=True)
class Errors:
    """Errors in eV/atom over the `scored` structures. Those that failed or erred by over 5 eV/atom are only counted."""

    scored: int
    failed: int
    outliers: int
    mae: float | None
    rmse: float | None
    r2: float | None


@dataclass(frozen=True)
class Classification:
    """How well stable structures were found. A ratio whose denominator is 0 is None.

    `daf`, the discovery acceleration factor, is the precision over the share of structures that are truly stable.
    """

    f1: float | None
    precision: float | None
    recall: float | None
    daf: float | None
    accuracy: float | None
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int


def is_stable(hull_distance: float, threshold: float) -> bool:
    """Return whether a distance is at most the threshold once it is rounded to 1 meV/atom, as the leaderboard's are."""
    return round(hull_distance, 3) <= threshold


def errors(pairs: Sequence[tuple[float, float | None]]) -> Errors:
    """Score pairs of a true value and its prediction, which is None where the relaxation failed."""
    made = np.array([pair for pair in pairs if pair[1] is not None], float).reshape(-1, 2)
    true, predicted = made[np.abs(made[:, 0] - made[:, 1]) <= OUTLIER].T
    counts = len(true), len(pairs) - len(made), len(made) - len(true)
    if not len(true):
        return Errors(*counts, None, None, None)
    square = float(np.mean((predicted - true) ** 2))
    r2 = 1 - square / float(true.var()) if np.ptp(true) else None
    return Errors(*counts, float(np.abs(predicted - true).mean()), square**0.5, r2)


def classify(pairs: Sequence[tuple[float, float | None]], threshold: float) -> Classification:
    """Score pairs of true and predicted hull distances. A failure or an outlier is a prediction of "unstable"."""
    verdicts = [
        (is_stable(true, threshold), made is not None and abs(made - true) <= OUTLIER and is_stable(made, threshold))
        for true, made in pairs
    ]
    tp, fp, tn, fn = map(verdicts.count, [(True, True), (False, True), (False, False), (True, False)])
    return Classification(
        f1=_ratio(2 * tp, 2 * tp + fp + fn),
        precision=_ratio(tp, tp + fp),
        recall=_ratio(tp, tp + fn),
        daf=_ratio(tp * len(pairs), (tp + fp) * (tp + fn)),
        accuracy=_ratio(tp + tn, len(pairs)),
        true_positives=tp,
        false_positives=fp,
        true_negatives=tn,
        false_negatives=fn,
    )


def _ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
