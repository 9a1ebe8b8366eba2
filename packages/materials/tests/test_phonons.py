"""Phonons against the closed forms of lattices of springs, and against phonopy's own reader."""

import csv
import json

import numpy as np
import phonopy
import pytest
from ase import Atoms, units
from ase.build import bulk, make_supercell, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.constraints import FixAtoms
from ase.geometry import minkowski_reduce
from ase.io import write

from heptad.materials.frames import read_structures
from heptad.materials.properties import phonon_cells
from heptad.materials.properties.phonons import compute_phonons
from heptad.materials.properties.property_plots import plot_phonons
from heptad.shared.errors import ComputationError, InputError

BOND, MASS = 2.5, 63.546
# At its minimum, Lennard-Jones with ε = 1 eV is a spring of 72/r². This is √(k/M), in THz.
UNIT = (72 / BOND**2 / MASS) ** 0.5 * units.second / (2e12 * np.pi)
QUICK = {"min_length": 7, "displacement": 1e-3}


def springs():
    return LennardJones(sigma=BOND / 2 ** (1 / 6), rc=1.2 * BOND)


def fcc(stretch=1.0, **shape):
    return bulk("Cu", "fcc", a=stretch * BOND * 2**0.5, **shape)


def disguised(atoms, matrix):
    atoms = make_supercell(atoms, matrix)
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    atoms.translate((0.3, -4.1, 0.2))
    return atoms


def mirrored(atoms):
    atoms.set_cell(atoms.cell[[1, 0, 2]])
    return atoms


def squares_at(result, name):
    """Return Mω²/k at a labelled point."""
    found = [leg.frequencies[end] for leg in result.bands for end in (0, -1) if (leg.start, leg.end)[end] == name]
    return (found[0] / UNIT) ** 2


@pytest.mark.parametrize(
    ("atoms", "settings"),
    [
        (fcc(1.03), {}),
        (fcc(cubic=True), {"supercell": "2,2,2", "min_length": None}),
        (disguised(fcc(), [[1, 2, 0], [0, 1, 0], [1, 1, 1]]), {"mesh": (4, 4, 4)}),
        (disguised(fcc(), [[2, 1, 0], [0, 1, 0], [0, -1, 1]]), {}),
        (mirrored(fcc()), {"mesh": (4, 4, 4)}),
        (mirrored(fcc(cubic=True)), {"supercell": (2, 2, 2), "min_length": None}),
    ],
)
def test_labels_mark_the_right_frequencies_whatever_the_cell(atoms, settings):
    result = compute_phonons(atoms, springs(), **QUICK | settings)
    for name, expected in {"G": [0, 0, 0], "X": [4, 4, 8], "L": [2, 2, 8], "W": [4, 6, 6]}.items():
        assert squares_at(result, name) == pytest.approx(expected, abs=0.01)
    assert (len(result.atoms), result.space_group, result.stable, result.remarks) == (1, "Fm-3m", True, ())
    assert result.bands[0].distances[-1] == pytest.approx(1 / (BOND * 2**0.5), rel=1e-3)


@pytest.mark.parametrize(
    "cell",
    [
        bulk("Mg").cell.array,
        bulk("Fe").cell.array,
        bulk("In", "bct", a=3.25, c=4.95).cell.array,
        bulk("Bi").cell.array,
        [[3, 4, 0], [-3, 4, 0], [0, 1.1, 5]],
    ],
)
def test_path_and_supercell_do_not_depend_on_the_choice_of_cell(cell):
    periodic, lengths, sizes = np.ones(3, bool), [], []
    first = Atoms("Cu", cell=cell, pbc=True)
    for atoms in (first, disguised(first, [[1, 1, 0], [0, 1, 0], [2, 1, 1]])):
        _, points = phonon_cells.band_path(atoms.cell.array, periodic, None)
        lengths.append({name: np.linalg.norm(q @ atoms.cell.reciprocal()) for name, q in points.items()})
        matrix = phonon_cells.least_supercell(atoms, 12)
        assert np.linalg.norm(minkowski_reduce(matrix.T @ atoms.cell.array)[0], axis=1).min() >= 12 - 1e-3
        sizes.append(round(np.linalg.det(matrix)))
    assert lengths[0] == pytest.approx(lengths[1])
    assert sizes[0] == sizes[1] > 0


