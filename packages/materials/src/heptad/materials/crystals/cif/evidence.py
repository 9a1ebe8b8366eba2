"""What valence rules and geometry say of each atom's state and each bond's order, as costs.

A cost is roughly minus the logarithm of a likelihood. Lengths are measured by their shortening: how much shorter a bond
is, in Å, than a single bond between saturated atoms.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from .elements import ION_CHARGES, MAIN_GROUP_CHARGES, METAL, MOST_NEIGHBOURS, NOBLE, RADII
from .skeletons import Skeleton, typical

Trust = Literal["all", "some", "none"]

B, C, N, O, F, SI, P, S, CL, GE, AS, SE, BR, SB, TE, I = 5, 6, 7, 8, 9, 14, 15, 16, 17, 32, 33, 34, 35, 51, 52, 53  # noqa: E741

PER_ANGSTROM = 40.0
RADICAL = 12.0
DROPPED_HYDROGEN = 11.0
# The cost of a hydrogen that the file does not list, on carbon and elsewhere, by how many of them it does list.
_ADDED_HYDROGEN = {"all": (6.0, 4.5), "some": (1.5, 1.0), "none": (0.0, 0.0)}

# (a single bond's length, the shortening from which a double bond is likelier)
_BONDS = {
    (C, C): (1.52, 0.085),
    (C, N): (1.46, 0.115),
    (C, O): (1.42, 0.13),
    (C, P): (1.80, 0.07),
    (C, S): (1.80, 0.09),
    (N, N): (1.42, 0.10),
    (N, O): (1.42, 0.12),
    (N, P): (1.67, 0.06),
    (N, S): (1.67, 0.09),
    (O, P): (1.59, 0.06),
    (O, S): (1.58, 0.07),
    (O, CL): (1.64, 0.10),
    (P, S): (2.08, 0.07),
}
_TRIPLE = 0.26

# (valence, charge, cost)
_TETREL = ((4, 0, 0), (5, -1, 4), (6, -2, 4), (3, 1, 7), (3, -1, 7), (2, 0, 7))
_PNICTOGEN = ((3, 0, 0), (5, 0, 0), (4, 1, 2), (6, -1, 1), (2, -1, 6), (2, 1, 7))
_CHALCOGEN = ((2, 0, 0), (4, 0, 1), (6, 0, 1), (3, 1, 3), (5, 1, 4), (1, -1, 2.5), (0, -2, 6))
_VALENCES: dict[int, tuple[tuple[int, int, float], ...]] = {
    B: ((3, 0, 0), (4, -1, 1)),
    C: ((4, 0, 0), (3, -1, 7), (3, 1, 7.5), (2, 0, 9)),
    N: ((3, 0, 0), (4, 1, 2), (2, -1, 3), (0, -3, 12)),
    O: ((2, 0, 0), (1, -1, 2), (3, 1, 5), (0, -2, 9)),
    F: ((1, 0, 0), (0, -1, 0.5)),
    I: ((1, 0, 0), (0, -1, 0.5), (2, 1, 3), (2, -1, 3), (3, 0, 1), (4, -1, 4), (5, 0, 1), (6, -1, 4)),
    **dict.fromkeys((CL, BR), ((1, 0, 0), (0, -1, 0.5), (2, 1, 5))),
    **dict.fromkeys((SI, GE), _TETREL),
    **dict.fromkeys((P, AS, SB), _PNICTOGEN),
    **dict.fromkeys((S, SE, TE), _CHALCOGEN),
    **dict.fromkeys(NOBLE, ((0, 0, 0), (2, 0, 1), (4, 0, 1), (6, 0, 1))),
}
# The valence up to which an atom may be given hydrogens.
_HYDRIDES = {B: 4, C: 4, N: 4, O: 3, SI: 4, GE: 4, P: 5, AS: 3, SB: 3, S: 2, SE: 2, TE: 2, F: 1, CL: 1, BR: 1, I: 1}


class State(NamedTuple):
    """One thing that an atom may be. `pi` is the sum of its bond orders beyond single."""

    pi: int
    charge: int
    hydrogens: int
    cost: float


@dataclass(frozen=True)
class _Surroundings:
    """An atom's covalent neighbours. `angle` is their angle if there are two, and the sum of the angles if three."""

    elements: list[int]
    shortenings: list[float]
    angle: float
    ring: int
    donor: bool


