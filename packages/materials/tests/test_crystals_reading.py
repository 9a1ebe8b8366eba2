"""The CIF reader on synthetic crystals, whose molecules are RDKit conformers set far apart in a cell."""

import gzip
import itertools
import lzma
import re
import subprocess
import sys
from collections import Counter
from functools import cache

import gemmi
import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem, Descriptors, rdMolDescriptors

from harness.commands import runner
from heptad.materials.crystals.cif import cif_files, read_crystal, read_crystals
from heptad.materials.crystals.cif.contents import _close_pairs
from heptad.materials.crystals.cif.elements import parse_formula, symbol_of_label
from heptad.materials.crystals.cif.evidence import State
from heptad.materials.crystals.cif.lewis import lewis_structures
from heptad.materials.crystals.crystal import Crystal, graph_of, hill_formula
from heptad.materials.crystals.writing import write_cif
from heptad.shared import InputError

CELL = (21.0, 24.0, 27.0, 90.0, 103.0, 90.0)
ALANINE = "C[C@H]([NH3+])C(=O)[O-]"
COLUMNS = ("label", "type_symbol", "fract_x", "fract_y", "fract_z", "occupancy", "disorder_group")


def axes(cell=CELL):
    return np.array(gemmi.UnitCell(*cell).orth.mat.tolist()).T


@cache
def conformer(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=1)
    AllChem.MMFFOptimizeMolecule(mol, maxIters=1000)
    return [atom.GetSymbol() for atom in mol.GetAtoms()], mol.GetConformer().GetPositions()


def rows(smiles, at=(0.22, 0.11, 0.23), occupancy=1.0, group=".", ending="", hydrogens=True, shift=0.0):
    """Return (label, element, position in Å, occupancy, group) for each atom of a molecule."""
    symbols, points = conformer(smiles)
    points = points + np.array(at) @ axes() + shift
    atoms = enumerate(zip(symbols, points, strict=True), 1)
    return [(f"{s}{n}{ending}", s, point, occupancy, group) for n, (s, point) in atoms if hydrogens or s != "H"]


def ring(count, radius, start=0.0):
    angles = np.radians(start + 360 * np.arange(count) / count)
    return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)


def plain(symbol, points, occupancy=1.0, group=".", first=1):
    return [(f"{symbol}{n}", symbol, point, occupancy, group) for n, point in enumerate(points, first)]


def cif(atoms, group="P 1", cell=CELL, name="sample", **stated):
    tags = {
        "formula": "_chemical_formula_sum",
        "z": "_cell_formula_units_Z",
        "density": "_exptl_crystal_density_diffrn",
    }
    edges = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
    lines = [f"data_{name}", *(f"{tags[key]} '{value}'" for key, value in stated.items())]
    lines += [f"_cell_{tag} {value}" for tag, value in zip(edges, cell, strict=True)]
    lines += [f"_space_group_name_H-M_alt '{group}'", "loop_", "_space_group_symop_operation_xyz"]
    lines += [operator.triplet() for operator in gemmi.SpaceGroup(group).operations()]
    lines += ["loop_", *(f"_atom_site_{column}" for column in COLUMNS)]
    for label, symbol, point, occupancy, part in atoms:
        x, y, z = point @ np.linalg.inv(axes(cell))
        lines.append(f"{label} {symbol} {x:.6f} {y:.6f} {z:.6f} {occupancy} {part}")
    return "\n".join(lines) + "\n"


def without_operators(text):
    return re.sub(r"loop_\n_space_group_symop_operation_xyz\n(.*,.*\n)+", "", text)


def species(crystal):
    return Counter(molecule.smiles for molecule in crystal.molecules)


def canonical(*strings):
    return Counter(map(Chem.CanonSmiles, strings))


def holds(crystal, points):
    """Say whether some atom lies at each point, up to a lattice translation."""
    offsets = (np.concatenate([m.positions for m in crystal.molecules]) - np.array(points)[:, None]) @ np.linalg.inv(
        crystal.cell
    )
    return bool((np.abs(offsets - offsets.round()).max(axis=2).min(axis=1) < 1e-4).all())


