"""Formation energies, hulls and scores, against pymatgen, linear programming and counts made by hand."""

import csv
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.io import read, write
from ase.optimize import FIRE
from pymatgen.entries.computed_entries import CompositionEnergyAdjustment, ComputedEntry, ConstantEnergyAdjustment
from scipy.optimize import linprog

from heptad.materials.frames import read_structures
from heptad.materials.properties.corrections import mp2020_correction
from heptad.materials.properties.discovery import discover, read_references
from heptad.materials.properties.discovery_scores import classify, errors
from heptad.materials.properties.property_plots import plot_discovery
from heptad.materials.properties.references import References
from heptad.materials.properties.truth import Truth, read_truth
from heptad.shared.errors import InputError

ELEMENTS = [("Cu", -0.01), ("Au", 0.0), ("Fe", -8.0)]


def alloy(formula="CuAu", **info):
    return Atoms(formula, scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[2.8, 2.8, 3.6], pbc=True, info=info)


def test_the_relaxation_is_the_protocols():
    atoms = alloy()
    atoms.rattle(0.05, seed=0)
    (found,) = discover([atoms], EMT(), References(ELEMENTS)).candidates
    atoms.calc = EMT()
    search = FIRE(FrechetCellFilter(atoms), logfile=None)
    search.run(fmax=0.05, steps=500)
    assert found.steps == search.nsteps > 3
    assert found.formation_energy == pytest.approx((atoms.get_potential_energy() + 0.01) / 2, abs=1e-9)
    assert found.hull_distance is None


def test_the_hull_is_the_cheapest_mixture():
    rng, names = np.random.default_rng(0), ["Li", "Fe", "P", "O", "S"]
    amounts = np.vstack([np.eye(5), rng.integers(1, 5, (80, 5)) * (rng.random((80, 5)) < 0.5)])
    amounts = amounts[amounts.any(axis=1)]
    energies = -rng.random(len(amounts)) * amounts.sum(axis=1)
    references = References((dict(zip(names, row, strict=True)), e) for row, e in zip(amounts, energies, strict=True))
    for wanted in ([1, 1, 1, 4, 0], [0, 2, 0, 3, 0], [0, 0, 0, 0, 8], [1, 2, 3, 4, 5]):
        composition = {name: count for name, count in zip(names, wanted, strict=True) if count}
        cheapest = linprog(energies, A_eq=amounts.T, b_eq=wanted).fun / sum(wanted)
        assert references.hull_energy(composition) == pytest.approx(cheapest)


@pytest.mark.parametrize(
    "layout",
    [
        json.dumps,
        lambda records: json.dumps({"entry": {f"mp-{index}": record for index, record in enumerate(records)}}),
        lambda records: "\r\n".join(map(json.dumps, records)),
    ],
)
def test_entries_have_pymatgens_energies_and_import_nothing(tmp_path, layout):
    adjustments = [CompositionEnergyAdjustment(-0.7, 3), ConstantEnergyAdjustment(-4.5)]
    entries = [ComputedEntry("Fe", -8), ComputedEntry("Fe2", -15), ComputedEntry("O2", -9, correction=-1)]
    entries.append(ComputedEntry({"Fe2+": 1, "Fe3+": 1, "O2-": 3}, -33, energy_adjustments=adjustments))
    records = [entry.as_dict() for entry in entries]
    records[0]["data"] = {"note": {"@module": "this", "@class": "s"}}
    (tmp_path / "entries.json").write_text(layout(records))
    for references in (read_references(tmp_path / "entries.json"), References(entries)):
        assert references.elements == {"Fe": -8, "O": -5}
        assert references.hull_energy({"Fe": 2, "O": 3}) == pytest.approx(entries[-1].energy_per_atom)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", "element,energy\nCu,-4.1\nO2,-9.8\n"),
        ("r.csv", "\ufeffElement;Energy (eV/atom)\r\ncu;-4,1\r\nO2;-4,9\r\n\r\n"),
        ("r.tsv", "formula\tenergy_per_atom\nCu\t-4.1\nCu4\t-4.0\nO\t-4.9\n"),
        ("r.json", '{"Cu": -4.1, "O": -4.9}'),
    ],
)
def test_tables_of_elements_read_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_references(tmp_path / name).elements == pytest.approx({"Cu": -4.1, "O": -4.9})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.csv", "element,energy\nCu,-4\nQq,1\n", "line 3.*neither an element"),
        ("r.csv", "element,energy\nCu,\n", "line 2.*not an energy"),
        ("r.csv", "element,energy (meV)\nCu,1\n", "must be in eV"),
        ("r.csv", "element,energy (a.u.)\nCu,1\n", "must be in eV"),
        ("r.csv", "formula_pretty,energy,nsites\nCu,-16.4,4\n", "line 2.*not the size of Cu"),
        ("r.json", '[{"composition": {"Cu": 1}, "energy": NaN}]', "entry 1.*finite"),
        ("r.json", '[{"composition": {"Cu": 1}, "ener', "not JSON"),
        ("r.pkl", "", "pickle"),
    ],
)
def test_bad_references_are_refused_by_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_references(tmp_path / name)


