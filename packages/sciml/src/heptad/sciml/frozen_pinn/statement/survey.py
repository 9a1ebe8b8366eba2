"""A close look at a problem's known functions, so that what is small in space or short in time is not missed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy import ndimage

from .calculus import total
from .expressions import Call, Expression, Floats, T, Variable, call, coordinates, evaluate, jets, leaves
from .shapes import Box, Domain

# Time is looked at in CELLS cells of FINE samples each, the plane on a grid of SIDE², and space at PROBES points.
CELLS, FINE, SIDE, PROBES = 200, 128, 600, 300_000
MOST_SPOTS = 6


@dataclass(frozen=True, eq=False)
class Peak:
    """Somewhere at `time`, a known function is at least `height` away from its `usual` value."""

    function: Expression
    time: float
    usual: float
    height: float


def known_parts(expressions: Iterable[Expression]) -> list[Expression]:
    """Return the largest parts of some expressions that vary, and hold no unknown."""
    found: list[Expression] = []
    for expression in expressions:
        if jets(expression):
            parts = expression.arguments if isinstance(expression, Call) else ()
            if isinstance(expression, Call) and expression.name == "+":
                # Terms that cancel are no feature of their sum.
                sources = [part for part in parts if not jets(part)]
                parts = (*(part for part in parts if jets(part)), *([call("+", *sources)] if sources else []))
            found += known_parts(parts)
        elif leaves(expression) and not isinstance(expression, Variable):
            found.append(expression)
    return list(dict.fromkeys(found))


def sampled(function: Expression, points: Floats, times: Floats) -> Floats:
    """Return a function at (n, d) points and m times, as real (n, m) values that are 0 where it is not finite."""
    values = {variable: x[:, None] for variable, x in coordinates(points).items()} | {T: times}
    result = np.nan_to_num(evaluate(function, values), posinf=0, neginf=0)
    return np.broadcast_to(np.real(result) + np.imag(result), (len(points), len(times)))


def too_abrupt(expression: Expression, axis: int, domain: Domain, t: float) -> bool:
    """Tell whether a known part changes along an axis by more than its derivative, at close points, accounts for."""
    if domain.dimension > 3:
        return False
    low, high = domain.outer.low[axis], domain.outer.high[axis]
    x = np.linspace(low + 0.002 * (high - low), high - 0.002 * (high - low), 20_000)
    for start in domain.sample(1 if domain.dimension == 1 else 6, np.random.default_rng(0)):
        line = np.tile(start, (len(x), 1))
        line[:, axis] = x
        inside = domain.depth(line) > 0.002
        for part in (part for part in known_parts([expression]) if Variable(axis) in leaves(part)):
            f, slope = (sampled(g, line, np.array([t]))[:, 0] for g in (part, total(part, axis)))
            missed = np.abs(np.diff(f) - np.diff(x) * (slope[1:] + slope[:-1]) / 2)[inside[1:] & inside[:-1]]
            if missed.size and missed.max() > 0.01 * np.ptp(f[inside]) + 1e-9 * np.abs(f[inside]).max():
                return True
    return False


def events(
    functions: Sequence[Expression], points: Floats, time: tuple[float, float], switches: Floats
) -> list[tuple[float, float, float]]:
    """Return the start, the end and the longest safe step of each stretch in which the functions change quickly."""
    times = np.linspace(*time, CELLS * FINE + 1)
    strides = np.full(CELLS, FINE)
    for function in functions:
        for values in sampled(function, points[: 1 if leaves(function) == {T} else None], times):
            stride, margin = FINE, 0.01 * np.ptp(values) + 1e-12 * np.abs(values).max()
            while stride > 1:
                misfit = np.abs(values - np.interp(times, times[::stride], values[::stride]))
                if not (rough := misfit[:-1].reshape(CELLS, FINE).max(axis=1) > margin).any():
                    break
                stride //= 2
                strides[rough] = np.minimum(strides[rough], stride)
    edges = times[::FINE]
    # A switch is stepped to exactly.
    strides[np.clip(np.searchsorted(edges, switches) - 1, 0, CELLS - 1)] = FINE
    found = []
    for quick, group in groupby(range(CELLS), lambda k: strides[k] < FINE):
        if quick and (cells := list(group)):
            found.append((edges[cells[0]], edges[cells[-1] + 1], 2 * strides[cells].min() * (times[1] - times[0])))
    return found


def spots(functions: Sequence[tuple[Expression, float]], domain: Domain) -> list[Box]:
    """Return boxes about the small places in the plane where some functions, each at its time, change the most."""
    axes = np.linspace(domain.outer.low, domain.outer.high, SIDE)
    points = np.stack(np.meshgrid(*axes.T, indexing="ij"), axis=-1).reshape(-1, 2)
    found: list[Box] = []
    for function, t in functions:
        values = sampled(function, points, np.array([t])).reshape(SIDE, SIDE)
        slopes = np.hypot(*np.gradient(values))
        steep = slopes > max(0.05 * slopes.max(), 1e-12 * np.abs(values).max())
        for rows, columns in ndimage.find_objects(ndimage.label(steep)[0])[: 4 * MOST_SPOTS]:
            box = Box(axes[[rows.start, columns.start], [0, 1]], axes[[rows.stop - 1, columns.stop - 1], [0, 1]])
            centre, extent = (box.low + box.high)[None] / 2, (box.high - box.low) / domain.half
            new = all(other.depth(centre)[0] < 0 for other in found)
            if 0 < extent.min() <= extent.max() < 0.6 and domain.depth(centre)[0] > 0 and new:
                found.append(box)
    return found[:MOST_SPOTS]


def peaks(functions: Sequence[tuple[Expression, float]], domain: Domain) -> list[Peak]:
    """Return the functions that keep to one value over most of the domain, and leave it somewhere."""
    points, found = domain.sample(PROBES, np.random.default_rng(0)), []
    for function, t in functions:
        values = sampled(function, points, np.array([t]))[:, 0]
        distances = np.sort(np.abs(values - (usual := float(np.median(values)))))
        if distances[int(0.9 * PROBES)] < 1e-3 * distances[-3]:
            found.append(Peak(function, t, usual, distances[-3]))
    return found
