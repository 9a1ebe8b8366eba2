"""The check of stress accepts sound labels, and its advice mends spoilt ones. Synthetic frames are labelled by EMT."""

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from heptad.materials import frames
from heptad.materials.frames import Labels, check_stress, judge_stress, labels_of, with_labels
from heptad.materials.frames.pairs import implied_stress
from heptad.shared.errors import InputError

MISTAKES = {
    "sign": lambda stress, volume: -stress,
    "GPa": lambda stress, volume: stress / units.GPa,
    "virial": lambda stress, volume: -stress * volume,
    "atomic units": lambda stress, volume: stress * units.Bohr**3 / units.Hartree,
    "lammps": lambda stress, volume: stress[[0, 1, 2, 5, 4, 3]],
    "vasp": lambda stress, volume: -10 * stress[[0, 1, 2, 5, 3, 4]] / units.GPa,
}


def strained(count, rattle, strain, calculator=EMT):
    rng, made = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Cu", a=3.7, cubic=True)
        atoms.symbols[0] = "Au"
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, strain, (3, 3))), scale_atoms=True)
        atoms.rattle(rattle, rng=rng)
        atoms.calc = calculator()
        atoms.get_stress()
        made.append(atoms)
    return with_labels(made)


@pytest.fixture(scope="module")
def hot():
    return strained(40, 0.15, 0.04)


@pytest.fixture(scope="module")
def elastic():
    """Frames without forces, on which only the energies can speak."""
    return with_labels(strained(40, 0, 0.02), Labels(forces_key="none"))


def spoil(sound, mistake):
    spoilt = [atoms.copy() for atoms in sound]
    for atoms, labels in zip(spoilt, map(labels_of, sound), strict=True):
        atoms.info.update(labels, stress=mistake(labels["stress"], atoms.cell.volume))
        if "forces" in labels:
            atoms.arrays["forces"] = atoms.info.pop("forces")
    return spoilt


def overrides(flags):
    return Labels(**{flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)})


def assert_mended(sound, mistake):
    spoilt = spoil(sound, mistake)
    (verdict,) = judge_stress(spoilt)
    assert verdict.status == "wrong"
    for mended, atoms in zip(with_labels(spoilt, overrides(verdict.flags)), sound, strict=True):
        assert mended.get_stress() == pytest.approx(atoms.get_stress())


def test_the_fit_recovers_the_stress_of_a_true_pair_potential():
    made = strained(30, 0.08, 0.03, lambda: LennardJones(sigma=2.3, epsilon=0.2, rc=4.0, ro=3.0, smooth=True))
    implied, explained = implied_stress(made, [atoms.get_forces() for atoms in made])
    true = np.array([atoms.get_stress() for atoms in made])
    assert np.median(explained) > 0.9
    assert np.linalg.norm(implied[:, 3:] - true[:, 3:]) < 0.25 * np.linalg.norm(true[:, 3:])


@pytest.mark.parametrize("witness", ["hot", "elastic"])
def test_sound_stress_is_confirmed_and_no_part_of_it_refused(request, witness):
    sound = request.getfixturevalue(witness)
    assert check_stress(sound) is None
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 5, 8, 13, 21) * 2:
        assert judge_stress([sound[n] for n in rng.permutation(40)[:size]])[0].status != "wrong"


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("witness", ["hot", "elastic"])
def test_the_advised_options_give_back_the_sound_stress(request, witness, mistake):
    assert_mended(request.getfixturevalue(witness), MISTAKES[mistake])


def test_wrong_options_on_sound_stress_are_taken_back(hot):
    misread = with_labels(spoil(hot, lambda stress, _: stress), Labels(stress_unit="GPa", stress_sign="vasp"))
    with pytest.raises(InputError, match=r"Pass --stress-unit eV/A\^3 --stress-sign ase"):
        check_stress(misread)


def test_weak_evidence_gives_a_remark_and_only_an_impossible_size_a_refusal(hot):
    bare = with_labels(hot, Labels(energy_key="none", forces_key="none"))
    assert "too few or too near equilibrium" in check_stress(spoil(bare, MISTAKES["sign"]))
    with pytest.raises(InputError, match="no solid bears"):
        check_stress(spoil(bare, MISTAKES["vasp"]))
    assert check_stress(with_labels(hot, Labels(stress_key="none"))) is None


def test_each_file_is_judged_alone(hot, tmp_path):
    frames.write_structures(tmp_path / "sound.xyz", hot)
    frames.write_structures(tmp_path / "spoilt.xyz", spoil(hot[:15], MISTAKES["sign"]))
    with pytest.raises(InputError, match=r"spoilt.xyz: .*--stress-sign vasp.*convert these alone") as caught:
        check_stress(frames.read_frames(tmp_path))
    assert "sound.xyz" not in str(caught.value)


def test_inspect_reports_and_converts_with_its_own_advice(run, hot, tmp_path):
    source, out = tmp_path / "a.xyz", tmp_path / "b.xyz"
    frames.write_structures(source, spoil(hot, MISTAKES["vasp"]))
    record = run("inspect", source, "--json")
    assert (record["frames"], record["elements"], record["labelled"]["stress"]) == (40, ["Cu", "Au"], 40)
    flags = record["stress_check"][0]["flags"]
    assert flags == ["--stress-unit", "kbar", "--stress-sign", "vasp", "--stress-order", "vasp"]
    assert " ".join(flags) in run("inspect", source, "--out", out, status=2) and not out.exists()
    assert "agrees" in run("inspect", source, *flags, "--out", out, "--plot", tmp_path / "a.png")
    assert ase.io.read(out, 0).get_stress() == pytest.approx(hot[0].get_stress())
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    record = run("inspect", source, "--index", "::10", "--no-stress-check", "--json")
    assert (record["frames"], record["stress_check"]) == (4, [])
    assert "also an input" in run("inspect", tmp_path, "--out", source, status=2)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["mlearn/Li_train.extxyz.gz", "universal/mpf-alkali-TP.xyz.gz"])
def test_dft_stress_is_confirmed_and_mended(data, name):
    sound = frames.read_frames(data / "materials" / name, index="::3")
    assert check_stress(sound) is None
    for mistake in ("sign", "virial", "vasp"):
        assert_mended(sound, MISTAKES[mistake])


@pytest.mark.real_data
def test_the_exchanged_shear_of_mlearns_molybdenum_is_remarked_on(data):
    molybdenum = frames.read_frames(data / "materials/mlearn/Mo_train.extxyz.gz")
    # A cubic crystal sheared in xz can only answer in xz, and this one is labelled as answering in yz.
    cubic = [atoms for atoms in molybdenum if atoms.info["config_type"] == "Elastic"]
    yz, xz = max(cubic, key=lambda atoms: atoms.cell[0, 2]).get_stress()[3:5]
    assert yz > 100 * abs(xz)
    assert "--stress-order xz-yz-xy" in check_stress(molybdenum)