def heavy(atoms):
    return [atom[2] for atom in atoms if atom[1] != "H"]


def noted(crystal, words):
    return any(words in note for note in crystal.notes)


@pytest.fixture
def read(tmp_path):
    def call(text, block=None):
        (tmp_path / "sample.cif").write_text(text, encoding="utf-8")
        return read_crystal(tmp_path / "sample.cif", block)

    return call


@pytest.fixture(scope="module")
def racemate():
    density = 4 * Descriptors.MolWt(Chem.MolFromSmiles(ALANINE)) / 0.602214 / gemmi.UnitCell(*CELL).volume
    return cif(rows(ALANINE, at=(0.01, 0.13, 0.21)), "P 1 21/c 1", formula="C3 H7 N O2", z=4, density=f"{density:.5f}")


def test_a_racemate_across_the_cell_edge_is_whole_and_each_hand_has_its_smiles(read, racemate):
    crystal = read(racemate)
    assert species(crystal) == canonical(ALANINE, ALANINE, *[ALANINE.replace("@", "@@")] * 2)
    assert crystal.notes == () and not crystal.doubtful and crystal.space_group == "P 1 21/c 1"
    assert hill_formula(crystal.composition) == "C12 H28 N4 O8"
    assert crystal.density == pytest.approx(crystal.stated_density, rel=1e-3)
    for molecule in crystal.molecules:
        graph = graph_of(molecule.smiles)
        assert np.linalg.norm(np.diff(molecule.positions[graph.bonds], axis=1), axis=2).max() < 1.6
        # Seen from its first neighbour, the rest of a centre marked @ run anticlockwise.
        centre = graph.mol.GetAtomWithIdx(1)
        volume = np.linalg.det(molecule.positions[[a.GetIdx() for a in centre.GetNeighbors()]] - molecule.positions[1])
        assert (volume > 0) == (centre.GetChiralTag() == Chem.ChiralType.CHI_TETRAHEDRAL_CCW)


@pytest.mark.parametrize("listed", [3, 6])
def test_a_molecule_on_an_inversion_centre_agrees_with_the_stated_formula_and_density(read, listed):
    cell = (5.44, 5.49, 7.66, 90, 110, 90)
    tilt = np.linalg.qr([[1.0, 0.6, 0.1], [0.3, 1.0, 0.2], [0.5, 0.4, 1.0]])[0].T
    half = plain("C", ring(6, 1.39)[:listed] @ tilt) + plain("H", ring(6, 2.35)[:listed] @ tilt)
    crystal = read(cif(half, "P 1 21/c 1", cell, formula="C6 H6", z=2, density=1.207))
    assert species(crystal) == {"c1ccccc1": 2} and crystal.notes == ()
    assert crystal.density == pytest.approx(1.207, abs=0.001)


def test_atoms_on_special_positions_appear_once_though_their_coordinates_are_rounded(read):
    atoms = plain("C", [np.zeros(3)]) + plain("O", [np.array([0.665, 0.666, 0.664])])
    crystal = read(cif(atoms, "P a -3", (5.624,) * 3 + (90,) * 3, formula="C O2", z=4, density=1.643))
    assert species(crystal) == {"O=C=O": 4} and crystal.notes == ()


def test_disagreement_with_the_files_own_figures_is_noted(read, racemate):
    wrong = read(racemate.replace("C3 H7 N O2", "C5 H7 N O2"))
    assert wrong.doubtful and noted(wrong, "add up to C3 H7 N O2 per formula unit, but the file states C5 H7 N O2")
    assert noted(read(racemate.replace("_Z '4'", "_Z 8")), "holds 4 formula units, but the file states Z = 8")
    assert noted(read(re.sub("diffrn .*", "diffrn 1.4", racemate)), "but the file states 1.4")
    sparse = read(cif(rows("CCO")))
    assert sparse.doubtful and noted(sparse, "too low")


