"""Solves on a clock: drawing again when one goes wrong, keeping the best, and estimating its error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from heptad.shared import ComputationError

from .numerics.blocks import on_grid
from .numerics.evolution import evolve
from .numerics.failures import Diverged, Unresolved
from .numerics.layout import Settings
from .numerics.runs import Run
from .numerics.steady import settle
from .statement.equations import Equations
from .statement.expressions import Floats, Jet

# The work may go on for these multiples of its budget: until two solves have ended, and until the answer is usable.
OVERRUN, UNUSABLE = 10, 3
NEAR, UNRELATED = 10.0, 0.3
ROUNDING = 1e-9
# A solve is judged by its pace once it has taken this share of the budget.
PATIENCE = 0.1
# Below this width, a second BLAS thread costs more than it gains.
THREADED_WIDTH = 500


class OutOfTime(Exception):
    pass


class TooSlow(Exception):
    """At its pace so far, a solve would not end within the budget."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A solve that ended. `values` are its fields at the probes that all trials share."""

    settings: Settings
    residual: float
    values: Floats
    seconds: float

    @property
    def stepped(self) -> bool:
        return self.settings.integrator not in ("exponential", "none")

    @property
    def score(self) -> float:
        """The error put in, by the basis and by the steps, before the equation amplifies it."""
        return math.hypot(self.residual, self.settings.step_tolerance * self.stepped, 1e-15)


def run_once(
    equations: Equations,
    settings: Settings,
    rng: np.random.Generator,
    tick: Callable[[float], None],
    pilot: Run | None,
    *,
    frozen: bool = False,
) -> Run:
    with np.errstate(all="ignore"):
        return (evolve if equations.time else settle)(equations, settings, rng, tick, pilot, frozen=frozen)


