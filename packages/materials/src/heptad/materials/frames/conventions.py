"""Units, signs and orders in which labels are written, and the user's say on them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ase import units

from heptad.shared.errors import InputError

QUANTITIES = ("energy", "forces", "stress", "magmoms")
# A stress in this unit was multiplied by the cell's volume, and is in the unit of energy.
VIRIAL = "virial"

ENERGY_UNITS: dict[str, float] = {
    "eV": 1.0,
    "meV": 1e-3,
    "Ha": units.Hartree,
    "Ry": units.Rydberg,
    "kcal/mol": units.kcal / units.mol,
    "kJ/mol": units.kJ / units.mol,
}
FORCES_UNITS: dict[str, float] = {
    f"{energy}/{length}": size / span
    for energy, size in ENERGY_UNITS.items()
    for length, span in {"A": 1.0, "Bohr": units.Bohr, "nm": units.nm}.items()
}
STRESS_UNITS: dict[str, float] = {
    "eV/A^3": 1.0,
    "GPa": units.GPa,
    "kbar": 1e3 * units.bar,
    "bar": units.bar,
    "MPa": 1e-3 * units.GPa,
    "meV/A^3": 1e-3,
    "Ha/Bohr^3": units.Hartree / units.Bohr**3,
    "Ry/Bohr^3": units.Rydberg / units.Bohr**3,
}
SIGNS = {"ase": 1.0, "vasp": -1.0}
# Where each of Voigt's xx, yy, zz, yz, xz, xy stands among the six numbers.
USUAL_ORDERS = {"voigt": [0, 1, 2, 3, 4, 5], "vasp": [0, 1, 2, 4, 5, 3], "lammps": [0, 1, 2, 5, 4, 3]}
# No code writes the other three, but a conversion from the wrong order leaves them. They are named by their shear.
ORDERS = USUAL_ORDERS | {"xz-yz-xy": [0, 1, 2, 4, 3, 5], "yz-xy-xz": [0, 1, 2, 3, 5, 4], "xz-xy-yz": [0, 1, 2, 5, 3, 4]}

# The first choice of each is ASE's own. A frame may state any of them in its `info`, under the same name.
CHOICES: dict[str, list[str]] = {
    "energy_unit": [*ENERGY_UNITS],
    "forces_unit": [*FORCES_UNITS],
    "stress_unit": [*STRESS_UNITS, VIRIAL],
    "stress_sign": [*SIGNS],
    "stress_order": [*ORDERS],
}


def _spelling(text: str) -> str:
    text = re.sub(r"[\s^*()]", "", text.casefold()).replace("³", "3")
    for pattern, short in (("[aå]ngstr[oö]e?ms?|ang|å", "a"), ("hartrees?|^eh", "ha"), ("rydbergs?", "ry")):
        text = re.sub(pattern, short, text)
    return {"kb": "kbar", "kilobar": "kbar"}.get(text, re.sub(r"^a\.?u\.?", "ha", text))


_SPELLINGS = {name: {_spelling(choice): choice for choice in choices} for name, choices in CHOICES.items()}


def _choice(name: str, value: object) -> str | None:
    return value if isinstance(value, str) and value in CHOICES[name] else _SPELLINGS[name].get(_spelling(str(value)))


def flag(name: str) -> str:
    """Return the option that sets a field of `Labels`."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Labels:
    """Overrides for finding and converting labels. What is left at None comes from the frames, or else is ASE's.

    A key names an entry of `info` or `arrays`, or a calculator's result; "none" ignores that label.
    `stress_sign` is "ase" where a compressed cell is negative, and "vasp" where it is positive, as a virial is.
    `stress_order` is "voigt" (xx yy zz yz xz xy), "vasp" (xx yy zz xy yz zx) or "lammps" (xx yy zz xy xz yz), or
    spells out another order of the last three, as in "xz-yz-xy".
    """

    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    magmoms_key: str | None = None
    energy_unit: str | None = None
    forces_unit: str | None = None
    stress_unit: str | None = None
    stress_sign: str | None = None
    stress_order: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                if (choice := _choice(name, value)) is None:
                    raise InputError(f"{flag(name)} cannot be {value!r}; choose from {', '.join(choices)}")
                object.__setattr__(self, name, choice)

    def key(self, quantity: str) -> str | None:
        """Return the key that was given for a quantity, unless it is to be found or ignored."""
        return None if self.ignores(quantity) else getattr(self, f"{quantity}_key") or None

    def ignores(self, quantity: str) -> bool:
        """Return whether a quantity is to be left out."""
        return (getattr(self, f"{quantity}_key") or "").casefold() == "none"


def stated(name: str, labels: Labels, info: Mapping[str, Any]) -> str | None:
    """Return the unit, sign or order that the user gives, or else the one that the frame states."""
    value = getattr(labels, name) or info.get(name)
    if value is None or (choice := _choice(name, value)) is not None:
        return None if value is None else choice
    raise InputError(f"states {name}={str(value)[:40]!r}; pass {flag(name)} with one of {', '.join(CHOICES[name])}")


def respell(info: dict[str, Any]) -> None:
    """Give statements such as `force-unit` and `Energy_Units` the names of the fields of `Labels`, in place."""
    for key in list(info):
        if isinstance(key, str) and (found := re.fullmatch(r"(energy|force|stress)s?[-_ ]?units?", key.casefold())):
            info[found[1].replace("force", "forces") + "_unit"] = info.pop(key)


def is_foreign(info: Mapping[str, Any]) -> bool:
    """Return whether a frame states a convention that is not ASE's."""
    return any(name in info and _choice(name, info[name]) != choices[0] for name, choices in CHOICES.items())
