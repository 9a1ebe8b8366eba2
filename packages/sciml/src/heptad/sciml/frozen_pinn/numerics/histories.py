"""Coefficients as functions of time. Each kind is called with m times, and gives an array (size, m)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import linalg

from ..statement.expressions import Floats

DEGREE = 15
NODES = chebyshev.chebpts1(DEGREE + 1)
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE))
# Ten terms of the series give exp(X) − I to rounding where ‖X‖ ≤ 0.1.
_TERMS, _REACH = 10, 0.1


@dataclass(frozen=True, eq=False)
class Panels:
    """A Chebyshev series between each two `edges`, with `coefficients` of shape (panels, terms, size)."""

    edges: Floats
    coefficients: Floats

    def __call__(self, times: Floats) -> Floats:
        panel, fraction = _locate(self.edges, times)
        terms = chebyshev.chebvander(2 * fraction - 1, self.coefficients.shape[1] - 1)
        result = np.empty((self.coefficients.shape[2], len(times)))
        for k in np.unique(panel):
            result[:, panel == k] = (terms[panel == k] @ self.coefficients[k]).T
        return result


@dataclass(frozen=True, eq=False)
class Exponential:
    """y = exp(s·generator)·starts[k] at the fraction s of the k-th interval between `edges`."""

    edges: Floats
    generator: Floats
    starts: Floats

    @cached_property
    def ladder(self) -> list[Floats]:
        """exp(generator/2^j) − I, for j from the finest down to 0.

        These are the stages of scaling and squaring. Keeping them gives the state at any time for a product per
        binary digit of s. Leaving out I keeps the slow modes from drowning in the rounding of a stiff matrix.
        """
        norm = np.abs(linalg.matrix_balance(self.generator, permute=False)[0]).sum(axis=0).max()
        squarings = math.ceil(math.log2(max(norm / _REACH, 1)))
        rungs = [_series(self.generator, np.eye(len(self.generator)), 0.5**squarings)]
        for _ in range(squarings):
            rungs.append(2 * rungs[-1] + rungs[-1] @ rungs[-1])
        return rungs

    def __call__(self, times: Floats) -> Floats:
        panel, fraction = _locate(self.edges, times)
        states = self.starts[panel].T
        for j, rung in enumerate(reversed(self.ladder)):
            digit = fraction >= 0.5**j
            states[:, digit] += rung @ states[:, digit]
            fraction = fraction - digit * 0.5**j
        return np.asarray(states + _series(self.generator, states, fraction))


History = Panels | Exponential


def compress(path: Callable[[Floats], Floats], steps: Floats, tolerances: Floats) -> Panels:
    """Return an integrator's dense output on few panels. Within one of its `steps` it is a polynomial already."""
    edges, coefficients, waiting = [steps[0]], [], [(0, len(steps) - 1)]
    while waiting:
        first, last = waiting.pop()
        start, end = steps[first], steps[last]
        if last - first <= 256:
            series = TO_CHEBYSHEV @ path(start + (end - start) * (NODES + 1) / 2).T
            inner = steps[first : last + 1]
            misfit = chebyshev.chebvander(2 * (inner - start) / (end - start) - 1, DEGREE) @ series - path(inner).T
            if last - first == 1 or ((np.vstack([misfit, series[-2:]]) / tolerances) ** 2).mean(axis=1).max() < 1:
                edges.append(end)
                coefficients.append(series)
                continue
        waiting += [((first + last) // 2, last), (first, (first + last) // 2)]
    return Panels(np.array(edges), np.array(coefficients))


def _locate(edges: Floats, times: Floats) -> tuple[np.ndarray, Floats]:
    panel = np.clip(np.searchsorted(edges, times, side="right") - 1, 0, len(edges) - 2)
    return panel, np.clip((times - edges[panel]) / np.diff(edges)[panel], 0, 1)


def _series(generator: Floats, states: Floats, step: float | Floats) -> Floats:
    """Return (exp(step·generator) − I)·states by Taylor's series. Each column may have its own step."""
    result = np.zeros_like(states)
    for k in range(_TERMS, 0, -1):
        result = generator @ (states + result) * (step / k)
    return result
