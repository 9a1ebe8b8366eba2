"""Which crystals can be learnt from, and which of them are held out."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
from rdkit import Chem
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from heptad.shared import ComputationError, InputError
from heptad.shared.files import PathLike

from ..crystals.crystal import ORGANIC_ELEMENTS, Crystal, graph_of
from .species import conformer_of

Crystals = PathLike | Iterable[PathLike] | Iterable[Crystal]
Progress = Callable[[float, str], None]
SHARE, PARTNER = 0.06, 10  # held out; the heavy atoms above which a partner ties two crystals together


def crystals_of(source: Crystals, on_progress: Progress | None = None) -> tuple[list[Crystal], list[str]]:
    """Return the crystals of files or folders, or those given, and a sentence for each that was skipped."""
    items = [source] if isinstance(source, str | os.PathLike | Crystal) else list(source)
    given, paths = [x for x in items if isinstance(x, Crystal)], [x for x in items if not isinstance(x, Crystal)]
    if not paths:
        return given, []
    from ..crystals.cif import read_crystals

    found, skipped = read_crystals(paths, on_progress)
    return given + found, skipped


def symbols_of(smiles: Iterable[str]) -> set[str]:
    return {atom.GetSymbol() for one in set(smiles) for atom in graph_of(one).mol.GetAtoms()}


def element_counts(crystals: Iterable[Crystal]) -> dict[str, int]:
    return dict(
        Counter(s for one in crystals for s in sorted(symbols_of(m.smiles for m in one.molecules))).most_common()
    )


def usable(crystals: Sequence[Crystal], atoms: int, on_progress: Progress | None) -> tuple[list[Crystal], list[str]]:
    """Leave out crystals that are doubtful, with a metal, a molecule over half a crop, or one without a conformer."""
    kept, skipped = [], []
    for number, crystal in enumerate(crystals):
        if on_progress:
            on_progress(number / len(crystals), "reference conformers")
        if why := _obstacle(crystal, atoms):
            skipped.append(f"{crystal.name}: {why}.")
        else:
            kept.append(crystal)
    return kept, skipped


def _obstacle(crystal: Crystal, atoms: int) -> str | None:
    names = {molecule.smiles for molecule in crystal.molecules}
    if crystal.doubtful:
        return "its atoms do not agree with its stated formula or density"
    if foreign := sorted(symbols_of(names).difference(ORGANIC_ELEMENTS)):
        return f"has {', '.join(foreign)}, which is outside the model's chemistry"
    if 2 * (largest := max(map(len, crystal.molecules))) > atoms:
        return f"has a molecule of {largest} heavy atoms, and a crop of {atoms} cannot hold two; raise --atoms"
    try:
        for name in names:
            conformer_of(name, 0)
    except ComputationError as error:
        return str(error)
    return None


@lru_cache(maxsize=1 << 14)
def skeleton(smiles: str) -> str:
    """Return what a compound's hands, tautomers and charge states share: its elements and which are bonded."""
    bare = Chem.RWMol()
    for number in graph_of(smiles).numbers.tolist():
        bare.AddAtom(Chem.Atom(number))
        bare.GetAtomWithIdx(bare.GetNumAtoms() - 1).SetNoImplicit(True)
    for first, second in graph_of(smiles).bonds.tolist():
        bare.AddBond(first, second, Chem.BondType.SINGLE)
    return str(Chem.MolToSmiles(bare))


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def main_molecules(crystal: Crystal) -> set[str]:
    """Return the skeletons of the largest molecule and of any large partner."""
    least = min(PARTNER + 1, max(map(len, crystal.molecules)))
    return {skeleton(molecule.smiles) for molecule in crystal.molecules if len(molecule) >= least}


def split(crystals: Sequence[Crystal], seed: int) -> tuple[list[Crystal], list[Crystal]]:
    """Hold out whole compounds, since databases repeat them."""
    numbers: dict[str, int] = {}
    links = [
        (k, len(crystals) + numbers.setdefault(n, len(numbers)))
        for k, one in enumerate(crystals)
        for n in sorted(main_molecules(one))
    ]
    size = len(crystals) + len(numbers)
    count, groups = connected_components(coo_array((np.ones(len(links)), np.array(links).T), (size, size)), False)
    if count < 2:
        raise InputError("all crystals are of one compound, so none can be held out; name some with --validation")
    held = np.isin(groups, np.random.default_rng(seed).permutation(count)[: max(1, round(SHARE * count))])
    return [c for k, c in enumerate(crystals) if not held[k]], [c for k, c in enumerate(crystals) if held[k]]


def digest(crystals: Iterable[Crystal]) -> str:
    """Return what tells these crystals from others, for a checkpoint."""
    positions = b"".join(m.positions.round(2).tobytes() for crystal in crystals for m in crystal.molecules)
    return hashlib.sha256(positions).hexdigest()[:16]
