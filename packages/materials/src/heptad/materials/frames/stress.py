"""Finding stress in the wrong unit, sign or order from the frames alone, and saying which options put it right."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from ase import Atoms, units

from heptad.shared.errors import InputError

from .conventions import ORDERS, SIGNS, USUAL_ORDERS, VIRIAL
from .evidence import Array, Energies, Forces
from .labels import StressConvention, default_sign, with_labels
from .structures import FILE

# Each of the largest files is judged alone, and the others together.
MOST_FILES, LEAST_FRAMES = 16, 5
_UNITS = ("eV/A^3", "GPa", "kbar", VIRIAL, "bar", "Ha/Bohr^3", "Ry/Bohr^3")
# No solid bears a mean tension of 160 GPa.
_TEARING = 1.0
_SKIP = "--no-stress-check goes on regardless, and --stress-key none leaves the stress out"

Status = Literal["agrees", "wrong", "doubtful", "unknown"]


@dataclass(frozen=True)
class StressVerdict:
    """What the forces and energies of one file say of its stress. `flags` are the options that would put it right."""

    source: str
    frames: int
    status: Status
    message: str
    flags: tuple[str, ...] = ()


def check_stress(frames: Iterable[Any]) -> str | None:
    """Refuse stress that has the wrong unit, sign or order. Return a remark if some could not be confirmed."""
    verdicts = judge_stress(frames)
    if wrong := [verdict for verdict in verdicts if verdict.status == "wrong"]:
        text = " ".join(f"{verdict.source}: {verdict.message}" for verdict in wrong[:3])
        if len({verdict.flags for verdict in verdicts if verdict.status != "unknown"}) > 1:
            text += " Options apply to every file, so convert these alone:"
            text += " heptad matris inspect FILE OPTIONS --out NEW.extxyz."
        raise InputError(f"{text} {_SKIP}.")
    remarks = [f"{verdict.source}: {verdict.message}" for verdict in verdicts if verdict.status != "agrees"]
    return "\n".join(remarks) or None


def judge_stress(frames: Iterable[Any]) -> list[StressVerdict]:
    """Return a verdict for each file that has stress, on the assumption that its energies and forces are right."""
    files: dict[tuple[str, StressConvention], list[Atoms]] = {}
    for atoms in with_labels(frames):
        if "stress" in atoms.calc.results:
            files.setdefault((str(atoms.info.get(FILE, "the frames")), atoms.calc.provenance.stress), []).append(atoms)
    largest = sorted(files, key=lambda file: -len(files[file]))[:MOST_FILES]
    groups: dict[object, list[tuple[str, StressConvention]]] = {}
    for file, members in files.items():
        groups.setdefault(file if file in largest and len(members) >= LEAST_FRAMES else file[1], []).append(file)
    verdicts = []
    for first, *others in groups.values():
        members = [atoms for file in (first, *others) for atoms in files[file]]
        source = first[0] + (f" and {len(others):,} more" if others else "")
        verdicts.append(StressVerdict(source, len(members), *_Trial(members, first[1]).verdict()))
    return verdicts


class _Trial:
    """The numbers of one file, read in each convention in turn and shown to the witnesses."""

    def __init__(self, frames: Sequence[Atoms], used: StressConvention) -> None:
        labels = [atoms.calc.results for atoms in frames]
        self.used = used
        self.volumes = np.abs(np.linalg.det([atoms.cell.array for atoms in frames]))[:, None]
        self.numbers = used.written(np.array([found["stress"] for found in labels]), self.volumes)
        self.forces, self.energies = Forces(frames, labels), Energies(frames, labels)

    def stress(self, **changes: str) -> Array:
        return replace(self.used, **changes).read(self.numbers, self.volumes)

    def verdict(self) -> tuple[Status, str, tuple[str, ...]]:
        # Energies are exact where they speak at all, so they come first.
        heard = [(witness, found) for witness in (self.energies, self.forces) if (found := self._hear(witness))]
        if not heard:
            return self._by_size()
        witness, (sign, _) = heard[0]
        order, mixed = self._order(heard, sign)
        sizes = [float(np.median(each.ratios(self.stress(order=order)))) for each, _ in heard]
        if any(other != sign for _, (other, _) in heard) or np.ptp(sizes) > np.log(6):
            return (
                "doubtful",
                "Its energies and its forces disagree on the stress; check the units and signs of all.",
                (),
            )
        fitting = self._units(witness, sign, order)
        if not fitting:
            text = f"The stress is {_times(sizes[0])} what the {witness.source} imply, which fits no usual unit."
            return "doubtful", f"{text} Check the units of energy and forces too.", ()
        faults = [f"is {_times(sizes[0])} what the {witness.source} imply"] * (fitting[0] != self.used.unit)
        faults += [f"has the opposite sign to what the {witness.source} imply"] * (sign != self.used.sign)
        refused = bool(faults) or (order != self.used.order and order in USUAL_ORDERS and not mixed)
        if order != self.used.order and mixed and not refused:
            text = f"The shear stress fits --stress-order {order} in most frames, and the present order in others."
            return "doubtful", f"{text} Split the file, or pass --stress-key none.", ()
        faults += ["has its shear components in another order"] * (order != self.used.order)
        # The forces come last, and see more of the shear.
        hunch = heard[-1][1][1]
        unsure = f" The order of the shear is not certain: --stress-order {hunch} fits a little better."
        unsure *= order == self.used.order != hunch
        if not faults:
            text = f"The stress agrees with the {' and '.join(each.source for each, _ in heard)}."
            return "unknown" if unsure else "agrees", text + unsure, ()
        flags, *others = (self._flags(unit, sign, order) for unit in fitting[:2])
        text = f"The stress {', and '.join(faults)}. Pass {' '.join(flags)}"
        text += f" (or {' '.join(others[0])}, which fits nearly as well)." if others else "."
        return "wrong" if refused else "doubtful", text + unsure, flags

    def _hear(self, witness: Forces | Energies) -> tuple[str, str] | None:
        """Return the sign and order that fit best, if they fit clearly. A virial's volume may spoil or mend the fit."""
        scores = {
            (unit, order): witness.agreement(self.stress(unit=unit, order=order))
            for order in dict.fromkeys([self.used.order, *ORDERS])
            for unit in ("eV/A^3", VIRIAL)
        }
        best = max(scores, key=lambda candidate: abs(scores[candidate]))
        if not witness.is_clear(scores[best]):
            return None
        return next(sign for sign in SIGNS if (sign == self.used.sign) == (scores[best] > 0)), best[1]

    def _order(self, heard: Sequence[tuple[Forces | Energies, tuple[str, str]]], sign: str) -> tuple[str, bool]:
        """Return the order that a witness clearly prefers to the present one, and whether some frames contradict it."""
        for witness, (_, order) in reversed(heard):
            clear, wins, losses = witness.prefers(self.stress(sign=sign, order=order), self.stress(sign=sign))
            if clear:
                return order, losses >= max(3, 0.08 * wins)
        return self.used.order, False

    def _units(self, witness: Forces | Energies, sign: str, order: str) -> list[str]:
        """Return the present unit if its size is credible, and else those that fit about equally, the best first."""
        exact = isinstance(witness, Energies)
        ratios = {unit: witness.ratios(self.stress(unit=unit, order=order)) for unit in (self.used.unit, *_UNITS)}
        if abs(np.median(ratios[self.used.unit])) < np.log(1.6 if exact else 5):
            return [self.used.unit]
        # Mean distance also sees whether dividing by the volume narrows the scatter. Few virials have ASE's sign.
        misfits = {
            unit: np.minimum(np.abs(logs), 3).mean() + 0.2 * (unit == VIRIAL and sign != default_sign(unit))
            for unit, logs in ratios.items()
            if abs(np.median(logs)) < np.log(1.3 if exact else 3)
        }
        ranked = sorted(misfits, key=misfits.__getitem__)
        return [unit for unit in ranked if misfits[unit] < misfits[ranked[0]] + (0.1 if exact else 0.3)]

    def _flags(self, unit: str, sign: str, order: str) -> tuple[str, ...]:
        flags = ["--stress-unit", unit] * (unit != self.used.unit)
        if sign != self.used.sign or (flags and sign != default_sign(unit)):
            flags += ["--stress-sign", sign]
        return (*flags, *["--stress-order", order] * (order != self.used.order))

    def _by_size(self) -> tuple[Status, str, tuple[str, ...]]:
        """Without a witness of its direction, only a size that cannot be right counts against a stress."""
        stress = self.stress()
        advice = (
            "The frames cannot tell which convention is right. Pass --stress-unit GPa, kbar or virial, "
            "and --stress-sign vasp if a compressed cell is positive."
        )
        torn = int((stress[:, :3].mean(axis=1) > _TEARING).sum())
        if torn >= max(3, 0.1 * len(stress)):
            text = f"{torn:,} of {len(stress):,} frames are under a tension above {_TEARING / units.GPa:.0f} GPa"
            return "wrong", f"{text}, which no solid bears. {advice}", ()
        usual = float(np.median(np.abs(stress).max(axis=1))) / units.GPa
        if self.forces.weights.sum() >= 8 and (size := float(np.median(self.forces.ratios(stress)))) > np.log(30):
            return "wrong", f"The stress is {_times(size)} what the forces imply. {advice}", ()
        text = "The frames are too few or too near equilibrium to confirm the unit, sign and order of the stress."
        if usual > 10:
            return "doubtful", f"{text} It is typically {usual:,.0f} GPa; if that is too large, pass --stress-unit.", ()
        return "unknown", f"{text} It is typically {usual:.2g} GPa, with compression taken as negative.", ()


def _times(log: float) -> str:
    factor = f"{float(f'{np.exp(min(abs(log), 60)):.2g}'):,g}"
    return f"about {factor} times" if log > 0 else f"about 1/{factor} of"