CHEMISTRY = [
    "CC(=O)Nc1ccc(O)cc1",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "O=[N+]([O-])c1ccc(C#N)s1",
    "C/C=C/C(=O)OC",
    "C/C=C\\C#C",
    "C[S@](=O)c1ccncc1",
    "NS(=O)(=O)C(F)(F)F",
    "CN=[N+]=[N-]",
    "C[C@H]1CC[C@@H](O)CC1",
    "CP(C)(C)=O.NC(N)=S",
    "c1cc[nH+]cc1.[Cl-].O",
    "C[N+](C)(C)C.CC(=O)[O-]",
    "NC(N)=[NH2+].CS(=O)(=O)[O-]",
    "[Na+].CC(=O)[O-]",
]


@pytest.mark.parametrize("hydrogens", [True, False])
@pytest.mark.parametrize("smiles", CHEMISTRY)
def test_bond_orders_charges_and_stereochemistry_come_back_with_or_without_hydrogens(read, smiles, hydrogens):
    parts = smiles.split(".")
    atoms = [row for n, part in enumerate(parts) for row in rows(part, (0.3, 0.33 * n, 0.3), hydrogens=hydrogens)]
    crystal = read(cif(atoms, formula=rdMolDescriptors.CalcMolFormula(Chem.MolFromSmiles(smiles))))
    assert species(crystal) == canonical(*parts)
    assert noted(crystal, "guesses from the geometry") != hydrogens
    assert not noted(crystal, "add up")


def test_a_few_missing_hydrogens_are_put_back_and_named(read):
    atoms = rows("CC(=O)Nc1ccc(O)cc1")
    oxygen = atoms[8][2]
    kept = [atom for atom in atoms if atom[1] != "H" or np.linalg.norm(atom[2] - oxygen) > 1.2]
    crystal = read(cif(kept + rows("O", (0.7, 0.7, 0.7), ending="W", hydrogens=False)))
    assert species(crystal) == canonical("CC(=O)Nc1ccc(O)cc1", "O")
    assert noted(crystal, "missing on O9, O1W")


def test_a_proton_on_an_inversion_centre_goes_to_one_of_its_two_molecules(read):
    acetate = rows("CC(=O)[O-]", (0, 0, 0))
    bond = acetate[3][2] - acetate[1][2]
    shift = -1.22 * bond / np.linalg.norm(bond) - acetate[3][2]
    atoms = rows("CC(=O)[O-]", (0, 0, 0), shift=shift) + plain("H", [np.zeros(3)], first=20)
    crystal = read(cif(atoms + rows("[K+]", (0.5, 0.5, 0.5)), "P -1", formula="C4 H7 K O4"))
    assert species(crystal) == canonical("CC(=O)O", "CC(=O)[O-]", "[K+]")


def test_equal_molecules_of_a_large_cell_without_hydrogens_get_equal_charges(read):
    parts = {"CN": 0.2, "[Cl-]": 0.5}
    places = list(itertools.product(np.arange(4) / 4, np.arange(5) / 5))
    atoms = [row for s, x in parts.items() for y, z in places for row in rows(s, (x, y, z), hydrogens=False)]
    assert species(read(cif(atoms))) == {"C[NH3+]": 20, "[Cl-]": 20}


def test_no_stereochemistry_is_read_into_a_phosphate_or_the_double_bond_of_a_sulphilimine(read):
    assert species(read(cif(rows("CCOP(=O)(O)OC"), "P -1"))) == {"CCOP(=O)(O)OC": 2}
    assert species(read(cif(rows("CC[S@](C)=NS(C)(=O)=O")))) == canonical("CC[S@](C)=NS(C)(=O)=O")


def test_a_missing_counter_ion_is_noted(read):
    crystal = read(cif(rows("C[N+](C)(C)C"), "P -1"))
    assert species(crystal) == {"C[N+](C)(C)C": 2} and noted(crystal, "add up to +2")


def test_deuterium_is_hydrogen_that_weighs_more(read):
    text = cif(rows("CO"))
    light, deuterated = read(text), read(text.replace(" H ", " D "))
    assert species(deuterated) == {"CO": 1}
    assert deuterated.density / light.density == pytest.approx(36.067 / 32.042, rel=1e-4)


