"""What MNE passes over in EDF and BDF: repeated names, missing units, differing rates, and gaps between records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import Montage, is_electrode, why_not_eeg
from ..preparation import microvolts_in
from ..wording import counted
from .events import Events, from_codes
from .raws import is_stimulus
from .recording import PIECE, Recording

_ANNOTATIONS = ("EDF Annotations", "BDF Annotations")
_OTHER_UNIT = re.compile(r"%|bpm|(deg ?|°)[cf]|db|lu?x|mmhg|cmh2o|mbar|l/(min|s)|m?g|k?ohms?|us|hz|boolean")


@dataclass(frozen=True)
class Header:
    """For each signal, its label, its unit and its samples in a record. `width` is the bytes in a sample.

    `ranges` has the least and the greatest physical values, and then the digital ones, as text.
    """

    labels: list[str]
    dimensions: list[str]
    samples: list[int]
    records: int
    seconds: float
    width: int
    discontinuous: bool
    ranges: list[list[bytes]]

    def spellings(self, raw: Any) -> list[str]:
        """Return the labels of a `Raw`'s channels, without the numbers that MNE gives to repeated ones."""
        own = [self.labels[place] for place in raw._raw_extras[0]["sel"]]
        return [label if self.labels.count(label) > 1 else name for label, name in zip(own, raw.ch_names, strict=True)]

    def units(self, raw: Any) -> NDArray[np.float64]:
        """Return the µV in each channel's unit, or NaN. MNE is told the units that it took for volts: `uv` and `nV`."""
        extras = raw._raw_extras[0]
        stated = np.array([microvolts_in(self.dimensions[place]) or np.nan for place in extras["sel"]])
        known = (extras["units"] == 1) & ~np.isnan(stated) & (np.array(raw.get_channel_types()) != "stim")
        extras["units"][known] = stated[known] / 1e6
        return np.where(extras["units"] == 1, np.where(known, 1e6, np.nan), extras["units"] * 1e6)

    def no_voltage(self, place: int) -> bool:
        """Whether a signal that is named for no electrode is measured in something other than volts."""
        return bool(_OTHER_UNIT.fullmatch(self.dimensions[place].lower())) and not is_electrode(self.labels[place])

    def too_fast(self) -> list[str]:
        """Return the other signals that are faster than the EEG, to whose rate MNE would bring all."""
        pairs = list(zip(self.labels, self.samples, strict=True))
        likely = [n for place, (label, n) in enumerate(pairs) if not why_not_eeg(label) and not self.no_voltage(place)]
        if named := [count for label, count in pairs if is_electrode(label)]:
            # A few sensors with unknown names do not set the rate for the electrodes.
            likely = named + [count for count in likely if likely.count(count) > max(3, len(named))]
        fastest = max(likely or self.samples)
        return [label for label, count in pairs if count > fastest and label not in _ANNOTATIONS]


def read_header(file: Path, path: Path) -> Header:
    """Read the header of `file`, which messages call `path`."""
    with file.open("rb") as stream:
        start = stream.read(256)
        try:
            count = int(start[252:256].strip(b"\0 "))
            fields = stream.read(256 * max(count, 0))

            def column(offset: int, width: int) -> list[bytes]:
                return [fields[offset * count + i * width :][:width].strip() for i in range(count)]

            samples = [int(cell.strip(b"\0")) for cell in column(216, 8)]
            records, seconds = (
                int(start[236:244].strip(b"\0 ")),
                float(start[244:252].strip(b"\0 ").replace(b",", b".")),
            )
        except ValueError:
            samples = []
    if not samples:
        raise InputError(f"{path}: is not an EDF or BDF file, or its header is damaged")
    labels = [cell.decode("latin-1") for cell in column(0, 16)]
    if set(labels) <= set(_ANNOTATIONS):
        raise InputError(f"{path}: holds annotations and no signal; name the recording that it belongs to")
    dimensions = [
        cell.replace(b"\xc2\xb5", b"u").replace(b"\xce\xbc", b"u").decode("latin-1") for cell in column(96, 8)
    ]
    width, ranges = 2 + (start[0] == 255), [column(offset, 8) for offset in (104, 112, 120, 128)]
    return Header(labels, dimensions, samples, records, seconds, width, start[193:197] == b"DF+D", ranges)


def stimuli(header: Header, file: Path) -> Events | None:
    """Return the events of the first stimulus channel that has any, or None if no channel is named as one.

    Each is read at its own rate. MNE would resample it, and would take a code that is stored as 1.99998 for 1.
    """
    places = [place for place, label in enumerate(header.labels) if is_stimulus(label)]
    for place in places:
        sure = header.labels[place].lower() in ("status", "trigger")
        biosemi, rate = sure and header.width == 3, header.samples[place] / (header.seconds or 1)
        # BioSemi keeps the amplifier's state above the 16 trigger lines.
        pieces = (piece % (1 << 16) for piece in _digital(header, file, place))
        events = from_codes(pieces if biosemi else _codes(header, file, place, sure), rate, idle_bits=biosemi)
        # A channel that is a stimulus by its name alone may hold a voltage.
        if len(events) and all(label.isdecimal() for label in events.counts()):
            return events
    return Events.of() if places else None


