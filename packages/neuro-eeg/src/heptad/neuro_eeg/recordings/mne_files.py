"""The formats that MNE reads, and what each of them needs beyond that."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..preparation import Reading, microvolts_in
from ..wording import as_text
from . import bids, edf
from .epochs import open_epochs
from .events import Events
from .formats import events_files, files_of, suffix
from .raws import from_raw
from .recording import Opened, Precut
from .staging import stage

# Epochs, and an EEGLAB file with the signal inside it, are loaded whole. The others have no limit.
MOST_LOADED_BYTES = 1 << 33
# What MNE says when a file that it is to read as continuous holds epochs.
_EPOCHED = {".fif": "No raw data", ".set": "number of trials"}
# The codes by which BioSig and OpenViBE mark the course of a session in GDF: trials' starts, crosses, beeps and runs.
_GDF_COURSE = re.compile(r"768|78[156]|800|1023|1072|327[67]\d|3278[0-6]|3328[23]")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Keep MNE quiet, and turn its failures into messages."""
    try:
        with mne.use_log_level("error"), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Exception as error:  # MNE's readers raise any kind on a damaged file.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        if cause.startswith("Unsupported file type"):
            raise InputError(
                f"{path}: is in no format that is known by its name. The formats are EDF, BDF, GDF, FIF, BrainVision, "
                "EEGLAB and MNE's others, CSV, .npz, .npy, .mat and SWEC's .h5"
            ) from None
        raise InputError(f"{path}: cannot be read as a {suffix(path)} recording ({cause})") from None


def open_file(path: Path, name: str, reading: Reading) -> Opened:
    """Open a file through MNE: lazily if it is continuous."""
    kind = suffix(path)
    with _reading(path):
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path}: is empty")
        member = bids.is_member(path)
        companions = [file for file in files_of(path) if file.parent == path.parent and file not in events_files(path)]
        staged, scratch = (path, None) if member or path.is_dir() else stage(path, companions)
        header = edf.read_header(staged, path) if kind in (".edf", ".bdf") else None
        _check_size(path, [staged] * (kind == ".set"))
        try:
            raw, values = _raw(staged, member, header)
        except (TypeError, ValueError) as error:
            if kind not in _EPOCHED or _EPOCHED[kind] not in str(error):
                raise
            _check_size(path, [staged, staged.with_suffix(".fdt")])
            if kind == ".fif":
                return open_epochs(mne.read_epochs(staged), name, reading)
            return _time_locked(open_epochs(mne.read_epochs_eeglab(staged), name, reading, eeglab=True), staged)
        # The folder must outlive every copy of the Raw.
        raw._raw_extras[0]["scratch"] = scratch
        recording = from_raw(
            raw,
            name,
            reading,
            spellings=header.spellings(raw) if header else None,
            stored=header.units(raw) if header else _stored_units(raw, kind),
            events=_events_beside(path, raw),
            values=values,
            stimuli=edf.stimuli(header, staged) if header else None,
        )
        if header:
            return edf.completed(recording, header, staged)
        return replace(recording, events=_without_course(recording.events)) if kind == ".gdf" else recording


def _time_locked(part: Precut, file: Path) -> Precut:
    """Label EEGLAB's epochs, which lie end to end, by the event at time 0. MNE joins all events' names in each."""
    trials, marks = part.trials, mne.read_annotations(file)
    starts = np.asarray(np.arange(len(trials)) * trials.seconds, np.float64)
    places = np.searchsorted(marks.onset, starts - trials.tmin - 1.1 / trials.sfreq).clip(max=len(marks) - 1)
    labels = trials.labels
    if len(marks) and (np.abs(marks.onset[places] - starts + trials.tmin) < 1.1 / trials.sfreq).all():
        labels = as_text(marks.description[places].tolist())
    return replace(part, trials=replace(trials, labels=labels, onsets=starts), timed=False)


def _check_size(path: Path, files: list[Path]) -> None:
    if sum(file.stat().st_size for file in files if file.is_file()) > MOST_LOADED_BYTES:
        raise InputError(f"{path}: must be loaded whole, and holds more than the limit of {MOST_LOADED_BYTES:,} bytes")


def _raw(path: Path, member: bool, header: "edf.Header | None") -> tuple[Any, Events]:
    def read(**options: Any) -> tuple[Any, Events]:
        return bids.read_member(path, **options) if member else (mne.io.read_raw(path, **options), Events.of())

    if header is None:
        return read()
    # mne-bids passes on `include`, and not `exclude`.
    fast = header.too_fast()
    options = {"include": [label for label in header.labels if label not in fast]} if fast else {}
    try:
        return read(**options)
    except Exception as error:
        if "encoding" not in str(error):
            raise
        return read(encoding="latin1", **options)


def _stored_units(raw: Any, kind: str) -> NDArray[np.float64] | float:
    """Return the µV in the unit of the file's own numbers."""
    if kind == ".gdf":
        # MNE gives the factor 1 to volts, and to units that it does not know.
        factors = np.asarray(raw._raw_extras[0]["units"], np.float64)
        return np.where(factors == 1, np.nan, factors * 1e6) if len(factors) == len(raw.ch_names) else 1.0
    if kind in (".vhdr", ".ahdr"):
        return np.array([microvolts_in(raw._orig_units.get(name, "")) or 1e6 for name in raw.ch_names])
    return 1e6 if kind == ".fif" else 1.0


def _events_beside(path: Path, raw: Any) -> Events | None:
    if not (files := events_files(path)):
        return None
    with _reading(files[0]):
        staged, _scratch = stage(files[0], [])
        if suffix(staged) == ".edf":
            stages = mne.read_annotations(staged)
            return Events.of(stages.onset, stages.duration, stages.description.tolist())
        rows = mne.read_events(staged)
    rows = rows[rows[:, 2] != 0]
    return Events.of((rows[:, 0] - raw.first_samp) / raw.info["sfreq"], 0.0, rows[:, 2])


def _without_course(events: Events) -> Events:
    """Let the codes of classes alone start trials, where a GDF file has any."""
    usual = events.usual & np.array([not _GDF_COURSE.fullmatch(label) for label in events.labels.tolist()], bool)
    return replace(events, usual=usual) if usual.any() else events