def test_a_metal_complex_is_one_molecule_outside_the_models_chemistry(read):
    atoms = plain("Fe", [np.zeros(3)]) + plain("C", ring(5, 1.21) + np.array([0, 0, 1.65]))
    crystal = read(cif(atoms + plain("H", ring(5, 2.17) + np.array([0, 0, 1.65])), "P -1"))
    assert [len(molecule) for molecule in crystal.molecules] == [11]
    assert crystal.composition == {"C": 10, "H": 10, "Fe": 1} and "[Fe+2]" in crystal.molecules[0].smiles
    assert noted(crystal, "Fe is outside the model's chemistry")


def test_a_main_group_complex_gets_a_valid_smiles(read):
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
    crystal = read(cif(plain("Al", [np.zeros(3)]) + plain("Cl", 2.13 * corners) + rows("C[N+](C)(C)C")))
    assert species(crystal) == canonical("C[N+](C)(C)C", "Cl[Al-](Cl)(Cl)Cl")


def test_cages_get_valid_smiles(read):
    golden = (1 + 5**0.5) / 2
    corners = np.array([np.roll([0, a, b * golden], k) for a in (1, -1) for b in (1, -1) for k in range(3)])
    edges = [(a, b) for a, b in itertools.permutations(corners, 2) if np.linalg.norm(a - b) < 2.1]
    fullerene = read(cif(plain("C", [2.14 * (2 * a + b) / 3 for a, b in edges])))
    assert fullerene.composition == {"C": 60} and "[" not in fullerene.molecules[0].smiles
    atoms = plain("C", 0.88 * corners[:2]) + plain("B", 0.88 * corners[2:]) + plain("H", 1.45 * corners)
    carborane = read(cif(atoms))
    assert (
        carborane.composition == {"C": 2, "B": 10, "H": 12} and len(graph_of(carborane.molecules[0].smiles).bonds) == 30
    )


@pytest.mark.parametrize("groups", [("1", "2"), (".", "."), ("A", "B")])
def test_each_disordered_place_keeps_its_own_major_part(read, groups):
    parts = [
        rows("CCO", at, occupancy, group, ending, shift=shift)
        for at, first in (((0.2, 0.2, 0.2), 0.7), ((0.3, 0.6, 0.3), 0.4))
        for occupancy, group, ending, shift in zip((first, round(1 - first, 2)), groups, "AB", (0, 0.4), strict=True)
    ]
    crystal = read(cif([atom for part in parts for atom in part], "P -1", formula="C2 H6 O", z=4))
    assert species(crystal) == {"CCO": 4} and noted(crystal, "12 of the cell's 24")
    assert holds(crystal, heavy(parts[0] + parts[3])) and not noted(crystal, "missing on")


@pytest.mark.parametrize("occupancies", [(0.5, 0.5), (0.4, 0.35, 0.25)])
def test_a_turning_group_keeps_one_set_of_atoms(read, occupancies):
    atoms = plain("C", [np.zeros(3)]) + plain("Br", [np.array([0, 0, -1.92])])
    for n, occupancy in enumerate(occupancies):
        points = ring(3, 1.25, 120 * n / len(occupancies)) + np.array([0, 0, 0.45])
        atoms += plain("F", points, occupancy, first=3 * n + 1)
    crystal = read(cif(atoms))
    assert species(crystal) == {"FC(F)(F)Br": 1} and holds(crystal, heavy(atoms[:5]))


@pytest.mark.parametrize("first", [0.5, 0.8])
def test_a_flipped_substituent_is_kept_once(read, first):
    chlorines = ring(6, 3.13)
    atoms = plain("C", ring(6, 1.39)) + plain("Cl", chlorines[:1], first, "1")
    assert species(read(cif(atoms + plain("Cl", chlorines[2:3], round(1 - first, 2), "2", 2)))) == {"Clc1ccccc1": 1}


