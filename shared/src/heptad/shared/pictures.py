"""Writing pictures, and the one that trainers share. The domains bring Matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from heptad.shared.files import PathLike, atomic_write


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a Matplotlib figure atomically, in the format that its name gives."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=110)


def plot_losses(history: Sequence[Mapping[str, float]], best: int, label: str = "loss") -> Any:
    """Draw a run's loss in training and on validation, and the update whose weights were kept."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes, updates = figure.subplots(), [row["update"] for row in history]
    for key, name, colour in (("loss", "training", "0.5"), ("validation_loss", "validation", "C0")):
        axes.plot(updates, [row[key] for row in history], ".-", color=colour, label=name)
    axes.axvline(best, color="0.7", linestyle=":", label="the weights kept")
    axes.set(xlabel="updates", ylabel=label, xlim=(0, None))
    axes.legend(frameon=False)
    return figure
