"""Pictures of a run, of errors and of predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms
from matplotlib.figure import Figure

from heptad.shared.pictures import draw_losses

from ..properties.property_plots import draw_bands

if TYPE_CHECKING:
    from ..properties import Phonons, Simulation
    from .model import Model
    from .predicting import Evaluation

# The name of each quantity, its unit, and the factor and unit of its errors.
QUANTITIES = {
    "energy": ("energy", "eV/atom", 1000, "meV/atom"),
    "forces": ("force", "eV/Å", 1000, "meV/Å"),
    "stress": ("stress", "GPa", 1, "GPa"),
    "magmoms": ("magnetic moment", "μ$_B$", 1, "μ$_B$"),
}
MOST_POINTS = 30_000


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.9 * count, 3.9), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def plot_parity(evaluation: "Evaluation") -> Figure:
    """Draw each prediction against its label."""
    figure, panels = _panels(len(evaluation.pairs))
    for axes, name in zip(panels, evaluation.pairs, strict=True):
        draw_parity(axes, evaluation, name)
    return figure


def draw_parity(axes: Any, evaluation: "Evaluation", name: str) -> None:
    """Draw one quantity. Of very many points a sample is drawn, with the worst always among them."""
    (word, unit, factor, small), pairs = QUANTITIES[name], evaluation.pairs[name]
    if (count := pairs.shape[1]) > MOST_POINTS:
        worst = np.abs(pairs[1] - pairs[0]).argpartition(-1000)[-1000:]
        pairs = pairs[:, np.union1d(worst, np.random.default_rng(0).choice(count, MOST_POINTS, replace=False))]
    axes.scatter(*pairs, s=14 if count < 500 else 4, alpha=0.8 if count < 500 else 0.4, linewidths=0, rasterized=True)
    axes.plot(*[[pairs.min(), pairs.max()]] * 2, color="0.3", linewidth=0.8)
    axes.set(xlabel=f"labelled {word}, {unit}", ylabel=f"predicted {word}, {unit}")
    axes.set_title(f"MAE {factor * evaluation.mae[name]:.3g} {small}")
    axes.locator_params(nbins=5)


def plot_training(model: "Model") -> Figure:
    """Draw the losses and the validation errors of the run that made a model."""
    history = model.training.get("history", [])
    curves = QUANTITIES | {"denoising": ("denoising", "", 1, "times the noise")}
    names = [name for name in curves if history and name in history[0]]
    figure, (first, *panels) = _panels(1 + len(names))
    updates = [row["update"] for row in history]
    losses = [row | {"validation_loss": -row["score"]} for row in history]
    draw_losses(first, losses, model.training.get("best_update"))
    first.set_yscale("log")
    for axes, name in zip(panels, names, strict=True):
        word, _, factor, unit = curves[name]
        axes.semilogy(updates, [factor * row[name] for row in history], marker=".")
        axes.set(xlabel="updates", ylabel=f"{word} error on validation, {unit}")
        axes.set_title(f"kept: {factor * model.training['validation'][name]:.3g} {unit}")
    return figure


def plot_predictions(structures: Sequence[Atoms]) -> Figure:
    """Draw each structure's energy, and the sizes of all forces."""
    figure, (left, right) = _panels(2)
    left.plot([atoms.calc.results["energy"] / len(atoms) for atoms in structures], ".")
    left.set(xlabel="structure", ylabel="energy, eV/atom")
    left.locator_params(axis="x", integer=True, min_n_ticks=1)
    sizes = np.concatenate([np.linalg.norm(atoms.calc.results["forces"], axis=1) for atoms in structures])
    # Forces that symmetry makes equal differ by rounding, which leaves no room for bins between them.
    right.hist(sizes, bins=40, range=(0, max(sizes.max(), 1e-3)))
    right.set(xlabel="force on an atom, eV/Å", ylabel="atoms")
    return figure


def plot_demo(evaluation: "Evaluation", phonons: "Phonons", run: "Simulation") -> Figure:
    """Draw a newly trained model's forces, and the shipped silicon model's phonons and conservation of energy."""
    figure, (left, middle, right) = _panels(3)
    draw_parity(left, evaluation, "forces")
    left.set_title(f"Just trained on synthetic Cu–Au\n{left.get_title()} on new frames")
    draw_bands(middle, phonons)
    middle.set_title("Shipped model: phonons of silicon")
    for name in ("potential", "total"):
        energy = run.log[f"{name}_eV"]
        right.plot(run.log["time_ps"], 1000 * (energy - energy[0]) / len(run.atoms), label=name)
    right.set(xlabel="time, ps", ylabel="change of energy, meV/atom", title="Shipped model: silicon in NVE")
    right.legend()
    return figure
