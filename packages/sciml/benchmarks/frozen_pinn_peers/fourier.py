"""A Fourier solver for periodic problems on a line: ETDRK4 (Cox and Matthews 2002; Kassam and Trefethen 2005)."""

import numpy as np
from scipy import fft

# name: (the symbol of the linear part, the rest as a function of u and how often it is differentiated, the start, the
# ends of the period)
PROBLEMS = {
    "burgers": (lambda k: -0.01 / np.pi * k**2, lambda u: (-0.5 * u * u, 1), lambda x: -np.sin(np.pi * x), (-1, 1)),
    "kdv": (lambda k: 0.0025j * k**3, lambda u: (-0.5 * u * u, 1), lambda x: np.cos(np.pi * x), (-1, 1)),
    "ks": (
        lambda k: 100 / 16**2 * k**2 - 100 / 16**4 * k**4,
        lambda u: (-50 / 16 * u * u, 1),
        lambda x: np.cos(x) * (1 + np.sin(x)),
        (0, 2 * np.pi),
    ),
    "allen_cahn": (
        lambda k: 5 - 1e-4 * k**2,
        lambda u: (-5 * u * u * u, 0),
        lambda x: x**2 * np.cos(np.pi * x),
        (-1, 1),
    ),
    "nls": (lambda k: -0.5j * k**2, lambda u: (1j * np.abs(u) ** 2 * u, 0), lambda x: 2 / np.cosh(x) + 0j, (-5, 5)),
}


def advect(beta, x, t):
    """Advection needs no steps: each mode of the start turns at its own rate."""
    k = fft.rfftfreq(32, 1 / 32)
    modes = fft.rfft(np.sin(np.arange(32) * np.pi / 16)) * np.where(k % 16, 2, 1) / 32
    return ((modes * np.exp(-1j * beta * np.outer(t, k))) @ np.exp(1j * np.outer(k, x))).real


def solve(name, x, t, points, substeps):
    """Return u (t, x) at evenly spaced times from 0, with `substeps` steps between each two."""
    symbol, rest, start, (low, high) = PROBLEMS[name]
    u = start(np.linspace(low, high, points, endpoint=False))
    real = not np.iscomplexobj(u)
    forward, back = (fft.rfft, fft.irfft) if real else (fft.fft, fft.ifft)
    k = 2 * np.pi * (fft.rfftfreq if real else fft.fftfreq)(points, (high - low) / points)
    h = (t[1] - t[0]) / substeps
    full, half = np.exp(h * symbol(k)), np.exp(h * symbol(k) / 2)
    # Means over a circle about each point avoid the cancellation near zero.
    z = h * symbol(k)[:, None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    q = h * ((np.exp(z / 2) - 1) / z).mean(axis=1)
    f1 = h * ((np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3).mean(axis=1)
    f2 = h * ((np.exp(z) * (z - 2) + 2 + z) / z**3).mean(axis=1)
    f3 = h * ((np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3).mean(axis=1)
    factor = (1j * k) ** rest(u)[1]

    def nonlinear(v):
        return factor * forward(rest(back(v))[0])

    v = forward(u)
    snapshots = [v]
    for step in range(1, substeps * (len(t) - 1) + 1):
        nv = nonlinear(v)
        na = nonlinear(a := half * v + q * nv)
        nb = nonlinear(half * v + q * na)
        nc = nonlinear(half * a + q * (2 * nb - nv))
        v = full * v + f1 * nv + 2 * f2 * (na + nb) + f3 * nc
        if step % substeps == 0:
            snapshots.append(v)
    waves = np.exp(1j * np.outer(k, x - low)) / points
    if real:
        waves[1:-1] *= 2
        return (np.array(snapshots) @ waves).real
    return np.array(snapshots) @ waves
