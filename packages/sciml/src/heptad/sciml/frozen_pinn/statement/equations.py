"""A problem in the form that the method takes: real fields, each with its highest derivative in time on the left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heptad.shared import InputError

from . import survey
from .calculus import partial, slopes, steps
from .expressions import (
    ZERO,
    Expression,
    Floats,
    Jet,
    Number,
    T,
    add,
    call,
    evaluate,
    jets,
    leaves,
    multiply,
    negate,
    power,
    substitute,
)
from .shapes import Box, Domain


@dataclass(frozen=True)
class Condition:
    """`expression` = 0 on some sides. A periodic one says that it is the same on `sides[0]` and opposite."""

    sides: tuple[int, ...]
    expression: Expression
    place: str
    periodic: bool = False

    @cached_property
    def slopes(self) -> dict[Jet, Expression]:
        return slopes(self.expression)

    @cached_property
    def data(self) -> Expression:
        """g, if the condition is the linear Bu = g."""
        return negate(substitute(self.expression, dict.fromkeys(jets(self.expression), ZERO)))


@dataclass(frozen=True, eq=False)
class Equations:
    """∂_t^p u = F for each field u, with p from `orders` and F from `right`. If steady, p = 0 and each F is zero.

    A complex unknown is two fields, and `unknowns` gives the places of each unknown's fields.
    """

    domain: Domain
    time: tuple[float, float] | None
    unknowns: Mapping[str, tuple[int, ...]]
    fields: tuple[str, ...]
    orders: tuple[int, ...]
    right: tuple[Expression, ...]
    initial: Mapping[Jet, Expression]
    conditions: tuple[Condition, ...]
    periodic: tuple[int, ...]

    @cached_property
    def slopes(self) -> list[dict[Jet, Expression]]:
        return [slopes(right) for right in self.right]

    @cached_property
    def linear(self) -> bool:
        groups = [*self.slopes, *(condition.slopes for condition in self.conditions)]
        return not any(jets(slope) for group in groups for slope in group.values())

    @cached_property
    def driven(self) -> bool:
        """Whether time appears other than in a derivative."""
        return any(T in leaves(expression) for expression in self.expressions)

    @property
    def expressions(self) -> list[Expression]:
        return [*self.right, *(condition.expression for condition in self.conditions)]

    @cached_property
    def in_space(self) -> list[Expression]:
        """The sources and coefficients that vary in space."""
        return [part for part in survey.known_parts(self.right) if leaves(part) != {T}]

    @cached_property
    def spots(self) -> list[Box]:
        return survey.spots(self._snapshots(), self.domain) if self.domain.dimension == 2 and self._snapshots() else []

    @cached_property
    def peaks(self) -> list[survey.Peak]:
        return (
            survey.peaks(self._snapshots(), self.domain)
            if self.domain.dimension in (2, 3) and self._snapshots()
            else []
        )

    @cached_property
    def events(self) -> list[tuple[float, float, float]]:
        assert self.time is not None
        points = self.domain.sample(12 if self.domain.dimension <= 3 else 2, np.random.default_rng(0))
        points = np.vstack([points, *((spot.low + spot.high) / 2 for spot in self.spots)])
        functions = [part for part in survey.known_parts(self.expressions) if T in leaves(part)]
        return survey.events(functions, points, self.time, self.switches)

    def _snapshots(self) -> list[tuple[Expression, float]]:
        """Return the initial values, and what varies in space at some times."""
        start, end = self.time or (0.0, 0.0)
        times = start + (end - start) * np.array([0.5, 0.03, 0.27, 0.73, 0.97])
        initial = [(part, start) for part in survey.known_parts(self.initial.values()) if self.time]
        return initial + [(part, t) for part in self.in_space for t in times[: None if T in leaves(part) else 1]]

    @cached_property
    def switches(self) -> Floats:
        """The times at which a forcing or a boundary value jumps, so that an integrator cannot step over them."""
        assert self.time is not None
        found = []
        grid = np.linspace(*self.time, 100_001)
        for step in {step for part in self.expressions for step in steps(part) if leaves(step) == {T}}:
            values = np.broadcast_to(evaluate(step, {T: grid}), grid.shape)
            changes = np.flatnonzero(np.diff(values))
            early, late = grid[changes], grid[changes + 1]
            for _ in range(40):
                middle = (early + late) / 2
                same = evaluate(step, {T: middle}) == values[changes]
                early, late = np.where(same, middle, early), np.where(same, late, middle)
            found.append(late)
        times = np.sort(np.concatenate([grid[:1], *found]))
        gap = 1e-9 * (grid[-1] - grid[0])
        return np.asarray(times[1:][(np.diff(times) > gap) & (times[1:] < grid[-1] - gap)])


def real_parts(expression: Expression, split: bool) -> list[Expression]:
    """Return the expression itself, or if `split` its real and imaginary parts in those of its unknowns."""
    if not split:
        return [expression]
    parts = {
        jet: add(replace(jet, field=f"{jet.field}.real"), multiply(Number(1j), replace(jet, field=f"{jet.field}.imag")))
        for jet in jets(expression)
    }
    return [call(part, substitute(expression, parts)) for part in ("real", "imag")]


def solve_for_rates(residuals: Sequence[Expression], fields: Sequence[str]) -> tuple[list[int], list[Expression]]:
    """Return each field's order p in time and the F of ∂_t^p u = F, given equations of the form residual = 0."""
    present = [jet for residual in residuals for jet in slopes(residual)]
    orders = [max((jet.time for jet in present if jet.field == field), default=0) for field in fields]
    for field, order in zip(fields, orders, strict=True):
        name = field.partition(".")[0]
        if order == 0:
            remedy = "leave out `time` for a steady problem" if not any(orders) else "put its formula in [parameters]"
            raise InputError(f"equation: has no {name}_t, and every unknown must evolve; {remedy}")
        if order > 2:
            raise InputError(f"equation: derivatives in time go up to {name}_tt; add an unknown for the velocity")
        if any(jet.field == field and jet.time == order and jet.order for jet in present):
            raise InputError(f"equation: a derivative in space of {name}_{'t' * order} is not supported")
    rates = [Jet(field, order) for field, order in zip(fields, orders, strict=True)]
    # Gauss–Jordan elimination on [M | −rest], where M·rates + rest = 0.
    rows = [
        [*(partial(residual, rate) for rate in rates), negate(substitute(residual, dict.fromkeys(rates, ZERO)))]
        for residual in residuals
    ]
    if any(not leaves(entry).isdisjoint(rates) for row in rows for entry in row):
        raise InputError("equation: must be linear in its highest derivatives in time")
    for k in range(len(rates)):
        usable = [j for j in range(k, len(rows)) if rows[j][k] != ZERO]
        if not usable:
            raise InputError(f"equation: does not determine the rate of change of {fields[k].partition('.')[0]}")
        j = next((j for j in usable if isinstance(rows[j][k], Number)), usable[0])
        rows[k], rows[j] = rows[j], rows[k]
        rows[k] = pivot = [multiply(entry, power(rows[k][k], -1)) for entry in rows[k]]
        for j, row in enumerate(rows):
            if j != k:
                rows[j] = [add(a, negate(multiply(row[k], b))) for a, b in zip(row, pivot, strict=True)]
    return orders, [row[-1] for row in rows]
