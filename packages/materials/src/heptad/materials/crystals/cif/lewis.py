"""The cheapest Lewis structures of a molecule, and the choice among them that makes a cell neutral."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import product
from typing import Any

from .evidence import State

# The search forgets what costs this much more than the best, and all but this many partial answers.
MARGIN = 17.0
BREADTH = 2000
# The cost of one charge that nothing balances.
UNBALANCED = 10.0

_FIELD = 16
_TOTALS = 2 * _FIELD


@dataclass(frozen=True)
class Lewis:
    """A molecule's total charge and hydrogens, and the chain of choices, last first, that gives them."""

    cost: float
    charge: int
    hydrogens: int
    trail: Any = field(repr=False)

    def unfold(self) -> tuple[dict[int, State], dict[int, int]]:
        """Return the state of each atom, and the order beyond single of the bonds that have one."""
        states, orders = {}, dict[int, int]()
        trail = self.trail
        while trail:
            trail, (atom, state, bonds, extras) = trail
            states[atom] = state
            orders.update(zip(bonds, extras, strict=True))
        return states, orders


def lewis_structures(
    states: Sequence[Sequence[State]], bonds: Sequence[Sequence[int]], orders: Sequence[dict[int, float]]
) -> list[Lewis]:
    """Return the cheapest structure for each total of charge and hydrogens, the cheapest first.

    This is dynamic programming over the atoms. A partial answer is one integer: the two totals, then four bits for
    each atom that hold the π bonds already promised to it. They start at 7 less the most that the atom can take, so
    that the fourth bit is set when it is promised too many.
    """
    capacity = [max(state.pi for state in options) for options in states]
    links: list[dict[int, int]] = [{} for _ in states]
    for index, (i, j) in enumerate(bonds):
        if capacity[i] and capacity[j] and len(orders[index]) > 1:
            links[i][j] = links[j][i] = index
    place = [_TOTALS + 4 * atom for atom in range(len(states))]
    overflow = sum(8 << shift for shift in place)
    start = (1 << _FIELD - 1) + sum((7 - most) << shift for most, shift in zip(capacity, place, strict=True))
    answers: dict[int, tuple[float, Any]] = {start: (0.0, None)}
    for atom in _narrow_order(links):
        ahead = links[atom]
        for other in ahead:
            del links[other][atom]
        shift, indices = place[atom], tuple(ahead.values())
        moves: list[list[tuple[float, int, Any]]] = [[] for _ in range(8)]
        choices = [[extra for extra in orders[index] if extra <= capacity[other]] for other, index in ahead.items()]
        for extras in product(*choices):
            if (given := sum(extras)) > capacity[atom]:
                continue
            promise = sum(extra << place[other] for extra, other in zip(extras, ahead, strict=True))
            price = sum(orders[index][extra] for extra, index in zip(extras, indices, strict=True))
            for state in states[atom]:
                if state.pi >= given:
                    held = 7 - capacity[atom] + state.pi - given
                    step = promise - (held << shift) + (state.hydrogens << _FIELD) + state.charge
                    moves[held].append((price + state.cost, step, (atom, state, indices, extras)))
        answers = _advance(answers, moves, shift, overflow)
    mask = (1 << _FIELD) - 1
    found = (
        Lewis(cost, (key & mask) - (1 << _FIELD - 1), key >> _FIELD, trail) for key, (cost, trail) in answers.items()
    )
    return sorted(found, key=lambda lewis: lewis.cost)


def _advance(
    answers: dict[int, tuple[float, Any]], moves: list[list[tuple[float, int, Any]]], shift: int, overflow: int
) -> dict[int, tuple[float, Any]]:
    for options in moves:
        options.sort(key=lambda move: move[0])
    following: dict[int, tuple[float, Any]] = {}
    limit = float("inf")
    for key, (cost, trail) in answers.items():
        for price, step, choice in moves[key >> shift & 7]:
            if (total := cost + price) > limit:
                break
            if (new := key + step) & overflow:
                continue
            if new not in following or total < following[new][0]:
                following[new] = total, (trail, choice)
                if total + MARGIN < limit:
                    limit = total + MARGIN
    kept = [item for item in following.items() if item[1][0] <= limit]
    return dict(kept if len(kept) <= BREADTH else nsmallest(BREADTH, kept, key=lambda item: item[1][0]))


def _narrow_order(links: list[dict[int, int]]) -> list[int]:
    """Return the atoms in an order that leaves few of them waiting with a neighbour already placed."""
    order: list[int] = []
    reached: set[int] = set()
    for start in sorted(range(len(links)), key=lambda atom: len(links[atom])):
        if start in reached:
            continue
        reached.add(start)
        waiting = [start]
        while waiting:
            atom = min(waiting, key=lambda each: len(links[each].keys() - reached))
            waiting.remove(atom)
            order.append(atom)
            waiting += [other for other in links[atom] if other not in reached]
            reached.update(links[atom])
    return order


def balance(
    options: Sequence[Sequence[Lewis]], copies: Sequence[int], hydrogens: int | None, miscounted: float
) -> list[Lewis]:
    """Choose a structure for each molecule, so that the cell is neutral and has these hydrogens, if that is cheap.

    `miscounted` is the cost of each hydrogen more or less.
    """
    cheapest = [each[0] for each in options]
    charge = sum(count * lewis.charge for count, lewis in zip(copies, cheapest, strict=True))
    found = sum(count * lewis.hydrogens for count, lewis in zip(copies, cheapest, strict=True))
    # A formula that is far from the geometry, as one that leaves hydrogen out, is no guide.
    if hydrogens is None or abs(hydrogens - found) > max(4 * sum(copies), 0.3 * found):
        hydrogens, miscounted = found, 0.0
    if not charge and hydrogens == found:
        return cheapest

    def total(item: tuple[tuple[int, int], tuple[float, Any]]) -> float:
        (charge, excess), (cost, _) = item
        return cost + UNBALANCED * abs(charge) + miscounted * abs(excess)

    # Each key is what the cell would have if the molecules still to come took their cheapest structures.
    answers: dict[tuple[int, int], tuple[float, Any]] = {(charge, found - hydrogens): (0.0, None)}
    for structures, count in zip(options, copies, strict=True):
        following: dict[tuple[int, int], tuple[float, Any]] = {}
        for lewis in structures:
            charges = count * (lewis.charge - structures[0].charge)
            protons = count * (lewis.hydrogens - structures[0].hydrogens) if miscounted else 0
            for (charge, excess), (cost, trail) in answers.items():
                key, price = (charge + charges, excess + protons), cost + count * lewis.cost
                if key not in following or price < following[key][0]:
                    following[key] = price, (trail, lewis)
        answers = dict(nsmallest(BREADTH // 5, following.items(), key=total))
    trail, chosen = min(answers.items(), key=total)[1][1], []
    while trail:
        trail, lewis = trail
        chosen.append(lewis)
    return chosen[::-1]
