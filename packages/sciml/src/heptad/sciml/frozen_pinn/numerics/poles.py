"""Where a solution in the plane is likely to be singular, and random neurons for those places."""

from collections.abc import Sequence

import numpy as np

from ..statement.expressions import Floats
from ..statement.shapes import Ball, Box, Domain, Polygon, Shape
from .features import Pole

MOST_CORNERS = 16


def draw_poles(domain: Domain, spots: Sequence[Box], count: int, rng: np.random.Generator) -> tuple[Pole, ...]:
    """Share about `count` neurons among the holes, the spots and the outer corners, of which the outward get fewest."""
    places = [(*_hole(hole, domain, rng), 3) for hole in domain.holes] + _corners(domain)
    for spot in spots:
        radius = float((spot.high - spot.low).mean()) / 3
        places.append((complex(*(spot.low + spot.high) / 2), 1 / radius, 1, 0.0, 0.5, 12))
    poles = []
    for position, turn, phase, power, reach, share in places:
        n = count * share // sum(place[-1] for place in places)
        # Flat neurons are nearly harmonic, and steep ones reach the higher terms.
        weights = rng.standard_normal((n, 3)) * np.exp(rng.uniform(-2.5, 0, (n, 1)))
        weights[:, 0] /= reach
        weights[::4, 1:] = 0
        weights[1::4, 0] = 0
        poles.append(Pole(position, turn, phase, power, weights, rng.uniform(-1, 1, n)))
    return tuple(poles)


def _hole(hole: Shape, domain: Domain, rng: np.random.Generator) -> tuple[complex, complex, complex, float, float]:
    if isinstance(hole, Ball):
        centre, radius = hole.centre, hole.radius
    else:
        points = hole.sample(500, rng)
        depths = hole.depth(points)
        centre, radius = points[depths.argmax()], depths.max() * (hole.high - hole.low).max()
    return complex(*centre), 1 / radius, 1, -1.0, max(1.0, np.log(domain.half.max() / radius) / 2)


def _corners(domain: Domain) -> list[tuple[complex, complex, complex, float, float, int]]:
    """Return the sharpest corners whose branch cut, the outward bisector, stays clear of the domain."""
    outer = domain.outer
    if isinstance(outer, Ball):
        return []
    (left, bottom), (right, top) = outer.low, outer.high
    if not isinstance(outer, Polygon):
        outer = Polygon(np.array([[left, bottom], [right, bottom], [right, top], [left, top]]))
    size = 2 * float(np.linalg.norm(domain.half))
    places = []
    for k in [k for k in np.argsort(outer.turns) if abs(outer.turns[k]) > 0.3][:MOST_CORNERS]:
        outward: Floats = outer.normals[k] + outer.normals[k - 1]
        outward /= np.linalg.norm(outward)
        if (outer.depth(outer.vertices[k] + size * np.linspace(1e-3, 1, 500)[:, None] * outward) < 0).all():
            angle = np.pi - outer.turns[k]
            # The leading term is ζ^(π/angle), or its square root where the kind of condition changes.
            power = np.pi / angle / (1 if angle > np.pi else 2)
            turn = -1 / complex(*outward) / (size / 2)
            places.append(
                (complex(*outer.vertices[k]), turn, -1j, min(power, 2.0), angle / 2, 3 if angle > np.pi else 1)
            )
    return places
