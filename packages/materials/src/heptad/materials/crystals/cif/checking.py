"""Checking the molecules that were read against what the file says of itself."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..crystal import ORGANIC_ELEMENTS, Crystal, hill_formula
from .elements import SYMBOLS, parse_formula
from .skeletons import Skeleton

DENSITY_TOLERANCE = 0.02
# In g/cm³. Solid propane has 0.8, and a molecule of twenty atoms that packs as loosely as this is incomplete.
LOWEST_DENSITY = 0.65


def formula_units(found: Mapping[str, float], formula: Mapping[str, float]) -> float | None:
    """Return how many formula units have the heavy atoms that were found, or None if no number does."""
    ours, theirs = ({key: n for key, n in each.items() if key not in ("H", "D")} for each in (found, formula))
    if not theirs:
        return None
    units = sum(ours.values()) / sum(theirs.values())
    fits = all(abs(ours.get(key, 0) / units - theirs.get(key, 0)) < 0.06 for key in ours.keys() | theirs.keys())
    return units if fits else None


def stated_hydrogens(skeletons: Sequence[Skeleton], formula: Mapping[str, float]) -> int | None:
    """Return the hydrogens in the cell by the formula, if its other elements are those of the molecules."""
    found: Counter[str] = Counter()
    for skeleton in skeletons:
        for number, count in Counter(skeleton.numbers.tolist()).items():
            found[SYMBOLS[number]] += count * len(skeleton.positions)
    units = formula_units(found, formula)
    return None if units is None else round(units * (formula.get("H", 0) + formula.get("D", 0)))


def checked(crystal: Crystal) -> Crystal:
    """Return the crystal with a note on each disagreement with the file's formula, Z and density."""
    notes, doubtful = list(crystal.notes), False
    found, formula, z = crystal.composition, parse_formula(crystal.stated_formula or ""), crystal.stated_z
    if foreign := sorted(found.keys() - set(ORGANIC_ELEMENTS)):
        notes.append(
            f"{' and '.join(foreign)} {'is' if len(foreign) == 1 else 'are'} outside the model's chemistry. The "
            "packing can be inspected and compared, but not trained on or predicted, and the charges are guesses."
        )
    density = crystal.density
    if density is None:
        return replace(crystal, notes=tuple(notes))
    stated = crystal.stated_density
    dense = stated is not None and abs(density / stated - 1) <= DENSITY_TOLERANCE
    if formula:
        units = formula_units(found, formula)
        hydrogens = formula.get("H", 0) + formula.get("D", 0)
        if units is None or abs(found.get("H", 0) / units - hydrogens) > 0.06:
            ours = hill_formula({symbol: count / (units or z or 1) for symbol, count in found.items()})
            per = "formula unit" if units or z else "cell"
            notes.append(f"The molecules add up to {ours} per {per}, but the file states {crystal.stated_formula}.")
            # A solvent molecule that is only partly there explains less than one atom of each element.
            heavy = (found.keys() | formula.keys()) - {"H", "D"}
            gaps = (abs(found.get(symbol, 0) / (z or 1) - formula.get(symbol, 0)) for symbol in heavy)
            doubtful = units is None and max(gaps) > 0.9
        if units and z and abs(units / z - 1) > 0.01:
            notes.append(f"The cell holds {units:.4g} formula units, but the file states Z = {z:g}.")
            doubtful = not dense
    elif crystal.stated_formula:
        notes.append(f"The stated formula {crystal.stated_formula[:80]!r} was not understood, and is not checked.")
    if stated is not None and not dense:
        notes.append(f"The molecules give a density of {density:.3f} g/cm³, but the file states {stated:g}.")
        # Where the formula and Z agree with the atoms, it is the stated density that is wrong.
        doubtful = doubtful or not (formula and z)
    if density < LOWEST_DENSITY and not dense:
        notes.append(f"A density of {density:.2f} g/cm³ is too low for a molecular crystal; atoms may be missing.")
        doubtful = True
    return replace(crystal, notes=tuple(notes), doubtful=doubtful)
