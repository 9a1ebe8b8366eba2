"""A recording at a glance: a few seconds of signal, the spectra, and the events."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import welch

from ..wording import listed
from .summary import Glimpse
from .units import typical_deviation

MOST_TRACES = 32
MOST_LABELS = 12


def plot_glimpse(look: Glimpse) -> Figure:
    """Draw the first file of a source."""
    figure = Figure(figsize=(12, 7), layout="constrained")
    axes = figure.subplot_mosaic([["signal", "spectra"], ["signal", "events"]], width_ratios=[3, 2])
    figure.suptitle(listed([look.file]), parse_math=False)
    _signal(axes["signal"], look)
    _spectra(axes["spectra"], look)
    _events(axes["events"], look)
    return figure


def _signal(axes: Any, look: Glimpse) -> None:
    shown = np.unique(np.linspace(0, len(look.channels) - 1, MOST_TRACES).round().astype(int))
    traces = np.ma.masked_invalid(look.start[shown].astype(np.float64))
    traces = traces - traces.mean(-1, keepdims=True)
    spacing = float(f"{6 * (typical_deviation(traces.filled(0)) or 1):.1g}")
    rows = np.arange(len(shown))
    # One noisy channel would cover its neighbours, so it is drawn smaller, and its name says by how much.
    shrink = 2 ** np.ceil(np.log2(np.maximum(1, 2 * traces.std(-1).filled(0) / spacing)))
    lines = traces / spacing / shrink[:, None] - rows[:, None]
    axes.plot(np.arange(traces.shape[1]) / look.sfreq, lines.T, color="C0", linewidth=0.5)
    names = [look.channels[place][:20] + f" ÷ {by:g}" * int(by > 1) for place, by in zip(shown, shrink, strict=True)]
    axes.set_yticks(-rows, names, parse_math=False, fontsize=8)
    part = f", {len(shown)} of {len(look.channels)} channels" * (len(shown) < len(look.channels))
    title = f"{'The start' if look.continuous else 'The first trial'}{part}; {spacing:g} µV between rows"
    axes.set(xlabel="seconds", ylim=(-len(shown), 1), title=title)
    axes.margins(x=0)


def _spectra(axes: Any, look: Glimpse) -> None:
    size = min(look.sample.shape[-1], max(2, round(2 * look.sfreq)))
    hertz, power = welch(np.nan_to_num(look.sample.astype(np.float64), posinf=0, neginf=0), look.sfreq, nperseg=size)
    power = power.mean(0)[:, 1:]
    power = power[(power > 0).all(1) & (np.ptp(look.sample, axis=-1) > 0).any(0)]
    if power.size:
        axes.semilogy(hertz[1:], power.T, color="0.7", linewidth=0.4)
        axes.semilogy(hertz[1:], np.median(power, 0), color="C0", label="median over channels")
        axes.legend(frameon=False)
    axes.set(xlabel="Hz", ylabel="µV² / Hz", title="Spectra")
    axes.margins(x=0)


def _events(axes: Any, look: Glimpse) -> None:
    counts = look.events.counts()
    labels = [label for label in counts if label in sorted(counts, key=lambda label: -counts[label])[:MOST_LABELS]]
    for row, label in enumerate(labels):
        own = look.events.take(look.events.labels == label)
        axes.barh(
            -row,
            own.durations[own.durations > 0][:2000],
            0.6,
            own.onsets[own.durations > 0][:2000],
            color=f"C{row}",
            alpha=0.3,
        )
        axes.vlines(own.onsets, -row - 0.3, -row + 0.3, color=f"C{row}", linewidth=0.8)
    names = [f"{label[:24]} ({counts[label]:,})" for label in labels]
    axes.set_yticks(-np.arange(len(labels)), names, parse_math=False, fontsize=8)
    title = (
        "No events"
        if not counts
        else "Events" + f", {len(labels)} of {len(counts)} kinds" * (len(labels) < len(counts))
    )
    axes.set(xlabel="seconds" if look.continuous else "trial", xlim=(0, look.seconds), title=title)
