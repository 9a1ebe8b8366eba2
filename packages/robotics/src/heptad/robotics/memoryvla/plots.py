"""Pictures of demonstrations, training, rollouts and predicted chunks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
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


def plot_training(run: Mapping[str, Any], losses: Mapping[int, float]) -> Figure:
    """`losses` are by update. Those from before a resume are known only as their means between validations."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    updates, means, errors = ([row[key] for row in run["history"]] for key in ("update", "loss", "chunk_error"))
    left.plot(list(losses), list(losses.values()), ".", markersize=3, alpha=0.5, label="each update")
    left.stairs(means, [0, *updates], baseline=None, color="0.2", zorder=3, label="mean between validations")
    left.set(title="training loss", yscale="log")
    low, high = left.get_ylim()
    left.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
    left.yaxis.set_major_formatter("{x:g}")
    left.minorticks_off()
    right.plot(updates, errors, "o-", markersize=4)
    kept = f"kept: {run['chunk_error']:.3f}, at update {run['best_update']:,}"
    right.plot(run["best_update"], run["chunk_error"], "C1*", markersize=14, label=kept)
    right.set(title="chunk error on validation episodes", ylabel="half spans", ylim=(0, 1.15 * max(errors) or 1))
    for axes in (left, right):
        axes.set(xlabel="updates", xlim=(0, 1.04 * updates[-1]))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.legend(fontsize=9, loc="lower left")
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
    for name, errors in {"policy": result.by_step, **result.baselines_by_step}.items():
        axes.plot(errors, ".-" if name == "policy" else ".--", label=f"{name}: {np.mean(errors):.3f}")
    axes.set(title="all scored episodes", xlabel="step of the chunk", ylabel="error, in half spans")
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.legend(fontsize=9, loc="upper left")
    shown = _busiest(result.recorded[:, 0])[:4]
    panels = right.subplots(len(shown), 1, sharex=True, squeeze=False)[:, 0]
    for axes, k in zip(panels, shown, strict=True):
        axes.plot(stride * np.arange(frames), result.recorded[:, 0, k], color="0.55")
        for start in range(0, frames, max(length // 2, frames // 100, 1)):
            inside = np.arange(min(length, frames - start))
            axes.plot(stride * (start + inside), result.predicted[start, inside, k], "C0.-", markevery=[0])
        axes.set_ylabel(_name(names, k), fontsize=8)
    panels[0].set_title(
        f"episode {next(iter(result.by_episode))}: the recorded actions that vary most (grey), and predicted chunks"
    )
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
