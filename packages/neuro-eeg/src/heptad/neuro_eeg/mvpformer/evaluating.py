"""How well a detector or a classifier does, beside line length."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from timescoring.annotations import Annotation
from timescoring.scoring import EventScoring, SampleScoring

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..preparation import Preparation, Reading
from ..recordings.sources import Source
from ..scores import Scores, score
from ..trials import TEST, Trials
from ..wording import condensed, listed
from . import sources
from .detecting import check_threshold, scan_notes
from .events import Rule
from .intervals import Times, overlap
from .scanning import LINE_LENGTH, Scanner, applied, line_length_odds, not_carried, open_detector
from .seizures import is_seizure, seizure_class
from .windows import Unusable, by_subject, survey

if TYPE_CHECKING:
    from .model import Model

Progress = Callable[[float, str], None]
_TESTED = "The data state a test part, and that alone was scored."


@dataclass(frozen=True)
class Evaluation:
    """`scores` are the model's, and `line_length` the same for that baseline where seizures are sought.

    Both have `windows`. For continuous recordings they also have `sample`, `event` and `false_alarms_per_hour`.
    A score that the data leave undefined is None.
    """

    scores: dict[str, Any]
    line_length: dict[str, Any] | None
    hours: float
    seizures: int | None
    notes: tuple[str, ...]
    # For the plot: each detector's truths and probabilities, or for other classes the true and the predicted labels
    _outputs: dict[str, tuple[NDArray[Any], NDArray[Any]]] = field(repr=False)


def evaluate(
    model: "Model | PathLike",
    data: Source,
    *,
    seizures: PathLike | None = None,
    seizure: str | None = None,
    threshold: float = 0.5,
    keep: int = 32,
    smooth: float = 5.0,
    gap: float = 10.0,
    shortest: float = 5.0,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> Evaluation:
    """Score a model, or "line-length", on recordings with marked seizures or on labelled windows.

    Among windows, `seizure` is the label that means one, where its name does not say so. Where the data state a test
    part, that alone is scored. The other options are those of `detect`.
    """
    check_threshold(threshold)
    rule, reading, given = Rule(smooth, gap, shortest), reading or Reading(), preparation or Preparation()
    detector = open_detector(model, device, needs="classes")
    detects = detector is None or (detector.seizure is not None and not detector.channels)
    notes = not_carried(detector, given)
    if detects and (found := sources.continuous(data, given, reading)):
        if seizure is not None:
            raise InputError("--seizure names a label of windows; in continuous recordings --events names the seizures")
        recordings = sources.marked(found, seizures, given)
        tested = [one for one in recordings if one.recording.origin.split == TEST] or recordings
        notes += [_TESTED] * (len(tested) < len(recordings))
        result = _of_recordings(detector, tested, given, threshold, keep, rule, on_progress)
        return replace(result, notes=(*notes, *result.notes))
    if seizures is not None:
        raise InputError(f"{seizures}: times of seizures need continuous recordings, and a model that detects them")
    if detector is None or detects:
        steps = applied(detector, given)
    else:
        from .classifying import cutting

        steps = cutting(detector, given)
    trials = sources.clips(data, steps, reading, labelled=True)
    notes += [_TESTED] * bool(0 < (trials.split == TEST).sum() < len(trials))
    result = _of_clips(detector, trials, seizure, threshold, keep)
    return replace(result, notes=(*notes, *result.notes))


def _binary(truth: NDArray[np.bool_], odds: NDArray[Any], threshold: float) -> Scores:
    said = odds > logit(threshold)
    # Odds keep their order where probabilities would round to 1.
    found = score(truth.astype(int), np.stack([-odds, odds], 1), [0, 1], chosen=said.astype(int))
    return found | {"f1": _ratio(2 * (truth & said).sum(), truth.sum() + said.sum())}


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _seizure_labels(model: "Model | None", labels: set[str], given: str | None) -> list[str]:
    """Return the labels that mean a seizure: the one given, or the model's own and any other whose name says so."""
    if given is not None:
        if model and model.seizure is None:
            raise InputError("the model has no class for seizures, so --seizure does not apply")
        return [label for label in [seizure_class(labels, given)] if label]
    known, own = (model.classes, model.seizure) if model else ((), None)
    named = [label for label in labels if label == own or (label not in known and is_seizure(label))]
    return named or [label for label in [seizure_class(labels, None)] if label]