class Trials:
    """`fixed` holds the settings that the user chose, which no remedy changes."""

    def __init__(
        self,
        equations: Equations,
        fixed: Mapping[str, Any],
        seconds: float,
        seed: int,
        progress: Callable[[float, str], None],
    ) -> None:
        self.equations, self.fixed, self.budget, self.progress = equations, fixed, seconds, progress
        self.began, self.rng, self.threads = perf_counter(), np.random.default_rng(seed), ThreadpoolController()
        self.done: list[Trial] = []  # the best first
        self.best: Run | None = None
        self._allowed = OVERRUN * seconds
        self.failures: list[tuple[int, float]] = []  # the width and the time reached, since the last success
        self.redraws, self.reached, self.finest_step = 0, -math.inf, 0.0
        domain, count = equations.domain, 1500 if equations.domain.dimension <= 3 else 10_000
        self.points, self.times = domain.sample(count, self.rng), np.zeros(1)
        if domain.dimension == 1:
            self.points = (
                domain.outer.low + 2 * domain.half * (np.arange(count) + self.rng.random(count))[:, None] / count
            )
        if equations.time:
            self.times = np.interp(np.arange(24) + self.rng.random(24), [0, 24], equations.time)

    @property
    def remaining(self) -> float:
        return self._allowed - (perf_counter() - self.began)

    def attempt(self, settings: Settings, reserve: float = 0.0) -> Trial | None:
        """Solve, and draw again with safer settings if that goes wrong. It leaves `reserve` seconds of the budget."""
        safer = replace(settings, cutoff=min(100 * settings.cutoff, 1e-7), points=min(1.5 * settings.points, 12))
        safest = replace(
            safer, boundary="rows", scale=settings.scale / (3 if self.equations.domain.dimension > 1 else 1)
        )
        for k, chosen in enumerate((settings, safer, safest)):
            self.redraws += k > 0
            try:
                return self._in_time(chosen, reserve)
            except Diverged as failure:
                self.failures.append((settings.width, failure.time))
                if isinstance(failure, Unresolved) or (k and self._agree(self.failures[-2:])):
                    break
        widths = {width for width, _ in self.failures}
        if len(widths) >= 3 and self._agree(list(dict(self.failures).items())[-3:]):
            raise ComputationError(f"the solution blows up at t = {self.failures[-1][1]:.6g}, the last time reached")
        return None

    def estimate(self, *, final: bool = False) -> float:
        """Return the best trial's relative error.

        Its distance from the next best, and from any other that is near it, tells how much the equation amplifies
        their scores. Trials may share an error, so the estimate is at least a part of the score, and near rounding all.
        """
        if len(self.done) < 2:
            return math.inf
        best, others = self.done[0], self.near() or self.done[1:2]
        distances = [self.distance(other.values) for other in others]
        error = max(d * best.score / math.hypot(best.score, o.score) for d, o in zip(distances, others, strict=True))
        if max(distances) > UNRELATED:
            # Two solutions cannot differ by much more than their size, so the amplification is unknown.
            error = max(distances) / math.sqrt(2)
        elif final and not self.near():
            # There was no time for a check, and a far coarser solve is believed only halfway.
            error = math.sqrt(error * distances[0])
        steps = best.settings.step_tolerance * best.stepped
        return max(error, best.score / 10, steps / 4, min(best.score, ROUNDING))

    def near(self) -> list[Trial]:
        """Return the other trials whose score is close to the best."""
        return [trial for trial in self.done[1:] if trial.score <= NEAR * self.done[0].score]

    def usable(self) -> bool:
        """Tell whether there is an answer. In chaos solves differ, and one that meets the equation is a true sample."""
        may_be_chaotic = bool(self.equations.time) and not self.equations.linear
        return self.estimate(final=True) < 0.1 or (
            may_be_chaotic and len(self.done) > 1 and self.done[0].residual < 1e-4
        )

    def distance(self, values: Floats) -> float:
        """Return the relative distance of some fields at the probes from the best trial's, for the worst unknown."""
        assert self.best is not None
        squares = ((values - self.done[0].values) ** 2).mean(axis=(1, 2))
        sizes = [self.best.sizes[Jet(u)] for u in self.equations.fields]
        return max(
            math.sqrt(squares[list(places)].sum()) / sizes[places[0]] for places in self.equations.unknowns.values()
        )

    def _agree(self, failures: list[tuple[int, float]]) -> bool:
        times = np.array([time for _, time in failures])
        return self.equations.time is not None and bool(np.ptp(times) < 0.03 * (times.max() - self.equations.time[0]))

    def _in_time(self, settings: Settings, reserve: float) -> Trial:
        """Solve, with coarser steps if the finer would take too long and the coarser can still improve on the best."""
        while True:
            settings = replace(settings, step_tolerance=max(settings.step_tolerance, self.finest_step))
            try:
                return self._solve(replace(settings, **self.fixed), reserve)
            except TooSlow:
                self.finest_step = min(10 * settings.step_tolerance, self.done[0].score / 3)
                if "step_tolerance" in self.fixed or self.finest_step < 2 * settings.step_tolerance:
                    raise OutOfTime from None

    def _solve(self, settings: Settings, reserve: float) -> Trial:
        began = perf_counter()
        remark = f"{settings.width} neurons" + (f", error {self.estimate():.0e}" if len(self.done) > 1 else "")

        def tick(time: float) -> None:
            self.reached, left = time, self.remaining
            if left < reserve:
                raise OutOfTime
            spent, (start, end) = perf_counter() - began, self.equations.time or (time, time)
            judged = time > start and len(self.done) > 1 and spent > PATIENCE * self.budget
            if judged and spent * (end - time) / (time - start) > 1.5 * (left - reserve):
                raise TooSlow
            self.progress(min((perf_counter() - self.began) / self.budget, 1), remark)

        with self.threads.limit(limits=1 if settings.width < THREADED_WIDTH else None, user_api="blas"):
            run = run_once(self.equations, settings, self.rng, tick, self.best)
            if not run.residual < 3:
                raise Diverged(math.nan)
            trial = Trial(
                run.settings, run.residual, on_grid(run.blocks, self.points, self.times), perf_counter() - began
            )
        self.failures = []
        done = sorted([*self.done, trial], key=lambda trial: trial.score)
        self.done, self.best = done, run if done[0] is trial else self.best
        self._allowed = self.budget * (1 if self.usable() else OVERRUN if len(done) < 2 else UNUSABLE)
        return trial