def test_disorder_across_an_inversion_centre_leaves_one_molecule(read):
    toluene = plain("C", ring(6, 1.39)[:3]) + plain("C", ring(6, 2.89)[:1], 0.5, first=4)
    assert species(read(cif(toluene, "P -1", formula="C7 H8"))) == {"Cc1ccccc1": 1}
    for group in ("-1", "."):
        assert species(read(cif(rows("CC(C)=O", (0.01, 0, 0), 0.5, group), "P -1"))) == {"CC(C)=O": 1}
    shared = ring(6, 1.39)[:1]
    pyridine = plain("C", ring(6, 1.39)[1:3]) + plain("C", shared, 0.5, "1", 3) + plain("N", shared, 0.5, "2")
    assert species(read(cif(pyridine, "P -1", formula="C5 H5 N"))) == {"c1ccncc1": 1}


def test_a_mostly_empty_site_is_left_out_and_a_mostly_full_one_is_noted(read):
    waters = rows("O", (0.6, 0.6, 0.6), 0.2, ending="W") + rows("O", (0.8, 0.3, 0.6), 0.7, ending="V")
    crystal = read(cif(rows("CCO") + waters))
    assert species(crystal) == {"CCO": 1, "O": 1} and noted(crystal, "counted as whole: those of O1V")


@pytest.mark.parametrize(
    ("atoms", "group", "cell", "reason"),
    [
        (plain("C", [np.zeros(3)]), "F d -3 m:1", (3.567,) * 3 + (90,) * 3, "a network without end"),
        (plain("C", np.array([[0, 0, 0], [1.27, 0.85, 0]])), "P 1", (2.54, 7, 5, 90, 90, 90), "chains without end"),
        (plain("Na", [np.zeros(3)]) + plain("Cl", [np.full(3, 2.82)]), "F m -3 m", (5.64,) * 3 + (90,) * 3, "salt"),
        (plain("C", [np.ones(3)]), "P 4", (7, 9, 5, 90, 90, 90), "does not have the symmetry of P 4"),
        (plain("C", ring(2, 0.3)), "P 1", CELL, "C1 and C2 are 0.60 Å apart"),
        (plain("O", [np.zeros(3)]) + plain("C", ring(4, 1.45)), "P 1", CELL, "O1 has 4 neighbours"),
        ([], "P 1", CELL, "no atoms"),
    ],
)
def test_what_is_no_molecular_crystal_is_refused_with_the_reason(read, atoms, group, cell, reason):
    with pytest.raises(InputError, match=f"sample.cif: .*{reason}"):
        read(cif(atoms, group, cell))


RESPELLINGS = [
    without_operators,
    lambda text: without_operators(text).replace("'P 1 21/c 1'", "P2(1)/c"),
    lambda text: without_operators(text).replace(
        "_space_group_name_H-M_alt 'P 1 21/c 1'", "_space_group_name_Hall '-P 2ybc'"
    ),
    lambda text: text.replace("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz"),
    lambda text: text.replace("-x,y+1/2,-z+1/2", "'-X, 0.5+Y, 1/2-Z'"),
    lambda text: text.replace("x,-y+1/2,z+1/2\n", ""),
    lambda text: re.sub(r"(\.\d{6})(?=\s)", r"\1(12)", text),
    lambda text: re.sub(r"_(atom_site|cell)_", r"_\1.", text),
    lambda text: re.sub(r"(?m)^(_\S+|loop_|data_)", lambda match: "  " + match[0].upper(), text),
    lambda text: text.replace("\n", " \r\n"),
    lambda text: "\ufeff#\\#CIF_2.0\ndata_global\n_publ_author_name Müller\n_note\n;\ndata_quoted\n;\n" + text,
    lambda text: text.replace("_cell_angle_alpha 90.0\n", ""),
    lambda text: re.sub(r"(?m)^([CHNO]\d+) [CHNO] ", r"\1 ? ", text),
    lambda text: text.replace("\nN3 N ", "\nQ1 C 0.4 0.4 0.4 1 .\nCg1 . 0.3 0.3 0.3 1 .\nN3 N1+ "),
]


