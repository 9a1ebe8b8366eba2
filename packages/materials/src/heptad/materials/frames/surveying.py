"""What a set of frames holds, and what it lacks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from heptad.shared.errors import InputError

from .conventions import QUANTITIES, flag
from .keys import meaning
from .labels import with_labels
from .structures import FILE, FRAME, place_of

_WORDS = {"energy": "an energy", "forces": "forces", "stress": "a stress", "magmoms": "magnetic moments"}


@dataclass(frozen=True)
class Survey:
    """Counts over a set of frames. `labelled` and `keys` have an entry for energy, forces, stress and magmoms."""

    frames: int
    atoms: int
    periodic: int
    elements: tuple[str, ...]
    labelled: dict[str, int]
    keys: dict[str, tuple[str, ...]]
    notes: tuple[str, ...]

    def record(self) -> dict[str, Any]:
        """Return the survey as plain values for JSON."""
        keys = {quantity: list(names) for quantity, names in self.keys.items()}
        return asdict(self) | {"elements": list(self.elements), "keys": keys, "notes": list(self.notes)}


def survey(frames: Iterable[Any]) -> Survey:
    """Count the frames, atoms and labels, and say in sentences what is missing, left out or mixed."""
    frames = with_labels(frames)
    if not frames:
        raise InputError("there are no frames")
    having = {quantity: [atoms for atoms in frames if quantity in atoms.calc.results] for quantity in QUANTITIES}
    keys = {q: tuple({atoms.calc.provenance.keys[q]: None for atoms in having[q]}) for q in QUANTITIES}
    numbers = np.unique(np.concatenate([atoms.numbers for atoms in frames]))
    return Survey(
        frames=len(frames),
        atoms=sum(map(len, frames)),
        periodic=sum(bool(atoms.pbc.any()) for atoms in frames),
        elements=tuple(chemical_symbols[number] for number in numbers),
        labelled={quantity: len(members) for quantity, members in having.items()},
        keys=keys,
        notes=(*_missing(frames), *_mixed(frames, keys), *_doubtful(frames, having["forces"])),
    )


def _missing(frames: Sequence[Atoms]) -> Iterator[str]:
    for quantity, words in _WORDS.items():
        reasons = Counter(atoms.calc.provenance.dropped.get(quantity) for atoms in frames)
        for reason, count in reasons.items():
            if reason:
                yield f"The label {quantity} was left out in {count:,} of {len(frames):,} frames, where {reason}."
        expected = [n for n, atoms in enumerate(frames) if quantity != "stress" or atoms.pbc.any()]
        lacking = [
            n for n in expected if quantity not in {**frames[n].calc.results, **frames[n].calc.provenance.dropped}
        ]
        if lacking and len(lacking) < len(expected):
            first = place_of(frames[lacking[0]], lacking[0])
            kind = "periodic frames" if len(expected) < len(frames) else "frames"
            yield f"{len(lacking):,} of {len(expected):,} {kind} lack {words}; the first is {first}."
        elif lacking and quantity != "magmoms":
            yield f"No frame has {words}."


def _mixed(frames: Sequence[Atoms], keys: dict[str, tuple[str, ...]]) -> Iterator[str]:
    used = [key for names in keys.values() for key in names]
    families = {found.family if (found := meaning(key)) else key for key in used}
    if len(families) > 1 or len(keys["energy"]) > 1:
        yield f"The labels come from {', '.join(used)}; make sure that these are one level of theory."
    if rivals := list({key: None for atoms in frames for key in atoms.calc.provenance.rivals}):
        found = meaning(rivals[0])
        option = flag(f"{found.quantity if found else 'energy'}_key")
        yield (
            f"Not taken, since they may be another level of theory: {', '.join(rivals[:12])}. "
            f"To take them instead, pass {option} {rivals[0]}."
        )
    levels = {str(atoms.info[key]) for atoms in frames for key in ("functional", "run_type") if key in atoms.info}
    if len(levels) > 1:
        yield f"The frames state different levels of theory: {', '.join(sorted(levels)[:12])}."


def _doubtful(frames: Sequence[Atoms], forced: Sequence[Atoms]) -> Iterator[str]:
    if forced and not any(atoms.calc.results["forces"].any() for atoms in forced):
        yield "Every force is exactly zero. If these are placeholders, pass --forces-key none."
    places = Counter((atoms.info[FILE], atoms.info.get(FRAME)) for atoms in frames if FILE in atoms.info)
    if twice := [file for (file, _), count in places.items() if count > 1]:
        yield f"{twice[0]} was given more than once, so its frames are repeated."
