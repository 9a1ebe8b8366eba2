"""The edge of a Kolmogorov–Arnold network: a base function plus a cubic B-spline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from .grid import Array

Kind = Literal["identity", "plain", "hermitian"]
INTERVALS = {"paper": 10, "small": 5}
MOST_INTERVALS = 80


@cache
def knots(intervals: int, graded: bool) -> Array:
    """Clamped knots on [0, 1]. Graded ones crowd towards 0. Doubling `intervals` keeps every knot."""
    return np.pad(np.linspace(0, 1, intervals + 1) ** (2 if graded else 1), 3, mode="edge")


def local_bsplines(t: Array, s: Array, slope: bool = False) -> tuple[Array, list[Array]]:
    """Cox–de Boor: the first of the four cubic B-splines that reach each `s`, and their values or slopes.

    Beyond the knots `t`, the outermost polynomials go on.
    """
    i = np.clip(np.searchsorted(t, s, side="right") - 1, 3, len(t) - 5)
    near = {offset: t[i + offset] for offset in range(-2, 4)}
    values = [np.ones_like(s)]
    for degree in (1, 2, 3):
        raised = [np.zeros_like(s)]
        for j, value in enumerate(values):
            left, right = near[j + 1 - degree], near[j + 1]
            share = value / (right - left)
            down, up = (-3.0, 3.0) if slope and degree == 3 else (right - s, s - left)
            raised[-1] += down * share
            raised.append(up * share)
        values = raised
    return i - 3, values


def bsplines(t: Array, s: Array) -> Array:
    """All the cubic B-splines on the knots `t`, shape (len(t) − 4, *s.shape)."""
    first, values = local_bsplines(t, s.ravel())
    dense = np.zeros((len(t) - 4, s.size))
    for j, value in enumerate(values):
        dense[first + j, np.arange(s.size)] = value
    return dense.reshape(-1, *s.shape)


@dataclass(frozen=True, eq=False)
class Edge:
    """w₀·(2s − 1)⁴ + Σ w_j B_j(s) of one variable, where s runs from 0 at `low` to 1 at `high`.

    With this base function an edge holds every polynomial up to degree four. A `hermitian` edge is
    u(|ξ|) + i·sign(ξ)·v(|ξ|), the multiplier of a real operator. Its base is s⁴, and its weights are those of u
    and then of v. An `identity` edge has no weights.
    """

    variable: str
    kind: Kind
    low: float
    high: float
    weights: Array

    @classmethod
    def identity(cls, variable: str) -> "Edge":
        return cls(variable, "identity", 0.0, 1.0, np.zeros(0))

    @classmethod
    def zero(cls, variable: str, low: float, high: float, intervals: int, kind: Kind = "plain") -> "Edge":
        size = (intervals + 4) * (2 if kind == "hermitian" else 1)
        return cls(variable, kind, float(low), float(high if high > low else low + 1), np.zeros(size))

    @property
    def intervals(self) -> int:
        return len(self.weights) // (2 if self.kind == "hermitian" else 1) - 4

    @property
    def knots(self) -> Array:
        return knots(self.intervals, self.kind == "hermitian")

    def __call__(self, values: Array) -> Array:
        if self.kind == "identity":
            return values
        if self.kind == "hermitian":
            return np.tensordot(self.weights, self.basis(values), 1)
        s = (values - self.low) / (self.high - self.low)
        first, local = local_bsplines(self.knots, s)
        base = self.weights[0] * self._base(s)
        return np.asarray(sum((self.weights[1 + first + j] * b for j, b in enumerate(local)), base))

    def slope(self, values: Array) -> Array:
        if self.kind == "identity":
            return np.ones(())
        s = (values - self.low) / (self.high - self.low)
        first, local = local_bsplines(self.knots, s, slope=True)
        base = 8 * self.weights[0] * (2 * s - 1) * np.square(2 * s - 1)
        total = sum((self.weights[1 + first + j] * b for j, b in enumerate(local)), base)
        return np.asarray(total / (self.high - self.low))

    def basis(self, values: Array) -> Array:
        """What each weight multiplies, shape (weights, *values.shape)."""
        s = ((np.abs(values) if self.kind == "hermitian" else values) - self.low) / (self.high - self.low)
        rows = np.concatenate([self._base(s)[None], bsplines(self.knots, s)])
        return np.concatenate([rows, 1j * np.sign(values) * rows]) if self.kind == "hermitian" else rows

    def shaped_as(self, function: Callable[[Array], Array]) -> "Edge":
        """The edge on these knots that is nearest to `function`."""
        share = np.linspace(0, 1, 6 * self.intervals + 8)[1:] ** (2 if self.kind == "hermitian" else 1)
        points = self.low + (self.high - self.low) * share
        design, target = self.basis(points).T, function(points)
        if self.kind == "hermitian":
            design, target = np.concatenate([design.real, design.imag]), np.concatenate([target.real, np.imag(target)])
        return replace(self, weights=np.linalg.lstsq(design, target)[0])

    def refined(self) -> "Edge":
        """The same function with twice as many intervals."""
        coarse = self.weights.reshape(-1, self.intervals + 4)
        matrix = _refinement(self.intervals, self.kind == "hermitian")
        return replace(self, weights=np.column_stack([coarse[:, 0], coarse[:, 1:] @ matrix.T]).ravel())

    def roughness(self, core: float = np.inf) -> Array:
        """The squared size of a change to the edge, as a matrix on its weights.

        Polynomials are cheap, so they fill what the data leave open. Beyond ±`core` a change is measured against
        a fourth power, as a symbol may grow that fast.
        """
        s = np.linspace(0, 1, 8 * self.intervals + 8) ** (2 if self.kind == "hermitian" else 1)
        weight = (1 + ((self.low + (self.high - self.low) * s) / core) ** 2) ** -2
        basis = weight * np.concatenate([self._base(s)[None], bsplines(self.knots, s)])
        smooth = basis @ np.linalg.qr(weight[:, None] * np.vander(s, 5))[0]
        metric = basis @ basis.T - 0.99 * smooth @ smooth.T
        metric /= (basis**2).sum(axis=1).mean()
        return np.asarray(np.kron(np.eye(2), metric) if self.kind == "hermitian" else metric)

    def _base(self, s: Array) -> Array:
        return np.square(np.square(s if self.kind == "hermitian" else 2 * s - 1))


@cache
def _refinement(intervals: int, graded: bool) -> Array:
    s = np.linspace(0, 1, 8 * intervals + 8) ** (2 if graded else 1)
    return np.linalg.lstsq(bsplines(knots(2 * intervals, graded), s).T, bsplines(knots(intervals, graded), s).T)[0]
