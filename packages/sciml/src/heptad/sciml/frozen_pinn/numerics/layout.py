"""What is frozen before a solve: the settings, and for each block of time the neurons and the points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..statement.equations import Condition, Equations
from ..statement.expressions import Expression, Floats, Jet, T, Values, coordinates, evaluate
from ..statement.shapes import Domain
from .features import Activations, Features
from .nodes import Nodes, boundary_nodes, interior_nodes, random_nodes
from .sampling import Draw, draw_features
from .spacing import Spacing


@dataclass(frozen=True)
class Settings:
    """The choices of one solve.

    sampler         "graded", "elm", "swim", "projected" or "axial"
    width           the number of neurons
    scale           their steepness, on the domain scaled to [−1, 1]
    points          collocation points per neuron
    cutoff          the SVD layer keeps the directions with σ/σ_max above this
    boundary        "layer" builds the conditions into the basis, and "rows" adds equations for them
    integrator      "exponential", one of SciPy's, or "auto"
    step_tolerance  the integrator's
    blocks          on a line, how many times the neurons are drawn; 0 lets the solution decide
    """

    sampler: str = "graded"
    width: int = 60
    scale: float = 1.0
    points: float = 3.0
    cutoff: float = 1e-12
    boundary: str = "layer"
    integrator: str = "auto"
    step_tolerance: float = 1e-4
    blocks: int = 0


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

    def wavenumbers(self, points: Floats) -> Floats:
        """Return about the highest wavenumber that the neurons resolve along each axis, shape (n, d)."""
        count = len(self.features.biases)
        if self.spacing:
            return 1.5 * count * self.spacing.density(points)
        return np.broadcast_to(count ** (1 / self.domain.dimension) / self.domain.half, points.shape)

    def gain(self, coefficients: Mapping[Jet, Any], nodes: Nodes) -> Any:
        """Return Σ |a_α| K^α, shape (n, 1 or m): what an operator makes of a unit wave at those wavenumbers."""
        k = self.wavenumbers(nodes.points)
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
    features = draw_features(settings.sampler, Draw(domain, settings.width, settings.scale, rng, guide, spacing))
    n = round(settings.points * settings.width)
    if spacing:
        inside = spacing.nodes(n), spacing.fresh_nodes(2 * settings.width, rng)
    else:
        inside = interior_nodes(domain, n, rng), random_nodes(domain, 1500, rng)
    counts = min(n // 2, round(6 * d * n ** (1 - 1 / d))), 800
    groups = dict.fromkeys(condition.sides for condition in equations.conditions)
    collocation, fresh = (
        Points(nodes, {sides: boundary_nodes(domain, sides, count, rng, fresh=fresh) for sides in groups})
        for nodes, count, fresh in zip(inside, counts, (False, True), strict=True)
    )
    return Layout(domain, span, features, collocation, fresh, spacing)


class Trace:
    """The neurons where a condition holds. For a periodic one, they are the difference between opposite sides."""

    def __init__(self, condition: Condition, layout: Layout, points: Points) -> None:
        self.nodes = nodes = points.boundary[condition.sides]
        self.periodic = condition.periodic
        self._here, self._opposite = Activations(layout.features, nodes.points, nodes.normals), None
        if condition.periodic:
            assert nodes.normals is not None
            self._opposite = Activations(layout.features, nodes.points - 2 * layout.domain.half * nodes.normals)

    def operator(self, coefficients: Mapping[Jet, Floats]) -> Floats:
        return self._here.operator(coefficients) - (self._opposite.operator(coefficients) if self._opposite else 0)

    def values(self, jet: Jet, coefficients: Floats) -> Floats:
        return self._here.values(jet, coefficients) - (self._opposite.values(jet, coefficients) if self._opposite else 0)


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