def weigh(skeleton: Skeleton, trust: Trust) -> tuple[list[list[State]], list[dict[int, float]]]:
    """Return the states of each atom, and for each bond the cost of each order beyond single."""
    numbers, bonds = skeleton.numbers.tolist(), skeleton.bonds.tolist()
    links: list[dict[int, float]] = [{} for _ in numbers]
    donors, orders = set[int](), []
    for (i, j), length, covalent in zip(bonds, skeleton.lengths.tolist(), skeleton.covalent.tolist(), strict=True):
        costs = {0: 0.0}
        if covalent:
            pair = (numbers[i], numbers[j]) if numbers[i] < numbers[j] else (numbers[j], numbers[i])
            single, double = _BONDS.get(pair) or (float(RADII[pair[0]] + RADII[pair[1]]), 0.1)
            links[i][j] = links[j][i] = shortening = single - length
            costs[1] = _clip(PER_ANGSTROM * (double - shortening), -5, 9)
            if shortening > 0.15:
                # Azides and diazo compounds are drawn with N=N=N and C=N=N, though the last bond is as short as N≡N.
                custom = 8.0 if pair == (N, N) else 0.0
                costs[2] = costs[1] + custom + _clip(PER_ANGSTROM * (_TRIPLE - shortening), -4, 9)
        else:
            donors.update((i, j))
        orders.append(costs)
    if skeleton.orders is not None:
        for index in np.flatnonzero(skeleton.orders * skeleton.covalent):
            # A stated order prevails wherever the valences allow it.
            orders[index] = {0: 50.0, int(skeleton.orders[index]) - 1: 0.0}
    angles = _angles(skeleton, links)
    states = []
    for atom, (number, found) in enumerate(zip(numbers, skeleton.hydrogens.tolist(), strict=True)):
        near = links[atom]
        ring = _ring_size(atom, links) if len(near) == 2 and found < 0.75 else 0
        around = _Surroundings([numbers[j] for j in near], list(near.values()), angles[atom], ring, atom in donors)
        if METAL[number] or skeleton.caged[atom]:
            options = _metal_states(number, round(found))
        elif number in (CL, BR) and len(near) > 1 and set(around.elements) == {O}:
            options = [State(len(near) - 1, 0, 0, 0.0)]
        else:
            options = _states(number, found, around, "some" if skeleton.unsure[atom] and trust == "all" else trust)
        if skeleton.charges is not None:
            stated = int(skeleton.charges[atom])
            if METAL[number]:
                options = [State(0, stated, round(found), 0.0)]
            options = [state._replace(cost=state.cost + 30 * (state.charge != stated)) for state in options]
        states.append(options)
    return states, orders


def listed_hydrogens(found: float) -> int:
    """Return the hydrogens that an atom certainly has."""
    return int(found + 0.25)


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def _metal_states(number: int, hydrogens: int) -> list[State]:
    if number in ION_CHARGES:
        return [State(0, ION_CHARGES[number], 0, 0.0)]
    if number in MAIN_GROUP_CHARGES:
        return [State(0, charge, hydrogens, rank) for rank, charge in enumerate(MAIN_GROUP_CHARGES[number])]
    if not METAL[number]:
        return [State(0, 0, hydrogens, 0.0), State(0, -1, hydrogens, 3.0)]
    return [State(0, charge, hydrogens, 0.3 * abs(charge - 2.1)) for charge in range(7)]


def _states(number: int, found: float, around: _Surroundings, trust: Trust) -> list[State]:
    degree = len(around.elements)
    listed = min(listed_hydrogens(found), max(0, min(int(MOST_NEIGHBOURS[number]), 4) - degree))
    added = _ADDED_HYDROGEN[trust][number != C] if degree else 0.3 * (trust != "none")
    added += 2.0 if around.donor and number == C else 0.0
    # The first hydrogen more may be one that is listed with part of an occupancy.
    first = 4 * (0.5 - found + listed) if 0.25 < found - listed < 0.75 else added
    # Files omit all of an atom's hydrogens more often than some.
    added += 1.0 if listed else 0.0
    fewest = listed - 1 if listed and number in (N, O) else listed
    states = []
    for valence, charge, cost in _VALENCES[number]:
        if around.donor and (charge < 0 or (number, valence) == (C, 2)):
            cost = 0.25 * cost
        elif (number, charge) == (C, -1) and around.elements in ([N], [O]) and around.shortenings[0] > 0.24:
            cost = 2.0  # cyanide, isocyanides and carbon monoxide
        most = valence - degree if valence <= _HYDRIDES.get(number, 0) else min(listed, valence - degree)
        for hydrogens in range(fewest, most + 1):
            pi, extra = valence - degree - hydrogens, hydrogens - listed
            if pi > min(2 * degree, 3 if number > F else 2) or (number > F and pi > degree + 1):
                continue
            price = DROPPED_HYDROGEN if extra < 0 else first + added * (extra - 1) if extra else 0.0
            states.append(State(pi, charge, hydrogens, cost + price + _shape(number, pi, hydrogens, around)))
    # An atom may always be a radical, so that every molecule has an answer.
    usual = _VALENCES[number][0][0]
    for pi in range(max((state.pi for state in states), default=0) + 1):
        lacking = usual - degree - listed - pi
        nitroxide = number == O and around.elements == [N]
        if lacking > 0:
            states.append(
                State(pi, 0, listed, (5.0 if nitroxide else RADICAL) * lacking + _shape(number, pi, listed, around))
            )
        elif not any(state.pi == pi for state in states):
            states.append(State(pi, 0, listed, RADICAL))
    return states


