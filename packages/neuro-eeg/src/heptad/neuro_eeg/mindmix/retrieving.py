"""Which clip of a gallery was heard, and where in it."""

import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.tables import write_table

from ..recordings.sources import Source
from ..wording import listed
from .applying import Progress, familiar, read_for, starts_of, times
from .model import MindMix, as_model
from .reading.audio import Audio, Sounds, listed_sounds
from .reading.pairs import one_pair
from .stretches import Sound, Stretch

LONGEST_WINDOW = 60.0
# Two places in one clip are different answers if they are this many seconds apart.
_APART = 0.5


@dataclass(frozen=True)
class Hit:
    """An answer for the EEG at `onset` seconds of a trial: a clip, from `position` seconds on.

    `backward` is the linear model's correlation there. `control` is the best score in the whole gallery for the same
    EEG played backwards, which is what luck gives.
    """

    trial: str
    onset: float
    rank: int
    clip: str
    position: float
    score: float
    backward: float
    control: float


@dataclass(frozen=True)
class Retrieval:
    """The best answers for each window of EEG, from rank 1 on."""

    clips: tuple[str, ...]
    window: float
    hits: list[Hit]
    notes: tuple[str, ...] = ()

    def save(self, path: PathLike) -> None:
        """Write a table with a row for each answer."""
        write_table(path, [field.name for field in fields(Hit)], map(astuple, self.hits))


class _Gallery:
    """Each clip as one line of tokens, along which a window's plain cosine is a convolution."""

    def __init__(self, model: MindMix, sounds: Sequence[Sound], size: int) -> None:
        self.model, self.sounds, self.size = model, sounds, size
        self.step = round(_APART * model.design.rate) if model.design.pooled else 1
        self.lines = [self._line(sound) for sound in sounds]

    def _line(self, sound: Sound) -> Tensor:
        if not self.model.design.pooled:
            return self.model.audio_side(sound, [0], len(sound)).tokens[0]
        starts = range(0, len(sound) - self.size + 1, self.step)
        blocks = self.model.blocks(len(starts), self.size)
        return torch.cat([self.model.audio_side(sound, starts[block], self.size).tokens[:, 0] for block in blocks])

    def shortlist(self, stretch: Stretch, starts: Sequence[int], count: int) -> NDArray[np.int64]:
        """Return (windows, at most `count`, 2): the clips and first frames with the greatest cosine, before fusion."""
        fusion, kind = self.model.network.fusion, self.model.kind(stretch)
        queries = fusion.typed(self.model.eeg_side(stretch, starts, self.size).tokens, kind, 0).mT
        tokens, reach = queries.shape[-1], round(_APART * self.model.design.rate) // self.step - 1
        values, places = [], []
        for number, line in enumerate(self.lines):
            line = fusion.typed(line, kind, 1).T[None]
            power = functional.avg_pool1d(line.square(), tokens, 1)
            power = power - (functional.avg_pool1d(line, tokens, 1).square() if tokens > 1 else 0)
            cosines = functional.conv1d(line, queries)[0] * (power.sum(1).clamp(min=0) + 1e-3).rsqrt()
            peaks = cosines == functional.max_pool1d(cosines, 2 * reach + 1, 1, reach)
            best, at = torch.where(peaks, cosines, -torch.inf).topk(min(count, cosines.shape[1]))
            values.append(best)
            # A clip with few peaks repeats its best one.
            at = torch.where(best.isfinite(), at, at[:, :1])
            places.append(torch.stack([torch.full_like(at, number), at * self.step], -1))
        order = torch.cat(values, 1).argsort(dim=1, descending=True, stable=True)[:, :count, None]
        return np.asarray(torch.cat(places, 1).take_along_dim(order, 1).cpu().numpy())

    def ranked(self, stretch: Stretch, starts: Sequence[int], count: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Return for each window its shortlisted pairs and their fused scores, the best first."""
        found = []
        for start, places in zip(starts, self.shortlist(stretch, starts, count), strict=True):
            pairs = np.insert(np.unique(places, axis=0), 0, start, 1)
            scores = self.model.scores(stretch, self.sounds, pairs, self.size)
            order = np.argsort(-scores, kind="stable")
            found.append((pairs[order], scores[order]))
        return found


@torch.no_grad()
def retrieve(
    model: MindMix | PathLike,
    eeg: Source,
    gallery: Sequence[Audio] | PathLike,
    *,
    window: float | None = None,
    top: int = 3,
    shortlist: int = 20,
    device: str = "auto",
    on_progress: Progress = None,
    **known: Any,
) -> Retrieval:
    """Search the clips, at every position, for each consecutive window of the EEG. `known` are fields of `Pair`.

    A window is by default as long as a trial and the shortest clip allow, up to a minute. The plain cosine picks a
    `shortlist`, and each of those is then fused with the EEG.
    """
    if min(top, shortlist) < 1:
        raise InputError("--top and --shortlist must be at least 1")
    model, pair = as_model(model, device), one_pair(eeg, (), known)
    corpus, rate = read_for(model, [pair], on_progress, silent=True), model.design.rate
    reader, clips = (
        Sounds(model.design, str(model.device)),
        [gallery] if isinstance(gallery, str | os.PathLike) else gallery,
    )
    assert corpus.clock is not None
    sounds: list[Sound] = []
    for number, clip in enumerate(listed_sounds(clips), 1):
        own = reader.read(clip, pair.audio_rate, corpus.clock)
        sounds += (
            [replace(s, name=s.name.replace("the array", f"sound {number}")) for s in own]
            if isinstance(clip, tuple)
            else own
        )
    if not (sounds := list(dict.fromkeys(sounds))):
        raise InputError("the gallery has no clips")
    usual = min(round(LONGEST_WINDOW * rate), max(map(len, corpus.stretches)), *map(len, sounds))
    size = usual if window is None else model.design.frames(window)
    if short := [sound.name for sound in sounds if len(sound) < size]:
        if len(short) == len(sounds):
            raise InputError(f"{listed(short, 3)}: no clip is as long as a window of {size / rate:g} s")
        corpus.notes.append(f"Shorter than a window, and left out: {listed(short)}.")
    sounds = [sound for sound in sounds if len(sound) >= size]
    corpus.notes += familiar(model, sounds)
    searched, hits, count = _Gallery(model, sounds, size), [], max(top, shortlist)
    parts, step = starts_of(corpus.stretches, size, size, rate), max(1, min(64, (1 << 23) // max(map(len, sounds))))
    for number, (stretch, every) in enumerate(parts):
        if on_progress:
            on_progress(number / len(parts), stretch.trial)
        backwards = replace(stretch, eeg=stretch.eeg[:, ::-1])
        for starts in (every[first : first + step] for first in range(0, len(every), step)):
            found = searched.ranked(stretch, starts, count)
            luck = searched.ranked(backwards, [len(stretch) - size - start for start in starts], count)
            linear = iter(model.backward.scores(stretch, sounds, np.concatenate([p[:top] for p, _ in found]), size))
            for onset, (pairs, scores), (_, control) in zip(times(stretch, starts, rate), found, luck, strict=True):
                for rank, (_, clip_number, frame) in enumerate(pairs[:top].tolist()):
                    values = (
                        round(float(value), 5) for value in (frame / rate, scores[rank], next(linear), control[0])
                    )
                    hits.append(Hit(stretch.trial, onset, rank + 1, sounds[clip_number].name, *values))
    return Retrieval(tuple(sound.name for sound in sounds), size / rate, hits, tuple(corpus.notes))
