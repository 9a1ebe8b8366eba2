"""What happened when in a recording, and which of it `--events` means."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heptad.shared.files import natural

from ..wording import as_text

# The signal jumps here, so neither a trial nor a filter may cross.
_BREAK = re.compile(r"(bad|edge)[ _]boundary|boundary$|edge($|[ _])|new segment|bad_(acq_skip|gap)", re.IGNORECASE)
_BAD = re.compile(r"bad($|[\W_\d])|artifact|artefact", re.IGNORECASE)
_HOUSEKEEPING = re.compile(
    r"(comment|syncstatus|time ?0)/|impedance|(recording|rec) (start|end|stop)|(start|end|stop) (of )?recording|"
    r"n/a$|$|sleep stage \?|movement time|/muse/",
    re.IGNORECASE,
)
# A mark that lasts less than this many seconds is a pulse, whose length says nothing about a trial's.
PULSE = 0.25
# A channel with more values than this carries a signal, and no codes.
MOST_CODES = 1000


@dataclass(frozen=True)
class Events:
    """Onsets in seconds from the first sample, in order, with durations. `usual` marks those that start trials."""

    onsets: NDArray[np.float64]
    durations: NDArray[np.float64]
    labels: NDArray[np.str_]
    usual: NDArray[np.bool_]

    @classmethod
    def of(cls, onsets: ArrayLike = (), durations: ArrayLike = 0.0, labels: ArrayLike = "") -> Self:
        """Return events, of which all are usual but marks of bad signal and the recorder's own remarks."""
        onsets = np.asarray(onsets, np.float64)
        durations = np.nan_to_num(np.broadcast_to(np.asarray(durations, np.float64), onsets.shape))
        labels = np.broadcast_to(as_text(labels), onsets.shape)
        unusual = _like(labels, _BREAK) | _like(labels, _BAD) | _like(labels, _HOUSEKEEPING)
        return cls(onsets, durations, labels, ~unusual).take(np.argsort(onsets, kind="stable"))

    def __len__(self) -> int:
        return len(self.onsets)

    def take(self, chosen: Any) -> Self:
        """Return the events that a mask or indices choose."""
        return type(self)(self.onsets[chosen], self.durations[chosen], self.labels[chosen], self.usual[chosen])

    def plus(self, others: "Events") -> Self:
        """Return both sets, in the order of time."""
        both = type(self)(*(np.concatenate([own, getattr(others, name)]) for name, own in vars(self).items()))
        return both.take(np.argsort(both.onsets, kind="stable"))

    def over(self, others: "Events") -> Self:
        """Add the events of a lesser source. If this one has usual events, those start trials on request alone.

        A label that both have is taken from this one alone, in which its events may have been corrected or removed.
        """
        known = set(zip(self.onsets.round(3).tolist(), self.labels.tolist(), strict=True))
        pairs = zip(others.onsets.round(3).tolist(), others.labels.tolist(), strict=True)
        fresh = np.array([pair not in known for pair in pairs], bool) & ~np.isin(others.labels, self.labels[self.usual])
        return self.plus(replace(others, usual=others.usual & ~self.usual.any()).take(fresh))

    def breaks(self) -> NDArray[np.float64]:
        """Return the times at which the signal is not continuous."""
        marks = self.take(_like(self.labels, _BREAK))
        return np.unique(np.r_[marks.onsets, (marks.onsets + marks.durations)[_like(marks.labels, _BAD)]])

    def bad(self) -> Self:
        """Return the stretches that are marked as unusable."""
        return self.take(_like(self.labels, _BAD))

    def counts(self) -> dict[str, int]:
        """Return how often each label occurs."""
        return dict(sorted(Counter(self.labels.tolist()).items(), key=lambda pair: natural(pair[0])))


def _like(labels: NDArray[np.str_], form: re.Pattern[str]) -> NDArray[np.bool_]:
    return np.isin(labels, [label for label in set(labels.tolist()) if form.match(label)])


