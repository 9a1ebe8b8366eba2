"""pymatgen's structures and molecules as Atoms. Their dictionaries are read as data, without pymatgen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixScaled
from ase.data import atomic_numbers
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .keys import meaning
from .structures import constraints_from, disorder, validate

_ISOTOPES = {"D": 2.01410178, "T": 3.01604928}
# As in pymatgen's own adaptor, a site's `magmom` is a starting guess.
_ARRAYS = {"magmom": "initial_magmoms", "final_magmom": "magmoms", "charge": "initial_charges"}


def as_atoms(structure: Any) -> Atoms:
    """Return checked Atoms: the same object for Atoms, and a new one for a pymatgen Structure or Molecule."""
    if isinstance(structure, Atoms):
        return validate(structure)
    if not (hasattr(structure, "sites") and hasattr(structure, "as_dict")):
        raise InputError(
            f"a structure must be ASE's Atoms, or pymatgen's Structure or Molecule, not {type(structure).__name__}"
        )
    try:
        atoms = from_sites(structure.as_dict())
    except InputError as error:
        raise InputError(f"structure {structure.formula}: {error}") from None
    return validate(atoms)


def from_sites(structure: Mapping[str, Any]) -> Atoms:
    """Return the Atoms of a dictionary with `sites`, and with a `lattice` unless it is a molecule."""
    try:
        return _from_sites(structure)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"is not a pymatgen structure: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"is not a pymatgen structure ({str(error)[:100]})") from None


def _from_sites(structure: Mapping[str, Any]) -> Atoms:
    sites, lattice = structure["sites"], structure.get("lattice")
    symbols = [_symbol(number, site["species"]) for number, site in enumerate(sites)]
    atoms = Atoms(numbers=[1 if symbol in _ISOTOPES else atomic_numbers[symbol] for symbol in symbols])
    if lattice is not None:
        atoms.cell = np.array(lattice["matrix"] if isinstance(lattice, Mapping) else lattice, float).reshape(3, 3)
        atoms.pbc = lattice.get("pbc", True) if isinstance(lattice, Mapping) else True
    fractional = lattice is not None and all("abc" in site for site in sites)
    positions = np.array([site["abc" if fractional else "xyz"] for site in sites], float).reshape(len(sites), 3)
    with np.errstate(all="ignore"):
        atoms.positions = positions @ atoms.cell.array if fractional else positions
    if _ISOTOPES.keys() & symbols:
        atoms.set_masses([_ISOTOPES.get(symbol) for symbol in symbols])
    properties = [site.get("properties") or {} for site in sites]
    for key in {key: None for site in properties for key in site}:
        values = [site.get(key) for site in properties]
        if key == "selective_dynamics":
            free = np.array([[True] * 3 if value is None else value for value in values], bool).reshape(len(sites), 3)
            atoms.set_constraint(constraints_from(~free, FixScaled))
        elif (array := numeric(values)) is not None and key not in atoms.arrays:
            atoms.new_array(_ARRAYS.get(key, key), array)
    for key, neutral in (("charge", 0), ("spin_multiplicity", 1)):
        if structure.get(key) not in (None, neutral):
            atoms.info[key] = structure[key]
    add_extras(atoms, structure.get("properties") or {})
    return atoms


def _symbol(number: int, species: Sequence[Mapping[str, Any]]) -> str:
    shares: dict[str, float] = {}
    for entry in species:
        symbol = str(entry["element"]).strip().capitalize()
        shares[symbol] = shares.get(symbol, 0.0) + float(entry.get("occu", 1))
    if problem := disorder(number, shares):
        raise InputError(problem)
    symbol = max(shares, key=shares.__getitem__)
    if symbol not in atomic_numbers and symbol not in _ISOTOPES:
        raise InputError(f"site {number} holds {symbol[:20]!r}, which is no element")
    return symbol


def numeric(values: object) -> NDArray[Any] | None:
    """Return nested lists as an array, if they are regular and hold only numbers or truth values."""
    try:
        array = np.array(values)
    except (ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "fib" and array.size else None


def add_extras(atoms: Atoms, extras: Mapping[str, Any]) -> None:
    """Keep a record's scalars and small arrays in `info`, and what it has for each atom in `arrays`."""
    for key, value in extras.items():
        if not isinstance(key, str) or key.startswith("@") or key in ("numbers", "positions"):
            continue
        if isinstance(value, str | int | float | np.generic):
            atoms.info[key] = value
        elif isinstance(value, list | tuple | np.ndarray):
            quantity = found.quantity if (found := meaning(key)) else None
            array = numeric(value)
            if array is None:
                # A damaged label must be refused as such, and not pass for a missing one.
                if quantity and len(value):
                    atoms.info[key] = value
            elif array.shape[:1] == (len(atoms),) and quantity != "stress" and (quantity or array.size > 9):
                atoms.arrays[key] = array.astype(float) if quantity else array
            elif quantity or array.size <= 81:
                atoms.info[key] = array
