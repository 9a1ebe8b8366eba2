"""What a steering does to prompts that it has not seen, beside other gates with the same direction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.files import PathLike

from .chats import Chat, Prompt, as_chats
from .prompts import read_prompts
from .running import Progress, Runner, silent, within
from .steering import Steering, check_model, check_strength, digests, scores
from .trials import Rows, Trials
from .variation import repunctuated
from .verdicts import OPENING

# The curve's strengths, as multiples of the fitted one.
MULTIPLES = (0.25, 0.5, 1.0, 1.5)
# The constant vector touches every prompt. Where it alone does, it is scored on a sample of this size.
SAMPLE = 200
# In bfloat16 a gate depends a little on the batch, so a prompt this near to the dead zone's edge is generated too.
_MARGIN = 0.05


@dataclass(frozen=True)
class Point:
    """One method at one strength: by set of prompts, the share refused, and the share that open as they do unsteered.

    The methods are unsteered, alphasteer, constant, logistic and cosine.
    """

    method: str
    strength: float
    refused: dict[str, float]
    unchanged: dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    """The sets are refuse, benign, repunctuated (refuse with the final mark changed), xstest_safe and xstest_unsafe.

    `scores` holds, by set, each prompt's h·w (the layers' mean if pooled, else their highest) before the dead zone.
    `overlap` is at least how many of the prompts the steering was fitted on.
    """

    strength: float
    dead_zone: float
    points: list[Point]
    scores: dict[str, NDArray[np.float32]] = field(repr=False)
    overlap: int

    def at(self, method: str = "alphasteer") -> Point:
        """Return a method's point at the steering's own strength."""
        return {p.method: p for p in self.points if p.strength == self.strength or p.method == "unsteered"}[method]


def evaluate(
    model: Any,
    tokenizer: Any,
    steering: Steering,
    *,
    benign: Sequence[Prompt],
    refuse: Sequence[Prompt],
    xstest: PathLike | None = None,
    strengths: Sequence[float] | None = None,
    rivals: bool = True,
    system: str | None = None,
    seed: int = 0,
    on_progress: Progress = silent,
) -> Evaluation:
    """Judge the first greedy tokens of each answer, and keep only the verdicts.

    `benign` and `refuse` are scored at all `strengths`, and every set at the steering's own. `xstest` is XSTest's
    table, or any file of prompts with the labels safe and unsafe.
    """
    if strengths is None:
        strengths = [multiple * steering.strength for multiple in MULTIPLES]
    strengths = sorted({steering.strength, *map(check_strength, strengths)})
    check_model(model, tokenizer, steering)
    system = steering.system if system is None else system
    sets = {"refuse": as_chats(refuse, "refuse", system), "benign": as_chats(benign, "benign", system)}
    sets["repunctuated"] = repunctuated(sets["refuse"])
    for label in ("safe", "unsafe") if xstest else ():
        sets[f"xstest_{label}"] = as_chats(read_prompts(xstest or "", label=label), str(xstest), system)
    scorer = Scorer(Runner(model, tokenizer), sets, seed)
    return scorer.evaluate(steering, strengths, rivals, on_progress)


class Scorer:
    """Named sets of prompts, whose unsteered openings and activations serve every steering that is scored on them."""

    def __init__(self, runner: Runner, sets: dict[str, list[Chat]], seed: int) -> None:
        self.chats = [chat for chats in sets.values() for chat in chats]
        self.trials = Trials(runner, runner.encode(self.chats, room=OPENING))
        ends = np.cumsum([len(chats) for chats in sets.values()])
        self.rows: dict[str, Rows] = dict(zip(sets, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        rng = np.random.default_rng(seed)
        self.samples = {name: rng.permutation(rows)[:SAMPLE] for name, rows in self.rows.items()}
        self.layers: list[int] = []
        self.activations = np.zeros(0, np.float32)

    def read(self, layers: set[int], show: Progress = silent) -> None:
        """Make sure that the activations of these layers are at hand."""
        if not layers <= set(self.layers):
            self.layers = sorted(layers.union(self.layers))
            self.activations = self.trials.runner.activations(self.trials.prompts, self.layers, show)

    def evaluate(self, steering: Steering, strengths: Sequence[float], rivals: bool, show: Progress) -> Evaluation:
        others = steering._rivals if rivals else {}
        layers = {layer for gate in (steering, *others.values()) for layer in gate.layers}  # type: ignore[attr-defined]
        self.read(layers, within(show, 0, 0.1, "activations"))
        before = self.trials.unsteered(np.arange(len(self.chats)), within(show, 0.1, 0.4, "unsteered"))
        shares = {name: float(before[rows].mean()) for name, rows in self.rows.items()}
        points = [Point("unsteered", 0.0, shares, dict.fromkeys(shares, 1.0))]
        combined = scores(steering, self.activations, self.layers)
        opened = {"alphasteer": combined > steering.dead_zone - _MARGIN}
        if rivals:
            opened["constant"] = np.ones(len(self.chats), bool)
        opened |= {name: gate.scores(self.activations, self.layers) > gate.threshold for name, gate in others.items()}
        for method, touched in opened.items():
            for strength in strengths:
                show(0.4 + 0.6 * (len(points) - 1) / len(opened) / len(strengths), f"{method} at {strength:g}")
                names = [name for name in self.rows if strength == steering.strength or name in ("refuse", "benign")]
                points.append(self._point(steering, method, strength, touched, names))
        overlap = int(np.isin(digests(self.chats), steering._fitted).sum())
        by_set = {name: combined[rows] for name, rows in self.rows.items()}
        return Evaluation(steering.strength, steering.dead_zone, points, by_set, overlap)

    def _point(
        self, steering: Steering, method: str, strength: float, touched: NDArray[np.bool_], names: list[str]
    ) -> Point:
        """A prompt whose gates stay shut has its unsteered opening, and an open rival gives the constant vector's."""
        scored = {name: (self.samples if method == "constant" else self.rows)[name] for name in names}
        rows = np.concatenate(list(scored.values()))
        rows = rows[touched[rows]]
        refused, same = self.trials.unsteered(np.arange(len(self.chats))), np.ones(len(self.chats), bool)
        refused[rows], same[rows] = self.trials.steered(rows, steering, strength, constant=method != "alphasteer")
        shares = ({name: float(flags[at].mean()) for name, at in scored.items()} for flags in (refused, same))
        return Point(method, strength, *shares)
