"""Pictures of scores, decisions and training runs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import NullLocator

from heptad.shared.pictures import draw_losses

if TYPE_CHECKING:
    from .attending import Attention
    from .evaluation import Evaluation, Score
    from .labelling import Labels
    from .retrieving import Retrieval

History = Sequence[Mapping[str, float]]
_TITLES = {
    "attention": "Attended sound",
    "match": "True window against another",
    "retrieval": "True window among five",
    "label": "Labels, balanced",
}
_METHODS = {
    "mindmix": ("MindMix", "C0"),
    "backward": ("backward model", "C1"),
    "audio_only": ("sound alone", "C2"),
    "shifted": ("shifted EEG", "0.45"),
}
_COLOURS = ("C4", "C2", "C9", "C5", "C6", "C8", "C0", "C1", "C3")
_MOST_ROWS = 30


def _plain(text: str) -> str:
    """Keep a user's text from being read as mathematics, and from filling the picture."""
    return (text if len(text) <= 36 else f"…{text[-35:]}").replace("$", r"\$")


def _tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _task(axes: Axes, scores: Sequence["Score"]) -> None:
    methods = {key: style for key, style in _METHODS.items() if getattr(scores[0], key) is not None}
    if len(scores) == 1:
        names = [
            "others' EEG" if key == "shifted" and scores[0].task == "label" else name
            for key, (name, _) in methods.items()
        ]
        heights = [100 * getattr(scores[0], key) for key in methods]
        axes.bar([name.replace(" ", "\n") for name in names], heights, color=[colour for _, colour in methods.values()])
        axes.axhline(100 * scores[0].luck, color="k", linestyle=":", linewidth=1)
        axes.set_xlabel(f"windows of {scores[0].seconds:g} s; dotted: luck")
    else:
        seconds = [score.seconds for score in scores]
        chance, luck = ([100 * getattr(score, name) for score in scores] for name in ("chance", "luck"))
        axes.fill_between(seconds, chance, luck, color="0.9", label="chance to luck")
        for key, (name, colour) in methods.items():
            errors = [100 * (score.error or 0) for score in scores] if key == "mindmix" else None
            axes.errorbar(
                seconds, [100 * getattr(s, key) for s in scores], errors, marker="o", color=colour, label=name
            )
        axes.set(xscale="log", xlabel="window, s")
        axes.set_xticks(seconds, [f"{value:g}" for value in seconds])
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set(title=_TITLES[scores[0].task], ylim=(0, 103), ylabel="accuracy, %")


def _draw_evaluation(figure: FigureBase, evaluation: "Evaluation", extra: int = 0) -> list[Axes]:
    """Draw a panel for each task, and return `extra` empty ones."""
    tasks = dict.fromkeys(score.task for score in evaluation.scores)
    panels = [_tidy(axes) for axes in figure.subplots(1, max(1, len(tasks) + extra), squeeze=False)[0]]
    for axes, task in zip(panels[extra:], tasks, strict=False):
        _task(axes, [score for score in evaluation.scores if score.task == task])
    if lined := [axes for axes in panels if axes.get_legend_handles_labels()[0]]:
        lined[0].legend(frameon=False, loc="lower left", fontsize=9)
    return panels[:extra]


def plot_evaluation(evaluation: "Evaluation | None", history: History = ()) -> Figure:
    """Draw accuracy against the window's length for each task, after the learning curve if there is one."""
    count = len({score.task for score in evaluation.scores} if evaluation else ()) + bool(history)
    figure = Figure((3.8 * max(1, count), 3.8), layout="constrained")
    spare = _draw_evaluation(figure, evaluation, bool(history)) if evaluation else [_tidy(figure.subplots())]
    if history:
        draw_losses(spare[0], history, None)
    if evaluation and evaluation.repeated_audio >= 0.01:
        figure.suptitle(f"{evaluation.repeated_audio:.0%} of this audio was heard in training", color="C3")
    return figure


def plot_pretraining(history: History) -> Figure:
    """Draw the loss, and how well masked codes and spectra are predicted."""
    figure = Figure((11.4, 3.8), layout="constrained")
    first, *others = map(_tidy, figure.subplots(1, 3))
    draw_losses(first, history, None)
    panels = {
        "Masked codes: share right": {"code_accuracy": "the encoder", "commonest_code": "the commonest code"},
        "Error in the spectrum; guessing gives 1": {"amplitude_error": "amplitude", "phase_error": "phase"},
    }
    for axes, (title, curves) in zip(others, panels.items(), strict=True):
        for key, name in curves.items():
            axes.plot([row["update"] for row in history], [row[key] for row in history], ".-", label=name)
        axes.set(title=title, xlabel="updates", ylim=(0, None))
        axes.legend(frameon=False)
    return figure


