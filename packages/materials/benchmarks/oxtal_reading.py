"""The CIF reader against the molecules that come with the COD set, and on X23, the blind tests and raw files.

A crystal is reproduced if its molecules pair off with the reference's so that each pair has the same elements at the
same places, within 0.01 Å, after one lattice translation of the whole molecule. The reference's SMILES strings are
model-labelled, so a difference from them is not always an error.
"""

import csv
import gzip
import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from rdkit import Chem

from heptad.materials.crystals.cif import read_crystal, read_crystals
from heptad.materials.crystals.crystal import Crystal, Molecule, graph_of
from heptad.shared import InputError

TOLERANCE = 0.01
SPLITS = ("train", "validation", "test")


def folder() -> Path:
    return Path(os.environ["HEPTAD_DATA"], "materials", "crystals")


@cache
def references() -> dict[str, Crystal]:
    with gzip.open(folder() / "cod_molecules.jsonl.gz", "rt") as stream:
        return {
            row["id"]: Crystal(
                row["id"],
                np.array(row["cell"]),
                tuple(Molecule(each["smiles"], np.array(each["xyz"])) for each in row["molecules"]),
            )
            for row in map(json.loads, stream)
        }


def same_place(a: Molecule, b: Molecule, cell: np.ndarray) -> bool:
    if len(a) != len(b):
        return False
    shift = np.round((b.positions.mean(axis=0) - a.positions.mean(axis=0)) @ np.linalg.inv(cell)) @ cell
    close = np.linalg.norm((a.positions + shift)[:, None] - b.positions, axis=2) < TOLERANCE
    close &= a.numbers[:, None] == b.numbers
    return bool(close.any(axis=0).all() and close.any(axis=1).all())


def paired(ours: Crystal, reference: Crystal) -> list[tuple[str, str]] | None:
    """Return the SMILES strings of the molecules that lie in the same places, or None unless all do."""
    if len(ours.molecules) != len(reference.molecules) or np.abs(ours.cell - reference.cell).max() > TOLERANCE:
        return None
    left, pairs = list(reference.molecules), []
    for molecule in ours.molecules:
        twin = next((other for other in left if same_place(molecule, other, ours.cell)), None)
        if twin is None:
            return None
        left.remove(twin)
        pairs.append((molecule.smiles, twin.smiles))
    return pairs


@cache
def canonical(smiles: str) -> str:
    return Chem.MolToSmiles(graph_of(smiles).mol)


@cache
def constitution(smiles: str) -> tuple[str, int]:
    """Return the skeleton with each atom's hydrogens, and the total charge: what resonance forms share."""
    mol = Chem.RWMol(graph_of(smiles).mol)
    charge = Chem.GetFormalCharge(mol)
    for atom in mol.GetAtoms():
        atom.SetNumExplicitHs(atom.GetTotalNumHs())
        atom.SetNoImplicit(True)
        atom.SetFormalCharge(0)
        atom.SetIsAromatic(False)
        atom.SetNumRadicalElectrons(0)
    for bond in mol.GetBonds():
        bond.SetBondType(Chem.BondType.SINGLE)
        bond.SetIsAromatic(False)
    mol.UpdatePropertyCache(strict=False)
    return Chem.MolToSmiles(mol, isomericSmiles=False, allHsExplicit=True), charge


def read_without(split: str, removed: str) -> tuple[list[Crystal], list[str], float]:
    """Read a split with its hydrogens, and perhaps its formulas, taken out. Also returns the CPU seconds."""
    text = gzip.decompress((folder() / f"cod_{split}.cif.gz").read_bytes()).decode()
    if "hydrogens" in removed:
        text = re.sub(r"(?m)^\S+ [HD] \S+ \S+ \S+\n", "", text)
    if "formula" in removed:
        text = re.sub(r"(?m)^_chemical_formula_sum .*\n", "", text)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "split.cif").write_text(text)
        start = time.process_time()
        crystals, skipped = read_crystals(Path(scratch, "split.cif"))
        return crystals, skipped, time.process_time() - start


def cod(split: str, removed: str) -> dict:
    crystals, skipped, seconds = read_without(split, removed)
    counts, missed = Counter(), []
    for crystal in crystals:
        pairs = paired(crystal, references()[crystal.name])
        counts["doubtful"] += crystal.doubtful
        if pairs is None:
            missed.append(crystal.name)
            continue
        counts["reproduced"] += 1
        counts["same_smiles"] += all(canonical(a) == canonical(b) for a, b in pairs)
        counts["same_constitution"] += all(constitution(a) == constitution(b) for a, b in pairs)
    total = len(crystals) + len(skipped)
    return {"crystals": total, **counts, "refused": len(skipped), "missed": missed, "ms_each": 1e3 * seconds / total}


def literature(name: str) -> dict:
    crystals, skipped = read_crystals(folder() / f"{name}.cif.gz")
    found = {each.name: Counter(canonical(molecule.smiles) for molecule in each.molecules) for each in crystals}
    with (folder() / "targets.csv").open() as stream:
        targets = [row for row in csv.DictReader(stream) if row["set"] == name]
    differing = [
        row["block"]
        for row in targets
        if found.get(row["block"])
        != dict(zip(map(canonical, row["smiles"].split()), map(int, row["counts"].split()), strict=True))
    ]
    return {"read": len(crystals), "refused": len(skipped), "targets": len(targets), "differing": differing}


def raw() -> dict:
    answers = {}
    for path in sorted((folder() / "raw").glob("*.cif")):
        try:
            crystal = read_crystal(path)
        except InputError as error:
            answers[path.name] = {"refused": str(error).removeprefix(f"{path}: ")}
        else:
            sizes = Counter(map(len, crystal.molecules))
            molecules = ", ".join(f"{count} × {size}" for size, count in sizes.items())
            answers[path.name] = {"molecules": molecules, "notes": crystal.notes}
    return answers


def reading() -> Iterator[tuple[str, Callable[[], dict]]]:
    for split in SPLITS:
        yield split, partial(cod, split, "")
        for removed in ("hydrogens", "hydrogens and formula"):
            yield f"{split} without {removed}", partial(cod, split, removed)
    for name in ("x23", "blind_tests"):
        yield name, partial(literature, name)
    yield "raw", raw
