"""Pictures of a benchmark's result."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .protocols import PROTOCOLS
from .result import TITLES, Comparison, better

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b85c95", "#c98a00", "#3a9bd0", "#6b4c9a", "#6e6e6e")


def plot_comparison(result: Comparison) -> Figure:
    """Return a panel for each protocol: a dot per subject, each decoder's mean with its 95% interval, and chance."""
    protocols = [p for p in result.protocols if any(summary.protocol == p for summary in result.summaries)]
    figure, panels = _panels(result, protocols)
    for protocol, axes in panels.items():
        for place, name in enumerate(result.decoders):
            if (summary := result.summary(name, protocol)) is None:
                _absent(result, axes, name, protocol)
                continue
            colour = COLOURS[place % len(COLOURS)]
            rows = [row for row in result.scores if (row["decoder"], row["protocol"]) == (name, protocol)]
            values = [row[result.metric] for row in rows if row[result.metric] is not None]
            heights = place + (np.linspace(-0.25, 0.25, len(values)) if len(values) > 1 else 0)
            axes.scatter(values, heights, s=16, color=colour, alpha=0.35, linewidths=0)
            if summary.low is not None:
                axes.plot([summary.low, summary.high], [place, place], color=colour, linewidth=2.2)
            axes.plot(summary.mean, place, "o", color=colour, markersize=8, markeredgecolor="white")
        chance = np.mean([summary.chance for summary in result.summaries if summary.protocol == protocol])
        axes.axvline(chance, color="0.35", linestyle="--", linewidth=1)
        axes.set_xlabel(TITLES[result.metric] if protocol != 6 else f"worsening of {TITLES[result.metric]}")
    if limits := [axes.get_xlim() for protocol, axes in panels.items() if protocol != 6]:
        for axes in (axes for protocol, axes in panels.items() if protocol != 6):
            axes.set_xlim(np.min(limits), np.max(limits))
    name = f"{result.data['name']}: " if result.data["name"] else ""
    title = f"{name}a dot per subject, the mean with its 95% interval, and chance (dashed)"
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure


def plot_differences(result: Comparison) -> Figure:
    """Return how far each decoder is behind the best under each protocol. A filled mark is a finding."""
    figure, panels = _panels(result, sorted({test.protocol for test in result.differences}))
    for protocol, axes in panels.items():
        sign, summaries = better(result.metric, protocol), [s for s in result.summaries if s.protocol == protocol]
        best = max(summaries, key=lambda summary: sign * summary.mean).decoder
        tests = {frozenset([t.first, t.second]): t for t in result.differences if t.protocol == protocol}
        for place, name in enumerate(result.decoders):
            colour = COLOURS[place % len(COLOURS)]
            if name == best:
                axes.annotate("best", (0, place), (5, 0), textcoords="offset points", va="center", color=colour)
            elif test := tests.get(frozenset([best, name])):
                towards, face = sign if test.first == best else -sign, colour if test.significant else "white"
                axes.plot([towards * test.low, towards * test.high], [place, place], color=colour, linewidth=2.2)
                axes.plot(towards * test.mean, place, "o", color=colour, markerfacecolor=face, markersize=8)
            else:
                _absent(result, axes, name, protocol)
        axes.axvline(0, color="0.35", linestyle="--", linewidth=1)
        axes.set_xlabel(f"{TITLES[result.metric]} behind the best")
    figure.suptitle(
        "Paired differences with 95% intervals. A filled mark survives both tests and the correction.", fontsize=10
    )
    return figure


def _panels(result: Comparison, protocols: Sequence[int]) -> tuple[Figure, dict[int, Any]]:
    columns = 2 if len(protocols) == 4 else min(3, len(protocols))
    rows = -(-len(protocols) // columns)
    # Long names differ at their ends, as a path or a last option does.
    short = [name if len(name) <= 78 else f"{name[:30]}…{name[-47:]}" for name in result.decoders]
    labels = [textwrap.fill(name.replace(":", ": "), 26).replace(": ", ":") for name in short]
    height = 1.0 + len(labels) * (0.22 + 0.14 * max(label.count("\n") + 1 for label in labels))
    figure = Figure(figsize=(max(8.0, 1.6 + 3.1 * columns), 0.4 + rows * height), layout="constrained")
    panels = {protocol: figure.add_subplot(rows, columns, 1 + place) for place, protocol in enumerate(protocols)}
    for place, (protocol, axes) in enumerate(panels.items()):
        axes.set_title(f"{protocol}  {PROTOCOLS[protocol][0]}", loc="left", fontsize=11, fontweight="bold")
        axes.set_yticks(range(len(labels)), labels if place % columns == 0 else [""] * len(labels), parse_math=False)
        axes.set_ylim(len(labels) - 0.45, -0.55)
        axes.locator_params(axis="x", nbins=5)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure, panels


def _absent(result: Comparison, axes: Any, name: str, protocol: int) -> None:
    text = "not applicable" if protocol in result.not_applicable.get(name, {}) else "no score"
    place, box = result.decoders.index(name), {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.text(0.5, place, text, transform=axes.get_yaxis_transform(), ha="center", va="center", color="0.55", bbox=box)
