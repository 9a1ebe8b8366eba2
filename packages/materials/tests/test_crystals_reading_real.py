"""The CIF reader on experimental files."""

import csv
import gzip
import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem

from heptad.materials.crystals.cif import read_crystal, read_crystals
from heptad.shared import InputError

pytestmark = pytest.mark.real_data
FOLDER = Path(os.environ.get("HEPTAD_DATA", ""), "materials", "crystals")


@pytest.mark.parametrize(
    ("name", "sizes", "remark"),
    [
        ("all_riding_isotropic", {23: 2}, None),
        ("1517679", {22: 4, 5: 8}, None),
        ("Esser_JW367_0m", {13: 4, 5: 4}, "major part"),
        ("P21c-final", {45: 8, 7: 12}, "major part"),
        ("1502416", {43: 2, 7: 3}, "major part"),
        ("1508699", {19: 2}, "major part"),
        ("1515019", {10: 4, 8: 16, 4: 16}, None),
        ("1517016", {70: 8, 3: 8}, "outside the model's chemistry"),
        ("nospera2", {6: 4, 1: 4}, "density"),
        ("DK_ML7-66-damaged", {25: 2}, "Line 58"),
        ("twin4", {25: 2}, "Line 32"),
        ("breit_tb13_85", {37: 4}, "Line 55"),
    ],
)
def test_raw_files_give_their_molecules(name, sizes, remark):
    crystal = read_crystal(FOLDER / "raw" / f"{name}.cif")
    assert Counter(map(len, crystal.molecules)) == sizes
    assert remark in " ".join(crystal.notes) if remark else not crystal.notes
    assert crystal.doubtful == (name == "nospera2")
    if crystal.stated_density:
        assert crystal.density == pytest.approx(crystal.stated_density, rel=0.005)


@pytest.mark.parametrize(("name", "reason"), [("9008564", "not a molecular crystal"), ("hubert", "no atoms")])
def test_raw_files_without_molecules_are_refused(name, reason):
    with pytest.raises(InputError, match=reason):
        read_crystal(FOLDER / "raw" / f"{name}.cif")


def test_the_validation_crystals_have_the_reference_molecules():
    crystals, skipped = read_crystals(FOLDER / "cod_validation.cif.gz")
    assert len(crystals) == 128 and not skipped
    ours, equal = {crystal.name: crystal for crystal in crystals}, 0
    with gzip.open(FOLDER / "cod_molecules.jsonl.gz", "rt") as stream:
        rows = [json.loads(line) for line in stream if line.split('"', 4)[3] in ours]
    for row in rows:
        crystal = ours[row["id"]]
        assert sorted(map(len, crystal.molecules)) == sorted(len(each["xyz"]) for each in row["molecules"])
        centres = np.array([np.mean(each["xyz"], axis=0) for each in row["molecules"]])
        for molecule in crystal.molecules:
            offsets = (centres - molecule.positions.mean(axis=0)) @ np.linalg.inv(crystal.cell)
            assert np.abs(offsets - offsets.round()).max(axis=1).min() < 1e-3
        equal += {m.smiles for m in crystal.molecules} == {each["smiles"] for each in row["molecules"]}
    assert equal >= 120


def test_x23_has_the_reference_smiles():
    found = {each.name: Counter(m.smiles for m in each.molecules) for each in read_crystals(FOLDER / "x23.cif.gz")[0]}
    with (FOLDER / "targets.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["set"] == "x23"]
    assert found == {row["block"]: {Chem.CanonSmiles(row["smiles"]): int(row["counts"])} for row in rows}
