"""The picture of an evaluation."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from .evaluating import Evaluation

COLOURS = {"held out": "#c2410c", "fitted": "#2563eb"}


def plot_evaluation(result: "Evaluation") -> Figure:
    """Draw how many molecules the samples match, and how close their conformers come, beside the paper's limits."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for label, colour in COLOURS.items():
        verdicts = [v for trial in result.trials if trial.fitted == (label == "fitted") for v in trial.verdicts]
        if verdicts:
            style = {"color": colour, "alpha": 0.6, "label": label}
            left.hist([verdict.matched for verdict in verdicts], np.arange(-0.5, 16), **style)
            right.hist(np.clip([verdict.rmsd1 for verdict in verdicts], 0, 2.5), np.linspace(0, 2.5, 26), **style)
    for axes, limit, name in ((left, 7.5, "molecules matched, of 15"), (right, 0.5, "RMSD₁ of the best copy, Å")):
        axes.axvline(limit, color="0.4", linestyle=":")
        axes.set(xlabel=name, ylabel="samples")
    left.legend(frameon=False)
    return figure
