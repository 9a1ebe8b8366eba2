"""Molecular dynamics: its order of accuracy, its ensembles, and restarts that change nothing."""

import gc
import itertools
import signal
import sys
import weakref
from dataclasses import replace
from types import ModuleType

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.constraints import FixAtoms, FixScaled

from heptad.materials.properties import dynamics, integration
from heptad.materials.properties.dynamics import simulate, simulate_many
from heptad.materials.properties.ensembles import Conditions
from heptad.shared import ComputationError, InputError

SHIFTS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
ENSEMBLES = {
    "nve": Conditions(ensemble="nve"),
    "bussi": Conditions(),
    "langevin": Conditions(thermostat="langevin"),
    **{name: Conditions(ensemble="npt", barostat=name, pressure=1) for name in ("isotropic", "full", "ac")},
}


class Springs(Calculator):
    """A quick crystal without memory: each pair that was adjacent in `reference` has the energy k (r - r₀)² / 2."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, reference, k=2.0, watch=None):
        super().__init__()
        shifts = SHIFTS if reference.pbc.all() else np.zeros((1, 3))
        positions = reference.positions
        lengths = np.linalg.norm(positions[None, :, None] - positions[:, None, None] + shifts @ reference.cell, axis=-1)
        self.first, self.second, images = np.nonzero((lengths > 0) & (lengths < 2.7))
        self.shifts, self.rest = shifts[images], lengths[self.first, self.second, images]
        self.k, self.watch, self.seen, self.calls = k, watch, None, 0

    def check_state(self, atoms, tol=None):
        return [] if atoms.positions.tobytes() + atoms.cell.array.tobytes() == self.seen else ["positions"]

    def calculate(self, atoms, *arguments):
        self.seen = atoms.positions.tobytes() + atoms.cell.array.tobytes()
        bonds = atoms.positions[self.second] - atoms.positions[self.first] + self.shifts @ atoms.cell.array
        lengths = np.linalg.norm(bonds, axis=1)
        pulls = (self.k * (1 - self.rest / lengths))[:, None] * bonds
        forces = np.zeros((len(atoms), 3))
        np.add.at(forces, self.first, pulls)
        self.results = {"energy": self.k * ((lengths - self.rest) ** 2).sum() / 4, "forces": forces}
        if atoms.pbc.all():
            self.results["stress"] = (bonds.T @ pulls).ravel()[[0, 4, 8, 5, 2, 1]] / 2 / atoms.cell.volume
        self.calls += 1
        if self.watch:
            self.watch(self)


def crystal():
    """Four atoms in a cell that is neither orthogonal nor triangular."""
    return bulk("Cu") * (2, 2, 1)


def go(conditions, steps, atoms=None, **keywords):
    return simulate(atoms or crystal(), Springs(crystal()), conditions, steps=steps, **keywords)


def contents(out):
    return out.read_bytes(), out.with_suffix(".log.csv").read_bytes()


@pytest.fixture
def model(monkeypatch):
    """Return the name under which the command finds a calculator."""

    def name(calculator):
        module = ModuleType("provided")
        module.calculator = calculator
        monkeypatch.setitem(sys.modules, "provided", module)
        return "provided:calculator"

    return name


@pytest.fixture
def file(tmp_path):
    ase.io.write(tmp_path / "in.traj", crystal())
    return tmp_path / "in.traj"


@pytest.mark.parametrize("name", ["nve", "isotropic", "full", "ac"])
def test_the_error_of_the_conserved_quantity_falls_fourfold_when_the_step_halves(name):
    conditions = replace(ENSEMBLES[name], log_interval=1, interval=1000, barostat_time=300)
    coarse, fine = (go(replace(conditions, timestep=dt), int(120 / dt)).excursion for dt in (4, 2))
    assert coarse / fine == pytest.approx(4, rel=0.1)


def test_a_bond_vibrates_at_its_frequency_with_the_velocities_that_it_was_given():
    dimer = Atoms("Cu2", [[0, 0, 0], [2.5, 0, 0]], velocities=[[-0.01, 0, 0], [0.01, 0, 0]])
    result = simulate(dimer, Springs(dimer), Conditions(ensemble="nve", timestep=0.5), steps=100)
    omega = np.sqrt(2 * 2.0 / dimer.get_masses()[0])
    expected = 2.5 + 0.02 / omega * np.sin(omega * result.log["time_ps"] * 1000 * units.fs)
    assert [frame.get_distance(0, 1) for frame in result.frames] == pytest.approx(expected, abs=1e-5)
    assert result.log["temperature_K"][0] == pytest.approx(2 * dimer.get_kinetic_energy() / units.kB)
    assert (result.drawn, result.pressure) == (False, None)


@pytest.mark.parametrize("name", ["bussi", "langevin"])
def test_a_thermostat_gives_the_canonical_mean_and_variance(name):
    conditions = replace(
        ENSEMBLES[name], temperature=100, timestep=6, thermostat_time=40, log_interval=2, interval=9999
    )
    result = go(conditions, 2500)
    heat = result.log["temperature_K"]
    assert heat.mean() == pytest.approx(100, rel=0.08)
    assert heat.var() / heat.mean() ** 2 == pytest.approx(2 / (9 if name == "bussi" else 12), rel=0.25)
    # Each of the nine vibrations holds kT/2. A thermostat that miscounted them would give a third more.
    assert result.log["potential_eV"].mean() == pytest.approx(4.5 * units.kB * 100, rel=0.12)
    assert result.excursion is None if name == "langevin" else result.excursion < 0.5 * units.kB * 100


def test_the_barostat_reaches_the_pressure_and_the_volume_of_the_equation_of_state():
    conditions = Conditions(
        ensemble="npt", pressure=5, timestep=5, thermostat_time=60, barostat_time=1000, log_interval=1, interval=9999
    )
    result = go(conditions, 1200)
    assert result.pressure == pytest.approx(5, abs=0.1)
    assert result.temperature == pytest.approx(300, rel=0.1)
    assert result.log["kinetic_eV"][600:].mean() == pytest.approx(4.5 * units.kB * 300, rel=0.1)

    def free_energy(volume):
        """Of the static crystal, its nine harmonic vibrations and its centre of mass."""
        atoms, springs = crystal(), Springs(crystal())
        atoms.set_cell(atoms.cell * (volume / atoms.get_volume()) ** (1 / 3), scale_atoms=True)
        moved = [
            Atoms(atoms.numbers, atoms.positions + step, cell=atoms.cell, pbc=True)
            for step in 1e-6 * np.eye(12).reshape(12, 4, 3)
        ]
        stiffness = np.linalg.eigvalsh([-springs.get_forces(each).ravel() / 1e-6 for each in moved])[3:]
        return springs.get_potential_energy(atoms) + units.kB * 300 * (np.log(stiffness).sum() / 2 - np.log(volume))

    slope = (free_energy(result.volume + 0.1) - free_energy(result.volume - 0.1)) / 0.2
    assert -slope / units.GPa == pytest.approx(5, abs=0.15)


def test_a_barostat_changes_only_what_it_is_told_to():
    box = bulk("Cu", cubic=True)
    cells = {name: simulate(box, Springs(box), ENSEMBLES[name], steps=20).atoms.cell for name in list(ENSEMBLES)[3:]}
    assert np.ptp(cells["isotropic"].lengths()) < 1e-12 < abs(cells["isotropic"][0, 0] - 3.61)
    assert (np.abs(cells["ac"].lengths() - 3.61) > 1e-9).tolist() == [True, False, True]
    assert np.abs(cells["full"].angles() - 90).max() > 1e-6


def test_a_molecule_starts_at_the_temperature_and_neither_flies_nor_spins():
    water = molecule("H2O")
    first, *_, last = simulate(water, Springs(water), Conditions(temperature=400), steps=20).frames
    assert first.get_kinetic_energy() == pytest.approx(1.5 * units.kB * 400)
    assert np.abs([last.get_momenta().sum(axis=0), last.get_angular_momentum()]).max() < 1e-10


@pytest.mark.parametrize("name", ["nve", "bussi", "langevin"])
def test_held_atoms_stay_and_selective_dynamics_in_an_oblique_cell_does_no_work(name):
    start = crystal()
    start.set_constraint([FixAtoms([0]), FixScaled([0, 1], [True, False, False]), FixScaled([2], [True, True, False])])
    result = go(replace(ENSEMBLES[name], log_interval=1), 60, start, fix="0")
    moved = np.abs(result.atoms.get_scaled_positions(wrap=False) - start.get_scaled_positions(wrap=False)) > 1e-12
    assert moved.tolist() == [[False] * 3, [False, True, True], [False, False, True], [True] * 3]
    assert result.log["kinetic_eV"][0] == pytest.approx(3 * units.kB * 300)
    assert (result.excursion or 0) < 2e-5


@pytest.mark.parametrize("name", ENSEMBLES)
def test_two_runs_of_n_steps_equal_one_of_2n_bit_for_bit(name, tmp_path):
    conditions, whole, halves = replace(ENSEMBLES[name], interval=4), tmp_path / "a.extxyz", tmp_path / "b.extxyz"
    one = go(conditions, 26, out=whole)
    go(conditions, 13, out=halves)
    two = go(conditions, 26, out=halves, resume=True)
    assert contents(whole) == contents(halves)
    assert one.atoms == two.atoms
    assert np.array_equal(one.atoms.get_momenta(), two.atoms.get_momenta())
    assert [frame.info["step"] for frame in ase.io.read(halves, ":")] == list(range(0, 26, 4))


def test_frames_reach_the_disk_as_the_run_goes_and_a_kill_is_repaired(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def kill(calculator):
        if calculator.calls == 9:
            raise Killed

    out, conditions = tmp_path / "run.extxyz.gz", Conditions(interval=1, log_interval=1)
    whole = go(conditions, 12)
    monkeypatch.setattr(dynamics, "SAVING_SECONDS", -1)
    with pytest.raises(Killed):
        simulate(crystal(), Springs(crystal(), watch=kill), conditions, steps=12, out=out)
    assert len(ase.io.read(out, ":")) == 8
    for path in (out, tmp_path / "run.log.csv"):
        path.write_bytes(path.read_bytes() + b"half a li")
    resumed = go(conditions, 12, out=out, resume=True)
    assert not resumed.frames
    assert all(np.array_equal(resumed.log[name], column) for name, column in whole.log.items())
    for written, frame in zip(ase.io.read(out, ":"), whole.frames, strict=True):
        assert written.get_momenta() == pytest.approx(frame.get_momenta(), abs=1e-8)
        assert written.get_forces() == pytest.approx(Springs(crystal()).get_forces(frame), abs=1e-8)


def test_written_frames_do_not_pile_up_in_memory(tmp_path, monkeypatch):
    alive, attach = weakref.WeakSet(), integration.with_results

    def watched(atoms, results):
        alive.add(attach(atoms, results).calc)
        return atoms

    monkeypatch.setattr(integration, "with_results", watched)
    monkeypatch.setattr(integration, "LEG", 5)
    monkeypatch.setattr(dynamics, "UNCOLLECTED_ATOMS", 70)
    gc.disable()
    try:
        go(Conditions(interval=1), 40, out=tmp_path / "run.extxyz")
        assert 0 < len(alive) < 10
    finally:
        gc.enable()


def test_only_the_same_run_is_resumed(tmp_path):
    out = tmp_path / "run.extxyz"
    go(Conditions(), 10, out=out, resume=True)
    before = contents(out)
    for conditions, keywords, message in [
        (Conditions(temperature=400), {}, "--temperature 300"),
        (Conditions(), {"fix": "0"}, "other atoms held"),
        (Conditions(), {"atoms": bulk("Cu") * (2, 1, 2)}, "another structure"),
    ]:
        with pytest.raises(InputError, match=message):
            go(conditions, 20, out=out, resume=True, **keywords)
    with pytest.raises(InputError, match="another model"):
        simulate(crystal(), Springs(crystal(), k=3), steps=20, out=out, resume=True)
    assert go(Conditions(), 5, out=out, resume=True).steps == 10
    assert contents(out) == before
    for path, message in [(out, "has changed"), (tmp_path / "run.restart", "damaged")]:
        path.write_bytes(path.read_bytes()[:-3] + b"abc")
        with pytest.raises(InputError, match=message):
            go(Conditions(), 20, out=out, resume=True)
    (tmp_path / "run.restart").unlink()
    with pytest.raises(InputError, match="missing"):
        go(Conditions(), 20, out=out, resume=True)


def test_ctrl_c_keeps_every_step_and_the_command_resumes(run, model, file, tmp_path):
    def interrupt(calculator):
        if calculator.calls == 8:
            signal.raise_signal(signal.SIGINT)

    arguments = ("md", model(Springs(crystal(), watch=interrupt)), file, "--steps", 20, "--ensemble", "npt", "--json")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        record = run(*arguments, "--out", tmp_path / "a.extxyz")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (record["interrupted"], record["results"][0]["steps"], "--resume" in run.stderr) == (True, 7, True)
    assert run(*arguments, "--out", tmp_path / "a.extxyz", "--resume", "--plot", tmp_path / "a.png")["results"][0][
        "finished"
    ]
    run(*arguments, "--out", tmp_path / "b.extxyz")
    assert contents(tmp_path / "a.extxyz") == contents(tmp_path / "b.extxyz")
    assert (tmp_path / "a.png").stat().st_size > 5000


def test_a_contact_is_told_once_and_counted_across_a_restart(run, model, file, tmp_path):
    def touch(calculator):
        calculator.contact = "atoms 0 and 1 are too close" if calculator.calls > 3 else None

    arguments = ("md", model(Springs(crystal(), watch=touch)), file, "--out", tmp_path / "a.extxyz", "--json")
    assert run(*arguments, "--steps", 105)["results"][0]["contact_steps"] == 103
    assert run.stderr.count("too close") == 1
    [result] = run(*arguments, "--steps", 110, "--resume")["results"]
    assert (result["contact"], result["contact_steps"]) == ("at step 3, atoms 0 and 1 are too close", 108)


def test_a_run_that_blows_up_keeps_its_sound_steps(run, model, file, tmp_path):
    def spoil(calculator):
        calculator.results["forces"] *= np.nan if calculator.calls > 5 else 1

    out = tmp_path / "run.extxyz"
    for calculator, flags, cause in [
        (Springs(crystal()), ("--timestep", 45), "blew up"),
        (Springs(crystal(), watch=spoil), (), "step 5: the calculator gave forces with a value that is not finite"),
    ]:
        arguments = ("md", model(calculator), file, "--ensemble", "nve", "--interval", 1, "--out", out, *flags)
        message = run(*arguments, status=1)
        frames = ase.io.read(out, ":")
        assert cause in message
        assert f"Its {len(frames) - 1} sound steps are in {out}" in message
        assert np.isfinite([frame.get_forces() for frame in frames]).all()
    with pytest.raises(ComputationError, match="step 1: the cell collapsed"):
        go(Conditions(ensemble="npt", pressure=1e7), 10)


def test_several_runs_differ_from_each_other_and_not_with_the_number_of_processes(tmp_path):
    small = bulk("Cu") * (2, 1, 1)
    structures = [small, bulk("Fe") * 2, small]
    for jobs in (1, 2):
        outcome = simulate_many(structures, "emt", steps=110, out=tmp_path / f"{jobs}.extxyz", jobs=jobs)
        assert (list(outcome.results), list(outcome.failures)) == ([0, 2], [1])
    assert contents(tmp_path / "1-0.extxyz") == contents(tmp_path / "2-0.extxyz") != contents(tmp_path / "2-2.extxyz")
    assert contents(tmp_path / "1-2.extxyz") == contents(tmp_path / "2-2.extxyz")
    assert go(Conditions(seed=1), 1).atoms != go(Conditions(seed=2), 1).atoms


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pressure", 1), "pass --ensemble npt"),
        (("--ensemble", "npt", "--fix", 0), "no held atoms"),
        (("--temperature", 0), "positive"),
        (("--timestep", "nan"), "positive"),
        (("--thermostat-time", 0.1), "is in fs"),
        (("--fix", "Cu"), "no atom is free"),
        (("--repeat", "2x2"), "3x3x1"),
        (("--repeat", 1000), "limit"),
        (("--out", "run.traj"), ".extxyz"),
    ],
)
def test_the_command_refuses_what_cannot_run_and_writes_nothing(run, file, tmp_path, flags, message):
    assert message in run("md", "emt", file, "--out", tmp_path / "run.extxyz", *flags, status=2)
    assert list(tmp_path.iterdir()) == [file]


def test_the_command_goes_on_from_the_last_frame_of_another_run(run, file, tmp_path):
    first, second = tmp_path / "first.extxyz", tmp_path / "second.extxyz"
    assert "drawn at 300 K" in run(
        "md", "emt", file, "--repeat", "1x1x2", "--steps", 2, "--interval", 2, "--out", first
    )
    assert "from the file" in run("md", "emt", first, "--index", -1, "--ensemble", "nve", "--steps", 1, "--out", second)
    assert ase.io.read(second).get_momenta() == pytest.approx(ase.io.read(first).get_momenta(), abs=1e-7)
    assert len(ase.io.read(second)) == 8
    assert "also an input" in run("md", "emt", first, "--index", -1, "--out", first, status=2)


def test_a_structure_that_is_refused_on_the_way_is_a_failure_of_the_run(monkeypatch):
    def refuse(calculator):
        if calculator.calls > 3:
            raise InputError("atoms lie on top of each other")

    monkeypatch.setattr(integration, "LEG", 1)
    with pytest.raises(ComputationError, match=r"stopped at step .*on top"):
        simulate(crystal(), Springs(crystal(), watch=refuse), ENSEMBLES["nve"], steps=9)
