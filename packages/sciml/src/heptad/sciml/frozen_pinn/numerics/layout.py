"""What is frozen before a solve: the settings, and for each block of time the neurons and the points."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..statement.equations import Condition, Equations
from ..statement.expressions import Expression, Floats, Jet, T, Values, coordinates, evaluate
from ..statement.shapes import Ball, Domain
from ..statement.survey import sampled
from .failures import Unresolved
from .features import Activations, Features
from .nodes import Nodes, boundary_nodes, interior_nodes, random_nodes, toward_extremes
from .sampling import Draw, draw_features
from .spacing import Spacing

# Above three dimensions, the points are chosen among this many times their number.
SPARE = 20


@dataclass(frozen=True)
class Settings:
    """The choices of one solve, as `solve` describes them. With 0 `blocks`, the solution decides."""

    sampler: str = "graded"
    width: int = 60
    scale: float = 1.0
    points: float = 3.0
    cutoff: float = 1e-12
    boundary: str = "layer"
    integrator: str = "auto"
    step_tolerance: float = 1e-4
    blocks: int = 0
    lenient: bool = True  # whether the step tolerance may rise to the error with which the basis holds the start


@dataclass(frozen=True, eq=False)
class Points:
    """Points inside, and on the sides of each condition."""

    interior: Nodes
    boundary: Mapping[tuple[int, ...], Nodes]


@dataclass(frozen=True, eq=False)
class Layout:
    domain: Domain
    span: tuple[float, float]
    features: Features
    collocation: Points
    fresh: Points
    spacing: Spacing | None

    def wavenumbers(self, points: Floats, *, slowest: bool = False) -> Floats:
        """Return about the highest wavenumber that the neurons resolve along each axis, or the domain's `slowest`."""
        d, count = self.domain.dimension, len(self.features)
        if self.spacing and not slowest:
            return 1.5 * count * self.spacing.density(points)
        least = (d / 2 + 2) / d**0.5 if isinstance(self.domain.outer, Ball) else np.pi / 2
        return np.broadcast_to((least if slowest else max(count ** (1 / d), least)) / self.domain.half, points.shape)

    def gain(self, coefficients: Mapping[Jet, Any], nodes: Nodes, *, slowest: bool = False) -> Any:
        """Return Σ |a_α| K^α, shape (n, 1 or m): what an operator makes of a unit wave at those wavenumbers."""
        k = self.wavenumbers(nodes.points, slowest=slowest)
        normal = 1 if nodes.normals is None else np.linalg.norm(k * nodes.normals, axis=1)
        squares = (k**2).sum(axis=1)
        gains = (
            np.abs(a) * (k[:, jet.axes].prod(axis=1) * squares**jet.laplacians * normal**jet.normals)[:, None]
            for jet, a in coefficients.items()
        )
        return sum(gains, np.zeros((len(k), 1)))


def lay_out(
    equations: Equations,
    settings: Settings,
    span: tuple[float, float],
    rng: np.random.Generator,
    guide: Callable[[Floats], Floats] | None,
    spacing: Spacing | None,
) -> Layout:
    domain, d = equations.domain, equations.domain.dimension
    features = draw_features(
        settings.sampler, Draw(domain, settings.width, settings.scale, rng, guide, spacing, equations.spots)
    )
    n = round(settings.points * settings.width)
    groups = dict.fromkeys(condition.sides for condition in equations.conditions)

    def place(inside: int, on_edge: int, fresh: bool) -> Points:
        spare = SPARE if d > 3 else 1
        if spacing:
            nodes = spacing.fresh_nodes(2 * settings.width, rng) if fresh else spacing.nodes(inside)
        else:
            nodes = (random_nodes if fresh else interior_nodes)(domain, spare * inside, rng, equations.spots)
        edges = {sides: boundary_nodes(domain, sides, spare * on_edge, rng, fresh=fresh) for sides in groups}
        thin = partial(toward_extremes, centre=domain.centre, directions=features.weights, share=1 / spare, rng=rng)
        return Points(thin(nodes), {sides: thin(edge) for sides, edge in edges.items()})

    collocation, fresh = place(n, min(n // 2, round(6 * d * n ** (1 - 1 / d))), False), place(1500, 800, True)
    for peak in equations.peaks:
        seen = np.abs(sampled(peak.function, collocation.interior.points, np.array([peak.time])) - peak.usual)
        if (seen > 0.05 * peak.height).sum() < 3:
            raise Unresolved(math.nan)
    return Layout(domain, span, features, collocation, fresh, spacing)


class Trace:
    """The neurons where a condition holds. For a periodic one, they are the difference between opposite sides."""

    def __init__(self, condition: Condition, layout: Layout, points: Points) -> None:
        self.nodes = nodes = points.boundary[condition.sides]
        self._here, self._opposite = Activations(layout.features, nodes.points, nodes.normals), None
        if condition.periodic:
            assert nodes.normals is not None
            self._opposite = Activations(layout.features, nodes.points - 2 * layout.domain.half * nodes.normals)

    def operator(self, coefficients: Mapping[Jet, Floats]) -> Floats:
        return self._here.operator(coefficients) - (self._opposite.operator(coefficients) if self._opposite else 0)

    def values(self, jet: Jet, coefficients: Floats) -> Floats:
        return self._here.values(jet, coefficients) - (
            self._opposite.values(jet, coefficients) if self._opposite else 0
        )


def columns(points: Floats) -> dict[Any, Floats]:
    """Return the coordinates as columns, which broadcast against a row of times."""
    return {variable: values[:, None] for variable, values in coordinates(points).items()}


def finite(expression: Expression, values: Values, domain: Domain, place: str) -> Floats:
    """Evaluate known data on `columns`, and name a point where it has no finite value."""
    shape = np.broadcast_shapes(*(np.shape(value) for value in values.values()))
    result = np.broadcast_to(evaluate(expression, values), shape)
    if not np.isfinite(result).all():
        bad = tuple(np.argwhere(~np.isfinite(result))[0])
        names = dict(zip(columns(domain.centre[None]), domain.coordinates[:4], strict=False)) | {T: "t"}
        where = (f"{name} = {np.broadcast_to(values[v], shape)[bad]:.6g}" for v, name in names.items() if v in values)
        raise InputError(f"{place}: has no finite real value at {', '.join(where)}")
    return result.astype(float, copy=False)
