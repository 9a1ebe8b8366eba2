"""Labels are found under their usual names, converted once, and never mixed without a word."""

import json
import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms

from heptad.materials.frames import Labels, labels_of, survey, with_labels, without_labels
from heptad.shared.errors import InputError

FORCES = np.array([[0.1, 0.2, 0.3], [-0.1, -0.2, -0.3]])
STRESS = np.arange(1.0, 7)
MATRIX = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]])


def frame(pbc=True, **entries):
    """Two atoms in 60 Å³. What has a row for each goes in `arrays`."""
    atoms = Atoms("Cu2", [[0, 0, 0], [1.5, 1.5, 1]], cell=[3, 4, 5], pbc=pbc)
    for key, value in entries.items():
        (atoms.arrays if np.shape(value)[:1] == (2,) else atoms.info)[key] = value
    return atoms


def notes(*frames, **overrides):
    return " ".join(survey(with_labels(frames, Labels(**overrides))).notes)


@pytest.mark.parametrize(
    ("entries", "overrides"),
    [
        ({"REF_energy": -3, "REF_forces": FORCES, "REF_stress": MATRIX}, {}),
        ({"dft_energy": -3, "dft_force": FORCES, "dft_virial": -60 * MATRIX.ravel()}, {}),
        ({"TotEnergy": -3, "gradients": -FORCES, "Stress": STRESS}, {}),
        ({"free_energy": -3, "forces": FORCES, "virial": -60 * STRESS, "stress_unit": "GPa"}, {}),
        ({"energy_per_atom": -1.5, "force": FORCES, "stress": 160.21766 * STRESS, "stress_unit": "gpa"}, {}),
        ({"energy_pbe": -3, "forces_pbe": FORCES, "stress_pbe": STRESS, "MACE_energy": 1, "MACE_forces": -FORCES}, {}),
        ({"U": -3, "f": FORCES, "s": STRESS}, {"energy_key": "u", "forces_key": "f", "stress_key": "s"}),
        (
            {"energy": -3 / 27.211386, "forces": FORCES / 51.422067, "virial": -60 * STRESS / 27.211386},
            {"energy_unit": "Hartree", "forces_unit": "hartree/bohr"},
        ),
        ({"energy": -3 * 23.060548, "forces": FORCES * 23.060548, "stress": STRESS}, {"energy_unit": "kcal/mol"}),
        (
            {"energy": -3, "forces": FORCES, "stress": -1602.1766 * np.array([1, 2, 3, 6, 4, 5])},
            {"stress_unit": "kB", "stress_sign": "VASP", "stress_order": "vasp"},
        ),
        ({"energy": -3, "forces": FORCES, "stress": [1, 2, 3, 6, 5, 4]}, {"stress_order": "lammps"}),
        ({"energy": -3, "forces": FORCES, "stress": [1, 2, 3, 5, 6, 4]}, {"stress_order": "xz-xy-yz"}),
    ],
)
def test_every_spelling_and_unit_gives_the_same_labels_once(entries, overrides):
    labels = Labels(**overrides)
    converted = pickle.loads(pickle.dumps(with_labels(with_labels([frame(**entries)], labels), labels)[0]))
    for found in (labels_of(frame(**entries), labels), labels_of(converted, labels), converted.calc.results):
        assert found.keys() == {"energy", "forces", "stress"}
        assert found["energy"] == pytest.approx(-3)
        assert found["forces"] == pytest.approx(FORCES) and found["stress"] == pytest.approx(STRESS)


def test_lookalikes_are_not_labels():
    atoms = frame(
        formation_energy=1, kinetic_energy=2, initial_magmoms=np.ones(2), magmom=2.0, force=0.05, energy="N/A"
    )
    assert labels_of(atoms) == {}


def test_noncollinear_moments_give_their_size():
    assert list(labels_of(frame(magmoms=np.array([[3.0, 4, 0], [0, 0, -1]])))["magmoms"]) == [5, 1]


def test_nothing_is_calculated_and_stale_results_are_not_labels():
    atoms = frame()
    atoms.calc = EMT()
    atoms.set_constraint(FixAtoms([0]))
    assert labels_of(atoms) == {} and not atoms.calc.results
    raw = atoms.get_forces(apply_constraint=False)
    assert raw[0].any() and labels_of(atoms)["forces"] == pytest.approx(raw)
    (labelled,) = with_labels([atoms])
    assert isinstance(atoms.calc, EMT)
    for each in (atoms, labelled):
        each.positions[1] += 0.1
        assert labels_of(each) == {} and survey([each]).labelled["energy"] == 0


