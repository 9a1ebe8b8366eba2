"""From a learnt layer to a formula that is refitted on the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from .candidates import candidates, expansion, operand, read_edges
from .grid import Array
from .layer import Layer
from .pairs import CHUNK, Pairs
from .sparse import Regression, count_observations, stacked, triangle
from .terms import IMAGINARY, Factor, Fields, Formula, Product, spell, value

SEARCHED_VALUES = 1 << 19
# More functions of position, or more rates, than this on one derivative are a series, and no closed form.
LONGEST_COEFFICIENT, MOST_RATES = 5, 2


@dataclass(frozen=True)
class Extraction:
    """The best short formula, and remarks on terms that the data cannot tell apart."""

    formula: Formula
    doubts: tuple[str, ...]


def predict(formula: Formula, pairs: Pairs) -> Array:
    return np.concatenate([np.broadcast_to(formula(Fields(c.batch)), c.inputs.shape) for c in pairs.chunks()])


def extract(layer: Layer, scale: float, pairs: Pairs, precision: float) -> Extraction:
    """The layer's nodes give the terms to start from, and its edges the functions that are not polynomials.

    An edge is defined only up to constants that its neighbours absorb, so the terms are chosen on the data.
    """
    some = pairs.thinned(SEARCHED_VALUES)
    extra = read_edges(layer, pairs.grid, pairs.thinned(CHUNK).inputs, scale)
    for last in (False, True):
        terms = candidates(pairs.grid, extra)
        regression = _regression(terms, some)
        plain = tuple(n for n, term in enumerate(terms) if all(factor.function == "power" for factor in term))
        nodes = expansion(layer, terms)
        supports = regression.best_by_size([nodes, plain, tuple(n for n in nodes if n in plain)])
        supports = [support for support in supports if len(support) <= max(some.outputs.size // 5, 1)]
        largest = [terms[n] for n in supports[-1]]
        trial = Formula(tuple(largest), tuple(regression.coefficients(supports[-1])), (0.0,) * len(largest))
        observations = count_observations(some.observe(some.outputs - predict(trial, some)))
        support = regression.cheapest(supports, observations, precision**2)
        chosen = [terms[n] for n in support]
        if last or not any(factor in extra for term in chosen for factor in term):
            break
        extra = _with_best_rates(extra, chosen, pairs.thinned(4 * CHUNK))
    doubts = tuple(
        f"the data cannot tell {spell(terms[n], 6)} from {spell(terms[m], 6)}"
        for n, m in regression.rivals(support, observations, max(precision, 1e-6) ** 2)
    )
    return Extraction(refit(chosen, pairs), doubts)


def unexplained(pairs: Pairs) -> float:
    """The relative error that all the candidates together leave: a quick way to compare two readings of a grid."""
    terms = candidates(pairs.grid, ())
    return float(np.sqrt(_regression(terms, pairs.thinned(CHUNK)).left(tuple(range(len(terms))))))


def refit(products: Sequence[Product], pairs: Pairs) -> Formula:
    """Least squares. A standard error is the larger of two: by effective sample size, and clustered by sample."""
    regression = _regression(products, pairs)
    everything = tuple(range(len(products)))
    _, inverse, left = regression.fit(everything)
    coefficients, units = regression.coefficients(everything), regression.lengths[-1] / regression.lengths[:-1]
    residuals, scores = [], []
    for chunk in pairs.chunks():
        block = _block(products, chunk)
        residuals.append(block[-1] - coefficients @ block[:-1])
        score = (block[:-1].conj() / regression.lengths[:-1, None] * residuals[-1] / regression.lengths[-1]).real
        scores.append(score.reshape(len(products), len(chunk), -1).sum(axis=-1))
    observations = count_observations(np.concatenate(residuals).reshape(pairs.outputs.shape))
    plain = np.sqrt((inverse**2).sum(axis=1) * left / max(observations - len(products), 1))
    clustered = np.linalg.norm(inverse @ inverse.T @ np.concatenate(scores, axis=1), axis=1)
    errors = np.maximum(plain, clustered) * units
    return Formula(tuple(products), tuple(map(float, coefficients)), tuple(map(float, errors)))


def is_short(products: Sequence[Product]) -> bool:
    counts = Counter((operand(term), IMAGINARY in term) for term in products)
    rates = {(operand(term), f.variable, f.number) for term in products for f in term if f.function != "power"}
    most = max(Counter(rate[:2] for rate in rates).values(), default=0)
    return max(counts.values(), default=0) <= LONGEST_COEFFICIENT and most <= MOST_RATES


def _block(products: Sequence[Product], pairs: Pairs) -> Array:
    """The weighted terms and then the outputs, shape (terms + 1, values)."""
    fields = Fields(pairs.batch)
    block = np.empty((len(products) + 1, *pairs.outputs.shape), pairs.outputs.dtype)
    for row, product in zip(block, products, strict=False):
        row[...] = value(product, fields)
    block[-1] = pairs.outputs
    return pairs.observe(block).reshape(len(block), -1)


def _regression(products: Sequence[Product], pairs: Pairs) -> Regression:
    return Regression.of(triangle(_block(products, chunk) for chunk in pairs.chunks()))


def _with_best_rates(extra: list[Factor], chosen: list[Product], pairs: Pairs) -> list[Factor]:
    """Refit the rates that were read off the edges, with the coefficients projected out."""
    rates = sorted({factor.number for term in chosen for factor in term if factor in extra})

    def changed(factor: Factor, ratios: Array) -> Factor:
        if factor not in extra or factor.number not in rates:
            return factor
        return factor._replace(number=float(factor.number * ratios[rates.index(factor.number)]))

    def residual(ratios: Array) -> Array:
        block = stacked(_block([tuple(changed(factor, ratios) for factor in term) for term in chosen], pairs))
        design = (block[:-1] / np.maximum(np.abs(block[:-1]).max(axis=1, keepdims=True), 1e-300)).T
        return np.asarray(block[-1] - design @ np.linalg.lstsq(design, block[-1])[0])

    found = least_squares(residual, np.ones(len(rates)), bounds=(0.8, 1.25), max_nfev=12, xtol=1e-14, gtol=None)
    return [changed(factor, found.x) for factor in extra]
