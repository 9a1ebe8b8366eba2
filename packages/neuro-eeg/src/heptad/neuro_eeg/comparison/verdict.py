"""The findings of a benchmark in plain words, and the reasons to doubt them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..classical.decoder import ClassicalDecoder
from ..decoder import Decoder
from ..trials import TEST, TRAIN
from ..wording import listed
from .protocols import CROSSED, PROTOCOLS, Design, Fit, named
from .result import TITLES, Comparison, Difference, Summary, better, shown
from .statistics import subjects_needed

# A signal is called weak where the best decoder covers less than this share of the way from chance to no error.
WEAK = 0.3


def verdict(result: Comparison) -> list[str]:
    """Return a sentence on the strength of the signal if it is weak, and a paragraph for each protocol."""
    lines, metric = [], result.metric
    if scored := [summary for summary in result.summaries if summary.protocol != 6]:
        best = max(scored, key=lambda summary: _headway(summary, metric))
        if _headway(best, metric) < WEAK:
            lines.append(
                f"The signal is weak or absent: the best mean {TITLES[metric]} is {shown(best.mean, metric)} "
                f"({best.decoder}, protocol {best.protocol}), and chance is {shown(best.chance, metric)}. "
                "A ranking of decoders says little here."
            )
    for protocol in result.protocols:
        if summaries := [summary for summary in result.summaries if summary.protocol == protocol]:
            best = max(summaries, key=lambda summary: better(metric, protocol) * summary.mean)
            sentences = [_leader(result, best, summaries), *_rivals(result, best), *_chance(result, protocol)]
            lines.append(f"{PROTOCOLS[protocol][0]} ({protocol}): {' '.join(sentences)}")
    return lines


def doubts_of_tests(result: Comparison, chance: Mapping[str, float]) -> list[str]:
    """Say where no test could have found anything, and where subjects are not independent."""
    warnings, alpha = [], result.settings["alpha"]
    tested = {test.protocol for test in result.against_chance}
    if alone := [p for p in result.protocols if p not in tested and any(s.protocol == p for s in result.summaries)]:
        warnings.append(
            f"The study is too small for any test under {named('protocol', alone)}: the unit is the subject, and "
            f"there is one. A test needs at least {subjects_needed(1, alpha)}."
        )
    for tests, what in ((result.differences, "a difference"), (result.against_chance, "a decoder better than chance")):
        small: dict[tuple[int, int], list[int]] = {}
        for protocol in sorted({test.protocol for test in tests}):
            largest = max((t.subjects, t.family) for t in tests if t.protocol == protocol)
            if largest[0] < subjects_needed(largest[1], alpha):
                small.setdefault(largest, []).append(protocol)
        for (subjects, family), protocols in small.items():
            warnings.append(
                f"The study is too small to find {what} under {named('protocol', protocols)}: with {subjects} "
                f"subjects and {family} comparison{'s' * (family > 1)}, the smallest possible corrected p is "
                f"{min(1, family * 2.0 ** (1 - subjects)):.3g}. Reaching {alpha:g} takes "
                f"{subjects_needed(family, alpha)} subjects."
            )
    # No decoder can gain on a subject whom the constant answer gets right throughout.
    beatable = sum(level < 1 or result.metric == "mse" for level in chance.values())
    sizes = [(subjects_needed(t.family, alpha), t.subjects) for t in result.against_chance if t.protocol != 6]
    if needs := [needed for needed, subjects in sizes if beatable < needed <= subjects]:
        warnings.append(
            "The study is too small to find a decoder better than chance: a constant answer is right on all but "
            f"{beatable} of the {len(chance)} subjects, and reaching {alpha:g} takes {min(needs)} that it gets wrong."
        )
    if crossed := sorted(tested & set(CROSSED)):
        warnings.append(
            f"Under {named('protocol', crossed)}, the scores of different subjects are not independent, since they "
            "share their test subjects. A finding there must also hold by the subject that was scored, and by a "
            "jackknife that leaves each subject out in both roles."
        )
    return warnings


def doubts_of_design(design: Design, entrants: Mapping[str, Any], applicable: Mapping[str, Sequence[int]]) -> list[str]:
    """Say what in the data or in a decoder's past may flatter or lower a score."""
    warnings, trials = [], design.trials
    protocols = sorted(set().union(*applicable.values()))
    for name, estimator in entrants.items():
        if applicable[name] and (seen := _seen(estimator, design)):
            spoilt = [protocol for protocol in applicable[name] if protocol >= 3]
            warnings.append(
                f"{name} was pre-trained on {named('subject', seen)} of {trials.name}, so its scores may be too good. "
                + f"Under {named('protocol', spoilt)} they are not new to it. " * bool(spoilt)
                + "If it saw their test trials, no protocol is a fair test."
            )
    unfiltered = [name for name, estimator in entrants.items() if _needs_a_band(estimator)]
    if unfiltered and trials.preparation.band is None and _drifts(design):
        warnings.append(
            f"Most of the signals' power lies below 4 Hz, which weakens {listed(unfiltered)}. For a fair comparison "
            "give --band, such as 8,30 for motor imagery."
        )
    fitted = design.models(4)
    if 4 in protocols and (lost := [name for name in design.tested if name not in fitted]):
        warnings.append(f"Protocol 4 leaves out {named('subject', lost)}: the others' training trials have one label.")
    if design.between_subjects or design.indivisible:
        return warnings
    known = [name for name in design.single_labelled if name in design.tested and name in design.trained]
    if known and (met := [protocol for protocol in protocols if protocol in (1, 5)]):
        warnings.append(
            f"All trials of {named('subject', known)} have one label, so under {named('protocol', met)} a decoder "
            "can score by recognising the subject. Trust protocol 4."
        )
    if dropped := [
        name for name in design.trained if {2, 3} & set(protocols) and not design.learnable(Fit("only", name))
    ]:
        warnings.append(
            f"No model is fitted on {named('subject', dropped)} alone, whose training trials have one label."
        )
    for part, subjects, word in ((TRAIN, design.trained, "training"), (TEST, list(design.tested), "test")):
        kinds = {s: len(np.unique(design.targets[design.rows(Fit("only", s), part)])) for s in subjects}
        if design.classes is not None and (short := [s for s in subjects if kinds[s] < len(design.classes)]):
            warnings.append(f"The {word} trials of {named('subject', short)} lack a class.")
    if (own := [protocol for protocol in protocols if protocol in (1, 2, 5)]) and _recordings_give_labels(design):
        warnings.append(
            f"Recordings that hold a single label give both training and test trials, so under "
            f"{named('protocol', own)} a decoder can score by recognising the recording. Trust protocol 4."
        )
    return warnings


