"""Choosing a few columns that explain a target, from the triangular factor of [columns, target]."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .grid import Array

MOST_TERMS = 12
# A term must lower χ² by this much. Among 200 useless candidates, one does so once in 10,000 fits.
PRICE = 25.0
# However smooth the residual, a term that cuts it to a third is worth its price.
FEWEST_OBSERVATIONS = 11.0

Support = tuple[int, ...]


def triangle(blocks: Iterable[Array]) -> Array:
    """The R of the QR factorisation of the blocks (columns, rows), stacked row-wise."""
    factors = [np.linalg.qr(stacked(block).T, mode="r") for block in blocks]
    return np.asarray(np.linalg.qr(np.concatenate(factors), mode="r"))


def stacked(values: Array) -> Array:
    """Real and imaginary parts one after the other along the last axis."""
    return np.concatenate([values.real, values.imag], axis=-1) if np.iscomplexobj(values) else values


def independence(residual: Array) -> float:
    """The share of a residual's values that count as independent: near 1 for white noise, near 0 for a smooth error."""
    residual = residual / (np.abs(residual).max() or 1.0)
    total, share = np.vdot(residual, residual).real, 1.0
    for dim in range(residual.ndim):
        along = np.moveaxis(residual, dim, 0)
        if len(along) > 2 and total:
            # Only the pairs that exist count, so that a short axis hides no correlation.
            scale = np.linalg.norm(along[1:]) * np.linalg.norm(along[:-1])
            rho = min(abs(np.vdot(along[1:], along[:-1])) / (scale or 1.0), 1.0)
            share *= (1 - rho) / (1 + rho)
    return float(share)


def count_observations(residual: Array) -> float:
    return max(independence(residual) * stacked(residual).size, FEWEST_OBSERVATIONS)


def holds(formula: Array, splines: Array, precision: float) -> bool:
    """Whether a formula does as well as the splines, given the relative residuals of both on validation data.

    Against white noise the test is a statistical one. A smooth residual is an error of the data or of the
    formula. Splines absorb some of either, so they may do a few times better, but only where the residual is small.
    """
    ours, theirs = (float(np.sqrt(np.mean(np.abs(residual) ** 2))) for residual in (formula, splines))
    if ours <= 10 * precision or ours < min(1e-4, 100 * theirs):
        return True
    if independence(formula) > 0.3:
        return bool(ours <= theirs * np.exp(max(PRICE / count_observations(formula), 2e-3)))
    return any(ours < size and ours <= times * theirs for size, times in ((1e-3, 10), (0.1, 2), (0.5, 1.02)))


