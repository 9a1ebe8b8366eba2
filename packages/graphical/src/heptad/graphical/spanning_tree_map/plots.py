"""Pictures of results. Each function returns a Matplotlib figure, and opens no window."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from .kernels.graph import Floats, Ints
from .solver import Solution

if TYPE_CHECKING:
    from .pci.planner import PciPlan

ENERGY, BOUND, BEFORE = "#c8452d", "#2a6f97", "#9a9a9a"


def plot_trace(solution: Solution, title: str = "") -> Figure:
    """Draw the energy and the lower bound against time."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    _draw_trace(figure.subplots(), solution, title)
    return figure


def plot_disparity(
    left: Floats, solution: Solution, labels: int, *, truth: Ints | None = None, title: str = ""
) -> Figure:
    """Draw the left picture, the true disparity if it is known, the one found, and the trace."""
    maps = {"Disparity found (pixels)": solution.assignment}
    if truth is not None:
        maps = {"True disparity": truth} | maps
    figure = Figure(figsize=(11, 7.4) if truth is not None else (15, 3.9), layout="constrained")
    picture, *panels, trace = figure.subplots(*((2, 2) if truth is not None else (1, 3))).ravel()
    picture.imshow(np.clip(left.squeeze(2) if left.shape[2] == 1 else left, 0, 255) / 255, cmap="gray")
    picture.set_title(title or "Left picture", parse_math=False)
    for axes, (name, disparity) in zip(panels, maps.items(), strict=True):
        image = axes.imshow(disparity, cmap="viridis", vmin=0, vmax=max(labels - 1, 1), interpolation="nearest")
        axes.set_title(name)
        figure.colorbar(image, ax=axes, shrink=0.8)
    for axes in (picture, *panels):
        axes.set_axis_off()
    _draw_trace(trace, solution, "")
    return figure


def plot_plan(before: "PciPlan", after: "PciPlan") -> Figure:
    """Draw what a plan changes: the totals, and how the collisions spread over the cells."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    totals, spread = figure.subplots(1, 2)
    n = len(after.pcis)
    per_cell = [np.bincount(plan.colliding.ravel(), minlength=n) for plan in (before, after)]
    size = max(int(counts.max()) for counts in per_cell) + 1
    for shift, name, plan, counts, colour in zip(
        (-0.2, 0.2), ("Present", "Planned"), (before, after), per_cell, (BEFORE, BOUND), strict=True
    ):
        totals.bar_label(totals.bar(np.arange(2) + shift, [len(plan.conflicts), plan.collisions], 0.4, color=colour))
        spread.bar(np.arange(size) + shift, np.bincount(counts, minlength=size), 0.4, color=colour, label=name)
    totals.set_xticks([0, 1], ["Hard conflicts", f"Collisions modulo {after.mod}"])
    totals.set(ylabel="Pairs of cells", title=f"{after.changes:,} of {n:,} cells change")
    spread.set(xlabel="Collisions of a cell", ylabel="Cells")
    spread.locator_params(integer=True)
    spread.legend()
    return figure


def _draw_trace(axes: Any, solution: Solution, title: str) -> None:
    seconds, energy, bound = solution.trace.T
    axes.step(seconds, np.where(np.isfinite(energy), energy, np.nan), ".-", where="post", color=ENERGY, label="Energy")
    axes.step(seconds, bound, "-", where="post", color=BOUND, label="Lower bound")
    if seconds[-1] > 200 * seconds[0] > 0:
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    # The first labelling and bound can be so far off that they would flatten the rest.
    later = slice(min(2, len(seconds) - 1), None)
    high, low = energy[later][np.isfinite(energy[later])].max(), bound[bound > bound[0]].min(initial=bound[-1])
    margin = 0.15 * (high - low) or 0.05 * abs(high) or 1.0
    axes.set(xlabel="Seconds", ylabel="Energy", ylim=(low - margin, high + margin))
    verdict = "optimal" if solution.optimal else f"at most {solution.gap:.4g} above the optimum"
    axes.set_title(f"{title}\nEnergy {solution.energy:.8g}, {verdict}".strip(), parse_math=False)
    axes.legend()
