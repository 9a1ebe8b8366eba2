"""Choosing the sampler, width, scale and step tolerance from the residual, until the error is within the tolerance."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .numerics.layout import Settings
from .statement.equations import Equations
from .statement.expressions import jets
from .trials import OutOfTime, Trial, Trials

# The estimate aims this far below the tolerance. Each round has GROWTH times the neurons of the last, and tries
# scales that differ by SCALING.
MARGIN, GROWTH, SCALING = 3.0, 1.5, 1.7
# Above this residual, it says little about which sampler will win.
ROUGH = 3e-3
MOST_BYTES, MOST_FAILURES = 3e9, 6


def first_round(equations: Equations, published: bool) -> list[Settings]:
    """Return the settings to start from. With `published`, they keep to the paper's samplers."""
    d = equations.domain.dimension
    if d == 1:
        if not published:
            return [Settings(width=60, step_tolerance=1e-3)]
        if equations.linear:
            return [Settings("elm", 100, 2.0, 5.0, blocks=1)]
        return [Settings("swim", 100, points=4.0, blocks=9), Settings("elm", 100, 4.0, 4.0, blocks=1)]
    if d <= 3:
        base = Settings(width=120 if d == 2 else 200, points=5.0, cutoff=1e-11, boundary="rows")
        scales = {"graded": 0.7, "conformal": 0.7, "elm": 1.0, "swim": 1.0}
        smooth_outline = len(equations.domain.outer.log_areas) == 1 or len(equations.periodic) == 2
        if d == 3 or (smooth_outline and not equations.domain.holes and not equations.spots):
            del scales["conformal"]
    else:
        base = Settings(width=max(150, 4 * d), points=6.0, cutoff=1e-11, boundary="rows")
        scales = {"projected": 0.3, "axial": 0.2, "elm": 0.3 / d, "swim": 0.5}
    names = [name for name in scales if not published or name in ("elm", "swim", "projected")]
    return [replace(base, sampler=name, scale=scales[name]) for name in names]


def search(trials: Trials, contenders: Sequence[Settings], tolerance: float) -> None:
    """Solve in rounds of growing width. `trials` keeps the best, also if its clock or the user stops the search."""
    goal = tolerance / MARGIN
    contenders = list(dict.fromkeys(replace(settings, **trials.fixed) for settings in contenders))
    leaders: list[Trial] = []
    while contenders:
        try:
            found = _round(trials, contenders, goal)
        except OutOfTime:
            if len(trials.done) < 2:
                raise
            # What is left of the budget was kept for the check below.
            break
        if _checked(trials, goal):
            return
        if found:
            leaders.append(found[0])
            contenders = _next_round(trials, found, leaders, goal)
        elif len({width for width, _ in trials.failures}) < MOST_FAILURES:
            # A blow-up that is real comes at the same time with more neurons and finer steps.
            contenders = [
                replace(
                    s,
                    width=round(GROWTH * s.width),
                    step_tolerance=min(s.step_tolerance, max(s.step_tolerance / 30, 1e-7)),
                )
                for s in contenders[:2]
            ]
        else:
            break
    _checked(trials, math.inf)