def _of_clips(model: "Model | None", trials: Trials, seizure: str | None, threshold: float, keep: int) -> Evaluation:
    """All of a subject's windows say what is usual, also where the test part alone is scored."""
    scored = trials.split == TEST if TEST in trials.split else np.ones(len(trials), bool)
    truth, labels = trials.labels[scored], set(trials.labels.tolist())
    hours, notes, odds = len(truth) * trials.seconds / 3600, trials.notes, {}
    ill = _seizure_labels(model, labels, seizure)
    if model is not None:
        from .classifying import classify_trials

        result, shared = classify_trials(model, trials, keep), labels & set(model.classes)
        if model.seizure is None or (len(model.classes) > 2 and shared and seizure is None):
            if not shared:
                raise InputError(
                    f"{trials.name}: has the labels {listed(sorted(labels))}, and the model {listed(model.classes)}"
                )
            overall = {"windows": score(truth, result.probabilities[scored], model.classes)}
            return Evaluation(overall, None, hours, None, result.notes, {"labels": (truth, result.predicted[scored])})
        own = np.array(model.classes) == model.seizure
        logs = [np.log(result.probabilities[:, side].sum(1).clip(1e-300)) for side in (own, ~own)]
        odds["model"], notes = logs[0] - logs[1], result.notes
    if not ill:
        raise InputError(
            f"{trials.name}: none of the labels {listed(sorted(labels))} names a seizure; say which with --seizure"
        )
    truth = np.isin(truth, ill)
    odds[LINE_LENGTH] = np.zeros(len(trials))
    for rows, seen in by_subject(trials):
        found = survey(trials.signals[seen], None, trials.name or "the data")
        odds[LINE_LENGTH][rows] = line_length_odds(trials.signals[rows], found)[:, found.best(keep)].mean(1)
    scores = {
        name: {"windows": _binary(truth, each[scored], threshold if name == next(iter(odds)) else 0.5)}
        for name, each in odds.items()
    }
    outputs = {name: (truth, expit(each[scored])) for name, each in odds.items()}
    return Evaluation(next(iter(scores.values())), scores[LINE_LENGTH], hours, None, notes, outputs)


def _of_recordings(
    model: "Model | None",
    recordings: Sequence[sources.Marked],
    given: Preparation,
    threshold: float,
    keep: int,
    rule: Rule,
    on_progress: Progress | None,
) -> Evaluation:
    """Pool the counts of all recordings. Windows are scored before smoothing, and samples and events after it."""
    notes, scores, outputs = [text for one in recordings for text in one.marks.notes], {}, {}
    if not any(one.marks.source for one in recordings):
        raise InputError(
            f"{recordings[0].recording.file}: nothing says when its seizures are. Pass a table of onset and duration "
            f"with --seizures; one without rows says that there are none. {' '.join(notes[:2])}".strip()
        )
    if silent := [one.recording.file for one in recordings if not one.marks.source]:
        notes.append(f"No seizure is marked in {listed(silent, 5)}, so all of that is background.")
    usable = recordings
    for name, detector in [("model", model), (LINE_LENGTH, None)][model is None :]:
        counts, truths, parts, hours = Counter[str](), [], [], 0.0
        own_threshold = threshold if detector is model else 0.5
        for one in usable:
            try:
                scanner = Scanner.of(detector, one.recording, applied(model, given), keep)
            except Unusable as error:
                if len(usable) == 1 or detector is not model:
                    raise
                usable = [other for other in usable if other is not one]
                notes.append(f"{error} It was left out.")
                continue
            (onsets, odds), step = scanner.together(on_progress), scanner.windows.seconds
            spans = rule.spans(onsets, step, rule.smoothed(onsets, step, odds) > logit(own_threshold))
            counts.update(_counts(one.marks.times, spans, one.recording.seconds))
            truths.append(overlap(onsets, step, one.marks.times))
            parts.append(odds)
            hours += len(onsets) * step / 3600
            notes += scan_notes(scanner) if detector is model else []
        truth, odds = np.concatenate(truths), np.concatenate(parts)
        scores[name] = {
            "windows": _binary(truth, odds, own_threshold),
            **{
                kind: _rates(*(counts[f"{kind} {key}"] for key in ("refTrue", "tp", "fp")))
                for kind in ("sample", "event")
            },
            "false_alarms": counts["event fp"],
            "false_alarms_per_hour": counts["event fp"] / hours,
        }
        outputs[name] = truth, expit(odds)
    told = condensed(notes, (one.recording.file for one in recordings))
    count = sum(len(one.marks.times) for one in usable)
    return Evaluation(next(iter(scores.values())), scores[LINE_LENGTH], hours, count, tuple(told), outputs)


def _counts(truth: Times, found: Times, seconds: float) -> dict[str, int]:
    """Return timescoring's counts, under its default rules. It needs the events in order."""
    ref, hyp = (Annotation(list(map(tuple, spans.tolist())), 1, math.ceil(seconds)) for spans in (truth, found))
    scorings = {"sample": SampleScoring(ref, hyp), "event": EventScoring(ref, hyp)}
    return {
        f"{kind} {key}": int(getattr(one, key)) for kind, one in scorings.items() for key in ("refTrue", "tp", "fp")
    }


def _rates(true: int, hits: int, false: int) -> Scores:
    return {
        "sensitivity": _ratio(hits, true),
        "precision": _ratio(hits, hits + false),
        "f1": _ratio(2 * hits, true + hits + false),
    }
