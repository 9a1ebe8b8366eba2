"""What MNE passes over in EDF and BDF: repeated names, missing units, differing rates, and gaps between records."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import Montage, why_not_eeg
from ..preparation import microvolts_in
from ..wording import counted
from .events import Events
from .recording import Recording

_ANNOTATIONS = ("EDF Annotations", "BDF Annotations")


@dataclass(frozen=True)
class Header:
    """For each signal, its label, its unit and its samples in a record. `width` is the bytes in a sample."""

    labels: list[str]
    dimensions: list[str]
    samples: list[int]
    records: int
    seconds: float
    width: int
    discontinuous: bool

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

    def too_fast(self) -> list[str]:
        """Return the other signals that are faster than the EEG, to whose rate MNE would bring all."""
        pairs = [
            (label, count) for label, count in zip(self.labels, self.samples, strict=True) if label not in _ANNOTATIONS
        ]
        fastest = max((count for label, count in pairs if not why_not_eeg(label)), default=max(self.samples))
        return [label for label, count in pairs if count > fastest and "events" not in (why_not_eeg(label) or "")]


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
    return Header(labels, dimensions, samples, records, seconds, 2 + (start[0] == 255), start[193:197] == b"DF+D")


def completed(recording: Recording, header: Header, file: Path) -> Recording:
    """Add what the header says of slow and fast channels, of a file that is cut short, and of gaps."""
    montage, notes = recording.montage, list(recording.notes)
    counts = [header.samples[place] for place in recording.raw._raw_extras[0]["sel"]]
    fastest = max((counts[place] for place in montage.places(montage.kept)), default=0)
    # MNE resamples these anew in each piece that is read, so that their values would depend on the piece.
    slow = {
        name: f"its rate is {count / (header.seconds or 1):g} Hz"
        for name, count in zip(montage.names, counts, strict=True)
        if count < fastest
    }
    fast = {
        label: "it is no EEG, and has a higher rate" for label in header.too_fast() if label not in montage.spellings
    }
    held = recording.samples // max(counts)
    if held < header.records:
        notes.append(f"{recording.file}: is cut short, and holds {held:,} of its {header.records:,} records.")
    events = recording.events
    if header.discontinuous and set(header.labels) & set(_ANNOTATIONS):
        events, gaps = _around_gaps(recording, header, file, held)
        if gaps:
            notes.append(f"{recording.file}: has {counted(gaps, 'gap')}; times count the recorded signal alone.")
    montage = Montage(montage.names, montage.spellings, slow | montage.ignored | fast)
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
