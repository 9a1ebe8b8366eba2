"""Trials of any length from the package's reader, filtered, standardised and cut at bad signal."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ...channels import channel_key
from ...preparation import Preparation
from ...recordings import naming
from ...recordings.cleaning import filtered
from ...recordings.cutting import LARGEST, is_average, pick_channels
from ...recordings.events import match_events
from ...recordings.recording import Opened, Origin, Precut, Recording
from ...wording import listed
from ..design import Design
from ..features import resampled

CLIP = 4.0  # deviations
# Resampling spreads an artefact by about this many seconds.
_SPREAD = 0.25


@dataclass(frozen=True)
class Track:
    """The EEG from the moment at which a sound starts, `onset` seconds into a recording or into a row of trials."""

    part: Opened
    row: int
    onset: float
    origin: Origin

    @property
    def samples(self) -> int:
        """The length of the recording or the row."""
        return self.part.samples if isinstance(self.part, Recording) else self.part.trials.signals.shape[-1]

    def read(self, start: int, stop: int, places: Sequence[int]) -> NDArray[np.float64]:
        """Return a copy of some channels."""
        if isinstance(self.part, Recording):
            return self.part.read(start, stop, [self.part.montage.names[place] for place in places])
        return np.array(self.part.trials.signals[self.row, places, start:stop], np.float64)

    def breaks(self) -> list[float]:
        """Return the times of the gaps in the recording."""
        return list(self.part.events.breaks().tolist()) if isinstance(self.part, Recording) else []


def tracks_of(part: Opened, onset: float | str) -> Iterator[Track]:
    """Yield each trial of a file. `onset` is in seconds, or names the events that start the sound."""
    if isinstance(part, Precut):
        trials = part.trials
        if isinstance(onset, str):
            raise InputError(f"{part.file}: holds trials that are cut already, so it has no event {onset!r}")
        for row in range(len(trials)):
            origin = Origin(subject=str(trials.subjects[row]), label=str(trials.labels[row]), split=trials.split[row])
            yield Track(part, row, onset - trials.tmin, origin)
    elif isinstance(onset, str):
        if not (names := match_events([onset], part.events.counts())[0]):
            has = f"the events are {listed(part.events.counts(), 30)}" if len(part.events) else "there are none"
            raise InputError(f"{part.file}: no event is called {onset}; {has}")
        for time in part.events.onsets[np.isin(part.events.labels, list(names))].tolist():
            yield Track(part, 0, time, part.origin)
    else:
        yield Track(part, 0, onset, part.origin)


def listener_in(path: PurePath) -> str:
    """Return the listener in a file's name or else in its folder's, such as S01 or sub-ann, if there is one."""
    return next(
        (found[0] for name in (path.name, *path.parts[-2:-4:-1]) if (found := naming.in_paths([name], "subject"))), ""
    )


def listener_key(name: str) -> str:
    """Return what S01 and s1 have in common."""
    return re.sub(r"[-_ ]|(?<![0-9])0+(?=[0-9])", "", name.casefold())


@dataclass(frozen=True)
class Chosen:
    """Places among a file's channels: those to use, under these names, and those whose mean is the reference."""

    names: tuple[str, ...]
    places: list[int]
    reference: list[int]
    notes: tuple[str, ...]


