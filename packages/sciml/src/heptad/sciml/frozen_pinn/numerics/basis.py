"""The boundary layer and the SVD layer: from the neurons to an orthonormal basis that knows its conditions."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..statement.expressions import Floats

# The weight of the boundary's rows beside the interior's; and the size on the boundary above which, in more than one
# dimension, a basis function is left to the boundary data.
BOUNDARY_WEIGHT, TRACE = 0.3, 1e-2


@dataclass(frozen=True, eq=False)
class Basis:
    """A field is Φ·layer·a. Given values v inside and g on the boundary, a = inside·v + edge·g, and rows·a is Bu.

    Shapes: layer (M, r), inside (r, n), edge (r, k), rows (k, r).
    """

    layer: Floats
    inside: Floats
    edge: Floats
    rows: Floats


def make_basis(
    neurons: Floats,
    weights: Floats,
    conditions: Floats,
    edge_weights: Floats,
    cutoff: float,
    treatment: str,
    line: bool,
) -> Basis:
    """`neurons` is Φ (n, M), and `conditions` is BΦ (k, M). The weights are those of their rows' squares."""
    root, edge_root = np.sqrt(weights), np.sqrt(BOUNDARY_WEIGHT * edge_weights)
    weighted, edge_weighted = root[:, None] * neurons, edge_root[:, None] * conditions
    if treatment == "rows" or not len(conditions):
        left, layer = svd_layer(np.vstack([weighted, edge_weighted]), cutoff)
        return Basis(layer, left[: len(root)].T * root, left[len(root) :].T * edge_root, conditions @ layer)
    if line:
        # The null space is taken before dividing by σ, which would spread the rounding of the weakest directions.
        left, sigma, right = linalg.svd(edge_weighted)
        rank = int((sigma > 1e-13 * sigma[0]).sum())
        free, layer = svd_layer(weighted @ right[rank:].T, cutoff)
        # The remaining directions carry the boundary data.
        lifts = weighted @ right[:rank].T
        sizes = np.linalg.norm(lifts, axis=0)
        layer = np.hstack([right[rank:].T @ layer, right[:rank].T / sizes])
        amounts = (left[:, :rank] / sigma[:rank]).T * edge_root
        inside = np.vstack([free.T * root, np.zeros((rank, len(root)))])
        return Basis(
            layer, inside, np.vstack([-(free.T @ lifts) @ amounts, sizes[:, None] * amounts]), conditions @ layer
        )
    # On a curve or a surface no combination is exactly zero, so the null space is that of the orthonormal basis,
    # to within TRACE. It is applied as a projection, which keeps the weak directions apart from the strong.
    free, layer = svd_layer(weighted, cutoff)
    left, sigma, right = linalg.svd(edge_weighted @ layer, full_matrices=False)
    fixed = sigma > TRACE
    inside = free.T * root
    inside -= right[fixed].T @ (right[fixed] @ inside)
    return Basis(layer, inside, right[fixed].T @ (left[:, fixed] / sigma[fixed]).T * edge_root, conditions @ layer)


def svd_layer(matrix: Floats, cutoff: float) -> tuple[Floats, Floats]:
    """Return U and V/σ for the directions with σ/σ_max > cutoff, so that matrix·(V/σ) = U is orthonormal."""
    try:
        left, sigma, right = linalg.svd(matrix, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:
        left, sigma, right = linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    rank = int((sigma > cutoff * sigma[0]).sum())
    return left[:, :rank], right[:rank].T / sigma[:rank]
