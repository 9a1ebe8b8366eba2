"""A picture of a set of frames: the spread of its labels, and its stress against what the forces imply."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import units
from matplotlib.figure import Figure

from .evidence import Forces
from .labels import with_labels


def plot_frames(frames: Iterable[Any]) -> Figure:
    """Draw histograms of energy, force and pressure, and the deviatoric stress against that of a pair potential."""
    frames = with_labels(frames)
    found = [(atoms, atoms.calc.results) for atoms in frames]
    stressed = [(atoms, labels) for atoms, labels in found if "stress" in labels]
    stress = np.array([labels["stress"] for _, labels in stressed]).reshape(-1, 6)
    forces = [np.linalg.norm(labels["forces"], axis=1) for _, labels in found if "forces" in labels]
    histograms = {
        ("Energy, eV/atom", "Frames"): [labels["energy"] / len(atoms) for atoms, labels in found if "energy" in labels],
        ("Size of the force, eV/Å", "Atoms"): np.concatenate(forces) if forces else [],
        ("Pressure, GPa", "Frames"): -stress[:, :3].mean(axis=1) / units.GPa,
    }
    figure = Figure(figsize=(9, 7), layout="constrained")
    *panels, last = (figure.add_subplot(2, 2, number + 1) for number in range(4))
    for axes, ((across, up), values) in zip(panels, histograms.items(), strict=True):
        axes.set(xlabel=across, ylabel=up)
        if len(values):
            axes.hist(np.round(values, 6), bins=40, log=up == "Atoms")
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.locator_params(axis="x", nbins=6)
        else:
            _say(axes, "No labels")
    witness = Forces([atoms for atoms, _ in stressed], [labels for _, labels in stressed])
    last.set(xlabel="Deviatoric stress that the forces imply, GPa", ylabel="Labelled, GPa")
    if witness.count:
        implied, labelled = witness.expected / units.GPa, witness.labelled(stress) / units.GPa
        for part, name in ((slice(0, 3), "normal"), (slice(3, 6), "shear × √2")):
            last.plot(implied[:, part].ravel(), labelled[:, part].ravel(), ".", markersize=4, alpha=0.6, label=name)
        last.axline((0, 0), slope=1, color="grey", linewidth=1, label="equal")
        last.legend()
    else:
        _say(last, "Needs stress, and forces away from equilibrium")
    return figure


def _say(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])
