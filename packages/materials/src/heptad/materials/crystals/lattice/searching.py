"""Choosing, among a cluster's candidate operations, those that generate its space group."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from heptad.shared import ComputationError

from ..packing.packed import Packed
from .folding import Folding, fold
from .groups import generate, made_exact
from .operations import Operation, Room, find_operations

# Tolerances are tried from the tightest, so that an exact cluster is not given a symmetry that it only nearly has.
LADDER = (1 / 27, 1 / 9, 1 / 3, 0.6, 1.0)
# A crystal must explain this share of the molecules, predict this many, and have at most this share of voids.
LEAST_SHARE, LEAST_REPEATS, MOST_EMPTY = 0.6, 4, 0.15
# The search ends at one that explains this share, with this share of voids or less.
MOST_SHARE, NOTED_EMPTY = 0.85, 0.03
# More symmetry is refused if it raises the residual by this factor.
STRAINED = 1.25
# Bounds on the work at one tolerance: fresh starts, and space groups tried in each.
ATTEMPTS, TRIALS = 6, 12


def best_crystal(packed: Packed, tolerance: float) -> tuple[Folding, list[str]]:
    """Search at rising tolerances, and return the best crystal with what the user should know of it."""
    room, best, layered = Room(packed), None, np.inf
    for share in LADDER:
        limit = share * tolerance
        search = _Search(packed, find_operations(packed, room, limit), limit)
        found = search.run(persist=share == 1 or best is None or bool(fault_of(best)))
        if search.directions >= 2:
            layered = min(layered, limit)
        if found and (best is None or _better(found, best)):
            best = found
        # Near its limit, a search misses operations, so it must fit with room to spare.
        if best and _convincing(best) and best.residual < 0.55 * limit:
            break
    if best is None or fault_of(best):
        reason = fault_of(best) if best else search.reason()
        raise ComputationError(f"{packed.crystal.name}: no lattice fits within {tolerance:g} Å, since {reason}")
    doubt = (
        f"Some molecules repeat to within {layered:.2f} Å, but this cell rests on a far looser likeness. "
        "The cluster may be too small to show the true cell, which may be larger."
    )
    return best, [doubt] if best.residual > 3 * layered else []


def _convincing(found: Folding) -> bool:
    complete = not found.lost and not fault_of(found) and found.empty < NOTED_EMPTY
    return complete and len(found.explained) >= MOST_SHARE * len(found.packed.skeletons)


def _strained(found: Folding, rival: Folding) -> bool:
    """Return whether a crystal errs by more than the noise that a good rival shows: it forces a near symmetry."""
    return found.residual > STRAINED * rival.residual + 0.02 and rival.repeats > len(rival.sites) and _convincing(rival)


def _better(found: Folding, best: Folding) -> bool:
    ours, theirs = ((not fault_of(one), -len(one.lost), one.repeats) for one in (found, best))
    return ours > theirs and not _strained(found, best)


def fault_of(found: Folding) -> str:
    """Return why a crystal is no answer, or nothing."""
    count = len(found.packed.skeletons)
    if len(found.explained) < LEAST_SHARE * count:
        return f"the best one explains only {len(found.explained)} of the {count} molecules"
    if found.evidence < LEAST_REPEATS or 3 * found.repeats < len(found.explained):
        return f"in the best one only {found.repeats} molecules repeat another, which chance could do"
    if found.empty > MOST_EMPTY:
        return f"the best one leaves {found.empty:.0%} of its cell empty; a larger cluster may fill it"
    return ""


class _Search:
    """Adds operations to a group, the best supported first, while its crystal explains no less."""

    def __init__(self, packed: Packed, operations: list[Operation], tolerance: float) -> None:
        self.packed, self.operations, self.tolerance = packed, operations, tolerance
        self.rotations = np.array([one.rotation for one in operations])
        self.shifts = np.array([one.shift for one in operations])
        self.directions, self.count = 0, len(packed.skeletons)
        self.tried: dict[tuple[int, ...], Folding | None] = {}

    def reason(self) -> str:
        if self.directions == 3:
            return "every lattice that its molecules suggest lays some of them on others"
        if self.directions:
            along = "along one direction" if self.directions == 1 else "in one plane"
            return f"its molecules repeat only {along}; a larger cluster may show more"
        return "its molecules do not repeat"

    def run(self, *, persist: bool) -> Folding | None:
        if not self.operations:
            return None
        best, generators = self.attempt(set())
        # Where few molecules agree, the tolerance is too tight for the noise, and further attempts are wasted.
        if not persist or self.operations[0].support < self.count / 5:
            return best
        # A local symmetry can pass for the crystal's and lead astray. So try again without each doubtful one.
        doubts = [{index for index, one in enumerate(self.operations) if one.conflicts}]
        for place, one in reversed(list(enumerate(self.operations[index] for index in generators))):
            if one.conflicts or one.support < self.count / 2:
                doubts.append(self.brought(generators, place))
        for banned in [one for one in doubts if one][:ATTEMPTS]:
            if best and _convincing(best):
                break
            found, _ = self.attempt(banned)
            if found and (not best or self.merit(found) > self.merit(best)):
                best = found
        return best

    def merit(self, found: Folding) -> tuple[bool, float]:
        return not fault_of(found), found.repeats - 20 * found.empty

    def brought(self, generators: list[int], place: int) -> set[int]:
        """Return the operations that came into the group with one generator."""
        before, after = (self.held(generators[:end]) for end in (place, place + 1))
        return after - before

    def held(self, generators: list[int]) -> set[int]:
        group = generate([self.operations[index] for index in generators]) if generators else None
        return set(np.flatnonzero(group.holds(self.rotations, self.shifts)).tolist()) if group else set()

    def informative(self, operation: Operation, held: list[bool]) -> bool:
        """Return whether an operation is well supported, or relates molecules that those `held` do not.

        One that is neither may be a single row's own symmetry, which would stack a lone layer into a crystal.
        """
        if operation.support >= self.count / 3:
            return True
        known = np.array([one.partners for one, kept in zip(self.operations, held, strict=True) if kept], np.int64)
        known = known.reshape(-1, self.count)
        ends = np.nonzero(known >= 0)[1], known[known >= 0]
        _, orbits = connected_components(coo_array((np.ones(len(ends[0])), ends), (self.count,) * 2), directed=False)
        return bool((orbits != orbits[operation.partners])[operation.partners >= 0].any())

    def attempt(self, banned: set[int]) -> tuple[Folding | None, list[int]]:
        best: Folding | None = None
        directions = 0
        generators, held, trials = list[int](), [False] * len(self.operations), 0.0
        for index, operation in enumerate(self.operations):
            # Only a stray can be in the way of a true operation, once where it is and once where it goes.
            if held[index] or index in banned or (best and operation.conflicts > 2 * (self.count - best.repeats)):
                continue
            if trials >= TRIALS:
                break
            key = (*generators, index)
            group = generate([self.operations[one] for one in key])
            if group is None or (len(group.basis) > directions and not self.informative(operation, held)):
                trials += 1 if best else 0.25
                continue
            self.directions = max(self.directions, len(group.basis))
            if len(group.basis) == 3:
                if key not in self.tried:
                    exact = made_exact(group)
                    self.tried[key] = fold(self.packed, exact, self.tolerance) if exact else None
                found = self.tried[key]
                if not found or found.repeats < (best.repeats if best else 2) or (best and _strained(found, best)):
                    trials += 1
                    continue
                best = found
            generators.append(index)
            held, directions = group.holds(self.rotations, self.shifts), len(group.basis)
        return best, generators
