"""Pictures of results. Each function returns a Matplotlib figure, and opens no window."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure, FigureBase

from .solution import Solution

if TYPE_CHECKING:
    from .fitting import Fit

DATA, MODEL = "#2a6f97", "#c8452d"


def plot_solution(solution: Solution) -> Figure:
    """Draw each unknown: over space and time on a line, and otherwise in the plane of the first two coordinates."""
    figure = Figure(figsize=(11 if solution.time else 6.5, 0.5 + 3.6 * len(solution.unknowns)), layout="constrained")
    draw_solution(figure, solution)
    return figure


def plot_fit(result: "Fit") -> Figure:
    """Draw the fitted solution, and how the measurements scatter about it."""
    rows = len(result.solution.unknowns)
    figure = Figure(figsize=(11, 4.1 + 3.6 * rows), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[rows, 1])[:, 0]
    draw_solution(above, result.solution)
    against, spread = below.subplots(1, 2)
    shown = np.random.default_rng(0).permutation(len(result.measured))[:5000]
    against.plot(result.predicted[shown], result.measured[shown], ".", color=DATA, markersize=3)
    against.axline((result.predicted.mean(),) * 2, slope=1, color=MODEL, linewidth=1)
    against.set(xlabel="Fitted", ylabel="Measured")
    spread.hist(result.measured - result.predicted, bins=40, color=DATA)
    spread.set(xlabel="Measured − fitted", ylabel="Measurements")
    estimates = (
        f"{name} = {result.parameters[name]:.5g} ({low:.5g} to {high:.5g})"
        for name, (low, high) in result.intervals.items()
    )
    below.suptitle(", ".join(estimates), wrap=True)
    return figure


def draw_solution(figure: FigureBase, solution: Solution) -> None:
    names = solution.coordinates
    line = len(names) == 1
    grid = solution.to_xarray(
        801 if line else [201, 201, 3][: len(names) if len(names) <= 3 else 2], 401 if line else 3
    )
    if len(names) == 3:
        grid = grid.isel({names[2]: 1})
    panels = 1 if solution.time is None else 2 if line else 3
    for name, row in zip(
        solution.unknowns, figure.subplots(len(solution.unknowns), panels, squeeze=False), strict=True
    ):
        field, label = (abs(grid[name]), f"|{name}|") if np.iscomplexobj(grid[name]) else (grid[name], name)
        if line:
            _draw_line(figure, row, field, label)
        else:
            _draw_plane(figure, row, field, label)
    cut = f", through the centre along {names[0]} and {names[1]}" if len(names) > 2 else ""
    title = f"{solution.title[:90]}\nEstimated error {solution.error_estimate:.1e}{cut}"
    figure.suptitle(title.replace("$", r"\$"))


def _colours(field: Any) -> dict[str, Any]:
    known = field.values[np.isfinite(field.values)]
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    if low < -0.05 * high and high > -0.05 * low:
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high), "origin": "lower"}
    return {"cmap": "viridis", "vmin": low, "vmax": high, "origin": "lower"}


def _draw_line(figure: FigureBase, row: Any, field: Any, label: str) -> None:
    x = field[field.dims[-1]]
    row[-1].set(xlabel=x.name, ylabel=label)
    row[-1].locator_params(axis="x", nbins=6)
    if field.ndim == 1:
        row[0].plot(x, field, color=DATA)
        return
    t = field["t"].values
    image = row[0].imshow(field.T, extent=(t[0], t[-1], float(x[0]), float(x[-1])), aspect="auto", **_colours(field))
    row[0].set(xlabel="t", ylabel=x.name)
    figure.colorbar(image, ax=row[0], label=label)
    for share in np.linspace(0, 1, 5):
        k = round(share * (len(t) - 1))
        row[1].plot(x, field[k], color=colormaps["plasma"](0.85 * share), label=f"t = {t[k]:.4g}")
    row[1].legend(fontsize="small")


def _draw_plane(figure: FigureBase, row: Any, field: Any, label: str) -> None:
    x, y = (field[name].values for name in field.dims[-2:])
    aspect = "equal" if 0.2 < np.ptp(x) / np.ptp(y) < 5 else "auto"
    for k, axes in enumerate(row):
        frame = field[k] if field.ndim == 3 else field
        image = axes.imshow(frame.T, extent=(x[0], x[-1], y[0], y[-1]), aspect=aspect, **_colours(field))
        axes.set(
            xlabel=field.dims[-2],
            ylabel=field.dims[-1],
            title=f"t = {float(frame['t']):.4g}" if field.ndim == 3 else "",
        )
    figure.colorbar(image, ax=list(row), label=label, shrink=0.85)