def test_other_spellings_of_a_file_read_the_same(read, racemate):
    expected, generator = read(racemate), np.random.default_rng(0)
    mixtures = [np.flatnonzero(generator.random(len(RESPELLINGS)) < 0.4) for _ in range(12)]
    for chosen in [[index] for index in range(len(RESPELLINGS))] + mixtures:
        text = racemate
        for index in chosen:
            text = RESPELLINGS[index](text)
        crystal = read(text)
        assert (text != racemate or not len(chosen)) and species(crystal) == species(expected), chosen
        assert holds(crystal, np.concatenate([molecule.positions for molecule in expected.molecules])), chosen


@pytest.mark.parametrize(
    ("old", "new"),
    [("_cell_length_b 24.0", "_cell_length_b 24,0"), ("_cell_length_b 24.0", "_cell_length_b"), ("N3 N ", "N3 "),
     ("N3 N ", "N3 N x"), ("N3 N ", "'N3 N "), ("_cell_length_b", ";\n_cell_length_b")],
)  # fmt: skip
def test_a_syntax_error_names_its_line(read, racemate, old, new):
    text = "data_global\n_note first\n\n" + racemate
    with pytest.raises(InputError, match=f"block sample: line {text[: text.index(old)].count(chr(10)) + 1}:"):
        read(text.replace(old, new))


@pytest.mark.parametrize("slip", ["_cell_volume", "_chemical_name_common 'alanine", "_chemical_name_common DL alanine"])
def test_a_slip_that_spoils_nothing_is_noted_with_its_line(read, racemate, slip):
    crystal = read(racemate.replace("_cell_length_a", f"{slip}\n_cell_length_a"))
    assert len(crystal.molecules) == 4 and [note[:7] for note in crystal.notes] == ["Line 5:"]


def cluster(extra="", orders="?", jitter=0.0):
    """Three glycines and a chloride in OXtal's layout. The second glycine lies on top of the first."""
    names, charges = ["N1", "C1", "C2", "O1", "O2"], ["+1", "?", "?", "?", "?"]
    points, generator = conformer("[NH3+]CC(=O)O")[1][:5], np.random.default_rng(0)
    lines = ["data_sample", extra, "loop_"]
    lines += [f"_chem_comp_bond.{name}" for name in ("comp_id", "atom_id_1", "atom_id_2", "value_order")]
    lines += ["l01 N1 C1 ?", "l01 C1 C2 ?", "l01 C2 O1 ?", f"l01 C2 O2 {orders}", "loop_"]
    columns = "type_symbol label_atom_id label_comp_id label_asym_id pdbx_formal_charge Cartn_x Cartn_y Cartn_z"
    lines += [f"_atom_site.{name}" for name in columns.split()]
    for chain, shift in zip("ABC", (0, 0.5, 6), strict=True):
        moved = points + shift + jitter * (chain == "A") * generator.normal(size=points.shape)
        lines += [
            f"{n[0]} {n} l01 {chain} {q} {x:.4f} {y:.4f} {z:.4f}"
            for n, q, (x, y, z) in zip(names, charges, moved, strict=True)
        ]
    return "\n".join([*lines, "CL CL1 l02 D -1 9 0 0\n"])


def test_a_cluster_keeps_its_listed_molecules_though_they_collide_or_are_distorted(read):
    crystal = read(cluster(jitter=0.8))
    assert crystal.cell is None and crystal.density is None
    assert [molecule.smiles for molecule in crystal.molecules] == [*["[NH3+]CC(=O)O"] * 3, "[Cl-]"]
    assert np.allclose(crystal.molecules[2].positions, conformer("[NH3+]CC(=O)O")[1][:5] + 6, atol=1e-4)


