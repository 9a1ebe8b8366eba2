"""The residual at fresh points, in units of the error that it causes.

Least squares leaves a residual at about the highest wavenumber K that the neurons resolve. An operator of gain λ(K)
answers it with an error of r/λ, and no error grows for longer than the solve lasts.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..statement.equations import Equations
from ..statement.expressions import Expression, Floats, Jet, T, evaluate, jets
from .features import Activations
from .layout import Layout, Trace, columns
from .nodes import Nodes


def mean_square(values: Any, nodes: Nodes) -> float:
    """Return the mean over times and the weighted sum over points of values², given as (n, m)."""
    return float(nodes.weights @ np.broadcast_to(values**2, (len(nodes.weights), np.shape(values)[-1])).mean(axis=1))


def field_values(
    expressions: Sequence[Expression], neurons: Activations | Trace, nodes: Nodes, weights: Mapping[Jet, Floats]
) -> dict[Any, Any]:
    """Return the coordinates, and every unknown of some expressions, given the output weights of each field or rate."""
    wanted = {jet for expression in expressions for jet in jets(expression)}
    return columns(nodes.points) | {jet: neurons.values(jet, weights[Jet(jet.field, jet.time)]) for jet in wanted}


def field_sizes(equations: Equations, norms: Mapping[Jet, float]) -> dict[Jet, float]:
    """Give the two parts of a complex unknown one size, and a size to any that is still zero."""
    duration = equations.time[1] - equations.time[0] if equations.time else 1.0
    largest = max(norm * duration**part.time for part, norm in norms.items()) or 1.0
    sizes: dict[Jet, float] = {}
    for places in equations.unknowns.values():
        own = [equations.fields[k] for k in places]
        size, rate = (math.hypot(*(norms.get(Jet(u, time), 0.0) for u in own)) for time in (0, 1))
        size = size if size > 1e-14 * largest else rate * duration or largest
        sizes |= {Jet(u, time): value for u in own for time, value in enumerate((size, max(rate, size / duration)))}
    return sizes


def driven_sizes(
    equations: Equations, layout: Layout, times: Floats, weights: Mapping[Jet, Floats], norms: Mapping[Jet, float]
) -> dict[Jet, float]:
    """Raise each field's norm to a hundredth of the size at which it would balance the other fields' terms.

    A field that is zero, or nearly so, is then judged by the size of what drives it, and not by its own rounding.
    """
    if len(equations.unknowns) == 1:
        return dict(norms)
    duration, nodes = equations.time[1] - equations.time[0] if equations.time else 1.0, layout.fresh.interior
    values = field_values(equations.right, Activations(layout.features, nodes.points), nodes, weights) | {T: times}
    gains = np.diag([duration**-order * bool(order) for order in equations.orders])
    for row, slopes in zip(gains, equations.slopes, strict=True):
        for jet, a in slopes.items():
            gain = layout.gain({jet: evaluate(a, values) / duration**jet.time}, nodes, slowest=True)
            row[equations.fields.index(jet.field)] += math.sqrt(mean_square(gain, nodes))
    sizes = np.array([norms[Jet(u)] for u in equations.fields])
    balances = np.where(gains > 0, (gains @ sizes)[:, None] / gains, np.inf)
    least = np.diag(balances) if equations.time else balances.min(axis=0)
    return dict(norms) | {
        Jet(u): float(np.fmax(a, b / 100)) for u, a, b in zip(equations.fields, sizes, least, strict=True)
    }


def squared_residual(
    equations: Equations, layout: Layout, times: Floats, weights: Mapping[Jet, Floats], sizes: Mapping[Jet, float]
) -> float:
    """Return the square of the relative error that the equations' and the conditions' residuals stand for.

    `weights` (M, m) are given for each field and each of its derivatives in time, and `sizes` are the fields' norms.
    """
    duration = equations.time[1] - equations.time[0] if equations.time else 1.0

    def share(misfit: Any, slopes: Mapping[Jet, Expression], values: Any, nodes: Nodes, floor: float) -> float:
        scaled = {jet: evaluate(a, values) * sizes[Jet(jet.field)] / duration**jet.time for jet, a in slopes.items()}
        gain = layout.gain(scaled, nodes) + floor
        return mean_square(misfit / np.where(gain > 0, gain, np.inf), nodes)

    nodes = layout.fresh.interior
    rates = [Jet(u, order) for u, order in zip(equations.fields, equations.orders, strict=True)]
    values = field_values([*equations.right, *rates], Activations(layout.features, nodes.points), nodes, weights)
    values[T], result = times, 0.0
    for rate, right, slopes in zip(rates, equations.right, equations.slopes, strict=True):
        left, floor = (values[rate], sizes[Jet(rate.field)] / duration**rate.time) if rate.time else (0.0, 0.0)
        result += share(left - evaluate(right, values), slopes, values, nodes, floor)
    for condition in equations.conditions:
        trace = Trace(condition, layout, layout.fresh)
        values = field_values([condition.expression], trace, trace.nodes, weights) | {T: times}
        result += share(evaluate(condition.expression, values), condition.slopes, values, trace.nodes, 0.0)
    return result