@dataclass(frozen=True, eq=False)
class Regression:
    """Columns and a target of unit length, and the lengths that they had."""

    columns: Array
    target: Array
    lengths: Array

    @classmethod
    def of(cls, r: Array) -> "Regression":
        peaks = np.abs(r).max(axis=0)
        lengths = np.where(peaks > 0, peaks * np.linalg.norm(r / np.where(peaks > 0, peaks, 1), axis=0), 1.0)
        # A trace of ridge keeps dependent columns solvable.
        unit = np.concatenate([r / lengths, 1e-14 * np.eye(r.shape[1])])
        unit = triangle([unit.T])
        return cls(unit[:, :-1], unit[:, -1], lengths)

    def fit(self, support: Support) -> tuple[Array, Array, float]:
        """The coefficients, the inverse of the support's triangle, and the share of the target² that is left."""
        r = np.asarray(np.linalg.qr(np.column_stack([self.columns[:, support], self.target]), mode="r"))
        inverse = linalg.solve_triangular(r[:-1, :-1], np.eye(len(support)), check_finite=False)
        return inverse @ r[:-1, -1], inverse, float(r[-1, -1] ** 2)

    def left(self, support: Support) -> float:
        return self.fit(support)[2] if support else 1.0

    def coefficients(self, support: Support) -> Array:
        return np.asarray(self.fit(support)[0] * self.lengths[-1] / self.lengths[list(support)])

    def additions(self, support: Support) -> Array:
        """What would be left after adding each column."""
        q = np.linalg.qr(self.columns[:, support])[0]
        rest = np.column_stack([self.columns, self.target])
        for _ in range(2):
            rest = rest - q @ (q.T @ rest)
        columns, target = rest[:, :-1], rest[:, -1:]
        sizes = np.maximum((columns**2).sum(axis=0), 1e-26)
        left = ((target - columns * (columns * target).sum(axis=0) / sizes) ** 2).sum(axis=0)
        left[list(support)] = np.inf
        return np.asarray(left)

    def without_weakest(self, support: Support) -> Support:
        coefficients, inverse, _ = self.fit(support)
        n = int(np.argmin(coefficients**2 / (inverse**2).sum(axis=1)))
        return support[:n] + support[n + 1 :]

    def with_best(self, support: Support) -> Support:
        """Add the best column. Among equals, the earliest wins."""
        left = self.additions(support)
        return (*support, int(np.argmax(left <= (1 + 1e-8) * left.min() + 1e-26)))

    def swapped(self, support: Support) -> Support:
        for _ in range(4):
            before = support
            for n in before:
                support = self.with_best(tuple(m for m in support if m != n))
            if set(support) == set(before):
                break
        return tuple(sorted(support))

    def best_by_size(self, starts: Sequence[Support]) -> list[Support]:
        """A good support of each size from 1: grown from nothing, or cut down from one of `starts`."""
        count = self.columns.shape[1]
        found: set[Support] = set()
        grown: Support = ()
        while len(grown) < min(2 * MOST_TERMS, count):
            grown = self.with_best(grown)
            if len(grown) <= MOST_TERMS:
                found.add(grown := self.swapped(grown))
        for support in {grown, *starts}:
            while support:
                if len(support) <= MOST_TERMS and tuple(sorted(support)) not in found:
                    found.add(self.swapped(support))
                support = self.without_weakest(support)
        sizes = sorted({len(support) for support in found})
        return [min(sorted(s for s in found if len(s) == size), key=lambda s: self.left(s) + 1e-26) for size in sizes]

    def within(self, support: Support) -> list[Support]:
        """`support`, and what is left of it as the weakest columns go."""
        return [support, *self.within(self.without_weakest(support))] if support else []

    def estimate(self, support: Support, observations: float) -> tuple[float, float]:
        """The last column's coefficient and its standard error."""
        _, inverse, left = self.fit(support)
        error = abs(inverse[-1, -1]) * np.sqrt(left / observations) * self.lengths[-1] / self.lengths[support[-1]]
        return float(self.coefficients(support)[-1]), float(error)

    def cheapest(self, supports: Sequence[Support], observations: float, floor: float, common: Support = ()) -> Support:
        """The support whose terms are each worth their price, which is half for the `common` ones.

        What is left below `floor` earns nothing.
        """
        observations = max(observations, FEWEST_OBSERVATIONS)

        def cost(support: Support) -> float:
            price = PRICE * sum(0.5 if n in common else 1 for n in support)
            return observations * float(np.log(max(self.left(support), floor))) + price

        chosen = min(supports, key=cost)
        # Few functions let extra terms fit the errors of discretisation, so past 10⁻⁴ each must gain a digit.
        for shorter in (support for support in supports if len(support) < len(chosen)):
            if self.left(shorter) < min(1e-8, max(self.left(chosen), floor) * 100.0 ** (len(chosen) - len(shorter))):
                return shorter
        return chosen

    def rivals(self, support: Support, observations: float, floor: float) -> list[tuple[int, int]]:
        """Pairs of a chosen column and another that would fit as well in its place."""
        limit = max(self.left(support), floor) * np.exp(4 / max(observations, FEWEST_OBSERVATIONS))
        pairs = []
        for n in support:
            left = self.additions(tuple(m for m in support if m != n))
            left[n] = np.inf
            if left.min() <= limit:
                pairs.append((n, int(np.argmax(left <= limit))))
        return pairs
