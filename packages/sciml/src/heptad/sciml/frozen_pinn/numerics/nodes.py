"""Collocation points with weights.

With Gauss rules, least squares at the points is a Galerkin projection, which is as stable as the equation itself.
Random points take over where there is no such rule.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import roots_legendre

from ..statement.expressions import Floats
from ..statement.shapes import Ball, Box, Domain, Polygon, Shape, directions


@dataclass(frozen=True, eq=False)
class Nodes:
    """Points (n, d), their shares of the domain or of the boundary, and on the boundary the outward normals."""

    points: Floats
    weights: Floats
    normals: Floats | None = None


@cache
def gauss(n: int) -> tuple[Floats, Floats]:
    """Return the Gauss–Legendre rule on [0, 1]."""
    points, weights = roots_legendre(n)
    return (points + 1) / 2, weights / 2


def interior_nodes(domain: Domain, n: int, rng: np.random.Generator, spots: Sequence[Box] = ()) -> Nodes:
    """Return about n collocation points. In the plane, some `spots` get points of their own."""
    if domain.dimension == 2:
        return _slabs(domain, n, spots)
    if domain.dimension == 3 and isinstance(domain.outer, Box) and not domain.holes:
        unit, weights = _product_rule(n, 3)
        return Nodes(domain.outer.low + 2 * domain.half * unit, weights)
    return random_nodes(domain, n, rng)


def random_nodes(domain: Domain, n: int, rng: np.random.Generator, spots: Sequence[Box] = ()) -> Nodes:
    """Return n uniform points, and more in each spot."""
    extra = np.vstack([np.zeros((0, domain.dimension)), *(spot.sample(n // 6, rng) for spot in spots)])
    points = np.vstack([domain.sample(n, rng), extra[domain.depth(extra) > 0]])
    density = np.full(len(points), float(n))
    for spot in spots:
        density += (spot.depth(points) > 0) * (n // 6) * np.prod(2 * domain.half / (spot.high - spot.low))
    return Nodes(points, 1 / density / (1 / density).sum())


def boundary_nodes(domain: Domain, sides: Sequence[int], n: int, rng: np.random.Generator, *, fresh: bool) -> Nodes:
    """Return some sides' points, when the whole boundary has about n. `fresh` ones are random."""
    points, weights, normals = [], [], []
    for side in sides:
        shape, k = domain.sides[side]
        share = (domain.shares[side] + 1 / len(domain.sides)) / 2
        x, w, normal = _side(shape, k, math.ceil(n * share) + 1, rng, fresh)
        points.append(x)
        weights.append(w * share)
        normals.append(np.broadcast_to(normal if shape is domain.outer else -normal, x.shape))
    return Nodes(np.concatenate(points), np.concatenate(weights), np.concatenate(normals))


def toward_extremes(nodes: Nodes, centre: Floats, directions: Floats, share: float, rng: np.random.Generator) -> Nodes:
    """Keep a share of the points, favouring those far out along some directions, with weights that make up for it.

    In many dimensions, nearly all of a domain projects close to its centre. Neurons that share a direction would be
    free to do anything in the rest.
    """
    if share == 1:
        return nodes
    offsets = nodes.points - centre
    reach = ((offsets @ (directions.T @ directions)) * offsets).sum(axis=1)
    odds = (reach / reach.max()) ** 4
    chances = np.minimum(share * (1 + odds / odds.mean()) / 2, 1)
    kept = rng.random(len(chances)) < chances
    kept[reach.argmax()] = True
    normals = None if nodes.normals is None else nodes.normals[kept]
    return Nodes(nodes.points[kept], (nodes.weights / chances)[kept], normals)


