"""Parameters from measurements: least squares around the solver, with the neurons frozen between solves."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from heptad.shared import ComputationError, InputError

from .numerics.failures import Diverged
from .numerics.runs import Run
from .problem import Problem
from .solution import Solution
from .solver import SECONDS, solve_with_run
from .statement.domain import describe
from .statement.expressions import Floats
from .statement.parser import suggestion
from .trials import THREADED_WIDTH, run_once

# The solver's tolerance at first, and as a share of the misfit that is left; and the most times that it adapts.
FIRST_TOLERANCE, SHARE, MOST_TURNS = 1e-4, 1e-3, 8
# A parameter is varied by this share of its scale to find its effect.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Fit:
    """Estimates, with standard errors and intervals that hold for independent noise and a correct equation.

    `noise` is the standard deviation of the misfit, in units of `sigma` if that was given. `measured` and `predicted`
    list the measurements that were used, and `solution` is for the estimates.
    """

    parameters: dict[str, float]
    standard_errors: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    confidence: float
    correlation: Floats
    noise: float
    measured: Floats
    predicted: Floats
    solution: Solution
    solves: int
    seconds: float
    interrupted: bool


def fit(
    problem: Problem,
    data: Mapping[str, ArrayLike],
    unknown: str | Sequence[str],
    *,
    confidence: float = 0.95,
    seconds: float = SECONDS,
    seed: int = 0,
    progress: Callable[[float, str], None] | None = None,
) -> Fit:
    """Estimate the parameters named in `unknown`, starting from their values in the problem.

    `data`, such as a dict or a DataFrame, has a column for `t` and each coordinate, one for each measured field (NaN
    where it was not measured), and optionally `sigma`, each row's standard deviation. `seconds` limits each solve.
    Ctrl-C keeps the estimates reached.
    """
    began, names = perf_counter(), list(dict.fromkeys([unknown] if isinstance(unknown, str) else unknown))
    theta = _starting_values(problem, names)
    if not 0 < confidence < 1:
        raise InputError("confidence: must be between 0 and 1")
    where, measured, sigma, pick = _measurements(problem, data)
    if len(measured) <= len(names):
        raise InputError(f"{len(measured)} measurement(s) cannot give {len(names)} parameter(s) and the noise")
    search = _Search(
        problem, names, theta, lambda u: (pick(u, where) - measured) / sigma, measured / sigma, seconds, seed
    )
    interrupted = False
    try:
        solution = search.run(progress or (lambda fraction, remark: None))
    except KeyboardInterrupt:
        if search.best is None:
            raise
        interrupted, solution = True, replace(search.best.solution, interrupted=True)
    assert search.best is not None
    theta, freedom, inverse = search.best.theta, len(measured) - len(names), search.inverse()
    noise = float(np.linalg.norm(search.best.misfit)) / math.sqrt(freedom)
    errors = noise * np.sqrt(np.diag(inverse))
    half = special.stdtrit(freedom, (1 + confidence) / 2) * errors
    return Fit(
        parameters=dict(zip(names, theta.tolist(), strict=True)),
        standard_errors=dict(zip(names, errors.tolist(), strict=True)),
        intervals={n: (float(v - h), float(v + h)) for n, v, h in zip(names, theta, half, strict=True)},
        confidence=confidence,
        correlation=inverse / np.sqrt(np.outer(np.diag(inverse), np.diag(inverse))),
        noise=noise,
        measured=measured,
        predicted=pick(solution, where),
        solution=solution,
        solves=search.solves,
        seconds=perf_counter() - began,
        interrupted=interrupted,
    )


@dataclass(frozen=True, eq=False)
class _Point:
    """Parameters, with the misfit there and its derivatives per unit of `scales`."""

    theta: Floats
    scales: Floats
    misfit: Floats
    slopes: Floats
    solution: Solution


class _Search:
    """Turns of: adapt the solver to the parameters, freeze its neurons, and minimise the misfit."""

    def __init__(
        self,
        problem: Problem,
        names: list[str],
        theta: Floats,
        misfit: Callable[[Solution], Floats],
        measured: Floats,
        seconds: float,
        seed: int,
    ) -> None:
        self.problem, self.names, self.theta, self.misfit, self.seconds, self.seed = (
            problem,
            names,
            theta,
            misfit,
            seconds,
            seed,
        )
        self.count, self.size = len(measured), float(np.linalg.norm(measured)) or 1.0
        self.spread = max(float(np.linalg.norm(measured - measured.mean())), 1e-3 * self.size)
        self.best: _Point | None = None
        self.solves = 0

    def run(self, progress: Callable[[float, str], None]) -> Solution:
        tolerance = FIRST_TOLERANCE
        for turn in range(MOST_TURNS):
            solution, run = self._adapted(tolerance)
            with (
                threadpool_limits(1 if run.settings.width < THREADED_WIDTH else None, "blas"),
                np.errstate(all="ignore"),
            ):
                best = self._minimise(solution, run, partial(progress, min(turn / 3, 0.9)))
            moved, self.theta = np.abs(best.theta - self.theta) / best.scales, best.theta
            left = float(np.linalg.norm(best.misfit))
            wanted = min(max(SHARE * left / self.size, 1e-7), FIRST_TOLERANCE)
            # The neurons were placed for the parameters at the start of this turn, so those must have been near.
            if turn and tolerance <= 10 * wanted:
                errors = left / math.sqrt(self.count) * np.sqrt(np.diag(self.inverse())) / best.scales
                if (moved <= np.maximum(errors, 5 * STEP)).all():
                    return self._adapted(tolerance)[0]
            tolerance = wanted
        raise ComputationError("the estimates do not settle; start from other values, or check the equation")

    def inverse(self) -> Floats:
        """Return (JᵀJ)⁻¹, or name the parameters whose effect is lost in the solver's own error."""
        assert self.best is not None
        _, sigma, right = np.linalg.svd(self.best.slopes, full_matrices=False)
        if sigma[-1] <= max(self.size * min(max(self.best.solution.error_estimate, 1e-9), 1e-5), 1e-5 * sigma[0]):
            tied = [name for name, share in zip(self.names, np.abs(right[-1]), strict=True) if share > 0.1]
            if len(tied) == 1:
                raise ComputationError(f"the measurements do not depend on {tied[0]} near its present value")
            raise ComputationError(f"the measurements cannot tell {' and '.join(tied)} apart")
        return np.asarray((right.T / sigma**2) @ right * np.outer(self.best.scales, self.best.scales))

    def _changed(self, theta: Floats) -> Problem:
        return self.problem.with_parameters(**dict(zip(self.names, theta.tolist(), strict=True)))

    def _adapted(self, tolerance: float) -> tuple[Solution, Run]:
        solution, run = solve_with_run(self._changed(self.theta), tolerance, self.seconds, self.seed, "auto", {}, None)
        if solution.interrupted:
            raise KeyboardInterrupt
        return solution, run

    def _minimise(self, solution: Solution, run: Run, show: Callable[[str], None]) -> _Point:
        @lru_cache(maxsize=1)
        def solved(theta: tuple[float, ...]) -> tuple[Floats, Solution]:
            self.solves += 1
            show(", ".join(f"{name} = {value:.5g}" for name, value in zip(self.names, theta, strict=True)))
            try:
                blocks = _frozen(self._changed(np.array(theta)), run, self.seed, 3 * max(solution.seconds, 1.0)).blocks
            except (Diverged, InputError):
                return np.full(self.count, np.inf), solution
            moved = replace(solution, _blocks=blocks)
            return self.misfit(moved), moved

        self.misfit(solution)
        scales = self._scales(lambda theta: solved(tuple(theta))[0])

        def misfit(z: Floats) -> Floats:
            return solved(tuple(self.theta + z * scales))[0]

        def jacobian(z: Floats) -> Floats:
            here, there = solved(tuple(self.theta + z * scales))
            slopes = np.column_stack([misfit(z + h) - misfit(z - h) for h in STEP * np.eye(len(z))]) / (2 * STEP)
            if not np.isfinite(slopes).all():
                raise ComputationError("the solve fails close to the parameters reached; start from other values")
            self.best = _Point(self.theta + z * scales, scales, here, slopes, there)
            return slopes

        if not np.isfinite(misfit(0 * scales)).all():
            raise ComputationError("the solve fails at the parameters reached; start from other values")
        optimize.least_squares(misfit, 0 * scales, jacobian, x_scale=0.1, xtol=1e-5, ftol=1e-5, gtol=None, max_nfev=25)
        assert self.best is not None
        return self.best

    def _scales(self, misfit: Callable[[Floats], Floats]) -> Floats:
        """Return for each parameter the change that would alter the prediction by about the data's spread."""
        here, scales = misfit(self.theta), np.where(self.theta == 0, 1.0, np.abs(self.theta))
        for k, direction in enumerate(np.eye(len(scales))):
            scale = scales[k]
            for _ in range(10):
                # The step is taken both ways, as the derivatives will take it.
                changes = [np.linalg.norm(misfit(self.theta + s * STEP * scale * direction) - here) for s in (1, -1)]
                effect = np.nan_to_num(np.max(changes) / (STEP * self.spread), nan=np.inf)
                if 0.02 < effect < 5:
                    scales[k] = scale
                    break
                scale /= np.clip(effect, 1e-3, 30)
        return scales