def _seen(estimator: Any, design: Design) -> list[str]:
    try:
        seen = estimator.pretrained_on() if isinstance(estimator, Decoder) else {}
    except InputError:
        return []  # its fits fail for the same reason, and say so
    return [subject for subject in design.tested if subject in seen.get(design.trials.name, ())]


def _needs_a_band(estimator: Any) -> bool:
    return isinstance(estimator, ClassicalDecoder) and estimator.model in ("csp", "tangent") and estimator.bands is None


def _drifts(design: Design) -> bool:
    """Whether most of a typical channel's power lies below 4 Hz."""
    trials = design.trials
    signals = trials.signals[:: -(-len(trials) // 50)].astype(np.float64)
    power = np.abs(np.fft.rfft(signals)[..., 1:]) ** 2
    slow = np.fft.rfftfreq(signals.shape[-1], 1 / trials.sfreq)[1:] < 4
    return bool(np.mean(power[..., slow].sum(-1) > power[..., ~slow].sum(-1)) > 0.5)


def _recordings_give_labels(design: Design) -> bool:
    trials = design.trials
    recordings = np.unique(
        np.stack([trials.subjects, trials.files, trials.sessions, trials.runs], 1), axis=0, return_inverse=True
    )[1].reshape(-1)
    divided = np.intersect1d(recordings[trials.split == TRAIN], recordings[trials.split == TEST])
    return bool(len(divided)) and all(np.ptp(design.targets[recordings == number]) == 0 for number in divided)


def _headway(summary: Summary, metric: str) -> float:
    """Return 0 at chance and 1 for no error. Variance that is explained is put on the scale of a correlation."""
    if metric in ("mse", "r2"):
        explained = summary.mean if metric == "r2" else 1 - summary.mean / summary.chance if summary.chance else 0.0
        return float(np.sign(explained) * np.sqrt(abs(explained)))
    return (summary.mean - summary.chance) / (1 - summary.chance) if summary.chance < 1 else 0.0


def _leader(result: Comparison, best: Summary, summaries: Sequence[Summary]) -> str:
    what = ("drop in " if result.metric != "mse" else "rise in ") * (best.protocol == 6) + TITLES[result.metric]
    value = shown(best.mean, result.metric)
    if len(summaries) == 1:
        return f"{best.decoder} has a mean {what} of {value}."
    level = [s.decoder for s in summaries if abs(s.mean - best.mean) <= 1e-12 * abs(best.mean)]
    most = "highest" if better(result.metric, best.protocol) > 0 else "lowest"
    uneven = ", though the means are not all over the same subjects" * (len({s.subjects for s in summaries}) > 1)
    return f"{', '.join(level)} {'share' if len(level) > 1 else 'has'} the {most} mean {what}, {value}{uneven}."


def _rivals(result: Comparison, best: Summary) -> list[str]:
    tests = [test for test in result.differences if test.protocol == best.protocol]
    if not tests:
        return []
    if not any(test.significant for test in tests):
        if all(test.subjects < subjects_needed(test.family, result.settings["alpha"]) for test in tests):
            return ["There are too few subjects to tell the decoders apart."]
        return ["No decoder is shown to be better than another."]
    wins: dict[str, list[Difference]] = {}
    for test in sorted(tests, key=lambda test: test.first != best.decoder):
        if test.significant:
            wins.setdefault(test.first, []).append(test)
    sentences = [
        f"{name} beats {', '.join(f'{t.second} (by {shown(abs(t.mean), result.metric)}, p = {t.p:.2g})' for t in won)}."
        for name, won in wins.items()
    ]
    pairs = [(test.first, str(test.second)) for test in tests if not test.significant]
    if near := [name for pair in pairs if best.decoder in pair for name in pair if name != best.decoder]:
        sentences.append(f"The lead of {best.decoder} over {', '.join(near)} could be luck.")
    return sentences


def _chance(result: Comparison, protocol: int) -> list[str]:
    tests = [test for test in result.against_chance if test.protocol == protocol]
    if not tests:
        return ["One subject allows no test."]
    if protocol == 6:
        losing = [test.first for test in tests if test.significant and test.mean > 0]
        return [f"The loss is shown for {', '.join(losing)}." if losing else "No loss is shown."]
    proven = {t.first for t in tests if t.significant and better(result.metric, protocol) * t.mean > 0}
    scored = [summary.decoder for summary in result.summaries if summary.protocol == protocol]
    unproven = [name for name in scored if name not in proven]
    if len(scored) == 1:
        return [f"It is {'not shown to be ' * len(unproven)}better than chance."]
    if len(unproven) in (0, len(scored)):
        return ["None is shown to be better than chance." if unproven else "All are better than chance."]
    return [f"{', '.join(unproven)} {'are' if len(unproven) > 1 else 'is'} not shown to be better than chance."]
