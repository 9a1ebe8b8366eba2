"""Finding the seizures in a recording."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..preparation import Preparation, Reading
from ..recordings.recording import Recording
from ..recordings.sources import Source
from ..wording import condensed, counted, listed
from . import sources
from .events import DAY, Event, Rule, threshold_for, write_events
from .intervals import Times
from .scanning import Scanner, applied, not_carried, open_detector

if TYPE_CHECKING:
    from .model import Model

# With less signal than this many seconds, what is usual in it is a guess.
ENOUGH = 60


@dataclass(frozen=True)
class Detection:
    """`scores` are the smoothed probabilities of the windows that start at `onsets` and last `step` seconds.

    `channels` are those that the decision rests on. `began` is the recording's start, if the file states it.
    """

    events: tuple[Event, ...]
    threshold: float
    seconds: float
    step: float
    channels: tuple[str, ...]
    began: datetime | None
    notes: tuple[str, ...]
    onsets: Times = field(repr=False)
    scores: NDArray[np.float64] = field(repr=False)
    _scanner: Scanner = field(repr=False)
    _rule: Rule = field(repr=False)

    def write(self, path: PathLike) -> None:
        """Write SzCORE's table of events."""
        write_events(path, self.events, self.seconds, self.began, float(self.scores.max()))

    def channel_scores(self, start: float, stop: float) -> tuple[Times, dict[str, NDArray[np.float64]]]:
        """Return the onsets of the windows within these seconds, and each channel's probabilities when it is alone."""
        names, (start, stop) = self._scanner.windows.channels, np.clip([start, stop], 0, self.seconds).tolist()
        pieces = list(self._scanner.alone(start, stop)) if stop - start >= self.step else []
        onsets = np.concatenate([np.zeros(0), *(onsets for onsets, _ in pieces)])
        odds = np.concatenate([np.zeros((0, len(names))), *(odds for _, odds in pieces)])
        return onsets, dict(zip(names, expit(self._rule.smoothed(onsets, self.step, odds)).T, strict=True))


def detect(
    model: "Model | PathLike",
    recording: Source,
    *,
    threshold: float | None = None,
    false_alarms: float | None = None,
    background: Source | None = None,
    seizures: PathLike | None = None,
    keep: int = 32,
    smooth: float = 5.0,
    gap: float = 10.0,
    shortest: float = 5.0,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Detection:
    """Scan a file or a `Raw` with a model, or with "line-length", in bounded memory.

    The threshold is a probability, 0.5 by default. `false_alarms` sets it instead, to give at most that many events a
    day away from the marked seizures of `background`, which may be a folder, or else of the recording itself. `keep` is
    how many channels decide, or 0 for all. Scores are averaged over `smooth` seconds, runs `gap` apart are joined, and
    those under `shortest` are dropped.
    """
    rule, reading = Rule(smooth, gap, shortest), reading or Reading()
    check_threshold(threshold)
    if false_alarms is not None and (threshold is not None or not 0 <= false_alarms < math.inf):
        raise InputError("false alarms are a number from 0 up, and take the place of a threshold")
    if false_alarms is None and (background is not None or seizures is not None):
        raise InputError("--background and --seizures serve to count false alarms; pass --false-alarms too")
    detector = open_detector(model, device)
    steps = applied(detector, preparation)
    found = sources.one_recording(recording, reading)
    scanner = Scanner.of(detector, found[0], steps, keep)
    others = [found] if background is None else sources.continuous(background, Preparation(), reading)
    if not others:
        raise InputError("--background holds labelled windows, and false alarms are counted in continuous recordings")
    quiet = [] if false_alarms is None else sources.marked(others, seizures, steps)
    onsets, odds = scanner.together(on_progress)
    step, notes = scanner.windows.seconds, not_carried(detector, preparation) + scan_notes(scanner)
    odds, level = rule.smoothed(onsets, step, odds), float(logit(threshold or 0.5))
    if false_alarms is not None:
        scans = [(onsets, odds)]
        if background is not None:
            raw = (Scanner.of(detector, one.recording, steps, keep).together(on_progress) for one in quiet)
            scans = [(times, rule.smoothed(times, step, each)) for times, each in raw]
        level, days = _pooled_threshold(false_alarms, quiet, scans, step, rule)
        notes += condensed((text for one in quiet for text in one.marks.notes), (one.recording.file for one in quiet))
        if background is None and not quiet[0].marks.source:
            notes.append(
                "No seizure is marked, so every event counted as false. --background names other signal to count on."
            )
        if 0 < false_alarms * days < 3:
            notes.append(f"{24 * days:.2g} h of signal are too few to measure {false_alarms:g} false alarms a day.")
    return decide(scanner, onsets, odds, level, rule, notes)


def _pooled_threshold(
    per_day: float, recordings: Sequence[sources.Marked], scans: Sequence[tuple[Times, Times]], step: float, rule: Rule
) -> tuple[float, float]:
    """Lay the recordings a day apart, so that no event spans two, and return `threshold_for` them all."""
    shifts = np.cumsum([0, *(one.recording.seconds + rule.gap + DAY for one in recordings[:-1])])
    onsets = np.concatenate([times + shift for (times, _), shift in zip(scans, shifts, strict=True)])
    marks = np.concatenate([one.marks.times + shift for one, shift in zip(recordings, shifts, strict=True)])
    return threshold_for(per_day, onsets, step, np.concatenate([odds for _, odds in scans]), marks, rule)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"the threshold is a probability between 0 and 1, not {threshold:g}")


