"""The conditions of molecular dynamics, and the structure and velocities that it starts from."""

import math
from dataclasses import dataclass

import numpy as np
from ase import Atoms, constraints, units

from heptad.shared.errors import InputError

from .freedom import Array, Fix, hold, named_axes
from .snapshots import unlabelled

ENSEMBLES = ("nve", "nvt", "npt")
THERMOSTATS = ("bussi", "langevin")
# These constraints exert no net force or torque.
_INTERNAL = (constraints.FixBondLengths, constraints.FixInternals, constraints.FixLinearTriatomic)
_UNITLESS = ("velocities", "velocity", "velo", "vel", "vels")


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Everything that decides a trajectory, except its structure, its calculator and its length."""

    ensemble: str = "nvt"
    temperature: float = 300.0  # K: of the thermostat, and of velocities that are drawn
    pressure: float = 0.0  # GPa, in NPT
    timestep: float = 1.0  # fs
    interval: int = 10  # steps between frames
    log_interval: int = 10  # steps between rows of the log
    thermostat: str = "bussi"  # in NVT; NPT has Nosé-Hoover chains
    thermostat_time: float = 100.0  # fs
    barostat: str = "isotropic"  # in NPT: "isotropic", "full", or the vectors that may stretch, such as "ab"
    barostat_time: float = 1000.0  # fs
    draw_velocities: bool = False  # even for a structure that has its own
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("ensemble", "thermostat", "barostat"):
            object.__setattr__(self, name, str(getattr(self, name)).strip().lower())
        for name in ("temperature", "pressure", "timestep", "thermostat_time", "barostat_time"):
            object.__setattr__(self, name, value := float(getattr(self, name)))
            signed, at_rest = name == "pressure", name == "temperature" and self.ensemble == "nve" and value == 0
            if not math.isfinite(value) or not (value > 0 or signed or at_rest):
                raise InputError(f"{flag(name)} must be a {'finite' if signed else 'positive'} number, not {value}")
        for name, least in (("interval", 1), ("log_interval", 1), ("seed", 0)):
            if not isinstance(count := getattr(self, name), int | np.integer) or count < least:
                raise InputError(f"{flag(name)} must be a whole number from {least}, not {count}")
            object.__setattr__(self, name, int(count))
        for name, known in (("ensemble", ENSEMBLES), ("thermostat", THERMOSTATS)):
            if getattr(self, name) not in known:
                raise InputError(f"{flag(name)} {getattr(self, name)!r} is not known; choose {', '.join(known)}")
        if self.barostat not in ("isotropic", "full") and named_axes(self.barostat) is None:
            raise InputError(f"--barostat {self.barostat!r} is not known; choose isotropic, full or vectors such as ab")
        for name, ensemble in (("pressure", "npt"), ("barostat", "npt"), ("thermostat", "nvt")):
            if self.ensemble != ensemble and getattr(self, name) != getattr(Conditions, name):
                raise InputError(f"{flag(name)} has no effect in {self.ensemble}; pass --ensemble {ensemble}")
        for name, ensembles in (("thermostat_time", ("nvt", "npt")), ("barostat_time", ("npt",))):
            if self.ensemble in ensembles and getattr(self, name) < 2 * self.timestep:
                raise InputError(f"{flag(name)} is in fs, and must be several time steps of {self.timestep:g} fs")


def flag(name: str) -> str:
    """Return the command's option for a field of `Conditions`."""
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Start:
    """A structure with its first momenta, ready to run."""

    atoms: Atoms
    conditions: Conditions
    freedom: int  # the degrees of freedom that share the kinetic energy
    stream: int  # tells apart the random numbers of the structures of one seed
    drawn: bool  # whether the velocities were drawn, and not the structure's own
    remark: str | None


