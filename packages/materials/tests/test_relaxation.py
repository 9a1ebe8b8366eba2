"""Relaxation, against one-dimensional searches and the symmetries that it must keep."""

import signal
import sys
import warnings
from types import ModuleType

import ase.io
import numpy as np
import pytest
import scipy.linalg
from ase import Atoms, units
from ase.build import bulk, fcc100, fcc111
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.constraints import FixAtoms, FixScaled
from scipy.optimize import minimize_scalar

from heptad.materials.frames import read_structures
from heptad.materials.properties.freedom import hold
from heptad.materials.properties.relaxation import OPTIMISERS, relax
from heptad.shared import ComputationError, InputError


class Squeezing(Calculator):
    """The energy N k log V, which has no minimum."""

    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        k, volume = self.parameters["k"] * len(atoms), atoms.get_volume()
        stress = k / volume * np.array([1, 1, 1, 0, 0, 0])
        self.results = {"energy": k * np.log(volume), "forces": np.zeros((len(atoms), 3)), "stress": stress}


def slab():
    atoms = fcc100("Cu", (1, 1, 4), a=3.7, vacuum=6, periodic=True)
    atoms.symbols[3] = "Ni"
    return atoms


def provide(monkeypatch, calculator):
    module = ModuleType("provided")
    module.calculator = calculator
    monkeypatch.setitem(sys.modules, "provided", module)
    return "provided:calculator"


@pytest.mark.parametrize("pressure", [0, 20])
def test_the_cell_reaches_the_least_enthalpy(pressure):
    def enthalpy(a):
        return EMT().get_potential_energy(bulk("Cu", a=a)) + pressure * units.GPa * a**3 / 4

    best = minimize_scalar(enthalpy, bounds=(3.2, 3.8), options={"xatol": 1e-5})
    start = bulk("Cu", a=3.7)
    start.cell[0, 0] += 0.1
    before = start.copy()
    result = relax(start, "emt", fmax=1e-4, pressure=pressure, optimiser="bfgs")
    assert result.converged
    assert result.atoms.cell.cellpar() == pytest.approx([best.x / 2**0.5] * 3 + [60] * 3, rel=2e-4)
    assert result.energies[-1] == pytest.approx(best.fun, abs=1e-6)
    assert result.energy == pytest.approx(EMT().get_potential_energy(result.atoms))
    assert result.volume_change == pytest.approx(best.x**3 / 4 / start.get_volume() - 1, abs=1e-4)
    assert start == before
    assert start.calc is None


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_finds_the_lennard_jones_bond(optimiser):
    dimer = Atoms("Ar2", [[0, 0, 0], [3.3, 0, 0]])
    result = relax(dimer, LennardJones(sigma=3), cell=True, fmax=1e-3, optimiser=optimiser)
    assert result.atoms.get_distance(0, 1) == pytest.approx(3 * 2 ** (1 / 6), abs=1e-3)
    assert (result.converged, result.cell, result.atoms.cell.rank) == (True, "none", 0)
    assert len(result.energies) == len(result.forces) == result.steps + 1


def test_by_default_only_a_free_bulk_cell_relaxes():
    cases = [(bulk("Cu"), None, "abc"), (bulk("Cu") * 2, "0", "none"), (slab(), None, "none")]
    for atoms, fix, cell in [*cases, (fcc111("Cu", (1, 1, 2)), None, "none")]:
        result = relax(atoms, "emt", steps=1, fmax=1e-9, fix=fix)
        assert result.cell == cell
        assert np.array_equal(result.atoms.cell, atoms.cell) == (cell == "none")


