"""`universal` beside pretrained CHGNet on formation energies, moduli and phonons: `make bench M=matris_properties`.

Both models get the same seeded samples of small cells and the same settings, and start from the DFT structures. Times
are CPU seconds on one thread. Each structure is a row of build/bench/matris_properties.json, and a second run goes on
from there. ARGS="universal" runs only that model, and ARGS="universal --fresh" forgets its rows first.
"""

import csv
import os
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from ase import units
from threadpoolctl import threadpool_limits

from heptad.materials.frames import read_structures
from heptad.materials.properties.calculators import forget, open_calculator
from heptad.materials.properties.discovery import discover, read_references
from heptad.materials.properties.elasticity import compute_elasticity
from heptad.materials.properties.phonons import compute_phonons
from heptad.shared.benchmarks import run_rows
from heptad.shared.errors import ComputationError, InputError

FOLDER = Path(os.environ.get("HEPTAD_DATA", ""), "materials/properties")
# A model's calculator, and whether its energies are raw. CHGNet was trained on energies with the MP2020 corrections.
MODELS = {"universal": ("universal", True), "chgnet": ("chgnet.model.dynamics:CHGNetCalculator", False)}
# A set's file, the most atoms in a cell, and the size of its sample.
SETS = {
    "wbm": ("wbm-random-pbe52-equilibrium-2025.1.json.gz", 10, 70),
    "elasticity": ("mp-binary-pbe-elasticity-2025.1.json.gz", 6, 40),
    "alexandria": ("alexandria-binary-pbe-phonon-2025.1.json.gz", 4, 30),
    "phonondb": ("phonondb-pbe-103.extxyz", 8, 20),
}
# A line of the table: its set, its key, its name and its decimals.
LINES = [
    ("wbm", "formation", "Formation energy, eV/atom", 3),
    ("elasticity", "bulk", "Bulk modulus, GPa", 1),
    ("elasticity", "shear", "Shear modulus, GPa", 1),
    ("alexandria", "heat_capacity", "Heat capacity at 300 K, J/(K·mol of atoms)", 2),
    ("phonondb", "highest", "Highest frequency, THz", 2),
    ("phonondb", "mean", "Mean frequency, THz", 2),
    ("phonondb", "optical", "Optical frequencies at Γ, THz", 2),
    ("phonondb", "per_mode", "Heat capacity at 300 K, k_B a mode", 3),
]
# PhononDB's own supercells have 300 or 512 atoms, which would take CHGNet several times as long.
MIN_LENGTH = 10.0
STEPS = 200


@cache
def references():
    return read_references(FOLDER / "mp-elemental-reference-entries.json.gz")


@cache
def frequencies():
    return {row["mp_id"]: row for row in csv.DictReader((FOLDER / "phonondb-pbe-103.csv").read_text().splitlines())}


@cache
def pool(name):
    """Return a set's small cells in a seeded order, of which the sample is the start."""
    file, most, _ = SETS[name]
    small = [atoms for atoms in read_structures(FOLDER / file) if len(atoms) <= most]
    return [small[index] for index in np.random.default_rng(0).permutation(len(small))]


def sample(name):
    return {f"{name}/{x.info.get('material_id') or x.info['mp_id']}": x for x in pool(name)[: SETS[name][2]]}


def truth(name, atoms):
    info = atoms.info
    if name == "wbm":
        # The file's own formation energies have other references for O, Br, I and Bi than the models are given.
        zero = references().elemental_energy(atoms.symbols.formula.count())
        return {"formation": info["corrected_energy"] / len(atoms) - zero}
    if name == "elasticity":
        return {"bulk": info["bulk_modulus_vrh"], "shear": info["shear_modulus_vrh"]}
    if name == "alexandria":
        return {"heat_capacity": info["heat_capacity"] / len(atoms)}
    row = frequencies()[info["mp_id"]]
    return {
        "highest": float(row["omega_max_THz"]),
        "mean": float(row["omega_mean_THz"]),
        "optical": [float(word) for word in row["gamma_frequencies_THz"].split()[3:]],
        "per_mode": float(row["cv_300K_kB_per_mode"]),
    }