def _side(shape: Shape, k: int, n: int, rng: np.random.Generator, fresh: bool) -> tuple[Floats, Floats, Floats]:
    d = len(shape.low)
    if isinstance(shape, Ball):
        angles = 2 * np.pi * (np.arange(n) + rng.random()) / n
        normals = np.column_stack([np.cos(angles), np.sin(angles)]) if d == 2 else directions(n, d, rng)
        return shape.centre + shape.radius * normals, np.full(n, 1 / n), normals
    if d == 1:
        unit, weights = np.zeros((1, 0)), np.ones(1)
    elif d <= 3 and not fresh:
        unit, weights = _product_rule(n, d - 1)
    else:
        unit, weights = rng.random((n, d - 1)), np.full(n, 1 / n)
    if isinstance(shape, Polygon):
        return shape.vertices[k] + unit * shape.edges[k], weights, shape.normals[k]
    points = shape.low + (shape.high - shape.low) * np.insert(unit, k // 2, k % 2, axis=1)
    return points, weights, np.eye(d)[k // 2] * (1 if k % 2 else -1)


def _product_rule(n: int, dimension: int) -> tuple[Floats, Floats]:
    points, weights = (
        np.stack(np.meshgrid(*[part] * dimension), axis=-1).reshape(-1, dimension)
        for part in gauss(math.ceil(n ** (1 / dimension)))
    )
    return points, weights.prod(axis=1)


def _slabs(domain: Domain, n: int, spots: Sequence[Box]) -> Nodes:
    """Cut the plane at each corner and at each end of a disc. Take Gauss points across the slabs, then up each line."""
    shapes = (domain.outer, *domain.holes)
    ends = [x for shape in shapes for x in (shape.low[0], shape.high[0])]
    ends += [x for s in shapes if isinstance(s, Polygon) for x in s.vertices[np.abs(s.turns) > 0.2, 0]]
    # Two boxes about each spot take the points from its size up toward the domain's.
    boxes = [Box(s.low - k * (s.high - s.low), s.high + k * (s.high - s.low)) for s in spots for k in (0, 1)]
    ends += [x for box in boxes for x in np.clip([box.low[0], box.high[0]], domain.outer.low[0], domain.outer.high[0])]
    cuts = np.unique(ends)
    cuts = cuts[np.append(True, np.diff(cuts) > 1e-9 * domain.half[0])]
    density = math.sqrt(n)
    for _ in range(4):
        points, weights = [], []
        for start, end in pairwise(cuts):
            unit, across = _rule((end - start) / domain.half[0] / 2, density)
            if any(isinstance(s, Ball) and s.low[0] < (start + end) / 2 < s.high[0] for s in shapes):
                # A disc's height has a square root at its ends, and is smooth in this angle.
                unit, across = (1 - np.cos(np.pi * unit)) / 2, across * np.pi / 2 * np.sin(np.pi * unit)
            for x, width in zip(start + (end - start) * unit, (end - start) * across, strict=True):
                heights = np.sort(np.concatenate([_crossings(shape, x) for shape in shapes]))
                more = [y for box in boxes if box.low[0] < x < box.high[0] for y in (box.low[1], box.high[1])]
                pieces = [np.unique(np.clip([a, b, *more], a, b)) for a, b in heights.reshape(-1, 2)]
                for low, high in (pair for piece in pieces for pair in pairwise(piece)):
                    unit_y, up = _rule((high - low) / domain.half[1] / 2, density)
                    points.append(np.column_stack([np.full(len(up), x), low + (high - low) * unit_y]))
                    weights.append(width * (high - low) * up)
        count = sum(map(len, weights))
        if 0.9 * n <= count <= 1.15 * n:
            break
        density *= math.sqrt(n / count)
    return Nodes(np.concatenate(points), np.concatenate(weights) / sum(map(np.sum, weights)))


def _rule(share: float, density: float) -> tuple[Floats, Floats]:
    """Return a rule for a piece of a line. A short piece gets more than its share, as its ends need points too."""
    return gauss(max(2, math.ceil(density * share**0.7)))


def _crossings(shape: Shape, x: float) -> Floats:
    if isinstance(shape, Polygon):
        starts, ends = shape.vertices, np.roll(shape.vertices, -1, axis=0)
        spans = (starts[:, 0] <= x) != (ends[:, 0] <= x)
        return np.asarray(starts[spans, 1] + (x - starts[spans, 0]) * shape.edges[spans, 1] / shape.edges[spans, 0])
    if not shape.low[0] < x < shape.high[0]:
        return np.zeros(0)
    if isinstance(shape, Box):
        return np.array([shape.low[1], shape.high[1]])
    return np.asarray(
        shape.centre[1] + math.sqrt(max(shape.radius**2 - (x - shape.centre[0]) ** 2, 0)) * np.array([-1, 1])
    )
