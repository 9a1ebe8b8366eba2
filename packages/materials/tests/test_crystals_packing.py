"""The packing comparison, on synthetic molecules that are placed without regard to contact."""

import csv
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import gemmi
import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial.transform import Rotation

from heptad.materials.crystals.crystal import Crystal, Molecule, graph_of
from heptad.materials.crystals.packing import Verdict, compare, conformer_rmsd, distinct, judge, rates
from heptad.materials.crystals.packing.skeletons import skeleton_of
from heptad.materials.crystals.shells import cluster
from heptad.shared import InputError

CELL = np.array([[10.5, 0, 0], [0, 12.1, 0], [-2.3, 0, 14.2]])
KINDS = {
    "single": ["CC(=O)Nc1ccccc1"],
    "two independent": ["CC(N)C(=O)O", "CC(N)C(=O)O"],
    "salt": ["[Cl-]", "C[NH2+]CCO", "O"],
    "symmetric": ["c1ccccc1", "F[P-](F)(F)(F)(F)F"],
    "linear": ["O=C=O"],
    "atoms": ["N", "N"],
}


@cache
def conformer(smiles, seed=1):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    assert AllChem.EmbedMolecule(mol, randomSeed=seed) == 0
    points = Chem.RemoveHs(mol).GetConformer().GetPositions()
    return points - points.mean(axis=0)


def packing(species, seed=0):
    """Return a crystal in P2₁/c."""
    random, molecules = np.random.default_rng(seed), []
    for smiles in species:
        places = Rotation.random(rng=random).apply(conformer(smiles)) @ np.linalg.inv(CELL) + random.random(3)
        for signs, shift in (([1, 1, 1], 0), ([-1, 1, -1], [0, 0.5, 0.5])):
            molecules += [Molecule(smiles, hand * (places * signs + shift) @ CELL) for hand in (1, -1)]
    return Crystal(f"form {seed}", CELL, tuple(molecules))


def renumbered(molecule, random):
    """Return a molecule under another SMILES string."""
    mol = Chem.Mol(graph_of(molecule.smiles).mol)
    mol = Chem.RenumberAtoms(mol, shuffle := random.permutation(len(molecule)).tolist())
    smiles = Chem.MolToSmiles(mol, canonical=False)
    order = list(mol.GetPropsAsDict(True, True)["_smilesAtomOutputOrder"])
    return Molecule(smiles, molecule.positions[shuffle][order])


def disguised(crystal, seed=0, noise=0.0):
    """Turn, mirror and shift a crystal, and renumber its molecules and their atoms."""
    random = np.random.default_rng(seed)
    turn = -Rotation.random(rng=random).as_matrix()
    molecules = [renumbered(crystal.molecules[index], random) for index in random.permutation(len(crystal.molecules))]
    moved = [replace(m, positions=random.normal(m.positions @ turn + 50, noise)) for m in molecules]
    return Crystal("copy", None if crystal.cell is None else crystal.cell @ turn, tuple(moved))


@pytest.mark.parametrize("kind", KINDS)
def test_a_crystal_matches_its_copies_and_not_its_polymorph(kind):
    crystal = packing(KINDS[kind])
    more = tuple(replace(one, positions=one.positions + CELL[0]) for one in crystal.molecules)
    doubled = Crystal("doubled", [[2, 0, 0], [4, 1, 0], [0, -3, 1]] @ CELL, crystal.molecules + more)
    largest = int(np.argmax([len(one) for one in crystal.molecules]))
    for copy in (crystal, doubled, cluster(crystal, largest, 15)):
        for result in (compare(crystal, disguised(copy)), compare(disguised(copy), crystal)):
            assert (result.matched, result.verdict) == (15, "full")
            assert result.rmsd < 1e-6 and result.rmsd1 < 1e-6
    assert compare(crystal, packing(KINDS[kind], 1), tolerance=0.5).verdict == "failed"


def test_molecules_that_differ_only_in_their_surroundings_are_each_tried_as_the_centre():
    smiles, cell = "CC(N)CS", np.diag([18.0, 6, 7])
    row = [Molecule(smiles, conformer(smiles) * (1, 1, -1)[place] + [6 * place, 0, 0]) for place in range(3)]
    for centre in range(3):
        crystal = Crystal("row", cell, tuple(row))
        assert compare(cluster(crystal, centre, 9), crystal).rmsd < 1e-6
        assert compare(crystal, cluster(crystal, centre, 15)).matched == 15


