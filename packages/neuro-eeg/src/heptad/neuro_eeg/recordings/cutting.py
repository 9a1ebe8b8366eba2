"""Cutting the planned trials out of one file, a piece at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import MARKED_BAD, Montage, channel_key
from ..preparation import Preparation
from ..trials import PER_TRIAL, Trials
from ..wording import counted, listed
from . import recording as layer
from .cleaning import filter_notes, filtered, padding
from .events import match_events
from .planning import Plan, plan_precut, plan_recording
from .recording import Opened, Precut, Recording

Batches = Iterator[tuple[NDArray[np.int64], NDArray[Any]]]
# Larger values would overflow when a decoder squares them in single precision.
LARGEST = 1e15


@dataclass(frozen=True)
class Picks:
    """Places among a file's channels: those to return, those of them that can spoil a trial, and the reference.

    `names` are those of the channels to return.
    """

    names: list[str]
    shown: list[int]
    judged: list[int]
    reference: list[int]
    notes: tuple[str, ...]

    @property
    def read(self) -> list[int]:
        """The channels to read. Those that matter come first."""
        return list(dict.fromkeys([*self.judged, *self.reference, *self.shown]))

    def rows(self, places: Sequence[int]) -> list[int]:
        """Return where these channels are among those read."""
        order = {place: row for row, place in enumerate(self.read)}
        return [order[place] for place in places]


def is_average(preparation: Preparation) -> bool:
    """Whether the reference is the mean of the channels that are kept."""
    return [name.lower() for name in preparation.reference or ()] in (["average"], ["avg"], ["car"])


def _places(montage: Montage, names: Sequence[str], needed: dict[int | None, str]) -> list[int]:
    """Return the places of those of `names` that the file has. A model's channel is the one that the model gets."""
    own = {name: place for place, name in needed.items()}
    return list(dict.fromkeys(at for name in names if (at := own.get(name, montage.find(name))) is not None))


def pick_channels(part: Opened, preparation: Preparation, needs: Sequence[str] | None) -> Picks:
    """Decide which channels are read. Those of `needs` that are missing are left for the decoder to report."""
    montage, notes = part.montage, []

    def refuse(names: Sequence[str], purpose: str) -> None:
        if missing := [name for name in names if montage.find(name) is None]:
            raise InputError(
                f"{part.file}: has no channel {listed(missing)}{purpose}; it has {listed(montage.names, 80)}"
            )

    if needs is None:
        refuse(preparation.channels or (), "")
        if len(montage.places(preparation.channels or ())) < len(preparation.channels or ()):
            raise InputError(f"{part.file}: --channels names one of its channels twice; it has {listed(montage.names)}")
    # Of two channels for one electrode, such as C3-M1 and C3-M2, a model gets the one that it was trained on.
    spelt = {channel_key(name): name for name in preparation.channels or () if name in montage.spellings}
    needed = {montage.find(spelt.get(channel_key(name), name)): name for name in needs or ()}
    kept = montage.places(montage.kept)
    judged = [place for place in needed if place is not None] if needs else montage.places(preparation.channels or ())
    judged = judged or kept
    if not judged:
        reasons = listed(f"{name} ({why})" for name, why in montage.ignored.items())
        raise InputError(f"{part.file}: has no EEG channel, only {reasons}. Name those to read with --channels")
    # With the other channels beside them, the decoder can say what the file has in place of the missing ones.
    keys = set(map(channel_key, needs or ()))
    others = [place for place in kept if place not in judged and channel_key(montage.names[place]) not in keys]
    shown = judged + others if needs and len(judged) < len(needs) else judged
    own = {place: montage.names[place] for place in shown}
    names = [name if channel_key(name) == channel_key(needed.get(at, name)) else needed[at] for at, name in own.items()]
    reference = judged if is_average(preparation) else _places(montage, preparation.reference or (), needed)
    if preparation.reference and not is_average(preparation):
        refuse([name for name in preparation.reference if name not in (needs or ())], " for the reference")
        if missing := [name for name in preparation.reference if montage.find(name) is None]:
            notes.append(f"The reference lacks {listed(missing)}, so the signals differ from those in training.")
    if reference == judged and len(judged) == 1:
        raise InputError(f"{part.file}: its one channel cannot be its own reference")
    if left := [name for name in montage.ignored if montage.find(name) not in shown]:
        notes.append(f"Left out {listed(f'{name} ({montage.ignored[name]})' for name in left)}.")
    used = [montage.names[place] for place in dict.fromkeys(judged + reference)]
    if bad := [name for name in used if montage.ignored.get(name) == MARKED_BAD]:
        notes.append(f"{part.file}: marked as bad, and used all the same: {listed(bad)}.")
    if alike := [name for name in montage.lookalikes if name in used]:
        notes.append(
            f"The channels are numbered in rows, so {listed(alike, 4)} may not be the 10-20 electrodes that they are "
            "taken for; --names gives them other names."
        )
    if needs and (unused := [montage.names[place] for place in kept if place not in judged]):
        notes.append(f"The model does not use {listed(unused)}.")
    return Picks(names, shown, judged, reference, tuple(notes))