def _next_round(trials: Trials, found: list[Trial], leaders: list[Trial], goal: float) -> list[Settings]:
    """Return the settings to try after a round's trials, or none if no more is to be gained or afforded."""
    leader, best = found[0], trials.done[0]
    scores = [trial.score for trial in leaders]
    if len(scores) > 3 and min(scores[-3:]) > 0.7 * min(scores[:-3]) and (best.score < 1e-8 or "width" in trials.fixed):
        return []
    amplification = min(max(trials.estimate() / best.score, 1.0), 1e6) if len(trials.done) > 1 else 1.0
    wanted, steps = goal / amplification / 2, leader.settings.step_tolerance
    pace = leader.residual / (leaders[-2].residual or 1.0) if len(leaders) > 1 else 0.1
    likely = leader.residual * min(max(pace, 1e-3), 1.0)
    # The steps need be no more exact than the goal asks, or than the next basis is likely to be.
    # If the residual has stopped falling, coarse steps may be the cause.
    useful = min(likely, steps) if pace > 0.5 else likely
    next_steps = min(max(wanted, useful / 10, trials.finest_step, 1e-12), steps)
    growth = GROWTH
    if leader.stepped and leader.residual < wanted and next_steps < steps / 2:
        growth = 1.0
    elif likely < wanted < leader.residual:
        growth **= max(0.4, math.log(wanted / leader.residual) / math.log(likely / leader.residual))
    # Time grows about as width^2.7, and the last solve must leave enough for the one that checks it.
    cost = leader.seconds * (steps / next_steps) ** (0.1 * leader.stepped)
    affordable = (max(trials.remaining, 0) / (1.9 * cost)) ** (1 / 2.7)
    most = min(affordable, _widest(trials.equations, leader.settings) / leader.settings.width)
    if most < min(growth, 1.15):
        return []
    rough = leader.residual > ROUGH
    rivals = [trial for trial in found if trial.residual <= (10 if rough else 3) * leader.residual]
    rivals = rivals[: 1 if affordable < 3 else 4 if rough else 2]
    return [_grown(trial.settings, min(growth, most), trials.equations, next_steps) for trial in rivals]


def _round(trials: Trials, contenders: Sequence[Settings], goal: float) -> list[Trial]:
    """Try each contender, and then other scales for the winner. Returns the best trial of each sampler, best first."""
    found: list[Trial] = []
    for settings in contenders:
        if trial := trials.attempt(settings, _reserve(trials)):
            found.append(trial)
            if trial.residual < goal / 3:
                break
    found.sort(key=lambda trial: trial.residual)
    # Graded neurons on a line have the right steepness by construction.
    if (
        not found
        or "scale" in trials.fixed
        or (trials.equations.domain.dimension, found[0].settings.sampler) == (1, "graded")
    ):
        return found
    first = found[0]
    for factor in (1 / SCALING, SCALING):
        while 10 * ROUGH > found[0].residual > goal / 3 and 15 * found[0].seconds < trials.remaining:
            trial = trials.attempt(replace(found[0].settings, scale=found[0].settings.scale * factor), _reserve(trials))
            if trial is None or trial.residual > 0.8 * found[0].residual:
                break
            found[0] = trial
        if found[0] is not first:
            break
    return found


def _reserve(trials: Trials) -> float:
    """Return the seconds that checking the best trial would take."""
    return 1.2 * trials.done[0].seconds if trials.done else 0.0


def _checked(trials: Trials, goal: float) -> bool:
    """Tell whether the estimate is within the goal, after a second draw like the best if no trial is near it."""
    if not trials.done or (trials.estimate() if trials.near() else trials.done[0].score) > goal:
        return False
    best = trials.done[0]
    like = best.settings
    # Solves with the same steps make the same errors in time, and cannot show them.
    coarser = 2.5 * like.step_tolerance * (best.stepped and like.step_tolerance > best.residual / 10)
    if not any(trial.settings.step_tolerance >= coarser or "step_tolerance" in trials.fixed for trial in trials.near()):
        # Without this solve the estimate is poor, so it may run past the budget.
        check = replace(like, width=round(0.95 * like.width), step_tolerance=4 * like.step_tolerance)
        trials.attempt(check, reserve=-0.3 * trials.budget)
    return trials.estimate(final=True) <= goal


def _grown(settings: Settings, growth: float, equations: Equations, step_tolerance: float) -> Settings:
    d = equations.domain.dimension
    # Only the graded samplers steepen by themselves, and a small system has the cheapest eigenvalues to choose by.
    steeper = growth ** (1 / d) if settings.sampler == "elm" else 1.0
    again = settings.integrator in ("DOP853", "exponential", "none") or settings.width * sum(equations.orders) < 220
    return replace(
        settings,
        width=round(growth * settings.width),
        scale=settings.scale * steeper,
        step_tolerance=step_tolerance,
        integrator="auto" if again else settings.integrator,
    )


def _widest(equations: Equations, settings: Settings) -> float:
    """Return the width at which a solve would hold MOST_BYTES."""
    matrices = 10 + len({jet for right in equations.right for jet in jets(right)}) + 4 * len(equations.fields) ** 2
    return math.sqrt(MOST_BYTES / (8 * matrices * settings.points))
