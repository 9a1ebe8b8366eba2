"""EEG and sound on one clock, as every step after reading takes them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..channels import channel_key


@dataclass(frozen=True, eq=False)
class Sound:
    """`envelope` (4, frames) is what the linear model takes, and `features` (any, frames) what the network does.

    `rises` (2 × frames) says when the loudness goes up, by which a sound is recognised.
    """

    name: str
    envelope: NDArray[np.float32]
    features: NDArray[Any]
    rises: NDArray[np.bool_]

    def __len__(self) -> int:
        return int(self.envelope.shape[1])

    def crop(self, start: int, stop: int) -> Self:
        """Return these frames, without a copy."""
        frames = np.s_[:, start:stop]
        return type(self)(self.name, self.envelope[frames], self.features[frames], self.rises[2 * start : 2 * stop])


@dataclass(frozen=True, kw_only=True, eq=False)
class Stretch:
    """An unbroken part of a trial: standardised `eeg` (channels, frames × stride), and the sounds at that time.

    Where it is known which sound was attended, that is the first. `first` counts the trial's frames before this part,
    and `onset` is the time of the trial's first frame in its file. `split` is TRAIN, VALIDATION, TEST or -1.
    """

    eeg: NDArray[np.float32]
    channels: tuple[str, ...]
    stride: int = 1
    sounds: tuple[Sound, ...] = ()
    trial: str = ""
    first: int = 0
    onset: float = 0.0
    listener: str = ""
    kind: str = ""
    label: str = ""
    split: int = -1

    def __len__(self) -> int:
        return int(self.eeg.shape[1] // self.stride)

    def crop(self, start: int, stop: int) -> Self:
        """Return these frames, without a copy."""
        sounds = tuple(sound.crop(start, stop) for sound in self.sounds)
        eeg = self.eeg[:, start * self.stride : stop * self.stride]
        return replace(self, eeg=eeg, sounds=sounds, first=self.first + start)

    def where(self, kept: NDArray[np.bool_]) -> list[Self]:
        """Return the runs of frames that a mask keeps."""
        edges = np.flatnonzero(np.diff(np.r_[False, kept, False])).tolist()
        return [self.crop(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]

    def shifted(self, frames: int) -> Self:
        """Return the stretch with its EEG turned in a circle against the sound."""
        return replace(self, eeg=np.roll(self.eeg, frames * self.stride, 1))


def windows(signal: NDArray[Any], starts: Iterable[int], size: int) -> NDArray[np.float32]:
    """Return (windows, rows, size) of (rows, time), with zeros before its start and after its end."""
    starts = list(starts)
    cut = np.zeros((len(starts), len(signal), size), np.float32)
    for window, start in zip(cut, starts, strict=True):
        part = signal[:, max(0, start) : max(0, start + size)]
        window[:, max(0, -start) : max(0, -start) + part.shape[1]] = part
    return cut


def all_channels(stretches: Iterable[Stretch], known: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the known channels and then all others, each in its first spelling."""
    names: dict[str, str] = {}
    for montage in dict.fromkeys([tuple(known), *(stretch.channels for stretch in stretches)]):
        for name in montage:
            names.setdefault(channel_key(name), name)
    return tuple(names.values())


def rows_of(channels: Iterable[str], known: Iterable[str]) -> list[int]:
    """Return the place of each channel among the known ones."""
    places = {channel_key(name): place for place, name in enumerate(known)}
    return [places[channel_key(name)] for name in channels]
