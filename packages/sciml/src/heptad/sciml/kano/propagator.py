"""Q-KANO's step for iψ_t = (w(x) + T(ξ) + ϑ(|ψ|))ψ, and its derivatives by the weights of w, T and ϑ."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from .grid import Array, Axis
from .splines import Edge
from .terms import Product, value

AMPLITUDE = "Abs(psi)"
VARIABLES = ("x", "xi", AMPLITUDE)


@dataclass(frozen=True, eq=False)
class Sum:
    """Terms of a formula in one variable, which stand where an edge would. Those in |ψ| are powers."""

    variable: str
    products: tuple[Product, ...]
    weights: Array

    def basis(self, values: Array) -> Array:
        return np.array([value(product, {self.variable: values}) + 0 * values for product in self.products])

    def __call__(self, values: Array) -> Array:
        return np.tensordot(self.weights, self.basis(values), 1)

    def slope(self, values: Array) -> Array:
        powers = [int(product[0].number) for product in self.products]
        return np.asarray(sum(w * n * values ** (n - 1) for w, n in zip(self.weights, powers, strict=True)))


Parts = Sequence[Edge | Sum]


def sums(products: Iterable[Product], weights: Iterable[float]) -> list[Sum]:
    """Group terms by their variable. A constant belongs to the potential."""
    terms = list(zip(products, weights, strict=True))
    groups = {name: [term for term in terms if (term[0][0].variable if term[0] else "x") == name] for name in VARIABLES}
    return [
        Sum(name, tuple(product for product, _ in group), np.array([weight for _, weight in group], float))
        for name, group in groups.items()
        if group
    ]


def weights_of(parts: Parts) -> Array:
    return np.concatenate([part.weights for part in parts])


def with_weights(parts: Parts, weights: Array) -> list[Edge | Sum]:
    pieces = np.split(weights, np.cumsum([len(part.weights) for part in parts])[:-1])
    return [replace(part, weights=piece) for part, piece in zip(parts, pieces, strict=True)]


def energy(parts: Parts, variable: str, values: Array) -> Array:
    return sum((part(values) for part in parts if part.variable == variable), np.zeros(np.shape(values)))


def rollout(
    parts: Parts, axis: Axis, psi: Array, durations: Array, step: float, *, tangents: bool = False
) -> Iterator[tuple[Array, Array]]:
    """After each of `durations`, ψ (states, N) and, if asked for, ∂ψ/∂weights (weights, states, N).

    Strang splitting, with sub-steps h of at most `step`:
    ψ ← exp(−ih(w + ϑ)/2) · IFFT(exp(−ihT) · FFT(exp(−ih(w + ϑ)/2) · ψ)). A duration is a number or (states, 1).
    """
    fixed = {"x": axis.points, "xi": 2 * np.pi * fft.fftfreq(axis.size, axis.step)}
    potential, kinetic = energy(parts, "x", fixed["x"]), energy(parts, "xi", fixed["xi"])
    nonlinear = [part for part in parts if part.variable == AMPLITUDE]
    ends = np.cumsum([0, *(len(part.weights) for part in parts)])
    rows = {part: slice(ends[n], ends[n + 1]) for n, part in enumerate(parts)} if tangents else {}
    bases = {part: part.basis(fixed[part.variable])[:, None] for part in rows if part.variable in fixed}
    delta = np.zeros((ends[-1] if tangents else 0, *psi.shape), complex)

    def kick(psi: Array, delta: Array, h: Array) -> tuple[Array, Array]:
        size = np.abs(psi)
        turn = np.exp(-1j * h * (potential + energy(nonlinear, AMPLITUDE, size) if nonlinear else potential))
        if tangents:
            change = np.zeros(delta.shape)
            if nonlinear:
                slope = sum(part.slope(size) for part in nonlinear) / np.maximum(size, 1e-150)
                change = (slope * psi.real) * delta.real + (slope * psi.imag) * delta.imag
            for part in (part for part in parts if part.variable != "xi"):
                change[rows[part]] += bases[part] if part in bases else part.basis(size)
            delta = turn * delta - (1j * h * turn * psi) * change
        return turn * psi, delta

    for duration in durations:
        count = max(int(np.ceil(np.abs(duration).max() / step - 1e-6)), 1)
        h = duration / count
        drift = np.exp(-1j * h * kinetic)
        psi, delta = kick(psi, delta, h / 2)
        for n in range(count):
            spectrum = drift * fft.fft(psi)
            psi = fft.ifft(spectrum)
            if tangents:
                delta = drift * fft.fft(delta, overwrite_x=True)
                for part in (part for part in parts if part.variable == "xi"):
                    delta[rows[part]] -= (1j * h * spectrum) * bases[part]
                delta = fft.ifft(delta, overwrite_x=True)
            # A kick keeps |ψ|, so the half kicks between two sub-steps are one.
            psi, delta = kick(psi, delta, h if n < count - 1 else h / 2)
        yield psi, delta
