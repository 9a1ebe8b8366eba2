"""Resampling on a line: a density of points that grows where the solution is steep."""

import math
from dataclasses import dataclass

import numpy as np

from ..statement.expressions import Floats
from .nodes import Nodes, gauss

KNOTS = 1025
PANEL = 16
# The finest spacing, as a share of the line; and how fast the wanted spacing may grow with distance.
FINEST, GRADING = 1e-4, 0.7


@dataclass(frozen=True, eq=False)
class Spacing:
    """A smooth rising map x(ξ) from [0, 1], held at evenly spaced ξ. Even steps in ξ have the wanted density in x."""

    positions: Floats

    def at(self, xi: Floats) -> Floats:
        """Return x(ξ). Beyond the ends, it goes on in a straight line."""
        x = self.positions
        beyond = np.minimum(xi, 0) * (x[1] - x[0]) + np.maximum(xi - 1, 0) * (x[-1] - x[-2])
        return np.asarray(np.interp(xi, np.linspace(0, 1, len(x)), x) + beyond * (len(x) - 1))

    def density(self, x: Floats) -> Floats:
        """Return dξ/dx."""
        return np.asarray(1 / np.interp(x, self.positions, np.gradient(self.positions) * (len(self.positions) - 1)))

    def nodes(self, n: int) -> Nodes:
        """Return Gauss points on panels of equal mass. Those at the ends are split, as modes are steepest there."""
        panels = max(2, math.ceil(n / PANEL))
        near = np.array([0.1, 0.4]) / panels
        edges = self.at(np.sort(np.concatenate([np.linspace(0, 1, panels + 1), near, 1 - near])))
        unit, weights = gauss(PANEL)
        lengths = np.diff(edges)[:, None]
        return Nodes((edges[:-1, None] + lengths * unit).reshape(-1, 1), (lengths * weights).ravel() / lengths.sum())

    def fresh_nodes(self, n: int, rng: np.random.Generator) -> Nodes:
        """Return a random point in each of n cells of equal mass."""
        lengths = np.diff(self.at(np.linspace(0, 1, n + 1)))
        return Nodes(self.at((np.arange(n) + rng.random(n)) / n)[:, None], lengths / lengths.sum())


def steepness(x: Floats, values: Floats, periodic: bool) -> Floats:
    """Return 1/ℓ for each column of `values` (n, m), where ℓ(x) is the distance over which it changes.

    The k-th derivative gives ℓ = (range / |∂ᵏu|)^(1/k), and k goes up to 3. Then ℓ is lowered until it grows by no
    more than GRADING per unit of distance, so that the points thin out gradually around a shock.
    """
    length = x[-1] - x[0]
    rate, derivative = (
        np.full(values.shape, 2 / length),
        values / (max(np.ptp(values), 1e-3 * np.abs(values).max()) or 1.0),
    )
    for k in (1, 2, 3):
        derivative = np.gradient(derivative, x, axis=0, edge_order=2)
        rate = np.maximum(rate, np.abs(derivative) ** (1 / k))
    ell, ramp = np.maximum(1 / rate, FINEST * length), GRADING * (x - x[0])[:, None]
    for _ in range(1 + periodic):
        if periodic:
            ell[[0, -1]] = ell[[0, -1]].min(axis=0)
        ell = np.minimum.accumulate(ell - ramp) + ramp
        ell = np.minimum.accumulate((ell + ramp)[::-1])[::-1] - ramp
    return np.asarray(1 / ell)


def spacing_for(x: Floats, density: Floats, smoothing: float) -> Spacing:
    """Return the spacing with a density given at the points x, smoothed over a width `smoothing` in ξ."""
    mass = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(x)))
    positions = np.interp(np.linspace(0, mass[-1], KNOTS), mass, x)
    smooth = x[0] + blurred((positions - x[0])[None, :, None], smoothing * KNOTS, periodic=False).ravel()
    smooth[[0, -1]] = x[[0, -1]]
    return Spacing(smooth)


def blurred(values: Floats, width: float, periodic: bool) -> Floats:
    """Return (fields, n, m) values after a Gaussian blur of `width` entries along n. Straight lines are kept."""
    n = values.shape[1]
    reach = min(n - 1, math.ceil(5 * width))
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    if periodic:
        padded = np.pad(values[:, :-1], ((0, 0), (reach, reach + 1), (0, 0)), mode="wrap")
    else:
        padded = np.pad(values, ((0, 0), (reach, reach), (0, 0)), mode="reflect", reflect_type="odd")
    return np.apply_along_axis(np.convolve, 1, padded, kernel / kernel.sum(), mode="valid")