def cut(
    part: Opened,
    preparation: Preparation,
    *,
    labelled: bool,
    needs: Sequence[str] | None = None,
    dropped: Counter[str] | None = None,
    whole: bool = False,
    every_row: bool = False,
) -> Iterator[Trials]:
    """Yield the trials of a file. There is always a last piece, perhaps empty, with the notes on the whole file.

    `dropped` counts the trials that were lost, by reason. With `whole`, an array's rows come at once and unchecked.
    """
    picks, sfreq = pick_channels(part, preparation, needs), part.sfreq
    dropped = Counter() if dropped is None else dropped
    if isinstance(part, Precut):
        plan = plan_precut(part, preparation, labelled, every_row)
        batches = _rows(part, plan, picks, preparation, whole)
    else:
        plan = plan_recording(part, preparation, labelled)
        batches = _stretches(part, plan, picks, preparation, dropped)
    names, used = picks.names, {part.montage.names[place] for place in picks.shown}
    shared = {
        "tmin": plan.tmin,
        "preparation": replace(preparation, reference=tuple(part.montage.names[place] for place in picks.reference))
        if is_average(preparation)
        else preparation,
        "ignored": tuple(
            name for name in dict.fromkeys([*part.montage.names, *part.montage.ignored]) if name not in used
        ),
        "notes": (*part.notes, *picks.notes, *plan.notes, *filter_notes(sfreq, preparation)),
    }

    def trials(chosen: NDArray[np.int64], signals: NDArray[Any]) -> Trials:
        return Trials.of(signals, sfreq, names, **_whose(part, plan, chosen, preparation), **shared)

    last, flat = trials(np.zeros(0, np.int64), np.zeros((0, len(names), plan.size))), np.ones(len(names), bool)
    for chosen, signals in batches:
        if not whole:
            chosen, signals = _sound(chosen, signals, picks, preparation, dropped)
        else:
            signals = signals[:, picks.rows(picks.shown)]
        if len(chosen):
            flat &= (np.ptp(signals, axis=-1) < 1e-6).all(0)
            if len(last):
                yield last
            last = trials(chosen, signals)
    notes = [f"{part.file}: dropped {counted(count, 'trial')} {why}." for why, count in dropped.items() if count]
    if len(last) and flat.any():
        notes.append(f"{part.file}: flat, and kept: {listed(np.array(names)[flat])}.")
    yield replace(last, notes=(*last.notes, *notes))


