"""Figures of the depth statistics, of ablations and of receptive fields."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from .depth import depth_statistics
from .measuring import Array, Contributions
from .switching import Control

if TYPE_CHECKING:
    from .retina import ReceptiveFields


def plot_depth(result: Contributions) -> Figure:
    """Draw sparsity, dimensions, the correlation of the signs and the completeness error over the layers."""
    figure = Figure((13, 3.6), layout="constrained")
    _depth(figure.subplots(1, 4), result)
    return figure


def _depth(panels: Sequence[Any], result: Contributions) -> None:
    rows = list(depth_statistics(result).values())
    titles = {
        "sparsity": "Sparsity (Hoyer, median)",
        "components": "Components for 95% of variance",
        "sign_correlation": "Correlation of the two signs",
        "completeness_error": "Completeness error (median)",
    }
    ticks = range(0, len(rows), -(-len(rows) // 16))
    prefix = result.layers[0].rpartition(".")[0] + "."
    shared = all(layer.startswith(prefix) for layer in result.layers)
    names = [(layer.removeprefix(prefix) if shared else layer)[-18:] for layer in result.layers]
    for axes, (key, title) in zip(panels, titles.items(), strict=False):
        for column, label in ((key, "contributions"), (f"activation_{key}", "activations")):
            if column in rows[0]:
                axes.plot(np.array([row[column] for row in rows], float), "o-", label=label)
        axes.set_title(title, fontsize=10)
        axes.set_xticks(ticks, [names[i] for i in ticks], rotation=60, ha="right", fontsize=8, parse_math=False)
        if key != "sign_correlation":
            axes.set_ylim(bottom=0)
    panels[0].legend(frameon=False)


def plot_control(result: Control) -> Figure:
    """Draw the accuracy on the class and on the others, relative to the intact model."""
    figure = Figure((9, 3.8), layout="constrained")
    _control(figure.subplots(1, 2, sharey=True), result)
    return figure


def _control(panels: Sequence[Any], result: Control) -> None:
    rows = sorted(result.summary(), key=lambda row: row["percent"])
    for axes, key, title in zip(panels, ("class", "others"), ("The class", "Other classes"), strict=True):
        for name in dict.fromkeys(row["chosen_by"] for row in rows):
            points = np.array([(row["percent"], row[key]) for row in rows if row["chosen_by"] == name], float)
            axes.plot(*points.T, "o-", label=name, clip_on=False)
        axes.set_title(f"{title}: relative accuracy", fontsize=10)
        axes.set_xlabel(f"% of {result.layer} {'preserved' if result.preserve else 'zeroed'}", parse_math=False)
        axes.set_ylim(0, max(1.05, *(row[side] or 0 for row in rows for side in ("class", "others"))))
    panels[1].legend(frameon=False, title="Channels chosen by")


def plot_receptive_fields(result: "ReceptiveFields") -> Figure:
    """Draw, for up to four cells, the mean receptive field and those of five modes, as unlike each other as can be."""
    flat = result.fields.reshape(len(result.fields), -1)
    chosen, distances = [], np.linalg.norm(flat - result.mean.ravel(), axis=1)
    for _ in range(min(5, len(flat))):
        chosen.append(farthest := int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(flat - flat[farthest], axis=1))
    fields = np.concatenate([result.mean[None], result.fields[chosen]])[:, :4]
    figure = Figure((13, 0.8 + 2 * fields.shape[1]), layout="constrained")
    grid = figure.subplots(fields.shape[1], len(fields), squeeze=False, sharex=True, sharey="row")
    titles = ["All clips", *(f"Mode {result.mode[i]} ({result.clips[i]} clips)" for i in chosen)]
    for (cell, column), axes in np.ndenumerate(grid):
        field = fields[column, cell].reshape(-1, fields.shape[-1])
        if len(field) <= 6:
            axes.plot(field.T)
        else:
            limit = abs(fields[:, cell]).max()
            axes.imshow(field, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        grid[0, column].set_title(titles[column], fontsize=10)
        grid[cell, 0].set_ylabel(f"Cell {cell}: ∂rate/∂stimulus")
        grid[-1, column].set_xlabel("Position in the clip")
    return figure


def plot_demo(result: Contributions, effects: Control, pictures: Sequence[tuple[str, Array, Array]]) -> Figure:
    """Draw the depth statistics, an ablation, and each class's image above what its mode sees."""
    figure = Figure((14, 7), layout="constrained")
    grid = figure.add_gridspec(2, 1)
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = upper.subplots(1, 5)
    _depth(panels[:3], result)
    _control(panels[3:], effects)
    lower.suptitle("Each class's best mode: an image that it fires for, and where its top three channels look")
    for column, (title, *pair) in zip(lower.subplots(2, len(pictures), squeeze=False).T, pictures, strict=True):
        column[0].set_title(title, fontsize=9, parse_math=False)
        for axes, picture in zip(column, pair, strict=True):
            axes.imshow(picture)
            axes.set_axis_off()
    return figure