def from_codes(pieces: Iterable[NDArray[Any]], sfreq: float, *, idle_bits: bool = False) -> Events:
    """Return the events of a stimulus channel, which is given in pieces: each change to a value other than 0.

    With `idle_bits`, the bits that are never off are taken for unconnected lines.
    """
    places, values, offset, last, seen = [np.zeros(0, int)], [np.zeros(0)], 0, np.nan, set()
    for piece in pieces:
        piece = np.nan_to_num(np.asarray(piece, np.float64)).round(6)
        changes = np.flatnonzero(piece != np.r_[last, piece[:-1]])
        seen.update(np.unique(piece[changes]).tolist())
        if len(seen) > MOST_CODES:
            return Events.of()
        places.append(changes + offset)
        values.append(piece[changes])
        offset, last = offset + len(piece), piece[-1]
    starts, codes = np.concatenate(places), np.concatenate(values)
    durations, bits = np.diff(np.r_[starts, offset]) / sfreq, codes.astype(np.int64)
    if idle_bits and len(bits) and bits.all():
        idle = np.bitwise_and.reduce(bits)
        # Codes that are held until the next may share bits by chance: 11 and 13 are not 2 and 4.
        bits &= ~(idle if durations[bits == idle].sum() > 0.75 * durations.sum() else idle & 0xFF00)
        codes = bits.astype(np.float64)
    # Where two pulses overlap, the end of one leaves the other's bits on for a moment. That starts nothing.
    before = np.r_[0, bits[:-1]]
    remnant = (bits > 0) & (before > bits) & (bits & before == bits) & (durations < PULSE) & (durations * sfreq > 1.5)
    keep = (codes != 0) & ~remnant
    return Events.of(starts[keep] / sfreq, durations[keep], codes[keep])


def from_runs(
    starts: NDArray[Any], samples: int, labels: NDArray[np.str_], sfreq: float, *, zero_is_class: bool
) -> Events:
    """Return the events of a column that takes a new label at each of `starts`. Between pulses, 0 is no class."""
    events = Events.of(starts / sfreq, np.diff(np.r_[starts, samples]) / sfreq, labels)
    marked = events.take(~np.isin(events.labels, ["", "0"]))
    lasting = zero_is_class and (not len(marked) or np.median(marked.durations) >= PULSE)
    # Where empty cells lie between the pulses, a 0 was written on purpose.
    zeros = events.durations[events.labels == "0"]
    meant = len(zeros) > 1 and 10 * zeros.sum() < events.durations[events.labels == ""].sum()
    return events.take(events.labels != "") if lasting or meant else marked


def _plain(text: str) -> str:
    return re.sub(r"(?<=\d)\.0+$", "", re.sub(r"[\s,]+", "", text.casefold()))


# Ever looser ways in which a code may mean a label, both in plain form.
_LIKENESS: tuple[Callable[[str, str], bool], ...] = (
    lambda code, label: code == label,
    lambda code, label: code == label.rpartition("/")[2],
    lambda code, label: code.isdecimal() and bool(re.fullmatch(rf"(stimulus/)?s0*{code}", label)),
    lambda code, label: code in label.split("/"),
)


def match_events(wanted: Sequence[str], labels: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """Return the new name of each label that `wanted` means, and those of `wanted` that meant one.

    `S1`, `S 1` and `1` all mean BrainVision's `Stimulus/S  1`, and `left` means MNE's `auditory/left`. `T1=fists` means
    T1, or `fists` in a file that has the new names already.
    """
    plain = {label: _plain(label) for label in labels}
    matches: list[tuple[int, str, str, str]] = []
    for entry in wanted:
        code, _, name = (entry, "", "") if entry in plain else (part.strip() for part in entry.partition("="))
        name, sought = name or code, _plain(code)
        if code in plain:
            matches.append((-1, code, name, entry))
            continue
        for rank, alike in enumerate(_LIKENESS):
            if found := [label for label, form in plain.items() if alike(sought, form)]:
                matches += [(rank, label, name, entry) for label in found]
                break
        else:
            matches += [(len(_LIKENESS), name, name, entry)] * (name in plain)
    matches.sort(key=lambda match: -match[0])
    return {label: name for _, label, name, _ in matches}, {entry for *_, entry in matches}
