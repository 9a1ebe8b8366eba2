"""The ordinary differential equations for the coefficients, a′ = G⁺[f − LGa − N(Ga)], with the boundary's rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from ..statement.calculus import slopes, total
from ..statement.equations import Condition, Equations
from ..statement.expressions import (
    TIME,
    ZERO,
    Expression,
    Floats,
    Jet,
    Number,
    T,
    add,
    bind,
    jets,
    leaves,
    multiply,
    substitute,
)
from .basis import Basis, make_basis
from .features import Activations
from .layout import Layout, Settings, Trace, columns, finite

# The rate at which a boundary value is pulled to its data, per length of the whole solve.
KAPPA = 1e5


@dataclass(frozen=True, eq=False)
class Forcing:
    """A known term, matrix·values(t), of some rows of the system. `values` takes m times and gives (n, m)."""

    rows: slice
    matrix: Floats
    values: Callable[[Floats], Floats]


class System:
    """y′ = Ay + b + Σ forcings(t) + N(t, y). y holds each field's coefficients, then their rates if it has u_tt."""

    def __init__(self, equations: Equations, layout: Layout, settings: Settings) -> None:
        assert equations.time is not None
        self.equations, self.layout = equations, layout
        self.duration = equations.time[1] - equations.time[0]
        self.nodes = layout.collocation.interior
        self._known = columns(self.nodes.points)
        neurons = Activations(layout.features, self.nodes.points)
        self.conditions = {
            u: [c for c in equations.conditions if next(iter(c.slopes)).field == u] for u in equations.fields
        }
        self.bases = self._bases(neurons, settings)
        parts = [Jet(u, k) for u, order in zip(equations.fields, equations.orders, strict=True) for k in range(order)]
        ends = list(accumulate((self.bases[part.field].layer.shape[1] for part in parts), initial=0))
        self.parts = {part: slice(*ends[k : k + 2]) for k, part in enumerate(parts)}
        self.size = ends[-1]
        self.matrix, self.constant = np.zeros((self.size, self.size)), np.zeros(self.size)
        self.forcings: list[Forcing] = []
        self._jets: dict[Jet, Floats] = {}
        self._terms: list[tuple[slice, Floats, Callable[..., Floats], dict[Jet, Callable[..., Floats]]]] = []
        for k, (u, order) in enumerate(zip(equations.fields, equations.orders, strict=True)):
            if order == 2:
                self.matrix[self.parts[Jet(u)], self.parts[Jet(u, 1)]] = np.eye(self.bases[u].layer.shape[1])
            self._add_equation(k, neurons)
            self._add_boundary(k, settings)

    @property
    def constant_coefficients(self) -> bool:
        """Whether N is zero, so that a matrix exponential solves the system."""
        return not self._terms

    def rate(self, t: float, y: Floats) -> Floats:
        result = self.matrix @ y + self.constant
        for forcing in self.forcings:
            result[forcing.rows] += forcing.matrix @ forcing.values(np.array([t]))[:, 0]
        values = self._values(t, y)
        for rows, inside, term, _ in self._terms:
            result[rows] += inside @ term(values)[:, 0]
        return result

    def jacobian(self, t: float, y: Floats) -> Floats:
        result, values = self.matrix.copy(), self._values(t, y)
        for rows, inside, _, derivatives in self._terms:
            for part, place in self.parts.items():
                if own := [jet for jet in derivatives if _part(jet) == part]:
                    result[rows, place] += inside @ sum(derivatives[jet](values) * self._jets[jet] for jet in own)
        return result

    def fit(self, t: float, values: Mapping[Jet, Floats]) -> Floats:
        """Return the state that is closest to the given values at the collocation points, and meets the conditions."""
        state = self.from_boundary(t)
        for part, place in self.parts.items():
            state[place] += self.bases[part.field].inside @ values[part]
        return state

    def from_boundary(self, t: float) -> Floats:
        """Return the part of a state that the boundary data fix."""
        state = np.zeros(self.size)
        for part, place in self.parts.items():
            data = self._boundary_data(part.field, partial(total, axis=TIME) if part.time else lambda g: g)
            state[place] = self.bases[part.field].edge @ data(np.array([t]))[:, 0]
        return state

    def weights(self, states: Floats) -> dict[Jet, Floats]:
        """Return the neurons' output weights for each field and rate, given states as columns."""
        return {part: self.bases[part.field].layer @ states[place] for part, place in self.parts.items()}

    def _values(self, t: float, y: Floats) -> dict[object, object]:
        return {T: t} | {jet: (matrix @ y[self.parts[_part(jet)]])[:, None] for jet, matrix in self._jets.items()}

    def _bases(self, neurons: Activations, settings: Settings) -> dict[str, Basis]:
        """Return each field's basis. Fields whose conditions differ only in their data share one."""
        layout, bases, made = self.layout, {}, {}
        for u, conditions in self.conditions.items():
            key = tuple((c.sides, *((replace(jet, field=""), a) for jet, a in c.slopes.items())) for c in conditions)
            if key not in made:
                rows, weights = [np.zeros((0, len(layout.features)))], [np.zeros(0)]
                for condition in conditions:
                    trace = Trace(condition, layout, layout.collocation)
                    known = columns(trace.nodes.points)
                    coefficients = {
                        j: finite(a, known, layout.domain, condition.place) for j, a in condition.slopes.items()
                    }
                    gain = layout.gain(coefficients, trace.nodes)[:, 0]
                    rows.append(trace.operator(coefficients))
                    weights.append(trace.nodes.weights / np.where(gain > 0, gain, np.inf) ** 2)
                made[key] = make_basis(
                    neurons.matrix(Jet(u)),
                    self.nodes.weights,
                    np.vstack(rows),
                    np.concatenate(weights),
                    settings.cutoff,
                    settings.boundary,
                    line=layout.domain.dimension == 1,
                )
            bases[u] = made[key]
        return bases

    def _add_equation(self, k: int, neurons: Activations) -> None:
        """Put the terms that are linear with fixed coefficients in A, so that a step costs no points for them."""
        equations, domain = self.equations, self.layout.domain
        u, right = equations.fields[k], equations.right[k]
        rows, inside = self.parts[Jet(u, equations.orders[k] - 1)], self.bases[u].inside
        fixed = {jet: a for jet, a in equations.slopes[k].items() if not jets(a) and T not in leaves(a)}
        for part, place in self.parts.items():
            if own := {j: finite(a, self._known, domain, "equation") for j, a in fixed.items() if _part(j) == part}:
                self.matrix[rows, place] += inside @ (neurons.operator(own) @ self.bases[part.field].layer)
        rest = substitute(right, {j: ZERO for j in jets(right) if j in fixed or j not in equations.slopes[k]})
        if jets(rest):
            for jet in jets(rest):
                self._jets[jet] = neurons.values(jet, self.bases[jet.field].layer)
            derivatives = {jet: bind(a, self._known) for jet, a in slopes(rest).items()}
            self._terms.append((rows, inside, bind(rest, self._known), derivatives))
        else:
            self._force(
                rows, inside, lambda t: finite(rest, self._known | {T: t}, domain, "equation"), T in leaves(rest)
            )

    def _add_boundary(self, k: int, settings: Settings) -> None:
        """Make the misfit e = Bu − g obey (∂_t + κ)^p e = 0. For p = 1 that is (Bu)_t = g_t − κ(Bu − g)."""
        u, p = self.equations.fields[k], self.equations.orders[k]
        moving = any(T in leaves(condition.data) for condition in self.conditions[u])
        if not self.conditions[u] or (settings.boundary == "layer" and not moving):
            return
        basis, rows = self.bases[u], self.parts[Jet(u, p - 1)]
        fixed = {jet: a for jet, a in self.equations.slopes[k].items() if not jets(a) and T not in leaves(a)}
        own = {jet: finite(a, self._known, self.layout.domain, "equation") for jet, a in fixed.items() if not jet.time}
        # The rows hold the boundary only if they outweigh the equation's own fastest rate.
        stiffest = 100 * self.layout.gain(own, self.nodes).max() * (settings.boundary == "rows")
        kappa = max(KAPPA / self.duration**p, stiffest) ** (1 / p)
        factors = [math.comb(p, j) * kappa ** (p - j) for j in range(p + 1)]
        for j in range(p):
            self.matrix[rows, self.parts[Jet(u, j)]] -= factors[j] * (basis.edge @ basis.rows)

        def pull(g: Expression) -> Expression:
            derivatives = accumulate(range(p), lambda previous, _: total(previous, TIME), initial=g)
            return add(*(multiply(Number(factor), d) for factor, d in zip(factors, derivatives, strict=True)))

        self._force(rows, basis.edge, self._boundary_data(u, pull), moving)

    def _force(self, rows: slice, matrix: Floats, values: Callable[[Floats], Floats], moving: bool) -> None:
        if moving:
            self.forcings.append(Forcing(rows, matrix, values))
        else:
            self.constant[rows] += matrix @ values(np.zeros(1))[:, 0]

    def _boundary_data(self, u: str, operation: Callable[[Expression], Expression]) -> Callable[[Floats], Floats]:
        """Return a function of times that stacks an operation on g over a field's conditions."""
        pieces: list[tuple[Expression, dict[Any, Floats], Condition]] = [
            (operation(c.data), columns(self.layout.collocation.boundary[c.sides].points), c)
            for c in self.conditions[u]
        ]
        domain = self.layout.domain
        return lambda t: np.vstack(
            [np.zeros((0, len(t))), *(finite(g, known | {T: t}, domain, c.place) for g, known, c in pieces)]
        )


def _part(jet: Jet) -> Jet:
    return Jet(jet.field, jet.time)
