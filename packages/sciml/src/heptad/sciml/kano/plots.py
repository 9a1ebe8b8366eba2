"""Pictures of learnt models."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from .grid import Array
from .hamiltonian import Hamiltonian
from .model import Operator, Stack
from .propagator import AMPLITUDE


def plot_model(model: Operator | Hamiltonian) -> Figure:
    """Draw an operator's symbol, or a Hamiltonian's three parts, over the range that the data cover."""
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    found = model._formula.text(5) if model._formula else "Splines, with no formula"
    figure.suptitle(textwrap.fill(f"{found}   (validation error {model.validation_error:.2g})", 120), parse_math=False)
    if isinstance(model, Hamiltonian):
        _energies(figure, model)
    else:
        _symbol(figure, model)
    return figure


def _energies(figure: Figure, model: Hamiltonian) -> None:
    curves = [
        ("x", "Position x", "Potential w", model.potential),
        ("xi", "Wavenumber ξ", "Kinetic energy T", model.kinetic),
        (AMPLITUDE, "Amplitude |ψ|", "Nonlinearity ϑ", model.nonlinearity),
    ]
    for axes, (variable, label, title, curve) in zip(figure.subplots(1, 3), curves, strict=True):
        points = np.linspace(*model.coverage[variable], 200)
        splines, formula = curve(points, splines=True), curve(points)
        if variable == "x" and model.supervision != "psi":
            splines, title = splines + np.median(formula - splines), "Potential w, up to a constant"
        axes.plot(points, splines, label="splines", linewidth=3, alpha=0.6)
        if model.formula:
            axes.plot(points, formula, "k--", label="formula")
        axes.set(xlabel=label, title=title)
    figure.axes[0].legend()


def _symbol(figure: Figure, model: Operator) -> None:
    plane = len(model._grid.axes) == 2
    y = float(np.mean(model.coverage["y"])) if plane else 0.0
    if isinstance(model._splines, Stack):
        x, xi, p = _response(model)
        name = "response to small waves"
    else:
        x, xi = np.linspace(*model.coverage["x"], 121), np.linspace(*model.coverage["xi"], 121)
        p, name = model.symbol(x[:, None], xi, y=y), "p(x, ξ)"
    name += f"\nat y = {y:.3g}, η = 0" if plane else ""
    # The derivatives of highest order hide what depends on position, so that part has its own panel.
    varying = p - p[len(x) // 2]
    part = "Real" if np.abs(varying.real).max() >= np.abs(varying.imag).max() else "Imaginary"
    panels = [
        (p.real, f"Real part of {name}"),
        (p.imag, "Imaginary part"),
        (varying.real if part == "Real" else varying.imag, f"{part} part, less its value at the middle x"),
    ]
    for axes, (values, title) in zip(figure.subplots(1, 3), panels, strict=True):
        top = max(np.abs(values).max(), 1e-9 * np.abs(p).max()) or 1.0
        figure.colorbar(axes.pcolormesh(x, xi, values.T, cmap="RdBu_r", vmin=-top, vmax=top, rasterized=True))
        axes.set(xlabel="Position x", ylabel="Wavenumber ξ")
        axes.set_title(title, fontsize="medium")


def _response(model: Operator) -> tuple[Array, Array, Array]:
    """exp(−ixξ)·G′(0)exp(ixξ), which is the symbol if G is linear."""
    grid = model._grid
    axis, size = grid.axes[0], 0.01 * model._scales[0]
    xi = np.unique(np.linspace(0, axis.size // 2 - 1, 64).round()) * 2 * np.pi / np.ptp(axis.span)
    waves = np.broadcast_to(np.exp(1j * np.multiply.outer(xi, grid.points(0))), (len(xi), *grid.shape))
    real, imag = ((model(size * part) - model(-size * part)) / (2 * size) for part in (waves.real, waves.imag))
    p = (real + 1j * imag) / waves
    return axis.points, xi, (p[..., p.shape[-1] // 2] if p.ndim == 3 else p).T
