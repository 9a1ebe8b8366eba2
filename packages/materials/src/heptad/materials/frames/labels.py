"""Energy, forces, stress and magnetic moments of frames, in ASE's units and sign."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from . import conventions
from .conventions import CHOICES, ENERGY_UNITS, FORCES_UNITS, QUANTITIES, VIRIAL, Labels, flag, stated
from .keys import Choice, choose, entries_of, is_label, meaning
from .sites import as_atoms
from .structures import FILE, current_results, place_of

Array = NDArray[np.float64]
_ABSENT = {"", "none", "null", "nan", "na", "n/a"}
AUTOMATIC = Labels()


@dataclass(frozen=True)
class StressConvention:
    """How six numbers become a stress. `energy_unit` is that of a virial."""

    unit: str = "eV/A^3"
    sign: str = "ase"
    order: str = "voigt"
    energy_unit: str = "eV"

    def _factor(self, volume: Any) -> Any:
        size = ENERGY_UNITS[self.energy_unit] / volume if self.unit == VIRIAL else conventions.STRESS_UNITS[self.unit]
        return conventions.SIGNS[self.sign] * size

    def read(self, numbers: Array, volume: float | Array) -> Array:
        """Return the stress [..., 6] in eV/Å³, with ASE's sign and in Voigt's order."""
        return np.asarray(numbers[..., conventions.ORDERS[self.order]] * self._factor(volume))

    def written(self, stress: Array, volume: float | Array) -> Array:
        """Return the numbers that `read` turns into this stress."""
        return np.asarray(stress[..., np.argsort(conventions.ORDERS[self.order])] / self._factor(volume))


@dataclass
class Provenance:
    """Where a frame's labels came from, and why any were left out."""

    keys: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    rivals: Sequence[str] = ()
    stress: StressConvention = StressConvention()


class Labelled(SinglePointCalculator):  # type: ignore[misc]
    """Labels that are already converted, so that no override is ever applied twice."""

    def __init__(self, atoms: Atoms, provenance: Provenance, **results: Any) -> None:
        super().__init__(atoms, **results)
        self.provenance = provenance


def labels_of(atoms: Atoms, labels: Labels = AUTOMATIC) -> dict[str, Any]:
    """Return whichever of "energy" (eV), "forces" [N, 3], "stress" (Voigt, [6]) and "magmoms" [N] a frame has.

    Nothing is calculated, results for an earlier geometry are not taken, and constraints do not touch the forces.
    """
    atoms = as_atoms(atoms)
    if isinstance(atoms.calc, Labelled):
        results = current_results(atoms)
        return {q: results[q] if q == "energy" else results[q].copy() for q in results if not labels.ignores(q)}
    entries = entries_of(atoms)
    return _converted(atoms, entries, _choose([entries], labels, place_of(atoms)), labels, None)[0]


def with_labels(structures: Iterable[Any], labels: Labels = AUTOMATIC) -> list[Atoms]:
    """Return the structures as `read_frames` gives them, with the same keys for all frames of one file.

    Those that are not yet labelled in this way are copied, and the originals left as they are.
    """
    frames = [as_atoms(structure) for structure in structures]
    files: dict[str, list[int]] = {}
    for number, atoms in enumerate(frames):
        if not isinstance(atoms.calc, Labelled):
            files.setdefault(str(atoms.info.get(FILE, "the frames")), []).append(number)
        elif len(kept := labels_of(atoms, labels)) < len(atoms.calc.results):
            frames[number] = atoms.copy()
            frames[number].calc = Labelled(frames[number], atoms.calc.provenance, **kept)
    missing = {quantity: key for quantity in QUANTITIES if files and (key := labels.key(quantity))}
    seen: dict[str, None] = {}
    for file, numbers in files.items():
        entries = [entries_of(frames[number]) for number in numbers]
        choice = _choose(entries, labels, file)
        missing = {quantity: key for quantity, key in missing.items() if not choice.keys[quantity]}
        seen |= {key: None for frame in entries for key in frame}
        found = [_converted(frames[n], frame, choice, labels, n) for n, frame in zip(numbers, entries, strict=True)]
        _drop_placeholders(found)
        for number, (values, provenance) in zip(numbers, found, strict=True):
            frames[number] = _without(frames[number], {*provenance.keys.values(), *QUANTITIES, *CHOICES})
            frames[number].calc = Labelled(frames[number], provenance, **values)
    for quantity, key in missing.items():
        others = [key for key in seen if key not in ("numbers", "positions") and not key.startswith("heptad_")]
        raise InputError(
            f"{next(iter(files))}: no frame has {key!r}, which {flag(quantity + '_key')} names; "
            f"the keys are {', '.join(others[:30]) or 'none'}"
        )
    return frames


def without_labels(atoms: Atoms) -> Atoms:
    """Return a copy with no calculator and no label under any key, for a structure that is about to be moved."""
    return _without(atoms, {*filter(is_label, [*atoms.info, *atoms.arrays]), *CHOICES})