def test_thermal_values_meet_their_limits_and_each_other():
    cold, warm, warmer, hot = (
        compute_phonons(fcc(), springs(), temperature=kelvin, **QUICK) for kelvin in (0, 300, 301, 1e5)
    )
    gas = units._k * units._Nav
    assert hot.heat_capacity == pytest.approx(3 * gas, rel=1e-3)
    assert (cold.heat_capacity, cold.entropy) == (0, 0)
    assert cold.free_energy == pytest.approx(1.5 * units._hplanck * cold.mean_frequency * 1e9 * units._Nav, rel=1e-4)
    assert warm.entropy == pytest.approx(1000 * (warm.free_energy - warmer.free_energy), rel=5e-3)
    assert warm.heat_capacity == pytest.approx(300 * (warmer.entropy - warm.entropy), rel=5e-3)
    assert np.trapezoid(warm.dos, warm.dos_frequencies) == pytest.approx(3, rel=1e-3)
    assert np.average(warm.dos_frequencies**2, weights=warm.dos) == pytest.approx(4 * UNIT**2, rel=5e-3)


def test_an_alloy_has_the_modes_of_its_supercells_hessian():
    atoms = Atoms("CuAu", scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[2.79, 2.79, 3.59], pbc=True)
    result = compute_phonons(atoms, EMT(), relax=False, supercell=(2, 2, 2), mesh=(2, 2, 2), path="GZRX")
    doubled, rows = atoms * (1, 2, 2), []
    doubled.calc, rest = EMT(), doubled.get_positions()
    for shift in 0.01 * np.eye(24).reshape(24, 8, 3):
        forces = []
        for positions in (rest - shift, rest + shift):
            doubled.positions = positions
            forces.append(doubled.get_forces().ravel())
        rows.append((forces[0] - forces[1]) / 0.02)
    roots = doubled.get_masses().repeat(3) ** 0.5
    expected = np.linalg.eigvalsh(rows / np.outer(roots, roots)) * (units.second / (2e12 * np.pi)) ** 2
    found = np.concatenate([result.gamma_frequencies, *(leg.frequencies[-1] for leg in result.bands)])
    assert np.sort(found * np.abs(found)) == pytest.approx(expected, abs=0.05)


def test_imaginary_modes_are_said():
    result = compute_phonons(bulk("Cu", "sc", a=2.4), EMT(), min_length=9)
    assert not result.stable and result.lowest_frequency < -1 and result.imaginary_share > 0.1
    assert "dynamically unstable" in result.remarks[0]
    assert "imaginary" in plot_phonons(result).axes[0].get_title()


@pytest.mark.parametrize(("normal", "pbc"), [([0, 0, 0], False), ([2, 1, 12], True)])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_sheet_has_the_bands_of_a_triangular_lattice(normal, pbc, order):
    cell = 1.02 * np.array([[BOND, 0, 0], [BOND / 2, BOND * 3**0.5 / 2, 0], normal])
    atoms = Atoms("Cu", cell=cell[order], pbc=np.array([True, True, pbc])[order])
    atoms.rotate(50, (1, 1, 0), rotate_cell=True)
    result = compute_phonons(atoms, springs(), fmax=1e-4, **QUICK)
    assert squares_at(result, "M") == pytest.approx([0, 2, 6], abs=0.01)
    assert squares_at(result, "K") == pytest.approx([0, 4.5, 4.5], abs=0.01)
    assert result.mesh[order.index(2)] == 1
    with pytest.raises(InputError, match="supercell must be 1"):
        compute_phonons(atoms, springs(), supercell=(2, 2, 2))


def test_a_chain_of_two_isotopes_has_a_gap():
    atoms = Atoms("Cu2", [[0, 0, 0], [0, 0, BOND]], cell=[0, 0, 2 * BOND], pbc=[0, 0, 1], masses=[MASS, 2 * MASS])
    result = compute_phonons(atoms, springs(), **QUICK)
    assert squares_at(result, "X")[-2:] == pytest.approx([1, 2], abs=0.01)
    assert squares_at(result, "G")[-1] == pytest.approx(3, abs=0.01)


def test_magnetic_order_keeps_its_cell_and_reaches_the_calculator():
    seen = []

    class Watching(LennardJones):
        def calculate(self, atoms, *arguments):
            seen.append(atoms.get_initial_magnetic_moments())
            super().calculate(atoms, *arguments)

    atoms = fcc(cubic=True)
    atoms.set_initial_magnetic_moments(np.where(atoms.positions[:, 2] > 1, 2.001, -2))
    result = compute_phonons(atoms, Watching(**springs().parameters), **QUICK)
    assert (len(result.atoms), result.space_group) == (2, "P4/mmm")
    assert len(seen[-1]) == result.supercell_atoms and sorted(set(seen[-1])) == [-2, 2.001]
    assert (result.gamma_frequencies / UNIT) ** 2 == pytest.approx([0, 0, 0, 4, 4, 8], abs=0.01)


