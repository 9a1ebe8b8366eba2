"""A picture of the online rules' analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

COLOURS = {"ottt": "#0072B2", "opzo": "#D55E00", "dfa": "#009E73", "zo": "#777777", "bptt": "#CC79A7"}
PANELS = {
    "variance": "Variance of a weight's gradient",
    "cosine": "Gradient's cosine with ottt's",
    "feedback_cosine": "Feedback's cosine with the mean Jacobian",
}


def plot_analysis(summary: Mapping[str, Any]) -> Figure:
    """Draw what `analyse` returns: variance and alignment by layer, and memory against a recording's length."""
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    *panels, memory = figure.subplots(2, 2).flat
    layers = np.arange(1, len(summary["neurons"]) + 1)
    for axes, (key, title) in zip(panels, PANELS.items(), strict=True):
        for rule, figures in summary["rules"].items():
            if key in figures:
                axes.plot(layers, np.array(figures[key], float), "o-", color=COLOURS[rule], label=rule)
        axes.set(title=title, xlabel="hidden layer", xticks=layers)
    if any(value > 0 for figures in summary["rules"].values() for value in figures["variance"]):
        panels[0].set_yscale("log")
    for rule, label in (("bptt", "bptt, extended from 4 steps"), ("opzo", "opzo")):
        megabytes = np.array(summary["memory"][rule]) / 1e6
        memory.loglog(summary["memory"]["steps"], megabytes, "o-", color=COLOURS[rule], label=label)
    memory.set(title="Memory held for a batch", xlabel="steps", ylabel="MB")
    for axes in (*panels, memory):
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    figure.suptitle(f"Online rules at the weights that {summary['trained_by']} found")
    return figure
