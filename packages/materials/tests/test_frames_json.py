"""pymatgen's objects and JSON read as pymatgen itself understands them."""

import json
import sys

import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st
from monty.json import MontyEncoder
from pymatgen.core import Lattice, Molecule, Structure
from pymatgen.core.trajectory import Trajectory
from pymatgen.entries.computed_entries import ComputedStructureEntry

from heptad.materials import frames
from heptad.shared.errors import InputError

LATTICE = Lattice([[4, 0, 0], [1, 4, 0], [0.5, 0.2, 5]])
SALT = Structure(LATTICE, ["Na+", "Cl-"], [[0, 0, 0], [0.5, 0.4, 0.6]])
D = json.loads(SALT.to_json())
FORCES = [[0.1, 0.2, 0.3], [-0.1, -0.2, -0.3]]
MATRIX = [[1, 6, 5], [6, 2, 4], [5, 4, 3]]
RECORD = {"structure": D, "energy": -7, "forces": FORCES}


def read(folder, document, name="a.json"):
    text = document if isinstance(document, str) else json.dumps(document, cls=MontyEncoder)
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return frames.read_frames(folder / name)


def test_structures_and_molecules_keep_geometry_and_selective_dynamics():
    held = SALT.copy(site_properties={"selective_dynamics": [[False] * 3, [True, True, False]], "magmom": [1, 2]})
    atoms = frames.as_atoms(held)
    assert list(atoms.symbols) == ["Na", "Cl"] and atoms.positions == pytest.approx(SALT.cart_coords)
    assert list(atoms.get_initial_magnetic_moments()) == [1, 2] and frames.labels_of(atoms) == {}
    atoms.set_positions(atoms.positions + 0.1 * LATTICE.matrix.sum(axis=0))
    assert atoms.get_scaled_positions() == pytest.approx(np.array([[0, 0, 0], [0.6, 0.5, 0.6]]))
    water = frames.as_atoms(Molecule(["O", "H", "D"], [[0, 0, 0], [1, 0, 0], [0, 1, 0]]))
    assert not water.pbc.any() and water.get_masses() == pytest.approx([16, 1, 2], abs=0.02)


def test_disorder_and_other_objects_are_refused(tmp_path):
    mixed = Structure(LATTICE, ["O", {"Fe": 0.5, "Ni": 0.5}], SALT.frac_coords)
    with pytest.raises(InputError, match=r"site 1 is disordered \(Fe 0.5, Ni 0.5\)"):
        frames.as_atoms(mixed)
    with pytest.raises(InputError, match="frame 1: site 1 is disordered"):
        read(tmp_path, [SALT, mixed])
    assert len(frames.read_structures(tmp_path / "a.json", index=0)) == 1
    with pytest.raises(InputError, match="not str"):
        frames.as_atoms("POSCAR")


@pytest.mark.parametrize(
    "document",
    [
        [RECORD, RECORD],
        {"mp-1": RECORD, "mp-2": RECORD},
        {"version": "2", "data": [RECORD, RECORD]},
        "\ufeff" + json.dumps(RECORD) + "\r\n\r\n" + json.dumps(RECORD) + "\r\n",
        [{"Structure": D, "Energy": -7, "Forces": np.array(FORCES)}] * 2,
        {"structures": [D, D], "labels": {"energies": [-7, -7], "forces": [FORCES, FORCES]}},
        {key: {"0": value, "1": value} for key, value in RECORD.items()},
        {"columns": list(RECORD), "data": [list(RECORD.values())] * 2},
        [ComputedStructureEntry(SALT.copy(site_properties={"forces": FORCES}), -7, correction=-1)] * 2,
        Trajectory.from_structures([SALT, SALT], frame_properties=[{"energy": -7, "forces": FORCES}] * 2),
    ],
    ids=["list", "keyed", "wrapped", "lines", "case", "columns", "pandas", "split", "entries", "trajectory"],
)
def test_every_layout_gives_the_same_frames(tmp_path, document):
    _, atoms = read(tmp_path, document)
    assert atoms.positions == pytest.approx(SALT.cart_coords) and atoms.pbc.all()
    assert (atoms.get_potential_energy(), atoms.get_forces().tolist()) == (-7, FORCES)


