"""Frozen tanh neurons, and their derivatives in closed form."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from ..statement.expressions import Floats, Jet


@dataclass(frozen=True, eq=False)
class Pole:
    """Neurons in the plane whose three inputs are singular at a hole's centre or at a corner, as solutions are.

    With ζ = (x + iy − position)·turn, the inputs are Re(phase·log ζ), Re ζ^power and Im ζ^power.
    A power of 0 is for a small source inside the domain: the inputs are the smooth log(1 + |ζ|²)/2 and its gradient.
    """

    position: complex
    turn: complex
    phase: complex
    power: float
    weights: Floats
    biases: Floats


@dataclass(frozen=True, eq=False)
class Features:
    """Φ_m(x) = tanh(w_m·(x − centre) + b_m), with `weights` of shape (M, d); then the neurons of any poles."""

    centre: Floats
    weights: Floats
    biases: Floats
    poles: tuple[Pole, ...] = ()

    def __len__(self) -> int:
        return len(self.biases) + sum(len(pole.biases) for pole in self.poles)


@cache
def tanh_derivative(order: int) -> Polynomial:
    """Return P_k, for which dᵏ/dzᵏ tanh z = P_k(tanh z). P₀ = h and P_{k+1} = (1 − h²) P_k′."""
    return Polynomial([0, 1]) if order == 0 else Polynomial([1, 0, -1]) * tanh_derivative(order - 1).deriv()


class Activations:
    """The neurons at some points, from which any derivative follows: P_k(h) times a product of weights."""

    def __init__(self, features: Features, points: Floats, normals: Floats | None = None) -> None:
        self.weights, self.normals, self.shape = features.weights, normals, (len(points), len(features))
        z = (points - features.centre) @ features.weights.T
        z += features.biases
        self._profiles = _Profiles(z)
        self._poles = [(_PoleActivations if p.power else _SpotActivations)(p, points, normals) for p in features.poles]

    def matrix(self, jet: Jet) -> Floats:
        """Return a derivative in space of each neuron at each point, shape (n, M)."""
        result = self._profiles[jet.order] * self._factor(jet)
        if jet.normals:
            assert self.normals is not None
            result *= (self.normals @ self.weights.T) ** jet.normals
        return np.hstack([result, *(pole.matrix(jet) for pole in self._poles)]) if self._poles else result

    def operator(self, coefficients: Mapping[Jet, Floats]) -> Floats:
        """Return Σ a_α(x) ∂^α Φ, shape (n, M), given each a_α at the points."""
        result = np.zeros(self.shape)
        for jet, coefficient in coefficients.items():
            term = self.matrix(jet)
            term *= np.reshape(coefficient, (-1, 1))
            result += term
        return result

    def values(self, jet: Jet, coefficients: Floats) -> Floats:
        """Return a derivative of Φc for each column c of `coefficients`."""
        if jet.normals or self._poles:
            return self.matrix(jet) @ coefficients
        return self._profiles[jet.order] @ (self._factor(jet)[:, None] * coefficients)

    def _factor(self, jet: Jet) -> Floats:
        return np.asarray(self.weights[:, jet.axes].prod(axis=1) * (self.weights**2).sum(axis=1) ** jet.laplacians)


class _Profiles(dict[int, Floats]):
    """P_k(tanh z), worked out when first asked for."""

    def __init__(self, z: Floats) -> None:
        super().__init__({0: np.tanh(z, out=z)})

    def __missing__(self, order: int) -> Floats:
        *lower, highest = np.asarray(tanh_derivative(order).coef, float)
        self[order] = result = np.full_like(self[0], highest)
        for coefficient in map(float, reversed(lower)):
            result *= self[0]
            if coefficient:
                result += coefficient
        return result


class _PoleActivations:
    """By Faà di Bruno, a derivative of tanh z is Σ P_{|π|}(h) Π_{B∈π} ∂_B z over the partitions π of its axes."""

    def __init__(self, pole: Pole, points: Floats, normals: Floats | None) -> None:
        self.pole = pole
        self.zeta = (points @ [1, 1j] - pole.position) * pole.turn
        self.zeta[np.abs(self.zeta) < 1e-12] = 1e-12
        self.raised = self.zeta**pole.power
        self.normal = None if normals is None else normals @ [1, 1j]
        self.profiles = _Profiles(self._slope([]) + pole.biases)

    def matrix(self, jet: Jet) -> Floats:
        # A direction is a complex number ν, and the derivative of an analytic f along it is ν f′.
        given = [*((1, 1j)[axis] for axis in jet.axes), *[self.normal] * jet.normals]
        result = np.zeros_like(self.profiles[0])
        for axes in product((1, 1j), repeat=jet.laplacians):
            for partition in _partitions([*given, *axes, *axes]):
                result += math.prod(map(self._slope, partition), start=self.profiles[len(partition)])
        return result

    def _slope(self, directions: Sequence[Any]) -> Floats:
        """Return ∂_B z for each neuron."""
        k, power = len(directions), self.pole.power
        if not k:
            return self._weighted(np.log(self.zeta), self.raised)
        common = math.prod(directions) * (self.pole.turn / self.zeta) ** k
        of_log = math.prod(range(-1, -k, -1))
        return self._weighted(of_log * common, math.prod(power - j for j in range(k)) * self.raised * common)

    def _weighted(self, of_log: Any, of_power: Any) -> Floats:
        inputs: Floats = np.column_stack([(self.pole.phase * of_log).real, of_power.real, of_power.imag])
        return inputs @ self.pole.weights.T


class _SpotActivations(_PoleActivations):
    def _slope(self, directions: Sequence[Any]) -> Floats:
        steps = [direction * self.pole.turn for direction in directions]
        return self._weighted(self._log(steps), self._log([*steps, 1]) + 1j * self._log([*steps, 1j]))

    def _log(self, steps: Sequence[Any]) -> Any:
        """Return a derivative of log(q)/2 along steps in ζ. q = 1 + |ζ|² has none above the second."""
        q = 1 + np.abs(self.zeta) ** 2
        result = 0 * q if steps else np.log(q)
        for partition in _partitions(steps):
            if partition and max(map(len, partition)) <= 2:
                inner = (2 * np.real(np.conj(part[0]) * (*part, self.zeta)[1]) / q for part in partition)
                result = result + math.prod(range(-1, -len(partition), -1)) * math.prod(inner)
        return result / 2


def _partitions(items: Sequence[Any]) -> Iterator[list[list[Any]]]:
    if not items:
        yield []
    for size in range(len(items)):
        for chosen in combinations(range(1, len(items)), size):
            for rest in _partitions([item for k, item in enumerate(items) if k and k not in chosen]):
                yield [[items[0], *(items[k] for k in chosen)], *rest]
