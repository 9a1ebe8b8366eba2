"""A Lewis structure as an RDKit molecule, and each of its copies as a SMILES string with stereochemistry."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from rdkit import Chem

from heptad.shared import InputError

from ..crystal import Molecule, graph_of
from .elements import MAIN_GROUP_CHARGES, METAL, Floats, Integers
from .lewis import Lewis
from .sites import some
from .skeletons import Skeleton

_ORDERS = (Chem.BondType.SINGLE, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE)
_TETRAHEDRAL = (Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW)
# Two oxygens that differ only by resonance or by a mobile proton do not make a centre chiral.
_OXYACID = Chem.MolFromSmarts("[#15,#16,#33,#34](=[OD1])-[OD1]")
# A double bond to pyramidal sulphur turns freely, and is neither E nor Z.
_YLIDE = Chem.MolFromSmarts("[#16,#34;D3]=[D{2-}]")
_TOKEN = re.compile(r"\[[^]]*]|Cl|Br|~?(?:%\(\d+\)|%\d\d|\d)|.")
_POLYHEDRAL = Chem.MolFromSmarts("[!#6;!#7;!#8;D{3-}]")


def plain_graph(numbers: Integers, bonds: Integers, hydrogens: Sequence[int] | None = None) -> Chem.Mol:
    """Return a graph of single bonds for matching. Hydrogen counts, if given, must match too."""
    mol = Chem.RWMol()
    for index, number in enumerate(numbers.tolist()):
        atom = Chem.Atom(number)
        atom.SetNoImplicit(True)
        atom.SetIsotope(0 if hydrogens is None else 1 + hydrogens[index])
        mol.AddAtom(atom)
    for i, j in bonds.tolist():
        mol.AddBond(i, j, Chem.BondType.SINGLE)
    return mol


def mol_of(skeleton: Skeleton, lewis: Lewis) -> Chem.Mol:
    states, extras = lewis.unfold()
    numbers = skeleton.numbers.tolist()
    # RDKit allows a metal such as aluminium no dative bonds. A single bond and two formal charges say the same.
    for dative in (True, False):
        mol = Chem.RWMol()
        for index, number in enumerate(numbers):
            atom = Chem.Atom(number)
            atom.SetNoImplicit(True)
            atom.SetNumExplicitHs(states[index].hydrogens)
            atom.SetFormalCharge(states[index].charge)
            mol.AddAtom(atom)
        for index, ((i, j), covalent) in enumerate(zip(skeleton.bonds.tolist(), skeleton.covalent, strict=True)):
            donor, metal = (j, i) if METAL[numbers[i]] else (i, j)
            if covalent or METAL[numbers[donor]]:
                mol.AddBond(i, j, _ORDERS[extras.get(index, 0)])
            elif not METAL[numbers[metal]]:
                mol.AddBond(i, j, Chem.BondType.ZERO)
            elif dative or numbers[metal] not in MAIN_GROUP_CHARGES:
                mol.AddBond(donor, metal, Chem.BondType.DATIVE)
            else:
                mol.AddBond(i, j, Chem.BondType.SINGLE)
                for atom, change in ((mol.GetAtomWithIdx(donor), 1), (mol.GetAtomWithIdx(metal), -1)):
                    atom.SetFormalCharge(atom.GetFormalCharge() + change)
        if not Chem.SanitizeMol(mol, catchErrors=True):
            return mol
    raise InputError(f"no valence rules fit the molecule of {some(skeleton.labels, 4)}")


def named_copies(mol: Chem.Mol, skeleton: Skeleton) -> list[Molecule]:
    """Name each copy. Copies by symmetry need that only once for each hand."""
    named: dict[int, tuple[str, list[int]]] = {}
    molecules = []
    for index, positions in enumerate(skeleton.positions):
        key = index if skeleton.hands is None else int(skeleton.hands[index])
        if key not in named:
            achiral = skeleton.hands is not None and named and "@" not in named[1][0]
            named[key] = named[1] if achiral else _smiles(mol, positions)
        smiles, order = named[key]
        molecules.append(Molecule(smiles, positions[order]))
    return molecules


def _smiles(flat: Chem.Mol, positions: Floats) -> tuple[str, list[int]]:
    """Return the SMILES string of a molecule in this shape, and the order of the atoms in it."""
    mol = Chem.Mol(flat)
    conformer = Chem.Conformer(len(positions))
    conformer.SetPositions(np.ascontiguousarray(positions))
    mol.AddConformer(conformer)
    Chem.AssignStereochemistryFrom3D(mol)
    unset = [match[0] for match in mol.GetSubstructMatches(_OXYACID)]
    for (index,) in mol.GetSubstructMatches(_POLYHEDRAL):
        atom = mol.GetAtomWithIdx(index)
        if atom.GetChiralTag() not in _TETRAHEDRAL or METAL[atom.GetAtomicNum()]:
            unset.append(index)
    for index in unset:
        mol.GetAtomWithIdx(index).SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
    for ends in mol.GetSubstructMatches(_YLIDE):
        mol.GetBondBetweenAtoms(*ends).SetStereo(Chem.BondStereo.STEREOANY)
    if unset:
        Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    smiles = Chem.MolToSmiles(mol)
    order = [int(index) for index in mol.GetProp("_smilesAtomOutputOrder").strip("[],").split(",")]
    if "~" in smiles:
        smiles = _readable_cage(smiles, [mol.GetAtomWithIdx(index) for index in order])
    # This refuses a string that RDKit wrote but cannot read.
    graph_of(smiles)
    return smiles, order


def _readable_cage(smiles: str, atoms: list[Chem.Atom]) -> str:
    """Rewrite the ring closures of a boron cage, whose edges are bonds of no order.

    RDKit reads such a closure as a single bond, which is too much for boron. A dative bond counts only for the atom
    that takes it, so each is pointed at the end that has more room.
    """
    tokens, closures, opened, atom = _TOKEN.findall(smiles), [], dict[str, int](), -1
    for place, token in enumerate(tokens):
        if token[0] == "[" or token.isalpha():
            atom += 1
        elif (ring := token.lstrip("~"))[:1] in tuple("%0123456789"):
            if ring not in opened:
                opened[ring] = atom
                continue
            start = opened.pop(ring)
            if token != ring:
                closures.append((place, start, atom))
    room = [each.GetAtomicNum() - 2 - each.GetFormalCharge() - each.GetTotalValence() for each in atoms]
    waiting = Counter(end for _, *ends in closures for end in ends)
    for place, start, end in closures:
        taker = max((start, end), key=lambda each: room[each] / waiting[each])
        room[taker] -= 1
        waiting.subtract((start, end))
        tokens[place] = tokens[place].replace("~", "->" if taker == start else "<-")
    return "".join(tokens)