def test_a_trajectory_of_displacements_with_a_changing_cell_gives_pymatgens_frames(tmp_path):
    steps = [Structure(LATTICE.matrix * (1 + n / 9), SALT.species, SALT.frac_coords + n / 20) for n in range(3)]
    trajectory = Trajectory.from_structures(steps, constant_lattice=False)
    trajectory.to_displacements()
    for atoms, step in zip(read(tmp_path, trajectory), steps, strict=True):
        assert atoms.positions == pytest.approx(step.cart_coords)


MPTRJ = {"uncorrected_total_energy": -7, "corrected_total_energy": -8, "energy_per_atom": -4, "force": FORCES}


@pytest.mark.parametrize(
    "document",
    [
        {"mp-1": {"mp-1-0-0": {"structure": D, **MPTRJ, "stress": MATRIX, "magmom": [1, 2], "bandgap": None}}},
        [{**RECORD, "structure": SALT.copy({"magmom": [1, 2]}), "matpes_id": "m", "stress": [1, 2, 3, 4, 5, 6]}],
        [{"structure": D, "outputs": {"energy": -7, "magmoms": [1, 2], "virial_stress": [1, 2, 3, 6, 4, 5]}}],
    ],
    ids=["MPtrj", "MatPES", "mlearn"],
)
def test_known_data_sets_come_in_ases_convention(tmp_path, document):
    (atoms,) = read(tmp_path, document)
    assert (atoms.get_potential_energy(), list(atoms.get_magnetic_moments())) == (-7, [1, 2])
    assert atoms.get_stress() == pytest.approx(-0.1 * units.GPa * np.arange(1, 7))


def test_extras_and_identifiers_go_in_info(tmp_path):
    (atoms,) = read(tmp_path, {"mp-7": {"structure": D, "bulk_modulus_vrh": 24.5, "formation_energy_per_atom": -2.0}})
    assert (frames.name_of(atoms), atoms.info["bulk_modulus_vrh"]) == ("mp-7", 24.5)
    assert frames.labels_of(atoms) == {}


def test_a_module_named_in_a_file_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "named_in_json.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(read(tmp_path, {**D, "@module": "named_in_json", "@class": "Thing"})) == 1
    assert "named_in_json" not in sys.modules


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (json.dumps([RECORD])[:-9], "cut short"),
        (json.dumps(RECORD) + "\n" + json.dumps(RECORD)[:50], "line 2.* --index :1 "),
        ({"a": 1}, "holds no structures"),
        ([RECORD, {"structure": None, "energy": 1}], "frame 1: its `structure` is not"),
        ({**RECORD, "forces": [[1, 2, 3], [4]]}, "'forces' is .* not made of numbers"),
        ({**RECORD, "forces": [[1, 2, 3]]}, r"shape \(1, 3\)"),
        ({**RECORD, "forces": [[1, 2, 3]] * 40}, r"shape \(40, 3\)"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_bad_json_is_refused_with_place_and_cause(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, document)


@given(st.data(), st.sampled_from([None, "x", 1e400, -1, [], [[]], {}, {"a": 1}, [1, 2], True]))
def test_any_value_anywhere_gives_finite_frames_or_a_message(tmp_path_factory, data, value):
    document = node = json.loads(json.dumps({**RECORD, "stress": MATRIX}))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 3))):
            break
        node = node[key]
    node[key] = value
    try:
        (atoms,) = read(tmp_path_factory.getbasetemp(), document)
    except InputError as error:
        assert "a.json" in str(error)
    else:
        assert all(np.isfinite(each).all() for each in (atoms.positions, *frames.labels_of(atoms).values()))


@pytest.mark.real_data
def test_mlearns_json_equals_its_extxyz(data):
    original, converted = (
        frames.read_frames(data / "materials/mlearn" / name) for name in ("Si_test.original.json", "Si_test.extxyz.gz")
    )
    assert len(original) == 25
    for one, other in zip(original, converted, strict=True):
        assert one.positions == pytest.approx(other.positions, abs=1e-8)
        assert one.calc.results.keys() == other.calc.results.keys() == {"energy", "forces", "stress"}
        for key, value in frames.labels_of(other).items():
            assert frames.labels_of(one)[key] == pytest.approx(value, abs=1e-12)