def test_failures_and_outliers_are_unstable_and_leave_the_errors():
    pairs = [(-0.1, -0.2), (0.0, 0.0004), (0.1, -0.1), (0.3, 0.2), (-0.1, None), (-0.2, -9.0), (0.2, None), (0.4, 0.4)]
    found = classify(pairs, 0.0)
    assert (found.true_positives, found.false_positives, found.true_negatives, found.false_negatives) == (2, 1, 3, 2)
    assert (found.precision, found.recall, found.f1) == pytest.approx((2 / 3, 1 / 2, 4 / 7))
    assert (found.daf, found.accuracy) == pytest.approx((4 / 3, 5 / 8))
    assert classify(pairs, 0.1).true_positives == 3
    sizes = errors(pairs)
    assert (sizes.scored, sizes.failed, sizes.outliers) == (5, 2, 1)
    assert (sizes.mae, sizes.rmse, sizes.r2) == pytest.approx((0.08008, 0.012**0.5, 1 - 0.06 / 0.172), abs=1e-5)
    assert classify([(0.2, 0.3)], 0.0).precision is None and errors([(0.2, None)]).mae is None


def test_a_hull_from_entries_and_one_from_true_values_agree():
    structures = [alloy(), alloy("CuFe")]
    with_compounds = References([*ELEMENTS, ("CuAu3", -0.4)])
    first = discover(structures, EMT(), with_compounds, truth=Truth(energy=[-0.21, -8.21]), steps=3)
    formation, distance = zip(*((x.true_formation_energy, x.true_hull_distance) for x in first.candidates), strict=True)
    assert formation == pytest.approx((-0.1, -0.1)) and distance == pytest.approx((-0.035, -0.1))
    second = discover(structures, EMT(), References(ELEMENTS), truth=Truth(formation, distance), steps=3)
    assert second.candidates[0].hull_distance == pytest.approx(first.candidates[0].hull_distance)
    assert second.classification == first.classification and first.classification.false_negatives >= 1
    assert first.candidates[1].error and first.hull_errors.failed == 1


def test_ctrl_c_keeps_the_finished_and_scores_no_others():
    class Stopped(EMT):
        def calculate(self, atoms, *arguments):
            if "Cu" not in atoms.symbols:
                raise KeyboardInterrupt
            super().calculate(atoms, *arguments)

    result = discover([alloy(), alloy("Au2")], Stopped(), References(ELEMENTS), truth=Truth([0, 0]), steps=1)
    assert result.interrupted and [x.index for x in result.candidates] == [0]
    assert (result.formation_errors.scored, result.formation_errors.failed) == (1, 0)
    assert plot_discovery(replace(result, formation_errors=None)).axes[0].get_ylabel() == "structures"


def test_an_element_without_a_reference_is_refused_by_name():
    with pytest.raises(InputError, match="no pure Ag"):
        discover([alloy("AgAu")], EMT(), References(ELEMENTS))


def test_corrections_follow_the_anion_and_the_use_of_u():
    assert mp2020_correction(bulk("MgO", "rocksalt", a=4.2)) == pytest.approx(-0.687)
    assert mp2020_correction(bulk("NiO", "rocksalt", a=4.2)) == pytest.approx(-0.687 - 2.541)
    assert mp2020_correction(bulk("NiS", "rocksalt", a=5.0)) == pytest.approx(-0.503)
    assert mp2020_correction(Atoms("O2", [[0, 0, 0], [1.2, 0, 0]])) == 0
    oxide, references = bulk("NiO", "rocksalt", a=4.2), References([("Ni", 0), ("O", 0)])
    raw, corrected = (discover(oxide, EMT(), references, mp2020=on, steps=0).candidates[0] for on in (False, True))
    assert corrected.formation_energy - raw.formation_energy == pytest.approx((-0.687 - 2.541) / 2)


def test_true_values_go_by_identifier_and_never_by_row(tmp_path):
    structures = [alloy(material_id="a"), alloy(material_id="b"), alloy(material_id="c")]
    table = tmp_path / "truth.csv"
    table.write_text("material_id,e_form_per_atom_wbm,e_form_per_atom_mp2020_corrected\nc,9,0.3\nz,9,0.5\na,9,0.1\n")
    assert read_truth(structures, table).formation_energy == [0.1, None, 0.3]
    with pytest.raises(InputError, match="no column 'hull'"):
        read_truth(structures, table, hull_distance="hull")
    with pytest.raises(InputError, match="names a structure"):
        read_truth([alloy()], table)


