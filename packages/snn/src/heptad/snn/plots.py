"""Pictures of a model at work: rasters, gates, learning curves, confusion and robustness."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from heptad.shared.cli import printable
from heptad.shared.pictures import draw_losses

from .classifier import Classifier
from .data import Samples
from .dgn.neuron import DGN
from .evaluation import Evaluation
from .model import Model
from .robustness import ATTACKS, Condition
from .scoring import device_of

MOST_ROWS = 256
MOST_NAMED_CLASSES = 40


def plot_model(model: Classifier, samples: Samples, index: int = 0, evaluation: Evaluation | None = None) -> Figure:
    """Draw one sample's input, the spikes of up to three layers, a DGN's gates and potentials, and the class scores.

    Beside them stand the learning curves and, if given, an evaluation's confusion matrix.
    """
    x = torch.from_numpy(samples.batch([index])).to(device_of(model.network))
    model.network.eval()
    with torch.no_grad():
        scores = model.network(x, None)[0].cpu().numpy()
        rasters = _rasters(model, x) if isinstance(model, Model) else []
    history = model.history if isinstance(model, Model) else []
    count = 2 + len(rasters) + 2 * bool(history) + (evaluation is not None)
    columns = 4 if count in (4, 7, 8) else min(count, 3)
    figure = Figure(figsize=(4.2 * columns, 3.1 * -(-count // columns)), layout="constrained")
    panels = (figure.add_subplot(-(-count // columns), columns, i + 1) for i in range(count))
    names = samples.classes or model.classes
    figure.suptitle(f"{_shown(samples.names[index], 70)}: called {_shown(names[scores.argmax()])}", parse_math=False)
    dt = None if samples.encoding.still else samples.encoding.dt
    if samples.encoding.still and x.dim() == 5 and x.shape[2] in (1, 3):
        _image(next(panels), x[0, 0], samples)
    else:
        _raster(next(panels), "Input", x, "Greys", dt)
    for title, values, colours in rasters:
        _raster(next(panels), title, values, colours, dt)
    axes = next(panels)
    axes.bar(range(len(scores)), scores, color=np.where(scores == scores.max(), "C1", "C0"))
    axes.set_title("Class scores")
    _name_classes(axes.set_xticks, names, rotation=90 * (max(map(len, names)) > 2))
    if history:
        _curves(next(panels), next(panels), history)
    if evaluation is not None:
        _confusion(next(panels), evaluation)
    return figure


def plot_robustness(conditions: Sequence[Condition]) -> Figure:
    """Draw accuracy against the rate of each kind of noise, and against the size of the attacks."""
    groups = [
        (("added",), "added", "chance of a spike in a bin"),
        (("dropped",), "dropped", "chance of dropping a spike"),
        (("mixed",), "added", "chance of a spike in a bin, with spikes dropped too"),
        (ATTACKS, "epsilon", "ε"),
    ]
    kinds = {condition.kind for condition in conditions}
    groups = [group for group in groups if group[0][0] in kinds] or groups[:1]
    figure = Figure(figsize=(4 * len(groups), 3.4), layout="constrained")
    for axes, (shown, key, label) in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        for kind in shown:
            points = sorted((getattr(c, key), 100 * c.accuracy) for c in conditions if c.kind in ("clean", kind))
            axes.plot(*zip(*points, strict=True), marker="o", label=kind)
        axes.set(xlabel=label, ylabel="accuracy, %", ylim=(0, 102))
        axes.legend()
    return figure


def _curves(losses: Any, accuracy: Any, history: list[dict[str, float]]) -> None:
    updates = [row["update"] for row in history]
    draw_losses(losses, history, None)
    losses.set_title("Loss")
    accuracy.plot(updates, [row["accuracy"] for row in history], ".-")
    accuracy.set(title="Validation accuracy", xlabel="updates", xlim=(0, None))


def _rasters(model: Model, x: Tensor) -> list[tuple[str, Tensor, str]]:
    network = model.network
    spikes = network.counts(x)
    chosen = sorted({0, len(spikes) // 2, len(spikes) - 1})
    rasters = [(f"Layer {i + 1}: {spikes[i].mean():.3f} spikes a step", spikes[i], "Greys") for i in chosen]
    first = network.fires()[0]
    if isinstance(first.neuron, DGN) and first is network.stages[0]:
        record = first.neuron.record(x.expand(len(spikes[0]), *x.shape[1:]))
        rasters += [
            ("Layer 1: gates ρ", record.gates, "viridis"),
            ("Layer 1: potentials V", record.potentials, "RdBu_r"),
        ]
    return rasters


def _raster(axes: Any, title: str, values: Tensor, colours: str, dt: float | None) -> None:
    if values.dim() == 5 and len(values) == 1:
        _mosaic(axes, title, values[0, 0].float().cpu(), colours)
        return
    rows = values.flatten(1).T.float().cpu().numpy()
    every = -(-len(rows) // MOST_ROWS)
    limit = float(np.quantile(np.abs(rows), 0.98)) or 1.0
    low, high = {"viridis": (0, 1), "RdBu_r": (-limit, limit)}.get(colours, (min(rows.min(), 0), max(limit, 1)))
    extent = (0, rows.shape[1] * (dt or 1), 0, len(rows))
    options = {"aspect": "auto", "origin": "lower", "interpolation": "nearest", "vmin": low, "vmax": high}
    image = axes.imshow(rows[::every], colours, extent=extent, **options)
    axes.set(title=title, xlabel="seconds" if dt else "step", ylabel="unit" + f", one in {every}" * (every > 1))
    if colours != "Greys":
        axes.figure.colorbar(image)


def _mosaic(axes: Any, title: str, maps: Tensor, colours: str) -> None:
    """A single step has no course in time, so its first channels are shown side by side."""
    across = min(5, math.ceil(math.sqrt(len(maps))))
    shown = maps[: across * across]
    tiles = torch.nn.functional.pad(shown, (0, 1, 0, 1, 0, -len(shown) % across), value=math.nan)
    picture = torch.cat([torch.cat(list(row), 1) for row in torch.split(tiles, across)])
    axes.imshow(picture.numpy(), colours, interpolation="nearest")
    axes.set(title=title, xlabel=f"{len(shown)} of {len(maps)} channels", xticks=[], yticks=[], facecolor="lightblue")


def _image(axes: Any, x: Tensor, samples: Samples) -> None:
    pixels = x.movedim(0, -1).cpu().numpy() * (samples.encoding.std or 1) + (samples.encoding.mean or 0)
    axes.imshow(pixels.clip(0, 1), "gray")
    axes.set(title="Input", xticks=[], yticks=[])


def _confusion(axes: Any, evaluation: Evaluation) -> None:
    axes.figure.colorbar(axes.imshow(evaluation.confusion, "Blues"))
    axes.set(title=f"{evaluation.accuracy:.1%} of {evaluation.samples:,}", xlabel="called", ylabel="true class")
    _name_classes(axes.set_xticks, evaluation.classes, rotation=90 * (max(map(len, evaluation.classes)) > 2))
    _name_classes(axes.set_yticks, evaluation.classes, rotation=0)


def _name_classes(set_ticks: Any, names: Sequence[str], *, rotation: int) -> None:
    if len(names) <= MOST_NAMED_CLASSES:
        set_ticks(range(len(names)), [_shown(name, 12) for name in names], parse_math=False, rotation=rotation)


def _shown(text: str, most: int = 30) -> str:
    return printable(text if len(text) <= most else f"…{text[1 - most :]}")
