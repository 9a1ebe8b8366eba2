"""Adaptive integration with SciPy."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg

from ..statement.expressions import Floats
from .failures import Diverged
from .histories import Panels, compress
from .system import System

INTEGRATORS = ("DOP853", "RK45", "LSODA", "BDF", "Radau")
# A solution that outgrows its data by this factor has blown up.
BLOW_UP = 1e12
# Up to this product of the fastest rate and the duration, explicit steps cost less than factoring matrices.
_EXPLICIT = 500


def choose_integrator(system: System, start: Floats) -> str:
    """Choose from the Jacobian's eigenvalues: LSODA if the large ones are damped, else DOP853 or if stiff Radau."""
    jacobian = np.nan_to_num(system.jacobian(system.layout.span[0], start))
    rates = linalg.eigvals(jacobian) * system.duration
    large = rates[np.abs(rates) >= np.median(np.abs(rates))]
    if (np.abs(large.imag) > -large.real).mean() > 0.2:
        return "DOP853" if np.abs(rates).max() < _EXPLICIT else "Radau"
    return "LSODA"


def integrate(
    system: System, start: Floats, method: str, tolerance: float, sizes: Floats, watch: Callable[[float, Floats], None]
) -> Panels:
    """Step through the layout's span. `sizes` gives the norm of the field that each coefficient belongs to."""
    # This import takes as long as a linear solve, which does without it.
    from scipy import integrate as scipy_integrate

    first, last = system.layout.span
    switches = system.equations.switches
    explicit = method in ("DOP853", "RK45")
    # At its limit of stability, an explicit method lets the fastest modes ring at the size of its tolerance.
    tolerance = max(tolerance / 1000, 1e-13) if explicit else tolerance
    atol = tolerance * sizes / np.sqrt(system.size)
    options: dict[str, Any] = {"rtol": max(tolerance / 10, 1e-13), "atol": atol}
    events = system.equations.events
    breaks = np.unique([first, last, *switches, *(t for event in events for t in event[:2])])
    breaks = breaks[(first <= breaks) & (breaks <= last)]
    margin = max(1e-12 * system.duration, 4 * float(np.spacing(np.abs(breaks).max())))
    pieces, state = [], start
    for early, late in pairwise(breaks):
        if late - early < 2 * margin:
            continue
        if system.equations.driven:
            quick = (step for begins, ends, step in events if begins <= early < ends)
            options["max_step"] = min(quick, default=system.duration / 100)
        # The data are read just inside each piece, on their own side of a jump.
        inside = early + margin, late - margin

        if np.isclose(switches, early, rtol=0, atol=2 * margin).any():
            state = state + system.from_boundary(early + 3 * margin) - system.from_boundary(early - 3 * margin)

        def within(function: Callable[[float, Floats], Floats], inside: Any = inside) -> Callable[..., Floats]:
            return lambda s, y: function(min(max(first + s, inside[0]), inside[1]), y)

        options |= {} if explicit else {"jac": within(system.jacobian)}
        # Time is counted from the block's start, so that a late start does not limit the smallest step.
        steps, outputs = [early - first], []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            solver = getattr(scipy_integrate, method)(within(system.rate), steps[0], state, late - first, **options)
            while solver.status == "running":
                try:
                    solver.step()
                except (linalg.LinAlgError, ValueError) as error:
                    if "NaN" not in str(error):
                        raise
                    raise Diverged(first + steps[-1]) from None
                if solver.status == "failed" or solver.t <= steps[-1] or not np.abs(solver.y / sizes).max() < BLOW_UP:
                    raise Diverged(first + steps[-1])
                steps.append(solver.t)
                outputs.append(solver.dense_output())
                watch(first + solver.t, solver.y)
        pieces.append(compress(scipy_integrate.OdeSolution(steps, outputs), np.array(steps), atol))
        state = solver.y
    edges = first + np.concatenate([[0], *(piece.edges[1:] for piece in pieces)])
    return Panels(edges, np.concatenate([piece.coefficients for piece in pieces]))
