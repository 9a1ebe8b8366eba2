"""What is fitted or set before the first update."""

from collections.abc import Sequence

import numpy as np
from ase.data import covalent_radii
from numpy.typing import NDArray
from scipy import sparse

from ..architecture import ELEMENTS

Floats = NDArray[np.float64]


def fit_references(numbers: Sequence[NDArray[np.int64]], energies: Floats) -> Floats:
    """Return an energy per element [ELEMENTS], in float64, whose sums have the least absolute error per atom.

    Least squares, reweighted, so that a few crushed cells do not move all others. What the compositions leave open,
    as one molecule's do, gets the smallest values.
    """
    sizes = np.array([len(own) for own in numbers])
    rows, columns = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(numbers) - 1
    present, columns = np.unique(columns, return_inverse=True)
    shares = sparse.csr_array((1 / sizes[rows], (rows, columns)))
    solution, weights = np.zeros(len(present)), np.ones(len(sizes))
    for _ in range(30):
        weighted = sparse.csr_array(shares.T.multiply(weights))
        errors = energies / sizes - shares @ solution
        solution += np.linalg.lstsq((weighted @ shares).toarray(), weighted @ errors, rcond=1e-12)[0]
        errors = np.abs(energies / sizes - shares @ solution)
        weights = 1 / np.maximum(errors, max(0.3 * np.median(errors), 1e-6))
    references = np.zeros(ELEMENTS)
    references[present] = solution
    return references


def periodic_table(width: int, seed: int) -> Floats:
    """Return starting features [ELEMENTS, width] that are alike for like elements, so that they share their data.

    Each is a random mixture of smooth functions of the element's covalent radius and its place in the table.
    """
    shells = [(n, ell) for total in range(1, 9) for ell in range(3, -1, -1) if (n := total - ell) > ell]
    places = [(n + max(ell - 1, 0), ell, count) for n, ell in shells for count in range(1, 4 * ell + 3)]
    period, block, count = np.array(places[:ELEMENTS]).T
    group = np.choose(block, [count, 12 + count, 2 + count, 3]).astype(float)
    group[:2] = 16, 18  # Hydrogen and helium bond like the right side of the table.
    radius = covalent_radii[1 : ELEMENTS + 1]

    def bumps(values: Floats, low: float, high: float, number: int) -> list[Floats]:
        step = (high - low) / (number - 1)
        return [np.exp(-0.5 * ((values - centre) / step) ** 2) for centre in np.linspace(low, high, number)]

    inner = np.where(block == 3, count, 0) / 14
    columns = [1.5 * radius, period / 3, group / 9, inner, *(0.5 * (block == ell) for ell in range(4))]
    columns += bumps(group, 1, 18, 12) + bumps(period, 1, 7, 5) + bumps(radius, 0.3, 2.4, 5)
    features = np.stack(columns, axis=1)
    features -= features.mean(0)
    mixing = np.linalg.qr(np.random.default_rng(seed).normal(size=(max(width, len(columns)),) * 2))[0]
    table = features @ mixing[: len(columns), :width]
    return np.asarray(table / table.std())
