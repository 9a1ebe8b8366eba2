"""Drawing the neurons. Each sampler works on the domain scaled to [−1, 1] along every axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..statement.expressions import Floats
from ..statement.shapes import Box, Domain, Polygon, directions
from .features import Features
from .poles import draw_poles
from .spacing import Spacing

S = math.atanh(0.5)
# On a line, a graded neuron's two points are this many neurons apart, and this many neurons lie beyond each end.
STRIDE, BEYOND = 6.5, 12


@dataclass(frozen=True, eq=False)
class Draw:
    """What a sampler may use. `guide` gives a solution at hand, shape (n, m) for n points."""

    domain: Domain
    width: int
    scale: float
    rng: np.random.Generator
    guide: Callable[[Floats], Floats] | None = None
    spacing: Spacing | None = None
    spots: Sequence[Box] = ()

    def points(self, n: int) -> Floats:
        """Return random points of the scaled domain, at the resampled density if there is one."""
        points = self.spacing.at(self.rng.random((n, 1))) if self.spacing else self.domain.sample(n, self.rng)
        return self.scaled(points)

    def scaled(self, points: Floats) -> Floats:
        return (points - self.domain.centre) / self.domain.half

    def values(self, scaled: Floats) -> Floats:
        if self.guide is None:
            return np.zeros((len(scaled), 1))
        return np.nan_to_num(self.guide(self.domain.centre + self.domain.half * scaled), posinf=0, neginf=0)


def draw_features(sampler: str, draw: Draw) -> Features:
    """Return the neurons, and the constant 1 as one more that is saturated everywhere."""
    domain = draw.domain
    poles = draw_poles(domain, draw.spots, 2 * draw.width // 5, draw.rng) if sampler == "conformal" else ()
    weights, biases = SAMPLERS[sampler](replace(draw, width=draw.width - sum(len(pole.biases) for pole in poles)))
    return Features(domain.centre, np.vstack([weights / domain.half, 0 * domain.half]), np.append(biases, 40.0), poles)


def pair_neurons(first: Floats, second: Floats, scale: float = 1.0) -> tuple[Floats, Floats]:
    """SWIM's neuron: w = 2s (x₂ − x₁)/‖x₂ − x₁‖² and b = −w·x₁ − s, so that it is −½ at x₁ and +½ at x₂.

    Another `scale` makes it steeper or flatter about the middle of the pair.
    """
    step = second - first
    weights = scale * 2 * S * step / (step**2).sum(axis=1, keepdims=True)
    return weights, -(weights * first).sum(axis=1) - scale * S


def elm(draw: Draw) -> tuple[Floats, Floats]:
    """Gaussian weights and uniform biases."""
    eta = max(draw.scale, 1.0)
    return draw.rng.normal(0, draw.scale, (draw.width, draw.domain.dimension)), draw.rng.uniform(-eta, eta, draw.width)


def swim(draw: Draw) -> tuple[Floats, Floats]:
    """Pairs of points, drawn in proportion to the slope of the solution between them."""
    return _by_slope(draw, draw.points(8 * draw.width), draw.points(8 * draw.width))


def projected(draw: Draw) -> tuple[Floats, Floats]:
    """SWIM, with each pair first projected on the solution's gradient at its first point."""
    first, second = draw.points(4 * draw.width), draw.points(4 * draw.width)
    count, dimension = first.shape
    chosen = np.arange(count), draw.rng.integers(draw.values(first[:1]).shape[1], size=count)
    gradient = np.column_stack(
        [(draw.values(first + h) - draw.values(first - h))[chosen] for h in 1e-4 * np.eye(dimension)]
    )
    flat = ~gradient.any(axis=1)
    gradient[flat] = (second - first)[flat]
    gradient /= np.abs(gradient).max(axis=1, keepdims=True)
    along = ((second - first) * gradient).sum(axis=1) / (gradient**2).sum(axis=1)
    return _by_slope(draw, first, first + along[:, None] * gradient, nearest=0.5)