def prepare(structure: Atoms, conditions: Conditions, fix: Fix, stream: int) -> Start:
    """Check that a structure suits the conditions, hold its atoms, and give it velocities."""
    atoms = unlabelled(structure)
    hold(atoms, fix)
    masses = atoms.get_masses()[:, None]
    if not (np.isfinite(masses).all() and (masses > 0).all() and np.isfinite(atoms.get_momenta()).all()):
        raise InputError("dynamics needs positive masses and finite velocities")
    if conditions.ensemble == "npt":
        _check_barostat(atoms, conditions.barostat)
    moving = straightened(atoms)
    try:
        freedom = int(moving.get_number_of_degrees_of_freedom())
    except NotImplementedError:
        raise InputError("ASE cannot count the degrees of freedom under this structure's constraints") from None
    moving.set_momenta(atoms.get_momenta())
    drawn = conditions.draw_velocities or not moving.get_momenta().any()
    if drawn:
        random = np.random.default_rng([conditions.seed, stream, 0])
        moving.set_momenta(random.standard_normal((len(atoms), 3)) * np.sqrt(masses))
    momenta = moving.get_momenta()
    # Without friction, the motion of the whole is conserved. It then takes no share of the heat.
    if conditions.thermostat != "langevin" and all(isinstance(held, _INTERNAL) for held in atoms.constraints):
        rigid, count = _rigid_motion(atoms, momenta)
        if drawn or conditions.ensemble != "nve":
            momenta, freedom = momenta - rigid, freedom - count
        elif np.abs(rigid).max() < 1e-4 * np.abs(momenta).max():
            freedom -= count
    if freedom < 1:
        raise InputError("no atom is free to move against the others; hold fewer, or pass --repeat for a larger cell")
    heat = float((momenta**2 / masses).sum())
    if drawn:
        momenta = momenta * math.sqrt(freedom * units.kB * conditions.temperature / heat)
    elif conditions.ensemble != "nve" and heat < 1e-9:
        raise InputError("its atoms all move as one, so a thermostat cannot start; pass --draw-velocities")
    atoms.set_momenta(momenta, apply_constraint=False)
    unitless = [name for name in atoms.arrays if name.lower() in _UNITLESS]
    for name in unitless:
        del atoms.arrays[name]
    remark = None
    if unitless and drawn and not conditions.draw_velocities:
        remark = f"the column {unitless[0]!r} has no known unit, so velocities were drawn; give ASE's `momenta`"
    return Start(atoms, conditions, freedom, stream, drawn, remark)


def straightened(atoms: Atoms) -> Atoms:
    """Return a copy in which atoms that are held along some cell vectors keep to a line or a plane instead.

    The two allow the same positions. But in an oblique cell FixScaled projects obliquely, and does work on the atoms.
    """
    copy, kept = atoms.copy(), []
    for held in copy.constraints:
        if not isinstance(held, constraints.FixScaled):
            kept.append(held)
            continue
        free = np.array(atoms.cell.complete())[~held.mask]
        if len(free) == 2:
            kept.append(constraints.FixedPlane(held.index, np.cross(*free)))
        else:
            kept.append(constraints.FixedLine(held.index, free[0]) if len(free) else constraints.FixAtoms(held.index))
    copy.set_constraint(kept)
    return copy


def _rigid_motion(atoms: Atoms, momenta: Array) -> tuple[Array, int]:
    """Return the part of the momenta that moves or, without a cell, turns the whole, and its degrees of freedom."""
    masses = atoms.get_masses()[:, None]
    drift = momenta.sum(axis=0) / masses.sum()
    if atoms.pbc.any() or len(atoms) == 1:
        return masses * drift, 3
    arms = atoms.positions - atoms.get_center_of_mass()
    inertia = (masses * arms**2).sum() * np.eye(3) - (masses * arms).T @ arms
    spin = np.linalg.lstsq(inertia, np.cross(arms, momenta).sum(axis=0), rcond=1e-10)[0]
    # A straight molecule of three atoms or more bends at once, so only a pair has two rotations.
    return masses * (drift + np.cross(spin, arms)), 5 if len(atoms) == 2 else 6


def _check_barostat(atoms: Atoms, barostat: str) -> None:
    if atoms.constraints:
        raise InputError("ASE's barostats take no held atoms; release them, or pass --ensemble nvt")
    if atoms.cell.rank < 3 or not atoms.pbc.any():
        raise InputError("npt needs a periodic cell of three vectors; pass --ensemble nvt")
    axes = named_axes(barostat)
    if not (atoms.pbc if axes is None else atoms.pbc[axes]).all():
        periodic = "".join(np.array(list("abc"))[atoms.pbc])
        raise InputError(f"the structure is periodic along {periodic} alone; pass --barostat {periodic}")
