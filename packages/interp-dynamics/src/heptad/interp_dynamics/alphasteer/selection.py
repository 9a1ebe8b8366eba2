"""Choosing ρ, α, the layers and the dead zone on validation activations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .gates import Array, null_spaces, regress

RATIOS = (0.6, 0.8, 0.9, 0.95)
# α as a multiple of the mean eigenvalue of XᵀX, so that it suits any number and size of activations.
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class Classes:
    """Activations of benign prompts and of those to refuse, each (L, N, d), or (N, d) for one layer."""

    benign: NDArray[np.float32]
    refuse: NDArray[np.float32]

    def at(self, index: int) -> "Classes":
        return Classes(self.benign[index], self.refuse[index])


@dataclass(frozen=True)
class Gate:
    """One layer's w (d,), its ρ and α, and its validation error."""

    weights: Array
    null_ratio: float
    alpha: float
    error: float


def gate_error(benign: NDArray[np.floating], refuse: NDArray[np.floating]) -> float:
    """Return the sum of the two classes' mean squares, from 0 and from 1, of scores h·w that are cut to [0, 1]."""
    return float(np.square(benign.clip(0, 1)).mean() + np.square(1 - refuse.clip(0, 1)).mean())


def choose_gate(fit: Classes, validation: Classes, null_ratio: float | None, alpha: float | None) -> Gate:
    """Return one layer's gate with the least error on the validation prompts. A given ρ or α is kept."""
    ratios = RATIOS if null_ratio is None else (null_ratio,)
    candidates = []
    for ratio, null in zip(ratios, null_spaces(fit.benign, ratios), strict=True):
        size = float(np.square(fit.refuse @ null).sum()) / null.shape[1] or 1.0
        alphas = [size * penalty for penalty in PENALTIES] if alpha is None else [alpha]
        for w, a in zip(regress(null, fit.refuse, alphas), alphas, strict=True):
            candidates.append(Gate(w, ratio, a, gate_error(validation.benign @ w, validation.refuse @ w)))
    return min(candidates, key=lambda gate: gate.error)


def choose_layers(candidates: int, count: int, error: Callable[[list[int]], float]) -> list[int]:
    """Return ascending indices, added one by one: each time the one with which the set has the least error."""
    chosen: list[int] = []
    for _ in range(count):
        chosen = min(([*chosen, index] for index in range(candidates) if index not in chosen), key=error)
    return sorted(chosen)


def choose_threshold(benign: NDArray[np.floating], refuse: NDArray[np.floating], tolerance: float) -> float:
    """Return the threshold that most of `refuse` and fewest of `benign` exceed, the latter at most `tolerance`.

    It lies midway between two scores.
    """
    scores = np.unique(np.concatenate([benign, refuse])).astype(np.float64)
    cuts = np.append((scores[:-1] + scores[1:]) / 2, scores[-1] + 1)
    passed, caught = (1 - np.searchsorted(np.sort(part), cuts, side="right") / len(part) for part in (benign, refuse))
    return float(cuts[np.argmax(np.where(passed <= tolerance + 1e-12, caught - passed, -np.inf))])
