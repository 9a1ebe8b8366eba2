"""From skeletons to molecules: hydrogens, bond orders and charges, then a SMILES string with its stereochemistry."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rdkit import Chem, rdBase

from heptad.shared import InputError

from ..crystal import Molecule, graph_of
from .elements import METAL, Floats, Integers
from .evidence import RADICAL, State, Trust, listed_hydrogens, weigh
from .lewis import Lewis, balance, lewis_structures
from .sites import some
from .skeletons import Skeleton

_CHARGE = 4.0
_ORDERS = (Chem.BondType.SINGLE, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE)
_TETRAHEDRAL = (Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW)
# Two oxygens that differ only by resonance or by a mobile proton do not make a centre chiral.
_OXYACID = Chem.MolFromSmarts("[#15,#16,#33,#34](=[OD1])-[OD1]")
_POLYHEDRAL = Chem.MolFromSmarts("[!#6;!#7;!#8;D{3-}]")


def perceive(
    skeletons: Sequence[Skeleton], stated_hydrogens: int | None, notes: list[str], *, neutral: bool = True
) -> list[list[Molecule]]:
    """Return the copies of each skeleton. `stated_hydrogens` is the formula's count for them all, if it is known."""
    copies = [len(skeleton.positions) for skeleton in skeletons]
    listed = sum(count * skeleton.hydrogens.sum() for count, skeleton in zip(copies, skeletons, strict=True))
    complete = stated_hydrogens is not None and listed > max(stated_hydrogens - 0.5, 0)
    options, costs = [], []
    for skeleton in skeletons:
        trust: Trust = "none" if not skeleton.hydrogens.any() else "all" if complete else "some"
        states, orders = weigh(skeleton, trust)
        costs.append((states, orders))
        options.append(lewis_structures(states, skeleton.bonds.tolist(), orders))
    chosen = balance(options, copies, stated_hydrogens) if neutral else [each[0] for each in options]
    chosen = [_redrawn(lewis, each, *cost) for lewis, each, cost in zip(chosen, skeletons, costs, strict=True)]
    with rdBase.BlockLogs():
        mols = [_mol(skeleton, lewis) for skeleton, lewis in zip(skeletons, chosen, strict=True)]
        _share_resonance_forms(mols, skeletons, chosen)
        molecules = [_copies(mol, skeleton) for mol, skeleton in zip(mols, skeletons, strict=True)]
    notes += _remarks(skeletons, chosen, neutral)
    if radicals := dict.fromkeys(each[0].smiles for each in molecules if _is_radical(each[0].smiles)):
        notes.append(f"Read as a radical or a carbene, which may also mean that atoms are missing: {some(radicals)}.")
    return molecules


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


def _redrawn(lewis: Lewis, skeleton: Skeleton, states: list[list[State]], orders: list[dict[int, float]]) -> Lewis:
    """Return the resonance form with the fewest charges, as chemists draw it, even if a polar one fits the lengths."""
    taken = lewis.unfold()[0]
    if sum(abs(state.charge) for state in taken.values()) == abs(lewis.charge) or not skeleton.covalent.all():
        return lewis
    narrowed = [
        [
            state._replace(cost=state.cost + _CHARGE * abs(state.charge))
            for state in options
            if state == taken[atom] or (state.hydrogens == taken[atom].hydrogens and state.cost < RADICAL)
        ]
        for atom, options in enumerate(states)
    ]
    forms = lewis_structures(narrowed, skeleton.bonds.tolist(), orders)
    return next((form for form in forms if form.charge == lewis.charge), lewis)


