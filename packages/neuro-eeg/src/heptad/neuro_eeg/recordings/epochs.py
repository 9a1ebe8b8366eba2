"""MNE's `Epochs`, in and out."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..channels import Montage
from ..preparation import Preparation, Reading, microvolts_in
from ..trials import PARTS, Trials
from ..wording import as_text
from .cutting import cut
from .planning import settle
from .raws import check_rate, renamed, unit_name
from .recording import Precut
from .table import split_codes
from .units import size_notes, typical_deviation

_MARK = "Prepared by Heptad: "
_COLUMNS = {"subject": "subjects", "session": "sessions", "run": "runs", "label": "labels", "file": "files"}


def from_epochs(epochs: Any) -> Trials:
    """Return every epoch as a trial in µV, without the channels that are bad or not EEG.

    Labels are the events' names. The metadata's `label`, `subject`, `session`, `run` and `split` are read too.
    """
    if not hasattr(epochs, "event_id"):
        raise InputError(f"{type(epochs).__name__} is not mne.Epochs; cut it into trials with read_epochs")
    part = open_epochs(epochs, "", Reading())
    preparation = settle(Preparation(), [part], labelled=False)
    trials = next(cut(part, preparation, labelled=False, whole=True))
    if not (description := epochs.info["description"] or "").startswith(_MARK):
        return trials
    # The steps that `read_epochs` took hold still, but the epochs may have been cropped or have lost channels since.
    try:
        taken = Preparation.from_json(json.loads(description.removeprefix(_MARK)))
    except (AttributeError, TypeError, ValueError):
        return trials
    uncropped = taken.length and abs(taken.length - trials.seconds) <= 1.5 / trials.sfreq
    cutting: dict[str, Any] = {} if uncropped else {"window": preparation.window, "length": None}
    return replace(trials, preparation=replace(taken, channels=None, **cutting))


def open_epochs(epochs: Any, file: str, reading: Reading, *, eeglab: bool = False) -> Precut:
    """Describe `Epochs`."""
    where = file or "the Epochs"
    sfreq = float(epochs.info["sfreq"])
    check_rate(where, sfreq, reading)
    # Loading may drop epochs, so the events are read after it.
    signals = epochs.get_data(picks=np.arange(len(epochs.ch_names)), copy=False, verbose="error")
    if not len(signals):
        raise InputError(f"{where}: there are no epochs")
    stored = 1.0 if eeglab else 1e6
    unit = microvolts_in(reading.unit or "") or stored
    signals = np.multiply(signals, 1e6 * unit / stored, out=np.empty(signals.shape, np.float32), casting="unsafe")
    bad = [epochs.ch_names.index(name) for name in epochs.info["bads"]]
    montage = Montage.of(renamed(where, epochs.ch_names, reading), epochs.get_channel_types(), bad)

    names = {code: name for name, code in epochs.event_id.items()}
    known: dict[str, Any] = {"labels": [names.get(code, code) for code in epochs.events[:, 2].tolist()], "files": file}
    # Events count samples at the recording's rate. `EpochsArray` just numbers them, which says nothing of time.
    samples = epochs.events[:, 0]
    timed = len(samples) > 1 and bool(np.median(np.diff(np.sort(samples))) > 1)
    onsets = samples / float(np.ravel(getattr(epochs, "_raw_sfreq", sfreq))[0]) + epochs.tmin
    known["onsets"] = onsets if timed else np.arange(len(samples)) * signals.shape[-1] / sfreq
    metadata = {} if epochs.metadata is None else {str(name).lower(): cells for name, cells in epochs.metadata.items()}
    for name, cells in metadata.items():
        values = cells.to_numpy(object, na_value=None)
        if name in _COLUMNS:
            known[_COLUMNS[name]] = as_text(values)
        elif name == "split":
            known["split"] = split_codes(as_text(values), where)
        elif name == "onset" and "file" in metadata and cells.dtype.kind == "f":
            known["onsets"], timed = cells.to_numpy(), True
    trials = Trials.of(signals, sfreq, montage.names, tmin=float(epochs.tmin), **known)
    notes = size_notes(typical_deviation(signals[:: max(1, len(signals) // 32), montage.places(montage.kept)]))
    return Precut(trials=trials, file=where, montage=montage, unit=unit_name(unit), timed=timed, notes=notes)


def to_epochs(trials: Trials) -> Any:
    """Return `mne.Epochs` in volts, with all that is known of each trial as metadata."""
    import mne
    import pandas as pd

    classes, codes = np.unique(np.where(trials.labels == "", "unlabelled", trials.labels), return_inverse=True)
    parts = {code: name for name, code in PARTS.items()}
    metadata = {column: getattr(trials, name) for column, name in _COLUMNS.items()}
    metadata |= {"split": [parts.get(code, "") for code in trials.split.tolist()], "onset": trials.onsets}
    info = mne.create_info(list(trials.channels), trials.sfreq, "eeg", verbose="error")
    info["description"] = _MARK + json.dumps(asdict(trials.preparation))
    return mne.EpochsArray(
        trials.signals.astype(np.float64) * 1e-6,
        info,
        np.c_[np.arange(len(trials)) * trials.signals.shape[-1], np.zeros(len(trials), int), codes + 1],
        tmin=trials.tmin,
        event_id={name: code + 1 for code, name in enumerate(classes.tolist())},
        metadata=pd.DataFrame(metadata),
        verbose="error",
    )
