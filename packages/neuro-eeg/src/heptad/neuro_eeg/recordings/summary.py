"""What a source holds, found without loading a long recording whole."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.files import natural

from ..channels import channel_key
from ..preparation import Reading
from ..trials import PARTS, is_measurement
from ..wording import condensed, listed
from .events import Events
from .recording import PIECE, Opened, Recording, probe
from .sources import Source, locate

# Flat channels and spectra are judged at this many places along a recording, or on this many trials.
PLACES = 24
GLIMPSE_SECONDS = 8.0


@dataclass(frozen=True)
class Glimpse:
    """A look at the first file: `start` is (channels, samples), and `sample` is (places, channels, samples) in µV."""

    file: str
    channels: tuple[str, ...]
    sfreq: float
    start: NDArray[Any]
    sample: NDArray[Any]
    events: Events
    seconds: float
    continuous: bool


def glimpse(part: Opened) -> Glimpse:
    """Read a few seconds from the start of a file, and a few from places along it."""
    names = part.montage.kept or part.montage.names
    picks = part.montage.places(names)
    if isinstance(part, Recording):
        start = part.read(0, min(round(GLIMPSE_SECONDS * part.sfreq) + 1, PIECE // len(part.montage.names)), names)
        sample = probe(part.raw, part.file, picks, PLACES) * part.gains[picks, None]
        return Glimpse(part.file, names, part.sfreq, start, sample, part.events, part.seconds, True)
    trials, size = part.trials, round(GLIMPSE_SECONDS * part.sfreq) + 1
    sample = trials.signals[:: max(1, len(trials) // PLACES), picks, :size].astype(np.float64)
    events = Events.of(np.arange(len(trials)), 0.0, trials.labels)
    return Glimpse(
        part.file, names, part.sfreq, sample[0], sample, events.take(events.labels != ""), len(trials), False
    )


def _flat(part: Opened, look: Glimpse) -> list[str]:
    """Return the channels that never change. Those that look so are followed through the whole file."""
    suspects = [
        name
        for name, ranges in zip(look.channels, np.ptp(look.sample, axis=-1).T, strict=True)
        if (ranges < 1e-6).all()
    ]
    if not isinstance(part, Recording):
        return [
            name for name in suspects if np.ptp(part.trials.signals[:, part.montage.find(name)], axis=-1).max() < 1e-6
        ]
    low, high = np.full(len(suspects), np.inf), np.full(len(suspects), -np.inf)
    for piece in part.pieces(channels=suspects) if suspects else ():
        low, high = np.fmin(low, np.fmin.reduce(piece, 1)), np.fmax(high, np.fmax.reduce(piece, 1))
        if (high - low >= 1e-6).all():
            break
    return [name for name, extent in zip(suspects, high - low, strict=True) if extent < 1e-6]


def _describe(part: Opened, look: Glimpse) -> dict[str, Any]:
    montage = part.montage
    record: dict[str, Any] = {"file": part.file, "channels": list(montage.kept), "sfreq": part.sfreq, "unit": part.unit}
    record["flat"] = [name for name in _flat(part, look) if name in montage.kept]
    if isinstance(part, Recording):
        origin = part.origin
        labels = origin.spans.counts() if origin.spans is not None else {origin.label: 1} if origin.label else {}
        whose = [(origin.subject, origin.session, origin.run)]
        return record | {"samples": part.samples, "events": part.events.counts(), "labels": labels, "whose": whose}
    trials = part.trials
    whose = list(
        dict.fromkeys(zip(trials.subjects.tolist(), trials.sessions.tolist(), trials.runs.tolist(), strict=True))
    )
    counts = dict(Counter(trials.labels[trials.labels != ""].tolist()))
    values = is_measurement(trials.labels, trials.subjects)
    record |= {"events": {} if values else counts, "labels": counts if values else {}, "whose": whose}
    record["split"] = {name: int((trials.split == code).sum()) for name, code in PARTS.items() if code in trials.split}
    return record | {"samples": trials.signals.shape[-1], "trials": len(trials), "tmin": trials.tmin}


def _total(records: list[dict[str, Any]], key: str) -> dict[str, int]:
    counts = sum((Counter(record.get(key, {})) for record in records), Counter[str]())
    return dict(sorted(counts.items(), key=lambda pair: natural(pair[0])))


def summarise(source: Source, reading: Reading) -> tuple[dict[str, Any], Glimpse]:
    """Return what a source holds as JSON, and a look at its first file.

    `samples` counts those of all continuous recordings together, or those of one trial that is cut already.
    """
    data = locate(source, reading, labelled=False)
    records, looks, notes = [], list[Glimpse](), list(data.notes)
    reasons: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for part in data.parts():
        look = glimpse(part)
        looks += [look] * (not looks)
        records.append(_describe(part, look))
        reasons = part.montage.ignored | reasons
        spellings = dict(zip(part.montage.names, part.montage.spellings, strict=True)) | spellings
        notes += part.notes
    shared = set.intersection(*({channel_key(name) for name in record["channels"]} for record in records))
    channels = [name for name in records[0]["channels"] if channel_key(name) in shared]
    rest = {
        channel_key(name): name for record in records for name in record["channels"] if channel_key(name) not in shared
    }
    reasons = dict.fromkeys(rest.values(), "not every file has it") | reasons
    rates = Counter(record["sfreq"] for record in records)
    if len(rates) > 1:
        notes.append(f"The files have the rates {listed(f'{rate:g}' for rate in sorted(rates))} Hz.")
    continuous = [record["samples"] for record in records if "trials" not in record]
    whose = [row for record in records for row in record["whose"]]
    summary = {
        "name": data.name,
        "channels": channels,
        "ignored": list(reasons),
        "sfreq": max(sorted(rates), key=rates.__getitem__),
        "samples": sum(continuous) or records[0]["samples"],
        "seconds": sum(record.get("trials", 1) * record["samples"] / record["sfreq"] for record in records),
        "events": _total(records, "events"),
        "labels": _total(records, "labels"),
        "trials": sum(record.get("trials", 0) for record in records) or None,
        "tmin": records[0].get("tmin"),
        "split": _total(records, "split"),
        "unit": records[0]["unit"],
        "flat": list(dict.fromkeys(name for record in records for name in record["flat"])),
        "reasons": reasons,
        "spellings": {name: spellings[name] for name in channels},
        "subjects": list(dict.fromkeys(subject for subject, _, _ in whose if subject)),
        "sessions": len({(subject, session) for subject, session, _ in whose if session}),
        "runs": len({row for row in whose if row[2]}),
        "files": [record["file"] for record in records],
    }
    return summary | {"notes": condensed(notes, summary["files"])}, looks[0]
