"""Fitting lattices, writing the result, and the commands `cell` and `compare`. All crystals are synthetic."""

from dataclasses import replace
from functools import cache

import ase.io
import gemmi
import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from heptad.materials.crystals.cif import read_crystal
from heptad.materials.crystals.crystal import Crystal, Molecule, graph_of
from heptad.materials.crystals.lattice import fit_lattice
from heptad.materials.crystals.packing import compare
from heptad.materials.crystals.shells import cluster
from heptad.materials.crystals.writing import write_cif
from heptad.shared import ComputationError, InputError

CHIRAL = "C[C@H](N)CS"


@cache
def conformer(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=1)
    points = Chem.RemoveHs(mol).GetConformer().GetPositions()
    return points - points.mean(axis=0)


def expanded(group, parameters, *independent):
    """Return the crystal of some (SMILES, fractional centroid, points about it)."""
    cell, molecules = np.array(gemmi.UnitCell(*parameters).orth.mat).T, {}
    for smiles, place, points in independent:
        for operation in gemmi.SpaceGroup(group).operations():
            matrix = np.array(operation.float_seitz())
            places = (points @ np.linalg.inv(cell) + place) @ matrix[:3, :3].T + matrix[:3, 3]
            molecules.setdefault(tuple(places.mean(axis=0).round(4) % 1), Molecule(smiles, places @ cell))
    return Crystal(group, cell, tuple(molecules.values()))


@cache
def crystal_of(name):
    chiral, point = Rotation.from_rotvec([0.4, 1.1, 0.3]).apply(conformer(CHIRAL)), np.zeros((1, 3))
    ring = 1.39 * Rotation.from_rotvec(np.outer(np.arange(6), [0, 0, np.pi / 3])).apply([1.0, 0, 0])
    ring = Rotation.from_rotvec([0.9, 0.7, 0.2]).apply(ring)
    nudged = Rotation.from_rotvec([0, 0.15, 0]).apply(chiral)
    recipes = {
        "screw": ("P 21/c", (6.3, 8.1, 12.4, 90, 103, 90), (CHIRAL, [0.26, 0.1, 0.14], chiral)),
        "long": ("P 41", (5.6, 5.6, 21, 90, 90, 90), (CHIRAL, [0.2, 0.1, 0], chiral)),
        "special": ("P b c a", (7.4, 9.4, 6.8, 90, 90, 90), ("c1ccccc1", [0, 0, 0], ring)),
        "linear": ("P a -3", (5.6, 5.6, 5.6, 90, 90, 90), ("O=C=O", [0, 0, 0], np.outer([-1, 0, 1], [0.67] * 3))),
        "hydrate": (
            "C 2",
            (11.5, 5.8, 10.5, 90, 97, 90),
            (CHIRAL, [0.25, 0.0, 0.25], chiral),
            ("O", [0, 0.3, 0], point),
        ),
        "nearly halved": (
            "P 1",
            (11.2, 5.2, 5.9, 85, 97, 94),
            (CHIRAL, [0, 0, 0], chiral),
            (CHIRAL, [0.51, 0, 0.02], nudged),
        ),
    }
    return expanded(*recipes[name])


def sample_of(crystal, count=30, noise=0.0, strays=0):
    """Cut a cluster, turn and shuffle it, relabel like atoms, and spoil it. The strays come first."""
    random, molecules = np.random.default_rng(1), []
    turn, cut = Rotation.random(rng=random), cluster(crystal, 0, count).molecules
    for place, index in enumerate(random.permutation(count)):
        mol = graph_of(cut[index].smiles).mol
        points = cut[index].positions[random.choice(mol.GetSubstructMatches(mol, uniquify=False))]
        points = points + (place < strays) * random.choice([-1.2, 1.2], 3)
        molecules.append(Molecule(cut[index].smiles, random.normal(turn.apply(points) + 100, noise)))
    return Crystal("sample", None, tuple(molecules))


def assert_recovered(fit, crystal, error):
    assert fit.number == gemmi.SpaceGroup(crystal.name).number
    assert len(fit.crystal.molecules) == len(crystal.molecules)
    assert fit.crystal.density == pytest.approx(crystal.density, rel=error / 3)
    result = compare(crystal, fit.crystal, size=40)
    assert result.matched == 40 and result.rmsd < error


