"""A stretch of molecular dynamics by ASE's integrators, from one saved state to the next. It touches no file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import MTKNPT, IsotropicMTKNPT, MaskedMTKNPT
from ase.md.verlet import VelocityVerlet

from heptad.shared.errors import ComputationError, InputError

from .calculators import calculating, contact_of, forget
from .ensembles import Conditions, Start, straightened
from .freedom import Array, named_axes
from .snapshots import results_of, with_results

# A leg never runs past a multiple of this many steps, and the calculator starts afresh at each. So the rounding
# errors of one that keeps a neighbour list do not depend on which worker had the leg before.
LEG = 100
# No sound run moves an atom this far in one step, in Å, or changes its volume by this factor.
LONGEST_MOVE = 1.0
WIDEST_SWELLING = 20.0


@dataclass(frozen=True)
class State:
    """All that the next step depends on."""

    step: int
    arrays: dict[str, Array]  # positions, momenta, cell, "result.*" of the calculator and "integrator.*"
    random: dict[str, Any]

    def atoms(self, start: Start) -> Atoms:
        """Return the structure of this moment, with its velocities and results."""
        atoms = _placed(start.atoms.copy(), self)
        atoms.info |= {"step": self.step, "time_ps": self.step * start.conditions.timestep / 1000}
        results = {name[7:]: value.copy() for name, value in self.arrays.items() if name.startswith("result.")}
        return with_results(atoms, results | {"energy": float(results["energy"])})


@dataclass(frozen=True)
class Task:
    """Go from `state`, or from the start, towards step `last`. `verify` that the calculator is that of the state."""

    start: Start
    state: State | None
    last: int
    verify: bool = False


@dataclass
class Leg:
    """What some steps gave. `state` is the last sound one, or None if there is no new one."""

    state: State | None = None
    frames: list[Atoms] = field(default_factory=list)
    rows: list[dict[str, float]] = field(default_factory=list)
    contact: str | None = None
    contact_steps: int = 0
    failure: str | None = None


class _Moving(Atoms):  # type: ignore[misc]
    """Atoms as the integrators are to see them."""

    freedom: int
    first_volume: float

    def get_number_of_degrees_of_freedom(self) -> int:
        # The thermostats ask for this. ASE's count includes the motion of the whole, and would make a small cell hot.
        return self.freedom

    def get_potential_energy(self, force_consistent: bool = False, apply_constraint: bool = True) -> Any:
        # The barostats ask for a free energy, which few potentials list.
        listed = "free_energy" in getattr(self.calc, "implemented_properties", ())
        return super().get_potential_energy(listed, apply_constraint)

    def get_forces(self, *arguments: Any, **keywords: Any) -> Any:
        # This is looked at within a step, since the neighbours of a crushed cell could fill the memory.
        ratio = self.cell.volume / self.first_volume if self.first_volume else 1.0
        if not 1 / WIDEST_SWELLING < ratio < WIDEST_SWELLING:
            raise ComputationError("the cell collapsed" if ratio < 1 else "the cell flew apart")
        return super().get_forces(*arguments, **keywords)


def advance(task: Task, calculator: Any, pause: Callable[[], bool] | None = None) -> Leg:
    """Run one leg, which ends early once `pause()` is true."""
    start, state, conditions = task.start, task.state, task.start.conditions
    step = first = state.step if state else 0
    if step % LEG == 0 or task.verify:
        forget(calculator)
    atoms = _Moving(straightened(start.atoms))
    atoms.freedom, atoms.first_volume, atoms.calc = start.freedom, start.atoms.cell.volume, calculator
    random = np.random.default_rng([conditions.seed, start.stream, 1])
    integrator = _integrator(atoms, conditions, random)
    variables = _variables(integrator)
    if state:
        _restore(state, atoms, variables, random)
    leg = Leg()

    def record() -> None:
        results = results_of(atoms)
        arrays = {"positions": atoms.positions, "momenta": atoms.get_momenta(), "cell": atoms.cell}
        arrays |= {f"result.{name}": value for name, value in results.items()}
        arrays |= {name: getattr(*place) for name, place in variables.items()}
        _check_speed(atoms, conditions.timestep)
        now = State(
            step, {name: np.array(value, float) for name, value in arrays.items()}, {**random.bit_generator.state}
        )
        if step % conditions.log_interval == 0:
            leg.rows.append(_row(step, atoms, results, integrator, conditions))
        if step % conditions.interval == 0:
            leg.frames.append(now.atoms(start))
        if contact := contact_of(calculator):
            leg.contact = leg.contact or f"at step {step}, {contact}"
            leg.contact_steps += 1
        leg.state = now

    try:
        with calculating(), np.errstate(over="ignore", invalid="ignore"):
            if state is None:
                if conditions.ensemble == "npt":
                    atoms.get_stress()  # Refuse a calculator without stress before anything is written.
                record()
            elif task.verify:
                _check_calculator(atoms, state)
            for step in range(step + 1, min(task.last, (step // LEG + 1) * LEG) + 1):  # noqa: B007, B020
                integrator.step()
                record()
                if pause and pause():
                    break
    except (InputError, ComputationError) as error:
        if isinstance(error, InputError) and step == first:
            raise
        contact = contact_of(calculator)
        leg.failure = f"the run stopped at step {step}: {str(error).rstrip('.')}" + (f"; {contact}" if contact else "")
    return leg


def _integrator(atoms: Atoms, conditions: Conditions, random: np.random.Generator) -> Any:
    dt, coupling, kelvin = conditions.timestep * units.fs, conditions.thermostat_time * units.fs, conditions.temperature
    if conditions.ensemble == "nve":
        return VelocityVerlet(atoms, dt)
    if conditions.thermostat == "langevin":
        return Langevin(atoms, dt, temperature_K=kelvin, friction=1 / coupling, fixcm=False, rng=random)
    if conditions.ensemble == "nvt":
        return Bussi(atoms, dt, temperature_K=kelvin, taut=coupling, rng=random)
    baths = {
        "temperature_K": kelvin,
        "pressure_au": conditions.pressure * units.GPa,
        "tdamp": coupling,
        "pdamp": conditions.barostat_time * units.fs,
    }
    if (axes := named_axes(conditions.barostat)) is not None:
        return MaskedMTKNPT(atoms, dt, mask=tuple(axes), **baths)
    return (IsotropicMTKNPT if conditions.barostat == "isotropic" else MTKNPT)(atoms, dt, **baths)


def _variables(integrator: Any) -> dict[str, tuple[Any, str]]:
    """Return where each real number or array of an integrator and of its baths lives. ASE has no restart for them."""
    baths = {name: part for name, part in vars(integrator).items() if name.endswith(("thermostat", "barostat"))}
    return {
        f"integrator.{prefix}.{name}": (owner, name)
        for prefix, owner in {"main": integrator, **baths}.items()
        for name, value in vars(owner).items()
        if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype == float)
    }


def _placed(atoms: Atoms, state: State) -> Atoms:
    atoms.set_cell(state.arrays["cell"], apply_constraint=False)
    atoms.set_positions(state.arrays["positions"], apply_constraint=False)
    atoms.set_momenta(state.arrays["momenta"].copy(), apply_constraint=False)
    return atoms


def _restore(state: State, atoms: Atoms, variables: dict[str, tuple[Any, str]], random: np.random.Generator) -> None:
    saved = {name: value.shape for name, value in state.arrays.items() if name.startswith("integrator.")}
    if saved != {name: np.shape(getattr(*place)) for name, place in variables.items()}:
        raise InputError("the run was begun with another release of ASE, whose integrator differs; resume it with that")
    _placed(atoms, state)
    for name, place in variables.items():
        setattr(*place, state.arrays[name].copy() if saved[name] else float(state.arrays[name]))
    random.bit_generator.state = state.random


def _check_calculator(atoms: Atoms, state: State) -> None:
    now, then = results_of(atoms)["energy"], float(state.arrays["result.energy"])
    if abs(now - then) > 1e-4 * len(atoms) + 2e-7 * abs(then):
        raise InputError(
            f"the run was begun with another model: at step {state.step} it had {then:.4f} eV, and this one gives "
            f"{now:.4f} eV. Pass the same model and options, or leave out --resume"
        )


def _check_speed(atoms: Atoms, timestep: float) -> None:
    dt = timestep * units.fs
    moves = (
        np.linalg.norm(atoms.get_momenta() * dt + atoms.get_forces(md=True) * dt**2 / 2, axis=1) / atoms.get_masses()
    )
    if not moves.max() < LONGEST_MOVE:
        raise ComputationError(
            f"it blew up, with atom {moves.argmax()} about to move over {LONGEST_MOVE:g} Å in one step. "
            "Relax the structure first, or shorten --timestep"
        )


def _row(step: int, atoms: Atoms, results: dict[str, Any], integrator: Any, conditions: Conditions) -> dict[str, float]:
    kinetic = atoms.get_kinetic_energy()
    row = {
        "step": step,
        "time_ps": step * conditions.timestep / 1000,
        "potential_eV": results["energy"],
        "kinetic_eV": kinetic,
        "total_eV": results["energy"] + kinetic,
    }
    if conditions.ensemble == "npt":
        row["conserved_eV"] = integrator.get_conserved_energy()
    elif conditions.thermostat != "langevin":
        row["conserved_eV"] = atoms.get_potential_energy() + kinetic - getattr(integrator, "transferred_energy", 0.0)
    row["temperature_K"] = 2 * kinetic / (atoms.freedom * units.kB)
    if atoms.pbc.any() and (volume := atoms.cell.volume):
        if "stress" in results:
            # The ideal gas's part, N k T, counts the centre of mass too.
            ideal = 2 * kinetic / 3 if atoms.constraints else len(atoms) * units.kB * row["temperature_K"]
            row["pressure_GPa"] = (ideal / volume - results["stress"][:3].mean()) / units.GPa
        row["volume_A3"] = volume
    if not np.isfinite(list(row.values())).all():
        raise ComputationError("the thermostat or the barostat diverged. Lengthen its time, or shorten --timestep")
    return {name: step if name == "step" else float(value) for name, value in row.items()}
