"""Elastic constants against a lattice of springs, and against the curvature of the energy."""

import csv
import warnings

import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.io import write
from ase.optimize import BFGS
from ase.units import GPa

from heptad.materials.properties.elasticity import compute_elasticity, young_modulus_along
from heptad.materials.properties.property_plots import plot_elasticity
from heptad.shared.errors import InputError

BOND = 2.5
# At its minimum, Lennard-Jones with ε = 1 eV is a spring of k = 72/r². An fcc lattice of them has C44 = k/a.
C44 = 72 / BOND**2 / (BOND * 2**0.5) / GPa


def springs():
    return LennardJones(sigma=BOND / 2 ** (1 / 6), rc=1.2 * BOND)


def test_an_fcc_lattice_of_springs_has_its_closed_forms():
    result = compute_elasticity(bulk("Cu", "fcc", a=3.6), springs(), strain=1e-3)
    expected = np.eye(6)
    expected[:3, :3] += 1
    assert result.tensor / C44 == pytest.approx(expected, abs=2e-3)
    bulk_modulus, shear = 4 / 3, (4 / 5 + 5 / 7) / 2
    for name, value in {
        "bulk_voigt": bulk_modulus,
        "bulk_reuss": bulk_modulus,
        "shear_voigt": 4 / 5,
        "shear_reuss": 5 / 7,
        "shear_hill": shear,
        "young_modulus": 9 * bulk_modulus * shear / (3 * bulk_modulus + shear),
    }.items():
        assert getattr(result, name) / C44 == pytest.approx(value, rel=2e-3), name
    assert result.poisson_ratio == pytest.approx((3 * bulk_modulus - 2 * shear) / (6 * bulk_modulus + 2 * shear), 1e-3)
    directions = np.array([[1, 0, 0], np.ones(3) / 3**0.5])
    assert young_modulus_along(result.tensor, directions) / C44 == pytest.approx([4 / 3, 12 / 5], rel=2e-3)
    assert result.stable and result.converged and not result.remarks


@pytest.mark.parametrize("clamped", [False, True])
def test_the_tensor_is_the_curvature_of_the_energy_in_any_axes(clamped):
    atoms = bulk("Cu", "hcp", a=2.52)
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    result = compute_elasticity(atoms, EMT(), clamped=clamped, strain=1e-3, fmax=1e-5)

    def energy(voigt):
        xx, yy, zz, yz, xz, xy = voigt * [1, 1, 1, 0.5, 0.5, 0.5]
        strained = result.atoms.copy()
        strained.set_cell(strained.cell @ (np.eye(3) + np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])), True)
        strained.calc = EMT()
        if not clamped:
            BFGS(strained, logfile=None).run(1e-5)
        return strained.get_potential_energy() / result.atoms.get_volume() / GPa

    for strain in np.random.default_rng(0).normal(0, 5e-4, (3, 6)):
        curvature = energy(strain) + energy(-strain) - 2 * energy(0 * strain)
        assert strain @ result.tensor @ strain == pytest.approx(curvature, rel=1e-3)


def test_relaxing_the_atoms_softens_only_the_shear_that_moves_them():
    atoms = bulk("Cu", "hcp", a=BOND)
    free, held = (compute_elasticity(atoms, springs(), clamped=flag, strain=1e-3) for flag in (False, True))
    assert free.tensor[5, 5] / held.tensor[5, 5] == pytest.approx(9 / 10, abs=2e-3)
    assert free.bulk_hill == pytest.approx(held.bulk_hill, rel=1e-4)


def test_an_unstable_crystal_has_only_voigts_averages():
    result = compute_elasticity(bulk("Cu", "sc", a=2.4), EMT())
    assert not result.stable and result.least_eigenvalue < 0 and "unstable" in result.remarks[0]
    assert result.bulk_voigt > 0 and result.shear_hill is None and result.young_modulus is None
    assert "unstable" in plot_elasticity(result).get_suptitle()


def test_a_cell_that_is_not_relaxed_is_kept_and_its_stress_is_said():
    atoms = bulk("Cu", a=3.45)
    result = compute_elasticity(atoms, EMT(), relax=False)
    assert result.atoms.get_volume() == pytest.approx(atoms.get_volume())
    assert result.stress[0] < -10 and "under a stress" in result.remarks[0]


def test_a_relaxation_that_runs_out_of_steps_is_said():
    result = compute_elasticity(bulk("Cu", a=3.55), EMT(), steps=1)
    assert not result.converged and "did not reach" in result.remarks[0]


@pytest.mark.parametrize(
    "atoms", [molecule("H2O"), fcc111("Cu", (1, 1, 3), vacuum=6), fcc111("Cu", (1, 1, 3), vacuum=6, periodic=True)]
)
def test_what_has_no_volume_of_its_own_is_refused(atoms):
    with pytest.raises(InputError, match="all three axes"):
        compute_elasticity(atoms, EMT())


def test_the_command_prints_and_writes_the_same_constants(run, tmp_path):
    write(tmp_path / "in.extxyz", [bulk("Cu"), bulk("Cu", "sc", a=2.4)])
    outputs = ["--out", tmp_path / "c.csv", "--plot", tmp_path / "c.png"]
    copper, cubic = run("elastic", "emt", tmp_path / "in.extxyz", *outputs, "--json")["structures"]
    rows = list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines()))
    assert float(rows[0]["C44"]) == copper["tensor"][3][3] > 0
    assert (rows[1]["shear_hill"], cubic["shear_hill"]) == ("", None)
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    with warnings.catch_warnings(action="error", category=UserWarning):
        table = run("elastic", "emt", tmp_path / "in.extxyz", "--index", 0, "--plot", tmp_path / "one.png")
    assert f"{copper['bulk_hill']:.1f} GPa by Hill" in table
    assert "a fraction" in run("elastic", "emt", tmp_path / "in.extxyz", "--strain", 1, status=2)
    assert ".csv or .json" in run("elastic", "emt", tmp_path / "in.extxyz", "--out", tmp_path / "c.cif", status=2)