def test_a_clusters_stated_bond_orders_and_smiles_are_honoured(read):
    points = conformer("[NH3+]CC(=O)O")[1]
    assert np.allclose(read(cluster(orders="DOUB")).molecules[0].positions[3], points[4], atol=1e-4)
    tags = "".join(f"_pdbx_chem_comp_descriptor.{name}\n" for name in ("comp_id", "type", "descriptor"))
    named = read(cluster(f"loop_\n{tags}l01 SMILES 'OC(=O)C[NH3+]'")).molecules[0]
    assert named.smiles == "OC(=O)C[NH3+]" and np.allclose(named.positions, points[[4, 2, 3, 1, 0]], atol=1e-4)
    other = read(cluster(f"loop_\n{tags}l01 SMILES CCCCC"))
    assert other.molecules[0].smiles == "[NH3+]CC(=O)O" and noted(other, "does not fit")


def test_what_heptad_writes_reads_back(read, racemate, tmp_path):
    crystal = read(racemate)
    for written in (crystal, Crystal("cluster", None, crystal.molecules)):
        write_cif(tmp_path / "written.cif", written)
        back = read_crystal(tmp_path / "written.cif")
        assert species(back) == species(crystal) and back.notes == ()
    assert np.allclose([m.positions for m in back.molecules], [m.positions for m in crystal.molecules], atol=1e-4)


def test_damaged_files_are_read_or_refused_and_never_crash(read, racemate):
    generator, outcomes = np.random.default_rng(0), Counter()
    junk = [
        "",
        "?",
        ".",
        "0",
        "-1",
        "0.5",
        "1e9",
        "1e999",
        "nan",
        "'",
        ";",
        "loop_",
        "data_",
        "_x",
        "H",
        "Fe",
        "Å",
        "#",
    ]
    for text in (racemate, cluster()) * 60:
        words = re.split(r"(\s+)", text)
        for index in generator.integers(len(words) // 2, size=generator.integers(1, 4)):
            words[2 * index] = generator.choice(junk if generator.random() < 0.7 else words[::2])
        try:
            crystal = read("".join(words))
        except InputError:
            outcomes["refused"] += 1
        else:
            outcomes["read"] += 1
            assert all(len(m) == len(m.numbers) and np.isfinite(m.positions).all() for m in crystal.molecules)
    assert min(outcomes["read"], outcomes["refused"]) > 12


def test_formulas_and_labels_are_understood():
    generator = np.random.default_rng(0)
    for _ in range(50):
        symbols = generator.choice(["C", "H", "Cl", "Co", "O", "N", "Na", "S", "Si"], 4, replace=False)
        counts = {str(symbol): float(generator.choice([1, 2, 0.25, 41.5])) for symbol in symbols}
        text = hill_formula(counts)
        assert parse_formula(text) == parse_formula(text.replace(" ", "")) == parse_formula(text.upper()) == counts
    assert parse_formula("C6 H6, 2(H2 O)") == parse_formula("unknown") == {}
    assert [symbol_of_label(label, ()) for label in ("CL1", "CA1", "Ca1", "HO2", "OW")] == ["Cl", "C", "Ca", "H", "O"]
    assert [symbol_of_label(label, {"C", "H", "Co"}) for label in ("CO1", "Ca1", "Ho1")] == ["Co", "C", "H"]


def test_close_pairs_equal_a_brute_force_search_in_a_thin_oblique_cell():
    cell, fractional = axes((2.2, 9, 8, 70, 125, 80)), np.random.default_rng(0).random((12, 3))
    shifts = np.array(list(itertools.product(range(-5, 6), repeat=3)))
    distances = np.linalg.norm((fractional[:, None, None] - fractional[:, None] + shifts) @ cell, axis=3)
    pairs, moves, found = _close_pairs(fractional, cell, 3.0)
    assert np.allclose(np.sort(np.repeat(found, 2)), np.sort(distances[(distances > 0) & (distances < 3)]))
    assert np.allclose(
        np.linalg.norm((fractional[pairs[:, 1]] + moves - fractional[pairs[:, 0]]) @ cell, axis=1), found
    )


def test_the_search_for_lewis_structures_equals_enumeration():
    generator = np.random.default_rng(0)
    bonds = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3), (4, 5)]
    for _ in range(5):
        states = [
            [State(pi, int(generator.integers(-1, 2)), 0, generator.random()) for pi in range(3)] for _ in range(6)
        ]
        orders = [{0: 0.0, 1: generator.normal(), 2: generator.normal()} for _ in bonds]
        best = {}
        for extras in itertools.product(range(3), repeat=len(bonds)):
            pis = np.bincount(np.ravel(bonds), np.repeat(extras, 2)).astype(int)
            if pis.max() < 3:
                taken = [options[pi] for options, pi in zip(states, pis, strict=True)]
                cost = sum(state.cost for state in taken) + sum(map(dict.get, orders, extras))
                charge = sum(state.charge for state in taken)
                best[charge] = min(cost, best.get(charge, np.inf))
        assert {each.charge: each.cost for each in lewis_structures(states, bonds, orders)} == pytest.approx(best)


