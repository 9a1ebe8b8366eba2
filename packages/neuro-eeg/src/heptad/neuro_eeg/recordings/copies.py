"""Files that hold one recording twice, so that a split may score what it trained on."""

import re
from collections.abc import Sequence

import numpy as np

from ..trials import Trials
from ..wording import listed

# Two trials are compared on this many samples. Another format may round them by this share of their size.
SAMPLES, ROUNDING = 24, 0.01


def copy_notes(pieces: Sequence[Trials]) -> list[str]:
    """Name the files whose first trials are the same, or whose names differ in their format alone."""
    firsts: dict[str, Trials] = {}
    for piece in pieces:
        firsts.setdefault(re.sub(r"\[[0-9]+\]$", "", str(piece.files[0])), piece)
    files, copies, seen = list(firsts), dict[str, str](), dict[str, str]()
    if len(files) < 2:
        return []
    from scipy.spatial import KDTree

    for file in files:
        name = re.sub(r"([-_](raw|epo))?\.\w+(\.(gz|xz|bz2))?$", "", file)
        if (earlier := seen.setdefault(name, file)) != file:
            copies[file] = earlier
    size = min(piece.signals.shape[-1] for piece in firsts.values())
    # The channels' sum would vanish under an average reference, so each has a weight of its own.
    weights, places = np.linspace(1, 2, len(pieces[0].channels)), np.linspace(0, size - 1, SAMPLES).astype(int)
    steps = np.diff([weights @ piece.signals[0][:, places] for piece in firsts.values()])
    live = np.flatnonzero(norms := np.linalg.norm(steps, axis=1))
    if len(live) > 1 and size >= SAMPLES:
        shapes = np.c_[steps[live] / norms[live, None], np.log(norms[live])]
        distances, nearest = KDTree(shapes).query(shapes, 2, distance_upper_bound=ROUNDING)
        for own in np.flatnonzero(np.isfinite(distances[:, 1])):
            first, second = sorted((own, nearest[own, int(nearest[own, 0] == own)]))
            copies.setdefault(files[live[second]], files[live[first]])
    pairs = listed((f"{copy} of {original}" for copy, original in copies.items()), 3)
    note = f"Some files seem to be copies: {pairs}. Keep one of each, or a decoder may be scored on what it has seen."
    return [note] * bool(copies)
