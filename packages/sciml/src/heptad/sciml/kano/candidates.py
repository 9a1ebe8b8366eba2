"""The terms that a formula may have, and the functions that a learnt edge suggests."""

from collections.abc import Iterable
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.optimize import minimize_scalar

from .grid import COORDINATES, WAVENUMBERS, Array, Grid
from .layer import MODULUS, Layer
from .terms import IMAGINARY, Factor, Product, derivative, power

F = Factor("f")
# The functions that share a rate, and the rates to try on an interval of length 1.
SHAPES = {
    ("sin", "cos"): np.linspace(1, 120, 240),
    ("exp",): np.linspace(-30.25, 30.25, 122),
    ("bell",): np.geomspace(0.5, 3000, 60),
}


def suggested(variable: str, points: Array, values: Array) -> list[Factor]:
    """A wave, an exponential or a bell, if with a straight line it draws the edge far better than a quartic does."""
    length = np.ptp(points)
    if not length:
        return []
    s = (points - points.mean()) / length

    def left(*columns: Array) -> float:
        design = np.column_stack(columns)
        design = design / np.maximum(np.abs(design).max(axis=0), 1e-300)
        return float(np.sum(np.abs(values - design @ np.linalg.lstsq(design, values)[0]) ** 2))

    def factors(rate: float, names: tuple[str, ...]) -> list[Factor]:
        return [Factor(variable, name, float(rate / length ** (2 if name == "bell" else 1))) for name in names]

    def cost(rate: float, names: tuple[str, ...]) -> float:
        if names == ("exp",) and np.abs(rate * points / length).max() > 100:
            return float(np.sum(np.abs(values) ** 2))
        return left(s**0, s, *(factor(points) for factor in factors(rate, names)))

    best: list[Factor] = []
    lowest = 0.1 * left(*(s**n for n in range(5))) - 1e-22 * np.sum(np.abs(values) ** 2)
    for names, rates in SHAPES.items() if lowest > 0 else ():
        n = int(np.argmin([cost(rate, names) for rate in rates]))
        bounds = rates[max(n - 1, 0)], rates[min(n + 1, len(rates) - 1)]
        found = minimize_scalar(cost, bounds=bounds, args=(names,), options={"xatol": 1e-9})
        if found.fun < lowest:
            best, lowest = factors(found.x, names), found.fun
    return best


def harmonics(grid: Grid, a: int, count: int) -> list[Factor]:
    """Waves that fit the axis: whole ones if it is periodic, and half ones otherwise."""
    low, high = grid.axes[a].span
    base = (1 if grid.axes[a].joint else 2) * np.pi / (high - low)
    rates = [float(f"{n * base:.12g}") for n in range(1, count + 1)]
    return [Factor(COORDINATES[a], name, rate) for rate in rates for name in ("sin", "cos")]


def novel(found: Iterable[Factor], known: Iterable[Factor]) -> list[Factor]:
    """Those of `found` whose rates are not within 1% of an earlier one's."""
    kept = list(known)
    start = len(kept)
    for factor in found:
        if not any(factor[:2] == old[:2] and abs(factor.number / old.number - 1) < 0.01 for old in kept):
            kept.append(factor)
    return kept[start:]


def read_edges(layer: Layer, grid: Grid, f: Array, scale: float) -> list[Factor]:
    """What the edges in position and in f suggest. The layer sees f divided by `scale`."""
    found = []
    for edge in layer.edges:
        if edge.variable in COORDINATES:
            points = grid.axes[COORDINATES.index(edge.variable)].points
            found += suggested(edge.variable, points, edge(points))
        elif edge.variable == "f":
            points = np.quantile(f, np.linspace(0.001, 0.999, 200))
            found += suggested("f", points, edge(points / scale))
    return novel(found, _waves(grid))


def candidates(grid: Grid, extra: Iterable[Factor]) -> list[Product]:
    """Simple terms first. Each is a function of position times a function of f and its derivatives."""
    plane = len(grid.axes) == 2
    orders = sorted((o for o in product(range(5), repeat=len(grid.axes)) if sum(o) <= 4), key=sum)
    linear = [Factor(derivative(o)) for o in orders]
    low = [factor for factor, o in zip(linear, orders, strict=True) if 0 < sum(o) <= 2]
    places: list[Product] = [
        tuple(factor for name, n in zip(COORDINATES, o, strict=False) for factor in power(name, n))
        for o in orders
        if sum(o) <= (3 if plane else 4)
    ]
    places += [(factor,) for factor in (*_waves(grid), *extra) if factor.variable in COORDINATES]
    if plane:
        places += product(harmonics(grid, 0, 1), harmonics(grid, 1, 1))
    nonlinear: list[Product]
    if grid.real:
        nonlinear = [power("f", n) for n in range(2, 6)] + [(factor,) for factor in extra if factor.variable == "f"]
        nonlinear += [(*power("f", n), factor) for n in (1, 2) for factor in low]
        nonlinear += [power(a.variable, 2) if a == b else (a, b) for a, b in combinations_with_replacement(low, 2)]
        nonlinear += [(*place, *power("f", n)) for place in places[1:3] for n in (2, 3)]
    else:
        nonlinear = [(*power(MODULUS, n), F) for n in range(1, 5)] + [(*power(MODULUS, 2), factor) for factor in low]
    terms: list[Product] = [(factor,) for factor in linear]
    terms += [(*place, factor) for place in places[1:] for factor in ([F, *low] if plane else linear)]
    terms += nonlinear + places
    return terms if grid.real else [both for term in terms for both in (term, (IMAGINARY, *term))]


def expansion(layer: Layer, terms: list[Product]) -> tuple[int, ...]:
    """The terms into which the layer's nodes could expand."""
    nodes = [node for kan in (*layer.symbols, layer.pointwise) for node in kan]
    coupled = any({COORDINATES[0], WAVENUMBERS[0]} <= {edge.variable for edge in node} for node in nodes)
    nonlinear = any(edge.variable not in COORDINATES for node in layer.pointwise for edge in node if edge.weights.size)
    source = any(all(edge.variable in COORDINATES for edge in node) for node in layer.pointwise)

    def reached(term: Product) -> bool:
        if not (part := operand(term)):
            return source
        if not is_linear(term):
            return nonlinear
        return coupled or part == (F,) or not any(factor.variable in COORDINATES for factor in term)

    return tuple(n for n, term in enumerate(terms) if reached(term))


def operand(term: Product) -> Product:
    """The factors that depend on f."""
    return tuple(factor for factor in term if factor.variable not in COORDINATES and factor != IMAGINARY)


def is_linear(term: Product) -> bool:
    part = operand(term)
    return len(part) == 1 and part[0] == Factor(part[0].variable)


def _waves(grid: Grid) -> list[Factor]:
    return [factor for a in range(len(grid.axes)) for factor in harmonics(grid, a, 4 // len(grid.axes))]
