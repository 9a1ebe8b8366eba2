"""What the reader needs to know of each element, by atomic number, and how files spell them."""

import re
from collections import defaultdict
from collections.abc import Collection

import gemmi
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

SYMBOLS = [gemmi.Element(number).name for number in range(119)]
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number} | {"D": 1}
RADII = np.array([gemmi.Element(number).covalent_r for number in range(119)])
NOBLE = (2, 10, 18, 36, 54, 86)
METAL = ~np.isin(np.arange(119), (1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 32, 33, 34, 35, 51, 52, 53, *NOBLE))
# These are counted as free ions, or most salts of them would be endless networks.
ION_CHARGES = {3: 1, 11: 1, 19: 1, 37: 1, 55: 1, 20: 2, 38: 2, 56: 2}
MAIN_GROUP_CHARGES = {4: (2,), 12: (2,), 13: (3,), 31: (3, 1), 49: (3, 1), 50: (4, 2), 81: (1, 3), 82: (2, 4), 83: (3,)}
# A bond is at most this much longer, in Å, than the sum of the covalent radii.
BOND_SLACK = 0.4
# No bond is shorter than this share of that sum.
CLASH_SHARE = 0.68

_MOST = {1: 1, 5: 4, 6: 4, 7: 4, 8: 3, 9: 1, 17: 4, 35: 4, 2: 0, 10: 0, 18: 0, 36: 0, 86: 0}
MOST_NEIGHBOURS = np.array([99 if METAL[number] else _MOST.get(number, 6) for number in range(119)])


def radii_sum(numbers: Integers, pairs: Integers) -> Floats:
    """Return the sum of the covalent radii of each pair of atoms."""
    return np.asarray(RADII[numbers[pairs[:, 0]]] + RADII[numbers[pairs[:, 1]]])


def are_bonded(numbers: Integers, pairs: Integers, distances: Floats) -> Flags:
    """Return which pairs of heavy atoms are close enough for a bond."""
    free = np.zeros(119, bool)
    free[[1, *ION_CHARGES]] = True
    return np.asarray((distances < radii_sum(numbers, pairs) + BOND_SLACK) & ~free[numbers[pairs]].any(axis=1))


def symbol_of_type(text: str) -> str | None:
    """Return the element of a type symbol such as CL, Fe3+ or O2-."""
    match = re.match(r"[A-Za-z]+", text)
    return match[0].capitalize() if match and match[0].capitalize() in NUMBERS else None


def symbol_of_label(label: str, expected: Collection[str]) -> str | None:
    """Return the element of a label. The formula's elements, `expected`, decide whether CA1 is C or Ca."""
    match = re.match(r"\d*([A-Za-z]{1,2})", label)
    if match is None:
        return None
    both, first = match[1].capitalize(), match[1][0].upper()
    if both in NUMBERS:
        if both in expected or first not in NUMBERS:
            return both
        if first not in expected and (expected or match[1] == both or both in ("Cl", "Br", "Si", "Se")):
            return both
    return first if first in NUMBERS else None


def parse_formula(text: str) -> dict[str, float]:
    """Return the counts in a sum formula such as 'C41.5 H35.5 S12'. It is empty if the text is anything else."""
    if not re.fullmatch(r"(?:[A-Za-z]|\d|\.|\s)+", text):
        return {}
    counts: dict[str, float] = defaultdict(float)
    for word in text.split():
        word = word.capitalize() if re.fullmatch(r"[A-Za-z]{1,2}[\d.]*", word) else word
        parts = re.findall(r"([A-Z][a-z]?)(\d{1,6}\.?\d*|\.\d+)?", word)
        if "".join(map("".join, parts)) != word or any(symbol not in NUMBERS for symbol, _ in parts):
            return {}
        for symbol, count in parts:
            counts[symbol] += float(count or 1)
    return {symbol: count for symbol, count in counts.items() if count}
