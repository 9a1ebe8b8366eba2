"""From MNE's `Raw`, or an array, to a `Recording`: channels, units and events."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import Montage
from ..preparation import MICROVOLTS, Reading, microvolts_in
from ..wording import listed
from .events import Events, from_codes
from .recording import PIECE, Recording, fetch, probe
from .units import guess_gain, size_notes, typical_deviation

MOST_CHANNELS = 4096
_STIMULUS = re.compile(r"status|stim?([ _]?\d+)?|stimulus|trig(ger)?s?|trg|ttl|mark(er)?s?|events?", re.IGNORECASE)
# Where a file has several stimulus channels, these hold the sum of the others.
_SUMS = ("STI101", "STI 014", "STI014")


def unit_name(gain: float) -> str:
    """Return the name of the unit that holds `gain` µV."""
    known = [name for name, size in MICROVOLTS.items() if np.isclose(size, gain)]
    return known[0].replace("v", "V").replace("u", "µ") if known else f"{gain:g} µV"


def renamed(file: str, spellings: Sequence[str], reading: Reading) -> list[str]:
    """Return the names that `--names` gives, or else the file's own."""
    if reading.names and len(reading.names) != len(spellings):
        raise InputError(
            f"{file}: has {len(spellings)} channels ({listed(spellings)}), and --names gives {len(reading.names)}"
        )
    return list(reading.names or spellings)


def check_rate(file: str, sfreq: float, reading: Reading) -> None:
    """Refuse a rate that cannot be, and a `--sfreq` against a file that states its rate exactly."""
    if not 0 < sfreq < 1e7:
        raise InputError(f"{file}: states the rate {sfreq:g} Hz, which cannot be")
    if reading.sfreq and abs(reading.sfreq / sfreq - 1) > 1e-3:
        raise InputError(
            f"{file}: states its rate as {sfreq:g} Hz, and --sfreq says {reading.sfreq:g}. "
            "To change the trials' rate, pass --resample"
        )


def from_raw(
    raw: Any,
    file: str,
    reading: Reading,
    *,
    spellings: Sequence[str] | None = None,
    stored: NDArray[np.float64] | float = 1e6,
    events: Events | None = None,
    values: Events | None = None,
    stimuli: Events | None = None,
) -> Recording:
    """Describe a `Raw`. `stored` is the µV in the unit of the file's own numbers, or NaN where it states none.

    `events` outrank its annotations, which outrank `values`. Last come `stimuli`, or else its stimulus channel.
    """
    check_rate(file, raw.info["sfreq"], reading)
    if not raw.n_times:
        raise InputError(f"{file}: holds no samples")
    kinds = raw.get_channel_types()
    bad = [raw.ch_names.index(name) for name in raw.info["bads"]]
    montage = Montage.of(renamed(file, spellings or raw.ch_names, reading), kinds, bad)
    kept = montage.places(montage.kept)
    sample = probe(raw, file, range(len(kinds)))
    montage = _without_copies(montage, sample)

    # MNE takes numbers without a unit for volts.
    stored = np.broadcast_to(stored, len(kinds))
    blank = np.isnan(stored)
    guess, notes = guess_gain(typical_deviation(sample[:, [place for place in kept if blank[place]]]), None)
    units = np.where(blank, guess, stored) if reading.unit is None else np.full(len(kinds), microvolts_in(reading.unit))
    gains = units * 1e6 / np.where(blank, 1e6, stored)
    notes = (() if reading.unit else notes) + size_notes(typical_deviation(sample[:, kept] * gains[kept, None]))

    marks = raw.annotations
    found = Events.of(marks.onset - raw.first_time, marks.duration, marks.description.tolist())
    stimuli = _stimuli(raw, file, montage) if stimuli is None else stimuli
    found = found.over(stimuli if values is None else values.over(stimuli))
    found = found if events is None else events.over(found)
    unit = unit_name(units[kept[0] if kept else 0])
    return Recording(raw=raw, file=file, montage=montage, gains=gains, events=found, unit=unit, notes=notes)


def _without_copies(montage: Montage, sample: NDArray[Any]) -> Montage:
    """Leave out a channel that repeats another's name and signal."""
    copies = {}
    for place, name in enumerate(montage.names):
        first = montage.find(name.rpartition(" #")[0]) if " #" in name and name not in montage.ignored else None
        if first is not None and np.array_equal(sample[:, place], sample[:, first]):
            copies[name] = f"it repeats {montage.names[first]}"
    return replace(montage, ignored=montage.ignored | copies)


def is_stimulus(name: str) -> bool:
    """Whether a channel's name says that it holds the codes of events."""
    return bool(_STIMULUS.fullmatch(name.strip()))


def _stimuli(raw: Any, file: str, montage: Montage) -> Events:
    """Return the events of the first stimulus channel that has any."""
    kinds = raw.get_channel_types()
    places = [place for place, name in enumerate(montage.spellings) if kinds[place] == "stim" or is_stimulus(name)]
    step = max(1, PIECE // len(kinds))
    for place in sorted(places, key=lambda place: raw.ch_names[place] not in _SUMS):
        pieces = (fetch(raw, file, [place], start, start + step)[0] for start in range(0, raw.n_times, step))
        events = from_codes(pieces, raw.info["sfreq"])
        # A channel that is a stimulus by its name alone may hold a voltage.
        if len(events) and (kinds[place] == "stim" or all(label.isdecimal() for label in events.counts())):
            return events
    return Events.of()


class _ArrayRaw(mne.io.BaseRaw):  # type: ignore[misc]
    """A `Raw` over anything that is sliced like an array of (channels, samples), without a copy in double precision."""

    def __init__(self, signals: Any, info: Any, volts: NDArray[np.float64]) -> None:
        extras = [{"signals": signals, "volts": volts}]
        super().__init__(info, last_samps=[signals.shape[1] - 1], raw_extras=extras, verbose="error")

    def _read_segment_file(self, data: Any, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any) -> None:
        extras = self._raw_extras[fi]
        block = extras["signals"][:, start:stop][idx] * extras["volts"][idx, None]
        data[:] = block * np.reshape(cals, (-1, 1)) if mult is None else mult @ block


def from_array(
    signals: Any,
    sfreq: float,
    names: Sequence[str],
    file: str,
    unit: str | None,
    *,
    scale: Any = 1.0,
    events: Events | None = None,
) -> Recording:
    """Describe (channels, samples), which are in `unit` once they are multiplied by `scale`."""
    check_rate(file, sfreq, Reading())
    if len(names) > MOST_CHANNELS:
        raise InputError(f"{file}: has {len(names):,} channels, and the limit is {MOST_CHANNELS:,}")
    montage = Montage.of(names)
    coded = np.array([is_stimulus(name) for name in names])
    info = mne.create_info(list(montage.names), sfreq, ["stim" if code else "eeg" for code in coded], verbose="error")
    scale = np.broadcast_to(np.asarray(scale, np.float64), len(names))
    sample = probe(_ArrayRaw(signals, info, scale), file, montage.places(montage.kept))
    gain, notes = guess_gain(typical_deviation(sample), unit)
    raw = _ArrayRaw(signals, info, np.where(coded, 1.0, scale * gain / 1e6))
    recording = from_raw(raw, file, Reading(), spellings=names, stored=gain, events=events)
    return replace(recording, notes=notes + recording.notes)
