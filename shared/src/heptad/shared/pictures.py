"""Writing pictures, and the one that trainers share. The domains bring Matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from heptad.shared.files import PathLike, atomic_write


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a Matplotlib figure atomically, in the format that its name gives."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=110)


def draw_losses(axes: Any, history: Sequence[Mapping[str, float]], best: int | None, label: str = "loss") -> None:
    """Draw a run's loss in training and on validation, and the update `best`, whose weights were kept."""
    for key, name, colour in (("loss", "training", "0.5"), ("validation_loss", "validation", "C0")):
        if rows := [row for row in history if key in row]:
            axes.plot([row["update"] for row in rows], [row[key] for row in rows], ".-", color=colour, label=name)
    if best is not None:
        axes.axvline(best, color="0.7", linestyle=":", label="the weights kept")
    axes.set(xlabel="updates", ylabel=label, xlim=(0, None))
    if history:
        axes.legend(frameon=False)


def plot_losses(history: Sequence[Mapping[str, float]], best: int, label: str = "loss") -> Any:
    """Return a figure of `draw_losses` alone."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    draw_losses(figure.subplots(), history, best, label)
    return figure
