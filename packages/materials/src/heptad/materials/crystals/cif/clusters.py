"""Molecules without a cell, as in the mmCIF that OXtal writes: a residue for each molecule, and its bonds by name."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from heptad.shared import InputError

from ..crystal import Molecule, graph_of
from .blocks import Block
from .contents import components
from .elements import BOND_SLACK, RADII, Floats, Integers, are_bonded, radii_sum
from .naming import plain_graph
from .perceiving import perceive
from .sites import Sites, atom_column
from .skeletons import Skeleton, check_skeleton, real_bonds, typical

# Bonds that the file does not list are voted on by this many copies.
VOTERS = 15

_ORDERS = {"sing": 1, "doub": 2, "trip": 3}


def read_cluster(block: Block, sites: Sites) -> tuple[Molecule, ...]:
    """Return the molecules in the file's order. Copies of a residue share one chemistry, however distorted they are."""
    count = len(block.items["_atom_site_cartn_x"][1])

    def column(*names: str) -> list[str]:
        values = atom_column(block, count, *names)
        return [values[row] for row in sites.rows]

    keys = zip(
        column("label_comp_id", "auth_comp_id"),
        column("label_asym_id", "auth_asym_id"),
        column("auth_seq_id", "label_seq_id"),
        strict=True,
    )
    first_group = min(filter(None, sites.groups), default="")
    if len(set(sites.groups) - {""}) > 1:
        block.notes.append(f"Of the alternative positions, those marked {first_group[:20]} were read.")
    residues = defaultdict(list)
    for atom, key in enumerate(keys):
        if sites.groups[atom] in ("", first_group):
            residues[key].append(atom)
    names = column("label_atom_id", "auth_atom_id", "label")
    kinds = defaultdict(list)
    for (residue, _, _), atoms in residues.items():
        if len({names[atom] for atom in atoms}) == len(atoms):
            atoms.sort(key=lambda atom: names[atom])
        kinds[residue, tuple(names[atom] for atom in atoms), sites.numbers[atoms].tobytes()].append(atoms)
    charges = None
    if "_atom_site_pdbx_formal_charge" in block:
        atom_column(block, count, "pdbx_formal_charge")
        charges = np.nan_to_num(block.numbers("_atom_site_pdbx_formal_charge"))[sites.rows].clip(-8, 8).astype(np.int64)
    stated_bonds, stated_smiles = _stated_bonds(block), _stated_smiles(block)
    uses = Counter(residue for residue, _, _ in kinds)

    placed: dict[int, Molecule] = {}
    unnamed = []
    for (residue, _, _), members in kinds.items():
        # The atoms go back into the order of the first copy, which is that of its SMILES string if it has one.
        copies = np.array(members)[:, np.argsort(members[0])]
        # Where two kinds of molecule have one name, it is not known whose bonds are listed.
        listed = stated_bonds.get(residue, {}) if uses[residue] == 1 else {}
        smiles = stated_smiles.get(residue)
        heavy = copies[:, sites.numbers[copies[0]] > 1]
        if smiles and not listed and np.array_equal(graph_of(smiles).numbers, sites.numbers[heavy[0]]):
            points, bonds = sites.coordinates[heavy], graph_of(smiles).bonds
            if (typical(_lengths(points, bonds)) < radii_sum(sites.numbers[heavy[0]], bonds) + BOND_SLACK).all():
                placed |= {int(atoms[0]): Molecule(smiles, each) for atoms, each in zip(heavy, points, strict=True)}
                continue
        for skeleton, starts in _skeletons(sites, copies, [names[atom] for atom in copies[0]], listed, charges):
            order = _order_in(smiles, skeleton) if smiles else None
            if smiles and order is not None:
                placed |= {
                    at: Molecule(smiles, each[order]) for at, each in zip(starts, skeleton.positions, strict=True)
                }
                continue
            if smiles:
                block.notes.append(
                    f"The SMILES string given for {residue[:20]} does not fit its atoms, and is ignored."
                )
            check_skeleton(skeleton)
            unnamed.append((skeleton, starts))
    named = perceive([skeleton for skeleton, _ in unnamed], None, block.notes, neutral=False)
    for (_, starts), molecules in zip(unnamed, named, strict=True):
        placed.update(zip(starts, molecules, strict=True))
    return tuple(placed[start] for start in sorted(placed))


def _stated_bonds(block: Block) -> dict[str, dict[tuple[str, str], int]]:
    """Return each residue's bonds by the names of their atoms, with the order or 0."""
    columns = [block.column(f"_chem_comp_bond_{name}") for name in ("comp_id", "atom_id_1", "atom_id_2")]
    orders = block.column("_chem_comp_bond_value_order") or [""] * len(columns[0])
    if len({len(column) for column in (*columns, orders)}) > 1:
        raise InputError("_chem_comp_bond needs comp_id, atom_id_1 and atom_id_2 for each bond")
    bonds: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    for residue, first, second, order in zip(*columns, orders, strict=True):
        if first != second:
            bonds[residue][min(first, second), max(first, second)] = _ORDERS.get(order.lower()[:4], 0)
    return bonds