def _timeline(
    axes: Axes, trials: Sequence[str], onsets: Sequence[float], window: float, curves: Mapping[str, object]
) -> None:
    """Draw a value for each window, with the trials end to end."""
    new = np.r_[False, np.array(trials[1:]) != np.array(trials[:-1])]
    steps = np.where(new, window, np.diff(onsets, prepend=0))
    middles = steps.cumsum() + window / 2
    edges = np.flatnonzero(new | (steps > 1.01 * window))
    for number, (name, values) in enumerate(curves.items(), 1):
        x, y = (np.insert(np.asarray(part, float), edges, np.nan) for part in (middles, values))
        axes.plot(x, y, ".-", color=_COLOURS[(number - 1) % len(_COLOURS)], label=f"{number}: {_plain(name)}")
    for edge in middles[new][:100] - window / 2:
        axes.axvline(edge, color="0.8", linewidth=0.8, zorder=0)
    _tidy(axes).set_xlabel(f"seconds{', trials end to end' * bool(new.any())}; windows of {window:g} s")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_attention(axes: Axes, attention: "Attention") -> None:
    names = [name + " " * number for number, name in enumerate(attention.candidates)]
    _timeline(
        axes, attention.trials, attention.onsets, attention.window, dict(zip(names, attention.scores.T, strict=True))
    )
    axes.axhspan(*np.percentile(attention.shifted, [5, 95]), color="0.92", zorder=-1, label="shifted EEG, 5 to 95%")
    axes.set_ylabel("score")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def plot_attention(attention: "Attention") -> Figure:
    """Draw each candidate's score over time."""
    figure = Figure((12, 3.8), layout="constrained")
    _draw_attention(figure.subplots(), attention)
    return figure


def plot_labels(labels: "Labels") -> Figure:
    """Draw each class's probability over time."""
    figure = Figure((12, 3.8), layout="constrained")
    axes = figure.subplots()
    _timeline(
        axes,
        labels.trials,
        labels.onsets,
        labels.window,
        dict(zip(labels.classes, labels.probabilities.T, strict=True)),
    )
    axes.set(ylabel="probability", ylim=(-0.03, 1.03))
    return figure


def plot_retrieval(retrieval: "Retrieval") -> Figure:
    """Draw the best answer for each of the first windows, beside the others and what luck gives."""
    best = [hit for hit in retrieval.hits if hit.rank == 1][:_MOST_ROWS]
    rows = {(hit.trial, hit.onset): row for row, hit in enumerate(best)}
    others = [hit for hit in retrieval.hits if hit.rank > 1 and (hit.trial, hit.onset) in rows]
    figure = Figure((12, 1.8 + 0.3 * len(best)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(best)), [hit.score for hit in best], 0.6, color="#a9cce8", label="best answer")
    axes.plot(
        [h.score for h in others], [rows[h.trial, h.onset] for h in others], "o", color="C1", label="next answers"
    )
    axes.plot([hit.control for hit in best], range(len(best)), "k|", markersize=14, label="best for reversed EEG")
    axes.set_yticks(range(len(best)), [f"{_plain(hit.trial)}, {hit.onset:g} s" for hit in best])
    axes.secondary_yaxis("right").set_yticks(
        range(len(best)), [f"{_plain(h.clip)} at {h.position:.1f} s" for h in best]
    )
    axes.set(xlabel=f"score, windows of {retrieval.window:g} s", ylim=(len(best) - 0.4, -0.6))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_demo(attention: "Attention", switch: float, evaluation: "Evaluation") -> Figure:
    """Draw a switch of attention above the scores."""
    figure = Figure((11.4, 7), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=(4, 5))
    top, bottom = map(figure.add_subfigure, (grid[0], grid[1]))
    axes = top.subplots()
    _draw_attention(axes, attention)
    axes.axvline(switch, color="k", linestyle="--", linewidth=1)
    axes.set_title(f"MindMix on synthetic EEG: a new listener turns from the low voice to the high one at {switch:g} s")
    _draw_evaluation(bottom, evaluation)
    return figure