def test_true_values_are_never_shifted_by_a_row_or_a_unit(tmp_path):
    def read(text, structures, **keys):
        (tmp_path / "truth.csv").write_text(text)
        return read_truth(structures, tmp_path / "truth.csv", **keys)

    rows, plain = [alloy(id=1), alloy(id=2)], [alloy(), alloy()]
    assert read("index,e_above_hull\n0,0.1\n1,0.2\n", rows).hull_distance == [0.1, 0.2]
    assert read("id,e_above_hull\n2,0.2\n1,0.1\n,\n,9\n,9\n", rows).hull_distance == [0.1, 0.2]
    assert read("id,energy_per_atom\n0,-3\n", plain, energy="energy_per_atom").energy == [-6, None]
    with pytest.raises(InputError, match="count from 0"):
        read("id,e_above_hull\n1,0.1\n2,0.2\n", plain)
    for heading in ("hull_meV", "hull (Ry/atom)"):
        with pytest.raises(InputError, match="must be in eV"):
            read(f"id,{heading}\n1,10\n", rows, hull_distance=heading)


def test_structures_without_a_true_value_are_counted():
    result = discover([alloy()] * 3, EMT(), References(ELEMENTS), truth=Truth([0.1, None, 0.2]), steps=0)
    assert result.remarks == ("1 of 3 have no true value, and are not scored.",)


def test_raw_energies_are_not_scored_against_corrected_ones_in_silence():
    for key, remarks in (("e_form_per_atom_mp2020_corrected", 1), ("e_form_per_atom_uncorrected", 0)):
        truth = read_truth([alloy(**{key: 0.1})], formation_energy=key)
        result = discover([alloy()], EMT(), References(ELEMENTS), truth=truth, steps=0)
        assert sum("--mp2020" in remark for remark in result.remarks) == remarks


def test_the_command_relaxes_its_references_and_scores_failures(run, tmp_path):
    write(tmp_path / "known.extxyz", [bulk("Cu"), bulk("Au"), bulk("Si"), alloy()])
    (tmp_path / "chlorine.csv").write_text("element,energy\nCl,-1.8\n")
    candidates = [alloy(formula, e_above_hull=0.0, material_id="=$x$") for formula in ("CuAu", "CuCl", "Cu2")]
    write(tmp_path / "in.extxyz", candidates)
    references = ["--references", tmp_path / "known.extxyz", "--references", tmp_path / "chlorine.csv"]
    outputs = ["--out", tmp_path / "d.csv", "--relaxed", tmp_path / "d.extxyz", "--plot", tmp_path / "d.png"]
    assert "structure 1" in run("discover", "emt", tmp_path / "in.extxyz", *references, *outputs, status=2)
    rows = list(csv.DictReader((tmp_path / "d.csv").read_text().splitlines()))
    assert [bool(row["error"]) for row in rows] == [False, True, False] and rows[0]["name"] == "'=$x$"
    assert float(rows[0]["hull_distance"]) == pytest.approx(0, abs=1e-9) and rows[0]["stable"] == "True"
    relaxed = read(tmp_path / "d.extxyz", 0)
    assert relaxed.info["predicted_formation_energy"] == pytest.approx(float(rows[0]["formation_energy"]))
    scored = run("discover", "emt", tmp_path / "in.extxyz", *references, "--index", 0, "--json")
    assert scored["classification"]["f1"] == 1 and scored["true_keys"] == ["e_above_hull"]
    assert "also an input" in run(
        "discover", "emt", tmp_path / "in.extxyz", *references, "--out", references[3], status=2
    )


@pytest.mark.real_data
def test_wbm_formation_energies_follow_from_its_raw_energies(data):
    folder = data / "materials/properties"
    references = read_references(folder / "mp-elemental-reference-entries.json.gz")
    structures = read_structures(folder / "wbm-random-pbe52-equilibrium-2025.1.json.gz")
    assert len(references.elements) == 89 and not references.has_hull
    energies, formations = read_truth(structures, energy="energy").energy, read_truth(structures).formation_energy
    differing = []
    for atoms, energy, formation in zip(structures, energies, formations, strict=True):
        corrected = energy + mp2020_correction(atoms)
        if abs(corrected - atoms.info["corrected_energy"]) > 1e-3:
            differing.append(atoms.get_chemical_formula())
        # The file's own formation energies have other references for four elements.
        elif not {"O", "Br", "I", "Bi"} & set(atoms.symbols):
            zero = references.elemental_energy(atoms.symbols.formula.count())
            assert corrected / len(atoms) - zero == pytest.approx(formation, abs=1e-3)
    # In two silicides, the file and pymatgen's guess disagree on whether silicon is an anion.
    assert set(differing) <= {"Cu4Eu3Si2", "Cu2Er2Si4"}