@pytest.mark.parametrize("name", ["screw", "long", "special", "linear", "hydrate", "nearly halved"])
def test_an_exact_cluster_gives_back_its_crystal(name):
    fit = fit_lattice(sample_of(crystal_of(name)))
    assert_recovered(fit, crystal_of(name), 1e-5)
    assert (fit.explained, fit.strays, fit.crystal.notes) == (30, (), ()) and fit.residual < 1e-6


def test_symmetry_gives_the_translation_that_the_cluster_is_too_short_for():
    sample = sample_of(crystal_of("long"), 18)
    centres = np.array([one.positions.mean(axis=0) for one in sample.molecules])
    assert np.linalg.norm(centres[:, None] - centres, axis=2).max() < 20
    assert_recovered(fit_lattice(sample), crystal_of("long"), 1e-5)


@pytest.mark.parametrize(("name", "count", "strays"), [("screw", 30, 3), ("special", 20, 0), ("screw", 110, 4)])
def test_noise_is_averaged_and_strays_are_named(name, count, strays):
    sample = sample_of(crystal_of(name), count, 0.2, strays)
    fit = fit_lattice(sample)
    assert_recovered(fit, crystal_of(name), 0.17)
    assert fit.strays == tuple(range(strays))
    assert fit.residual == pytest.approx(0.2 * np.sqrt(3), rel=0.1)
    # The crystal lies in the cluster's own frame.
    inverse = np.linalg.inv(fit.crystal.cell)
    places = np.concatenate([one.positions for one in fit.crystal.molecules]) @ inverse
    apart = (sample.molecules[-1].positions - fit.origin)[:, None] @ inverse - places
    assert np.linalg.norm((apart - apart.round()) @ fit.crystal.cell, axis=2).min(axis=1).max() < 1


def test_each_hand_of_a_racemate_gets_its_own_smiles():
    sample = sample_of(crystal_of("screw"))
    named = []
    for molecule in fit_lattice(sample).crystal.molecules:
        a, b, c = molecule.positions[[0, 2, 3]] - molecule.positions[1]
        named.append((molecule.smiles, np.cross(a, b) @ c > 0))
    assert len(set(named)) == len({smiles for smiles, _ in named}) == len({hand for _, hand in named}) == 2


def test_no_lattice_is_invented():
    random, sample = np.random.default_rng(0), sample_of(crystal_of("screw"))
    turned = [Rotation.random(rng=random).apply(conformer(CHIRAL)) + m.positions.mean(0) for m in sample.molecules]
    gas = random.uniform(0, 11, (400, 3))
    gas = np.delete(gas, cKDTree(gas).query_pairs(1.2, output_type="ndarray")[:, 1], axis=0)[:30] * 1.3
    layer = [conformer(CHIRAL) + np.array([5.5 * i, 6.0 * j, 0]) for i in range(5) for j in range(6)]
    for smiles, blocks, words in (
        (CHIRAL, turned, "no lattice fits"),
        ("O", gas[:, None], "no lattice fits"),
        (CHIRAL, layer, "only in one plane"),
        (CHIRAL, layer[:6], "only along one direction"),
        (CHIRAL, layer[:3], "too few"),
    ):
        with pytest.raises(ComputationError, match=words):
            fit_lattice(Crystal("heap", None, tuple(Molecule(smiles, block) for block in blocks)))
    with pytest.raises(InputError, match="has a cell"):
        fit_lattice(crystal_of("screw"))


@pytest.mark.parametrize("name", ["screw", "long", "special", "linear", "hydrate"])
def test_a_periodic_cif_is_read_back_with_its_hydrogens(name, tmp_path):
    crystal, path = crystal_of(name), tmp_path / "out.cif"
    more = tuple(replace(one, positions=one.positions + crystal.cell[1]) for one in crystal.molecules)
    write_cif(path, Crystal(name, [[1, 2, 0], [0, -2, 0], [3, 0, 1]] @ crystal.cell, crystal.molecules + more))
    again, small = read_crystal(path), gemmi.read_small_structure(str(path))
    assert again.composition == crystal.composition and not again.doubtful
    assert compare(crystal, again).matched == 15 and compare(crystal, again).rmsd < 1e-3
    assert small.spacegroup.number == gemmi.SpaceGroup(crystal.name).number
    sites = small.get_all_unit_cell_sites()
    assert sum(site.occ for site in sites) == pytest.approx(sum(crystal.composition.values()))
    atoms = ase.io.read(path)
    assert len(atoms) == len(sites)
    bonds = atoms.get_all_distances(mic=True)[atoms.numbers == 1][:, atoms.numbers > 1].min(axis=1)
    assert ((bonds > 0.9) & (bonds < 1.45)).all()


