"""Which trials train, which choose settings, and which are scored, without anything that two parts share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from .trials import TEST, TRAIN, VALIDATION, Trials, is_measurement
from .wording import counted, listed

SHARE = 0.2
# With fewer, a subject that is held out costs too much of the training data. A test part needs one more.
ENOUGH_SUBJECTS = 3
_NAMES = {VALIDATION: "validation", TEST: "test"}
_WAYS = {
    "sessions": "the last sessions",
    "runs": "the last runs",
    "blocks": "a last block in time, for want of sessions or runs to spare",
}
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _Study:
    """For each trial, the number of its class and of the event that it was cut from."""

    trials: Trials
    classes: Indices
    events: Indices


def with_split(trials: Trials, *, by_subject: bool, test: bool, seed: int = 0) -> Trials:
    """Fill `Trials.split` with a training part, a validation part and, if `test`, a test part, and note how.

    A split that the data state is kept, and a part that it lacks is taken from its training part. With `by_subject`,
    whole subjects are held out if there are enough, and `seed` chooses them. Otherwise each subject gives its last
    sessions, its last runs, or a last block in time. Trials that overlap a held-out one keep -1, and are in no part.
    """
    split = trials.split.copy()
    stated = bool((split >= 0).any())
    if not (split == TRAIN).any():
        split[split < 0] = TRAIN
    groups = [np.flatnonzero(trials.subjects == name) for name in dict.fromkeys(trials.subjects.tolist())]
    fresh = [own for own in groups if (split[own] < 0).all()]
    for own in fresh:
        split[own] = TRAIN
    if not (split == TRAIN).any():
        raise InputError(f"{trials.name or 'the data'}: no trial is in the training part")
    study = _Study(trials, _classes(trials), _events(trials))
    apart = stated and len(groups) > 1 and all(len(set(split[own].tolist()) - {-1}) == 1 for own in groups)
    apart = apart and len(set(split.tolist()) - {-1}) > 1
    notes: list[str] = []
    for part in (TEST, VALIDATION)[not test :]:
        lacking = [own for own in (fresh if (split == part).any() else groups) if (split[own] == TRAIN).any()]
        if (split == part).any() and (apart or by_subject or not lacking):
            continue
        pools = [own[split[own] == TRAIN] for own in lacking]
        reasons = _obstacles(study, pools)
        whole = apart or (by_subject and (len(groups) >= ENOUGH_SUBJECTS + test or bool(reasons)))
        if whole and (held := _subjects(study, np.concatenate(pools), seed)).size:
            split[held] = part
            who = listed(dict.fromkeys(trials.subjects[held].tolist()))
            notes.append(f"The {_NAMES[part]} part holds whole subjects: {who}.")
            continue
        # Every subject needs a test part. For validation it is enough that some subjects can give one.
        if reasons and (part == TEST or (len(reasons) == len(pools) and not (by_subject or test or stated))):
            raise InputError(
                f"{trials.name or 'the data'}: cannot be split within subjects, since {reasons[0]}. A decoder would "
                "recognise the recording and not the class. Hold out whole subjects, or record each class twice"
            )
        if by_subject and len(groups) > 1:
            notes.append(f"{len(groups)} subjects are too few to hold one out for the {_NAMES[part]} part.")
        notes += _within(study, pools, split, part)
        if doubts := [why for pool in pools if reasons and part in split[pool] for why in _obstacles(study, [pool])]:
            notes.append(f"Scores on the {_NAMES[part]} part may be too good, since {doubts[0]}.")
    if np.array_equal(split, trials.split) and not notes:
        return trials
    if test and not (split == TEST).any():
        raise InputError(f"{trials.name or 'the data'}: has too few separate trials of each class for a test part")
    return replace(trials, split=split, notes=(*trials.notes, *notes))


def _classes(trials: Trials) -> Indices:
    """Number the classes. Values to predict count as one class, and so do trials of which some have no label."""
    labels = (
        np.full(len(trials), "")
        if is_measurement(trials.labels, trials.subjects) or "" in trials.labels
        else trials.labels
    )
    return np.unique(labels, return_inverse=True)[1]


def _numbers(*columns: NDArray[Any]) -> Indices:
    """Number the distinct rows of these columns in the order of their first appearance."""
    rows, seen = zip(*(column.tolist() for column in columns), strict=True), dict[Any, int]()
    return np.array([seen.setdefault(row, len(seen)) for row in rows], np.intp)


def _timeline(trials: Trials) -> Indices:
    return _numbers(trials.subjects, trials.sessions, trials.runs, trials.files)


def _events(trials: Trials) -> Indices:
    """Number the events in the order of time. Windows of one event follow each other, whole lengths apart."""
    timeline = _timeline(trials)
    order = np.lexsort((np.nan_to_num(trials.onsets), timeline))
    same = np.zeros(max(0, len(order) - 1), bool)
    if length := trials.preparation.length:
        labels, steps = trials.labels[order], np.diff(trials.onsets[order]) / length
        on_grid = np.abs(steps - steps.round()) * length * trials.sfreq < 1.5
        if window := trials.preparation.window:
            on_grid &= (steps + 1) * length < window[1] - window[0] + 1.5 / trials.sfreq
        same = (np.diff(timeline[order]) == 0) & (labels[1:] == labels[:-1]) & (labels[1:] != "") & on_grid
    events = np.empty(len(order), np.intp)
    events[order] = np.cumsum(np.r_[False, ~same])[: len(order)]
    return events


def _obstacles(study: _Study, pools: list[Indices]) -> list[str]:
    """Return a reason for each subject within whom a score would mean nothing."""
    trials, reasons = study.trials, []
    if "" in trials.labels:
        return []
    if len(pools) > 1 and all(len(set(trials.labels[pool].tolist())) == 1 for pool in pools):
        return ["each subject has one label"] * len(pools)
    for pool in pools if study.classes.any() else ():
        runs, classes, single = _numbers(trials.sessions[pool], trials.runs[pool]), study.classes[pool], []
        for number in np.unique(classes):
            own = classes == number
            alone = len(set(runs[own].tolist())) == 1 and not np.isin(runs[~own], runs[own]).any() and not own.all()
            if alone or (own.sum() > 1 and len(set(study.events[pool[own]].tolist())) == 1):
                single.append(str(trials.labels[pool[own][0]]))
        # A rare class may stay in the training part, as long as two others can be scored.
        if single and len(np.unique(classes)) - len(single) < 2:
            who = f" of subject {trials.subjects[pool[0]]}" * bool(trials.subjects[pool[0]])
            reasons.append(f"the class {single[0]!r}{who} is one recording")
    return reasons


def _last(units: Indices, classes: Indices) -> Mask:
    """Choose the last units that hold a share of each class, and leave some of each."""
    counts = np.zeros((units.max() + 1, classes.max() + 1), int)
    np.add.at(counts, (units, classes), 1)
    total, held, chosen = counts.sum(0), np.zeros(counts.shape[1], int), []
    for unit in np.unique(units)[::-1]:
        has = counts[unit] > 0
        wanted = (held[has] == 0).any() or (held + counts[unit] / 2)[has].sum() < SHARE * total[has].sum()
        if wanted and (held + counts[unit] < total)[has].all():
            held += counts[unit]
            chosen.append(unit)
    return np.isin(units, chosen)


def _subjects(study: _Study, pool: Indices, seed: int) -> Indices:
    subjects = np.unique(study.trials.subjects[pool], return_inverse=True)[1]
    shuffled = np.random.default_rng(seed).permutation(subjects.max() + 1)[subjects]
    return pool[_last(shuffled, study.classes[pool])]


def _ranks(names: NDArray[np.str_]) -> Indices:
    """Number sessions or runs: by value if they are numbers, and else as they come."""
    try:
        return np.unique(names.astype(np.float64), return_inverse=True)[1]
    except ValueError:
        return _numbers(names)


def _hold_out(study: _Study, pool: Indices) -> tuple[Mask, str]:
    """Return which of one subject's trials are held out, by the largest units that put every class on both sides."""
    trials, classes = study.trials, study.classes[pool]
    sessions, runs = _ranks(trials.sessions[pool]), _ranks(trials.runs[pool])
    runs = np.unique(sessions * (runs.max() + 1) + runs, return_inverse=True)[1]
    every = len(np.unique(classes))
    by_session, by_run = _last(sessions, classes), _last(runs, classes)
    for held, way, least in ((by_session, "sessions", every), (by_run, "runs", min(2, every))):
        if len(np.unique(classes[held])) >= least:
            return held, way
    events = np.unique(study.events[pool], return_inverse=True)[1]
    block = _last(events, np.zeros_like(classes))
    shares = np.bincount(classes, block)[np.unique(classes)] / np.bincount(classes)[np.unique(classes)]
    if ((shares > SHARE / 3) & (shares < 2.5 * SHARE)).all():
        return block, "blocks"
    # The classes came one after another, so each gives its own last block.
    return _last(events, classes), "blocks"


