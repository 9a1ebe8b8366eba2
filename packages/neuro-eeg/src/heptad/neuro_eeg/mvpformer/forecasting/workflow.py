"""From a table of series to its forecast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heptad.shared import ComputationError, InputError
from heptad.shared.files import PathLike

from ...wording import listed
from ..design import TERMS
from .forecaster import DESIGN, fit
from .problem import Problem, fit_ridge
from .series import Series, read_series

LOOKBACK, UPDATES, SHARE = 336, 500, 0.2
FEWEST = 14  # steps that `_problem` can divide
MOST_STEPS = 8192  # of a lookback or a horizon; ridge regression holds their product


@dataclass(frozen=True)
class Forecast:
    """`values` and `ridge` are DataFrames of the steps to come, in the table's units.

    The errors are on the last rows, which were not fitted, in units of each series's variance.
    """

    values: Any = field(repr=False)
    ridge: Any = field(repr=False)
    validation_mse: float
    ridge_mse: float
    lookback: int
    step: str
    updates: int
    notes: tuple[str, ...]
    _series: Series = field(repr=False)

    def write(self, path: PathLike) -> None:
        """Write `values` with the input's columns, delimiter and form of dates."""
        self._series.write(path, self.values.to_numpy())


def forecast(
    table: PathLike | Any,
    horizon: int,
    *,
    lookback: int | None = None,
    time: str | None = None,
    day_first: bool | None = None,
    terms: Sequence[str] | str = TERMS,
    minutes: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: Callable[[float, str], None] | None = None,
) -> Forecast:
    """Train on a CSV file or a DataFrame, with a series in each column, and forecast `horizon` steps past its end.

    `lookback` is the steps that a forecast sees, `time` names the column of time or is "none", and `terms` are those
    of attention. A long table, with a row for each time and key, gives a series for each key.
    """
    for name, value in (("horizon", horizon), ("lookback", 2 if lookback is None else lookback)):
        if not (isinstance(value, int | np.integer) and 1 + (name == "lookback") <= value <= MOST_STEPS):
            raise InputError(f"the {name} must be a number of steps up to {MOST_STEPS:,}, not {value!r}")
    design = replace(DESIGN, terms=tuple(terms.split(",") if isinstance(terms, str) else terms))
    series = read_series(table, time=time, day_first=day_first)
    problem, held_out = _problem(series, int(horizon), lookback)
    ridge = fit_ridge(problem, held_out)
    updates = UPDATES if minutes is None and updates is None else updates
    network, outcome = fit(
        problem, held_out, design, minutes=minutes, updates=updates, seed=seed, device=device, on_progress=on_progress
    )
    steps = len(series.values)
    last, index = problem.inputs(np.array([steps])), series.grid.at(steps + np.arange(horizon))
    futures = [predict(last)[0].T * problem.scale + problem.centre for predict in (network.predict, ridge)]
    # A constant is forecast without error, and would only thin the others' mean.
    moving = problem.known & (np.nanmax(series.values, 0) > np.nanmin(series.values, 0))
    scored = replace(problem, known=moving) if moving[problem.fitted :].any() else problem
    ours, theirs = (scored.errors(predict, held_out)[0] for predict in (network.predict, ridge))
    if not np.isfinite([*futures[0].ravel(), ours, theirs]).all():
        raise ComputationError("the forecast is not finite")
    notes = list(series.notes)
    if not problem.known.all():
        notes.append("In an input a gap holds the value before it. Gaps are neither learnt nor scored.")
    if stale := [
        name
        for name, known in zip(series.names, problem.known[-problem.lookback :].T, strict=True)
        if known.mean() < 0.5
    ]:
        notes.append(
            f"Most of the last {problem.lookback} steps are missing in {listed(stale)}: trust that forecast little."
        )
    if problem.lookback < horizon:
        notes.append(
            f"The forecast sees {problem.lookback} steps, and misses any longer cycle; --lookback sets how many."
        )
    if theirs < ours / 1.05:
        notes.append("Ridge regression did better on validation; --ridge writes its forecast instead.")
    if outcome.stopped == "interrupt":
        notes.append("Stopped early. The forecast is that of the best weights so far.")
    values, rival = (pd.DataFrame(future, index, series.names) for future in futures)
    return Forecast(
        values, rival, ours, theirs, problem.lookback, series.grid.step, outcome.updates, tuple(notes), series
    )


def _problem(series: Series, horizon: int, lookback: int | None) -> tuple[Problem, NDArray[np.int64]]:
    """Hold out the last fifth, or more if the horizon needs it, and look back over at most a third of the rest."""
    steps = len(series.values)
    fitted = steps - max(round(SHARE * steps), horizon + max(2, horizon // 4))
    lookback = lookback or max(2, min(LOOKBACK, (fitted - horizon) // 3, fitted - horizon - 8))
    if fitted - lookback - horizon < 8:
        smaller = " or ".join(["--horizon"] * (horizon > 1) + ["--lookback"] * (lookback > 2))
        remedy = f"pass a smaller {smaller}" if steps >= FEWEST else f"any forecast needs {FEWEST}"
        raise InputError(
            f"{series.where}: has {steps:,} steps, too few to learn {horizon:,} ahead from {lookback:,} back and to "
            f"validate that; {remedy}"
        )
    problem = Problem.of(series.values, fitted, lookback, horizon)
    if not (problem.known[fitted:].any() and problem.known[lookback:fitted].any()):
        raise InputError(f"{series.where}: the rows to fit, or the last {steps - fitted:,} that validate, are empty")
    return problem, problem.starts(fitted, steps)
