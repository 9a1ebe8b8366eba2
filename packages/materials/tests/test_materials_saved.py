"""Models, checkpoints and runs that release 0.1.0 stored, on synthetic data, with the results that it gave.

The files under saved/ are never regenerated. If a test here fails, users' own files would fail too: mend the code.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from heptad.materials import matris, oxtal
from heptad.materials.crystals import Crystal, Molecule
from heptad.materials.frames import read_structures
from heptad.shared.locations import CHECKPOINT

SAVED = Path(__file__).parent / "saved"
FRAMES = SAVED / "frames.extxyz"
CHAIN = np.array([[-1.2, -0.25, 0], [0, 0.55, 0], [1.2, -0.3, 0]], np.float32)
CRYSTALS = [Crystal("synthetic", np.diag([6.0, 4.5, 4.0]), (Molecule("CCO", CHAIN.astype(float)),))]


def expected(name):
    return json.loads((SAVED / name / "outputs.json").read_text())


def with_checkpoint(name, folder):
    (folder / CHECKPOINT).write_bytes(lzma.decompress((SAVED / name / f"{CHECKPOINT}.xz").read_bytes()))
    return shutil.copytree(SAVED / name, folder, dirs_exist_ok=True)


@pytest.fixture
def fixed_conformers(monkeypatch):
    """Another release of RDKit may embed a molecule otherwise."""
    monkeypatch.setattr("heptad.materials.oxtal.network.inputs.conformer_of", lambda smiles, seed: CHAIN)


@pytest.mark.parametrize("name", ["matris", "matris-published"])
def test_a_potential_gives_its_results(name):
    (found,) = matris.predict(SAVED / name, read_structures(FRAMES, index=0), device="cpu")
    for key, values in expected(name)["results"].items():
        assert found.calc.results[key] == pytest.approx(np.array(values), abs=2e-4 * np.abs(values).max()), key


@pytest.mark.parametrize("name", ["oxtal", "oxtal-published"])
def test_a_model_of_packings_gives_its_sample(name, fixed_conformers):
    (sample,) = oxtal.predict(SAVED / name, "CCO", samples=1, copies=3, steps=30, device="cpu").samples
    positions = np.concatenate([molecule.positions for molecule in sample.molecules])
    assert positions == pytest.approx(np.array(expected(name)["positions"]), rel=1e-3, abs=2e-3)


def test_a_potentials_checkpoint_resumes(tmp_path):
    out = with_checkpoint("matris", tmp_path)
    history = matris.train(FRAMES, out=out, resume=True, updates=7, device="cpu").training["history"]
    assert [row["update"] for row in history] == [3, 6, 7]
    assert history[-1]["loss"] == pytest.approx(expected("matris")["next_loss"], rel=1e-3)


def test_a_checkpoint_of_packings_resumes(tmp_path, fixed_conformers):
    out, then = with_checkpoint("oxtal", tmp_path), expected("oxtal")
    model = oxtal.train(CRYSTALS, validation=CRYSTALS, out=out, resume=True, updates=7, **then["settings"])
    assert [row["update"] for row in model.training["history"]] == [6, 7]
    assert model.training["history"][-1]["loss"] == pytest.approx(then["next_loss"], rel=1e-3)


@pytest.mark.parametrize("ensemble", ["nvt", "npt"])
def test_dynamics_resume(ensemble, run, tmp_path):
    out = shutil.copytree(SAVED / f"md-{ensemble}", tmp_path / "md") / "run.extxyz"
    before = out.read_bytes()
    run("md", "emt", FRAMES, "--index", 0, "--ensemble", ensemble, "--steps", 20, "--out", out, "--resume")
    assert out.read_bytes().startswith(before)
    last = read_structures(out)[-1]
    assert last.positions == pytest.approx(np.array(expected(f"md-{ensemble}")["positions"]), abs=1e-6)
