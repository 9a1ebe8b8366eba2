"""From a problem to its solution."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from numbers import Integral, Real
from time import perf_counter
from typing import Any

import numpy as np

from heptad.shared import ComputationError, InputError

from .numerics.layout import columns, finite
from .numerics.runs import Run
from .numerics.sampling import SAMPLERS
from .numerics.stepping import INTEGRATORS
from .problem import Problem
from .region import region_of
from .search import first_round, search
from .solution import Solution
from .statement.expressions import T, call
from .trials import OutOfTime, Trials

TOLERANCE, SECONDS = 1e-6, 10.0
PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},
    "paper": {"cutoff": 1e-12, "step_tolerance": 1e-8},
    "small": {"cutoff": 1e-8, "step_tolerance": 1e-5},
}
_CHOICES = {"sampler": tuple(SAMPLERS), "boundary": ("layer", "rows"), "integrator": ("exponential", *INTEGRATORS)}
_RANGES = {
    "width": (4, 6000),
    "blocks": (1, 1000),
    "scale": (1e-6, 1e3),
    "points": (1.5, 50),
    "cutoff": (1e-15, 1e-2),
    "step_tolerance": (1e-13, 1e-1),
    "tolerance": (1e-15, 0.5),
    "seconds": (1e-3, math.inf),
}


def solve(
    problem: Problem,
    *,
    tolerance: float | None = None,
    seconds: float = SECONDS,
    seed: int = 0,
    preset: str = "auto",
    sampler: str | None = None,
    width: int | None = None,
    scale: float | None = None,
    points: float | None = None,
    cutoff: float | None = None,
    boundary: str | None = None,
    integrator: str | None = None,
    step_tolerance: float | None = None,
    blocks: int | None = None,
    progress: Callable[[float, str], None] | None = None,
) -> Solution:
    """Solve a problem to a relative L2 `tolerance`, or as well as `seconds` allow. Ctrl-C keeps the best so far.

    The arguments from `sampler` to `blocks` fix a choice that is otherwise made from the residual:

    sampler         "graded", "conformal", "elm", "swim", "projected" or "axial"
    width, scale    the number of neurons, and their steepness
    points          collocation points per neuron
    cutoff          the SVD layer keeps the directions with σ/σ_max above this
    boundary        "layer" builds the conditions into the basis, and "rows" adds equations for them
    integrator      "exponential", "DOP853", "RK45", "LSODA", "BDF" or "Radau", with `step_tolerance`
    blocks          how many times the neurons are drawn in the course of time

    The presets "paper" and "small" keep to the paper's samplers, with its two pairs of cutoff and step tolerance.
    """
    options = {"sampler": sampler, "width": width, "scale": scale, "points": points, "cutoff": cutoff}
    options |= {"boundary": boundary, "integrator": integrator, "step_tolerance": step_tolerance, "blocks": blocks}
    fixed = {name: value for name, value in options.items() if value is not None}
    return solve_with_run(problem, tolerance, seconds, seed, preset, fixed, progress)[0]


def solve_with_run(
    problem: Problem,
    tolerance: float | None,
    seconds: float,
    seed: int,
    preset: str,
    fixed: dict[str, Any],
    progress: Callable[[float, str], None] | None,
) -> tuple[Solution, Run]:
    """Return the solution, and the run that holds its neurons and points."""
    began, equations = perf_counter(), problem._equations
    tolerance = next(value for value in (tolerance, problem._tolerance, TOLERANCE) if value is not None)
    _check({**fixed, "tolerance": tolerance, "seconds": seconds}, preset, problem)
    fixed = PRESETS[preset] | fixed
    fixed |= {"lenient": False} if "step_tolerance" in fixed else {}
    trials = Trials(equations, fixed, seconds, seed, progress or (lambda fraction, remark: None))
    with np.errstate(all="ignore"):
        contenders = first_round(equations, published=preset != "auto")
    if "sampler" in fixed:
        contenders = [s for s in contenders if s.sampler == fixed["sampler"]] or [replace(contenders[0], scale=1.0)]
    stopped = "limit"
    try:
        search(trials, contenders, tolerance)
    except OutOfTime:
        stopped = "time"
    except KeyboardInterrupt:
        if len(trials.done) < 2:
            raise
        stopped = "interrupt"
    run, estimate = trials.best, trials.estimate(final=True)
    if run is None or not trials.usable():
        raise ComputationError(_failure(trials, stopped == "time"))
    if fixed.get("integrator") == "exponential" and run.settings.integrator != "exponential":
        raise InputError(
            "integrator: 'exponential' needs a linear problem of modest size, with a forcing that is smooth in time"
        )
    settings = asdict(run.settings) | {"blocks": len(run.blocks), "solves": len(trials.done), "redraws": trials.redraws}
    del settings["lenient"]
    if equations.time:
        settings["rank"] = max(layer.shape[1] for block in run.blocks for layer in block.layers)
    if not trials.done[0].stepped:
        settings["step_tolerance"] = None
    solution = Solution(
        title=problem._title,
        error_estimate=estimate,
        tolerance=tolerance,
        error=_true_error(problem, trials),
        seconds=perf_counter() - began,
        interrupted=stopped == "interrupt",
        settings=settings,
        _region=region_of(equations),
        _unknowns=equations.unknowns,
        _blocks=run.blocks,
    )
    return solution, run


def _check(options: dict[str, Any], preset: str, problem: Problem) -> None:
    if preset not in PRESETS:
        raise InputError(f"preset: must be one of {', '.join(PRESETS)}")
    for name, value in options.items():
        if name in _CHOICES:
            if value not in _CHOICES[name]:
                raise InputError(f"{name}: must be one of {', '.join(_CHOICES[name])}")
            continue
        low, high = _RANGES[name]
        whole = name in ("width", "blocks")
        if not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
            raise InputError(f"{name}: must be a {'whole ' * whole}number from {low:g} to {high:g}, not {value!r}")
    equations = problem._equations
    if options.get("sampler") == "conformal" and equations.domain.dimension != 2:
        raise InputError("sampler: 'conformal' is for domains in the plane")
    for name in ("integrator", "step_tolerance", "blocks", "boundary") if equations.time is None else ():
        if name in options:
            raise InputError(f"{name}: has no use in a steady problem")
    if options.get("integrator") == "exponential" and not equations.linear:
        raise InputError("integrator: 'exponential' needs a linear problem")


def _failure(trials: Trials, out_of_time: bool) -> str:
    time = trials.equations.time
    if len(trials.done) > 1:
        return (
            f"no usable answer, with an estimated error of {trials.estimate():.1g} at best. The solution may have a "
            "jump, or not exist, or not be unique. Allow more seconds, or add a little diffusion to a shock"
        )
    if out_of_time:
        reached = f", with t = {trials.reached:.6g} reached" if time and trials.reached >= time[0] else ""
        return f"no answer could be checked in time{reached}; allow more seconds"
    if time is None and trials.equations.linear:
        return (
            "no solve comes near to meeting the equation and its conditions. There may be no solution, as when the "
            "fluxes through the boundary do not balance the source"
        )
    if time is None:
        return "the iteration does not settle. There may be no solution; if there is, give a first guess as `initial`"
    last = trials.failures[-1][1] if trials.failures else math.nan
    if math.isnan(last):
        return "no solve resolves the solution, which may jump or be unstable; give a large width, or a shorter time"
    return (
        f"every solve blows up, the last at t = {last:.6g}. "
        "Check the sign of the highest derivative, since a problem such as backward diffusion is ill-posed"
    )


def _true_error(problem: Problem, trials: Trials) -> float | None:
    """Return the relative distance from the problem's `exact`, at the probes."""
    if problem._exact is None:
        return None
    equations, known = problem._equations, columns(trials.points) | {T: trials.times}
    parts = [
        call(part, problem._exact[u])
        for u, places in equations.unknowns.items()
        for part in ("real", "imag")[: len(places)]
    ]
    with np.errstate(all="ignore"):
        return trials.distance(np.array([finite(part, known, equations.domain, "exact") for part in parts]))