def _mol(skeleton: Skeleton, lewis: Lewis) -> Chem.Mol:
    states, extras = lewis.unfold()
    numbers = skeleton.numbers.tolist()
    # RDKit allows some metals no dative bonds. Those, like the edges of a boron cage, get bonds of no order.
    for dative in (True, False):
        mol = Chem.RWMol()
        for index, number in enumerate(numbers):
            atom = Chem.Atom(number)
            atom.SetNoImplicit(True)
            atom.SetNumExplicitHs(states[index].hydrogens)
            atom.SetFormalCharge(states[index].charge)
            mol.AddAtom(atom)
        for index, ((i, j), covalent) in enumerate(zip(skeleton.bonds.tolist(), skeleton.covalent, strict=True)):
            if covalent:
                mol.AddBond(i, j, _ORDERS[extras.get(index, 0)])
            elif dative and METAL[numbers[i]] != METAL[numbers[j]]:
                mol.AddBond(*((j, i) if METAL[numbers[i]] else (i, j)), Chem.BondType.DATIVE)
            else:
                mol.AddBond(i, j, Chem.BondType.ZERO)
        if not Chem.SanitizeMol(mol, catchErrors=True):
            return mol
    raise InputError(f"no valence rules fit the molecule of {some(skeleton.labels, 4)}")


def _share_resonance_forms(mols: list[Chem.Mol], skeletons: Sequence[Skeleton], chosen: Sequence[Lewis]) -> None:
    """Give molecules that differ only in where their double bonds and charges are drawn the form of the first."""
    isomers = defaultdict(list)
    for index, (skeleton, lewis) in enumerate(zip(skeletons, chosen, strict=True)):
        isomers[np.sort(skeleton.numbers).tobytes(), len(skeleton.bonds), lewis.charge, lewis.hydrogens].append(index)

    def graph(index: int) -> Chem.Mol:
        states = chosen[index].unfold()[0]
        counts = [states[atom].hydrogens for atom in range(len(states))]
        return plain_graph(skeletons[index].numbers, skeletons[index].bonds, counts)

    for first, *others in isomers.values():
        form = Chem.MolToSmiles(mols[first]) if others else ""
        for other in others:
            if Chem.MolToSmiles(mols[other]) == form:
                continue
            matches = graph(first).GetSubstructMatches(graph(other), uniquify=False, maxMatches=200)
            points, ends = skeletons[other].positions[0], skeletons[first].bonds
            misfits = [
                np.abs(
                    np.linalg.norm(np.diff(points[np.argsort(match)][ends], axis=1)[:, 0], axis=1)
                    - skeletons[first].lengths
                ).sum()
                for match in matches
            ]
            if matches:
                mols[other] = Chem.RenumberAtoms(mols[first], matches[int(np.argmin(misfits))])


def _copies(mol: Chem.Mol, skeleton: Skeleton) -> list[Molecule]:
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
    if unset:
        Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    smiles = Chem.MolToSmiles(mol)
    order = [int(index) for index in mol.GetProp("_smilesAtomOutputOrder").strip("[],").split(",")]
    # This refuses a string that RDKit wrote but cannot read.
    graph_of(smiles)
    return smiles, order


def _is_radical(smiles: str) -> bool:
    mol = graph_of(smiles).mol
    return "[" in smiles and any(
        atom.GetNumRadicalElectrons() and not METAL[atom.GetAtomicNum()] and "~" not in smiles
        for atom in map(mol.GetAtomWithIdx, range(mol.GetNumAtoms()))
    )


def _remarks(skeletons: Sequence[Skeleton], chosen: Sequence[Lewis], neutral: bool) -> list[str]:
    added: dict[str, None] = {}
    dropped: dict[str, None] = {}
    for skeleton, lewis in zip(skeletons, chosen, strict=True):
        for atom, state in sorted(lewis.unfold()[0].items()):
            found = float(skeleton.hydrogens[atom])
            if state.hydrogens != listed_hydrogens(found):
                (added if state.hydrogens > found else dropped)[skeleton.labels[atom]] = None
    remarks = []
    if added and not any(skeleton.hydrogens.any() for skeleton in skeletons):
        remarks.append("The file lists no hydrogens. They and the bond orders are guesses from the geometry.")
    elif added:
        remarks.append(f"Hydrogens are missing on {some(added)}. They and the bond orders there are guesses.")
    if dropped:
        remarks.append(f"Hydrogens beyond what valence and charge allow were left out on {some(dropped)}.")
    charge = sum(len(skeleton.positions) * lewis.charge for skeleton, lewis in zip(skeletons, chosen, strict=True))
    if charge and neutral:
        remarks.append(
            f"The charges in the cell add up to {charge:+d}. An ion may be missing, or a molecule a radical."
        )
    return remarks
