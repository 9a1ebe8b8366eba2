"""Q-KANO: learning a Hamiltonian by Gauss–Newton steps, which for histograms are Fisher scoring."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from heptad.shared import ComputationError, InputError

from .candidates import harmonics, novel, suggested
from .grid import Array, Grid, even_axis, read_ends
from .hamiltonian import Hamiltonian
from .model import reach
from .newton import minimise
from .pairs import Pairs, precision
from .propagator import AMPLITUDE, VARIABLES, Parts, Sum, energy, sums, weights_of, with_weights
from .snapshots import Snapshots, from_histograms, from_states
from .sparse import FEWEST_OBSERVATIONS, PRICE, Regression, Support, count_observations, holds, independence, triangle
from .splines import INTERVALS, MOST_INTERVALS, Edge
from .terms import Factor, Formula, Product, power, spell

MOST_SUBSTEPS = 64
SEARCHED_VALUES, SELECTED_VALUES = 1 << 15, 1 << 19
COMMON = (*(power("x", n) for n in range(1, 5)), power("xi", 1), power("xi", 2), power(AMPLITUDE, 2))


@dataclass(frozen=True, eq=False)
class Problem:
    """Snapshots, with the sub-steps of the model and of its Jacobian, and the wavenumber of most of the energy."""

    data: Snapshots
    step: float
    coarse: float
    core: float

    @cached_property
    def signal(self) -> float:
        """The deviance if nothing moved."""
        return self.data.deviance(self.data.still()) or 1.0

    def loss(self, parts: Parts) -> float:
        return self.data.deviance(self.data.predict(parts, self.step)) / self.signal

    def factor(self, parts: Parts) -> Array:
        return triangle(chunk.linearise(parts, self.step, self.coarse) for chunk in self.data.chunks())

    def train(self, parts: Parts, steps: int, tolerance: float = 1e-2) -> Parts:
        def normal(weights: Array) -> tuple[Array, Array]:
            trial = with_weights(parts, weights)
            blocks = (chunk.linearise(trial, self.step, self.coarse) for chunk in self.data.chunks())
            gram = sum((block @ block.T for block in blocks), np.zeros(()))
            return gram[:-1, :-1], gram[:-1, -1]

        metrics: list[Array] = []
        for part in parts:
            if isinstance(part, Edge):
                metrics.append(part.roughness(self.core if part.variable == "xi" else np.inf))
            else:
                metrics += [np.eye(1) * 1e-3] * len(part.weights)
        if self.data.kind == "counts":
            tolerance = min(tolerance, 0.5 / self.signal)
        found = minimise(
            lambda weights: self.loss(with_weights(parts, weights)),
            normal,
            weights_of(parts),
            metrics,
            steps=steps,
            tolerance=tolerance,
        )
        return with_weights(parts, found)

    def resolved(self, parts: Parts, enough: float) -> "Problem":
        """Halve the sub-step until the splitting error is well below the misfit, or its square is `enough`."""
        longest = float(np.median(self.data.durations))
        step = coarse = longest
        before = self.data.predict(parts, step)
        while step > 1.5 * longest / MOST_SUBSTEPS:
            after = self.data.predict(parts, step / 2)
            change = replace(self.data, seen=after).deviance(before) / self.signal
            if change < max(1e-2 * self.data.deviance(after) / self.signal, enough):
                break
            step, before = step / 2, after
            coarse = step if change > 1e-4 else coarse
        return replace(self, step=min(step, self.step), coarse=coarse)

    def settle(self, parts: Parts, steps: int, enough: float = 1e-13) -> tuple[Parts, "Problem"]:
        """Train and resolve in turn, since a smaller misfit asks for smaller sub-steps."""
        problem = self
        for _ in range(4):
            parts = problem.train(parts, steps)
            step, problem = problem.step, problem.resolved(parts, enough)
            if problem.step == step:
                break
        return parts, problem

    def observations(self, parts: Parts) -> float:
        """The number of independent residuals. For counts it is χ², unless they scatter more than shots do."""
        expected = self.data.predict(parts, self.step)
        residual = self.data.residual(expected)
        if self.data.kind == "psi":
            return count_observations(residual)
        bins = float(np.sum(expected / (expected + self.data.floor)))
        if self.data.kind == "counts":
            return min(bins, float(np.sum(residual**2)))
        return max(independence(residual) * bins, FEWEST_OBSERVATIONS)


def fit_hamiltonian(
    x: ArrayLike,
    t: ArrayLike,
    *,
    psi: ArrayLike | None = None,
    initial: ArrayLike | None = None,
    position: ArrayLike | None = None,
    momentum: ArrayLike | None = None,
    validation: float = 1 / 6,
    progress: Callable[[float, str], None] | None = None,
) -> Hamiltonian:
    """Learn H = w(x) + T(ξ) + ϑ(|ψ|) from snapshots at the times `t`, each (times, N) or (states, times, N).

    Give the wave functions `psi`; or the `initial` states at t = 0, and histograms of `position` and perhaps of
    `momentum`. Whole numbers are counts of shots. The last `validation` share of the states is never
    fitted; of a single state, that share of the times. The fit draws no random numbers.
    """
    axis = even_axis(x, "x")
    histograms = {name: array for name, array in (("position", position), ("momentum", momentum)) if array is not None}
    if psi is not None and not histograms:
        training, check = from_states(axis, t, psi, initial, validation)
    elif psi is None and position is not None and initial is not None:
        training, check = from_histograms(axis, t, initial, histograms, validation)
    else:
        raise InputError("give either psi, or initial together with position and perhaps momentum")
    if training.error(training.still()) < 1e-14:
        raise InputError("the snapshots do not change with time, so there is nothing to learn")
    rounding = precision(*(array for array in (psi, initial, position, momentum) if array is not None))
    with threadpool_limits(1):
        found = _fit(training, check, rounding, progress or (lambda done, remark: None))
    return replace(found, _axis=replace(axis, repeated=axis.size > training.axis.size))


def _fit(training: Snapshots, check: Snapshots, rounding: float, progress: Callable[[float, str], None]) -> Hamiltonian:
    grid = Grid((training.axis,), real=False)
    core = Pairs.weighted(grid, training.starts, training.starts).main_wavenumbers[0]
    longest = float(np.median(training.durations))
    progress(0.0, "finding a start")
    start, few = _start(Problem(training.thinned(SEARCHED_VALUES), longest, longest, core))
    progress(0.2, "fitting the splines")
    edges, few = _splines(start, few, replace(few, data=check.thinned(SEARCHED_VALUES)), grid, training.starts)
    problem, judge = replace(few, data=training), replace(few, data=check)
    edges = _edges(problem.train(edges, 2))
    covered = reach(grid, training.starts)
    covered[AMPLITUDE] = covered.pop("Abs(f)")
    splines = check.predict(edges, problem.step)
    if not np.isfinite(splines).all():
        raise ComputationError("the fit diverged: the splines overflow on the validation states")
    error = check.error(splines)
    notes: tuple[str, ...] = (
        () if training.kind == "psi" else ("probabilities leave the potential's constant part open",)
    )
    if not read_ends(training.axis, training.starts, -1)[2]:
        notes += ("the states do not join up smoothly at the ends of x, but the Hamiltonian takes them as periodic",)
    result = Hamiltonian(training.kind, error, error, covered, notes, training.axis, problem.step, edges, None)

    progress(0.6, "looking for a formula")
    # Rounding is relative to the states, and the misfit to how far they move.
    rounding = max(
        1e-9, (rounding if rounding > 1e-9 else 1e-14) * np.sqrt(training.seen[..., 0].size / problem.signal)
    )
    # Where the data are thin, noise bends the splines, and the polynomial is the steadier point to linearise about.
    about = start if judge.loss(start) < 1.02 * judge.loss(edges) else edges
    formula, problem, remarks = _formula(about, _suggested(edges[0], grid, covered["x"]), problem, grid, rounding)
    closed = check.predict(sums(formula.products, formula.coefficients), problem.step)
    if training.kind == "counts":
        fits = check.deviance(closed) < check.deviance(splines) + 2 * PRICE
    else:
        scale = np.sqrt(judge.signal / check.seen.size)
        fits = holds(check.residual(closed) / scale, check.residual(splines) / scale, rounding)
    waves = {factor.number for term in formula.products for factor in term if factor.function != "power"}
    if fits and len(waves) <= 2 and len(formula.products) <= 10:
        return replace(
            result, validation_error=check.error(closed), notes=(*notes, *remarks), _step=problem.step, _formula=formula
        )
    remark = f"no short formula fits (the best had an error of {check.error(closed):.2g}), so the splines are kept"
    return replace(result, notes=(*notes, remark))


def _edges(parts: Parts) -> tuple[Edge, ...]:
    return tuple(part for part in parts if isinstance(part, Edge))


def _start(problem: Problem) -> tuple[Parts, Problem]:
    """A low polynomial, fitted over ever longer times, from the best of a range of masses.

    H and −H can explain the same probabilities, so from those the mass is positive.
    """
    data = problem.data
    first = replace(problem, data=data.select(slice(None), slice(1)))
    sizes = np.geomspace(1e-5, 30, 40) / (problem.core**2 * float(np.median(first.data.durations)))
    sizes = np.concatenate([sizes, -sizes]) if data.kind == "psi" else sizes
    likeliest = min(sizes, key=lambda size: first.loss(sums([power("xi", 2)], [size])))
    others = np.array([1.0, 0.1, 10.0]) / (problem.core**2 * float(data.durations[:, 0].sum()))
    terms = ((), *COMMON) if data.kind == "psi" else COMMON
    found = []
    for size in (likeliest, *others):
        parts: Parts = sums(terms, [size * (term == power("xi", 2)) for term in terms])
        fitted = problem
        for times in sorted({min(3**n, len(data.seen)) for n in range(12)}):
            parts, settled = replace(fitted, data=data.select(slice(None), slice(times))).settle(parts, 12, 1e-5)
            fitted = replace(settled, data=data)
        found.append((fitted.loss(parts), parts, fitted))
        if found[-1][0] < 1e-2 or independence(data.residual(data.predict(parts, fitted.step))) > 0.3:
            break
    return min(found, key=lambda entry: entry[0])[1:]


def _splines(
    start: Parts, problem: Problem, judge: Problem, grid: Grid, states: Array
) -> tuple[tuple[Edge, ...], Problem]:
    """Ten intervals an edge, doubled while that helps on validation."""
    top = max(grid.bandwidths(states, 1e-6)[0], problem.core)
    ranges = (grid.axes[0].span, (-top, top), (0.0, float(np.abs(states).max())))

    def edge(variable: str, low: float, high: float) -> Edge:
        return Edge.zero(variable, low, high, INTERVALS["paper"]).shaped_as(
            lambda values: energy(start, variable, values)
        )

    parts, problem = problem.settle([edge(name, *ends) for name, ends in zip(VARIABLES, ranges, strict=True)], 12)
    for variable in VARIABLES:
        while (error := replace(judge, step=problem.step).loss(parts)) > 1e-12:
            edges = _edges(parts)
            if edges[VARIABLES.index(variable)].intervals >= MOST_INTERVALS:
                break
            finer, resolved = problem.settle([e.refined() if e.variable == variable else e for e in edges], 4)
            before = replace(judge, step=resolved.step).loss(parts) if resolved.step < problem.step else error
            if replace(judge, step=resolved.step).loss(finer) > (0.99 if error > 1e-4 else 0.5) * min(error, before):
                break
            parts, problem = finer, resolved
    return _edges(parts), problem


def _suggested(potential: Edge, grid: Grid, covered: tuple[float, float]) -> list[Factor]:
    points = covered[0] + (covered[1] - covered[0]) * np.linspace(0.2, 0.8, 200)
    return novel(suggested("x", points, potential(points)), harmonics(grid, 0, 4))


def _candidates(grid: Grid, extra: list[Factor], constant: bool) -> list[Product]:
    factors = [*(Factor("x", "power", n) for n in range(1, 7)), *harmonics(grid, 0, 4), *extra]
    factors += [Factor(name, "power", n) for name in VARIABLES[1:] for n in range(1, 5)]
    return [()] * constant + [(factor,) for factor in factors]


def _best_rate(parts: Parts, free: list[Product], problem: Problem) -> float:
    """One Gauss–Newton step on the rate that the terms `free` share, with the other weights free to follow."""
    rate, nudge = free[0][0].number, 1e-7
    chosen = [product for part in parts if isinstance(part, Sum) for product in part.products]
    rows = [chosen.index(product) for product in free]
    nudged = sums([(product[0]._replace(number=rate * (1 + nudge)),) for product in free], np.zeros(len(free)))
    r = problem.factor([*parts, *nudged])
    slope = (r[:, len(chosen) : -1] - r[:, rows]) @ weights_of(parts)[rows] / nudge
    regression = Regression.of(np.column_stack([r[:, : len(chosen)], slope, r[:, -1]]))
    return float(rate * (1 + np.clip(regression.coefficients(tuple(range(len(chosen) + 1)))[-1], -0.1, 0.1)))


def _pruned(
    terms: list[Product], support: Support, parts: Parts, problem: Problem, observations: float
) -> tuple[Support, Parts]:
    """Drop the last term of the potential while the model itself hardly misses it.

    Noise in the states enters the Jacobian, so the linearisation claims to know w where there is only noise.
    """
    while len(support) > 1 and (in_x := [n for n in support if terms[n] and terms[n][0].variable == "x"]):
        kept = [k for k, n in enumerate(support) if n != in_x[-1]]
        fewer = problem.train(sums([terms[support[k]] for k in kept], weights_of(parts)[kept]), 4, 1e-4)
        if problem.loss(fewer) >= problem.loss(parts) * np.exp(PRICE / observations):
            break
        support, parts = tuple(support[k] for k in kept), fewer
    return support, parts


def _formula(
    parts: Parts, extra: list[Factor], problem: Problem, grid: Grid, rounding: float
) -> tuple[Formula, Problem, list[str]]:
    """Choose terms on the model's linearisation, first about `parts` and then about the refitted formula."""
    terms = _candidates(grid, extra, problem.data.kind == "psi")
    some = replace(problem, data=problem.data.thinned(SELECTED_VALUES))
    plain = tuple(n for n, term in enumerate(terms) if all(factor.function == "power" for factor in term))
    common = tuple(n for n, term in enumerate(terms) if term in ((), *COMMON))
    for last in (False, True):
        r = some.factor([*sums(terms, np.zeros(len(terms))), *parts])
        target = r[:, -1] + r[:, len(terms) : -1] @ weights_of(parts)
        regression = Regression.of(np.column_stack([r[:, : len(terms)], target]))
        observations, floor = some.observations(parts), rounding**2 * some.signal / regression.lengths[-1] ** 2
        supports = regression.best_by_size([plain, common])
        supports += regression.within(common)
        support = regression.cheapest(supports, observations, floor, common if observations > 100 else ())
        parts = sums([terms[n] for n in support], regression.coefficients(support))
        parts, some = some.settle(parts, 6, 1e-17)
        if not last and (free := [terms[n] for n in support if terms[n] and terms[n][0] in extra]):
            rate = _best_rate(parts, free, some)
            terms = [(term[0]._replace(number=rate),) if term and term[0] in extra else term for term in terms]
    if problem.data.kind == "psi" and observations > 100:
        support, parts = _pruned(terms, support, parts, some, observations)
    problem = replace(some, data=problem.data)
    parts = problem.train(parts, 3)
    final = Regression.of(problem.factor(parts))
    _, inverse, left = final.fit(tuple(range(len(support))))
    spread = np.sqrt(left / problem.observations(parts)) * final.lengths[-1]
    errors = np.linalg.norm(inverse, axis=1) * spread / final.lengths[:-1]
    if problem.data.kind != "counts":
        # The coefficients absorb the splitting error. It is of second order, so halving the sub-step shows 3/4 of it.
        every = tuple(range(len(support)))
        full, half = (
            Regression.of(replace(some, step=some.step / n).factor(parts)).coefficients(every) for n in (1, 2)
        )
        errors = np.hypot(errors, 4 / 3 * (half - full))
    formula = Formula(tuple(terms[n] for n in support), tuple(map(float, weights_of(parts))), tuple(map(float, errors)))
    remarks = [
        f"the data cannot tell {spell(terms[n], 6)} from {spell(terms[m], 6)}"
        for n, m in regression.rivals(support, observations, floor)
    ]
    if problem.data.kind == "counts" and (absent := [n for n in common if n not in support]):
        bounds = [regression.estimate((*support, n), observations) for n in absent]
        listed = [
            f"{spell(terms[n])} ({size:.2g} ± {error:.2g})" for n, (size, error) in zip(absent, bounds, strict=True)
        ]
        remarks.append(f"left out, as too near the shot noise: {', '.join(listed)}")
    return formula, problem, remarks
