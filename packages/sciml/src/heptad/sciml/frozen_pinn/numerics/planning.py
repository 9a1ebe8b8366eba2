"""When to draw the neurons anew, and where on a line to put them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from ..statement.equations import Equations
from ..statement.expressions import Floats, T, leaves
from ..statement.survey import sampled
from .blocks import Block, block_of, on_grid
from .layout import Layout, Settings
from .runs import Run
from .spacing import KNOTS, Spacing, blurred, spacing_for, steepness

# The moments at which an earlier solve is looked at, and how much more a block's points may cost than those of any
# one moment.
MOMENTS, WASTE = 65, 1.3
# In neurons: the blur that takes the ripples off an unresolved front, and the one that keeps the spacing smooth.
RIPPLE, SMOOTHING = 1.5, 5.0
# The points at which sources and coefficients are looked at, and the start, whose kinks are part of the answer.
SURVEY, START_SURVEY, SHARP = 4_100, 100_000, 40.0

Span = tuple[float, float]
# The initial values at n points, shape (fields, n, 1).
Fields = Callable[[Floats], Floats]


def plan_blocks(
    equations: Equations, settings: Settings, pilot: Run | None, at_first: Fields
) -> list[tuple[Span, Spacing | None]]:
    """Return each block's span, and its spacing if the pilot can tell it. A block ends when the fronts have moved."""
    assert equations.time is not None
    count = settings.blocks or 1
    if pilot is None or equations.domain.dimension > 1:
        return [(span, None) for span in pairwise(np.linspace(*equations.time, count + 1).tolist())]
    each = math.ceil((MOMENTS - 1) / count)
    times = np.linspace(*equations.time, each * count + 1)
    x, rates = _seen(equations, pilot.layouts, pilot.blocks, times)
    # A kink or a jump in the data is sharper than any solve shows it.
    x, rates = _with_data(equations, x, rates, times, at_first)
    cuts = list(range(0, len(times), each))
    if not settings.blocks:
        cuts, worst = [0], np.trapezoid(rates, x, axis=0).max()
        for k in range(3, len(times)):
            if np.trapezoid(rates[:, cuts[-1] : k + 1].max(axis=1), x) > WASTE * worst and k - cuts[-1] > 2:
                cuts.append(k - 1)
        cuts.append(len(times) - 1)
    return [((times[a], times[b]), _spacing(x, rates[:, a : b + 1], settings)) for a, b in pairwise(cuts)]


def spacing_at(
    equations: Equations, settings: Settings, layouts: Sequence[Layout], blocks: Sequence[Block], t: float
) -> Spacing:
    """Return the spacing that suits a solution at one moment."""
    times = np.array([t])
    return _spacing(*_with_data(equations, *_seen(equations, layouts, blocks, times), times, None), settings)


def first_spacing(equations: Equations, settings: Settings, at_first: Fields | None) -> Spacing:
    """Return the spacing that suits the data alone."""
    x, times = (
        np.linspace(equations.domain.outer.low[0], equations.domain.outer.high[0], KNOTS),
        np.interp(np.arange(9), [0, 8], equations.time or (0, 0)),
    )
    return _spacing(*_with_data(equations, x, np.full((len(x), len(times)), 2 / np.ptp(x)), times, at_first), settings)


def _with_data(
    equations: Equations, x: Floats, rates: Floats, times: Floats, at_first: Fields | None
) -> tuple[Floats, Floats]:
    """Raise a steepness (n, m) to that of the sources and coefficients, and at the first time to that of the start."""
    periodic = bool(equations.periodic)

    def survey(count: int) -> tuple[Floats, Floats]:
        # The data need not be defined at the very ends.
        fine = np.linspace(x[0], x[-1], count)
        return fine, np.clip(fine, x[0] + 1e-12 * np.ptp(x), x[-1] - 1e-12 * np.ptp(x))[:, None]

    for function in equations.in_space:
        fine, points = survey(SURVEY)
        values = sampled(function, points, times if T in leaves(function) else times[:1])
        x, rates = _raised(
            x, rates, fine, steepness(fine, blurred(values[None], 2.0, periodic)[0], periodic), slice(None)
        )
    if at_first:
        fine, points = survey(SURVEY)
        needed = _steepness(equations, fine, blurred(at_first(points), 2.0, periodic))
        # Only what is as sharp as the survey is looked at closer, since there rounding alone looks steep.
        if needed.max() * np.ptp(x) > SHARP:
            fine, points = survey(START_SURVEY)
            needed = _steepness(equations, fine, blurred(at_first(points), 2.0, periodic))
        x, rates = _raised(x, rates, fine, needed, slice(1))
    return x, rates


def _raised(x: Floats, rates: Floats, fine: Floats, needed: Floats, moments: slice) -> tuple[Floats, Floats]:
    """Return the greater of two steepnesses, at x and at enough of the `fine` points to follow the second."""
    mass = np.cumsum(needed.max(axis=1))
    both = np.union1d(x, fine[np.searchsorted(mass, np.linspace(0, mass[-1], KNOTS))])
    rates, needed = (
        np.column_stack([np.interp(both, at, rate) for rate in r.T]) for at, r in ((x, rates), (fine, needed))
    )
    rates[:, moments] = np.maximum(rates[:, moments], needed)
    return both, rates


def _seen(
    equations: Equations, layouts: Sequence[Layout], blocks: Sequence[Block], times: Floats
) -> tuple[Floats, Floats]:
    """Return points of the line, and a solution's steepness there at each of the times."""
    owners, grids, rates = block_of(blocks, times), [], []
    for k in np.unique(owners):
        spacing, width = layouts[k].spacing, len(layouts[k].features)
        assert spacing is not None
        x = spacing.at(np.linspace(0, 1, KNOTS))
        values = on_grid(blocks, x[:, None], times[owners == k])
        grids.append(x)
        rates.append(
            _steepness(equations, x, blurred(values, max(RIPPLE * KNOTS / width, 1), bool(equations.periodic)))
        )
    x = np.unique(np.concatenate(grids))
    return x, np.column_stack(
        [np.interp(x, own, rate) for own, part in zip(grids, rates, strict=True) for rate in part.T]
    )


def _steepness(equations: Equations, x: Floats, fields: Floats) -> Floats:
    """Return the steepest of all unknowns, shape (n, m), from their fields (fields, n, m)."""
    rates = []
    for places in equations.unknowns.values():
        parts = steepness(x, np.hstack(list(fields[list(places)])), bool(equations.periodic))
        rates += np.hsplit(parts, len(places))
    return np.asarray(np.max(rates, axis=0))


def _spacing(x: Floats, rates: Floats, settings: Settings) -> Spacing:
    # One block of the paper's samplers is its solve without resampling.
    density = np.ones(len(x)) if settings.blocks == 1 and settings.sampler != "graded" else rates.max(axis=1)
    return spacing_for(x, density, min(0.1, SMOOTHING / settings.width))
