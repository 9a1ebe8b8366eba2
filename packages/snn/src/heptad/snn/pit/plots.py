"""A picture of PIT's scales."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data import Samples
from ..network import Network
from .analysis import integer_neurons, summarise


def plot_scales(network: Network, samples: Samples) -> Figure:
    """Return a figure with a column per layer: a against step and channel, over the quantisation error on `samples`.

    With a single step, a is drawn against the channel, over how often each count is used.
    """
    rows = summarise(network, samples)["layers"]
    columns, steps = min(len(rows), 6), len(rows[0]["error_by_step"])
    bands = -(-len(rows) // columns)
    figure = Figure(figsize=(3.4 * columns + 0.4, 5 * bands), layout="constrained")
    for i, (neuron, row) in enumerate(zip(integer_neurons(network), rows, strict=True)):
        place = i // columns * 2 * columns + i % columns + 1
        upper, lower = (figure.add_subplot(2 * bands, columns, place + below) for below in (0, columns))
        a, error = neuron.scales(steps).detach().cpu().numpy(), row["quantisation_error"]
        upper.set_title(f"Layer {i + 1}: " + ("silent" if error is None else f"error {error:.1%}"))
        if steps == 1:
            upper.bar(np.arange(a.shape[1]), a[0], width=1)
            upper.set(xlabel="channel", ylabel="scale a")
            lower.bar(np.arange(neuron.levels + 1), row["level_shares"])
            lower.set(xlabel="count k", ylabel="share", ylim=(0, 1))
        else:
            image = upper.imshow(a.T, aspect="auto", origin="lower", interpolation="nearest")
            figure.colorbar(image, ax=upper, label="scale a")
            upper.set(xlabel="step", ylabel="channel")
            upper.yaxis.set_major_locator(MaxNLocator(integer=True))
            lower.plot(np.array(row["error_by_step"], float), marker=".")
            lower.set(xlabel="step", ylabel="relative quantisation error", ylim=(0, None))
        for axes in (upper, lower):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure
