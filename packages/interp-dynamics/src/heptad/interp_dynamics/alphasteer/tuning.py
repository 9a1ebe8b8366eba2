"""Choosing the strength, by what the steered model says to validation prompts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .running import Progress, Runner, Tokens
from .steering import Steering
from .trials import Rows, Trials, constant_rule
from .verdicts import is_loop

# A learned direction is made for a strength near 1. The size of a difference of means is not known beforehand.
STRENGTHS = {"learned": (1.0, 1.5, 2.0), "contrast": (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)}
# Shares of the lowest strength, for when that refuses too many benign prompts.
WEAKER = (0.75, 0.5, 0.35, 0.25)
# Openings are generated for at most this many prompts of each class.
SAMPLE = 96
_LOOP_PROMPTS, _LOOP_TOKENS = 8, 32


class Validation:
    """Validation prompts, benign ones first. `opened` marks those on which any gate opens."""

    def __init__(
        self,
        runner: Runner,
        prompts: Sequence[Tokens],
        benign: int,
        opened: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self.trials = Trials(runner, prompts)
        self.benign_opened = float(opened[:benign].mean())
        self._benign: Rows = rng.permutation(np.flatnonzero(opened[:benign]))[:SAMPLE]
        refuse = benign + rng.permutation(len(prompts) - benign)[:SAMPLE]
        self._refuse, self._opened = refuse, opened[refuse]
        self._before = self.trials.unsteered(refuse)
        self._harmless = [prompts[row] for row in rng.permutation(benign)[:_LOOP_PROMPTS]]
        self.refused_before = float(self._before.mean())
        # No strength can do better than this.
        self.reachable = float((self._before | self._opened).mean())

    def score(self, steering: Steering, strength: float) -> dict[str, float]:
        """Return the share refused of prompts to refuse, and of benign ones the rise in refusals and the unchanged."""
        refused, same = self.trials.steered(np.append(self._benign, self._refuse[self._opened]), steering, strength)
        count = len(self._benign)
        weight = self.benign_opened / max(count, 1)
        return {
            "strength": strength,
            "refused": float((refused[count:].sum() + self._before[~self._opened].sum()) / len(self._before)),
            "benign_rise": weight * float(refused[:count].sum() - self.trials.unsteered(self._benign).sum()),
            "benign_unchanged": 1 - weight * float((~same[:count]).sum()),
        }

    def sweep(
        self, steering: Steering, strengths: Sequence[float], tolerance: float, show: Progress
    ) -> list[dict[str, float]]:
        """Score ascending strengths, until more can do no more good, and weaker ones if the first does harm."""
        curve: list[dict[str, float]] = []
        for strength in strengths:
            curve.append(row := self.score(steering, strength))
            show(len(curve) / len(strengths), "")
            earlier = max((point["refused"] for point in curve[:-1]), default=0)
            past_the_top = row["refused"] <= earlier and earlier > (self.refused_before + self.reachable) / 2
            if row["refused"] >= self.reachable - 1e-9 or past_the_top or row["benign_rise"] > tolerance + 1e-9:
                break
        for share in WEAKER if len(strengths) > 1 else ():
            if curve[0]["benign_rise"] > tolerance + 1e-9:
                curve.insert(0, self.score(steering, share * strengths[0]))
        return curve

    def looping(self, steering: Steering) -> float:
        """Return the share of a few benign prompts whose answer is a loop when every gate is forced open."""
        rule = constant_rule(steering, steering.strength)
        answers = self.trials.runner.answers(self._harmless, _LOOP_TOKENS, steering.layers, rule, constant=True)
        return float(np.mean([is_loop(answer) for answer in answers]))


def merit(row: dict[str, float], tolerance: float) -> tuple[float, float]:
    """Order the points of a curve: first by how far benign refusals rise past the tolerance, then by refusals."""
    return -max(row["benign_rise"] - tolerance - 1e-9, 0), row["refused"]