def _without(atoms: Atoms, keys: set[str]) -> Atoms:
    copy = atoms.copy()
    for key in keys - {"numbers", "positions"}:
        copy.info.pop(key, None)
        copy.arrays.pop(key, None)
    return copy


def _choose(entries: Sequence[Mapping[str, Any]], labels: Labels, place: str) -> Choice:
    try:
        return choose(entries, labels)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _drop_placeholders(found: Sequence[tuple[dict[str, Any], Provenance]]) -> None:
    """One energy of zero may be the origin of the scale. A file with no other holds placeholders."""
    having = [(values, provenance) for values, provenance in found if "energy" in values]
    if len(having) > 1 and not any(values["energy"] for values, _ in having):
        forceless = not any(np.any(values.get("forces", 0)) for values, _ in found)
        for values, provenance in having:
            for quantity in ("energy", "forces")[: 1 + forceless]:
                if values.pop(quantity, None) is not None:
                    provenance.dropped[quantity] = "it is zero throughout the file, like a placeholder"


def _converted(
    atoms: Atoms, entries: Mapping[str, Any], choice: Choice, labels: Labels, number: int | None
) -> tuple[dict[str, Any], Provenance]:
    values: dict[str, Any] = {}
    provenance = Provenance(rivals=choice.rivals)
    for quantity in QUANTITIES:
        for key in (key for key in choice.keys.get(quantity, ()) if key in entries):
            try:
                numbers = _numbers(entries[key])
                if numbers is None or (quantity != "energy" and not numbers.ndim and not labels.key(quantity)):
                    continue
                provenance.keys[quantity] = key
                if (value := _convert(quantity, key, numbers, atoms, labels, provenance)) is not None:
                    values[quantity] = value
            except InputError as error:
                raise InputError(
                    f"{place_of(atoms, number)}: {key!r} {error}. {flag(quantity + '_key')} takes another key, or none"
                ) from None
            break
    return values, provenance


def _numbers(value: object) -> Array | None:
    """Return a label's numbers, or None for a mark of a missing label."""
    if isinstance(value, str) and value.strip().casefold() in _ABSENT:
        return None
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"is {str(value)[:40]!r}, which is not made of numbers") from None
    if np.isnan(numbers).all():
        return None
    if not np.isfinite(numbers).all():
        raise InputError("has numbers that are not finite; remove the frame, or that label")
    return numbers


def _convert(quantity: str, key: str, numbers: Array, atoms: Atoms, labels: Labels, provenance: Provenance) -> Any:
    count = len(atoms)
    name = found.name if (found := meaning(key)) else ""
    shapes = {
        "energy": [(), (1,)],
        "forces": [(count, 3), (3 * count,)],
        "stress": [(6,), (9,), (3, 3), (1, 6), (1, 9), (1, 3, 3)],
        "magmoms": [(count,), (count, 1), (count, 3)],
    }[quantity]
    if numbers.shape not in shapes:
        wanted = {"energy": "one number", "stress": "6 or 9 numbers"}.get(quantity, f"the shape {shapes[0]}")
        raise InputError(f"has the shape {numbers.shape}, where {quantity} needs {wanted}")
    if quantity == "magmoms":
        return np.linalg.norm(numbers, axis=1) if numbers.shape == (count, 3) else numbers.ravel()
    energy_unit = stated("energy_unit", labels, atoms.info) or "eV"
    if quantity == "energy":
        return numbers.item() * ENERGY_UNITS[energy_unit] * (count if name == "energy_per_atom" else 1)
    if quantity == "forces":
        unit = stated("forces_unit", labels, atoms.info)
        if unit is None and energy_unit in ("Ha", "Ry"):
            raise InputError(f"may be per Å or per Bohr; pass --forces-unit {energy_unit}/A or {energy_unit}/Bohr")
        sign = -1 if name.startswith("grad") else 1
        return sign * numbers.reshape(count, 3) * FORCES_UNITS[unit or f"{energy_unit}/A"]
    volume = abs(float(np.linalg.det(atoms.cell.array)))
    if not atoms.pbc.any() or not volume:
        provenance.dropped["stress"] = "there is no periodic cell with a volume"
        return None
    if not numbers.any():
        provenance.dropped["stress"] = "it is exactly zero, like a placeholder"
        return None
    # What a frame states of its stress does not describe a virial beside it.
    info = {"stress_unit": VIRIAL} if name in ("virial", "virials") else atoms.info
    unit = stated("stress_unit", labels, info) or "eV/A^3"
    provenance.stress = StressConvention(
        unit,
        stated("stress_sign", labels, info) or default_sign(unit),
        stated("stress_order", labels, info) or "voigt",
        energy_unit,
    )
    six = numbers.ravel() if numbers.size == 6 else full_3x3_to_voigt_6_stress(numbers.reshape(3, 3))
    return provenance.stress.read(six, volume)


def default_sign(unit: str) -> str:
    """Return the sign that goes with a unit of stress when none is stated: a virial is −V times the stress."""
    return "vasp" if unit == VIRIAL else "ase"
