"""The stress that a frame's forces imply, by way of a pair potential that is linear in its coefficients.

Atoms i and j attract each other with f = Σ_k (c_k + c_k[Z_i] + c_k[Z_j]) B_k(x), where x = r / (R_i + R_j) for
covalent radii R and the B_k are hat functions. The c are fitted to forces alone, and σ = Σ f r⊗r / (r V) over pairs.
Forces are blind to any energy that depends on volume only, so the pressure is poor and the rest of σ useful.
"""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from numpy.typing import NDArray
from scipy import linalg, sparse
from vesin import NeighborList

Array = NDArray[np.float64]

CUTOFF = 5.0
# In units of the usual x of nearest neighbours. The force is zero from the last one on.
KNOTS = np.array([0.5, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5, 1.7])
RIDGE = 0.1
# Forces below this, in eV/Å, say little.
FLOOR = 0.1
_ROW, _COLUMN = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


def implied_stress(frames: Sequence[Atoms], forces: Sequence[Array]) -> tuple[Array, Array]:
    """Return each frame's stress [F, 6] in eV/Å³, and the share of its squared forces that the fit explains [F]."""
    counts = np.array([len(atoms) for atoms in frames])
    owner = np.repeat(np.arange(len(frames)), counts)
    numbers = np.concatenate([atoms.numbers for atoms in frames])
    i, j, d = _pairs(frames)
    if not len(i):
        return np.zeros((len(frames), 6)), np.zeros(len(frames))
    r = np.linalg.norm(d, axis=1)
    design = _design(r / (covalent_radii[numbers[i]] + covalent_radii[numbers[j]]), i, j, numbers)
    # From the size of each pair's force to the forces on atoms, [3N, P].
    rows, pair = (3 * i[:, None] + np.arange(3)).ravel(), np.repeat(np.arange(len(i)), 3)
    spread = sparse.csr_array(((d / r[:, None]).ravel(), (rows, pair)), shape=(3 * len(numbers), len(i)))
    target = np.concatenate(forces).ravel()
    squares = np.bincount(owner.repeat(3), target**2)
    size = np.sqrt(squares / (3 * counts))
    # Each frame counts alike, however large its forces.
    weight = (1 / (size + FLOOR))[owner].repeat(3)
    matrix = sparse.diags_array(weight) @ spread @ design
    normal = (matrix.T @ matrix).toarray()
    hats = len(KNOTS) - 1
    ridge = RIDGE * np.where(np.arange(len(normal)) < hats, 0.1, 1.0) * np.mean(weight**2)
    f = design @ linalg.solve(normal + np.diag(ridge), matrix.T @ (weight * target), assume_a="pos")
    missed = np.bincount(owner.repeat(3), (spread @ f - target) ** 2)
    virial = [np.bincount(owner[i], f / r * d[:, a] * d[:, b], len(frames)) for a, b in zip(_ROW, _COLUMN, strict=True)]
    volumes = np.array([atoms.cell.volume for atoms in frames])
    return np.transpose(virial) / (2 * volumes[:, None]), 1 - (missed + 1e-12) / (squares + 1e-12)


def _pairs(frames: Sequence[Atoms]) -> tuple[NDArray[np.int64], NDArray[np.int64], Array]:
    """Return i, j and the vector between them for each pair in both directions, with atoms counted over all frames."""
    search = NeighborList(cutoff=CUTOFF, full_list=True)
    parts, offset = [], 0
    for atoms in frames:
        i, j, d = search.compute(atoms.positions, atoms.cell.array, atoms.pbc, "ijD")
        apart = np.abs(d).sum(axis=1) > 1e-6
        parts.append((i[apart].astype(np.int64) + offset, j[apart].astype(np.int64) + offset, d[apart]))
        offset += len(atoms)
    i, j, d = (np.concatenate(part) for part in zip(*parts, strict=True))
    return i, j, d


def _design(x: Array, i: NDArray[np.int64], j: NDArray[np.int64], numbers: NDArray[np.int64]) -> sparse.csr_array:
    """Return the matrix from the coefficients to the size of each pair's force."""
    nearest = np.full(len(numbers), np.inf)
    np.minimum.at(nearest, i, x)
    hats = len(KNOTS) - 1
    position = np.interp(x / np.median(nearest[np.isfinite(nearest)]), KNOTS, np.arange(len(KNOTS)))
    inside = np.flatnonzero(position < hats)
    below = position[inside].astype(int)
    share = position[inside] - below
    kinds = np.unique(numbers, return_inverse=True)[1] + 1
    blocks = hats * np.array([0 * below, kinds[i[inside]], kinds[j[inside]]])
    columns = np.concatenate([blocks + below, blocks + np.minimum(below + 1, hats - 1)])
    values = np.repeat([1 - share, share * (below + 1 < hats)], 3, axis=0)
    entries = (values.ravel(), (np.tile(inside, 6), columns.ravel()))
    return sparse.csr_array(entries, shape=(len(x), hats * (kinds.max() + 1)))