def test_reference_labels_win_and_are_not_filled_in_from_a_models():
    both = frame(REF_energy=-3, REF_forces=FORCES)
    both.calc = SinglePointCalculator(both, energy=-4, forces=2 * FORCES, stress=STRESS)
    first, second = with_labels([both, frame(energy=-5)])
    assert (first.calc.results.keys(), first.get_potential_energy()) == ({"energy", "forces"}, -3)
    assert second.calc.results == {}
    assert "another level of theory: energy, forces, stress" in notes(both)
    chosen = labels_of(both, Labels(energy_key="energy"))
    assert chosen["forces"] == pytest.approx(2 * FORCES) and "stress" in chosen


def test_keys_of_different_families_are_joined_only_with_a_note():
    atoms = frame(dft_energy=-3, force=FORCES)
    assert labels_of(atoms).keys() == {"energy", "forces"}
    assert "dft_energy, force; make sure" in notes(atoms)
    corrected = frame(energy=-3, corrected_energy=-4, forces=FORCES)
    assert labels_of(corrected, Labels(energy_key="corrected_energy")).keys() == {"energy", "forces"}
    assert "PBE, r2SCAN" in notes(frame(energy=-1, functional="PBE"), frame(energy=-2, functional="r2SCAN"))


def test_a_named_key_brings_its_family():
    atoms = frame(pbe_energy=-3, pbe_forces=FORCES, scan_energy=-4, scan_forces=2 * FORCES)
    with pytest.raises(InputError, match=r"two levels of theory .* --energy-key"):
        labels_of(atoms)
    assert labels_of(atoms, Labels(energy_key="scan_energy"))["forces"] == pytest.approx(2 * FORCES)
    assert labels_of(atoms, Labels(energy_key="none", forces_key="pbe_forces")).keys() == {"forces"}


def test_placeholders_are_left_out_and_real_zeros_kept():
    assert labels_of(frame(pbc=False, stress=STRESS)) == labels_of(frame(stress=np.zeros(6), energy=np.nan)) == {}
    blank = [frame(energy=0.0, forces=0 * FORCES, stress=np.zeros(6))] * 2
    assert not any(survey(blank).labelled.values()) and "placeholder" in notes(*blank)
    symmetric = [frame(energy=energy, forces=0 * FORCES, magmoms=np.zeros(2)) for energy in (0.0, 0.1)]
    assert survey(symmetric).labelled == {"energy": 2, "forces": 2, "stress": 0, "magmoms": 2}


@pytest.mark.parametrize(
    ("entries", "overrides", "message"),
    [
        ({"energy": np.inf}, {}, "structure 0 .*'energy' has numbers that are not finite"),
        ({"energy": "-3,5"}, {}, "not made of numbers"),
        ({"forces": FORCES * [1, np.nan, 1]}, {}, "not finite"),
        ({"stress": np.ones(3)}, {}, "6 or 9 numbers"),
        ({"forces": FORCES}, {"energy_unit": "Ha"}, "--forces-unit Ha/A or Ha/Bohr"),
        ({"energy": 1, "energy_unit": "cal"}, {}, "pass --energy-unit"),
        ({"U0": 1}, {"energy_key": "U"}, "no frame has 'U'.* the keys are U0"),
        ({}, {"stress_unit": "psi"}, "--stress-unit cannot be 'psi'"),
    ],
)
def test_bad_labels_are_refused_with_what_to_pass(entries, overrides, message):
    with pytest.raises(InputError, match=message):
        with_labels([frame(**entries)], Labels(**overrides))


def test_the_survey_counts_and_names_what_is_missing():
    found = survey([frame(energy=-1, forces=FORCES), frame(energy=-2), Atoms("O", info={"energy": -3})])
    assert json.loads(json.dumps(found.record())) == {
        "frames": 3,
        "atoms": 5,
        "periodic": 2,
        "elements": ["O", "Cu"],
        "labelled": {"energy": 3, "forces": 1, "stress": 0, "magmoms": 0},
        "keys": {"energy": ["energy"], "forces": ["forces"], "stress": [], "magmoms": []},
        "notes": ["2 of 3 frames lack forces; the first is structure 1 (Cu2).", "No frame has a stress."],
    }


def test_without_labels_leaves_everything_else():
    bare = without_labels(frame(REF_energy=-1, energy=-2, dft_forces=FORCES, formation_energy=1, name="a"))
    assert labels_of(bare) == {} and bare.info == {"formation_energy": 1, "name": "a"}
