"""The table [boundary]: reading it, and checking that it gives as many conditions as the equation needs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from heptad.shared import InputError

from .calculus import laplacian
from .domain import check_keys, is_list, side_names
from .equations import Condition, Equations
from .expressions import Expression, Jet, T, Variable, add, coordinates, evaluate, jets, leaves, negate
from .parser import Scope, parse_equation
from .shapes import Ball, Box, Domain, directions

_VALUES = {"dirichlet": 0, "neumann": 1}
_SUPPORTS = ("clamped", "hinged", "free")
_KINDS = (*_VALUES, "robin", "condition", *_SUPPORTS)

ReadValues = Callable[[Any, str], dict[str, Expression]]


def read_conditions(
    table: object, domain: Domain, scope: Scope, read_values: ReadValues
) -> tuple[list[Condition], list[int]]:
    """Return the conditions, and the periodic axes. A side's own table replaces the general one.

    `read_values` turns an entry such as that of `dirichlet` into an expression per unknown.
    """
    if not isinstance(table, Mapping):
        raise InputError('boundary: must be a table, such as [boundary] with dirichlet = "0"')
    levels = side_names(domain)
    check_keys(table, [*_KINDS, "periodic", *levels[0], *levels[1]], "boundary")
    periodic = _periodic_axes(table.get("periodic", False), domain)
    owners = dict.fromkeys(range(len(domain.sides)), "")
    for names in levels:
        taken: dict[int, str] = {}
        for name in (name for name in names if name in table):
            for side in names[name]:
                if side in taken:
                    raise InputError(f"boundary.{name}: is the same side as boundary.{taken[side]}")
                if names is levels[1] and side // 2 in periodic:
                    raise InputError(f"boundary.{name}: is surplus, since that side is periodic")
                owners[side] = taken[side] = name
    sides = defaultdict(list)
    for side, name in owners.items():
        if side // 2 not in periodic:
            sides[name].append(side)
    entries = {"": {kind: table[kind] for kind in _KINDS if table.get(kind, False) is not False}}
    entries |= {name: table[name] for names in levels for name in names if name in table}
    conditions = []
    for name, entry in entries.items():
        place = f"boundary.{name}".rstrip(".")
        if not isinstance(entry, Mapping):
            raise InputError(f'{place}: must be a table, such as {{ dirichlet = "0" }}')
        check_keys(entry, _KINDS, place)
        if entry and not sides[name]:
            raise InputError(f"{place}.{next(iter(entry))}: is surplus, since each side is periodic or has its own")
        for kind, value in entry.items():
            found = _expressions(kind, value, replace(scope, on_boundary=True), read_values, f"{place}.{kind}")
            conditions += [Condition(tuple(sides[name]), expression, f"{place}.{kind}") for expression in found]
    return conditions, periodic


def periodic_conditions(equations: Equations) -> list[Condition]:
    """Match each field across a periodic axis, with its derivatives below the highest that the equations take."""
    return [
        Condition((2 * axis,), Jet(field, axes=(axis,) * k), "boundary.periodic", periodic=True)
        for axis in equations.periodic
        for field, order in zip(equations.fields, _orders(equations, axis).max(axis=0), strict=True)
        for k in range(order)
    ]


def check_conditions(equations: Equations) -> None:
    """Refuse conditions of a form that the method cannot take, and too few or too many of them."""
    domain = equations.domain
    counts = np.zeros(len(domain.sides), int)
    for condition in equations.conditions:
        _check_form(condition, equations)
        counts[list(condition.sides)] += 1
    names = {side: name for level in side_names(domain) for name, sides in [*level.items()][::-1] for side in sides}
    # A complex condition is two real ones, and is counted for the user as one.
    parts = len(equations.fields) // len(equations.unknowns)

    def require(sides: Sequence[int], least: int, most: int, reason: str) -> None:
        count = counts[list(sides)].sum()
        if not least <= count <= most:
            fault, need = ("missing", least) if count < least else ("surplus", most)
            where = " and ".join(names[side] for side in sides) + " together" * (len(sides) > 1)
            raise InputError(
                f"boundary: a condition is {fault} on {where}: {reason}, it takes {need / parts:g} there, "
                f"and has {count / parts:g}"
            )

    straight = 2 * domain.dimension * isinstance(domain.outer, Box)
    for axis in (axis for axis in range(straight // 2) if axis not in equations.periodic):
        need, ends = _needed(equations, axis), (2 * axis, 2 * axis + 1)
        reason = f"the problem is of order {need / parts:g} in {domain.coordinates[axis]}"
        if equations.time and need == 1 and equations.orders == (1,):
            for side in ends:
                flow = _inflow(equations, side)
                reason = "the flow enters" if flow.max() > 0 else "the flow leaves"
                require([side], int(flow.max() > 0), int(flow.max() >= 0), f"since {reason}")
            continue
        # A steady equation on a line may have all its conditions at one end.
        if len(equations.unknowns) == 1 and (equations.time or domain.dimension > 1):
            for side in ends:
                require([side], need // parts // 2 * parts, (need // parts + 1) // 2 * parts, f"since {reason}")
        require(ends, need, need, f"since {reason}")
    need = _needed(equations, None)
    first_order = _orders(equations, None).max() <= 1
    for side in range(straight, len(domain.sides)):
        least = 0 if first_order else need // 2
        require([side], least, (need + 1) // 2, f"since the problem is of order {need / parts:g} in space")
    if not straight and need and not counts.any() and not _flow_stays_inside(equations):
        raise InputError("boundary: a condition is missing where the flow enters")


def _periodic_axes(value: Any, domain: Domain) -> list[int]:
    names = list(domain.coordinates) if value is True else [] if value is False else value
    names = [names] if isinstance(names, str) else names
    if not is_list(names) or any(name not in domain.coordinates for name in names):
        raise InputError(f'boundary.periodic: must be true, or list coordinates, as in ["{domain.coordinates[0]}"]')
    if names and not isinstance(domain.outer, Box):
        raise InputError("boundary.periodic: needs a domain given by ranges, such as x = [0, 1]")
    return sorted({domain.coordinates.index(name) for name in names})


def _expressions(kind: str, value: Any, scope: Scope, read_values: ReadValues, place: str) -> list[Expression]:
    if kind in _VALUES:
        return [add(Jet(u, normals=_VALUES[kind]), negate(g)) for u, g in read_values(value, place).items()]
    if kind not in _SUPPORTS:
        return [parse_equation(text, scope, place) for text in (value if is_list(value) else [value])]
    if not isinstance(value, bool):
        raise InputError(f"{place}: must be true or false")
    dimension = len(scope.coordinates)
    if kind == "free" and dimension > 1:
        raise InputError(f"{place}: is for beams; a plate's free edge needs its own `condition`")
    found: list[Expression] = []
    for u in scope.fields if value else ():
        second = laplacian(Jet(u), dimension) if kind == "hinged" else Jet(u, normals=1)
        found += [Jet(u, normals=2), Jet(u, normals=3)] if kind == "free" else [Jet(u), second]
    return found


def _check_form(condition: Condition, equations: Equations) -> None:
    if not condition.slopes:
        raise InputError(f"{condition.place}: does not involve an unknown")
    if equations.time is None:
        return
    if any(jets(slope) or T in leaves(slope) for slope in condition.slopes.values()):
        fault = "be linear in the unknown, with coefficients that do not change in time"
    elif len({jet.field for jet in condition.slopes}) > 1:
        fault = "involve one unknown, with real coefficients"
    elif any(jet.time for jet in condition.slopes):
        fault = "hold no derivative in time"
    else:
        return
    raise InputError(f"{condition.place}: in a problem that evolves, a condition must {fault}")


def _orders(equations: Equations, axis: int | None) -> Any:
    """Return the highest order, along an axis or in all, of each field (column) in each equation (row)."""
    orders = np.zeros((len(equations.fields),) * 2, int)
    for row, slopes in zip(orders, equations.slopes, strict=True):
        for jet in slopes:
            column = equations.fields.index(jet.field)
            row[column] = max(row[column], jet.order if axis is None else jet.axes.count(axis) + 2 * jet.laplacians)
    return orders


def _needed(equations: Equations, axis: int | None) -> int:
    """Return the order of the system, which is the degree of the determinant of its symbol."""
    orders = _orders(equations, axis)
    return int(orders[linear_sum_assignment(orders, maximize=True)].sum())


def _inflow(equations: Equations, side: int) -> Any:
    """Return the sign of the speed into a side of a box, for one equation of first order along its axis."""
    assert equations.time is not None
    box, axis, u = equations.domain.outer, side // 2, equations.fields[0]
    slope = equations.slopes[0].get(Jet(u, axes=(axis,)))
    if slope is None or not set(jets(slope)) <= {Jet(u)}:
        return np.zeros(1)
    points = box.sample(200, np.random.default_rng(0))
    speeds = []
    for position in (points[:, axis].copy(), (box.low, box.high)[side % 2][axis]):
        values = coordinates(points) | {Variable(axis): position, T: equations.time[0]}
        speeds.append(np.atleast_1d(evaluate(slope, values | {Jet(u): evaluate(equations.initial[Jet(u)], values)})))
    inward = speeds[1] if side % 2 else -speeds[1]
    return np.sign(inward) * (np.abs(inward) > 1e-9 * np.abs(speeds[0]).max())


def _flow_stays_inside(equations: Equations) -> bool:
    """Tell whether one linear equation of first order in a ball has no flow into it, as in a rigid rotation."""
    ball, slopes = equations.domain.outer, equations.slopes[0]
    if not (isinstance(ball, Ball) and equations.time and equations.linear and equations.orders == (1,)):
        return False
    normals = directions(500, len(ball.centre), np.random.default_rng(0))
    values = coordinates(ball.centre + ball.radius * normals) | {T: np.linspace(*equations.time, 500)}
    terms = np.array([evaluate(a, values) * normals[:, jet.axes[0]] for jet, a in slopes.items() if jet.axes])
    return not equations.domain.holes and bool(terms.sum(axis=0).max() <= 1e-9 * np.abs(terms).max())
