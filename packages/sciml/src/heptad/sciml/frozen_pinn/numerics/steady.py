"""Steady problems: least squares on the equation and its conditions together, by Gauss–Newton if it is nonlinear."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from ..statement.equations import Equations
from ..statement.expressions import ZERO, Expression, Floats, Jet, evaluate
from .blocks import Block, on_grid
from .failures import Diverged
from .features import Activations
from .histories import Panels
from .layout import Layout, Settings, Trace, columns, finite, lay_out
from .nodes import Nodes
from .planning import first_spacing, spacing_at
from .residual import driven_sizes, field_sizes, field_values, mean_square, squared_residual
from .runs import Run

MOST_STEPS = 40
# A smooth residual does more harm than one at the highest wavenumber, so the interior counts for more.
INSIDE = 10.0
_NOW = np.zeros(1)


@dataclass(frozen=True, eq=False)
class _Rows:
    """One equation or condition at its collocation points."""

    expression: Expression
    slopes: Mapping[Jet, Expression]
    neurons: Activations | Trace
    nodes: Nodes
    place: str
    weight: float

    def values(self, fields: tuple[str, ...], weights: Floats) -> dict[Any, Any]:
        return field_values([self.expression], self.neurons, self.nodes, _by_field(fields, weights))

    def mean(self, layout: Layout, slopes: Mapping[Jet, Floats]) -> Floats:
        """Return weights for the rows' mean misfit, over the gain of the slowest mode, which that mean acts on.

        It keeps sources and fluxes in balance, and shows a problem in which they cannot be.
        """
        shares = self.nodes.weights
        return np.asarray(shares / (shares @ layout.gain(slopes, self.nodes, slowest=True)[:, 0] or 1.0))


def settle(
    equations: Equations,
    settings: Settings,
    rng: np.random.Generator,
    tick: Callable[[float], None],
    pilot: Run | None = None,
    *,
    frozen: bool = False,
) -> Run:
    """Solve a steady problem. `pilot` is the first guess and guides the neurons, or if `frozen` lends its own."""
    fields, domain = equations.fields, equations.domain

    def guess(x: Floats) -> Floats:
        if pilot:
            return on_grid(pilot.blocks, x, _NOW)[..., 0].T
        return np.hstack([finite(equations.initial.get(Jet(u), ZERO), columns(x), domain, "initial") for u in fields])

    spacing = first_spacing(equations, settings, None) if domain.dimension == 1 else None
    if pilot and frozen:
        layout = pilot.layouts[0]
    else:
        spacing = spacing_at(equations, settings, pilot.layouts, pilot.blocks, 0) if pilot and spacing else spacing
        layout = lay_out(equations, settings, (0.0, 1.0), rng, guess if pilot else None, spacing)
    nodes, fresh = layout.collocation.interior, layout.fresh.interior
    neurons = Activations(layout.features, nodes.points)
    inside = [
        _Rows(f, a, neurons, nodes, "equation", INSIDE) for f, a in zip(equations.right, equations.slopes, strict=True)
    ]
    traces = [(c, Trace(c, layout, layout.collocation)) for c in equations.conditions]
    edges = [_Rows(c.expression, c.slopes, trace, trace.nodes, c.place, 1.0) for c, trace in traces]
    weights = np.zeros((len(fields), len(layout.features)))
    if not equations.linear:
        root = np.sqrt(nodes.weights)[:, None]
        weights = least_squares(root * neurons.matrix(Jet("")), root * guess(nodes.points), 1e-8).T
    units = np.array([pilot.sizes[Jet(u)] if pilot and len(fields) > 1 else 1.0 for u in fields])
    weights = _gauss_newton(equations, layout, [*inside, *edges], weights, units, settings.cutoff, tick)
    by_field = _by_field(fields, weights)
    values = Activations(layout.features, fresh.points).values(Jet(""), weights.T)
    norms = {part: math.sqrt(mean_square(values[:, [k]], fresh)) for k, part in enumerate(by_field)}
    sizes = field_sizes(equations, driven_sizes(equations, layout, _NOW, by_field, norms))
    square = squared_residual(equations, layout, _NOW, by_field, sizes)
    imbalance = 0.0
    for rows in (*inside, *edges):
        known = rows.values(fields, weights)
        slopes = {jet: evaluate(a, known) * sizes[Jet(jet.field)] for jet, a in rows.slopes.items()}
        imbalance += float(rows.mean(layout, slopes) @ evaluate(rows.expression, known)[:, 0]) ** 2
    if imbalance > max(9 * square, 1e-10) and len(_gauge(equations, inside[0])):
        raise Diverged(math.nan)
    square += imbalance
    constant = Panels(np.arange(2.0), np.ones((1, 1, 1)))
    block = Block(layout.features, tuple(by_field.values()), (0,) * len(fields), constant)
    residual = math.sqrt(square) if square >= 0 else math.inf
    return Run(replace(settings, integrator="none", boundary="rows"), (layout,), (block,), residual, sizes)


def least_squares(matrix: Floats, right: Floats, cutoff: float) -> Floats:
    """Minimise ‖matrix·c − right‖ with the directions below `cutoff` damped: the SVD layer, for the price of a QR."""
    (n, m), k = matrix.shape, right.shape[1]
    stacked = np.zeros((n + m, m + k), order="F")
    stacked[:n, :m], stacked[:n, m:] = matrix, right
    np.fill_diagonal(stacked[n:, :m], cutoff * (np.linalg.norm(matrix) or 1.0))
    triangle = linalg.qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]
    return np.asarray(linalg.solve_triangular(triangle[:m, :m], triangle[:m, m:], check_finite=False))


def _by_field(fields: tuple[str, ...], weights: Floats) -> dict[Jet, Floats]:
    return {Jet(u): c[:, None] for u, c in zip(fields, weights, strict=True)}


def _weighted(factor: Floats, mean: Floats, values: Floats) -> list[Floats]:
    return [factor * values, mean @ values]


def _gauge(equations: Equations, inside: _Rows) -> Floats:
    """Return rows for the means of the fields that appear only differentiated, and so are known up to a constant."""
    groups = [*equations.slopes, *(c.slopes for c in equations.conditions if not c.periodic)]
    pinned = {jet.field for slopes in groups for jet in slopes if not jet.order}
    mean = inside.nodes.weights @ inside.neurons.operator({Jet(""): np.ones(1)})
    return np.kron(np.eye(len(equations.fields))[[u not in pinned for u in equations.fields]], mean).astype(float)


def _gauss_newton(
    equations: Equations,
    layout: Layout,
    groups: list[_Rows],
    weights: Floats,
    units: Floats,
    cutoff: float,
    tick: Callable[[float], None],
) -> Floats:
    """Take steps, halved until the misfit falls. Fields count in their `units`, and rows are divided by their gain."""
    fields, gauge = equations.fields, _gauge(equations, groups[0])
    remark = "" if equations.linear else ", with the first guess in `initial`"

    def flat(weights: Floats) -> Floats:
        return (weights / units[:, None]).reshape(-1, 1)

    for _ in range(MOST_STEPS):
        tick(0.0)
        blocks, misfits, factors = [gauge], [gauge @ flat(weights)], []
        for rows in groups:
            known, place = rows.values(fields, weights), rows.place + remark
            slopes = {
                j: finite(a, known, layout.domain, place) * units[fields.index(j.field)] for j, a in rows.slopes.items()
            }
            gain = layout.gain(slopes, rows.nodes)
            factor = rows.weight * np.sqrt(rows.nodes.weights)[:, None] / np.maximum(gain, 1e-6 * gain.max() or 1.0)
            block = np.hstack(
                [rows.neurons.operator({j: a for j, a in slopes.items() if j.field == u}) for u in fields]
            )
            factors.append((factor, rows.mean(layout, slopes)[None]))
            blocks += _weighted(*factors[-1], block)
            misfits += _weighted(*factors[-1], finite(rows.expression, known, layout.domain, place))
        matrix, misfit = np.vstack(blocks), np.vstack(misfits)
        del blocks, block
        # The damping holds the whole of c small, and not just its change.
        aim = least_squares(matrix, matrix @ flat(weights) - misfit, cutoff / 100)
        step = aim.reshape(weights.shape) * units[:, None] - weights
        if equations.linear:
            return np.asarray(weights + step)
        before, predicted = np.linalg.norm(misfit), np.linalg.norm(misfit + matrix @ flat(step))
        if predicted >= 0.9 * before:
            return weights
        for trial in (weights + 0.5**k * step for k in range(12)):
            misfits = [gauge @ flat(trial)]
            for (factor, mean), rows in zip(factors, groups, strict=True):
                misfits += _weighted(factor, mean, evaluate(rows.expression, rows.values(fields, trial)))
            if np.linalg.norm(np.vstack(misfits)) < before:
                weights = trial
                break
        else:
            # No step helps. That is rounding if the misfit is tiny, and otherwise a minimum that is no solution.
            size = np.abs(groups[0].neurons.values(Jet(""), weights.T) / units).max()
            if before < max(100 * predicted, 1e-8 * size):
                return weights
            break
    raise Diverged(math.nan)