def test_a_cluster_is_read_back_as_it_was_and_its_name_stays_text(tmp_path):
    species = ["C/C=C\\C(=O)[O-]", "c1cc[nH+]cc1", "[Cl-]", CHIRAL] * 8
    molecules = tuple(Molecule(smiles, conformer(smiles) + 7 * place) for place, smiles in enumerate(species))
    write_cif(path := tmp_path / "out.cif.gz", Crystal("é'\n;\ndata_b _cell_length_a 5", None, molecules))
    again = read_crystal(path)
    assert again.cell is None and [one.smiles for one in again.molecules] == species
    for a, b in zip(again.molecules, molecules, strict=True):
        np.testing.assert_allclose(a.positions, b.positions, atol=1e-4)
    block = gemmi.cif.read(str(path)).sole_block()
    assert list(block.find_values("_chem_comp_bond.value_order")).count("DOUB") == 5
    (model,) = gemmi.read_structure(str(path))
    assert len(model) == 32 and [sum(atom.charge for atom in chain[0]) for chain in model][:4] == [-1, 1, -1, 0]


@pytest.fixture
def oxtal(oxtal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cif("true.cif", replace(crystal_of("screw"), name="true"))
    write_cif("other.cif", replace(crystal_of("long"), name="other"))
    write_cif("sample.cif", sample_of(crystal_of("screw"), noise=0.05))

    return lambda line, status=0: oxtal(*line.split(), status=status)


def test_the_commands_fit_a_cell_and_confirm_it(oxtal, tmp_path):
    fit = oxtal("cell sample.cif --out fit.cif --plot cell.png --json")
    assert (fit["space_group"], fit["explained"], fit["cell_molecules"]) == ("P21/c", 30, 4)
    assert fit["cell"] == pytest.approx([6.3, 8.1, 12.4, 90, 103, 90], rel=0.01)
    result = oxtal("compare true.cif fit.cif --plot overlay.png --json")
    assert result["matched"] == 15 and 0 < result["rmsd"] < 0.05
    assert all((tmp_path / name).stat().st_size > 20_000 for name in ("cell.png", "overlay.png"))
    assert "different packings" in oxtal("compare true.cif other.cif")
    assert oxtal("compare true.cif true.cif --json")["matched"] == 15


def test_the_command_groups_a_folder_and_picks_blocks(oxtal, tmp_path):
    (tmp_path / "broken.cif").write_text("no crystal")
    found = oxtal("compare . --json")
    assert [[one["name"] for one in group] for group in found["groups"]] == [["other"], ["sample", "true"]]
    assert "broken.cif" in found["skipped"][0]
    (tmp_path / "all.cif").write_text("".join((tmp_path / f"{n}.cif").read_text() for n in ("true", "other", "sample")))
    assert oxtal("compare all.cif --block true --block 3 --json")["matched"] == 15
    assert oxtal("compare all.cif true.cif --block other --block 1 --json")["verdict"] == "failed"


def test_the_commands_name_what_is_wrong(oxtal, tmp_path):
    assert "has a cell already" in oxtal("cell true.cif", 2)
    assert "is also an input" in oxtal("cell sample.cif --out sample.cif", 2)
    assert "no lattice fits" in oxtal("cell sample.cif --tolerance 0.001 --out fit.cif", 1)
    assert not (tmp_path / "fit.cif").exists()
    assert "needs two crystals" in oxtal("compare true.cif", 2)
    assert "once for each file" in oxtal("compare true.cif other.cif --block 1", 2)
    assert "missing.cif" in oxtal("compare true.cif missing.cif", 2)
