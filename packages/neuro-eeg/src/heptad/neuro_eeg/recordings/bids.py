"""BIDS: whose a file is, and its sidecars, which mne-bids reads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.tables import read_table

from ..wording import listed
from .events import Events
from .recording import Origin

if TYPE_CHECKING:
    from .sources import Entry

_NAME = re.compile(r"sub-[A-Za-z0-9+]+(_[a-z]+-[A-Za-z0-9+]+)*_(i?eeg|meg)\.\w+")


def _entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"([a-z]+)-([A-Za-z0-9+]+)", path.name))


def is_member(path: Path) -> bool:
    """Whether a file is named and placed as a recording of a BIDS data set."""
    folders = [parent.name for parent in path.absolute().parents][:3]
    subject = f"sub-{_entities(path).get('sub')}"
    return bool(_NAME.fullmatch(path.name)) and folders[0] in ("eeg", "ieeg", "meg") and subject in folders[1:]


def root_of(path: Path) -> Path:
    """Return the top folder of a member's data set."""
    return next(parent for parent in path.absolute().parents if parent.name.startswith("sub-")).parent


def origin_of(path: Path) -> Origin:
    """Return a member's subject, session and run."""
    entities = _entities(path)
    return Origin(subject=entities["sub"], session=entities.get("ses", ""), run=entities.get("run", ""))


def with_tasks(entries: list["Entry"]) -> list["Entry"]:
    """Tell apart the runs of different tasks, which share their numbers."""
    rests = [re.sub(r"(sub|ses|run)-[^_]+_|_[^_]+$", "", entry.name) for entry in entries]
    if len(set(rests)) == 1:
        return entries
    return [
        replace(entry, origin=replace(entry.origin, run=f"{entry.origin.run} {rest}".strip()))
        for entry, rest in zip(entries, rests, strict=True)
    ]


def sidecars(path: Path) -> list[Path]:
    """Return the tables and JSON files that may apply to a member: those beside it and in the folders above."""
    folders = [folder for folder in path.absolute().parents if folder.is_relative_to(root_of(path))]
    return [file for folder in folders for file in folder.iterdir() if file.suffix in (".tsv", ".json")]


def read_member(path: Path, **options: Any) -> tuple[Any, Events]:
    """Return a `Raw` with the types, bad channels and events of its sidecars, and the events by their `value`."""
    import mne_bids

    place = mne_bids.get_bids_path_from_fname(path.absolute(), check=False, verbose="error")
    raw = mne_bids.read_raw_bids(place, extra_params=options, verbose="error")
    table = place.find_matching_sidecar(suffix="events", extension=".tsv", on_error="ignore")
    if table is None:
        return raw, Events.of()
    rows = read_table(table, {name: [name] for name in ("onset", "duration", "value")}, required=["onset"])
    if "value" not in rows.columns:
        return raw, Events.of()
    durations = rows.numbers("duration") if "duration" in rows.columns else 0.0
    values = Events.of(rows.numbers("onset"), durations, np.array(rows.columns["value"], np.str_))
    return raw, values.take(np.isfinite(values.onsets) & (values.labels != "n/a"))


def participant_label(source: Any, column: str, where: str) -> tuple[str, Path]:
    """Return a member's entry in a column of participants.tsv, or "" if it has none, and that table."""
    if not isinstance(source, Path) or not is_member(source):
        raise InputError(f"{where}: is no BIDS data set, so --participants does not apply; pass a table with --labels")
    path = root_of(source) / "participants.tsv"
    table = read_table(path, {"subject": ["participant_id"], "label": [column]}, required=["subject"])
    if "label" not in table.columns:
        raise InputError(f"{path}: has no column {column!r}; it has {listed(table.unused) or 'no others'}")
    rows = zip(table.columns["subject"], table.columns["label"], table.blanks("label"), strict=True)
    labels = {subject.removeprefix("sub-"): label for subject, label, blank in rows if not blank}
    return labels.get(_entities(source)["sub"], ""), path