def _stated_smiles(block: Block) -> dict[str, str]:
    """Return each residue's SMILES string. One marked canonical has the stereochemistry, and is preferred."""
    columns = (block.column(f"_pdbx_chem_comp_descriptor_{name}") for name in ("comp_id", "type", "descriptor"))
    found = {}
    for residue, kind, text in sorted(zip(*columns, strict=False), key=lambda row: row[1].upper()):
        if kind.upper().startswith("SMILES"):
            try:
                graph_of(smiles := "".join(text.split()))
            except InputError as error:
                block.notes.append(f"For {residue[:20]}, {error}, and is ignored.")
            else:
                found[residue] = smiles
    return found


def _order_in(smiles: str, skeleton: Skeleton) -> list[int] | None:
    """Return the skeleton's atoms in the order of a SMILES string, or None if that is another molecule."""
    graph = graph_of(smiles)
    if (len(graph.numbers), len(graph.bonds)) != (len(skeleton.numbers), len(skeleton.bonds)):
        return None
    same_bonds = set(map(frozenset, graph.bonds.tolist())) == set(map(frozenset, skeleton.bonds.tolist()))
    if same_bonds and (graph.numbers == skeleton.numbers).all():
        return list(range(len(graph.numbers)))
    matches = plain_graph(skeleton.numbers, skeleton.bonds).GetSubstructMatches(
        plain_graph(graph.numbers, graph.bonds), uniquify=False, maxMatches=200
    )
    # Where the skeleton is symmetric, the multiple bonds go where the bonds are short.
    orders = np.array([graph.mol.GetBondWithIdx(index).GetBondTypeAsDouble() for index in range(len(graph.bonds))])
    best = min(matches, key=lambda m: (_lengths(skeleton.positions[:, m], graph.bonds) @ orders).sum(), default=None)
    return None if best is None else list(best)


def _lengths(positions: Floats, bonds: Integers) -> Floats:
    return np.asarray(np.linalg.norm(positions[:, bonds[:, 0]] - positions[:, bonds[:, 1]], axis=2))


def _skeletons(
    sites: Sites, copies: Integers, names: list[str], listed: dict[tuple[str, str], int], charges: Integers | None
) -> Iterator[tuple[Skeleton, list[int]]]:
    """Yield each connected piece of a residue, with the first atom of each of its copies."""
    numbers, positions = sites.numbers[copies[0]], sites.coordinates[copies]
    index = {name: atom for atom, name in enumerate(names)}
    rows = [(index[a], index[b], order) for (a, b), order in listed.items() if a in index and b in index]
    if rows and len(index) == len(names):
        bonds, orders = np.array(rows)[:, :2], np.array(rows)[:, 2]
    else:
        bonds = _bonds_by_distance(numbers, positions[:VOTERS])
        orders = np.zeros(len(bonds), np.int64)
    light = numbers[bonds] == 1
    hydrogens = np.bincount(bonds[light[:, ::-1] & ~light], minlength=len(numbers)).astype(float)
    bonds, orders = bonds[~light.any(axis=1)], orders[~light.any(axis=1)]
    pieces, local = components(len(numbers), bonds), np.zeros(len(numbers), np.int64)
    atoms_of = np.split(np.argsort(pieces, kind="stable"), np.bincount(pieces).cumsum()[:-1])
    bonds_of = np.split(
        np.argsort(pieces[bonds[:, 0]]), np.bincount(pieces[bonds[:, 0]], minlength=len(atoms_of)).cumsum()
    )
    for atoms, inside in zip(atoms_of, bonds_of, strict=False):
        if numbers[atoms[0]] > 1:
            local[atoms] = np.arange(len(atoms))
            skeleton = Skeleton(
                [sites.labels[atom] for atom in copies[0, atoms]],
                numbers[atoms],
                local[bonds[inside]],
                positions[:, atoms],
                hydrogens[atoms],
                np.zeros(len(atoms), bool),
                orders=orders[inside],
                charges=None if charges is None else charges[copies[0, atoms]],
            )
            yield skeleton, copies[:, atoms[0]].tolist()


def _bonds_by_distance(numbers: Integers, positions: Floats) -> Integers:
    """Return the bonds that most copies have. A hydrogen is bound to its nearest atom."""
    found = []
    for points in positions:
        tree, reach = KDTree(points), 2 * RADII[numbers].max() + BOND_SLACK
        if tree.count_neighbors(tree, reach) > 200 * len(points):
            raise InputError("its atoms lie on top of each other")
        found.append(tree.query_pairs(reach, output_type="ndarray"))
    pairs = np.unique(np.concatenate(found), axis=0).astype(np.int64)
    lengths = typical(_lengths(positions, pairs))
    heavy = np.flatnonzero(are_bonded(numbers, pairs, lengths))
    chosen = heavy[real_bonds(numbers, pairs[heavy], lengths[heavy])].tolist()
    near = np.flatnonzero(((numbers[pairs] == 1).sum(axis=1) == 1) & (lengths < radii_sum(numbers, pairs) + BOND_SLACK))
    nearest = {int(pairs[at][numbers[pairs[at]] == 1][0]): at for at in near[np.argsort(-lengths[near])]}
    return np.asarray(pairs[[*chosen, *nearest.values()]].reshape(-1, 2))
