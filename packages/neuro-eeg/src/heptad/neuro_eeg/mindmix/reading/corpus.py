"""Reading pairs: EEG and sounds put on one clock."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from heptad.shared import InputError

from ...recordings.arrays import plain_key
from ...recordings.formats import stem
from ...recordings.recording import Opened, Recording
from ...recordings.sources import Entry, locate
from ...recordings.table import split_codes
from ...wording import condensed, counted, listed
from ..design import Design
from ..stretches import Sound, Stretch
from .audio import ATTENDED, IGNORED, Audio, Clock, Sounds, parted
from .eeg import Track, choose, listener_in, listener_key, prepared, tracks_of
from .pairs import Pair

MOST_VALUES = 1 << 32
# EEG and sound may differ in length by this many seconds without a note.
_SLACK = 2.0


@dataclass
class Corpus:
    """What was read, and sentences for the user. `clock` is that of the first trial."""

    stretches: list[Stretch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    clock: Clock | None = None


def read_corpus(
    pairs: Sequence[Pair],
    design: Design,
    *,
    channels: Sequence[str] | None = None,
    known: Sequence[str] | None = None,
    listeners: Sequence[str] = (),
    silent: bool = False,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Corpus:
    """Read the pairs, or their EEG alone if `silent`.

    `channels` keeps those alone. `known` and `listeners` are a model's channels and its spellings of the listeners.
    """
    reader = _Reader(design, None if silent else Sounds(design, device), channels, known, listeners)
    for number, pair in enumerate(pairs):
        if on_progress:
            on_progress(0.0, f"reading {number + 1} of {len(pairs)}")
        try:
            reader.add(pair)
        except InputError as error:
            raise InputError(f"{pair.where}: " * bool(pair.where) + str(error)) from None
    corpus = reader.corpus
    corpus.notes = condensed(corpus.notes, reader.files)
    if not corpus.stretches:
        raise InputError(f"{listed(reader.files, 3)}: no usable signal is left. {' '.join(corpus.notes)}".strip())
    return corpus


def _is_sound(source: object, named: set[Path]) -> bool:
    return isinstance(source, Path) and (source.resolve() in named or plain_key(stem(source)) in (*ATTENDED, *IGNORED))


class _Reader:
    def __init__(
        self,
        design: Design,
        sounds: Sounds | None,
        channels: Sequence[str] | None,
        known: Sequence[str] | None,
        listeners: Sequence[str],
    ) -> None:
        self.design, self.sounds, self.channels, self.known = design, sounds, channels, known
        self.corpus, self.files, self.values = Corpus(), dict[str, None](), 0
        self.listeners, self.labels = {listener_key(name): name for name in listeners}, dict[str, str]()
        self.trials: Counter[str] = Counter()
        self.taken: dict[tuple[object, ...], list[tuple[float, float, str]]] = {}
        self.last: tuple[object, list[Opened]] = (None, [])

    def _opened(self, pair: Pair) -> Iterator[tuple[Entry, list[Opened]]]:
        """Open each file of a pair. A table often names one file in many rows."""
        data = locate(pair.eeg, pair.reading, labelled=False)
        named = [s for s in (pair.audio, *pair.ignored) if s is not None and not isinstance(s, tuple)]
        sounds = {parted(sound)[0].resolve() for sound in named if not parted(sound)[1]}
        # A folder may hold its sounds beside its EEG.
        entries = [entry for entry in data.entries if not _is_sound(entry.source, sounds)]
        self.corpus.notes += [text for text in data.notes if not text.startswith("Not taken") or not sounds]
        if any(entry.origin.spans is not None for entry in entries):
            raise InputError(f"{data.tables[-1]}: has onsets, which belong in a table with the columns eeg and audio")
        for entry in entries or data.entries:
            key = (entry.source if isinstance(entry.source, Path) else id(entry.source), pair.reading)
            if self.last[0] != key:
                self.last = key, list(replace(data, entries=[entry]).parts())
            yield entry, self.last[1]

    def add(self, pair: Pair) -> None:
        for entry, parts in self._opened(pair):
            tracks = [track for part in parts for track in tracks_of(part, pair.event or 0.0)]
            if wrong := [row for row in pair.rows if row > len(tracks)]:
                raise InputError(f"{entry.name}: has {counted(len(tracks), 'trial')}, and no row {wrong[0]}")
            for row in pair.rows or range(1, len(tracks) + 1):
                track = tracks[row - 1]
                clock = Clock(track.part.sfreq, track.samples)
                self.corpus.clock = self.corpus.clock or clock
                sounds = [self._sound(audio, pair, clock, row, len(tracks)) for audio in self._audio(pair, entry)]
                later = [t.onset for t in tracks[row : row + 1] if pair.event and t.part is track.part]
                name = f"{entry.name}[{row}]" if len(tracks) > 1 else entry.name
                self._add_track(pair, entry, track, name, sounds, later)

    def _audio(self, pair: Pair, entry: Entry) -> list[Audio]:
        if self.sounds is None:
            return []
        if pair.audio is not None:
            return [pair.audio, *pair.ignored]
        if (own := self.sounds.beside_eeg(entry.source, ATTENDED)) is None:
            raise InputError(
                f"{entry.name}: holds no variable `envelope`, `attended` or `audio`. Name the sound after the EEG, "
                "or give a table with the columns eeg and audio"
            )
        return [own, *(pair.ignored or filter(None, [self.sounds.beside_eeg(entry.source, IGNORED)]))]

    def _sound(self, audio: Audio, pair: Pair, clock: Clock, row: int, rows: int) -> Sound:
        assert self.sounds is not None
        found = self.sounds.read(audio, pair.audio_rate, clock)
        if len(found) not in (1, rows):
            raise InputError(
                f"{found[0].name.removesuffix('[1]')}: holds {len(found)} signals, and the EEG has "
                f"{counted(rows, 'trial')}. Give one envelope, or one for each trial; add up the bands of a spectrogram"
            )
        return found[row - 1] if len(found) > 1 else found[0]

    def _add_track(
        self, pair: Pair, entry: Entry, track: Track, name: str, sounds: list[Sound], later: list[float]
    ) -> None:
        part, rate, notes = track.part, self.design.rate, self.corpus.notes
        self.files |= {part.file: None, name: None}
        chosen = choose(part, self.design, self.channels, self.known)
        notes += [*part.notes, *chosen.notes]
        # The sound is cut at a whole frame, and the EEG at that frame's time. `zero` is the time of the sound's start.
        zero = track.onset + (pair.onset or 0.0) - pair.skip
        skipped = int(np.ceil(max(pair.skip, -zero) * rate - 1e-6))
        start, seconds = zero + skipped / rate, track.samples / part.sfreq
        ends = [seconds, *(time + (pair.onset or 0.0) for time in later)]
        ends += [zero + pair.skip + pair.duration] if pair.duration else []
        end = min([*ends, *(zero + len(sound) / rate for sound in sounds)])
        if end - start < 0.25:
            lengths = "".join(f", {sound.name} {len(sound) / rate:g} s" for sound in sounds)
            raise InputError(
                f"{name}: nothing is left from {start:g} s on, where the recording lasts {seconds:g} s{lengths}; "
                "onset, skip and duration are in seconds"
            )
        if sounds and not pair.duration:
            if (cut := zero + min(map(len, sounds)) / rate - end) > _SLACK:
                notes.append(f"{name}: the sound goes on for {cut:.0f} s after the trial's end, which is not used.")
            elif pair.onset is None and not pair.event and seconds - end > _SLACK:
                events = isinstance(part, Recording) and part.events.take(part.events.usual).counts()
                hint = f"--event (of {listed(events, 6)}) or --onset" if events else "--onset"
                notes.append(
                    f"{name}: lasts {seconds - end:.0f} s longer than the sound. They are taken to start together; "
                    f"if they do not, pass {hint}."
                )
        gaps = [time for time in track.breaks() if start + 0.25 < time < end - 1 / rate]
        if gaps and sounds:
            end, gaps = gaps[0], []
            notes.append(f"{name}: has a gap at {end:g} s. The sound's place after it is unknown, so the trial ends.")
        file = entry.source if isinstance(entry.source, Path) else None
        if sounds:
            self._claim(
                (file.resolve() if file else id(entry.source), part.file, track.row), start, end, name, pair.where
            )
        self.trials[name] += 1
        origin = track.origin
        listener = pair.listener or origin.subject or (listener_in(file) if file else "")
        label = pair.label or origin.label
        whose = Stretch(
            eeg=np.zeros((0, 0), np.float32),
            channels=chosen.names,
            stride=self.design.stride,
            trial=name if self.trials[name] == 1 else f"{name} #{self.trials[name]}",
            onset=start,
            listener=self.listeners.setdefault(listener_key(listener), listener),
            kind=pair.kind.strip().casefold(),
            label=self.labels.setdefault(unicodedata.normalize("NFKC", label).casefold(), label),
            split=int(split_codes(np.array([pair.split]), name)[0] if pair.split else origin.split),
        )
        for begin, stop in pairwise([start, *gaps, end]):
            if (frames := int((stop - begin) * rate + 1e-6)) < rate // 4:
                continue
            if (values := self.values + frames * self.design.stride * len(chosen.names)) > MOST_VALUES:
                raise InputError(f"{name}: the EEG exceeds the limit of {MOST_VALUES:,} values; take fewer files")
            self.values, (eeg, good) = values, prepared(track, begin, frames, chosen, self.design)
            if not good.all():
                notes.append(f"{name}: left out {(~good).sum() / rate:.0f} s that are lost or marked as bad.")
            if good.any() and not eeg.any():
                notes.append(f"{name}: is flat, and was left out.")
                continue
            cropped = tuple(sound.crop(skipped, skipped + frames) for sound in sounds)
            whole = replace(whose, eeg=eeg, sounds=cropped, first=round((begin - start) * rate))
            self.corpus.stretches += whole.where(good)

    def _claim(self, key: tuple[object, ...], start: float, end: float, name: str, where: str) -> None:
        """Refuse EEG that is paired twice, as it is when a table's rows lack their onsets."""
        for begin, stop, other in self.taken.setdefault(key, []):
            if min(end, stop) - max(start, begin) > 0.5:
                raise InputError(
                    f"{name}: the EEG from {max(start, begin):g} s on is also in {other or 'an earlier pair'}; "
                    "give each its own onset, event, row or duration"
                )
        self.taken[key].append((start, end, where))
