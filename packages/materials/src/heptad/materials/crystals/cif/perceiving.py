"""From skeletons to molecules: hydrogens, bond orders and charges, then a SMILES string with its stereochemistry."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rdkit import Chem, rdBase

from ..crystal import Molecule, graph_of
from .elements import METAL
from .evidence import RADICAL, State, Trust, listed_hydrogens, weigh
from .lewis import Lewis, balance, lewis_structures
from .naming import mol_of, named_copies, plain_graph
from .sites import some
from .skeletons import Skeleton, shares_proton

# What each formal charge costs more when a resonance form is chosen.
_CHARGE = 4.0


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
    chosen = [each[0] for each in options]
    if neutral:
        # A formula that agrees with the atom list may only repeat it, and so says less.
        chosen = _balanced(skeletons, options, stated_hydrogens, 2.5 if complete else 7.0)
    chosen = [_redrawn(lewis, each, *cost) for lewis, each, cost in zip(chosen, skeletons, costs, strict=True)]
    with rdBase.BlockLogs():
        mols = [mol_of(skeleton, lewis) for skeleton, lewis in zip(skeletons, chosen, strict=True)]
        _share_resonance_forms(mols, skeletons, chosen)
        molecules = [named_copies(mol, skeleton) for mol, skeleton in zip(mols, skeletons, strict=True)]
    notes += _remarks(skeletons, chosen, neutral)
    if radicals := dict.fromkeys(each[0].smiles for each in molecules if _is_radical(each[0].smiles)):
        notes.append(f"Read as a radical or a carbene, which may also mean that atoms are missing: {some(radicals)}.")
    return molecules


def _balanced(
    skeletons: Sequence[Skeleton], options: list[list[Lewis]], hydrogens: int | None, miscounted: float
) -> list[Lewis]:
    """Balance the cell. Molecules with the same choices at the same costs, as in a supercell, choose together."""
    alike = defaultdict(list)
    for index, (skeleton, structures) in enumerate(zip(skeletons, options, strict=True)):
        choices = tuple((each.charge, each.hydrogens, round(each.cost)) for each in structures[:4])
        alike[index if shares_proton(skeleton.hydrogens) else choices].append(index)
    tables = [{(each.charge, each.hydrogens): each for each in structures} for structures in options]
    common = [
        [lewis for key, lewis in tables[members[0]].items() if all(key in tables[index] for index in members)]
        for members in alike.values()
    ]
    copies = [sum(len(skeletons[index].positions) for index in members) for members in alike.values()]
    picks = zip(alike.values(), balance(common, copies, hydrogens, miscounted), strict=True)
    chosen = {index: tables[index][lewis.charge, lewis.hydrogens] for members, lewis in picks for index in members}
    return [chosen[index] for index in range(len(skeletons))]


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
            if matches:
                ends = skeletons[other].positions[0][np.argsort(matches, axis=1)[:, skeletons[first].bonds]]
                lengths = np.linalg.norm(ends[:, :, 0] - ends[:, :, 1], axis=2)
                best = np.abs(lengths - skeletons[first].lengths).sum(axis=1).argmin()
                mols[other] = Chem.RenumberAtoms(mols[first], matches[best])


def _is_radical(smiles: str) -> bool:
    """Say whether an atom lacks a bond. Metals, their donor atoms and boron cages follow no such rule."""
    if "[" not in smiles or "~" in smiles:
        return False
    mol = graph_of(smiles).mol
    return any(
        atom.GetNumRadicalElectrons() and not any(METAL[each.GetAtomicNum()] for each in (atom, *atom.GetNeighbors()))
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
