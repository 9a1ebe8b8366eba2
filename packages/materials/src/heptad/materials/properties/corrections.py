"""The Materials Project's 2020 corrections to the energies of its GGA and GGA+U calculations."""

import warnings

from ase import Atoms

from heptad.shared.errors import InputError


def mp2020_correction(atoms: Atoms) -> float:
    """Return what the Materials Project would add to this crystal's raw energy, in eV for the cell.

    The model is taken to follow the Project's settings, which use U for transition metals in oxides and fluorides.
    """
    from pymatgen.core import Structure
    from pymatgen.entries.compatibility import MaterialsProject2020Compatibility
    from pymatgen.entries.computed_entries import ComputedStructureEntry

    # An element has none, and its reference may be a molecule.
    if len(set(atoms.numbers)) == 1:
        return 0.0
    if not atoms.pbc.all():
        raise InputError("the MP2020 corrections are for crystals, and this structure is not periodic")
    # pymatgen warns for each compound whose oxidation states it cannot guess, which most alloys are.
    with warnings.catch_warnings(action="ignore"):
        scheme = MaterialsProject2020Compatibility(check_potcar=False)
        structure = Structure(atoms.cell.array, atoms.get_chemical_symbols(), atoms.get_scaled_positions())
        elements = structure.composition.elements
        settings = scheme.u_settings.get(sorted(elements, key=lambda element: element.X)[-1].symbol, {})
        hubbards = {element.symbol: settings[element.symbol] for element in elements if element.symbol in settings}
        parameters = {"run_type": "GGA+U" if any(hubbards.values()) else "GGA", "hubbards": hubbards}
        entry = ComputedStructureEntry(structure, 0.0, parameters=parameters)
        return float(sum(adjustment.value for adjustment in scheme.get_adjustments(entry)))
