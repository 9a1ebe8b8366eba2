"""The examples of the README and the pages run as they are written."""

import shutil
from dataclasses import replace
from pathlib import Path

import ase.io
import pytest
from ase.build import bulk
from ase.units import GPa

from harness.pages import pages_of, run_page, shorten_training
from heptad.materials.crystals import cluster, read_crystal, write_cif
from heptad.materials.matris.synthetic import alloy_frames

pytestmark = [pytest.mark.slow, pytest.mark.real_data]


def write_frames():
    """Synthetic frames of an alloy. Those of raw.extxyz have VASP's stress, in kbar."""
    frames = alloy_frames(60)
    ase.io.write("frames.extxyz", frames[:40])
    ase.io.write("more-frames.extxyz", frames[40:55])
    ase.io.write("test.extxyz", frames[55:])
    ase.io.write("structures.extxyz", [atoms.copy() for atoms in frames[55:]])
    for atoms in frames:
        atoms.calc.results["stress"] *= -10 / GPa
    ase.io.write("raw.extxyz", frames)


def write_solids(data):
    ase.io.write("POSCAR", bulk("Si", a=5.6))
    ase.io.write("Si.cif", bulk("Si"))
    solids = [bulk("MgO", "rocksalt", 4.25), bulk("NaCl", "rocksalt", 5.7)]
    ase.io.write("candidates.extxyz", solids)
    Path("crystals").mkdir()
    for atoms in solids:
        ase.io.write(f"crystals/{atoms.symbols}.vasp", atoms)
    shutil.copy(data / "properties/mp-elemental-reference-entries.json.gz", "mp-entries.json.gz")


def write_molecular_crystals(data):
    known, other = (
        read_crystal(data / "crystals/x23.cif.gz", name) for name in ("oxalic_acid_beta", "oxalic_acid_alpha")
    )
    for name, crystal in (("known", known), ("other", other), ("predicted", other), ("sample", cluster(known, 0, 30))):
        write_cif(f"{name}.cif", crystal)
    for name, crystal in (("form_I", known), ("form_II", other)):
        write_cif(f"samples/{name}.cif", replace(crystal, name=name))
    Path("forms.cif").write_text("".join(file.read_text() for file in sorted(Path("samples").iterdir())))
    shutil.copytree("samples", "cifs")
    write_cif("cifs/urea.cif", read_crystal(data / "crystals/x23.cif.gz", "urea"))


@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.name)
def test_the_examples_run(page, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_frames()
    write_solids(data / "materials")
    write_molecular_crystals(data / "materials")
    shorten_training(monkeypatch, 2)
    assert run_page(page, capsys) > 1
