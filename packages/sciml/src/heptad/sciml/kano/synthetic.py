"""The paper's synthetic problems."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite import hermval

from .grid import Array

Family = Callable[[Array, np.random.Generator], Array]


def _phase(rng: np.random.Generator) -> float:
    return rng.uniform(0, 2 * np.pi)


def _sines(x: Array, rng: np.random.Generator) -> Array:
    omega = rng.uniform(4, 24)
    return np.asarray(np.sin(omega * x + _phase(rng)) + np.cos(omega * x + _phase(rng)))


def _beats(x: Array, rng: np.random.Generator) -> Array:
    return np.asarray(np.sin(rng.uniform(4, 24) * x + _phase(rng)) * np.sin(rng.uniform(4, 24) * x + _phase(rng)))


def _chirp(x: Array, rng: np.random.Generator) -> Array:
    return np.asarray(np.cos(rng.uniform(6, 24) * x**2))


def _packet(x: Array, rng: np.random.Generator) -> Array:
    z = (x - rng.uniform(-2, 2)) / rng.uniform(1 / 24, 1 / 6)
    return np.asarray(np.exp(-(z**2) / 2) * np.sin(rng.uniform(24, 72) * x + _phase(rng)))


def _sinc(x: Array, rng: np.random.Generator) -> Array:
    return np.sinc(rng.uniform(6, 36) * x / np.pi)


def _hermite(x: Array, rng: np.random.Generator) -> Array:
    z = (x - rng.uniform(-2, 2)) / rng.uniform(1 / 16, 1 / 4)
    return np.asarray(hermval(z, np.eye(4)[rng.integers(1, 4)]) * np.exp(-(z**2) / 2))


FAMILIES: dict[str, Family] = {
    "sines": _sines,
    "beats": _beats,
    "chirp": _chirp,
    "packet": _packet,
    "sinc": _sinc,
    "hermite": _hermite,
}
GROUPS = {"A": ("sines", "beats", "chirp"), "B": ("packet", "sinc", "hermite")}
OPERATORS: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "G1": lambda x, f, f_x, f_xx: x**2 * f - f_xx,
    "G2": lambda x, f, f_x, f_xx: x * f_x + f_xx,
    "G3": lambda x, f, f_x, f_xx: f**3 + x * f_x + f_xx,
    "exp(sin x)": lambda x, f, f_x, f_xx: np.exp(np.sin(x)) * f_xx,
}


def points(size: int = 128) -> Array:
    return np.linspace(-np.pi, np.pi, size, endpoint=False)


def functions(group: str, count: int, rng: np.random.Generator, size: int = 128) -> Array:
    """Windowed functions with max |f| = 1, from the group "A" or "B" or from one family."""
    x, names = points(size), GROUPS.get(group, (group,))
    window = np.cos(3 * np.maximum(np.abs(x) - 5 * np.pi / 6, 0)) ** 4
    f = window * np.array([FAMILIES[names[rng.integers(len(names))]](x, rng) for _ in range(count)])
    return np.asarray(f / np.abs(f).max(axis=1, keepdims=True))


def outputs(operator: str, f: Array) -> Array:
    """One of `OPERATORS` on functions over [−π, π), with spectral derivatives."""
    size = f.shape[-1]
    f_x, f_xx = (np.fft.ifft((1j * np.fft.fftfreq(size, 1 / size)) ** n * np.fft.fft(f)).real for n in (1, 2))
    return OPERATORS[operator](points(size), f, f_x, f_xx)


def wave_packets(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Initial states for the quantum problem on [−2, 2), with Σ|ψ|² = 1."""
    centre, width, k = (rng.uniform(*ends, (count, 1)) for ends in ((-1, 1), (0.1, 0.25), (-8, 8)))
    psi = np.exp(-((x - centre) ** 2) / (2 * width**2) + 1j * k * x)
    return np.asarray(psi / np.linalg.norm(psi, axis=1, keepdims=True))


def double_well(x: Array) -> Array:
    return np.asarray(x**4 - x**2 + x / 16 + 0.295)