def test_a_sheet_relaxes_alike_however_it_lies_and_whatever_its_third_vector():
    flat = fcc111("Cu", (1, 1, 2), a=3.7)
    tilted, boxed = flat.copy(), fcc111("Cu", (1, 1, 2), a=3.7, vacuum=7, periodic=True)
    tilted.rotate(37, (1, 2, 0.5), rotate_cell=True)
    results = [
        relax(atoms, "emt", cell=cell, fmax=1e-4, optimiser="bfgs")
        for atoms, cell in [(flat, True), (tilted, True), (boxed, "ab")]
    ]
    for result, start in zip(results, (flat, tilted, boxed), strict=True):
        assert result.energy == pytest.approx(results[0].energy, abs=1e-7)
        assert result.atoms.cell[2] == pytest.approx(start.cell[2], abs=1e-9)
        assert np.cross(*start.cell[:2]) @ result.atoms.cell[:2].T == pytest.approx(0, abs=1e-8)
    assert np.abs(EMT().get_stress(results[2].atoms)[:2]).max() < 1e-5


def test_one_free_vector_or_a_free_volume_leaves_the_rest_of_an_oblique_cell():
    start = bulk("Cu", a=3.7)
    stretched = relax(start, "emt", cell="c", pressure=5, fmax=1e-3, optimiser="bfgs").atoms
    normal = np.cross(*start.cell[:2]) / start.cell.area(2)
    assert stretched.cell[:2] == pytest.approx(start.cell[:2], abs=1e-9)
    assert normal @ stretched.get_stress(voigt=False) @ normal / units.GPa == pytest.approx(-5, abs=0.02)
    start.cell[0, 0] += 0.2
    scaled = relax(start, "emt", cell="volume", optimiser="bfgs")
    assert scaled.volume_change < -0.01
    assert scaled.atoms.cell[:] == pytest.approx(start.cell[:] * (1 + scaled.volume_change) ** (1 / 3))


@pytest.mark.parametrize("cell", [False, "ab"])
def test_held_atoms_keep_their_fractional_coordinates_and_their_raw_forces(cell):
    start = slab()
    start.rattle(0.05, seed=1)
    start.set_constraint([FixAtoms([0]), FixScaled([2], [True, True, False])])
    result = relax(start, "emt", cell=cell, fix="1", fmax=0.01, optimiser="bfgs")
    moved = np.abs(result.atoms.get_scaled_positions(wrap=False) - start.get_scaled_positions(wrap=False)) > 1e-10
    assert moved.tolist() == [[False] * 3, [False] * 3, [False, False, True], [True] * 3]
    assert result.converged
    assert np.abs(result.atoms.get_forces(apply_constraint=False)[0]).max() > 0.05
    assert np.allclose(result.atoms.cell, start.cell) == (not cell)


def test_atoms_are_chosen_by_index_element_and_height_and_held_once():
    def held(fix):
        atoms = slab()
        atoms.set_constraint(FixAtoms([0]))
        hold(atoms, fix)
        assert atoms.get_number_of_degrees_of_freedom() == 12 - 3 * len(atoms.constraints[0].index)
        return atoms.constraints[0].index.tolist()

    assert [held(fix) for fix in ("0-2", "ni, 1", "z < 8", "z>11", [-1], [False, False, True, False])] == [
        [0, 1, 2], [0, 1, 3], [0, 1], [0, 3], [0, 3], [0, 2]
    ]  # fmt: skip
    for fix, message in [("4", "0 to 3"), ("2-1", "upwards"), ("O", "no such"), ("z<1", "runs from 6"), ("top", "not")]:
        with pytest.raises(InputError, match=message):
            held(fix)


def test_symmetry_keeps_a_saddle_that_a_free_cell_slides_off():
    start = bulk("Cu", "sc", a=2.4)
    start.cell[0, 1] += 0.008
    kept, free = (relax(start, "emt", fmax=1e-3, symmetry=tolerance, optimiser="bfgs") for tolerance in (0.02, None))
    assert kept.atoms.cell.angles() == pytest.approx(90, abs=1e-8)
    assert not kept.atoms.constraints
    assert free.energy < kept.energy - 0.1


