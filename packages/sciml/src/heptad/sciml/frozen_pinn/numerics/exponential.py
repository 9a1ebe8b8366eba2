"""Linear problems without stepping: the forcing joins the state as polynomials, and one exponential solves it all."""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import linalg

from ..statement.expressions import Floats
from .histories import DEGREE, NODES, TO_CHEBYSHEV, Exponential
from .system import Forcing, System

MOST_SIZE, MOST_ADDED, MOST_INTERVALS, MOST_SAMPLES = 1800, 400, 2048, 4_000_000
_ACCURACY = 1e-13
# Column k holds T_k(2s − 1) in powers of s.
_TO_POWERS = np.column_stack(
    [
        np.pad(Chebyshev.basis(k, domain=[0, 1]).convert(kind=Polynomial).coef, (0, DEGREE - k))
        for k in range(DEGREE + 1)
    ]
)


def exponential_history(system: System, start: Floats) -> Exponential | None:
    """Return the solution, or None if the system is nonlinear or large, or its forcing is rough or rich in time."""
    if not system.constant_coefficients or system.size > MOST_SIZE or len(system.equations.switches):
        return None
    intervals = 8 if system.forcings else 1
    shortest = min((step for _, _, step in system.equations.events), default=system.duration)
    while system.forcings and intervals * 8 * shortest < system.layout.span[1] - system.layout.span[0]:
        intervals *= 2
    while True:
        samples = max((forcing.matrix.shape[1] for forcing in system.forcings), default=0) * intervals * len(NODES)
        if intervals > MOST_INTERVALS or samples > MOST_SAMPLES:
            return None
        edges = np.linspace(*system.layout.span, intervals + 1)
        expansions = [_expand(forcing, edges) for forcing in system.forcings]
        if all(expansions):
            break
        intervals *= 2
    n, step = system.size, edges[1] - edges[0]
    # The state gains the constant 1, and the coefficients of each Σ p_k s^k, which obey p_k′ = (k + 1) p_{k+1}.
    inputs, shifts, added = [system.constant[:, None]], [np.zeros((1, 1))], [np.ones((intervals, 1))]
    for forcing, expansion in zip(system.forcings, expansions, strict=True):
        assert expansion is not None
        for shape, powers in zip(*expansion, strict=True):
            inputs.append(np.zeros((n, len(NODES))))
            inputs[-1][forcing.rows, 0] = forcing.matrix @ shape
            shifts.append(np.diag(np.arange(1.0, len(NODES)), 1))
            added.append(powers)
    if len(inputs) * len(NODES) > MOST_ADDED:
        return None
    generator = linalg.block_diag(step * system.matrix, *shifts)
    generator[:n, n:] = step * np.hstack(inputs)
    starts = np.hstack([np.tile(start, (intervals, 1)), *added])
    # The added states take the scale of their input, so that the generator's norm does not follow the units of u.
    scales = np.concatenate(
        [np.full(len(s), np.abs(b).sum() * step or 1.0) for b, s in zip(inputs, shifts, strict=True)]
    )
    generator[:n, n:] /= scales
    starts[:, n:] *= scales
    history = Exponential(edges, generator, starts)
    for k in range(1, intervals):
        starts[k, :n] = (starts[k - 1] + history.ladder[-1] @ starts[k - 1])[:n]
    return history


def _expand(forcing: Forcing, edges: Floats) -> tuple[Floats, Floats] | None:
    """Return a few shapes in space, and for each its polynomial on each interval; or None if those do not fit."""
    times = edges[:-1, None] + np.diff(edges)[:, None] * (NODES + 1) / 2
    series = forcing.values(times.ravel()).reshape(-1, *times.shape) @ TO_CHEBYSHEV.T
    if np.abs(series[..., -2:]).max() > _ACCURACY * np.abs(series).max():
        return None
    left, sigma, right = linalg.svd(series.reshape(len(series), -1), full_matrices=False)
    kept = sigma > _ACCURACY * sigma[0]
    return (left[:, kept] * sigma[kept]).T, right[kept].reshape(-1, *times.shape) @ _TO_POWERS.T