def axial(draw: Draw) -> tuple[Floats, Floats]:
    """ELM with each neuron along one axis, for a solution that is a sum of functions of single coordinates."""
    rng, d = draw.rng, draw.domain.dimension
    steepness = draw.scale * rng.uniform(0.5, 1.5, (draw.width, 1))
    eta = max(draw.scale, 1.0)
    return steepness * np.eye(d)[np.arange(draw.width) % d], rng.uniform(-eta, eta, draw.width)


def graded(draw: Draw, *, near_rims: bool = True) -> tuple[Floats, Floats]:
    """SWIM pairs that are spread evenly, and lie as close together as the number of neurons can support."""
    rng, width, d = draw.rng, draw.width, draw.domain.dimension
    if draw.spacing:
        inside = max(width - 2 * BEYOND, width // 2)
        xi = (np.arange(width) - (width - inside) / 2 + rng.uniform(0.25, 0.75, width))[:, None] / inside
        first, second = (draw.scaled(draw.spacing.at(xi + side * STRIDE / inside / 2)) for side in (-1, 1))
        return pair_neurons(first, second, draw.scale)
    middles = 1.2 * draw.points(width)
    lengths = 10 / width ** (1 / d) / rng.uniform(0.6, 1.0, width)
    # A solution is singular just behind a hole's rim and at an inward corner, so half the neurons pass through those.
    if near_rims and (spots := _singular_spots(draw, width // 2)):
        middles[: width // 2], lengths[: width // 2] = spots[0], np.minimum(spots[1], lengths[: width // 2])
    steps = lengths[:, None] * directions(width, d, rng) / 2
    return pair_neurons(middles - steps, middles + steps, draw.scale)


def _singular_spots(draw: Draw, n: int) -> tuple[Floats, Floats] | None:
    """Return n points in the holes and near the inward corners, with a length for a pair at each."""
    domain, rng = draw.domain, draw.rng
    corners = [
        vertex
        for shape in (domain.outer, *domain.holes)
        if isinstance(shape, Polygon)
        for vertex in shape.vertices[shape.turns * (1 if shape is domain.outer else -1) < -0.5]
    ]
    if not (count := len(domain.holes) + len(corners)):
        return None
    each = math.ceil(n / count)
    middles = [draw.scaled(hole.sample(each, rng)) for hole in domain.holes]
    lengths = [((hole.high - hole.low) / domain.half).min() * rng.uniform(0.3, 1.0, each) for hole in domain.holes]
    for corner in corners:
        lengths.append(np.exp(rng.uniform(-math.log(each) / 2, 0, each)))
        middles.append(draw.scaled(corner) + lengths[-1][:, None] * rng.uniform(-0.5, 0.5, (each, 2)))
    kept = rng.permutation(each * count)[:n]
    return np.concatenate(middles)[kept], np.concatenate(lengths)[kept]


def _by_slope(draw: Draw, first: Floats, second: Floats, nearest: float = 0.0) -> tuple[Floats, Floats]:
    """Choose among pairs. One closer than `nearest` times the median, or than the points can resolve, is left out."""
    distances = np.linalg.norm(second - first, axis=1)
    least = max(nearest * float(np.median(distances)), 0 if draw.spacing else draw.width ** (-1 / first.shape[1]) / 2)
    usable = distances > min(least, float(np.median(distances)))
    first, second = first[usable], second[usable]
    slopes = np.abs(draw.values(second) - draw.values(first)).max(axis=1) / distances[usable]
    odds = slopes + (1e-3 * slopes.mean() or 1.0)
    chosen = draw.rng.choice(len(odds), draw.width, replace=False, p=odds / odds.sum())
    return pair_neurons(first[chosen], second[chosen], draw.scale)


SAMPLERS: dict[str, Callable[[Draw], tuple[Floats, Floats]]] = {
    "graded": graded,
    "conformal": partial(graded, near_rims=False),
    "elm": elm,
    "swim": swim,
    "projected": projected,
    "axial": axial,
}
