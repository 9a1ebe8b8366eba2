"""Joining the atoms of a cell into whole molecules, and finding which of them are copies by symmetry."""

from collections import defaultdict

import numpy as np
from scipy.spatial import KDTree

from heptad.shared import InputError

from .contents import Contents, count_hydrogens
from .disorder import major_part
from .elements import METAL, SYMBOLS, Flags, Floats, Integers, are_bonded
from .sites import some
from .skeletons import Skeleton, check_skeleton, real_bonds, shares_proton
from .symmetry import Symmetry

_EXTENTS = {1: "chains", 2: "sheets", 3: "a network"}


def assemble(contents: Contents, cell: Floats, symmetry: Symmetry, notes: list[str]) -> list[Skeleton]:
    """Return the molecules that symmetry does not relate, each with all its copies in the cell."""
    numbers = contents.numbers
    keep, partial = major_part(contents, notes)
    hydrogens, stray = count_hydrogens(contents)
    if stray.any():
        labels = dict.fromkeys(map(contents.label, np.flatnonzero(stray).tolist()))
        notes.append(f"Hydrogens that are bound to nothing were left out: {some(labels)}.")
    near = are_bonded(numbers, contents.pairs, contents.distances)
    unsure = partial.copy()
    unsure[contents.pairs[near & partial[contents.pairs].any(axis=1)]] = True
    chosen = np.flatnonzero(near & keep[contents.pairs].all(axis=1))
    chosen = chosen[real_bonds(numbers, contents.pairs[chosen], contents.distances[chosen])]
    bonds, shifts = contents.pairs[chosen], contents.shifts[chosen]
    members, owner, moves = _pieces(keep, bonds, shifts)
    # Around a ring of a finite molecule, the lattice translations add up to nothing.
    gaps = moves[bonds[:, 0]] + shifts - moves[bonds[:, 1]]
    bonds_of = np.split(
        np.argsort(owner[bonds[:, 0]]), np.bincount(owner[bonds[:, 0]], minlength=len(members)).cumsum()
    )

    kept = np.flatnonzero(keep)
    tree = KDTree(contents.fractional[kept], boxsize=1.0)
    determinants = np.rint(np.linalg.det(symmetry.rotations)).astype(np.int64)
    done, local = np.zeros(len(members), bool), np.zeros(len(numbers), np.int64)
    skeletons, unresolved = [], dict[str, None]()
    for piece, atoms in enumerate(members):
        if done[piece]:
            continue
        done[piece] = True
        images = symmetry.images(contents.fractional[atoms] + moves[atoms])
        operators = [0]
        if len(images) > 1 and not shares_proton(hydrogens[atoms]):
            misses, nearest = tree.query(images % 1.0)
            for operator, landed in enumerate(kept[nearest]):
                other = owner[landed[0]]
                if done[other] or misses[operator].max() > 1e-4 or len(members[other]) != len(atoms):
                    continue
                if (numbers[landed] == numbers[atoms]).all():
                    done[other] = True
                    operators.append(operator)
        copies = images[operators]
        copies -= np.floor(copies.mean(axis=1, keepdims=True) + 1e-6)
        local[atoms] = np.arange(len(atoms))
        skeleton = Skeleton(
            [contents.sites.labels[site] for site in contents.site[atoms]],
            numbers[atoms],
            local[bonds[bonds_of[piece]]],
            copies @ cell,
            hydrogens[atoms],
            unsure[atoms],
            determinants[operators],
        )
        try:
            _check_finite(skeleton, gaps[bonds_of[piece]])
            check_skeleton(skeleton)
        except InputError:
            # Solvent that is smeared along a channel or heaped in a void does not spoil the rest.
            if not partial[atoms].all() or partial[keep].all():
                raise
            unresolved[skeleton.labels[0]] = None
        else:
            skeletons.append(skeleton)
    if unresolved:
        notes.append(f"Disordered atoms that make no molecule were left out: those around {some(unresolved)}.")
    _check_not_mineral(skeletons)
    return sorted(skeletons, key=lambda skeleton: -len(skeleton.numbers))


def _pieces(keep: Flags, bonds: Integers, shifts: Integers) -> tuple[list[Integers], Integers, Integers]:
    """Return the atoms of each molecule, each atom's molecule, and the translation that joins it to the rest."""
    links = defaultdict(list)
    for (i, j), (a, b, c) in zip(bonds.tolist(), shifts.tolist(), strict=True):
        links[i].append((j, a, b, c))
        links[j].append((i, -a, -b, -c))
    owner, moves = [-1] * len(keep), [(0, 0, 0)] * len(keep)
    members: list[Integers] = []
    for start in np.flatnonzero(keep).tolist():
        if owner[start] >= 0:
            continue
        owner[start], atoms = len(members), [start]
        for atom in atoms:
            x, y, z = moves[atom]
            for other, a, b, c in links[atom]:
                if owner[other] < 0:
                    owner[other], moves[other] = len(members), (x + a, y + b, z + c)
                    atoms.append(other)
        members.append(np.sort(atoms))
    return members, np.array(owner), np.array(moves)


def _check_finite(skeleton: Skeleton, gaps: Integers) -> None:
    if gaps.any():
        elements = ", ".join(SYMBOLS[number] for number in np.unique(skeleton.numbers))
        extent = _EXTENTS[int(np.linalg.matrix_rank(gaps.astype(float)))]
        hint = ", unless its disorder only makes it seem so" if skeleton.unsure.any() else ""
        raise InputError(
            f"is not a molecular crystal: its atoms of {elements} are bonded into {extent} without end{hint}"
        )


def _check_not_mineral(skeletons: list[Skeleton]) -> None:
    """Refuse bare metal ions among ions that are not organic, as in rock salt or calcite."""
    if not any(len(skeleton.numbers) == 1 and METAL[skeleton.numbers[0]] for skeleton in skeletons):
        return
    for skeleton in skeletons:
        carbon = skeleton.numbers == 6
        if carbon.sum() > 1 or skeleton.hydrogens[carbon].any():
            return
    raise InputError("is not a molecular crystal: it is a metal or an inorganic salt")