def _sound(
    chosen: NDArray[np.int64], signals: NDArray[Any], picks: Picks, preparation: Preparation, dropped: Counter[str]
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Apply the reference, and drop the trials that hold NaN or exceed the limit."""
    vital = len({*picks.judged, *picks.reference})
    with np.errstate(all="ignore"):
        usable = (np.abs(signals) < LARGEST).all(-1)
        good = usable[:, :vital].all(1)
        dropped["with missing samples"] += int((~good).sum())
        signals[~usable] = 0
    if picks.reference:
        signals = signals - signals[:, picks.rows(picks.reference)].mean(1, keepdims=True, dtype=np.float64)
    if preparation.reject:
        calm = np.ptp(signals[:, : len(picks.judged)], axis=-1).max(1) <= preparation.reject
        dropped[f"whose range exceeds {preparation.reject:g} µV"] += int((good & ~calm).sum())
        good &= calm
    return chosen[good], signals[np.ix_(good, np.array(picks.rows(picks.shown)))]


def _whose(part: Opened, plan: Plan, chosen: NDArray[np.int64], preparation: Preparation) -> dict[str, Any]:
    """Return all that is known of these planned trials, other than their signals."""
    onsets = plan.starts[chosen] / part.sfreq
    if isinstance(part, Precut):
        rows = plan.causes[chosen]
        known = {name: getattr(part.trials, name)[rows] for name in PER_TRIAL[1:]}
        if preparation.length and not part.timed:
            # Nothing places one row in time against another, so each is a recording of its own.
            known["files"] = [f"{file}[{row}]" for file, row in zip(known["files"], rows, strict=True)]
            known["onsets"] = 0.0
        return known | {"labels": plan.labels[chosen], "onsets": known["onsets"] + onsets}
    origin = part.origin
    split: Any = origin.split
    if origin.spans is not None and origin.span_splits is not None:
        split = origin.span_splits[
            np.searchsorted(origin.spans.onsets, plan.causes[chosen]).clip(max=len(origin.spans) - 1)
        ]
    known = {"subjects": origin.subject, "sessions": origin.session, "runs": origin.run, "files": part.file}
    return known | {"labels": plan.labels[chosen], "onsets": onsets, "split": split}


def _rows(part: Precut, plan: Plan, picks: Picks, preparation: Preparation, whole: bool) -> Batches:
    """Yield planned trials of an array, each filtered over its whole row."""
    signals = part.trials.signals
    padding(part.sfreq, preparation)
    distinct = np.unique(plan.causes)
    step = max(1, len(distinct) if whole else layer.PIECE // (len(picks.read) * signals.shape[-1]))
    for first in range(0, len(distinct), step):
        rows = distinct[first : first + step]
        block = signals[np.ix_(rows, np.array(picks.read))]
        if preparation.band or preparation.notch:
            with np.errstate(all="ignore"):
                block = filtered(block.astype(np.float64), part.sfreq, preparation)
        chosen = np.arange(*np.searchsorted(plan.causes, [rows[0], rows[-1] + 1]))
        windows = np.lib.stride_tricks.sliding_window_view(block, plan.size, axis=-1)
        yield chosen, windows[np.searchsorted(rows, plan.causes[chosen]), :, plan.starts[chosen]]


def _stretches(
    recording: Recording, plan: Plan, picks: Picks, preparation: Preparation, dropped: Counter[str]
) -> Batches:
    """Yield planned trials of a recording, from padded pieces that cross no break."""
    sfreq, size, starts = recording.sfreq, plan.size, plan.starts
    breaks = np.ceil(recording.events.breaks() * sfreq - 0.25).astype(np.int64)
    edges = np.unique(np.r_[0, breaks, recording.samples].clip(0, recording.samples))
    segment = (np.searchsorted(edges, starts, side="right") - 1).clip(0, len(edges) - 2)
    good = np.ones(len(starts), bool)
    for why, spoilt in {
        "over the recording's start or end": (starts < 0) | (starts + size > recording.samples),
        "over a gap in the recording": starts + size > edges[segment + 1],
        "over a stretch that is marked as bad": _marked(recording, plan, preparation),
    }.items():
        dropped[why] += int((good & spoilt).sum())
        good &= ~spoilt

    pad, names = padding(sfreq, preparation), [recording.montage.names[place] for place in picks.read]
    # Some readers fetch every channel, whichever are asked for.
    reach = max(layer.PIECE // len(recording.montage.names), 2 * pad)
    waiting = np.flatnonzero(good)
    while len(waiting):
        chosen = waiting[: max(1, reach // size)]
        here = segment[chosen[0]]
        chosen = chosen[(starts[chosen] <= starts[chosen[0]] + reach) & (segment[chosen] == here)]
        waiting = waiting[len(chosen) :]
        first, stop = max(edges[here], starts[chosen[0]] - pad), min(edges[here + 1], starts[chosen[-1]] + size + pad)
        block = recording.read(int(first), int(stop), names)
        if pad:
            block = _filter_between_holes(block, starts[chosen] - first, size, picks, sfreq, preparation)
        windows = np.lib.stride_tricks.sliding_window_view(block, size, axis=-1)
        yield chosen, windows.swapaxes(0, 1)[starts[chosen] - first]


def _marked(recording: Recording, plan: Plan, preparation: Preparation) -> NDArray[np.bool_]:
    """Return which trials overlap a BAD annotation. One that is asked for as an event is a class like any other."""
    bad = recording.events.bad()
    bad = bad.take(~np.isin(bad.labels, list(match_events(preparation.events or (), bad.counts())[0])))
    firsts = np.round(bad.onsets * recording.sfreq)
    reached = np.maximum.accumulate(np.r_[-np.inf, np.round((bad.onsets + bad.durations) * recording.sfreq)])
    return np.asarray(reached[np.searchsorted(firsts, plan.starts + plan.size)] > plan.starts)


def _filter_between_holes(
    block: NDArray[Any], starts: NDArray[np.int64], size: int, picks: Picks, sfreq: float, preparation: Preparation
) -> NDArray[Any]:
    """Filter each stretch without NaN that holds a trial, so that a hole spoils no more than the trials over it."""
    finite = np.abs(block) < LARGEST
    vital = len({*picks.judged, *picks.reference})
    block[vital:][~finite[vital:]] = 0
    edges = np.r_[-1, np.flatnonzero(~finite[:vital].all(0)), block.shape[1]]
    after = np.searchsorted(edges, starts)
    for place in np.unique(after[edges[after] >= starts + size]):
        stretch = slice(edges[place - 1] + 1, edges[place])
        block[:, stretch] = filtered(block[:, stretch], sfreq, preparation)
    return block
