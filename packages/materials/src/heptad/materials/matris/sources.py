"""Frames from whatever a caller has: files, Atoms or pymatgen structures, one or many."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

from ase import Atoms

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

from ..frames import Labels, as_atoms, read_structures, with_labels

Source: TypeAlias = PathLike | Iterable[Any]


def frames_from(source: Source, labels: Labels | None) -> list[Atoms]:
    """Return the frames, with their labels converted unless `labels` is None."""
    single = (
        isinstance(source, str | os.PathLike | Atoms) or hasattr(source, "sites") or not isinstance(source, Iterable)
    )
    items: Any = [source] if single else source
    frames = []
    for item in items:
        frames += read_structures(item) if isinstance(item, str | os.PathLike) else [as_atoms(item)]
    if not frames:
        raise InputError("there are no structures")
    return frames if labels is None else with_labels(frames, labels)