def test_the_rmsd_is_that_of_the_overlay_and_cannot_be_lowered():
    crystal = packing(["CC(N)CS"])
    cut = cluster(crystal, 0, 11)
    noisy = [
        replace(m, positions=np.random.default_rng(i).normal(m.positions, 0.2)) for i, m in enumerate(cut.molecules)
    ]
    noisy[4] = replace(noisy[4], positions=noisy[4].positions + 1.5)
    result = compare(crystal, Crystal("noisy", None, tuple(noisy[::-1])))
    assert (result.matched, result.size, result.verdict) == (10, 15, "partial")
    a, b = (np.concatenate([one.positions for one in side.molecules[:10]]) for side in result.overlaid())
    assert result.rmsd == pytest.approx(np.sqrt(np.square(a - b).sum(axis=1).mean()))
    assert result.rmsd == pytest.approx(Rotation.align_vectors(a - a.mean(0), b - b.mean(0))[1] / np.sqrt(len(a)))
    assert compare(crystal, Crystal("noisy", None, tuple(noisy)), tolerance=3).matched == 11


def test_the_thorough_search_gets_past_a_turned_centre():
    crystal = packing(["CC(N)CS"])
    centre, *others = cluster(crystal, 0, 15).molecules
    middle = centre.positions.mean(axis=0)
    turned = replace(centre, positions=Rotation.from_rotvec([0.2, 0.2, 0.2]).apply(centre.positions - middle) + middle)
    sample = Crystal("sample", None, (turned, *others))
    assert compare(crystal, sample).matched < compare(crystal, sample, thorough=True).matched == 15


def test_molecules_are_known_by_their_graphs():
    names = ["OC(=O)c1ccccc1", "C1CCCCC1C([O-])O", "Oc1ccccc1C=O", "C1CCC2CCCCC2C1", "C1CCC(C1)C1CCCC1"]
    assert [[skeleton_of(name).key for name in names].index(skeleton_of(name).key) for name in names] == [0, 0, 2, 3, 4]
    result = compare(packing(["CCCO", "O"]), packing(["CC(C)O", "O"]))
    assert (result.matched, result.rmsd, result.rmsd1) == (0, None, None)
    with pytest.raises(InputError, match="different molecules"):
        conformer_rmsd(*(Molecule(name, conformer(name)) for name in ("CCCO", "CC(C)O")))


def test_flipping_a_phenyl_ring_changes_nothing_but_swapping_unlike_atoms_does():
    smiles = "CC(=O)Nc1ccccc1"
    molecule = Molecule(smiles, conformer(smiles))
    assert conformer_rmsd(molecule, Molecule(smiles, molecule.positions[[0, 1, 2, 3, 4, 9, 8, 7, 6, 5]])) < 1e-6
    assert conformer_rmsd(molecule, Molecule(smiles, molecule.positions[[0, 1, 2, 3, 4, 9, 6, 7, 8, 5]])) > 0.5


@pytest.mark.parametrize(
    "smiles",
    ["CC(C)(C)c1ccc(cc1)C(F)(F)F", "CCN(CC)CCc1ccccc1", "C1N2CN3CN1CN(C2)C3", "C1CCCCCCC1", "CC(C)C(C(C)C)C(C)C"],
)
def test_conformer_rmsd_is_the_least_over_all_relabellings(smiles):
    a, b = conformer(smiles, 1), conformer(smiles, 2)
    mol = graph_of(smiles).mol
    orders = mol.GetSubstructMatches(mol, uniquify=False)
    least = min(Rotation.align_vectors(a, hand * b[list(order)])[1] for order in orders for hand in (1, -1))
    found = conformer_rmsd(Molecule(smiles, a), renumbered(Molecule(smiles, b), np.random.default_rng(0)))
    assert found == pytest.approx(least / np.sqrt(len(a)), abs=1e-6)


def test_a_molecule_with_billions_of_relabellings_is_matched():
    # 4! × 2⁴ × 6⁸ relabellings. Its shape does not matter.
    smiles = "C" + "(c1cc(C(C)(C)C)cc(C(F)(F)F)c1)".replace("F", "C") * 4
    random = np.random.default_rng(0)
    molecule = Molecule(smiles, random.normal(0, 4, (57, 3)))
    assert len(skeleton_of(smiles).table) < 20_000
    assert conformer_rmsd(molecule, disguised(Crystal("", None, (molecule,))).molecules[0]) < 1e-6


