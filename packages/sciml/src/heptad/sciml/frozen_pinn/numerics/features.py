"""Frozen tanh neurons, and their derivatives in closed form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from ..statement.expressions import Floats, Jet


@dataclass(frozen=True, eq=False)
class Features:
    """Φ_m(x) = tanh(w_m·(x − centre) + b_m), with `weights` of shape (M, d)."""

    centre: Floats
    weights: Floats
    biases: Floats

    def with_constant(self) -> "Features":
        """Add the constant 1, as a neuron that is saturated everywhere."""
        return Features(self.centre, np.vstack([self.weights, 0 * self.centre]), np.append(self.biases, 40.0))


@cache
def tanh_derivative(order: int) -> Polynomial:
    """Return P_k, for which dᵏ/dzᵏ tanh z = P_k(tanh z). P₀ = h and P_{k+1} = (1 − h²) P_k′."""
    return Polynomial([0, 1]) if order == 0 else Polynomial([1, 0, -1]) * tanh_derivative(order - 1).deriv()


class Activations:
    """The neurons at some points, from which any derivative follows: P_k(h) times a product of weights."""

    def __init__(self, features: Features, points: Floats, normals: Floats | None = None) -> None:
        self.weights, self.normals = features.weights, normals
        h = (points - features.centre) @ features.weights.T
        h += features.biases
        self._profiles = {0: np.tanh(h, out=h)}

    def matrix(self, jet: Jet) -> Floats:
        """Return a derivative in space of each neuron at each point, shape (n, M)."""
        result = self._profile(jet.order) * self._factor(jet)
        if jet.normals:
            assert self.normals is not None
            result *= (self.normals @ self.weights.T) ** jet.normals
        return result

    def operator(self, coefficients: Mapping[Jet, Floats]) -> Floats:
        """Return Σ a_α(x) ∂^α Φ, shape (n, M), given each a_α at the points."""
        result = np.zeros_like(self._profiles[0])
        for jet, coefficient in coefficients.items():
            term = self.matrix(jet)
            term *= np.reshape(coefficient, (-1, 1))
            result += term
        return result

    def values(self, jet: Jet, coefficients: Floats) -> Floats:
        """Return a derivative of Φc for each column c of `coefficients`."""
        if jet.normals:
            return self.matrix(jet) @ coefficients
        return self._profile(jet.order) @ (self._factor(jet)[:, None] * coefficients)

    def _factor(self, jet: Jet) -> Floats:
        return np.asarray(self.weights[:, jet.axes].prod(axis=1) * (self.weights**2).sum(axis=1) ** jet.laplacians)

    def _profile(self, order: int) -> Floats:
        if order not in self._profiles:
            h, (*lower, highest) = self._profiles[0], tanh_derivative(order).coef
            result = np.full_like(h, highest)
            for coefficient in reversed(lower):
                result *= h
                if coefficient:
                    result += coefficient
            self._profiles[order] = result
        return self._profiles[order]