def _starting_values(problem: Problem, names: list[str]) -> Floats:
    known = {name: value.real for name, value in problem.parameters.items() if not value.imag}
    if not names:
        raise InputError("name at least one parameter to estimate")
    for name in names:
        if name not in known:
            hint = suggestion(name, list(known)) or "; give it a first guess there"
            raise InputError(f"{name!r} is no real constant in [parameters]{hint}")
        before, after = (
            problem._equations,
            problem.with_parameters(**{name: known[name] * (1 + STEP) or STEP})._equations,
        )
        if (describe(before.domain), before.time) != (describe(after.domain), after.time):
            raise InputError(f"{name!r} changes the domain or the time, and cannot be estimated")
    return np.array([known[name] for name in names])


def _measurements(
    problem: Problem, data: Mapping[str, ArrayLike]
) -> tuple[dict[str, Any], Floats, Floats, Callable[[Solution, Mapping[str, Any]], Floats]]:
    """Return the points, the measured values as one real vector, their σ, and a function for a solution's vector."""
    equations = problem._equations
    places = [*["t"] * bool(equations.time), *equations.domain.coordinates]
    fields = [name for name in equations.unknowns if name in data]
    for name in [*(x for x in places if x not in data), *[" or ".join(equations.unknowns)] * (not fields)][:1]:
        raise InputError(f"the measurements need a column {name}")
    wanted = [*places, *fields, *["sigma"] * ("sigma" in data)]
    try:
        arrays = np.broadcast_arrays(*(np.asarray(data[name]) * 1.0 for name in wanted))
    except (TypeError, ValueError) as error:
        raise InputError(f"the measurements must be numbers, in columns of one length ({error})") from None
    table = {name: array.ravel() for name, array in zip(wanted, arrays, strict=True)}
    used = {name: np.isfinite(table[name]) for name in fields}

    def stacked(values: Mapping[str, Any]) -> Floats:
        parts = [(name, part) for name in fields for part in (np.real, np.imag)[: len(equations.unknowns[name])]]
        return np.concatenate([part(values[name][used[name]]) for name, part in parts])

    for name in fields:
        if len(equations.unknowns[name]) == 2 and not np.iscomplexobj(table[name]):
            raise InputError(f"{name} is complex, so its measurements need {name}_real and {name}_imag")
    sigma = stacked(dict.fromkeys(fields, table.get("sigma", np.ones(arrays[0].size)) * (1 + 1j)))
    if not (sigma > 0).all():
        raise InputError("sigma must be positive in every row with a measurement")
    return (
        {x: table[x] for x in places},
        stacked(table),
        sigma,
        lambda solution, where: stacked({name: solution(name, **where) for name in fields}),
    )


def _frozen(problem: Problem, run: Run, seed: int, seconds: float) -> Run:
    """Solve with the neurons and points of `run`, so that the result is smooth in the parameters."""
    deadline = perf_counter() + seconds

    def tick(time: float) -> None:
        if perf_counter() > deadline:
            raise Diverged(time)

    integrator = "auto" if run.settings.integrator == "exponential" else run.settings.integrator
    settings = replace(
        run.settings, integrator=integrator, step_tolerance=min(run.settings.step_tolerance, 1e-7), lenient=False
    )
    if problem._equations.fields != tuple(dict.fromkeys(part.field for part in run.sizes)):
        raise Diverged(math.nan)
    return run_once(problem._equations, settings, np.random.default_rng(seed), tick, run, frozen=True)