def oxtaligns(crystal):
    import oxtalign

    numbers = np.concatenate([one.numbers for one in crystal.molecules])
    points = np.concatenate([one.positions for one in crystal.molecules])
    return oxtalign.from_arrays(
        [gemmi.Element(int(z)).name for z in numbers], points, cell=crystal.cell, fractional=False
    )


@pytest.mark.parametrize(("strain", "verdict"), [(0.04, "full"), (0.17, "partial")])
def test_counts_and_rmsd_agree_with_oxtalign(strain, verdict):
    oxtalign = pytest.importorskip("oxtalign")
    cell, smiles = np.array([[6.5, 0, 0], [1, 7.5, 0], [0.5, -1, 8.5]]), "CC(N)CS"
    a = Crystal("a", cell, (Molecule(smiles, conformer(smiles)),))
    b = replace(a, cell=cell * [1 + strain, 1, 1 - strain / 3])
    ours, theirs = compare(a, b), oxtalign.compare(oxtaligns(a), oxtaligns(b))
    assert (ours.matched, ours.verdict) == (theirs.n_matched, verdict)
    assert ours.rmsd == pytest.approx(theirs.rmsd_n, abs=1e-4)


@pytest.mark.real_data
def test_real_polymorphs_and_predictions_get_their_labels():
    from heptad.materials.crystals.cif import read_crystal

    folder = Path(os.environ["HEPTAD_DATA"], "materials", "crystals")
    rows = {row["other"]: row for row in csv.DictReader((folder / "packing_pairs.csv").read_text().splitlines())}
    for row in (rows["i-expt-2"], rows["i-verwer-1"]):
        result = compare(*(read_crystal(folder / "blind_tests.cif.gz", row[side]) for side in ("reference", "other")))
        assert result.verdict == row["status"]
        assert result.rmsd == pytest.approx(float(row["rmsd_matched"]), abs=0.01)


def test_a_sample_is_judged_by_its_closest_polymorph():
    smiles = "CC(N)CS"
    forms = [
        Crystal("form", np.diag(sides), (Molecule(smiles, conformer(smiles)),))
        for sides in ([12.0, 11, 13], [8.0, 9, 8.5])
    ]
    cut = cluster(forms[1], 0, 9)
    good = judge(disguised(cut, noise=0.05), forms)
    assert (good.reference, good.matched, good.collisions) == (1, 9, 0)
    assert good.packed and good.recovered and good.solved and 0 < good.rmsd1 < good.rmsd1_median < 0.2
    small = judge(cluster(forms[1], 0, 7), forms)
    assert small.recovered and not small.packed and not small.solved
    intruder = Molecule("O", cut.molecules[0].positions[:1] + 1)
    crowded = judge(replace(cut, molecules=(*cut.molecules, intruder)), forms)
    assert crowded.collides and crowded.packed and not crowded.recovered and not crowded.solved


def test_rates_count_samples_and_crystals():
    solved, bent = Verdict(0, 8, 15, 1.9, 0.4, 0.6, 0), Verdict(0, 7, 15, 0.3, 0.5, 0.6, 0)
    shares = rates([[solved, replace(solved, rmsd=2.0), replace(solved, collisions=1)], [bent]])
    assert [shares[f"{name}_S"] for name in ("Col", "Pac", "Rec", "Sol")] == [0.25, 0.75, 0.5, 0.25]
    assert [shares[f"{name}_C"] for name in ("Col", "Pac", "Rec", "Sol")] == [0.5] * 4


def test_duplicates_are_grouped():
    first, second = packing(["CC(N)CS"], 0), packing(["CC(N)CS"], 1)
    hydrate = replace(first, molecules=(*first.molecules, Molecule("O", np.zeros((1, 3)))))
    samples = [first, second, disguised(cluster(first, 1, 10), noise=0.1), hydrate, disguised(second)]
    assert distinct(samples) == [[0, 2], [1, 4], [3]]


def test_bad_settings_and_positions_are_refused():
    crystal = packing(["CCO"])
    for options in ({"size": 0}, {"tolerance": float("nan")}):
        with pytest.raises(InputError, match="must be"):
            compare(crystal, crystal, **options)
    for positions, words in ((np.zeros((2, 3)), "3 heavy atoms"), (np.full((3, 3), np.nan), "not finite")):
        with pytest.raises(InputError, match=words):
            compare(crystal, Crystal("bad", None, (Molecule("CCO", positions),)))