def scan_notes(scanner: Scanner) -> list[str]:
    """Return what the user should know of a recording that was scanned."""
    windows, found, model = scanner.windows, scanner.found, scanner.model
    # The note on flat channels is made here, where they are left out.
    notes = [text for text in windows.notes if "flat, and kept" not in text]
    if not found.live.all():
        notes.append(
            f"{windows.recording.file}: flat, and left out: {listed(np.array(windows.channels)[~found.live])}."
        )
    if len(scanner.chosen) < found.live.sum():
        notes.append(
            f"The best {counted(len(scanner.chosen), 'channel')} of {found.live.sum()} decide; --keep sets how many."
        )
    if windows.recording.seconds < ENOUGH and (model is None or model._design.amplitude == "relative"):
        notes.append(
            "Amplitudes count against what is usual in the recording, and so short a one shows little of that."
        )
    return notes


def decide(
    scanner: Scanner, onsets: Times, odds: NDArray[np.float64], level: float, rule: Rule, notes: list[str]
) -> Detection:
    """Turn smoothed log odds into events, and find the channels of each."""
    step, names, events = scanner.windows.seconds, scanner.windows.channels, []
    recording: Recording = scanner.windows.recording
    for start, stop in rule.spans(onsets, step, odds > level).tolist():
        own = slice(*onsets.searchsorted([start - step / 2, stop - step / 2]))
        sums = [(part.sum(0, dtype=np.float64), len(part)) for _, part in scanner.alone(start, stop)]
        means = np.nan_to_num(sum(total for total, _ in sums) / sum(count for _, count in sums), nan=-np.inf)
        # Those that pass the threshold alone, and in any case the strongest
        involved = np.argsort(-means, kind="stable")[: max(1, int((means > level).sum()))]
        duration, confidence = min(stop, recording.seconds) - start, float(expit(odds[own].max()))
        events.append(Event(start, duration, confidence, tuple(names[place] for place in involved)))
    began = recording.raw.info["meas_date"]
    return Detection(
        events=tuple(events),
        threshold=float(expit(level)),
        seconds=recording.seconds,
        step=step,
        channels=tuple(names[place] for place in scanner.chosen),
        began=began and began.replace(tzinfo=None) + timedelta(seconds=recording.raw.first_time),
        notes=tuple(dict.fromkeys(notes)),
        onsets=onsets,
        scores=expit(odds),
        _scanner=scanner,
        _rule=rule,
    )
