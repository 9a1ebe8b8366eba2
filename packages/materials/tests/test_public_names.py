"""What programs may rely on. Add to these lists, and take nothing away."""

import subprocess
import sys
from importlib import import_module

import pytest

NAMES = {
    "heptad.materials": "MatRISCalculator",
    "heptad.materials.matris": """Evaluation MatRISCalculator Model evaluate load_model plot_parity plot_training
        predict save_model train""",
    "heptad.materials.frames": """Labels StressVerdict Survey as_atoms check_stress check_writable input_files
        judge_stress keep_name labels_of name_of names_of origin_of place_of plot_frames read_frames read_structures
        survey with_labels without_labels write_structures""",
    "heptad.materials.properties": """Candidate Conditions Discovery Elasticity Phonons References Relaxation Screening
        Simulation Truth compute_elasticity compute_phonons discover open_calculator plot_discovery plot_dynamics
        plot_elasticity plot_phonons plot_relaxation read_references read_truth relax screen simulate simulate_many""",
    "heptad.materials.crystals": """Comparison Crystal LatticeFit Molecule Verdict cluster collisions compare
        conformer_rmsd distinct fit_lattice judge rates read_crystal read_crystals write_cif""",
    "heptad.materials.oxtal": "Evaluation Model Prediction evaluate load_model predict train",
}


@pytest.mark.parametrize("package", NAMES)
def test_the_public_names_stay(package):
    module = import_module(package)
    for name in NAMES[package].split():
        assert name in module.__all__ and callable(getattr(module, name))


def test_importing_the_package_and_its_commands_loads_nothing_heavy():
    code = (
        f"import sys, {', '.join(NAMES)}, heptad.materials.matris.cli, heptad.materials.oxtal.cli\nprint(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ase", "matplotlib", "numba", "phonopy", "pymatgen", "rdkit", "torch"} & {*loaded}
