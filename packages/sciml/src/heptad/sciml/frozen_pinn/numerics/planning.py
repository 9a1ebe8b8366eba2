"""When to draw the neurons anew, and where on a line to put them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from ..statement.equations import Equations
from ..statement.expressions import Floats
from .blocks import on_grid
from .layout import Layout, Settings
from .runs import Run
from .spacing import KNOTS, Spacing, even_spacing, spacing_for, steepness

# The moments at which an earlier solve is looked at, the blocks when there is none, and how much more a block's
# points may cost than those of any one moment in it.
MOMENTS, BLIND_BLOCKS, WASTE = 33, 8, 1.3


def _probes(equations: Equations, layouts: Sequence[Layout]) -> Floats:
    """Return points of a line that are as dense as those of any of the layouts. They stop just short of its ends."""
    (low,), (high,) = equations.domain.outer.low, equations.domain.outer.high
    x = np.linspace(low, high, 2 * KNOTS)
    if spacings := [layout.spacing for layout in layouts if layout.spacing]:
        x = np.unique(np.concatenate([spacing.positions for spacing in spacings]))
        x = spacing_for(x, np.max([spacing.density(x) for spacing in spacings], axis=0), 1e-3).positions
    return np.clip(x, low + 1e-9 * (high - low), high - 1e-9 * (high - low))


def _steepness(equations: Equations, x: Floats, fields: Floats) -> Floats:
    """Return the steepest of all unknowns, shape (n, m), from their fields (fields, n, m)."""
    rates = []
    for places in equations.unknowns.values():
        parts = steepness(x, np.hstack(list(fields[list(places)])), bool(equations.periodic))
        rates += np.hsplit(parts, len(places))
    return np.asarray(np.max(rates, axis=0))


def _spacing(x: Floats, rates: Floats, settings: Settings) -> Spacing:
    density = np.ones(len(x)) if settings.blocks == 1 and settings.sampler != "graded" else rates.max(axis=1)
    return spacing_for(x, density, min(0.1, 6 / settings.width))


def spacing_now(
    equations: Equations, settings: Settings, earlier: Sequence[Layout], fields: Callable[[Floats], Floats]
) -> Spacing:
    """Return the spacing for the fields at one moment, which `fields` gives at points as (fields, n, 1)."""
    x = _probes(equations, earlier)
    return _spacing(x, _steepness(equations, x, fields(x[:, None])), settings)


def steady_spacing(equations: Equations, settings: Settings, pilot: Run | None) -> Spacing:
    if pilot is None:
        return even_spacing(equations.domain.outer.low[0], equations.domain.outer.high[0])
    return spacing_now(equations, settings, pilot.layouts, lambda x: on_grid(pilot.blocks, x, np.zeros(1)))


def plan_blocks(equations: Equations, settings: Settings, pilot: Run | None) -> list[tuple[tuple[float, float], Spacing | None]]:
    """Return each block's span, and its spacing if the pilot can tell it. A block ends when the fronts have moved."""
    assert equations.time is not None
    if pilot is None or equations.domain.dimension > 1:
        count = settings.blocks or (1 if equations.linear or equations.domain.dimension > 1 else BLIND_BLOCKS)
        return [(span, None) for span in pairwise(np.linspace(*equations.time, count + 1).tolist())]
    each = math.ceil((MOMENTS - 1) / (settings.blocks or 1))
    times = np.linspace(*equations.time, each * (settings.blocks or 1) + 1)
    x = _probes(equations, pilot.layouts)
    rates = _steepness(equations, x, on_grid(pilot.blocks, x[:, None], times))
    cuts = list(range(0, len(times), each))
    if not settings.blocks and not equations.linear:
        cuts, worst = [0], np.trapezoid(rates, x, axis=0).max()
        for k in range(2, len(times)):
            if np.trapezoid(rates[:, cuts[-1] : k + 1].max(axis=1), x) > WASTE * worst and k - cuts[-1] > 1:
                cuts.append(k - 1)
        cuts.append(len(times) - 1)
    return [((times[a], times[b]), _spacing(x, rates[:, a : b + 1], settings)) for a, b in pairwise(cuts)]
