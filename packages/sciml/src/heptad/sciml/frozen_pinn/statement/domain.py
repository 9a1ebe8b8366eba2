"""The table [domain]: reading it, naming its sides, and writing it back as plain numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heptad.shared import InputError

from .expressions import Floats
from .parser import NAME, Scope, parse_real, suggestion
from .shapes import Ball, Box, Domain, Polygon, Shape

MOST_DIMENSIONS, MOST_VERTICES, MOST_HOLES = 100, 2000, 200
_BALLS = ("disc", "disk", "ball")
_KEYWORDS = ("polygon", *_BALLS, "holes", "dimension", "coordinates")


def read_domain(table: object, scope: Scope) -> tuple[Domain, str | None]:
    """Return the domain, and the name of its coordinates as a vector if they are numbered."""
    if not isinstance(table, Mapping) or not table:
        raise InputError("domain: must be a table, such as [domain] with x = [0, 1]")
    ranges = {name: interval(value, scope, f"domain.{name}") for name, value in table.items() if name not in _KEYWORDS}
    shapes = [key for key in ("polygon", *_BALLS) if key in table]
    if len(shapes) + bool(ranges) != 1:
        raise InputError("domain: needs either ranges such as x = [0, 1], or one polygon, disc or ball")
    dimension, vector = table.get("dimension"), None
    if dimension is not None and not (type(dimension) is int and 1 <= dimension <= MOST_DIMENSIONS):
        raise InputError(f"domain.dimension: must be a whole number from 1 to {MOST_DIMENSIONS}")
    outer: Shape
    if ranges:
        if "coordinates" in table or (dimension and len(ranges) > 1):
            raise InputError("domain: ranges name their own coordinates; `dimension` goes with a single range")
        names = list(ranges)
        outer = Box(*np.array([*ranges.values()] * (dimension or 1)).T)
    else:
        key = shapes[0]
        if key == "polygon":
            outer = _polygon(table[key], scope, "domain.polygon")
        else:
            size = dimension or (len(table["coordinates"]) if is_list(table.get("coordinates")) else None)
            outer = _ball(table[key], size, 3 if key == "ball" else 2, scope, f"domain.{key}")
        names = table.get("coordinates", ["x"] if dimension or len(outer.low) > 3 else [*"xyz"[: len(outer.low)]])
    if (dimension or len(outer.low) > 3) and is_list(names) and len(names) == 1:
        vector, names = names[0], [f"{names[0]}{k + 1}" for k in range(len(outer.low))]
    if not is_list(names) or len(set(map(str, names))) != len(names) or len(names) != len(outer.low):
        raise InputError(f"domain.coordinates: must list {len(outer.low)} different names")
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name == "t":
            raise InputError(f"domain: {name!r} cannot name a coordinate; time is given as time = [start, end]")
    if len(names) > MOST_DIMENSIONS:
        raise InputError(f"domain: has more than the limit of {MOST_DIMENSIONS} dimensions")
    if len(names) == 1:
        outer = Box(outer.low, outer.high)
    return Domain(tuple(names), outer, _holes(table.get("holes", []), outer, scope)), vector


def side_names(domain: Domain) -> list[dict[str, list[int]]]:
    """Return the sides that each name covers: first the names of groups, and then those that override them."""
    count = len(domain.outer.log_areas)
    groups = {"outer": list(range(count))}
    single: dict[str, list[int]] = {}
    if isinstance(domain.outer, Box):
        single = {
            f"{x}_{end}": [2 * k + j] for k, x in enumerate(domain.coordinates) for j, end in enumerate(("min", "max"))
        }
        single |= {name: [k] for k, name in enumerate(("left", "right", "bottom", "top")[: count * (count <= 4)])}
    elif isinstance(domain.outer, Polygon):
        single = {f"edge{k + 1}": [k] for k in range(count)}
    if domain.holes:
        groups["holes"] = list(range(count, len(domain.sides)))
    for k, hole in enumerate(domain.holes):
        single[f"hole{k + 1}"] = [side for side, (shape, _) in enumerate(domain.sides) if shape is hole]
    return [groups, single]


def describe(domain: Domain) -> dict[str, Any]:
    """Return plain numbers that `restore` turns back into the domain."""
    shapes = [
        {"kind": type(shape).__name__.lower()}
        | {name: np.asarray(getattr(shape, name)).tolist() for name in shape.__dataclass_fields__}
        for shape in (domain.outer, *domain.holes)
    ]
    return {"coordinates": list(domain.coordinates), "shapes": shapes}


def restore(record: Mapping[str, Any]) -> Domain:
    kinds = {"box": Box, "ball": Ball, "polygon": Polygon}
    outer, *holes = (
        kinds[shape["kind"]](**{name: np.array(value, float)[()] for name, value in shape.items() if name != "kind"})
        for shape in record["shapes"]
    )
    return Domain(tuple(record["coordinates"]), outer, tuple(holes))


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def interval(value: Any, scope: Scope, place: str) -> tuple[float, float]:
    if not is_list(value) or len(value) != 2:
        hint = suggestion(place.partition(".")[2], _KEYWORDS)
        raise InputError(f"{place}: must be [start, end]{hint}")
    start, end = _point(value, scope, place)
    if not end - start > 1e-9 * max(abs(start), abs(end)):
        raise InputError(f"{place}: the end, {end:g}, must be clearly above the start, {start:g}")
    return float(start), float(end)


def check_keys(table: Mapping[str, Any], known: Sequence[str], place: str) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(str(key), known) or f"; the keys are {', '.join(known[:24])}"
            raise InputError(f"{place}{': ' * bool(place)}unknown key {key!r}{hint}")


def _point(value: Any, scope: Scope, place: str) -> Floats:
    if not is_list(value) or not len(value):
        raise InputError(f"{place}: must be a list of numbers")
    return np.array([parse_real(entry, scope, place) for entry in value])


def _ball(table: object, dimension: int | None, usual: int, scope: Scope, place: str) -> Ball:
    if not isinstance(table, Mapping) or "radius" not in table:
        raise InputError(f"{place}: must be like {{ centre = [0, 0], radius = 1 }}")
    check_keys(table, ("centre", "center", "radius"), place)
    centre = _point(table.get("centre", table.get("center", [0] * (dimension or usual))), scope, f"{place}.centre")
    if dimension and len(centre) != dimension:
        raise InputError(f"{place}.centre: needs {dimension} coordinates, not {len(centre)}")
    radius = parse_real(table["radius"], scope, f"{place}.radius")
    if radius <= 0:
        raise InputError(f"{place}.radius: must be positive")
    return Ball(centre, radius)


def _polygon(value: Any, scope: Scope, place: str) -> Polygon:
    if not is_list(value) or not all(is_list(vertex) and len(vertex) == 2 for vertex in value):
        raise InputError(f"{place}: must be a list of vertices, such as [[0, 0], [1, 0], [0, 1]]")
    if not 3 <= len(value) <= MOST_VERTICES:
        raise InputError(f"{place}: needs from 3 to {MOST_VERTICES} vertices, not {len(value)}")
    vertices = np.array([_point(vertex, scope, place) for vertex in value])
    closed = np.abs(vertices[0] - vertices[-1]).max() <= 1e-12 * np.ptp(vertices, axis=0).max()
    polygon = Polygon(vertices[:-1] if closed else vertices)
    if not (lengths := np.abs(polygon.edges).sum(axis=1)).all():
        raise InputError(f"{place}: vertex {np.argmin(lengths) + 1} is repeated")
    if polygon.crosses_itself():
        raise InputError(f"{place}: crosses itself; list the vertices in their order along the outline")
    if abs(polygon.signed_area) <= 1e-3 * np.prod(polygon.high - polygon.low):
        raise InputError(f"{place}: encloses almost no area")
    return polygon


def _holes(entries: Any, outer: Shape, scope: Scope) -> tuple[Shape, ...]:
    dimension = len(outer.low)
    if not is_list(entries) or len(entries) > MOST_HOLES or (len(entries) and dimension == 1):
        raise InputError(f"domain.holes: must list at most {MOST_HOLES} holes, in two dimensions or more")
    holes: list[Shape] = []
    rng = np.random.default_rng(0)
    for k, entry in enumerate(entries, 1):
        place = f"domain.holes, hole {k}"
        hole: Shape
        if isinstance(entry, Mapping) and list(entry) == ["polygon"] and dimension == 2:
            hole = _polygon(entry["polygon"], scope, place)
        else:
            hole = _ball(entry, dimension, dimension, scope, place)
        inside = hole.sample(2000, rng)
        if (outer.depth(inside) < 0).any():
            raise InputError(f"{place}: reaches outside the domain; draw a notch as part of a polygon")
        for j, other in enumerate(holes, 1):
            if (other.depth(inside) > 0).any() or (hole.depth(other.sample(8, rng)) > 0).any():
                raise InputError(f"{place}: overlaps hole {j}")
        holes.append(hole)
    if holes and (Domain((), outer, tuple(holes)).depth(outer.sample(4000, rng)) > 0).mean() < 2e-3:
        raise InputError("domain.holes: leave almost nothing of the domain")
    return tuple(holes)