def test_symmetry_lets_an_antiferromagnet_become_tetragonal():
    class Magnetoelastic(EMT):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results["stress"] = self.results["stress"] + np.array([0, 0, 0.01, 0, 0, 0])

    start = bulk("Cu", cubic=True)
    start.set_initial_magnetic_moments(np.where(start.positions[:, 2] > 1, 2, -2))
    kept, free = (relax(start, Magnetoelastic(), fmax=1e-3, symmetry=s, optimiser="bfgs") for s in (0.01, None))
    a, _, c = kept.atoms.cell.lengths()
    assert c / a < 0.99
    assert kept.atoms.cell[:] == pytest.approx(free.atoms.cell[:], abs=1e-3)


def test_a_refusal_after_the_start_is_a_failure_of_the_search():
    class Choosy(EMT):
        def calculate(self, atoms, *arguments):
            if atoms.get_volume() < 15.9:
                raise InputError("the cell has collapsed")
            super().calculate(atoms, *arguments)

    with pytest.raises(InputError):
        relax(bulk("Cu"), Choosy())
    with pytest.raises(ComputationError, match="step 1 led to"):
        relax(bulk("Cu", a=4), Choosy())


@pytest.mark.parametrize(("error", "passed_on"), [(7.1e-13, False), (2e-3, True)])
def test_scipys_warning_on_the_logarithm_is_passed_on_only_if_it_matters(monkeypatch, error, passed_on):
    def warning(matrix, logm=scipy.linalg.logm):
        warnings.warn(f"logm result may be inaccurate, approximate err = {error}", RuntimeWarning, stacklevel=1)
        return logm(matrix)

    monkeypatch.setattr(scipy.linalg, "logm", warning)
    with warnings.catch_warnings(record=True, action="always") as caught:
        relax(bulk("Cu", a=3.7), "emt", steps=1)
    assert any("logm" in str(each.message) for each in caught) == passed_on


def test_relaxed_structures_keep_the_names_of_their_files_and_frames(run, tmp_path):
    def names(*arguments):
        record = run("relax", "emt", *arguments, "--fmax", 9, "--out", tmp_path / "out.extxyz", "--json")
        written = [atoms.info.get("name") for atoms in ase.io.read(tmp_path / "out.extxyz", ":")]
        assert written == [result["name"] for result in record["results"]]
        return written

    for name, count in {"in/a/x.xyz": 1, "in/a/y.xyz": 3, "in/b/x.xyz": 1}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        ase.io.write(tmp_path / name, [bulk("Cu")] * count)
    assert names(tmp_path / "in/a") == ["x", "y@0", "y@1", "y@2"]
    assert names(tmp_path / "in", "--index", 0) == ["a/x.xyz", "a/y.xyz", "b/x.xyz"]
    assert names(tmp_path / "in/a/y.xyz", "--index", "1:") == ["y@1", "y@2"]
    assert names(tmp_path / "in/a/y.xyz") == [None] * 3


def test_a_format_that_needs_a_cell_is_refused_before_a_molecule_is_relaxed(run, tmp_path, monkeypatch):
    ase.io.write(tmp_path / "in.xyz", Atoms("Cu2", [[0, 0, 0], [2, 0, 0]]))
    calculator = EMT()
    message = run(
        "relax", provide(monkeypatch, calculator), tmp_path / "in.xyz", "--out", tmp_path / "POSCAR", status=2
    )
    assert "cannot be written as vasp" in message
    assert not calculator.results


def test_symmetry_does_not_tie_a_free_surface_to_a_held_one():
    start = fcc100("Cu", (1, 1, 3), a=3.7, vacuum=6, periodic=True)
    kept, free = (relax(start, "emt", fix="0", fmax=1e-3, symmetry=s, optimiser="bfgs") for s in (0.01, None))
    assert kept.atoms.positions == pytest.approx(free.atoms.positions, abs=1e-3)


