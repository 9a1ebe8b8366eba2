"""The periodic crystal that a finite cluster was cut from."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
from rdkit import Chem

from heptad.shared import ComputationError, InputError

from ..crystal import Crystal, Molecule, graph_of
from ..packing.packed import Packed
from ..shells import Floats
from .folding import Folding, fold
from .groups import generate, made_exact
from .operations import Operation, Room, find_operations
from .symmetry import standardised

# Tolerances are tried from the tightest, so that an exact cluster is not given a symmetry that it only nearly has.
LADDER = (1 / 27, 1 / 9, 1 / 3, 1.0)
# The search looks at this many inner molecules. The rest take part in the refinement.
CORE = 150
MOST_MOLECULES = 100_000
# A crystal must explain this share of the molecules, predict this many, and have at most this share of voids.
LEAST_SHARE, LEAST_REPEATS, MOST_EMPTY = 0.6, 4, 0.15
NOTED_EMPTY = 0.03
# Bounds on the work at one tolerance: fresh starts, and space groups tried in each.
ATTEMPTS, TRIALS = 6, 12


@dataclass(frozen=True)
class LatticeFit:
    """A periodic `crystal` of averaged molecules, in the standard cell of its space group and the cluster's axes.

    It explains `explained` of the cluster's `molecules`, all but the `strays`, with a root-mean-square `residual` in Å
    for each atom. The cell's corner is at `origin` in the cluster. `empty` is the share of the cell that is void.
    """

    crystal: Crystal
    space_group: str
    number: int
    residual: float
    explained: int
    molecules: int
    strays: tuple[int, ...]
    empty: float
    origin: Floats = field(repr=False, compare=False)


def fit_lattice(cluster: Crystal, *, tolerance: float = 1.0) -> LatticeFit:
    """Find the lattice and the space group of a cluster, or raise ComputationError with the reason why none fits.

    `tolerance` is the largest RMSD in Å between a molecule and its place in the crystal. The symmetry operations
    between molecules give the translations and the molecules that the cluster is too small to show.
    """
    count = len(cluster.molecules)
    if cluster.cell is not None:
        raise InputError(f"{cluster.name}: has a cell already; a lattice is fitted to a cluster without one")
    if not 0 < tolerance <= 2:
        raise InputError(f"the tolerance must be above 0 and at most 2 Å, not {tolerance}")
    if count > MOST_MOLECULES:
        raise InputError(f"{cluster.name}: has more than the limit of {MOST_MOLECULES:,} molecules")
    middle = np.median(Packed(cluster).layout.centres, axis=0)
    if count <= LEAST_REPEATS:
        raise ComputationError(f"{cluster.name}: no lattice fits, since {count} molecules are too few to show one")
    inner = whole = Packed(_moved(cluster, -middle, list(range(count))))
    chosen = sorted(whole.inner_first(range(count))[:CORE])
    if count > CORE:
        inner = Packed(_moved(cluster, -middle, chosen))
    room, best, used, layered = Room(inner), None, tolerance, np.inf
    for limit in tolerance * np.array(LADDER):
        search = _Search(inner, find_operations(inner, room, limit), limit)
        found = search.run()
        if search.directions >= 2:
            layered = min(layered, limit)
        # Near its limit, a search misses operations; a looser one that does as well is then the better.
        if found and (not best or _rank(found, limit) > _rank(best, used)):
            best, used = found, limit
        if best and _rank(best, used) == (True, len(chosen), True):
            break
    if best and not _fault(best) and count > CORE:
        sites = [replace(site, source=chosen[site.source]) for site in best.sites]
        best = fold(whole, best.group, tolerance, sites)
    if best is None or _fault(best):
        reason = _fault(best) if best else search.reason()
        raise ComputationError(f"{cluster.name}: no lattice fits within {tolerance:g} Å, since {reason}")
    notes = []
    if best.residual > 3 * layered:
        notes.append(
            f"Some molecules repeat to within {layered:.2f} Å, but this cell rests on a far looser likeness. "
            "The cluster may be too small to show the true cell, which may be larger."
        )
    return _result(best, middle, notes)


def _moved(cluster: Crystal, shift: Floats, members: list[int]) -> Crystal:
    chosen = (cluster.molecules[member] for member in members)
    return Crystal(cluster.name, None, tuple(Molecule(one.smiles, one.positions + shift) for one in chosen))


def _rank(found: Folding, limit: float) -> tuple[bool, int, bool]:
    return not _fault(found), len(found.explained), bool(found.residual < 0.55 * limit)


def _fault(found: Folding) -> str:
    count = len(found.packed.skeletons)
    if len(found.explained) < LEAST_SHARE * count:
        return f"the best one explains only {len(found.explained)} of the {count} molecules"
    if found.repeats < LEAST_REPEATS:
        return f"in the best one only {found.repeats} molecules repeat another"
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

    def run(self) -> Folding | None:
        if not self.operations:
            return None
        best, generators = self.attempt(set())
        # A local symmetry can pass for the crystal's and lead astray. So try again without each doubtful one.
        doubts = [{index for index, one in enumerate(self.operations) if one.conflicts}]
        doubts += [self.brought(generators, place) for place in reversed(range(len(generators)))]
        for banned in [one for one in doubts if one][:ATTEMPTS]:
            if best and not _fault(best) and len(best.explained) == self.count and best.empty < NOTED_EMPTY:
                break
            found, _ = self.attempt(banned)
            if found and (not best or self.merit(found) > self.merit(best)):
                best = found
        return best

    def merit(self, found: Folding) -> tuple[bool, float]:
        return not _fault(found), found.repeats - 20 * found.empty

    def brought(self, generators: list[int], place: int) -> set[int]:
        """Return the operations that came into the group with one generator."""
        before, after = (self.held(generators[:end]) for end in (place, place + 1))
        return after - before

    def held(self, generators: list[int]) -> set[int]:
        group = generate([self.operations[index] for index in generators]) if generators else None
        return set(np.flatnonzero(group.holds(self.rotations, self.shifts)).tolist()) if group else set()

    def attempt(self, banned: set[int]) -> tuple[Folding | None, list[int]]:
        best: Folding | None = None
        generators, held, trials = list[int](), [False] * len(self.operations), 0
        for index, operation in enumerate(self.operations):
            # Only a stray can be in the way of a true operation, once where it is and once where it goes.
            if held[index] or index in banned or (best and operation.conflicts > 2 * (self.count - best.repeats)):
                continue
            if trials >= TRIALS:
                break
            key = (*generators, index)
            group = generate([self.operations[one] for one in key])
            if group is None:
                trials += 1 if best else 0.25
                continue
            self.directions = max(self.directions, len(group.basis))
            if len(group.basis) == 3:
                if key not in self.tried:
                    exact = made_exact(group)
                    self.tried[key] = exact and fold(self.packed, exact, self.tolerance)
                found = self.tried[key]
                if not found or found.repeats < (best.repeats if best else LEAST_REPEATS / 2):
                    trials += 1
                    continue
                best = found
            generators.append(index)
            held = group.holds(self.rotations, self.shifts)
        return best, generators


def _result(found: Folding, middle: Floats, notes: list[str]) -> LatticeFit:
    cluster, molecules = found.packed.crystal, []
    for (site, operation), points in zip(found.contents, found.positions(), strict=True):
        source = found.sites[site].source
        smiles = cluster.molecules[source].smiles
        if np.linalg.det(found.group.matrices[operation]) < 0:
            smiles = _mirrored(smiles)
        molecules.append(Molecule(smiles, points[np.argsort(found.packed.skeletons[source].order)]))
    count = len(cluster.molecules)
    strays = tuple(sorted(set(range(count)) - found.explained))
    if found.empty > NOTED_EMPTY:
        notes.append(f"{found.empty:.0%} of the fitted cell is void: it may lack molecules that the cluster lacks.")
    if lost := set(found.packed.species) - {found.packed.skeletons[site.source].key for site in found.sites}:
        names = ", ".join(sorted(cluster.molecules[found.packed.species[key][0]].smiles for key in lost))
        notes.append(f"The fitted cell has no place for {names}.")
    crystal = Crystal(cluster.name, found.group.cell, tuple(molecules), tuple(notes))
    standard = standardised(crystal, float(np.clip(found.residual, 0.01, 0.3)))
    origin, group = middle + found.group.origin + standard.origin, standard.group
    explained = len(found.explained)
    return LatticeFit(
        standard.crystal,
        group.short_name(),
        group.number,
        found.residual,
        explained,
        count,
        strays,
        found.empty,
        origin,
    )


def _mirrored(smiles: str) -> str:
    """Return the other hand's SMILES string, with its atoms in the same order."""
    other = re.sub(r"@@?(?!TH|AL|SP|TB|OH)", lambda found: "@@"[len(found[0]) - 1 :], smiles)
    same = Chem.MolToSmiles(graph_of(other).mol) == Chem.MolToSmiles(graph_of(smiles).mol)
    return smiles if same else other
