"""Training on two processes and after a kill, and screening and sampling on a Dask cluster. All data is synthetic."""

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from harness.cluster import loopback_cluster
from harness.trainers import check_trainer
from heptad.materials.crystals import Crystal, Molecule, write_cif
from heptad.materials.matris.synthetic import alloy_frames
from heptad.materials.oxtal.species import conformer_of

pytestmark = pytest.mark.slow


@pytest.fixture
def frames(tmp_path):
    """Frames of two sizes, of which some lack an energy or a stress, so that the shares of a batch differ."""
    found = alloy_frames(10)
    for number, atoms in enumerate(found):
        labels, copies = dict(atoms.calc.results), 1 + number % 2
        labels |= {"energy": copies * labels["energy"], "forces": np.tile(labels["forces"], (copies, 1))}
        labels.pop(("energy", "stress", None)[number % 3], None)
        atoms *= (copies, 1, 1)
        atoms.calc = SinglePointCalculator(atoms, **labels)
    ase.io.write(tmp_path / "frames.extxyz", found)
    return tmp_path / "frames.extxyz"


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("--width 16 --denoise 0.5", id="SOAP, denoising, then compiled kernels"),
        pytest.param("--width 12 --optimizer adamw", id="AdamW, exact gradients"),
    ],
)
def test_matris_trains_alike_on_two_processes_and_after_a_kill(frames, options, tmp_path):
    sizes = "--blocks 1 --cutoff 4 --angle-cutoff 2.8 --batch-size 3 --updates 6 --no-stress-check"
    check_trainer(["matris", "train", frames, *sizes.split(), *options.split()], tmp_path)


# With AdamW, one row of `first_moves`, whose gradient is rounding alone, ends 0.015 of the way apart. SOAP
# magnifies rounding here: in one process, gradients changed by 2 parts in 10⁷ make the sixth step differ by a tenth.
@pytest.mark.parametrize(("optimizer", "tolerance"), [("adamw", 0.04), ("soap", 0.15)])
def test_oxtal_trains_alike_on_two_processes_and_after_a_kill(optimizer, tolerance, tmp_path):
    for number, smiles in enumerate(("CCO", "CCN", "CCS", "CC(C)O")):
        molecules = (Molecule(smiles, conformer_of(smiles, 99).astype(float)),)
        write_cif(tmp_path / f"cifs/{number}.cif", Crystal("synthetic", np.diag([6.0, 5.5, 5.6]), molecules))
    options = f"--atoms 16 --batch-size 3 --draws 2 --updates 6 --optimizer {optimizer}"
    check_trainer(["oxtal", "train", tmp_path / "cifs", *options.split()], tmp_path, tolerance=tolerance)


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster() as cluster:
        yield cluster


@pytest.fixture
def twice(cluster, tmp_path, monkeypatch):
    """Run a command here and on the cluster, each in a folder of its own, and count the cluster's jobs."""

    def jobs():
        return sum(prefix.state_counts["memory"] for prefix in cluster.scheduler.task_prefixes.values())

    def call(command, *arguments):
        records, before = [], jobs()
        for folder, more in (("here", ()), ("there", ("--scheduler", cluster.scheduler_address))):
            (tmp_path / folder).mkdir()
            monkeypatch.chdir(tmp_path / folder)
            records.append(command(*arguments, *more, "--json"))
        here, there = (
            {file.relative_to(tmp_path / folder): file.read_bytes() for file in (tmp_path / folder).rglob("*.*")}
            for folder in ("here", "there")
        )
        assert here and here == there
        return *records, jobs() - before

    return call


@pytest.fixture
def candidates(tmp_path):
    structures = [bulk("NaCl", "rocksalt", 5.4), bulk("NaCl", "cesiumchloride", 3.4), bulk("NaCl", "zincblende", 6.2)]
    ase.io.write(tmp_path / "candidates.extxyz", structures)
    return tmp_path / "candidates.extxyz"


def test_a_cluster_relaxes_as_this_process_does(run, twice, candidates):
    here, there, jobs = twice(run, "relax", "universal", candidates, "--out", "relaxed.extxyz")
    assert here == there and (here["converged"], jobs) == (3, 3)
    assert all(result["steps"] for result in here["results"])


def test_a_cluster_screens_candidates_and_their_references_as_this_process_does(run, twice, candidates, tmp_path):
    ase.io.write(tmp_path / "known.extxyz", [bulk("Na"), bulk("Cl", "sc", 3.0)])
    options = "--references", tmp_path / "known.extxyz", "--steps", 10, "--out", "stability.csv"
    here, there, jobs = twice(run, "discover", "universal", candidates, *options)
    assert here == there and (len(here["structures"]), jobs) == (3, 5)


def test_a_cluster_samples_as_this_process_does(oxtal, twice):
    here, there, jobs = twice(
        oxtal, "predict", "cod", "CCS", "--samples", 4, "--copies", 4, "--steps", 10, "--out", "out"
    )
    # Three samples share a job.
    assert here["samples"] == there["samples"] and (len(here["samples"]), jobs) == (4, 2)