def _shape(number: int, pi: int, hydrogens: int, around: _Surroundings) -> float:
    """Return the cost of an atom's bond lengths and angles, if it had these π bonds and hydrogens."""
    degree, angle, shortenings = len(around.elements), around.angle, around.shortenings
    if not degree:
        return 5.0 * hydrogens if number in (F, CL, BR, I) else 4.0 * (number == O and hydrogens == 1)
    partners = degree + hydrogens
    if number == C:
        open_angle = degree == 2 and around.ring not in (3, 4, 5)
        if partners == 4:
            shortest = max((s for s, z in zip(shortenings, around.elements, strict=True) if z != F), default=0.0)
            # Motion and disorder shorten the last bond of a chain.
            cost = _clip(45 * (shortest - 0.06), 0, 3 if degree == 1 else 6)
            if degree == 3:
                return cost + _clip((angle - 345) / 3, 0, 6)
            return cost + (8 if angle > 155 else _clip((angle - 117) / 3, 0, 2)) if open_angle else cost
        if partners == 3:
            if degree == 3:
                return _clip((350 - angle) / 3, 0, 8)
            return (6 if angle > 155 else _clip((115 - angle) / 3, 0, 2)) if open_angle else 0.0
        return _clip((158 - angle) / 4, 0, 10) if degree == 2 and pi == 2 else 0.0
    if number == N:
        if partners == 4:
            # Protonation lengthens the bonds of an amine.
            return _clip(60 * (sum(shortenings) / degree + 0.02), -1, 6) - 1
        if not pi and partners == 3 and set(around.elements) == {C} and max(shortenings) < 0.01:
            return _clip(80 * (-0.01 - max(shortenings)), 0, 2) + 0.7 * hydrogens
        if degree == 3:
            return _clip((350 - angle) / 3, 0, 8) if pi else 0.0
        if degree == 2 and pi == 2:
            return _clip((158 - angle) / 4, 0, 10)
        if degree == 1 and hydrogens:
            # An amino group is likelier than its imino tautomer, and an amidinium ion is drawn with =NH₂⁺.
            custom = pi * (1.5 if hydrogens == 1 else -1.0)
            return custom + _clip(PER_ANGSTROM * (shortenings[0] - (0.21 if pi else 0.17)), 0, 6)
        if degree == 2 and hydrogens:
            # A proton opens the angle at a nitrogen in a flat ring.
            flat = min(shortenings) > 0.04 and around.ring in (5, 6)
            return 0.5 + _clip(0.5 * ((120 if around.ring == 6 else 107) - angle), -1.5, 3) if flat else 0.0
        return 0.0
    if number in (O, S, SE) and degree == 1 and not pi:
        beyond = 70 * (shortenings[0] - (0.12 if (number, around.elements[0]) == (O, C) else 0.07))
        strong_acid = 3.0 if around.elements[0] in (S, CL) else 0.0
        return strong_acid + _clip(beyond, 0, 6) if hydrogens else _clip(-beyond, 0, 2)
    if number == O and degree == 2:
        return 3.0 * hydrogens
    if number in (S, SE, TE):
        return 4.0 + around.ring if (degree, pi) in ((2, 2), (2, 3), (4, 0)) else 0.0
    return 3.0 * hydrogens if number == P else 0.0


def _angles(skeleton: Skeleton, links: list[dict[int, float]]) -> list[float]:
    """Return the sum of the angles at each atom with two or three neighbours, in degrees."""
    corners = [(atom, *pair) for atom, near in enumerate(links) if len(near) < 4 for pair in combinations(near, 2)]
    centre, left, right = np.array(corners, np.int64).reshape(-1, 3).T
    a, b = (skeleton.shapes[:, end] - skeleton.shapes[:, centre] for end in (left, right))
    cosines = (a * b).sum(axis=2) / np.sqrt((a * a).sum(axis=2) * (b * b).sum(axis=2) + 1e-12)
    return list(np.bincount(centre, typical(np.degrees(np.arccos(cosines.clip(-1, 1)))), len(links)).tolist())


def _ring_size(atom: int, links: list[dict[int, float]]) -> int:
    """Return the size of the smallest ring through an atom with two neighbours, or 0 if it is over six."""
    start, goal = links[atom]
    seen, front = {atom, start}, {start}
    for size in range(3, 7):
        front = {other for each in front for other in links[each]} - seen
        if goal in front:
            return size
        seen |= front
    return 0
