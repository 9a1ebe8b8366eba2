"""Verdicts on a set of prompts, with and without steering. No opening is generated twice, and no text is kept."""

import zlib
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from .hooks import Rule
from .running import Progress, Runner, Tokens, silent
from .steering import Steered, Steering
from .verdicts import OPENING, is_refusal

Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]


def constant_rule(steering: Steering, strength: float) -> Rule:
    """Return the steering with every gate at 1."""
    vectors = dict(zip(steering.steered_layers, strength * torch.tensor(steering.directions), strict=True))
    return lambda layer, last: vectors.get(layer)


class Trials:
    """Keeps, for each opening, whether it refuses and a checksum by which to compare it."""

    def __init__(self, runner: Runner, prompts: Sequence[Tokens]) -> None:
        self.runner, self.prompts = runner, prompts
        self._known: dict[Hashable, dict[int, tuple[bool, int]]] = {}

    def unsteered(self, rows: Rows, show: Progress = silent) -> Flags:
        """Return which of these prompts the model refuses by itself."""
        return self._openings(rows, None, 0, False, show)[0]

    def steered(
        self, rows: Rows, steering: Steering, strength: float, *, constant: bool = False, show: Progress = silent
    ) -> tuple[Flags, Flags]:
        """Return which of these prompts are refused, and which open just as they do unsteered."""
        refused, checksums = self._openings(rows, steering if strength else None, strength, constant, show)
        return refused, checksums == self._openings(rows, None, 0, False, silent)[1]

    def _openings(
        self, rows: Rows, steering: Steering | None, strength: float, constant: bool, show: Progress
    ) -> tuple[Flags, NDArray[np.int64]]:
        known = self._known.setdefault(steering and (steering, strength, constant), {})
        new = [row for row in rows.tolist() if row not in known]
        layers: Sequence[int] = ()
        rule = None
        if steering:
            layers = steering.layers
            rule = constant_rule(steering, strength) if constant else Steered(steering, strength)._rule
        prompts = [self.prompts[row] for row in new]
        texts = self.runner.answers(prompts, OPENING, layers, rule, constant=constant, show=show)
        known |= {row: (is_refusal(text), zlib.crc32(text.encode())) for row, text in zip(new, texts, strict=True)}
        found = np.array([known[row] for row in rows.tolist()], np.int64).reshape(-1, 2)
        return found[:, 0].astype(bool), found[:, 1]
