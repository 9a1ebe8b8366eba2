"""Applying a decoder to recordings."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike, uncompressed_name
from heptad.shared.tables import write_table

from .channels import channel_key
from .decoder import Decoder
from .models import load_decoder
from .preparation import Preparation, Reading
from .recordings import iter_trials
from .scores import Scores, decide, score
from .streams import Origins, as_cell
from .trials import PARTS
from .wording import as_text, listed


@dataclass(frozen=True)
class Predictions:
    """A label or a value per trial. `outputs` are the probabilities of `classes`, or the values if that is None.

    `scores` are for the trials that `scored` marks: those with a label, in the test part if the data state one.
    """

    predicted: NDArray[Any]
    outputs: NDArray[np.float64]
    classes: NDArray[Any] | None
    origins: Origins
    scored: NDArray[np.bool_]
    scores: Scores | None
    missing: tuple[str, ...]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]

    def save(self, path: PathLike) -> None:
        """Write a CSV table with a row per trial."""
        check_table_name(path)
        columns = self.origins.columns()
        columns["predicted"] = [
            as_cell(value) if isinstance(value, str) else value for value in self.predicted.tolist()
        ]
        for number, name in enumerate(() if self.classes is None else self.classes):
            columns[f"probability {name}"] = self.outputs[:, number].round(6).tolist()
        write_table(path, list(columns), zip(*columns.values(), strict=True))


def check_table_name(path: PathLike) -> None:
    """Refuse a name that promises something other than CSV."""
    if uncompressed_name(path).suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: predictions are a table, so the name must end in .csv, .tsv or .txt")


def predict(
    model: Decoder | PathLike,
    data: Any,
    *,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    split: str | None = None,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Predictions:
    """Cut `data` as the decoder's own trials were cut, but for what `preparation` changes, and decode it in pieces.

    `split` keeps the "train", "validation" or "test" part of data that state one.
    """
    if split not in (None, "all", *PARTS):
        raise InputError(f"the split is {', '.join(PARTS)} or all, not {split!r}")
    decoder = model if isinstance(model, Decoder) else load_decoder(model, device=device)
    steps = decoder.preparation_.updated(changes := preparation or Preparation())
    if steps.window is None and steps.length is None:
        steps = replace(steps, window=(decoder.tmin_, decoder.tmin_ + decoder.samples_ / decoder.sfreq_))
    outputs, origins, used = [], [], set(map(channel_key, decoder.channels_))
    notes: list[str] = []
    if (
        not decoder.subjects_
        and not (steps.band or steps.notch or steps.reference)
        and isinstance(data, str | os.PathLike)
    ):
        notes.append("The decoder was fitted to Epochs or arrays. If they were filtered, pass --band and the like.")
    missing: list[str] = []
    ignored: list[str] = []
    for piece in iter_trials(data, steps, reading, needs=decoder.channels_, every_row=changes.events is None):
        if changes.channels:
            piece = piece.pick([name for name in changes.channels if not piece.missing([name])] or changes.channels)
        notes += piece.notes
        ignored += [*piece.ignored, *(name for name in piece.channels if channel_key(name) not in used)]
        missing += piece.missing(decoder.channels_)
        if len(piece := piece.part(PARTS[split]) if split in PARTS else piece):
            outputs.append(decide(decoder, piece))
            origins.append(Origins.of(piece))
        if on_progress:
            on_progress(0.0, f"{sum(map(len, outputs)):,} trials")
    if not outputs:
        raise InputError(f"{data}: states no {split} part; leave --split out")
    if missing:
        notes.append(f"The decoder was fitted with {listed(dict.fromkeys(missing))}, and did without.")
    joined, where = np.concatenate(outputs), Origins.join(origins)
    classes = decoder.classes_ if decoder.task == "classification" else None
    scored = _comparable(where.labels, classes)
    if unknown := sorted(set(where.labels[~scored].tolist()) - {""}):
        notes.append(f"The decoder does not know the labels {listed(unknown)}, so their trials are not scored.")
    if split is None and (where.parts == "test").any():
        scored &= where.parts == "test"
    return Predictions(
        joined if classes is None else classes[joined.argmax(1)],
        joined,
        classes,
        where,
        scored,
        score(where.labels[scored], joined[scored], classes) if scored.any() else None,
        *(tuple(dict.fromkeys(texts)) for texts in (missing, ignored, notes)),
    )


def _comparable(labels: NDArray[np.str_], classes: NDArray[Any] | None) -> NDArray[np.bool_]:
    if classes is not None:
        return np.isin(labels, as_text(classes))
    names, places = np.unique(labels, return_inverse=True)
    return np.array([_is_number(name) for name in names])[places]


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
