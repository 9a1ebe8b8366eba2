"""Folding a cluster into the asymmetric unit of a space group, and refining both by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ..packing.contacts import close_pairs, padded, radii
from ..packing.kernels import relabel
from ..packing.packed import Packed
from ..shells import Floats, Integers
from .groups import SpaceGroup, symmetric_cell
from .operations import CLASH

# No molecular crystal has less room for a heavy atom, in Å³.
DENSEST = 9.0
# A point this far outside every heavy atom's van der Waals sphere, in Å, is in a void and not among hydrogens.
VOID = 1.4


@dataclass(frozen=True, eq=False)
class Copy:
    """The cluster's `molecule` is a site under `operation` and whole `steps`. Its atom i is the site's `order[i]`."""

    molecule: int
    operation: int
    steps: Floats
    order: Integers


@dataclass(frozen=True, eq=False)
class Site:
    """An independent molecule at the fractional `places`, labelled like the cluster's molecule `source`."""

    source: int
    places: Floats
    copies: tuple[Copy, ...] = ()

    @cached_property
    def members(self) -> set[int]:
        return {copy.molecule for copy in self.copies}


@dataclass(frozen=True, eq=False)
class Folding:
    """A crystal that explains some of a cluster. `contents` lists each molecule of its cell as (site, operation)."""

    packed: Packed
    group: SpaceGroup
    sites: list[Site]
    contents: list[tuple[int, int]]
    residual: float

    @cached_property
    def explained(self) -> set[int]:
        return {member for site in self.sites for member in site.members}

    @property
    def repeats(self) -> int:
        """How many molecules the crystal predicts, beyond those that it needs to be defined."""
        return len(self.explained) - len(self.sites)

    @property
    def evidence(self) -> float:
        """The repeats, where a molecule of under four atoms counts for less: it can fall into place by chance."""
        return sum((len(site.members) - 1) * min(len(site.places), 4) / 4 for site in self.sites)

    @property
    def lost(self) -> list[int]:
        """One molecule of each species that has no site."""
        return [members[0] for members in self.packed.species.values() if self.explained.isdisjoint(members)]

    def positions(self) -> list[Floats]:
        """Return the cell's molecules in Å from its origin."""
        return [_image(self.group, self.sites[site], operation) for site, operation in self.contents]

    @cached_property
    def empty(self) -> float:
        """The share of the cell that is void."""
        crystal, cell = self.packed.crystal, self.group.cell
        sources = [self.sites[site].source for site, _ in self.contents]
        numbers = [crystal.molecules[source].numbers[self.packed.skeletons[source].order] for source in sources]
        sizes = radii()[np.concatenate(numbers)]
        atoms, points = padded(np.concatenate(self.positions()), cell, reach := sizes.max() + VOID)
        # Roberts's sequence spreads points evenly through a cell of any shape.
        probes = (np.arange(1000)[:, None] / 1.2207440846 ** np.arange(1, 4)) % 1 @ cell
        distances, nearest = cKDTree(points).query(probes, distance_upper_bound=reach)
        return float((distances > np.append(sizes[atoms], 0.0)[nearest] + VOID).mean())


def fold(packed: Packed, group: SpaceGroup, tolerance: float, known: Sequence[Site] = ()) -> Folding | None:
    """Give each molecule a site, refine, and drop the sites that have no room. `known` sites, if given, are all."""
    sites, residual = list(known), 0.0
    for limit in (1.6 * tolerance, tolerance):
        sites = _assigned(packed, group, sites, limit, complete=not known)
        if not sites or 3 * len(sites) > 2 * len(packed.skeletons):
            return None
        group, sites, residual = _refined(packed, group, sites)
    kept, contents = _with_room(packed, group, sites, tolerance)
    return Folding(packed, group, kept, contents, residual) if kept else None


def _image(group: SpaceGroup, site: Site, operation: int) -> Floats:
    return np.asarray((site.places @ group.matrices[operation] + group.offsets[operation]) @ group.cell, np.float64)


def _assigned(packed: Packed, group: SpaceGroup, known: list[Site], limit: float, *, complete: bool) -> list[Site]:
    """Find the copies of the known sites. To be `complete`, make sites of the molecules that are left."""
    layout, inverse = packed.layout, np.linalg.inv(group.cell)
    centres, rotations = (layout.centres - group.origin) @ inverse, group.turns.transpose(0, 2, 1).copy()
    free, sites = np.ones(len(centres), bool), []

    def claim(site: Site) -> None:
        skeleton, middle = packed.skeletons[site.source], site.places.mean(axis=0)
        members = np.array(packed.species[skeleton.key])
        members, points = members[free[members]], (site.places - middle) @ group.cell
        apart = centres[members, None] - (middle @ group.matrices + group.offsets)
        steps = apart.round()
        squares, copies = np.square((apart - steps) @ group.cell).sum(axis=2), []
        for row, operation in np.argwhere(squares < limit**2).tolist():
            order, member = np.empty(len(points), np.int64), int(members[row])
            misfit = relabel(packed.points(member), points, rotations[operation], skeleton.table, order)
            if squares[row, operation] + misfit < limit**2:
                copies.append(Copy(member, operation, steps[row, operation], order))
                free[member] = False
        if copies:
            sites.append(Site(site.source, site.places, tuple(copies)))

    for site in known:
        claim(site)
    for member in packed.inner_first(range(len(centres))) if complete else ():
        if free[member]:
            claim(Site(member, packed.points(member) @ inverse + centres[member]))
    return sorted(sites, key=lambda site: (-len(site.members), -len(site.places)))


