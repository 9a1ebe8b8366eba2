"""Steady equations: least squares on the equation and its conditions together, by Gauss–Newton if they are nonlinear."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy import linalg

from ..statement.equations import Equations
from ..statement.expressions import ZERO, Expression, Floats, Jet, evaluate
from .blocks import Block, on_grid
from .features import Activations
from .histories import Panels
from .layout import Layout, Settings, Trace, columns, finite, lay_out
from .nodes import Nodes
from .planning import spacing_at
from .residual import field_sizes, field_values, mean_square, squared_residual
from .runs import Diverged, Run
from .spacing import even_spacing

MOST_STEPS = 40
# A smooth residual does more harm than one at the highest wavenumber, so the interior counts for more.
INSIDE = 10.0
Row = tuple[Expression, Mapping[Jet, Expression], Activations | Trace, Nodes, str]


def settle(
    equations: Equations,
    settings: Settings,
    rng: np.random.Generator,
    tick: Callable[[float], None],
    pilot: Run | None = None,
    *,
    frozen: bool = False,
) -> Run:
    """Solve a steady problem. `pilot` is the first guess, and shows where neurons are needed or, if `frozen`, lends its own."""
    fields = equations.fields

    def guess(x: Floats) -> Floats:
        if pilot:
            return on_grid(pilot.blocks, x, np.zeros(1))[..., 0].T
        return np.hstack(
            [finite(equations.initial.get(Jet(u), ZERO), columns(x), equations.domain, "initial") for u in fields]
        )

    if pilot and frozen:
        layout = pilot.layouts[0]
    else:
        spacing, box = None, equations.domain.outer
        if equations.domain.dimension == 1:
            spacing = (
                spacing_at(equations, settings, pilot.layouts, pilot.blocks, 0)
                if pilot
                else even_spacing(box.low[0], box.high[0])
            )
        layout = lay_out(equations, settings, (0.0, 1.0), rng, guess if pilot else None, spacing)
    nodes = layout.collocation.interior
    neurons = Activations(layout.features, nodes.points)
    rows: list[Row] = [
        (f, a, neurons, nodes, "equation") for f, a in zip(equations.right, equations.slopes, strict=True)
    ]
    for condition in equations.conditions:
        trace = Trace(condition, layout, layout.collocation)
        rows.append((condition.expression, condition.slopes, trace, trace.nodes, condition.place))
    weights = np.zeros((len(fields), len(layout.features)))
    if not equations.linear:
        root = np.sqrt(nodes.weights)[:, None]
        weights = least_squares(root * neurons.matrix(Jet("")), root * guess(nodes.points), 1e-8).T
    weights = _gauss_newton(equations, layout, rows, weights, settings.cutoff, tick)
    by_field = {Jet(u): c[:, None] for u, c in zip(fields, weights, strict=True)}
    fresh = layout.fresh.interior
    values = Activations(layout.features, fresh.points).values(Jet(""), weights.T)
    sizes = field_sizes(
        equations, {part: math.sqrt(mean_square(values[:, [k]], fresh)) for k, part in enumerate(by_field)}
    )
    square = squared_residual(equations, layout, np.zeros(1), by_field, sizes)
    block = Block(
        layout.features, tuple(by_field.values()), (0,) * len(fields), Panels(np.arange(2.0), np.ones((1, 1, 1)))
    )
    residual = math.sqrt(square) if square >= 0 else math.inf
    return Run(replace(settings, integrator="none", boundary="rows"), (layout,), (block,), residual, sizes)


def least_squares(matrix: Floats, right: Floats, cutoff: float) -> Floats:
    """Minimise ‖matrix·c − right‖ with the directions below `cutoff` damped. It is the SVD layer at a third of the cost."""
    (n, m), k = matrix.shape, right.shape[1]
    stacked = np.zeros((n + m, m + k), order="F")
    stacked[:n, :m], stacked[:n, m:] = matrix, right
    np.fill_diagonal(stacked[n:, :m], cutoff * (np.linalg.norm(matrix) or 1.0))
    triangle = linalg.qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]
    return np.asarray(linalg.solve_triangular(triangle[:m, :m], triangle[:m, m:], check_finite=False))


def _gauss_newton(
    equations: Equations, layout: Layout, rows: list[Row], weights: Floats, cutoff: float, tick: Callable[[float], None]
) -> Floats:
    """Take steps, halved until the misfit falls. Each row is divided by its operator's gain, to weigh as an error in u."""
    fields, (count, width) = equations.fields, weights.shape

    def state(row: Row, weights: Floats) -> dict[object, Floats]:
        return field_values(
            [row[0]], row[2], row[3], {Jet(u): c[:, None] for u, c in zip(fields, weights, strict=True)}
        )

    # A field that only appears differentiated is known up to a constant. Its mean is set to zero.
    used = {
        jet.field
        for _, slopes, where, _, _ in rows
        for jet in slopes
        if not jet.order and not getattr(where, "periodic", False)
    }
    mean = rows[0][3].weights @ rows[0][2].operator({Jet(""): np.ones(1)}) if used != set(fields) else np.zeros(width)
    gauge = np.kron(np.eye(count)[[u not in used for u in fields]], mean)
    for _ in range(MOST_STEPS):
        tick(0.0)
        blocks, misfits, factors = [gauge], [gauge @ weights.reshape(-1, 1)], []
        for row in rows:
            expression, slopes, neurons, nodes, place = row
            values = state(row, weights)
            place += "" if equations.linear else ", with the first guess in `initial`"
            coefficients = {jet: finite(a, values, layout.domain, place) for jet, a in slopes.items()}
            gain = layout.gain(coefficients, nodes)
            factors.append(
                (INSIDE if row[2] is rows[0][2] else 1)
                * np.sqrt(nodes.weights)[:, None]
                / np.maximum(gain, 1e-6 * gain.max() or 1.0)
            )
            parts = [
                neurons.operator({j: a * factors[-1] for j, a in coefficients.items() if j.field == u}) for u in fields
            ]
            blocks.append(np.hstack(parts) if count > 1 else parts[0])
            misfits.append(factors[-1] * finite(expression, values, layout.domain, place))
        matrix, misfit = np.vstack(blocks), np.vstack(misfits)
        del blocks, parts
        # The damping holds the whole of c small, and not just its change.
        step = (
            least_squares(matrix, matrix @ weights.reshape(-1, 1) - misfit, cutoff / 100).reshape(count, width)
            - weights
        )
        if equations.linear:
            return np.asarray(weights + step)
        before, predicted = np.linalg.norm(misfit), np.linalg.norm(misfit + matrix @ step.reshape(-1, 1))
        if predicted > 0.9 * before or before == 0:
            return weights
        for share in 0.5 ** np.arange(12):
            trial = weights + share * step
            misfits = [f * evaluate(row[0], state(row, trial)) for f, row in zip(factors, rows, strict=True)]
            if np.linalg.norm(np.vstack([gauge @ trial.reshape(-1, 1), *misfits])) < before:
                weights = trial
                break
        else:
            if before > 100 * predicted and before > 1e-8 * np.linalg.norm(rows[0][2].values(Jet(""), weights.T)):
                break
            return weights
    raise Diverged(math.nan)
