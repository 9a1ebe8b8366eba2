"""Holding out data so that no trial and no audio is on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import natural

from ..trials import TEST, VALIDATION
from ..wording import counted, listed
from .design import Design
from .repeats import heard, origins
from .stretches import Stretch

WAYS = ("trials", "listeners")


@dataclass(frozen=True)
class Split:
    """Two parts, and a phrase that says what the second is."""

    training: list[Stretch]
    held: list[Stretch]
    how: str


def without_audio_of(held: Sequence[Stretch], others: Sequence[Stretch], design: Design) -> list[Stretch]:
    """Return what is left of `others` without the frames whose attended sound plays in a held-out stretch."""
    prints = [sound.rises for stretch in held for sound in stretch.sounds]
    if not prints:
        return list(others)
    repeated = heard(prints, [stretch.sounds[0].rises for stretch in others], design.rate)
    parts = [part for stretch, mask in zip(others, repeated, strict=True) for part in stretch.where(~mask)]
    return [part for part in parts if len(part) >= design.frames(design.window)]


def _sounds_of_trials(stretches: Sequence[Stretch], rate: int) -> dict[str, str]:
    """Return for each trial the first trial that has most of its audio."""
    if not stretches[0].sounds:
        return {stretch.trial: stretch.trial for stretch in stretches}
    places = origins([stretch.sounds[0].rises for stretch in stretches], rate)
    firsts = {stretch.sounds[0].rises.tobytes(): stretch for stretch in reversed(stretches)}
    owners = [stretch for stretch in stretches if firsts[stretch.sounds[0].rises.tobytes()] is stretch]
    ends = np.cumsum([len(stretch) for stretch in owners])
    found: dict[str, str] = {}
    for stretch, own in zip(stretches, places, strict=True):
        owner = owners[int(np.bincount(np.searchsorted(ends, own, "right")).argmax())].trial
        found.setdefault(stretch.trial, found.get(owner, owner))
    return found


def _share(names: Sequence[str], fold: int, folds: int) -> list[str]:
    """Return one of consecutive shares. The last is never empty, unless there is one name alone."""
    return list(names[len(names) * fold // folds : len(names) * (fold + 1) // folds]) if len(names) > 1 else []


def _in_time(stretches: Sequence[Stretch], fold: int, folds: int, gap: int) -> tuple[list[Stretch], list[Stretch]]:
    """Cut each trial into blocks of time. Return all but one block and the gaps beside it, and that block."""
    ends: dict[str, int] = {}
    for stretch in stretches:
        ends[stretch.trial] = max(ends.get(stretch.trial, 0), stretch.first + len(stretch))
    rest, block = [], []
    for stretch in stretches:
        frames, end = stretch.first + np.arange(len(stretch)), ends[stretch.trial]
        start, stop = end * fold // folds, end * (fold + 1) // folds
        block += stretch.where((start <= frames) & (frames < stop))
        rest += stretch.where((frames < start - gap) | (stop + gap <= frames))
    return rest, block


def hold_out(stretches: Sequence[Stretch], design: Design, by: str = "trials", fold: int = 4, folds: int = 5) -> Split:
    """Hold out a share of the trials or the listeners, and take its audio out of the rest, for all listeners."""
    if by not in WAYS:
        raise InputError(f"--hold-out is {listed(WAYS)}, not {by!r}")
    size, sounds = design.frames(design.window), _sounds_of_trials(stretches, design.rate)
    classes: dict[tuple[str, str], dict[str, None]] = {}
    for stretch in stretches:
        classes.setdefault((stretch.label, stretch.kind), {})[sounds[stretch.trial]] = None
    varied = all(len(names) > 1 for names in classes.values())
    chosen = {name for names in classes.values() for name in _share(list(names), fold, folds)}
    if by == "listeners":
        listeners = sorted({stretch.listener for stretch in stretches}, key=natural)
        if len(listeners) < 2:
            raise InputError("holding out listeners needs two; name them in the files' names or a column `listener`")
        new = _share(listeners, fold, folds)
        trials, how = {s.trial for s in stretches if s.listener in new}, f"the listeners {listed(new)}"
    elif varied:
        trials = {trial for trial, sound in sounds.items() if sound in chosen}
        how = counted(len(trials), "whole trial")
    else:
        own: dict[tuple[str, str, str], dict[str, None]] = {}
        for stretch in stretches:
            own.setdefault((stretch.listener, stretch.label, stretch.kind), {})[stretch.trial] = None
        trials = {name for names in own.values() for name in _share(list(names), fold, folds)}
        how = counted(len(trials), "trial")
        if all(len(names) == 1 for names in own.values()):
            rest, held = _in_time(stretches, fold, folds, design.rate)
            held = [stretch for stretch in held if len(stretch) >= size]
            rest = [stretch for stretch in without_audio_of(held, rest, design) if len(stretch) >= size]
            return Split(rest, held, "a block of time in each trial, since there are no other trials to hold out")
    held, rest = [s for s in stretches if s.trial in trials], [s for s in stretches if s.trial not in trials]
    training = without_audio_of(held, rest, design)
    if 2 * sum(map(len, training)) < sum(map(len, rest)) and (by == "listeners" or not varied or not training):
        # The others heard the same audio, so only a share of it can be held out.
        if varied and by == "listeners":
            held, how = [s for s in held if sounds[s.trial] in chosen], f"{how}, with a share of the sounds"
        else:
            held = [stretch for stretch in _in_time(held, fold, folds, 0)[1] if len(stretch) >= size]
            how = f"a block of time in {how}, since the others have the same audio"
        training = without_audio_of(held, rest, design)
    return Split(training, held, how)


def untested(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Return all but a stated test part."""
    if not (usable := [stretch for stretch in stretches if stretch.split != TEST]):
        raise InputError("all the data belong to the test part, so there is nothing to train on")
    return usable


def for_training(stretches: Sequence[Stretch], design: Design, by: str) -> Split:
    """Leave out a stated test part, and keep a stated validation part or else hold one out. `by` may be "none"."""
    if by not in (*WAYS, "none"):
        raise InputError(f"--hold-out is {listed(WAYS)} or none, not {by!r}")
    usable = untested(stretches)
    if by == "none":
        return Split(usable, [], "nothing")
    if stated := [stretch for stretch in usable if stretch.split == VALIDATION]:
        split = Split([stretch for stretch in usable if stretch.split != VALIDATION], stated, "the stated part")
    else:
        split = hold_out(usable, design, by)
    if not split.training or not split.held:
        raise InputError(
            f"there is too little distinct audio or EEG to hold out {split.how} and keep windows of "
            f"{design.window:g} s on both sides; give more, a shorter --window, or --hold-out none"
        )
    return split


def for_pretraining(stretches: Sequence[Stretch], design: Design) -> Split:
    """Keep a stated validation part, or hold out a tenth of each montage: of its time, or of its trials if short."""
    usable, size = untested(stretches), design.span * design.patch // design.stride + 1
    if any(stretch.split == VALIDATION for stretch in usable):
        return for_training(usable, design, "trials")
    training, held = list[Stretch](), list[Stretch]()
    for montage in dict.fromkeys(stretch.channels for stretch in usable):
        own = [stretch for stretch in usable if stretch.channels == montage]
        rest, block = _in_time(own, 9, 10, 0)
        if max(map(len, block), default=0) < size:
            last = set(_share(list(dict.fromkeys(stretch.trial for stretch in own)), 9, 10))
            rest, block = [s for s in own if s.trial not in last], [s for s in own if s.trial in last]
        training, held = training + rest, held + block
    return Split(training, held, "a tenth of each montage")
