"""Boxes, balls and polygons, and domains made of one of them less some holes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from .expressions import Floats


@dataclass(frozen=True, eq=False)
class Box:
    """Side 2k is where axis k is lowest, and side 2k + 1 where it is highest."""

    low: Floats
    high: Floats

    @property
    def log_areas(self) -> Floats:
        lengths = np.log(self.high - self.low)
        return np.repeat(lengths.sum() - lengths, 2)

    def depth(self, points: Floats) -> Floats:
        """Return how far inside each point lies, as a share of the shape's size. It is negative outside."""
        return np.asarray((np.minimum(points - self.low, self.high - points) / (self.high - self.low)).min(axis=1))

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(self.low, self.high, (n, len(self.low)))


@dataclass(frozen=True, eq=False)
class Ball:
    centre: Floats
    radius: float

    @property
    def low(self) -> Floats:
        return self.centre - self.radius

    @property
    def high(self) -> Floats:
        return self.centre + self.radius

    @property
    def log_areas(self) -> Floats:
        d = len(self.centre)
        return np.array([np.log(2) + d / 2 * np.log(np.pi) - gammaln(d / 2) + (d - 1) * np.log(self.radius)])

    def depth(self, points: Floats) -> Floats:
        return np.asarray((1 - np.linalg.norm(points - self.centre, axis=1) / self.radius) / 2)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        d = len(self.centre)
        return self.centre + self.radius * rng.random((n, 1)) ** (1 / d) * directions(n, d, rng)


@dataclass(frozen=True, eq=False)
class Polygon:
    """Side k runs from vertex k to the next. The vertices may turn either way."""

    vertices: Floats

    @property
    def low(self) -> Floats:
        return np.asarray(self.vertices.min(axis=0))

    @property
    def high(self) -> Floats:
        return np.asarray(self.vertices.max(axis=0))

    @cached_property
    def edges(self) -> Floats:
        return np.roll(self.vertices, -1, axis=0) - self.vertices

    @property
    def log_areas(self) -> Floats:
        return np.asarray(np.log(np.linalg.norm(self.edges, axis=1)))

    @cached_property
    def signed_area(self) -> float:
        return float(cross(self.vertices - self.low, self.edges).sum() / 2)

    @cached_property
    def normals(self) -> Floats:
        """The outward unit normal of each side."""
        turned = np.sign(self.signed_area) * self.edges[:, ::-1] * [1, -1]
        return np.asarray(turned / np.linalg.norm(turned, axis=1, keepdims=True))

    @cached_property
    def turns(self) -> Floats:
        """The angle that the outline turns by at each vertex. It is negative where the corner points inward."""
        before = np.roll(self.edges, 1, axis=0)
        angles = np.arctan2(cross(before, self.edges), (before * self.edges).sum(axis=1))
        return np.asarray(np.sign(self.signed_area) * angles)

    def depth(self, points: Floats) -> Floats:
        distance, inside = np.full(len(points), np.inf), np.zeros(len(points), bool)
        for start, end in zip(self.vertices, np.roll(self.vertices, -1, axis=0), strict=True):
            edge, offsets = end - start, points - start
            along = np.clip(offsets @ edge / (edge @ edge), 0, 1)
            distance = np.minimum(distance, np.hypot(*(offsets - along[:, None] * edge).T))
            spans = (start[0] <= points[:, 0]) != (end[0] <= points[:, 0])
            inside ^= spans & (cross(edge, offsets) * edge[0] > 0)
        return np.asarray(np.where(inside, distance, -distance) / (self.high - self.low).max())

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return _accepted(Box(self.low, self.high), self, n, rng)

    def crosses_itself(self) -> bool:
        for k, (start, edge) in enumerate(zip(self.vertices, self.edges, strict=True)):
            others = slice(k + 2, len(self.edges) - (k == 0))
            offsets, edges = self.vertices[others] - start, self.edges[others]
            apart = cross(edge, offsets) * cross(edge, offsets + edges) < 0
            if (apart & (cross(edges, -offsets) * cross(edges, edge - offsets) < 0)).any():
                return True
        return False


Shape = Box | Ball | Polygon


@dataclass(frozen=True, eq=False)
class Domain:
    """Its sides are numbered through the outer shape and then through each hole."""

    coordinates: tuple[str, ...]
    outer: Shape
    holes: tuple[Shape, ...] = ()

    @property
    def dimension(self) -> int:
        return len(self.coordinates)

    @property
    def centre(self) -> Floats:
        return (self.outer.low + self.outer.high) / 2

    @property
    def half(self) -> Floats:
        """Half the extent along each axis."""
        return (self.outer.high - self.outer.low) / 2

    @cached_property
    def sides(self) -> list[tuple[Shape, int]]:
        return [(shape, k) for shape in (self.outer, *self.holes) for k in range(len(shape.log_areas))]

    @cached_property
    def shares(self) -> Floats:
        """Each side's share of the boundary."""
        logs = np.concatenate([shape.log_areas for shape in (self.outer, *self.holes)])
        areas = np.exp(logs - logs.max())
        return np.asarray(areas / areas.sum())

    def depth(self, points: Floats) -> Floats:
        return np.asarray(np.min([self.outer.depth(points), *(-hole.depth(points) for hole in self.holes)], axis=0))

    def contains(self, points: Floats) -> NDArray[np.bool_]:
        """Tell which points are inside or on the boundary, allowing for coordinates rounded to four digits."""
        return self.depth(points) >= -5e-4

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Return n uniform random points."""
        return _accepted(self.outer, self, n, rng) if self.holes else self.outer.sample(n, rng)


def directions(n: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Return n uniform random unit vectors."""
    vectors = rng.standard_normal((n, dimension))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _accepted(source: Shape, region: Polygon | Domain, n: int, rng: np.random.Generator) -> Floats:
    batches: list[Floats] = []
    while sum(map(len, batches)) < n:
        points = source.sample(2 * n + 64, rng)
        batches.append(points[region.depth(points) > 0])
    return np.concatenate(batches)[:n]
