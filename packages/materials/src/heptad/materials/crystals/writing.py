"""Writing a crystal as a periodic CIF with hydrogens, or a cluster as the mmCIF that OXtal writes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import gemmi
import numpy as np
from rdkit import Chem

from heptad.shared import InputError
from heptad.shared.files import PathLike, atomic_write

from .crystal import Crystal, Molecule, graph_of, hill_formula
from .lattice.symmetry import Standard, operation_of, parameters_of, standardised
from .packing.packed import Packed
from .shells import Floats

# Images of a hydrogen that are closer, in Å, are one atom.
SAME_PLACE = 0.35
_ORDERS = {Chem.BondType.SINGLE: "SING", Chem.BondType.DOUBLE: "DOUB", Chem.BondType.TRIPLE: "TRIP"}
_ATOM_SITE = (
    "group_PDB type_symbol label_atom_id label_alt_id label_comp_id label_asym_id label_entity_id label_seq_id "
    "pdbx_PDB_ins_code auth_seq_id auth_comp_id auth_asym_id auth_atom_id pdbx_formal_charge Cartn_x Cartn_y Cartn_z "
    "pdbx_PDB_model_num id"
)


def write_cif(path: PathLike, crystal: Crystal, *, precision: float = 0.01) -> None:
    """Write a crystal atomically. A name that ends in .gz, .xz or .bz2 compresses it.

    With a cell, the file holds the asymmetric unit in the standard setting of the space group that spglib finds to
    within `precision` Å, and hydrogens at RDKit's ideal places. Without one, it holds the heavy atoms as they are.
    """
    if not 0 < precision <= 0.5:
        raise InputError(f"the precision must be above 0 and at most 0.5 Å, not {precision}")
    Packed(crystal)  # refuses positions that are not finite, or that do not suit their SMILES string
    # A block's name has a narrow alphabet, so nothing in a user's name can become CIF syntax.
    name = re.sub(r"[^A-Za-z0-9._+()-]+", "_", crystal.name)[:70] or "crystal"
    lines = _cluster(name, crystal) if crystal.cell is None else _periodic(standardised(crystal, precision))
    text = "\n".join([f"data_{name}", *lines, ""])
    with atomic_write(path) as stream:
        stream.write(text.encode("ascii"))


def _loop(prefix: str, tags: str, rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [" ".join(map(str, row)) for row in rows]
    return ["", "loop_", *(prefix + tag for tag in tags.split()), *lines] if lines else []


def _cluster(name: str, crystal: Crystal) -> Iterator[str]:
    entities = {smiles: at for at, smiles in enumerate(dict.fromkeys(one.smiles for one in crystal.molecules), 1)}
    atoms, bonds, descriptors = {}, list[tuple[object, ...]](), []
    for smiles, entity in entities.items():
        mol, counts, residue = Chem.Mol(graph_of(smiles).mol), Counter[str](), f"l{entity:02d}"
        Chem.Kekulize(mol)
        own = []
        for atom in map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())):
            counts[symbol := atom.GetSymbol().upper()] += 1
            charge = atom.GetFormalCharge()
            own.append((symbol, f"{symbol}{counts[symbol]}", f"{charge:+d}" if charge else "0"))
        atoms[smiles] = own
        for bond in map(mol.GetBondWithIdx, range(mol.GetNumBonds())):
            ends = own[bond.GetBeginAtomIdx()][1], own[bond.GetEndAtomIdx()][1]
            order, aromatic = _ORDERS.get(bond.GetBondType(), "?"), "NY"[bond.GetIsAromatic()]
            bonds.append((len(bonds) + 1, residue, *ends, order, aromatic, "?"))
        # What follows a space in a SMILES string is a title.
        descriptors.append((residue, "SMILES", "RDKit", "?", gemmi.cif.quote(smiles.split()[0])))
    sites = list[tuple[object, ...]]()
    for index, molecule in enumerate(crystal.molecules):
        entity, chain = entities[molecule.smiles], _chain(index)
        for (symbol, label, stated), point in zip(atoms[molecule.smiles], molecule.positions, strict=True):
            names = f"{label} . l{entity:02d} {chain} {entity} 1 . 1 l{entity:02d} {chain} {label}"
            sites.append(("HETATM", symbol, names, stated, *(f"{x:.4f}" for x in point), 1, len(sites) + 1))
    yield f"_entry.id {gemmi.cif.quote(name)}"
    yield from _loop("_entity.", "id pdbx_description type", ((at, ".", "non-polymer") for at in entities.values()))
    yield from _loop("_pdbx_chem_comp_descriptor.", "comp_id type program program_version descriptor", descriptors)
    tags = "pdbx_ordinal comp_id atom_id_1 atom_id_2 value_order pdbx_aromatic_flag pdbx_stereo_config"
    yield from _loop("_chem_comp_bond.", tags, bonds)
    yield from _loop("_atom_site.", _ATOM_SITE, sites)


def _chain(index: int) -> str:
    """Return A … Z, AA, AB and so on."""
    return (_chain(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _periodic(standard: Standard) -> Iterator[str]:
    crystal, group = standard.crystal, standard.group
    assert crystal.cell is not None
    species = Counter(Chem.MolToSmiles(graph_of(one.smiles).mol, isomericSmiles=False) for one in crystal.molecules)
    units = int(np.gcd.reduce(list(species.values())))
    formula = hill_formula({element: count // units for element, count in crystal.composition.items()})
    yield "_audit_creation_method Heptad"
    yield "_refine_special_details 'Hydrogens are at ideal places. Those that can turn point in arbitrary directions.'"
    yield f"_chemical_formula_sum '{' '.join(re.findall(r'[A-Z][a-z]?[0-9]*', formula))}'"
    yield f"_cell_formula_units_Z {units}"
    tags = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
    yield from (f"_cell_{tag} {value:.5f}" for tag, value in zip(tags, parameters_of(crystal.cell), strict=True))
    yield f"_cell_volume {abs(np.linalg.det(crystal.cell)):.3f}"
    yield f"_exptl_crystal_density_diffrn {crystal.density:.4f}"
    yield f"_space_group_IT_number {group.number}"
    yield f"_space_group_name_H-M_alt '{group.hm}'"
    yield f"_space_group_name_Hall {gemmi.cif.quote(group.hall)}"
    operations = map(operation_of, standard.matrices, standard.offsets)
    yield from _loop("_space_group_symop_", "id operation_xyz", enumerate((f"'{o.triplet()}'" for o in operations), 1))
    counts, rows = Counter[str](), []
    for symbol, place, occupancy in _asymmetric_unit(standard):
        counts[symbol] += 1
        figures = (f"{x:.6f}" for x in place.round(6) + 0.0)
        rows.append(
            (f"{symbol}{counts[symbol]}", symbol, *figures, f"{occupancy:.4g}", "calc" if symbol == "H" else ".")
        )
    yield from _loop("_atom_site_", "label type_symbol fract_x fract_y fract_z occupancy calc_flag", rows)


def _asymmetric_unit(standard: Standard) -> Iterator[tuple[str, Floats, float]]:
    """Yield the element, the fractional place and the occupancy of one atom of each orbit."""
    cell = standard.crystal.cell
    assert cell is not None
    inverse, first, lowest = np.linalg.inv(cell), 0, standard.images.min(axis=0)
    for molecule in standard.crystal.molecules:
        own = [atom for atom in range(len(molecule)) if lowest[first + atom] == first + atom]
        hydrogens = _hydrogens(molecule) if own else {}
        for atom in own:
            place = molecule.positions[atom] @ inverse
            yield gemmi.Element(int(molecule.numbers[atom])).name, place, 1.0
            fixing = standard.matrices[standard.images[:, first + atom] == first + atom]
            for bond, occupancy in _orbits(hydrogens.get(atom, []), inverse @ fixing @ cell):
                yield "H", place + bond @ inverse, occupancy
        first += len(molecule)


def _hydrogens(molecule: Molecule) -> dict[int, list[Floats]]:
    """Return the vectors from each heavy atom to its hydrogens."""
    mol, conformer = Chem.Mol(graph_of(molecule.smiles).mol), Chem.Conformer(len(molecule))
    conformer.SetPositions(np.ascontiguousarray(molecule.positions))
    mol.AddConformer(conformer)
    mol = Chem.AddHs(mol, addCoords=True)
    points, bonds = mol.GetConformer().GetPositions(), dict[int, list[Floats]]()
    for index in range(len(molecule), mol.GetNumAtoms()):
        atom = mol.GetAtomWithIdx(index).GetNeighbors()[0].GetIdx()
        bonds.setdefault(atom, []).append(points[index] - points[atom])
    return bonds


def _orbits(bonds: list[Floats], turns: Floats) -> list[tuple[Floats, float]]:
    """Share an atom's hydrogens among their images under its site symmetry. Those that lack it become disordered."""
    found: list[tuple[Floats, float]] = []
    for bond in bonds:
        images = bond @ turns
        same = np.linalg.norm(images - bond, axis=1) < SAME_PLACE
        for index, (other, occupancy) in enumerate(found):
            if np.linalg.norm(images - other, axis=1).min() < SAME_PLACE:
                found[index] = other, occupancy + float(same.mean())
                break
        else:
            found.append((images[same].mean(axis=0), float(same.mean())))
    return found
