"""A learnt Hamiltonian."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from heptad.shared import ComputationError, InputError

from .grid import Array, Axis
from .pairs import numbers
from .propagator import AMPLITUDE, Parts, energy, rollout, sums
from .splines import Edge
from .terms import Formula, Term

MOST_STEPS = 10**7


@dataclass(frozen=True, eq=False)
class Hamiltonian:
    """H = w(x) + T(ξ) + ϑ(|ψ|), for iψ_t = Hψ on a periodic grid.

    `supervision` is "psi", "probabilities" or "counts". `validation_error` is the mean relative L2 error of what
    was observed and not fitted: that of the formula if there is one, and otherwise `spline_error`.
    """

    supervision: str
    validation_error: float
    spline_error: float
    coverage: dict[str, tuple[float, float]]
    notes: tuple[str, ...]
    _axis: Axis = field(repr=False)
    _step: float = field(repr=False)
    _splines: tuple[Edge, ...] = field(repr=False)
    _formula: Formula | None = field(repr=False)

    @property
    def formula(self) -> str | None:
        """SymPy syntax in x, xi and Abs(psi), or None if no short formula does as well as the splines."""
        return self._formula.text() if self._formula else None

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._formula.terms if self._formula else ()

    def potential(self, x: ArrayLike, *, splines: bool = False) -> Array:
        """w(x). Only wave functions fix its constant part."""
        parts = self._parts(splines)
        constant = energy(parts, "xi", np.zeros(1)) + energy(parts, AMPLITUDE, np.zeros(1))
        return self._energy("x", x, splines) + float(constant[0])

    def kinetic(self, xi: ArrayLike, *, splines: bool = False) -> Array:
        """T(ξ), with T(0) = 0."""
        return self._energy("xi", xi, splines) - self._energy("xi", 0, splines)

    def nonlinearity(self, amplitude: ArrayLike, *, splines: bool = False) -> Array:
        """ϑ(|ψ|), with ϑ(0) = 0."""
        return self._energy(AMPLITUDE, amplitude, splines) - self._energy(AMPLITUDE, 0, splines)

    def evolve(self, psi: ArrayLike, time: float, *, splines: bool = False) -> Array:
        """The states (…, N) after `time`. Their points are spread over the same period as in training."""
        states = numbers(psi, "psi").astype(complex)
        if states.ndim == 0 or states.shape[-1] < 4:
            raise InputError(
                f"psi has shape {states.shape}, but the Hamiltonian was learnt on {self._axis.size} points"
            )
        if not abs(time) <= MOST_STEPS * self._step:
            raise InputError(f"the time is {time}, and must lie within ±{MOST_STEPS * self._step:.3g}")
        axis, flat = self._axis.resized(states.shape[-1]), states.reshape(-1, states.shape[-1])
        if self._axis.repeated:
            axis, flat = replace(axis, size=axis.size - 1, repeated=False), flat[:, :-1]
        with np.errstate(all="ignore"):
            later, _ = next(rollout(self._parts(splines), axis, flat, np.array([time]), self._step))
        if not np.isfinite(later).all():
            raise ComputationError("the states overflow: they lie far outside the range of the training data")
        return later.take(np.arange(states.shape[-1]), -1, mode="wrap").reshape(states.shape)

    def _parts(self, splines: bool) -> Parts:
        if splines or self._formula is None:
            return self._splines
        return sums(self._formula.products, self._formula.coefficients)

    def _energy(self, variable: str, values: ArrayLike, splines: bool) -> Array:
        points = np.asarray(values, float)
        return energy(self._parts(splines), variable, points.ravel()).reshape(points.shape)