def _digital(header: Header, file: Path, place: int) -> Iterator[NDArray[np.int64]]:
    """Yield one signal's stored numbers in pieces."""
    offsets = np.cumsum([0, *header.samples]) * header.width
    size, sign = int(offsets[-1]), 1 << (8 * header.width - 1)
    with file.open("rb") as stream:
        stream.seek(256 * (1 + len(header.labels)))
        while header.samples[place] and len(block := stream.read(size * max(1, PIECE // size))) >= size:
            records = np.frombuffer(block, np.uint8, len(block) // size * size).reshape(-1, size)
            cells = records[:, offsets[place] : offsets[place + 1]].reshape(-1, header.width)
            yield ((cells @ 256 ** np.arange(header.width, dtype=np.int64)) ^ sign) - sign


def _codes(header: Header, file: Path, place: int, sure: bool) -> Iterator[NDArray[Any]]:
    """Yield a signal's physical values, as whole numbers if it is `sure` to hold codes or they were stored as such."""
    low, high, least, most = (float(row[place].strip(b"\0 ").replace(b",", b".")) for row in header.ranges)
    step = (high - low or 1) / (most - least or 1)
    for piece in _digital(header, file, place):
        values = low + (piece - least) * step
        whole = values.round()
        yield whole % (1 << 17) if sure else np.where(np.abs(values - whole) <= abs(step), whole, values)


def completed(recording: Recording, header: Header, file: Path) -> Recording:
    """Add what the header says of slow and fast channels, of a file that is cut short, and of gaps."""
    montage, notes = recording.montage, list(recording.notes)
    places = dict(zip(montage.names, recording.raw._raw_extras[0]["sel"], strict=True))
    counts = [header.samples[place] for place in places.values()]
    other = {name: f"its unit is {header.dimensions[at]}" for name, at in places.items() if header.no_voltage(at)}
    fastest = max((header.samples[places[name]] for name in montage.kept if name not in other), default=0)
    # MNE resamples these anew in each piece that is read, so that their values would depend on the piece.
    slow = {
        name: f"its rate is {count / (header.seconds or 1):g} Hz"
        for name, count in zip(montage.names, counts, strict=True)
        if count < fastest
    }
    fast = {label: "it has a higher rate than the EEG" for label in header.too_fast() if label not in montage.spellings}
    held = recording.samples // max(counts)
    if held < header.records:
        notes.append(f"{recording.file}: is cut short, and holds {held:,} of its {header.records:,} records.")
    events = recording.events
    if header.discontinuous and set(header.labels) & set(_ANNOTATIONS):
        events, gaps = _around_gaps(recording, header, file, held)
        if gaps:
            notes.append(f"{recording.file}: has {counted(gaps, 'gap')}; times count the recorded signal alone.")
    montage = Montage(montage.names, montage.spellings, slow | other | montage.ignored | fast)
    return replace(recording, montage=montage, events=events, notes=tuple(notes))


def _around_gaps(recording: Recording, header: Header, file: Path, records: int) -> tuple[Events, int]:
    """Return the events of an EDF+D file on the time of its samples, which MNE lays end to end, and its gaps."""
    offsets = np.cumsum([0, *header.samples]) * header.width
    channels = [place for place, label in enumerate(header.labels) if label in _ANNOTATIONS]
    clocks, marks = [], []
    with file.open("rb") as stream:
        for record in range(records):
            lists = []
            for place in channels:
                stream.seek(256 * (1 + len(header.labels)) + record * offsets[-1] + offsets[place])
                block = stream.read(offsets[place + 1] - offsets[place])
                lists += re.findall(rb"([+-][\d.]+)(?:\x15([\d.]+))?\x14([^\0]*)", block)
            clocks.append(float(lists[0][0]))
            marks += [
                (float(at), float(lasts or 0), text)
                for at, lasts, texts in lists
                for text in texts.split(b"\x14")
                if text
            ]
    starts = np.array(clocks)
    gaps = np.flatnonzero(np.diff(starts) > header.seconds + 0.5 / recording.sfreq) + 1
    if not len(gaps):
        return recording.events, 0

    def on_samples(time: float) -> float:
        record = max(0, int(np.searchsorted(starts, time, side="right")) - 1)
        return float(record * header.seconds + min(time - starts[record], header.seconds))

    rows = [(float(gap * header.seconds), 0.0, "BAD_gap") for gap in gaps]
    for at, lasts, text in marks:
        within = at - starts[max(0, int(np.searchsorted(starts, at, side="right")) - 1)] < header.seconds
        if (kept := on_samples(at + lasts) - on_samples(at)) > 0 or within:
            rows.append((on_samples(at), kept, text.decode(errors="replace")))
    onsets, durations, labels = zip(*rows, strict=True)
    codes = recording.events.take(~np.isin(recording.events.labels, recording.raw.annotations.description.tolist()))
    return Events.of(onsets, durations, labels).over(codes), len(gaps)
