"""What a file opens as: a continuous recording that is read lazily, or trials that were cut already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import Montage
from ..trials import Trials
from ..wording import listed
from .events import Events

if TYPE_CHECKING:
    from mne.io import BaseRaw

# The values, over all channels, that are read at once.
PIECE = 1 << 21


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Whose a file is, and what a table says of it. `spans` are labelled stretches, which stand in for its events."""

    subject: str = ""
    session: str = ""
    run: str = ""
    label: str = ""
    split: int = -1
    spans: Events | None = None
    span_splits: NDArray[np.int8] | None = None


@dataclass(frozen=True, kw_only=True)
class Recording:
    """A continuous recording, of which `read` and `pieces` fetch parts in µV.

    `raw` has all the file's channels, in the order of `montage.names`. `gains` turns its values into µV. `unit` is the
    unit in which the file's numbers are taken to be. `events` holds annotations and the codes of a stimulus channel.
    """

    raw: "BaseRaw"
    file: str
    montage: Montage
    gains: NDArray[np.float64]
    events: Events
    unit: str
    origin: Origin = field(default_factory=Origin)
    notes: tuple[str, ...] = ()

    @property
    def channels(self) -> tuple[str, ...]:
        """The EEG channels, in their usual spelling."""
        return self.montage.kept

    @property
    def ignored(self) -> dict[str, str]:
        """The other channels, each with the reason."""
        return self.montage.ignored

    @property
    def sfreq(self) -> float:
        """The rate in Hz."""
        return float(self.raw.info["sfreq"])

    @property
    def samples(self) -> int:
        """The number of samples in a channel."""
        return int(self.raw.n_times)

    @property
    def seconds(self) -> float:
        """The length."""
        return self.samples / self.sfreq

    def read(self, start: int = 0, stop: int | None = None, channels: Sequence[str] | None = None) -> NDArray[Any]:
        """Return (channels, samples) in µV, from sample `start` to before `stop`. Lost samples are NaN."""
        names = self.channels if channels is None else channels
        places = [self.montage.find(name) for name in names]
        if missing := [name for name, place in zip(names, places, strict=True) if place is None]:
            raise InputError(f"{self.file}: has no channel {listed(missing)}; it has {listed(self.montage.names, 80)}")
        picks = [place for place in places if place is not None]
        signals = fetch(self.raw, self.file, picks, start, self.samples if stop is None else stop)
        signals *= self.gains[picks, None]
        return signals

    def pieces(self, samples: int | None = None, channels: Sequence[str] | None = None) -> Iterator[NDArray[Any]]:
        """Yield the whole signal, as `read` gives it, `samples` at a time."""
        step = samples or max(1, PIECE // len(self.montage.names))
        for start in range(0, self.samples, step):
            yield self.read(start, start + step, channels)


def fetch(raw: "BaseRaw", file: str, picks: Sequence[int], start: int, stop: int) -> NDArray[np.float64]:
    """Return a copy of a part of `raw`, in MNE's units."""
    start, stop = max(0, start), min(stop, int(raw.n_times))
    if not len(picks) or stop <= start:
        return np.zeros((len(picks), max(0, stop - start)))
    try:
        first, last = _whole_records(raw, picks, start, stop)
        signals = raw.get_data(np.array(picks), first, last, verbose="error")[:, start - first : stop - first]
    except (OSError, ValueError, RuntimeError, IndexError, AssertionError) as error:
        raise InputError(f"{file}: is damaged or cut short after {start / raw.info['sfreq']:g} s ({error})") from None
    return np.array(signals, np.float64, copy=True if raw.preload else None)


def _whole_records(raw: "BaseRaw", picks: Sequence[int], start: int, stop: int) -> tuple[int, int]:
    """Widen a part with a slow channel of EDF or GDF, which MNE shifts in time unless it reads whole records."""
    extras = {} if raw.preload else raw._raw_extras[0]
    if not (size := int(extras.get("max_samp", 0))):
        return start, stop
    if (extras["n_samps"][extras["sel"][raw._read_picks[0][list(picks)]]] >= size).all():
        return start, stop
    # The margin takes the edge effects of MNE's resampling.
    margin = size * int(1 + 4 * raw.info["sfreq"] // size)
    first, last = start - (start + raw.first_samp) % size, stop + -(stop + raw.first_samp) % size
    return max(0, first - margin), min(int(raw.n_times), last + margin)


def probe(raw: "BaseRaw", file: str, picks: Sequence[int], places: int = 3) -> NDArray[np.float64]:
    """Return (places, channels, samples): two seconds from each of a few places along a recording."""
    size = int(min(raw.n_times, max(16, 2 * raw.info["sfreq"]), max(16, PIECE // 8 // len(raw.ch_names))))
    starts = np.unique(np.linspace(0, raw.n_times - size, places + 2)[1:-1].astype(int))
    return np.stack([fetch(raw, file, picks, start, start + size) for start in starts.tolist()])


@dataclass(frozen=True, kw_only=True)
class Precut:
    """Trials as a file holds them, with all its channels. Unless `timed`, their onsets put them end to end."""

    trials: Trials
    file: str
    montage: Montage
    unit: str
    timed: bool = False
    notes: tuple[str, ...] = ()

    @property
    def sfreq(self) -> float:
        """The rate in Hz."""
        return self.trials.sfreq


Opened = Recording | Precut
