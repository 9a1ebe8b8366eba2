"""Pictures of demonstrations, training, rollouts and predicted chunks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from heptad.shared.cli import printable

from ..demonstrations import Episode
from .offline import OfflineEvaluation
from .rollouts import Rollout

STRIP, MOST_ROWS, MOST_CURVES = 8, 400, 6


def plot_episode(episode: Episode, names: Sequence[str] | None) -> Figure:
    """Draw some frames of the first camera, above the actions that vary most."""
    figure = Figure(figsize=(13, 5.6), layout="constrained")
    above, below = np.ravel(figure.subfigures(2, squeeze=False, height_ratios=(1, 1.5)))
    _strip(above, list(next(iter(episode.images.values()))), episode.instruction)
    axes, shown = below.subplots(), _busiest(episode.actions)
    lines = axes.plot(episode.actions[:, shown])
    axes.legend(lines, [_name(names, k) for k in shown], fontsize=8)
    axes.set(xlabel="frame", ylabel="action")
    return figure


def plot_training(history: Sequence[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    titles = {"loss": "training loss", "chunk_error": "chunk error on validation episodes"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.semilogy([row["update"] for row in history], [row[key] for row in history], marker=".")
        axes.set(title=title, xlabel="update")
    return figure


def plot_rollout(rollout: Rollout) -> Figure:
    """Draw some frames, and for each bank the attention that each frame gave to each entry.

    An entry is drawn from its first frame to the next entry's, so a wide bar is many frames merged.
    """
    figure = Figure(figsize=(13, 7 if rollout.retrieved else 2.4), layout="constrained")
    outcome = {True: "success", False: "failure", None: f"reward {rollout.reward:.3g}"}[rollout.success]
    parts: Any = figure.subfigures(2, height_ratios=(1, 2.1)) if rollout.retrieved else [figure]
    _strip(parts[0], rollout.frames, f"{rollout.instruction}: {outcome}")
    if not rollout.retrieved:
        return figure
    panels = parts[1].subplots(1, len(rollout.retrieved), squeeze=False)[0]
    grid, scale = np.arange(0, rollout.steps, -(-rollout.steps // MOST_ROWS)), PowerNorm(0.5, 0, 1)
    for axes, (stream, by_frame) in zip(panels, rollout.retrieved.items(), strict=True):
        looked, shares = np.array(list(by_frame)), np.full((len(grid), len(grid)), np.nan)
        for row, frame in enumerate(looked[looked.searchsorted(grid, "right") - 1]):
            begun, attention = by_frame[frame]
            held = (grid >= begun.min(initial=frame)) & (grid < frame)
            shares[row, held] = attention[begun.searchsorted(grid[held], "right") - 1]
        ends = -0.5, rollout.steps - 0.5
        image = axes.imshow(shares, norm=scale, extent=(*ends, *ends[::-1]), aspect="auto", interpolation="none")
        axes.set(title=f"{stream} bank", xlabel="frame remembered", ylabel="present frame")
        axes.locator_params(integer=True)
    parts[1].colorbar(image, ax=panels, label="share of attention")
    return figure


def plot_chunks(result: OfflineEvaluation, names: Sequence[str] | None, stride: int) -> Figure:
    """Draw the error along a chunk, and some chunks of the first episode over what was recorded."""
    figure = Figure(figsize=(13, 6), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 2.4))[0]
    axes, (frames, length, _) = left.subplots(), result.predicted.shape
    axes.plot(result.by_step, marker=".", label="policy")
    for k, (name, error) in enumerate(result.baselines.items(), 1):
        axes.axhline(error, color=f"C{k}", linestyle="--", label=f"{name}, over all steps")
    axes.set(xlabel="step of the chunk", ylabel="error, in half spans", ylim=(0, None))
    axes.legend(fontsize=8)
    shown = _busiest(result.recorded[:, 0])[:4]
    panels = right.subplots(len(shown), 1, sharex=True, squeeze=False)[:, 0]
    for axes, k in zip(panels, shown, strict=True):
        axes.plot(stride * np.arange(frames), result.recorded[:, 0, k], color="0.55")
        for start in range(0, frames, max(length // 2, frames // 100, 1)):
            axes.plot(stride * (start + np.arange(length)), result.predicted[start, :, k], "C0.-", markevery=[0])
        axes.set_ylabel(_name(names, k), fontsize=8)
    panels[0].set_title("recorded actions (grey) and predicted chunks")
    panels[-1].set_xlabel("frame")
    return figure


def _strip(figure: Any, frames: Sequence[NDArray[np.uint8]], title: str) -> None:
    places = np.unique(np.linspace(0, len(frames) - 1, STRIP).round().astype(int))
    for axes, place in zip(figure.subplots(1, len(places), squeeze=False)[0], places, strict=True):
        axes.imshow(frames[place])
        axes.set(xticks=[], yticks=[], xlabel=f"frame {place}")
    title = printable(title)
    figure.suptitle(title if len(title) < 130 else f"{title[:90]}…{title[-30:]}", parse_math=False)


def _busiest(actions: NDArray[Any]) -> list[int]:
    return [int(k) for k in np.argsort(-actions.std(0), kind="stable")[:MOST_CURVES]]


def _name(names: Sequence[str] | None, place: int) -> str:
    return names[place][:30].replace("$", r"\$") if names else f"action {place + 1}"
