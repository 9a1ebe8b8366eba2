"""Bringing a crystal to rest and measuring it there, which phonons and elastic constants both need."""

from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from heptad.shared.errors import ComputationError, InputError

from ..frames import as_atoms
from .calculators import calculating, contact_of
from .relaxation import relax
from .snapshots import unlabelled
from .symmetry import TOLERANCE, symmetrised

_CONTACT = "The model is outside its training:"


def check_range(name: str, value: float, least: float, most: float, unit: str) -> None:
    """Refuse a setting that is outside its range, or is no number."""
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least:g} to {most:g}{unit}, not {value:g}")


def free_crystal(structure: Any) -> tuple[Atoms, list[str]]:
    """Return a copy in which every atom may move, and the remarks so far."""
    atoms = unlabelled(as_atoms(structure))
    remarks = ["The structure's constraints are left out, so every atom moves."] if atoms.constraints else []
    atoms.set_constraint()
    if not (atoms.get_masses() > 0).all():
        raise InputError("has an atom whose mass is not positive")
    return atoms, remarks


def settle(
    atoms: Atoms,
    calculator: Any,
    remarks: list[str],
    *,
    cell: NDArray[np.bool_],
    fmax: float,
    steps: int,
    exact: bool = True,
) -> tuple[Atoms, bool]:
    """Relax the atoms and the chosen cell vectors, and say whether that converged. `exact` keeps the space group."""
    run = partial(
        relax,
        atoms,
        calculator,
        cell="".join(np.array(list("abc"))[cell]) or "none",
        fmax=fmax,
        steps=steps,
        symmetry=TOLERANCE if exact else None,
    )
    # BFGS reaches small forces in a fraction of FIRE's steps, but can overshoot from a poor start.
    try:
        result = run(optimiser="bfgs" if len(atoms) <= 200 else "lbfgs")
    except ComputationError:
        result = run(optimiser="fire")
    unfinished = f"A relaxation did not reach {fmax:g} eV/Å in {steps} steps, so the result may be off."
    if not result.converged and unfinished not in remarks:
        remarks.append(unfinished)
    relaxed = unlabelled(result.atoms)
    return symmetrised(relaxed) if exact else relaxed, result.converged


def measure(atoms: Atoms, calculator: Any, quantity: str, remarks: list[str]) -> NDArray[np.float64]:
    """Return the "forces" or the "stress", and remark once on atoms that are closer than the model has seen."""
    probe = atoms.copy()
    probe.calc = calculator
    with calculating():
        value = np.array(probe.get_forces() if quantity == "forces" else probe.get_stress(), float)
    if not np.isfinite(value).all():
        raise ComputationError(f"the calculator gave {quantity} with a value that is not finite")
    if (contact := contact_of(calculator)) and not any(remark.startswith(_CONTACT) for remark in remarks):
        remarks.append(f"{_CONTACT} {contact.rstrip('.')}.")
    return value