def choose(part: Opened, design: Design, only: Sequence[str] | None, known: Sequence[str] | None) -> Chosen:
    """Decide on a file's channels: its EEG or `only` some, and of those the ones that a model knows."""
    steps = Preparation(channels=tuple(only) if only else None, reference=design.reference or None)
    picks, montage = pick_channels(part, steps, None), part.montage
    count = len(montage.names)
    # Channel 7 of a cap of 64 is not channel 7 of a cap of 128.
    numbered = all(name == str(number) for number, name in enumerate(montage.names, 1))
    names = {place: montage.names[place] + f"/{count}" * numbered for place in picks.judged}
    notes = list(picks.notes)
    if known is not None:
        keys, own = set(map(channel_key, known)), set(map(channel_key, names.values()))
        if not keys & own:
            hint = ". Channels without names are called number/count; --names gives them names"
            raise InputError(
                f"{part.file}: has {listed(names.values(), 6)}, and none of the model's channels ({listed(known, 6)})"
                + hint * any("/" in name for name in (*known, *names.values()))
            )
        if unused := [name for name in names.values() if channel_key(name) not in keys]:
            notes.append(f"The model does not use {listed(unused)}.")
        if missing := [name for name in known if channel_key(name) not in own]:
            notes.append(f"{part.file}: lacks {listed(missing)}, which the model does without.")
        names = {place: name for place, name in names.items() if channel_key(name) in keys}
    return Chosen(tuple(names.values()), list(names), list(names) if is_average(steps) else picks.reference, (*notes,))


def _bridged(signals: NDArray[Any], bad: NDArray[np.bool_]) -> None:
    """Draw straight lines over the bad samples of each row, so that no filter rings."""
    for row, holes in zip(signals, np.broadcast_to(bad, signals.shape), strict=True):
        if holes.all():
            row[:] = 0
        elif holes.any():
            row[holes] = np.interp(np.flatnonzero(holes), np.flatnonzero(~holes), row[~holes])


def prepared(
    track: Track, start: float, frames: int, chosen: Chosen, design: Design
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return standardised (channels, frames × stride) from `start` seconds on, and which frames are usable."""
    sfreq, places = track.part.sfreq, list(dict.fromkeys([*chosen.places, *chosen.reference]))
    if sfreq < 16:
        raise InputError(f"{track.part.file}: a rate of {sfreq:g} Hz is too low to follow a sound")
    first, good = round(start * sfreq), np.ones(frames, bool)
    samples = min(track.samples - first, int(np.ceil((frames + 1) / design.rate * sfreq)))

    def spoil(begin: float, end: float) -> None:
        good[max(0, int((begin - _SPREAD) * design.rate)) : max(0, int((end + _SPREAD) * design.rate) + 1)] = False

    def read(begin: int, end: int) -> NDArray[Any]:
        piece = track.read(first + begin, first + end, places)
        if (lost := ~(np.abs(piece) < LARGEST)).any():
            # A channel that is lost throughout is a dead channel, and spoils no time.
            dead = lost.all(1)
            edges = np.flatnonzero(np.diff(np.r_[False, lost[~dead].any(0) | dead.all(), False]))
            for hole in (begin + edges.reshape(-1, 2)) / sfreq:
                spoil(*hole)
            _bridged(piece, lost)
        if chosen.reference:
            piece -= piece[[places.index(place) for place in chosen.reference]].mean(0)
        return piece[: len(chosen.places)]

    eeg = resampled(read, len(chosen.places), samples, sfreq, design.sfreq)[:, : frames * design.stride]
    eeg = np.pad(eeg, ((0, 0), (0, frames * design.stride - eeg.shape[1])), "edge")
    if isinstance(track.part, Recording):
        bad = track.part.events.bad()
        for begin, duration in zip(bad.onsets - start, bad.durations, strict=True):
            if duration > 0:
                spoil(begin, begin + duration)
    if not good.any():
        return eeg, good
    usable, steps = good.repeat(design.stride), Preparation(band=design.band, notch=design.notch or None)
    _bridged(eeg, ~usable)
    for rows in np.array_split(eeg, min(len(eeg), 1 + eeg.size // (1 << 21))):
        rows[:] = filtered(rows, design.sfreq, steps)
        rows -= np.median(rows[:, usable], 1, keepdims=True)
        # The median size gives the deviation of the EEG, where blinks would give their own.
        deviation = 1.4826 * np.median(np.abs(rows[:, usable]), 1, keepdims=True)
        rows[:] = (rows / np.where(deviation > 1e-6, deviation, np.inf)).clip(-CLIP, CLIP)
    return eeg, good
