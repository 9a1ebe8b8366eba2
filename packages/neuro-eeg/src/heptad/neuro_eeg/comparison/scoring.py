"""From the fits' answers to a score for each decoder, protocol and subject."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..scores import Scores, score
from .fitting import Answer
from .protocols import ADAPTED, Design, Fit
from .result import TITLES, better
from .statistics import follows_labels

# For each decoder and fit, and for each seed, the fit's answer and then that of its further training.
Answers = Mapping[tuple[str, Fit], Sequence[Sequence[Answer]]]
# By decoder and protocol, and then by the subject of the row and the subject that is scored.
Cells = dict[tuple[str, int], dict[tuple[str, str], Scores]]


def score_cells(design: Design, answers: Answers, applicable: Mapping[str, Sequence[int]]) -> Cells:
    """Score each model on the subjects that its protocol asks for, as a mean over seeds."""
    models = {protocol: design.models(protocol) for protocol in set().union(*applicable.values())}
    cells: Cells = {}
    for name, protocols in applicable.items():
        for protocol in protocols:
            for subject, fit in models[protocol].items():
                repeats = [repeat for repeat in answers[name, fit] if len(repeat) > (protocol in ADAPTED)]
                for scored in design.scored(protocol, subject) if repeats else ():
                    mean = _mean(_cell(design, repeat, protocol, scored) for repeat in repeats)
                    cells.setdefault((name, protocol), {})[subject, scored] = mean
    return cells


def score_rows(design: Design, cells: Cells) -> list[dict[str, Any]]:
    """Return the rows of scores.csv. Protocols 3 and 6 are averaged over the subjects that are scored."""
    rows = []
    for (name, protocol), table in cells.items():
        grouped: dict[str, dict[str, Scores]] = {}
        for (subject, scored), scores in table.items():
            grouped.setdefault(subject, {})[scored] = scores
        for subject, row in grouped.items():
            trials = sum(len(design.tested[scored]) for scored in row)
            rows.append(
                {"decoder": name, "protocol": protocol, "subject": subject, **_mean(row.values()), "trials": trials}
            )
    return rows


def choose_metric(design: Design, cells: Cells, wanted: str | None) -> str:
    """Return `wanted`, or the first score that suits the classes' sizes and that every subject has."""
    values = [scores for table in cells.values() for scores in table.values()]
    if wanted is not None:
        if all(scores[wanted] is None for scores in values):
            raise InputError(f"no subject's test trials define the {TITLES[wanted]}; choose another metric")
        return wanted
    if design.classes is None:
        candidates = ["r", "mse"]
    else:
        counts = np.unique(design.truth, return_counts=True)[1]
        even = counts.max() <= 1.5 * counts.min() or design.between_subjects
        candidates = ["accuracy"] if even else ["auc", "balanced_accuracy"][len(counts) > 2 :]
    return next(name for name in candidates if all(scores[name] is not None for scores in values))


def chance_levels(design: Design, metric: str) -> dict[str, float]:
    """Return what the best constant answer scores on each subject's test trials.

    Where labels follow subjects that no model has met, that answer is the same for all, or it would be the truth.
    """
    truths, classes = {subject: design.truth[places] for subject, places in design.tested.items()}, design.classes
    shared = design.always_new and any(subject in truths for subject in design.single_labelled)

    def level(truth: NDArray[Any], answer: Any) -> float:
        answers = np.full(len(truth), answer)
        if classes is None:
            return score(truth, answers, None)[metric] or 0.0
        return score(classes[truth], np.eye(len(classes))[answers], classes)[metric] or 0.0

    if not shared:
        return {s: level(t, t.mean() if classes is None else np.bincount(t).argmax()) for s, t in truths.items()}
    constants = [np.mean([truth.mean() for truth in truths.values()])] if classes is None else range(len(classes))
    each = [{subject: level(truth, answer) for subject, truth in truths.items()} for answer in constants]
    return max(each, key=lambda levels: sum(levels.values()))


def undecodable(design: Design, answers: Answers, protocol: int, alpha: float, seed: int) -> list[str]:
    """Return the subjects on whose own test trials no decoder's outputs follow the labels more than shuffled ones."""
    subjects, names = [], {name for name, _ in answers}
    for subject, fit in design.models(protocol).items():
        places = design.tested[subject]
        truth = design.truth[places]
        columns = truth[:, None] - truth.mean() if design.classes is None else np.eye(len(design.classes))[truth]
        repeats = [[r[0].outputs[places] for r in answers.get((name, fit), ()) if r] for name in sorted(names)]
        outputs = [np.mean(repeat, 0) for repeat in repeats if repeat]
        if outputs and all(follows_labels(each, columns, seed) > alpha / len(outputs) for each in outputs):
            subjects.append(subject)
    return subjects


def _cell(design: Design, repeat: Sequence[Answer], protocol: int, subject: str) -> Scores:
    scores = _scores(design, repeat[protocol in ADAPTED], subject)
    if protocol != 6:
        return scores
    drops: Scores = dict.fromkeys(scores)
    for name, before in _scores(design, repeat[0], subject).items():
        if before is not None and (after := scores[name]) is not None:
            drops[name] = better(name, 4) * (before - after) + 0.0
    return drops


def _scores(design: Design, answer: Answer, subject: str) -> Scores:
    places = design.tested[subject]
    if design.classes is None:
        return score(design.truth[places], answer.outputs[places], None)
    labels = design.classes[design.truth[places]]
    scores = score(labels, answer.outputs[places], design.classes, chosen=answer.chosen[places])
    return scores if answer.graded else scores | {"auc": None}


def _mean(several: Iterable[Scores]) -> Scores:
    first, *others = several
    defined = {name: [v for scores in (first, *others) if (v := scores[name]) is not None] for name in first}
    return {name: sum(values) / len(values) if values else None for name, values in defined.items()}
