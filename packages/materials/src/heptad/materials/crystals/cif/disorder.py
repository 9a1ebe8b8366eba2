"""Choosing the major part of disorder.

Partial atoms that are bonded within one group and one symmetry image form a fragment. Fragments that cannot both be
present are rivals. They are taken in order of occupancy, each unless a rival was taken before. Rivalry is decided in
space, since files give groups and assemblies loosely or not at all.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from heptad.shared import InputError

from .contents import CONTACT, FULL, Contents, components
from .elements import CLASH_SHARE, METAL, MOST_NEIGHBOURS, Flags, Floats, Integers, are_bonded, radii_sum
from .sites import some

# Occupancies are rounded, so a half may be this much more or less.
ROUNDING = 0.025


@dataclass(eq=False)
class _Fragment:
    """`host` numbers the molecule that it lies in, with all alternatives present. `sites` names its orbit."""

    atoms: list[int]
    sites: tuple[int, ...]
    elements: list[int]
    occupancy: float
    assembly: str
    group: str
    operator: int
    host: int
    rivals: "set[_Fragment]" = field(default_factory=set)

    @property
    def rank(self) -> tuple[float, int, str, int, tuple[int, ...]]:
        """Ties go to the first group, then to the first operator, so that neighbours choose alike."""
        return -round(self.occupancy, 3), len(self.group.lstrip("-")), self.group.lstrip("-"), self.operator, self.sites


def major_part(contents: Contents, notes: list[str]) -> tuple[Flags, Flags]:
    """Return which atoms are the heavy atoms to keep, and which are disordered."""
    numbers, groups = contents.numbers, contents.groups
    heavy = numbers > 1
    among = heavy[contents.pairs].all(axis=1)
    pairs, distances = contents.pairs[among], contents.distances[among]
    reach = radii_sum(numbers, pairs)
    clash = distances < np.where(METAL[numbers[pairs]].any(axis=1), 1.2, CLASH_SHARE * reach)
    bonded = are_bonded(numbers, pairs, distances) | clash
    occupancies = _occupancies(contents, pairs[clash], distances[clash], notes)
    partial = heavy & (occupancies < FULL)
    if not partial.any():
        return heavy, partial

    hosts = components(len(numbers), pairs[bonded])
    neighbours: dict[int, set[int]] = defaultdict(set)
    ends = numbers[pairs]
    # Bonds to metals, within boron cages and between fluorines say nothing of valence.
    cage = (ends.min(axis=1) == 5) & (ends.max(axis=1) <= 6)
    for i, j in pairs[bonded & ~METAL[ends].any(axis=1) & ~cage & ~(ends == 9).all(axis=1)].tolist():
        neighbours[i].add(j)
        neighbours[j].add(i)
    # Two places of one substituent look like a three-membered ring, and two of one water like a peroxide.
    both = partial[pairs].all(axis=1)
    doubled = clash | (both & bonded & ((ends == ends[:, ::-1]) & np.isin(ends, (8, 9, 17))).all(axis=1))
    marked = (groups[pairs] > 0).all(axis=1) & (contents.operator[pairs[:, 0]] == contents.operator[pairs[:, 1]])
    doubled &= clash | ~marked
    for index in np.flatnonzero(both & bonded & (groups[pairs] == 0).all(axis=1)):
        doubled[index] |= not partial[list(neighbours[pairs[index, 0]] & neighbours[pairs[index, 1]])].all()
    fragments = _fragments(contents, occupancies, partial, pairs[bonded], doubled[bonded], hosts)
    for index in np.flatnonzero(both & (bonded | (distances < CONTACT))):
        i, j = pairs[index].tolist()
        a, b = fragments[i], fragments[j]
        if a is b or (a.occupancy + b.occupancy > 1 + 2 * ROUNDING and not clash[index]):
            continue
        if not bonded[index]:
            exclusive = a.host != b.host
        elif groups[i] and groups[j] and (a.group != b.group or (a.group[0] == "-" and a.operator != b.operator)):
            exclusive = True
        else:
            exclusive = doubled[index] or bool(neighbours[i] & neighbours[j])
        if exclusive:
            a.rivals.add(b)
            b.rivals.add(a)

    keep = heavy & ~partial
    blocked = {int(atom) for pair in pairs[clash] if keep[pair].any() for atom in pair}
    ranked = sorted(dict.fromkeys(fragments.values()), key=lambda fragment: fragment.rank)
    fullest = np.zeros(hosts.max() + 1)
    np.maximum.at(fullest, hosts, occupancies * heavy)
    for fragment in _chosen(ranked, blocked, fullest):
        keep[fragment.atoms] = True
        touched = set(fragment.atoms).union(*(neighbours[atom] for atom in fragment.atoms))
        crowded = (
            keep[atom] and keep[list(neighbours[atom])].sum() > MOST_NEIGHBOURS[numbers[atom]] for atom in touched
        )
        if any(crowded):
            keep[fragment.atoms] = False
    if not keep.any():
        raise InputError("all its atoms have low occupancies, so it has no major part")
    left_out = np.count_nonzero(heavy & ~keep)
    if left_out:
        notes.append(
            f"Disorder was reduced to its major part: {left_out} of the cell's {partial.sum()} partly occupied "
            "heavy atoms were left out."
        )
    alone = [f for f in ranked if keep[f.atoms[0]] and not f.rivals and fullest[f.host] < FULL]
    if alone:
        labels = dict.fromkeys(contents.label(fragment.atoms[0]) for fragment in alone)
        notes.append(f"Partly occupied molecules are counted as whole: those of {some(labels)}.")
    return keep, partial


def _occupancies(contents: Contents, clashes: Integers, distances: Floats, notes: list[str]) -> Floats:
    """Return the occupancies, with a half for full atoms that can only be alternatives."""
    occupancies, heavy = contents.occupancies, contents.numbers > 1
    if (occupancies >= FULL).all():
        occupancies[contents.groups > 0] = 0.5
    both = (occupancies[clashes] >= FULL).all(axis=1)
    if both.any():
        atoms, closest = np.unique(clashes[both]), distances[both].argmin()
        first, second = map(contents.label, clashes[both][closest])
        fault = f"{first} and {second} are {distances[both][closest]:.2f} Å apart, and both are fully occupied"
        if len(atoms) > heavy.sum() / 3:
            raise InputError(f"{fault}; {len(atoms)} atoms overlap so, and the symmetry or the cell may be wrong")
        notes.append(f"{fault}. Atoms that overlap so were taken as alternatives.")
        occupancies[atoms] = 0.5
    return occupancies


def _fragments(
    contents: Contents, occupancies: Floats, partial: Flags, bonds: Integers, clash: Flags, hosts: Integers
) -> dict[int, _Fragment]:
    """Return the fragment of each partial atom. `clash` marks the bonds whose ends cannot both be present."""
    sites, groups = contents.sites, contents.groups
    # Without groups, alternatives are told by their occupancies and by labels such as C1A, C1B and C1'.
    endings = np.array([re.sub(r"^.*\d\)?|^[A-Za-z]+", "", label) for label in sites.labels])[contents.site]
    i, j = bonds.T
    alike = (groups[i] > 0) | ((np.abs(occupancies[i] - occupancies[j]) < ROUNDING) & (endings[i] == endings[j]))
    linked = partial[i] & partial[j] & (groups[i] == groups[j]) & (contents.operator[i] == contents.operator[j]) & alike
    pieces = components(len(partial), bonds[linked & ~clash])
    tangled = pieces[i[clash & (pieces[i] == pieces[j])]]
    pieces = components(len(partial), bonds[linked & ~clash & ~np.isin(pieces[i], tangled)])
    members = defaultdict(list)
    for atom in np.flatnonzero(partial).tolist():
        members[pieces[atom]].append(atom)
    fragments: dict[int, _Fragment] = {}
    for atoms in members.values():
        listed = sorted(contents.site[atoms].tolist())
        fragment = _Fragment(
            atoms,
            tuple(listed),
            sorted(sites.numbers[listed].tolist()),
            float(np.median(occupancies[atoms])),
            sites.assemblies[listed[0]],
            sites.groups[listed[0]],
            int(contents.operator[atoms[0]]),
            int(hosts[atoms[0]]),
        )
        fragments |= dict.fromkeys(atoms, fragment)
    return fragments


def _chosen(ranked: list[_Fragment], blocked: set[int], fullest: Floats) -> list[_Fragment]:
    """Return the fragments to keep. `fullest` is the highest occupancy in each host."""
    images = Counter((fragment.host, fragment.sites) for fragment in ranked)
    lonely = list({f.sites: f for f in ranked if f.group and not f.rivals}.values())
    # Alternatives that are far apart, as for a flipped substituent, are known only by their assembly and occupancy.
    beaten = {
        b.sites
        for index, a in enumerate(lonely)
        for b in lonely[index + 1 :]
        if (a.assembly, a.elements) == (b.assembly, b.elements)
        and a.group != b.group
        and abs(a.occupancy + b.occupancy - 1) < ROUNDING
    }
    chosen: dict[_Fragment, None] = {}
    used: Counter[tuple[int, tuple[int, ...]]] = Counter()
    for fragment in ranked:
        if (
            fragment.sites in beaten
            or blocked.intersection(fragment.atoms)
            or any(r in chosen for r in fragment.rivals)
        ):
            continue
        key = fragment.host, fragment.sites
        share = fragment.occupancy + sum(rival.occupancy for rival in fragment.rivals)
        # A substituent that is spread over the images of one molecule, as in toluene on an inversion centre, is
        # there as often as its occupancy says.
        replaced = any(r.elements == fragment.elements and r.sites != fragment.sites for r in fragment.rivals)
        if fragment.occupancy < 0.5 + ROUNDING and not replaced:
            expected = images[key] * fragment.occupancy
            if used[key] >= max(1, round(expected / fullest[fragment.host])):
                continue
            share = max(share, expected)
        if share > 0.5 - ROUNDING:
            chosen[fragment] = None
            used[key] += 1
    return list(chosen)