def _refined(packed: Packed, group: SpaceGroup, sites: list[Site]) -> tuple[SpaceGroup, list[Site], float]:
    """Fit cell, origin and sites to the atoms by Gauss-Newton steps. The sites are means, and so drop out."""
    firsts = np.cumsum([0, *(len(site.places) for site in sites)])
    copies = [copy for site in sites for copy in site.copies]
    sizes = [len(copy.order) for copy in copies]
    slots = np.concatenate([first + c.order for site, first in zip(sites, firsts, strict=False) for c in site.copies])
    seen = np.concatenate([packed.points(copy.molecule) + packed.layout.centres[copy.molecule] for copy in copies])
    operations = np.repeat([copy.operation for copy in copies], sizes)
    offsets = group.offsets[operations] + np.repeat([copy.steps for copy in copies], sizes, axis=0)
    order, counts = np.argsort(slots, kind="stable"), np.bincount(slots)

    def means(values: Floats) -> Floats:
        return np.asarray((np.add.reduceat(values[order], np.cumsum(counts) - counts).T / counts).T, np.float64)

    for step in range(3):
        turns = group.turns
        back = turns.transpose(0, 2, 1)[operations]
        folded = ((seen - group.origin - offsets @ group.cell)[:, None] @ back)[:, 0]
        points = means(folded)
        misfits = folded - points[slots]
        if step == 2:
            break
        # Any turn of the crystal is free, and of the strains those that its symmetry allows.
        units = np.eye(9).reshape(9, 3, 3)
        strains = (turns.transpose(0, 2, 1)[:, None] @ (units + units.transpose(0, 2, 1)) @ turns[:, None]).mean(axis=0)
        changes = (units - units.transpose(0, 2, 1) + strains) / 20
        model = seen - group.origin - (back @ misfits[..., None])[..., 0]
        slopes = np.concatenate([(model @ changes).transpose(1, 0, 2) @ back, back], axis=1)
        slopes = (slopes - means(slopes)[slots]).transpose(0, 2, 1).reshape(-1, 12)
        change = np.linalg.solve(slopes.T @ slopes + 1e-6 * np.eye(12), slopes.T @ misfits.ravel())
        cell = symmetric_cell(group.cell @ (np.eye(3) + np.tensordot(change[:9], changes, 1)), group.matrices)
        group = replace(group, cell=cell, origin=group.origin + change[9:])
    places = np.split(points @ np.linalg.inv(group.cell), firsts[1:-1])
    residual = np.sqrt(np.square(misfits).sum() / max(len(slots) - len(counts), 1))
    return group, [replace(site, places=own) for site, own in zip(sites, places, strict=True)], float(residual)


def _with_room(
    packed: Packed, group: SpaceGroup, sites: list[Site], tolerance: float
) -> tuple[list[Site], list[tuple[int, int]]]:
    """Keep each site, the best attested first, unless it runs into its own images or into a site that was kept."""
    room, trial = abs(np.linalg.det(group.cell)) / DENSEST, []
    for site in sites:
        operations = _cosets(packed, group, site, tolerance)
        if (atoms := len(operations) * len(site.places)) <= room:
            trial.append((site, operations))
            room -= atoms
    molecules = [(index, _image(group, site, k)) for index, (site, operations) in enumerate(trial) for k in operations]
    if not molecules:
        return [], []
    owners = np.repeat(np.arange(len(molecules)), [len(points) for _, points in molecules])
    first, second, _ = close_pairs(np.concatenate([points for _, points in molecules]), owners, group.cell, CLASH)
    homes = np.array([index for index, _ in molecules])[owners]
    clashes, kept = set(zip(homes[first].tolist(), homes[second].tolist(), strict=True)), list[int]()
    for index in range(len(trial)):
        if not any((index, other) in clashes for other in (*kept, index)):
            kept.append(index)
    return [trial[index][0] for index in kept], [(at, k) for at, index in enumerate(kept) for k in trial[index][1]]


def _cosets(packed: Packed, group: SpaceGroup, site: Site, tolerance: float) -> list[int]:
    """Return one operation for each distinct image of a site, which are fewer on a special position."""
    middle, table = site.places.mean(axis=0), packed.skeletons[site.source].table
    centres, points = middle @ group.matrices + group.offsets, (site.places - middle) @ group.cell
    apart = centres[:, None] - centres
    near = np.linalg.norm((apart - apart.round()) @ group.cell, axis=2) < tolerance
    turns, order, kept = group.turns, np.empty(len(points), np.int64), list[int]()
    for k, turn in enumerate(turns):
        rivals = (turns[other] @ turn.T for other in kept if near[k, other])
        if not any(
            relabel(points, points, np.ascontiguousarray(rival.T), table, order) < tolerance**2 for rival in rivals
        ):
            kept.append(k)
    return kept
