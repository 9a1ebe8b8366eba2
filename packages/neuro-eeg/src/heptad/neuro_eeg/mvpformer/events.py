"""From a score for each window to events, and SzCORE's table of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import write_table

from .intervals import Times, overlap, union

COLUMNS = ("onset", "duration", "eventType", "confidence", "channels", "dateTime", "recordingDuration")
# SzCORE's rules, in seconds: the tolerances around a seizure, the gap that is joined, and the length that is split.
BEFORE, AFTER, JOINED, LONGEST = 30.0, 60.0, 90.0, 300.0
DAY = 86_400


@dataclass(frozen=True)
class Event:
    """A seizure, in seconds. `confidence` is its highest score, and `channels` come with the strongest first."""

    onset: float
    duration: float
    confidence: float
    channels: tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    """Scores are averaged over `smooth` seconds. Runs `gap` apart are joined, and those under `shortest` dropped."""

    smooth: float = 5.0
    gap: float = 10.0
    shortest: float = 5.0

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in (self.smooth, self.gap, self.shortest)):
            raise InputError("smooth, gap and shortest are seconds, from 0 up")

    def smoothed(self, onsets: Times, seconds: float, odds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the mean over the windows whose onsets lie within half of `smooth`."""
        reach = self.smooth / 2 + 0.01 * seconds
        first, stop = onsets.searchsorted(onsets - reach), onsets.searchsorted(onsets + reach, "right")
        sums = np.concatenate([np.zeros((1, *odds.shape[1:])), np.cumsum(odds, 0, dtype=np.float64)])
        return np.asarray(((sums[stop] - sums[first]).T / (stop - first)).T)

    def spans(self, onsets: Times, seconds: float, above: NDArray[np.bool_]) -> Times:
        """Return the events among these windows."""
        runs = union(np.stack([onsets[above], onsets[above] + seconds], 1), self.gap + 0.1 * seconds)
        return runs[np.diff(runs)[:, 0] >= self.shortest - 0.1 * seconds]


def threshold_for(
    per_day: float, onsets: Times, seconds: float, odds: Times, seizures: Times, rule: Rule
) -> tuple[float, float]:
    """Return the log odds above which events away from `seizures` are at most `per_day`, and the days searched."""
    quiet = ~overlap(onsets, seconds, union(seizures + np.array([-BEFORE, AFTER])))
    if not quiet.any():
        raise InputError(
            "no signal lies away from the seizures, so false alarms cannot be counted; give a longer --background"
        )
    onsets, odds, days = onsets[quiet], odds[quiet], quiet.sum() * seconds / DAY
    # Alarms merge as the threshold falls, so their count may fall too. Half of the signal is never let above it.
    candidates = np.sort(odds)[::-1][: (len(odds) + 1) // 2]

    def allowed(place: int) -> bool:
        spans = union(rule.spans(onsets, seconds, odds > candidates[place]), JOINED)
        return bool(np.ceil(np.diff(spans) / LONGEST).sum() <= per_day * days)

    good, bad = 0, 1
    while bad < len(candidates) and allowed(bad):
        good, bad = bad, bad + 1 + bad // 4
    bad = min(bad, len(candidates))
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if allowed(middle) else (good, middle)
    return float(candidates[good]), float(days)


def write_events(path: PathLike, events: Sequence[Event], seconds: float, began: datetime | None, peak: float) -> None:
    """Write SzCORE's table. Without events, one `bckg` row spans the recording, with 1 − `peak` as its confidence."""

    def row(event: Event, kind: str) -> list[str]:
        # No confidence is written as 0 or 1, so that the table is never taken for a reference.
        confidence, names = min(max(event.confidence, 0.01), 0.99), (n.replace(",", " ") for n in event.channels)
        when = began.strftime("%Y-%m-%d %H:%M:%S") if began else "n/a"
        times = f"{event.onset:.2f}", f"{event.duration:.2f}"
        return [*times, kind, f"{confidence:.2f}", ",".join(names) or "n/a", when, f"{seconds:.2f}"]

    rows = [row(event, "sz") for event in events] or [row(Event(0, seconds, 1 - peak, ()), "bckg")]
    write_table(path, COLUMNS, rows, "," if str(path).lower().endswith(".csv") else "\t")
