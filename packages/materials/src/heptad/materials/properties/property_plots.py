"""Pictures of phonons, elastic constants and predicted stability."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .discovery_scores import OUTLIER
from .elasticity import Elasticity, young_modulus_along

if TYPE_CHECKING:
    from .discovery import Discovery
    from .phonons import Phonons

MOST_PANELS = 12
_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")


def plot_phonons(results: "Phonons | Sequence[Phonons]") -> Figure:
    """Return the bands beside the density of states, for up to twelve structures."""
    every = list(results) if isinstance(results, Sequence) else [results]
    shown = every[:MOST_PANELS]
    columns = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 3
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(8, 4.6) if len(shown) == 1 else (6 * columns, 3.4 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2 * columns, width_ratios=[5, 1] * columns)
    for place, result in enumerate(shown):
        bands = figure.add_subplot(grid[2 * place])
        states = figure.add_subplot(grid[2 * place + 1], sharey=bands)
        draw_bands(bands, result)
        states.fill_betweenx(result.dos_frequencies, result.dos, color="C0", alpha=0.5, linewidth=0)
        states.set(xlabel="states/THz", xlim=(0, None))
        states.tick_params(labelleft=False)
    if len(shown) < len(every):
        figure.suptitle(f"The first {len(shown)} of {len(every):,} structures")
    return figure


def draw_bands(axes: Any, result: "Phonons") -> None:
    """Draw one band structure."""
    places, names = [0.0], [[result.bands[0].start]]
    for leg in result.bands:
        axes.plot(leg.distances, leg.frequencies, color="C0", linewidth=1)
        if leg.start != names[-1][-1]:
            names[-1].append(leg.start)
        places.append(leg.distances[-1])
        names.append([leg.end])
    axes.set_xticks(places, ["|".join("Γ" if name == "G" else name for name in tick) for tick in names])
    axes.grid(axis="x", color="0.85")
    axes.axhline(0, color="0.4", linewidth=0.6)
    title = f"{_formula(result)}, {result.space_group}" + ("" if result.stable else ": imaginary modes")
    axes.set(title=title, xlim=(0, places[-1]), ylabel="frequency, THz")
    if not result.stable:
        low, high = axes.get_ylim()
        low = min(low, result.dos_frequencies[0])
        axes.axhspan(low, 0, color="C3", alpha=0.1, linewidth=0)
        axes.set(ylim=(low, high), ylabel="frequency, THz (imaginary below 0)")


def plot_elasticity(results: Elasticity | Sequence[Elasticity]) -> Figure:
    """Return the tensor beside Young's modulus by direction or, for several structures, shear against bulk modulus."""
    every = list(results) if isinstance(results, Sequence) else [results]
    if len(every) > 1:
        return _moduli(every)
    result = every[0]
    figure = Figure(figsize=(10 if result.stable else 5, 4.8), layout="constrained")
    figure.suptitle(f"{_formula(result)}, {result.space_group}" + ("" if result.stable else ": mechanically unstable"))
    axes, most = figure.add_subplot(1, 1 + result.stable, 1), np.abs(result.tensor).max()
    axes.imshow(result.tensor, cmap="RdBu", vmin=-most, vmax=most)
    for (row, column), value in np.ndenumerate(result.tensor):
        text = f"{round(value, 1) + 0.0:.1f}"
        axes.text(column, row, text, ha="center", va="center", color="white" if abs(value) > 0.6 * most else "black")
    axes.set(title="elastic constants, GPa", xticks=range(6), yticks=range(6), xticklabels=_VOIGT, yticklabels=_VOIGT)
    if result.stable:
        polar, angles = figure.add_subplot(1, 2, 2, projection="polar"), np.linspace(0, 2 * np.pi, 361)
        for (first, second), style in zip([(0, 1), (0, 2), (1, 2)], ["-", "--", ":"], strict=True):
            directions = np.outer(np.cos(angles), np.eye(3)[first]) + np.outer(np.sin(angles), np.eye(3)[second])
            label = f"from {'xyz'[first]} to {'xyz'[second]}"
            polar.plot(angles, young_modulus_along(result.tensor, directions), style, label=label)
        polar.set(title="Young's modulus by direction, GPa", ylim=(0, None))
        polar.yaxis.set_major_locator(MaxNLocator(4, prune="both"))
        figure.legend(loc="outside lower right", ncols=3, frameon=False)
    return figure


def _moduli(results: Sequence[Elasticity]) -> Figure:
    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    axes = figure.add_subplot(xlabel="bulk modulus, GPa", ylabel="shear modulus, GPa")
    for stable, marker, label in ((True, "o", "stable, Hill's average"), (False, "x", "unstable, Voigt's average")):
        group = [result for result in results if result.stable == stable]
        points = [(x.bulk_hill, x.shear_hill) if stable else (x.bulk_voigt, x.shear_voigt) for x in group]
        if group:
            axes.plot(*np.array(points).T, marker, color="C0" if stable else "C3", markersize=5, label=label)
        for result, point in zip(group, points, strict=True) if len(results) <= 2 * MOST_PANELS else ():
            axes.annotate(_formula(result), point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.margins(0.1)
    axes.legend(frameon=False)
    return figure


def plot_discovery(result: "Discovery") -> Figure:
    """Return formation energies and any hull distances: against their true values if known, or else as histograms."""
    done = [candidate for candidate in result.candidates if candidate.error is None]
    panels = [
        ("formation energy", result.formation_errors, [(x.true_formation_energy, x.formation_energy) for x in done])
    ]
    if distances := [(x.true_hull_distance, x.hull_distance) for x in done if x.hull_distance is not None]:
        panels.append(("hull distance", result.hull_errors, list(distances)))
    figure = Figure(figsize=(4.8 * len(panels), 4.6), layout="constrained")
    for place, (name, errors, pairs) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), place + 1)
        values = np.array(pairs, float).reshape(-1, 2)
        if errors is None or errors.mae is None:
            axes.hist(values[:, 1], bins=int(np.clip(2 * len(values) ** 0.5, 10, 80)))
            axes.set(xlabel=f"predicted {name}, eV/atom", ylabel="structures")
            axes.locator_params(axis="y", integer=True)
        else:
            values = values[np.abs(values[:, 0] - values[:, 1]) <= OUTLIER]
            many = len(values) > 2000
            axes.plot(*values.T, ".", markersize=2 if many else 7, alpha=0.3 if many else 0.8, rasterized=many)
            axes.plot(*[[values.min(), values.max()]] * 2, color="0.4", linewidth=0.8)
            title = f"MAE {errors.mae:.3f} eV/atom"
            if place and result.classification and result.classification.f1 is not None:
                title += f", F1 {result.classification.f1:.3f}"
            if errors.failed or errors.outliers:
                title += f"\n{errors.failed:,} failed and {errors.outliers:,} outliers are not drawn"
            axes.set(title=title, xlabel=f"true {name}, eV/atom", ylabel=f"predicted {name}, eV/atom")
            if place:
                axes.axhline(result.threshold, color="C3", linewidth=0.8, linestyle="--")
        if place:
            axes.axvline(result.threshold, color="C3", linewidth=0.8, linestyle="--")
    return figure


def _formula(result: "Phonons | Elasticity") -> str:
    return str(result.atoms.get_chemical_formula("metal", empirical=True))
