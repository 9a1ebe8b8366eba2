"""Pictures of relaxations and of dynamics."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

if TYPE_CHECKING:
    from .dynamics import Simulation
    from .relaxation import Relaxation

R = TypeVar("R")
# The most curves in a panel, and the most that get a legend.
MOST, NAMED = 100, 8


def plot_relaxation(results: "Relaxation | Mapping[int, Relaxation]") -> Figure:
    """Draw energy and largest force by step, for one relaxation or for the `results` of `screen`."""
    shown, title = _first(results)
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    energy, force = figure.subplots(1, 2)
    for index, result in shown.items():
        style = _style(index, result.atoms, len(shown)) | {"marker": "o", "markevery": [-1], "markersize": 4}
        if not result.converged:
            style |= {"linestyle": "--", "marker": "x", "label": f"{style['label']}, not converged"}
        energy.plot(1000 * (result.energies - result.energies[0]) / len(result.atoms), **style)
        force.semilogy(np.maximum(result.forces, result.fmax / 1000), **style)
    for fmax in {result.fmax for result in shown.values()}:
        force.axhline(fmax, color="black", linewidth=0.8, linestyle=":")
    pressed = any(result.pressure for result in shown.values())
    energy.set(ylabel=f"{'enthalpy' if pressed else 'energy'} change (meV/atom)")
    force.set(ylabel="largest force (eV/Å)")
    for axes in (energy, force):
        axes.set(xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
    if len(shown) <= NAMED:
        energy.legend(frameon=False)
    figure.suptitle(f"Relaxation{title}")
    return figure


def plot_dynamics(results: "Simulation | Mapping[int, Simulation]") -> Figure:
    """Draw the log of one run, or those of the `results` of `simulate_many`."""
    shown, title = _first(results)
    conditions = next(iter(shown.values())).conditions
    panels = {
        "temperature_K": ("temperature (K)", conditions.temperature if conditions.ensemble != "nve" else None),
        "potential_eV": ("potential energy change (meV/atom)", None),
        "conserved_eV": ("conserved quantity (meV/atom)", None),
        "pressure_GPa": ("pressure (GPa)", conditions.pressure if conditions.ensemble == "npt" else None),
    } | ({"volume_A3": ("volume (Å³/atom)", None)} if conditions.ensemble == "npt" else {})
    names = [name for name in panels if any(name in result.log for result in shown.values())]
    columns = 2 if len(names) in (2, 4) else 3
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.3 * rows + 0.3), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        for index, result in shown.items():
            style = _style(index, result.atoms, len(shown))
            style["color"] = f"C{list(shown).index(index) % 10}"
            if (values := result.log.get(name)) is None:
                continue
            if name.endswith("_eV"):
                values = 1000 * (values - values[0]) / len(result.atoms)
            elif name == "volume_A3":
                values = values / len(result.atoms)
            axes.plot(result.log["time_ps"], values, marker="o" if len(values) == 1 else "", **style)
        label, target = panels[name]
        if target is not None:
            axes.axhline(target, color="black", linewidth=0.8, linestyle=":")
        axes.set(xlabel="time (ps)", ylabel=label)
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.25)
        if place == 1 and len(shown) <= NAMED:
            axes.legend(frameon=False)
    figure.suptitle(f"{conditions.ensemble.upper()} dynamics in steps of {conditions.timestep:g} fs{title}")
    return figure


def _first(results: R | Mapping[int, R]) -> tuple[dict[int, R], str]:
    numbered: dict[int, R] = dict(results) if isinstance(results, Mapping) else {0: results}
    title = f", the first {MOST} of {len(numbered):,} structures" if len(numbered) > MOST else ""
    return dict(list(numbered.items())[:MOST]), title


def _style(index: int, atoms: Any, count: int) -> dict[str, Any]:
    label = f"{index}: " * (count > 1) + atoms.get_chemical_formula()[:30]
    return {"label": label, "linewidth": 1.2 if count <= NAMED else 0.6}
