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
from .searching import LEAST_REPEATS, NOTED_EMPTY, best_crystal, fault_of
from .symmetry import standardised

# The search looks at this many inner molecules. The rest take part in the refinement.
CORE = 100
MOST_MOLECULES = 100_000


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
    best, notes = best_crystal(inner, tolerance)
    if len(best.explained) < count:
        sites = [replace(site, source=chosen[site.source]) for site in best.sites]
        refitted = fold(whole, best.group, tolerance, sites)
        if refitted and not fault_of(refitted) and (count > CORE or refitted.explained > best.explained):
            best = refitted
        elif count > CORE:
            raise ComputationError(
                f"{cluster.name}: no lattice fits within {tolerance:g} Å, since that of its inner {CORE} molecules "
                "does not hold for the rest"
            )
    return _result(best, middle, notes)


def _moved(cluster: Crystal, shift: Floats, members: list[int]) -> Crystal:
    chosen = (cluster.molecules[member] for member in members)
    return Crystal(cluster.name, None, tuple(Molecule(one.smiles, one.positions + shift) for one in chosen))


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
    if found.lost:
        names = ", ".join(cluster.molecules[member].smiles for member in found.lost)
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
