"""Pictures of a comparison, a system and a prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from .comparing import Comparison
from .maths import Array
from .system import System

MOST_LABELS, MOST_CURVES = 24, 6


def plot_comparison(result: Comparison) -> Figure:
    """Draw the distance matrices, an embedding of the state and of the input distances, and the eigenvalues."""
    matrices = result.matrices
    shown = [name for name in ("state", "input", "joint") if name in matrices]
    figure = Figure(figsize=(13.5, 8.4) if len(shown) > 1 else (13.5, 4.4), layout="constrained")
    panels = figure.subplots(2 if len(shown) > 1 else 1, 3).ravel()
    names, labels = [_text(name) for name in result.names], result.groups or result.names
    for axes, name in zip(panels, shown, strict=False):
        figure.colorbar(axes.imshow(matrices[name], vmin=0), ax=axes, shrink=0.8)
        floors = [floor for floor in result.noise_floor[name] if floor is not None]
        axes.set_title(f"{name} distance" + (f" (noise floor {np.median(floors):.2g})" if floors else ""))
        if len(names) <= MOST_LABELS:
            axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
            axes.set_yticks(range(len(names)), names, fontsize=7)
    kinds = list(dict.fromkeys(labels))
    palette = colormaps["tab10" if len(kinds) <= 10 else "tab20"]
    colours = [palette(kinds.index(label) % 20) for label in labels]
    for axes, name in zip(panels[len(shown) :], shown[:2], strict=False):
        points, share = _embedding(matrices[name])
        axes.scatter(*points.T, c=colours, s=45)
        axes.set(title=f"{name} distances in a plane ({share:.0%} kept)", aspect="equal", adjustable="datalim")
    _circle(panels[-1])
    dots = {
        _text(label): panels[-1].scatter(s.eigenvalues.real, s.eigenvalues.imag, color=colour, s=12, alpha=0.7)
        for s, label, colour in zip(result.systems, labels, colours, strict=True)
    }
    if len(kinds) <= 20:
        figure.legend(list(dots.values()), list(dots), loc="outside right lower", fontsize=8)
    return figure


def plot_system(system: System) -> Figure:
    """Draw the eigenvalues, and the responses of the outputs that the inputs move most."""
    figure = Figure(figsize=(10 if system.B.size else 4.6, 4.2), layout="constrained")
    panels = figure.subplots(1, 2 if system.B.size else 1, squeeze=False)[0]
    _circle(panels[0])
    panels[0].scatter(system.eigenvalues.real, system.eigenvalues.imag)
    if system.B.size:
        steps = int(np.clip(4 / max(1 - abs(system.eigenvalues[0]), 0.02), 10, 200))
        response = system.impulse_response(steps)
        strongest = np.argsort(-(response**2).sum(0), axis=None)[:MOST_CURVES]
        lines = {}
        for y, u in zip(*np.unravel_index(strongest, response.shape[1:]), strict=True):
            label = f"{_channel(system.input_names, u, 'input')} → {_channel(system.output_names, y, 'output')}"
            (lines[label],) = panels[1].plot(np.arange(1, steps + 1), response[:, y, u])
        panels[1].set(title="strongest impulse responses", xlabel="steps after the input")
        panels[1].legend(list(lines.values()), list(lines), fontsize=8)
    return figure


def plot_prediction(system: System, predicted: Array, recorded: Array | None) -> Figure:
    """Draw the start of one trial, for the outputs whose predictions vary most."""
    channels = np.sort(np.argsort(-predicted.var(0))[:4])
    figure = Figure(figsize=(9, 1 + 1.6 * len(channels)), layout="constrained")
    panels = figure.subplots(len(channels), 1, sharex=True, squeeze=False)[:, 0]
    for axes, channel in zip(panels, channels, strict=True):
        if recorded is not None:
            axes.plot(recorded[:300, channel], color="0.6", label="recorded")
        axes.plot(predicted[:300, channel], label="predicted")
        axes.set_ylabel(_channel(system.output_names, channel, "output"))
    panels[0].legend(fontsize=8)
    panels[-1].set_xlabel("step")
    return figure


def _embedding(distances: Array) -> tuple[Array, float]:
    """Classical scaling. Also return the share of the positive eigenvalues that two axes hold."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    values = values.clip(0)[::-1]
    return vectors[:, ::-1][:, :2] * np.sqrt(values[:2]), float(values[:2].sum() / values.sum()) if values.any() else 1


def _circle(axes: Any) -> None:
    angles = np.linspace(0, 2 * np.pi, 200)
    axes.plot(np.cos(angles), np.sin(angles), color="0.6", linewidth=0.8)
    axes.set(title="eigenvalues of A", xlabel="real", ylabel="imaginary", aspect="equal")


def _channel(names: Sequence[str] | None, place: Any, word: str) -> str:
    return _text(names[place]) if names else f"{word} {place + 1}"


def _text(name: str) -> str:
    """Keep a user's text from being read as a formula."""
    return (name if len(name) <= 28 else f"…{name[-27:]}").replace("$", r"\$")
