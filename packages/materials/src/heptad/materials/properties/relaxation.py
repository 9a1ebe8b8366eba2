"""Relaxing the atoms and the cell of a structure with ASE's optimisers."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms, optimize, units
from ase.filters import FrechetCellFilter
from numpy.typing import NDArray

from heptad.shared.errors import ComputationError, InputError

from ..frames import as_atoms
from .calculators import calculating, contact_of, open_calculator
from .freedom import Array, Fix, StrainWithin, hold, named_axes, strain_projector, symmetry_constraint
from .snapshots import results_of, unlabelled, with_results
from .symmetry import open_axes

OPTIMISERS = {"fire": "FIRE", "fire2": "FIRE2", "bfgs": "BFGS", "lbfgs": "LBFGS", "mdmin": "MDMin"}
CELLS = ("auto", "all", "none", "volume")


@dataclass(frozen=True)
class Relaxation:
    """A relaxed structure, or the last one of a relaxation that has not `converged`.

    `atoms` holds its energy, forces and stress. `energies` and `forces` have an entry for the start and for each step.
    """

    atoms: Atoms
    energy: float  # eV, without the work against a pressure
    converged: bool
    steps: int
    force: float  # eV/Å: the largest on a free atom or on the cell, which is what `fmax` bounds
    fmax: float
    pressure: float  # GPa
    cell: str  # what of the cell was free: "none", "volume", or its vectors, such as "abc"
    volume_change: float  # as a fraction of the first volume
    energies: Array  # eV: the energy, plus pressure times volume
    forces: Array
    contact: str | None  # on two atoms of the result that are closer than any in the model's training
    contact_steps: int  # how many of the structures on the way had such a pair


def relax(
    structure: Any,
    calculator: Any,
    *,
    cell: bool | str = "auto",
    fmax: float = 0.05,
    steps: int = 500,
    pressure: float = 0.0,
    fix: Fix = None,
    symmetry: float | None = None,
    optimiser: str = "fire",
    device: str = "auto",
    progress: Callable[[float, str], None] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Relaxation:
    """Move a copy of `structure` downhill until no force exceeds `fmax` eV/Å, `steps` are spent, or `stop()`.

    `cell` is "all" or True for every periodic direction, "none" or False, "volume" to keep the shape, or vectors such
    as "ab". "auto" frees the cell of a bulk structure without constraints, and no other. `pressure` is in GPa.
    `fix` holds atoms besides the structure's own constraints: indices, or text such as "0-7,O,z<4.5". In a changing
    cell they keep their fractional coordinates. `symmetry` keeps the space group that is found at this tolerance in Å.

    A cell that collapses or flies apart raises ComputationError.
    """
    check_relaxation(cell=cell, fmax=fmax, steps=steps, pressure=pressure, symmetry=symmetry, optimiser=optimiser)
    start = unlabelled(as_atoms(structure))
    start.arrays.pop("momenta", None)
    hold(start, fix)
    mode, axes = _free_cell(start, _cell_word(cell), pressure)
    atoms = start.copy()
    atoms.calc = open_calculator(calculator, device)
    load = pressure * units.GPa
    energies: list[float] = []
    forces, contacts, converged = [], 0, False
    with calculating(), _searching(energies):
        target = _target(atoms, mode, axes, load, symmetry)
        first = np.array(atoms.cell)
        search = getattr(optimize, OPTIMISERS[optimiser.lower()])(target, logfile=None)
        for step, converged in enumerate(search.irun(fmax=fmax, steps=steps)):  # noqa: B007
            energies.append(float(atoms.get_potential_energy()) + load * atoms.cell.volume)
            forces.append(float(np.linalg.norm(target.get_forces(), axis=1).max()))
            contacts += contact_of(atoms.calc) is not None
            problem = _cell_problem(first, atoms) if axes.any() else None
            if not math.isfinite(energies[-1] + forces[-1]):
                problem = "the energy or a force is not finite"
            if problem:
                cause = contact_of(atoms.calc) or "the calculator may not describe this structure or pressure"
                raise ComputationError(f"{problem} at step {step}; {cause}")
            if progress:
                progress(step / max(steps, 1), f"step {step}, largest force {forces[-1]:.3g} eV/Å")
            if stop and stop():
                break
        results = results_of(atoms)
    relaxed = start.copy()
    relaxed.positions = atoms.positions
    relaxed.cell[start.cell.any(axis=1)] = atoms.cell[start.cell.any(axis=1)]
    if start.cell.rank < 3:
        results.pop("stress", None)
    relaxed.info |= {"relax_converged": bool(converged), "relax_steps": len(forces) - 1}
    return Relaxation(
        atoms=with_results(relaxed, results),
        energy=results["energy"],
        converged=bool(converged),
        steps=len(forces) - 1,
        force=forces[-1],
        fmax=fmax,
        pressure=pressure,
        cell=mode,
        volume_change=float(atoms.cell.volume / abs(np.linalg.det(first)) - 1) if axes.any() else 0.0,
        energies=np.array(energies),
        forces=np.array(forces),
        contact=contact_of(atoms.calc),
        contact_steps=contacts,
    )


@contextmanager
def _searching(energies: list[float]) -> Iterator[None]:
    """Blame the search, and not the input, for a structure that is refused once there are `energies`."""
    with warnings.catch_warnings():
        # SciPy warns at every step of an error near 1e-12 in the logarithm of a cell's deformation.
        warnings.filterwarnings("ignore", r"logm result may be inaccurate.*e-(09|1\d)")
        try:
            yield
        except InputError as error:
            if not energies:
                raise
            raise ComputationError(f"step {len(energies)} led to a structure that is refused: {error}") from None


def check_relaxation(
    *, cell: bool | str, fmax: float, steps: int, pressure: float, symmetry: float | None, optimiser: str
) -> None:
    """Refuse settings that suit no structure."""
    _cell_word(cell)
    if not 0 < fmax < math.inf:
        raise InputError(f"fmax must be a positive number of eV/Å, not {fmax}")
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"steps must be a whole number from 0, not {steps}")
    if not math.isfinite(pressure):
        raise InputError(f"the pressure must be a finite number of GPa, not {pressure}")
    if symmetry is not None and (isinstance(symmetry, bool) or not 0 < symmetry < 1):
        raise InputError(f"symmetry is a tolerance between 0 and 1 Å, such as 0.01, not {symmetry}")
    if optimiser.lower() not in OPTIMISERS:
        raise InputError(f"the optimiser {optimiser!r} is not known; choose {', '.join(OPTIMISERS)}")


def _cell_word(cell: bool | str) -> str:
    word = cell.strip().lower() if isinstance(cell, str) else "all" if cell else "none"
    if word not in CELLS and named_axes(word) is None:
        raise InputError(f"cell {cell!r} is not known; choose {', '.join(CELLS)}, or vectors such as ab")
    return word


def _free_cell(atoms: Atoms, word: str, pressure: float) -> tuple[str, NDArray[np.bool_]]:
    """Return a word for what of the cell is free, and which of its vectors are."""
    if word == "auto":
        word = "none" if atoms.constraints or open_axes(atoms).any() else "all"
    axes = named_axes(word)
    if axes is None:
        axes = atoms.pbc & (word != "none")
    if (axes & ~atoms.pbc).any() or (word == "volume" and not atoms.pbc.all()):
        periodic = ", ".join(np.array(list("abc"))[atoms.pbc]) or "no vector"
        raise InputError(f"--cell {word} does not suit a structure that is periodic along {periodic}; pass --cell all")
    if pressure and not atoms.pbc.all():
        raise InputError("a pressure needs a structure that is periodic in three directions")
    if pressure and not axes.any():
        raise InputError(
            "a pressure does nothing to a fixed cell, which is the default with vacuum or held atoms; pass --cell all"
        )
    return word if word == "volume" else "".join(np.array(list("abc"))[axes]) or "none", axes


def _target(atoms: Atoms, mode: str, axes: NDArray[np.bool_], load: float, symmetry: float | None) -> Any:
    """Constrain `atoms`, and return what the optimiser is to move."""
    added = []
    if symmetry is not None:
        added.append(symmetry_constraint(atoms, symmetry, strain_projector(atoms, axes) if axes.any() else np.eye(3)))
    if axes.any() and not axes.all():
        # A sheet or a wire may have no other vectors. Any will do, since the filter multiplies stress by volume.
        atoms.cell = atoms.cell.complete()
        added.append(StrainWithin(strain_projector(atoms, axes), load))
    atoms.set_constraint([*added, *atoms.constraints])
    return FrechetCellFilter(atoms, hydrostatic_strain=mode == "volume", scalar_pressure=load) if axes.any() else atoms


def _cell_problem(first: Array, atoms: Atoms) -> str | None:
    """Say whether the cell has left all reason. A loose first guess may shrink a great deal, and still be sound."""
    if not np.isfinite(atoms.cell).all():
        return "the cell is not finite"
    stretches = np.linalg.svd(np.linalg.solve(first, atoms.cell), compute_uv=False)
    ratio, volume = float(stretches.prod()), atoms.cell.volume / len(atoms)
    thinnest = 1 / np.linalg.norm(atoms.cell.reciprocal()[atoms.pbc], axis=1).max()
    if (ratio < 1 / 3 and volume < 3 and atoms.pbc.all()) or (stretches[-1] < 1 / 3 and thinnest < 1):
        return f"the cell collapsed to {ratio:.0%} of its volume"
    if ratio > 10 or stretches[0] > 4:
        return f"the cell flew apart, to {stretches[0]:.1f} times its length"
    return None
