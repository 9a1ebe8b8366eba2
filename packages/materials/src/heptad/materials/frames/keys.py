"""Which keys of a frame are labels, and which of them belong together.

A key is a name for a quantity with a family before or after it: `REF_energy` and `forces_ref` are of the family
"ref", and `energy` is of the plain family "". A family stands for one level of theory.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from ase import Atoms

from heptad.shared.errors import InputError

from .conventions import QUANTITIES, Labels, flag
from .structures import current_results

# Within a family, the first name that a frame has is taken.
_NAMES = {
    "energy": "energy uncorrected_total_energy total_energy totenergy totalenergy potential_energy final_energy "
    "e_0_energy etot e_tot free_energy e_fr_energy energy_per_atom",
    "forces": "forces force frc gradients gradient grad",
    "stress": "stress stresses virial_stress virial virials",
    "magmoms": "magmoms magmom final_magmoms final_magmom magnetic_moments magnetic_moment",
}
_LONGEST_FIRST = sorted(
    ((name, quantity, rank) for quantity, names in _NAMES.items() for rank, name in enumerate(names.split())),
    key=lambda entry: -len(entry[0]),
)
_PREFERRED = ("ref", "reference", "dft", "")
# Any other family, such as that of `formation_energy`, `MACE_forces` or `initial_magmoms`, has to be asked for.
_METHODS = re.compile(
    r"qm|true|target|vasp|qe|espresso|castep|aims|cp2k|gpaw|orca|abinit|siesta|gaussian|psi4"
    r"|lda|pbe|pbe0|pbesol|revpbe|rpbe|scan|r2scan|hse|hse06|b3lyp|wb97x|wb97m|mp2|ccsd|ccsdt"
)


@dataclass(frozen=True)
class Meaning:
    """What a key's spelling says."""

    quantity: str
    name: str
    rank: int
    family: str


@lru_cache(maxsize=4096)
def meaning(key: str) -> Meaning | None:
    """Return which quantity a key names, if any."""
    words = "_" + re.sub(r"[\W_]+", "_", key.casefold()).strip("_") + "_"
    for name, quantity, rank in _LONGEST_FIRST:
        if f"_{name}_" in words:
            return Meaning(quantity, name, rank, words.replace(f"_{name}_", "_", 1).strip("_"))
    return None


def is_label(key: object) -> bool:
    """Return whether a key would be taken for a label without being asked for."""
    found = meaning(str(key))
    return found is not None and _is_trusted(found.family)


def _is_trusted(family: str) -> bool:
    return family in _PREFERRED or _METHODS.fullmatch(family) is not None


def entries_of(atoms: Atoms) -> dict[str, Any]:
    """Return all that a frame holds by key. A calculator's current results come before entries of the same name."""
    entries = {**atoms.info, **atoms.arrays, **current_results(atoms)}
    return {str(key): value for key, value in entries.items() if value is not None and not isinstance(value, bool)}


@dataclass(frozen=True)
class Choice:
    """For each quantity the keys to try in a frame, and the keys that look like labels but were passed over."""

    keys: Mapping[str, Sequence[str]]
    rivals: Sequence[str]


def choose(frames: Sequence[Mapping[str, Any]], labels: Labels) -> Choice:
    """Choose the keys for the frames of one file, all from one level of theory as far as that can be seen."""
    families = _families(frames)
    present = list({key: None for frame in frames for key in frame})
    keys: dict[str, Sequence[str]] = {}
    asked = []
    for quantity in QUANTITIES:
        if (key := labels.key(quantity)) is not None:
            keys[quantity] = [key] if key in present else [k for k in present if k.casefold() == key.casefold()]
            asked += [found.family for found in map(meaning, keys[quantity]) if found and found.family in families]
    methods = sorted(family for family in families if family not in _PREFERRED and _is_trusted(family))
    order = list(dict.fromkeys([*asked, *(family for family in _PREFERRED if family in families), *methods]))
    taken: list[str] = []
    for family in order:
        if not any(_differ(frames, families[family], families[other]) for other in taken):
            # One key that was asked for, such as a corrected energy, does not make the rest of the frame its rival.
            taken += [family] * (family not in asked or len(families[family]) > 1)
            for quantity, candidates in families[family].items():
                if not labels.ignores(quantity):
                    keys.setdefault(quantity, candidates)
        elif taken[0] in methods and not asked:
            quantity = next(iter(families[family]))
            both = ", ".join(key for each in (taken[0], family) for names in families[each].values() for key in names)
            raise InputError(f"has labels at two levels of theory ({both}); choose with {flag(quantity + '_key')}")
    rivals = [
        candidates[0]
        for family, members in families.items()
        for quantity, candidates in members.items()
        if not labels.ignores(quantity)
        and not set(candidates) & set(keys.get(quantity, ()))
        and (family in order or (quantity not in keys and "forces" in members))
    ]
    return Choice(keys, rivals)


def _families(frames: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, list[str]]]:
    """Return the keys of each family and quantity, best first."""
    meanings: dict[str, Meaning] = {}
    for frame in frames:
        for key, value in frame.items():
            # A single number under `magmom` is the moment of the whole cell, and one under `force` a largest force.
            if (
                key not in meanings
                and (found := meaning(key))
                and (found.quantity == "energy" or not _is_scalar(value))
            ):
                meanings[key] = found
    families: dict[str, dict[str, list[str]]] = {}
    for key, found in sorted(meanings.items(), key=lambda pair: (QUANTITIES.index(pair[1].quantity), pair[1].rank)):
        families.setdefault(found.family, {}).setdefault(found.quantity, []).append(key)
    return families


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | np.number)


def _differ(frames: Sequence[Mapping[str, Any]], one: Mapping[str, list[str]], other: Mapping[str, list[str]]) -> bool:
    """Return whether two families give the same quantity, and are not seen to agree on it."""
    for quantity in (quantity for quantity in one if quantity in other):
        first, second = one[quantity][0], other[quantity][0]
        pairs = [(frame[first], frame[second]) for frame in frames if first in frame and second in frame]
        try:
            return not pairs or not all(np.allclose(a, b, rtol=0, atol=1e-6) for a, b in pairs)
        except (TypeError, ValueError):
            return True
    return False