@pytest.fixture
def folder(tmp_path, racemate):
    blocks = [cif(rows("CCO"), name="ethanol"), racemate.replace("N3 N ", "N3 "), cif(rows("CO"), name="1")]
    (tmp_path / "below").mkdir()
    (tmp_path / "below" / "many.CIF.gz").write_bytes(gzip.compress(("data_global\n_a b\n" + "".join(blocks)).encode()))
    (tmp_path / "a10.cif.xz").write_bytes(lzma.compress(racemate.encode()))
    (tmp_path / "a9.cif").write_text("a shopping list")
    (tmp_path / "notes.txt").write_text(racemate)
    return tmp_path


def test_blocks_are_chosen_by_name_or_number(folder):
    path = folder / "below" / "many.CIF.gz"
    assert [read_crystal(path, block).name for block in ("Ethanol", "data_ethanol", 1, "3", "1")] == [
        *["ethanol"] * 3,
        "1",
        "1",
    ]
    for block in (None, "global", 4):
        with pytest.raises(InputError, match="ethanol, sample, 1"):
            read_crystal(path, block)


def test_bad_files_and_blocks_in_a_folder_are_listed_and_skipped(folder):
    fractions = []
    crystals, skipped = read_crystals([folder, folder / "a9.cif"], lambda done, name: fractions.append(done))
    assert [path.name for path in cif_files(folder)] == ["a9.cif", "a10.cif.xz", "many.CIF.gz"]
    assert [crystal.name for crystal in crystals] == ["sample", "ethanol", "1"]
    assert len(skipped) == 2 and "a9.cif: is not a CIF" in skipped[0] and "gz, block sample: line" in skipped[1]
    assert fractions == sorted(fractions) and 0 < fractions[-1] < 1
    with pytest.raises(InputError, match="no such file"):
        read_crystals(folder / "absent")


def test_inspect_shows_one_crystal_and_lists_several(folder, capsys):
    inspect = runner(capsys, "oxtal", "inspect")
    record = inspect(folder / "a10.cif.xz", "--json")
    assert record["molecules"] == [6] * 4 and record["cell"] == pytest.approx(CELL)
    assert all(word in inspect(folder / "a10.cif.xz") for word in (f"2 × {ALANINE}", "C12 H28 N4 O8", "g/cm³", "21/c"))
    listing = inspect(folder, "--json")
    assert [each["molecules"] for each in listing["crystals"]] == [[6] * 4, [3], [2]] and len(listing["skipped"]) == 2
    assert "3 read, 2 skipped" in inspect(folder)
    assert inspect(folder / "below", "--block", "ethanol", "--json", "--plot", folder / "a.png")["crystals"][0][
        "molecules"
    ] == [3]
    assert (folder / "a.png").stat().st_size > 1000
    assert "is not a CIF" in inspect(folder / "a9.cif", status=2)
    assert "--block" in inspect(folder, "--plot", folder / "b.png", status=2)


def test_reading_loads_no_torch(folder):
    script = "import sys; from heptad.materials.crystals.cif import *; read_crystal(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, folder / "a10.cif.xz"], text=True).split()
    assert "gemmi" in modules and "torch" not in modules