def test_the_structure_is_left_alone_and_its_constraints_are_dropped():
    atoms = fcc(1.02, cubic=True)
    atoms.set_constraint(FixAtoms([0]))
    before = atoms.copy()
    result = compute_phonons(atoms, springs(), **QUICK)
    assert atoms == before and atoms.constraints and atoms.calc is None
    assert "constraints" in result.remarks[0] and squares_at(result, "X") == pytest.approx([4, 4, 8], abs=0.01)


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (molecule("H2O"), {}, "molecule"),
        (molecule("H2O", vacuum=5, pbc=True), {}, "molecule"),
        (fcc(), {"supercell": "2,2"}, "3 or 9 whole numbers"),
        (fcc(), {"supercell": (2, 0, 2)}, "at least once"),
        (fcc(), {"supercell": (99, 99, 99), "relax": False}, "limit"),
        (fcc(), {"mesh": "0,1,1"}, "mesh"),
        (fcc(), {"temperature": float("nan")}, "temperature"),
        (fcc(), {"path": "GQ", "min_length": 5}, "GXWK"),
        (Atoms(fcc(), info={"primitive_matrix": np.eye(3) / 2}), {"min_length": 5}, "primitive_matrix"),
    ],
)
def test_what_has_no_answer_is_refused(atoms, settings, message):
    with pytest.raises(InputError, match=message):
        compute_phonons(atoms, springs(), **settings)


def test_atoms_that_do_not_interact_are_a_failure():
    with pytest.raises(ComputationError, match="do not interact"):
        compute_phonons(fcc(1.5), springs(), **QUICK)


def test_the_command_follows_the_file_and_writes_what_phonopy_loads(run, tmp_path):
    atoms = fcc(cubic=True)
    atoms.info = {
        "fc2_supercell": 2 * np.eye(3, dtype=int),
        "primitive_matrix": (1 - np.eye(3)) / 2,
        "q_mesh": [5, 5, 5],
    }
    write(tmp_path / "in.extxyz", atoms)
    outputs = ["--phonopy", tmp_path / "p.yaml", "--out", tmp_path / "p.json", "--plot", tmp_path / "p.png"]
    (record,) = run("phonons", "emt", tmp_path / "in.extxyz", *outputs, "--json")["structures"]
    assert (record["supercell_atoms"], record["mesh"], record["primitive_formula"]) == (32, [5, 5, 5], "Cu")
    leg = json.loads((tmp_path / "p.json").read_text())["structures"][0]["bands"][0]
    loaded = phonopy.load(tmp_path / "p.yaml")
    loaded.run_qpoints(leg["q"])
    assert loaded.qpoints.frequencies == pytest.approx(np.array(leg["frequencies"]), abs=1e-3)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_one_failure_among_many_loses_no_other(run, tmp_path):
    write(tmp_path / "in.extxyz", [fcc(), molecule("H2"), bulk("Al")])
    outputs = ["--phonopy", tmp_path / "p.yaml.gz", "--out", tmp_path / "p.csv"]
    message = run("phonons", "emt", tmp_path / "in.extxyz", "--min-length", 5, *outputs, status=2)
    assert "structure 1: is a molecule" in message
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [(row["formula"], bool(row["error"])) for row in rows] == [("Cu", False), ("H2", True), ("Al", False)]
    assert sorted(path.name for path in tmp_path.glob("*.gz")) == ["p-0.yaml.gz", "p-2.yaml.gz"]


@pytest.mark.real_data
def test_phonondb_cells_give_its_primitive_cells_and_meshes(data):
    folder = data / "materials/properties"
    rows = {row["mp_id"]: row for row in csv.DictReader((folder / "phonondb-pbe-103.csv").read_text().splitlines())}
    structures = {len(atoms): atoms for atoms in read_structures(folder / "phonondb-pbe-103.extxyz")}
    for atoms in structures.values():
        result = compute_phonons(atoms, LennardJones(sigma=2, rc=4), relax=False, supercell=(2, 2, 2))
        row = rows[atoms.info["mp_id"]]
        assert len(result.gamma_frequencies) == len(row["gamma_frequencies_THz"].split())
        assert " ".join(map(str, result.mesh)) == row["q_mesh"]
