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
    centre, width, k = (rng.uniform(low, high, (count, 1)) for low, high in ((-1, 1), (0.1, 0.25), (-8, 8)))
    psi = np.exp(-((x - centre) ** 2) / (2 * width**2) + 1j * k * x)
    return np.asarray(psi / np.linalg.norm(psi, axis=1, keepdims=True))


def double_well(x: Array) -> Array:
    return np.asarray(x**4 - x**2 + x / 16 + 0.295)


def evolution(x: Array, potential: Array, coupling: float, psi: Array, t: Array, substeps: int = 8) -> Array:
    """ψ (states, times, N) under iψ_t = −½ψ_xx + potential·ψ + coupling·|ψ|²ψ, from `psi` at time 0.

    Classical Runge–Kutta steps in the eigenbasis of the linear part, which is integrated exactly.
    """
    k = 2 * np.pi * np.fft.fftfreq(len(x), x[1] - x[0])
    kinetic = np.fft.ifft(k[:, None] ** 2 / 2 * np.fft.fft(np.eye(len(x)), axis=0), axis=0).real
    energies, modes = np.linalg.eigh(kinetic + np.diag(potential))

    def state(c: Array, time: float) -> Array:
        return np.asarray((c * np.exp(-1j * energies * time)) @ modes.T)

    def rate(c: Array, time: float) -> Array:
        u = state(c, time)
        return np.asarray(-1j * coupling * ((np.abs(u) ** 2 * u) @ modes) * np.exp(1j * energies * time))

    c, snapshots = psi @ modes, []
    for start, end in zip(np.append(0, t), t, strict=False):
        h = (end - start) / substeps
        for time in start + h * np.arange(substeps if coupling else 0):
            a = rate(c, time)
            b = rate(c + h / 2 * a, time + h / 2)
            d = rate(c + h / 2 * b, time + h / 2)
            c = c + h / 6 * (a + 2 * b + 2 * d + rate(c + h * d, time + h))
        snapshots.append(state(c, end))
    return np.stack(snapshots, axis=1)


def probabilities(psi: Array) -> tuple[Array, Array]:
    """Of position and of momentum."""
    position, momentum = np.abs(psi) ** 2, np.abs(np.fft.fft(psi)) ** 2
    return position / position.sum(axis=-1, keepdims=True), momentum / momentum.sum(axis=-1, keepdims=True)