@pytest.mark.parametrize(("k", "message"), [(1, "collapsed"), (-1, "flew apart"), (np.nan, "not finite")])
def test_a_cell_without_a_minimum_is_stopped_early(k, message):
    with pytest.raises(ComputationError, match=rf"{message}.* at step \d\d?;"):
        relax(bulk("Cu"), Squeezing(k=k))


def test_settings_that_do_not_suit_the_structure_are_refused():
    sheet = fcc111("Cu", (1, 1, 2))
    for atoms, settings, message in [
        (sheet, {"cell": "c"}, "periodic along a, b"),
        (sheet, {"cell": True, "pressure": 1}, "three directions"),
        (slab(), {"pressure": 1}, "--cell all"),
        (sheet, {"symmetry": 0.01}, "three vectors"),
        (sheet, {"fmax": np.nan}, "fmax"),
        (sheet, {"cell": "xy"}, "not known"),
        (sheet, {"optimiser": "cg"}, "fire"),
        (bulk("Fe"), {}, "No EMT-potential for Fe"),
    ]:
        with pytest.raises(InputError, match=message):
            relax(atoms, "emt", **settings)


def test_the_command_keeps_selective_dynamics_and_drops_old_labels(run, tmp_path):
    start = slab()
    start.set_constraint([FixAtoms([0]), FixScaled([1], [True, True, False])])
    ase.io.write(tmp_path / "POSCAR", start)
    out, plot = tmp_path / "out.extxyz", tmp_path / "out.png"
    record = run("relax", "emt", tmp_path / "POSCAR", "--fix", "Ni", "--out", out, "--plot", plot, "--json")
    [relaxed] = read_structures(out)
    assert relaxed.get_potential_energy() == pytest.approx(record["results"][0]["energy"])
    assert relaxed.positions[[0, 3]] == pytest.approx(start.positions[[0, 3]])
    assert relaxed.get_number_of_degrees_of_freedom() == 4
    assert plot.stat().st_size > 5000
    assert "also an input" in run("relax", "emt", out, "--out", out, status=2)
    start.info |= {"REF_energy": -3.0, "name": "kept"}
    assert {"REF_energy", "name"} & set(relax(start, "emt", steps=0).atoms.info) == {"name"}


def test_the_command_keeps_what_did_not_converge_and_names_what_failed(run, tmp_path):
    file, out = tmp_path / "in.extxyz", tmp_path / "out.extxyz"
    ase.io.write(file, [bulk("Cu", a=3.59), bulk("Cu", a=4), bulk("Fe"), bulk("Al")])
    assert "1 of 2 structures did not reach" in run(
        "relax", "emt", file, "--index", ":2", "--steps", 1, "--out", out, status=1
    )
    assert [atoms.info["relax_converged"] for atoms in ase.io.read(out, ":")] == [True, False]
    message = run("relax", "emt", file, "--index", "2:", "--out", out, status=2)
    assert "structure 0: the calculator cannot do this: No EMT-potential for Fe" in message
    assert [(str(atoms.symbols), atoms.info["relax_index"]) for atoms in ase.io.read(out, ":")] == [("Al", 1)]


def test_the_command_warns_of_a_contact_and_keeps_the_last_step_after_ctrl_c(run, tmp_path, monkeypatch):
    class Interrupted(EMT):
        contact, calls = "Atoms 0 and 1 are too close.", 0

        def calculate(self, *arguments):
            self.calls += 1
            if self.calls == 3:
                signal.raise_signal(signal.SIGINT)
            super().calculate(*arguments)

    file, out = tmp_path / "in.extxyz", tmp_path / "out.extxyz"
    ase.io.write(file, bulk("Cu", a=4))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        record = run("relax", provide(monkeypatch, Interrupted), file, "--out", out, "--json")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert run.stderr.count("too close") == 1
    assert record["interrupted"]
    assert [record["results"][0][key] for key in ("steps", "converged", "contact_steps")] == [2, False, 3]
    assert ase.io.read(out).get_volume() < 15.9
