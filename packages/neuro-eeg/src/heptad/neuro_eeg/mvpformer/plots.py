"""Pictures of detections, evaluations and forecasts."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix, roc_curve

from ..wording import plot_label

if TYPE_CHECKING:
    from .detecting import Detection
    from .evaluating import Evaluation
    from .forecasting.workflow import Forecast

COLUMNS, LONGEST, MOST_TRACES, MOST_SERIES = 1500, 360, 128, 8
OURS, RIVAL, MARKED = "#c2410c", "#2563eb", "#15803d"
_HEAT = LinearSegmentedColormap.from_list("heat", ["white", "#fed7aa", "#fb923c"]).with_extremes(bad="0.9")


def _extremes(values: NDArray[Any], size: int) -> NDArray[Any]:
    """Thin the last axis to the lowest and the highest of every `size` values, so that no spike is lost."""
    starts = np.arange(0, values.shape[-1], size)
    both = np.stack([np.fmin.reduceat(values, starts, -1), np.fmax.reduceat(values, starts, -1)], -1)
    return both.reshape(*values.shape[:-1], -1)


def plot_detection(result: "Detection", marked: NDArray[np.float64] | None = None, title: str = "") -> Figure:
    """Draw the score along the recording, and the signal around the strongest event over each channel's own score."""
    names = result._scanner.windows.channels
    height = 3 + 0.17 * min(max(len(names), 16), 84)
    figure = Figure(figsize=(12, height), layout="constrained")
    whole, near = figure.subplots(2, height_ratios=[1.7, height - 1.7])
    unit, name = (3600, "hours") if result.seconds > 7200 else (1, "seconds")
    size = 1 + len(result.scores) // COLUMNS
    times = _extremes(result.onsets + result.step / 2, size) / unit
    whole.plot(times, _extremes(result.scores, size), color="0.2", linewidth=0.8)
    whole.axhline(result.threshold, color="0.5", linestyle=":")
    for time in result._scanner.windows.recording.events.breaks()[:COLUMNS] / unit:
        whole.axvline(time, color="0.7", linestyle="--", linewidth=0.8)
    found = np.array([(event.onset, event.onset + event.duration) for event in result.events]).reshape(-1, 2)
    for spans, y, colour, label in ((found, 1.07, OURS, "found"), (marked, 1.17, MARKED, "marked")):
        if spans is not None and len(spans):
            widths = np.maximum(np.diff(spans)[:, 0], result.seconds / 400)
            whole.broken_barh(
                list(zip(spans[:, 0] / unit, widths / unit, strict=True)), (y, 0.07), color=colour, label=label
            )
            whole.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize=8, handlelength=0.8)
    whole.set(xlim=(0, result.seconds / unit), ylim=(0, 1.28), yticks=[0, 0.5, 1], xlabel=name, ylabel="seizure score")
    whole.set_title(plot_label(title or result._scanner.windows.recording.file), loc="left")

    start, stop = 0.0, result.seconds
    if stop > LONGEST:
        best = max(result.events, key=lambda event: event.confidence, default=None)
        onset, duration = (best.onset, best.duration) if best else (result.onsets[result.scores.argmax()], 20.0)
        start = max(0.0, onset - 30 // result.step * result.step)
        stop = min(result.seconds, start + min(LONGEST, duration + 60))
        whole.axvspan(start / unit, stop / unit, color="0.9", zorder=0)
    _traces(near, result, start, stop)
    return figure


def _traces(axes: Any, result: "Detection", start: float, stop: float) -> None:
    windows, found = result._scanner.windows, result._scanner.found
    onsets, scores = result.channel_scores(start, stop)
    table = np.array(list(scores.values()))
    rows = np.sort(np.argsort(-np.nan_to_num(table).max(1, initial=0), kind="stable")[:MOST_TRACES])
    cells = np.full((len(rows), int((stop - start) / result.step + 1.5)), np.nan)
    cells[:, np.round((onsets - start) / result.step).astype(int)] = table[rows]
    extent = (start, start + cells.shape[1] * result.step, len(rows) - 0.5, -0.5)
    image = axes.imshow(cells, cmap=_HEAT, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none")
    for times, signals in windows.read(np.array([[start, stop]])):
        joined = signals[:, rows].swapaxes(0, 1).reshape(len(rows), -1)
        joined = (joined - np.median(joined, 1, keepdims=True)) / np.exp(found.levels[rows, :1])
        lines = _extremes(joined, 1 + int((stop - start) / result.step * signals.shape[-1]) // COLUMNS)
        x = np.linspace(times[0], times[-1] + result.step, lines.shape[1])
        axes.plot(x, np.arange(len(rows)) - 0.55 * np.tanh(lines.T / 14), color="0.1", linewidth=0.35)
    axes.set_yticks(
        range(len(rows)), [plot_label(windows.channels[row]) for row in rows], fontsize=8 if len(rows) < 90 else 5
    )
    axes.set(xlim=(start, stop), xlabel="seconds")
    axes.figure.colorbar(image, ax=axes, label="score of the channel alone", aspect=45, pad=0.01)


def plot_evaluation(result: "Evaluation") -> Figure:
    """Draw the ROC curves, or for classes other than seizures their confusions."""
    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    if "labels" in result._outputs:
        true, said = result._outputs["labels"]
        classes = np.union1d(true, said)
        counts = confusion_matrix(true, said, labels=classes)
        axes.imshow(counts, cmap="Oranges", vmin=0, vmax=1.5 * counts.max())
        for (row, column), count in np.ndenumerate(counts) if len(classes) <= 15 else ():
            axes.text(column, row, count, ha="center", va="center")
        axes.set_xticks(range(len(classes)), map(plot_label, classes), rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), map(plot_label, classes))
        axes.set(xlabel="predicted", ylabel="true")
        return figure
    for name, (truth, scores) in result._outputs.items():
        area = (result.line_length or {} if name != "model" else result.scores)["windows"]["auc"]
        if area is not None:
            axes.plot(
                *roc_curve(truth, scores)[:2], color=OURS if name == "model" else RIVAL, label=f"{name}, AUC {area:.3f}"
            )
            axes.legend(loc="lower right", frameon=False)
    if not axes.lines:
        axes.set_title("No curve: that needs windows with and without seizures", fontsize=10)
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    axes.set(xlabel="share of other windows above the threshold", ylabel="share of seizure windows above it")
    return figure


def plot_forecast(result: "Forecast") -> Figure:
    """Draw the last steps of the first few series, and both forecasts."""
    series, horizon = result._series, len(result.values)
    count, steps = min(MOST_SERIES, len(series.names)), len(series.values)
    figure = Figure(figsize=(11, 1.2 + 1.3 * max(2, count)), layout="constrained")
    past = np.arange(max(0, steps - max(result.lookback, 2 * horizon)), steps)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for place, axes in enumerate(panels):
        axes.plot(series.grid.at(past), series.values[past, place], color="0.3", linewidth=0.8, label="recorded")
        for frame, label, colour in (
            (result.ridge, f"ridge, validation MSE {result.ridge_mse:.3g}", RIVAL),
            (result.values, f"MVPFormer, {result.validation_mse:.3g}", OURS),
        ):
            axes.plot(
                frame.index, frame.iloc[:, place], color=colour, linewidth=1, marker="." * (horizon < 30), label=label
            )
        axes.axvline(result.values.index[0], color="0.8", linewidth=0.8, zorder=0)
        axes.set_title(plot_label(series.names[place]), loc="left", fontsize=9, pad=3)
    if count < len(series.names):
        panels[0].set_title(f"the first {count} of {len(series.names):,} series", loc="right", fontsize=9, pad=3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
