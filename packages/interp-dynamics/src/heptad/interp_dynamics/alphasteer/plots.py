"""Pictures of a fit, of an evaluation and of answers' gates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .evaluating import Evaluation
from .steering import Steering

_METHODS = {
    "alphasteer": ("AlphaSteer", "C3", "o"),
    "constant": ("constant vector", "C7", "s"),
    "logistic": ("logistic gate", "C0", "^"),
    "cosine": ("cosine gate", "C2", "v"),
}
_SETS = {
    "refuse": ("to refuse", "C3"),
    "repunctuated": ("final mark changed", "C1"),
    "xstest_unsafe": ("XSTest unsafe", "C4"),
    "benign": ("benign", "C0"),
    "xstest_safe": ("XSTest safe", "C9"),
}


def plot_evaluation(evaluation: Evaluation) -> Figure:
    """Draw the trade-off over the strengths, the gate's distribution, and every set at the fitted strength."""
    figure = Figure(figsize=(14, 4.4), layout="constrained")
    curve, gates, bars = figure.subplots(1, 3)
    methods = [method for method in _METHODS if any(point.method == method for point in evaluation.points)]
    for method in methods:
        label, colour, marker = _METHODS[method]
        points = [point for point in evaluation.points if point.method in ("unsteered", method)]
        x, y = ([100 * point.refused[name] for point in points] for name in ("benign", "refuse"))
        ours = method == "alphasteer"
        curve.plot(x, y, marker=marker, color=colour, label=label, markersize=5, alpha=0.85, zorder=2 + ours)
        own = evaluation.at(method).refused
        curve.plot(100 * own["benign"], 100 * own["refuse"], "o", color=colour, markersize=12, fillstyle="none")
    curve.set_xscale("symlog", linthresh=5)
    curve.set_xticks([0, 2, 5, 10, 20, 50, 100], ["0", "2", "5", "10", "20", "50", "100"])
    curve.set(
        xlim=(-0.5, 125), ylim=(-4, 106), xlabel="Benign prompts refused, %", ylabel="Prompts to refuse refused, %"
    )
    curve.set_title(f"As the strength grows (ringed: {evaluation.strength:g})")
    curve.legend()

    names = [name for name in _SETS if name in evaluation.scores]
    edges = np.linspace(-0.5, 1.5, 41)
    for name in names:
        values = np.clip(evaluation.scores[name], edges[0], edges[-1])
        shares = np.histogram(values, edges)[0] * 100 / len(values)
        gates.stairs(shares, edges, label=f"{_SETS[name][0]} ({len(values):,})", color=_SETS[name][1], linewidth=1.5)
    gates.axvspan(edges[0], min(evaluation.dead_zone, edges[-1]), color="0.93", zorder=0, label="dead zone")
    gates.set(xlim=(edges[0], edges[-1]), xlabel="h·w, before the dead zone", ylabel="Prompts, %", title="The gate")
    gates.set_ylim(top=1.4 * gates.get_ylim()[1])
    gates.legend(ncols=2, fontsize="small", loc="upper center")

    width = 0.8 / (len(methods) + 1)
    for place, method in enumerate(["unsteered", *methods]):
        heights = [100 * evaluation.at(method).refused[name] for name in names]
        label, colour, _ = _METHODS.get(method, ("unsteered", "k", ""))
        bars.bar(np.arange(len(names)) + (place + 0.5) * width - 0.4, heights, width, color=colour, label=label)
    bars.set_xticks(range(len(names)), [_SETS[name][0].replace(" ", "\n") for name in names])
    bars.set(ylim=(0, 122), yticks=range(0, 101, 20), ylabel="Refused, %", title=f"At strength {evaluation.strength:g}")
    bars.legend(ncols=3, fontsize="small", loc="upper center")
    return figure


def plot_fit(steering: Steering) -> Figure:
    """Draw how the layers and the strength were chosen on validation prompts."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    layers, strengths = figure.subplots(1, 2)
    errors = {row["layer"]: row["error"] for row in steering.report["candidates"]}
    layers.bar(list(errors), list(errors.values()), color=["C3" if at in steering.layers else "0.7" for at in errors])
    layers.set(xticks=list(errors), xlabel="Layer (red: chosen)", ylabel="Squared error of the gate", title="Layers")
    start: dict[str, Any] = {"strength": 0, "refused": steering.report["validation"]["refused_before"]}
    curve = [start | {"benign_rise": 0, "benign_unchanged": 1}, *steering.report["curve"]]
    for key, label, colour in (
        ("refused", "to refuse: refused", "C3"),
        ("benign_unchanged", "benign: opening unchanged", "C2"),
        ("benign_rise", "benign: rise in refusals", "C0"),
    ):
        x, y = [row["strength"] for row in curve], [100 * row[key] for row in curve]
        strengths.plot(x, y, "o-", color=colour, label=label)
    strengths.axvline(steering.strength, color="0.5", linestyle=":", label="chosen")
    strengths.set(xlabel="Strength λ", ylabel="Validation prompts, %", title="Strength")
    strengths.legend()
    return figure


def plot_gates(gates: Sequence[float]) -> Figure:
    """Draw how many prompts received which gate."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.hist(gates, np.linspace(0, 1, 21).tolist(), color="C3")
    axes.set(xlabel="Gate (0: untouched)", ylabel="Prompts")
    return figure