def predict(name, atoms, calculator, raw):
    if name == "wbm":
        (found,) = discover([atoms], calculator, references(), mp2020=raw).candidates
        if found.error:
            raise found.error
        return {"formation": found.formation_energy, "converged": found.converged}
    if name == "elasticity":
        found = compute_elasticity(atoms, calculator, steps=STEPS)
        bulk, shear = (found.bulk_hill, found.shear_hill) if found.stable else (found.bulk_voigt, found.shear_voigt)
        return {"bulk": bulk, "shear": shear, "converged": found.converged, "stable": found.stable}
    found = compute_phonons(atoms, calculator, min_length=MIN_LENGTH, steps=STEPS)
    gamma = found.gamma_frequencies
    return {
        "heat_capacity": found.heat_capacity / len(found.atoms),
        "highest": found.highest_frequency,
        "mean": found.mean_frequency,
        "optical": np.delete(gamma, np.abs(gamma).argsort()[:3]).tolist(),
        "per_mode": found.heat_capacity / len(gamma) / (units._k * units._Nav),
        "converged": found.converged,
        "stable": found.stable,
    }


@cache
def calculator_of(model):
    import torch

    torch.set_num_threads(1)
    return open_calculator(MODELS[model][0], "cpu")


def measure(model, name, atoms):
    calculator = calculator_of(model)
    forget(calculator)
    began = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            row = predict(name, atoms, calculator, MODELS[model][1])
    except (InputError, ComputationError) as error:
        row = {"error": str(error)}
    return row | {"formula": atoms.get_chemical_formula(), "seconds": time.process_time() - began}


def rows(model):
    for name in SETS:
        for key, atoms in sample(name).items():
            yield key, partial(measure, model, name, atoms)


def universal():
    yield from rows("universal")


def chgnet():
    yield from rows("chgnet")


def finished(results, model, name):
    """Return a model's rows of a set, or None until it has them all."""
    found = [results.get(model, {}).get(key) for key in sample(name)]
    return None if None in found else found


def error_cell(name, key, found, decimals):
    """Return the mean and the median absolute error. A failure is scored as if it had predicted the mean."""
    if found is None:
        return "not run"
    mean = np.mean([np.mean(truth(name, atoms)[key]) for atoms in pool(name)])
    true = [truth(name, atoms)[key] for atoms in sample(name).values()]
    sizes = [np.abs(np.subtract(row.get(key, mean), value)).mean() for row, value in zip(found, true, strict=True)]
    return f"{np.mean(sizes):.{decimals}f} ({np.median(sizes):.{decimals}f})"


def count_cell(found):
    if found is None:
        return "not run"
    counts = [sum("error" in row for row in found), sum(row.get("converged") is False for row in found)]
    unstable = sum(row.get("stable") is False for row in found) if any("stable" in row for row in found) else "–"
    return f"{counts[0]}, {counts[1]}, {unstable}; {sum(row['seconds'] for row in found):.0f} s"


def table(header, lines):
    print()
    for line in (header, ["---"] * len(header), *lines):
        print("| " + " | ".join(map(str, line)) + " |")


def print_tables(results):
    lines = []
    for name, key, label, decimals in LINES:
        found = [*(finished(results, model, name) for model in MODELS), [{}] * len(sample(name))]
        lines.append([label, name, *(error_cell(name, key, rows, decimals) for rows in found)])
    table(["Mean (median) absolute error", "Set", "`universal`", "CHGNet", "The mean"], lines)
    lines = [
        [name, f"{len(sample(name))} of {len(pool(name)):,}", most]
        + [count_cell(finished(results, model, name)) for model in MODELS]
        for name, (_, most, _) in SETS.items()
    ]
    table(["Set", "Sample", "Most atoms", "`universal`: failed, not converged, unstable; time", "CHGNet"], lines)


if __name__ == "__main__":
    parts = [universal, chgnet]
    with threadpool_limits(1):
        print_tables(run_rows("matris_properties", __doc__, parts, needs_data=parts, folder="materials/properties"))