def _overlapping(trials: Trials, held: Indices, others: Indices) -> Indices:
    """Return those of `others` that share samples with a trial of `held`."""
    timeline, touched = _timeline(trials), []
    reach = trials.seconds - 0.5 / trials.sfreq
    for line in np.unique(timeline[held]):
        onsets, near = np.sort(trials.onsets[held[timeline[held] == line]]), others[timeline[others] == line]
        first, stop = (np.searchsorted(onsets, trials.onsets[near] + shift) for shift in (-reach, reach))
        touched.append(near[stop > first])
    return np.concatenate([np.zeros(0, np.intp), *touched])


def _within(study: _Study, pools: list[Indices], split: NDArray[np.int8], part: int) -> list[str]:
    """Move a share of each subject's pool to `part`, and say how."""
    ways: dict[str, list[str]] = {}
    for pool in pools:
        held, way = _hold_out(study, pool)
        split[pool[held]] = part
        ways.setdefault(way if held.any() else "", []).append(str(study.trials.subjects[pool[0]]))
    pool = np.concatenate(pools)
    lost = _overlapping(study.trials, pool[split[pool] == part], pool[split[pool] == TRAIN])
    split[lost] = -1
    if len(np.unique(study.classes[pool[split[pool] == TRAIN]])) < len(np.unique(study.classes[pool])):
        raise InputError(
            f"{study.trials.name or 'the data'}: the trials overlap so much that a class has none left for training "
            f"beside a {_NAMES[part]} part; pass a shorter --window"
        )
    notes = []
    for way, subjects in ways.items():
        who = (
            f" (subject {listed(subjects)})"
            if len(ways) > 1
            else " of each subject" * (len(subjects) > 1 and way != "blocks")
        )
        how = f"holds {_WAYS[way]}{who}" if way else f"gets nothing{who}, since no class has an event or a run to spare"
        notes.append(f"The {_NAMES[part]} part {how}.")
    return notes + [f"{counted(len(lost), 'trial')} that overlap the {_NAMES[part]} part are in no part."] * bool(
        len(lost)
    )
