"""The paper's verdicts on predicted packings, their rates, and groups of equal packings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from heptad.shared import InputError

from ..crystal import Crystal
from .comparing import MOST_CENTRES, Comparison, centres_of, check_comparison, compare_packed
from .contacts import collisions
from .packed import Packed

# In Å: a recovered conformer is closer than the first, and a solved packing than the second.
RECOVERED, SOLVED = 0.5, 2.0
FLAGS = {"Col": "collides", "Pac": "packed", "Rec": "recovered", "Sol": "solved"}


@dataclass(frozen=True)
class Verdict:
    """How a sample compares with the known forms of its compound. `reference` is the index of the closest.

    `rmsd1` is the lowest RMSD between a copy of the largest molecule in the sample and one in any reference. Since that
    falls as a sample grows, `rmsd1_median` is the median over the sample's copies. Both are None if it has none.
    """

    reference: int
    matched: int
    size: int
    rmsd: float | None
    rmsd1: float | None
    rmsd1_median: float | None
    collisions: int

    @property
    def collides(self) -> bool:
        """Col: the sample has a collision."""
        return self.collisions > 0

    @property
    def packed(self) -> bool:
        """Pac: half of the shell or more matches, which is 8 of 15."""
        return 2 * self.matched >= self.size

    @property
    def recovered(self) -> bool:
        """Rec: RMSD₁ is below 0.5 Å, with no collision."""
        return self.rmsd1 is not None and self.rmsd1 < RECOVERED and not self.collides

    @property
    def solved(self) -> bool:
        """Sol: Pac, with an RMSD below 2 Å over the matched molecules, and no collision."""
        return self.packed and self.rmsd is not None and self.rmsd < SOLVED and not self.collides


def judge(
    sample: Crystal, references: Crystal | Sequence[Crystal], *, size: int = 15, tolerance: float = 1.0
) -> Verdict:
    """Look in `sample` for the shell of each known polymorph, by the thorough search of `compare`.

    The paper's COMPACK tolerances, 50% and 75°, are far looser than the default of 1 Å for each molecule.
    """
    known = [Packed(one) for one in ([references] if isinstance(references, Crystal) else references)]
    if not known:
        raise InputError(f"{sample.name}: there is no reference to judge it by")
    own = Packed(sample)
    results = [compare_packed(one, own, size=size, tolerance=tolerance, thorough=True) for one in known]
    closest = max(range(len(known)), key=lambda index: (results[index].matched, -(results[index].rmsd or 0.0)))
    misfits = np.full(len(sample.molecules), np.inf)
    for one in known:
        for key in [key for key in one.main_species() if key in own.species][:1]:
            copies = own.species[key]
            for centre in centres_of(one, key, MOST_CENTRES):
                misfits[copies] = np.minimum(misfits[copies], one.overlays(centre, own, copies)[1].min(axis=1))
    misfits, best = misfits[np.isfinite(misfits)], results[closest]
    lowest, median = (float(misfits.min()), float(np.median(misfits))) if len(misfits) else (None, None)
    return Verdict(closest, best.matched, best.size, best.rmsd, lowest, median, collisions(sample))


def rates(verdicts: Iterable[Sequence[Verdict]]) -> dict[str, float]:
    """Return `Col_S`, `Col_C`, `Pac_S` … `Sol_C`, given the verdicts on each crystal's samples.

    S is the share of all samples with the flag, and C the share of crystals that have such a sample.
    """
    crystals = list(verdicts)
    samples = sum(map(len, crystals))
    if not samples:
        raise InputError("there are no samples to take rates over")
    shares: dict[str, float] = {}
    for name, flag in FLAGS.items():
        hits = [sum(getattr(verdict, flag) for verdict in crystal) for crystal in crystals]
        shares |= {f"{name}_S": sum(hits) / samples, f"{name}_C": sum(map(bool, hits)) / len(crystals)}
    return shares


def distinct(
    samples: Sequence[Crystal], *, size: int = 15, tolerance: float = 1.0, least: int | None = None
) -> list[list[int]]:
    """Group equal packings, and return the indices in each group, in the order of `samples`.

    A sample joins the group whose first member it matches best, if `least` molecules or more match; by default the
    whole shell. So put the better samples first.
    """
    groups = grouped(samples, size=size, tolerance=tolerance, least=least)
    return [[index for index, _ in group] for group in groups]


def grouped(
    samples: Sequence[Crystal],
    *,
    size: int,
    tolerance: float,
    least: int | None,
    thorough: bool = False,
    progress: Callable[[float, str], None] | None = None,
) -> list[list[tuple[int, Comparison | None]]]:
    """Do as `distinct` does, and give with each later member its comparison with the first."""
    check_comparison(size, tolerance)
    if least is not None and not 1 <= least <= size:
        raise InputError(f"the least number of matched molecules must be between 1 and {size}, not {least}")
    groups: list[list[tuple[int, Comparison | None]]] = []
    # Only crystals of the same molecules are compared: a solvate is not its parent, however alike their shells.
    leaders: dict[frozenset[object], list[tuple[Packed, int]]] = {}
    for index, sample in enumerate(samples):
        own = Packed(sample)
        rivals = leaders.setdefault(frozenset(own.species), [])
        equal = []
        for leader, group in rivals:
            # A cluster's own shell lies whole in a crystal or a larger cluster, which need not hold the other way.
            a, b = sorted((leader, own), key=lambda one: len(one.skeletons) if one.layout.cell is None else np.inf)
            result = compare_packed(a, b, size=size, tolerance=tolerance, thorough=thorough)
            if result.matched >= (least or result.size):
                equal.append((-result.matched, result.rmsd, group, result))
        if equal:
            *_, group, result = min(equal)
            groups[group].append((index, result))
        else:
            rivals.append((own, len(groups)))
            groups.append([(index, None)])
        if progress:
            progress((index + 1) / len(samples), f"{len(groups):,} packings")
    return groups
