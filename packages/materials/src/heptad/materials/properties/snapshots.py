"""A structure that has moved, with the results that belong to its new geometry and no others."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from heptad.shared.errors import ComputationError

from ..frames import without_labels


def unlabelled(atoms: Atoms) -> Atoms:
    """Return a copy without labels, which training would take for those of the new geometry, or earlier verdicts."""
    bare = without_labels(atoms)
    for key in ("relax_converged", "relax_steps", "relax_index"):
        bare.info.pop(key, None)
    return bare


def results_of(atoms: Atoms) -> dict[str, Any]:
    """Return the energy and the raw forces, and the stress of a periodic cell and the moments where there are any."""
    calculator = atoms.calc
    results = {"energy": float(calculator.get_potential_energy(atoms)), "forces": calculator.get_forces(atoms)}
    if atoms.pbc.any() and atoms.cell.rank == 3 and (stress := stress_of(atoms)) is not None:
        results["stress"] = stress
    if (moments := getattr(calculator, "results", {}).get("magmoms")) is not None:
        results["magmoms"] = moments
    for name, value in results.items():
        if not np.isfinite(value).all():
            raise ComputationError(f"the calculator gave {name} with a value that is not finite")
    return {name: value if name == "energy" else np.array(value, float) for name, value in results.items()}


def stress_of(atoms: Atoms) -> Any:
    """Return the calculator's stress in Voigt order, or None if it has none."""
    try:
        return atoms.get_stress(apply_constraint=False)
    except (NotImplementedError, AttributeError):
        return None


def with_results(atoms: Atoms, results: dict[str, Any]) -> Atoms:
    """Give `atoms` these results in place of a calculator, and return it."""
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms
