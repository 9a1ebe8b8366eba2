"""Pictures of training runs, predictions and embeddings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .trials import is_measurement
from .wording import as_text, plot_label

if TYPE_CHECKING:
    from .embedding import Embeddings
    from .predicting import Predictions
    from .training import Trained

_MOST_LABELS = 10


def plot_trained(trained: "Trained") -> Figure:
    """Draw a network's learning curve, and the validation trials' outputs against their labels."""
    history = getattr(trained.decoder, "training_", {}).get("history")
    figure, axes = _panels(2 if history else 1)
    if history:
        _curves(axes[0], history, {"loss": "training loss", "validation_loss": "validation loss"})
    classes = trained.decoder.classes_ if trained.decoder.task == "classification" else None
    _agreement(axes[-1], trained.labels, trained.outputs, classes, "Validation trials")
    return figure


def plot_pretraining(history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw the training loss, and each figure of the validation."""
    names = [name for name in history[0] if name not in ("update", "epoch", "seconds", "score")]
    figure, axes = _panels(len(names), width=3.6)
    for axis, name in zip(axes, names, strict=True):
        held_out = f"held-out {name.removeprefix('validation_').replace('_', ' ')}"
        _curves(axis, history, {name: "training loss" if name == "loss" else held_out})
    return figure


def plot_predictions(predictions: "Predictions") -> Figure:
    """Draw each trial's outputs in order and, where there are labels, against them."""
    where, scored, classes = predictions.origins, predictions.scored, predictions.classes
    figure, axes = _panels(2 if scored.any() else 1, width=5.5)
    timed = len(set(where.files.tolist())) == 1 and bool((np.diff(where.onsets) > 0).all() & (where.onsets >= 0).all())
    x = where.onsets if timed else np.arange(len(where.onsets)) + 1
    if classes is None:
        axes[0].plot(x, predictions.outputs, ".-", linewidth=0.5)
    else:
        for number, name in list(enumerate(classes))[len(classes) == 2 : _MOST_LABELS]:
            axes[0].plot(
                x, predictions.outputs[:, number], ".", label=plot_label(name, 30), markersize=6 if len(x) < 300 else 2
            )
        _legend(axes[0])
        axes[0].set_ylim(-0.03, 1.03)
    axes[0].set(xlabel="seconds" if timed else "trial", ylabel="value" if classes is None else "probability")
    if scored.any():
        _agreement(axes[1], where.labels[scored], predictions.outputs[scored], classes, "Scored trials")
    return figure


def plot_embeddings(embeddings: "Embeddings") -> Figure:
    """Draw the first two principal components, coloured by label and by subject, or else by order."""
    vectors, where = embeddings.vectors.astype(np.float64), embeddings.origins
    vectors -= vectors.mean(0)
    directions = np.linalg.svd(vectors[:: -(-len(vectors) // 2000)], full_matrices=False)[2]
    x, y = np.pad(vectors @ directions[:2].T, ((0, 0), (0, 1))).T[:2]
    named: dict[str, NDArray[Any]] = {"label": where.labels, "subject": where.subjects}
    colourings = {name: texts for name, texts in named.items() if len(np.unique(texts)) > 1}
    figure, axes = _panels(len(colourings) or 1)
    size = 18 if len(x) < 500 else 4
    for axis, (name, texts) in zip(axes, (colourings or {"trial": np.arange(len(x)) + 1}).items(), strict=True):
        kinds, numbers = np.unique(texts, return_inverse=True)
        if name == "trial" or (name == "label" and is_measurement(texts, where.subjects)):
            figure.colorbar(axis.scatter(x, y, s=size, c=texts.astype(float)), ax=axis)
        elif len(kinds) > _MOST_LABELS:
            axis.scatter(x, y, s=size, c=numbers % 20, cmap="tab20")
        else:
            for kind in kinds:
                axis.scatter(
                    x[texts == kind], y[texts == kind], s=size, alpha=0.7, label=plot_label(kind or "none", 30)
                )
            _legend(axis)
        axis.set(title=f"By {name}", xlabel="first component", ylabel="second component")
    return figure


def _panels(count: int, width: float = 4.8) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width * count, 4), layout="constrained")
    return figure, [figure.add_subplot(1, count, number + 1) for number in range(count)]


def _legend(axis: Axes) -> None:
    axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=2, handletextpad=0)


def _curves(axis: Axes, history: Sequence[Mapping[str, float]], names: Mapping[str, str]) -> None:
    updates = [row["update"] for row in history]
    for name, label in names.items():
        axis.plot(updates, [row[name] for row in history], ".-", label=label)
    axis.axvline(
        max(history, key=lambda row: row["score"])["update"], color="0.6", linestyle=":", label="the weights kept"
    )
    axis.set(xlabel="updates", xlim=(0, None))
    axis.legend(frameon=False)


def _agreement(
    axis: Axes, labels: NDArray[np.str_], outputs: NDArray[np.float64], classes: NDArray[Any] | None, title: str
) -> None:
    axis.set(title=title, xlabel="predicted", ylabel="label")
    if classes is None:
        values = labels.astype(np.float64)
        axis.plot(outputs, values, ".", alpha=0.6)
        axis.axline((values[0], values[0]), slope=1, color="0.6", linewidth=1)
        return
    chosen, count = outputs.argmax(1), len(classes)
    table = np.array([np.bincount(chosen[labels == name], minlength=count) for name in as_text(classes)])
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if count <= 2 * _MOST_LABELS:
        axis.set_xticks(range(count), [plot_label(name, 30) for name in classes], rotation=90 * (count > 4))
        axis.set_yticks(range(count), [plot_label(name, 30) for name in classes])
    for row, column in np.ndindex(table.shape) if count <= _MOST_LABELS else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axis.text(column, row, str(table[row, column]), ha="center", va="center", color=colour)
