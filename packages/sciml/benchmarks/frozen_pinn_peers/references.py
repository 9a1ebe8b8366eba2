"""What each case is scored against: a closed form, a published file, or a solve by another method to convergence."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from . import fourier

DATA = Path(os.environ.get("HEPTAD_DATA", "")) / "pde"
# name: (file, its keys for t and u, the factors from its x and t to ours, points and substeps of the converged solve)
FILES = {
    "burgers": ("burgers_shock", "t", "usol", 1, 1, 4096, 50),
    "kdv": ("KdV", "tt", "uu", 1, 1, 512, 100),
    "nls": ("NLS", "tt", "uu", 1, 1, 4096, 100),
    "ks": ("KS_chaotic", "t", "usol", 1 / 16, 1 / 100, 1024, 160),
    "allen_cahn": ("AC", "tt", "uu", 1, 1, 32768, 5),
}
ON_A_LINE = {
    "advection": (2 * np.pi, lambda t, x, beta=40: np.sin(x - beta * t)),
    "beam": (np.pi, lambda t, x: np.sin(x) * np.cos(4 * np.pi * t)),
    "winkler": (8 * np.pi, lambda t, x: np.sin(x) * np.cos(np.pi * t)),
    "wave": (
        1,
        lambda t, x: np.sin(np.pi * x) * np.cos(2 * np.pi * t) + np.sin(4 * np.pi * x) * np.cos(8 * np.pi * t) / 2,
    ),
}
IN_SPACE = {
    "diffusion": lambda t, x: np.exp(-t) * np.sin(np.pi * x[:, 0]) / x[:, 1] ** 3,
    "reaction5d": lambda t, x: 2 * np.sin(np.pi * x[:, 0] / 2) * np.cos(np.pi * x[:, 1] / 2) * np.exp(-t),
    "heat10d": lambda t, x: np.cos(x.mean(axis=1)) * np.exp(-t),
    "heat100d": lambda t, x: (x**2).mean(axis=1) / 2 + t,
}


@dataclass(frozen=True)
class Reference:
    """Values at points. `published` is the file, if there is one, and `true` is as exact as can be had."""

    where: dict
    true: np.ndarray
    published: np.ndarray | None = None

    def errors(self, values):
        against = {"error": self.true, "file_error": self.published}
        return {
            key: float(np.linalg.norm(values - u) / np.linalg.norm(u)) for key, u in against.items() if u is not None
        }


def reference(name, problem):
    if name == "plate":
        return _plate()
    if name in FILES:
        return _from_file(name)
    equations = problem._equations
    if name in ON_A_LINE:
        length, exact = ON_A_LINE[name]
        t, x = np.linspace(*equations.time, 102)[:, None], np.linspace(0, length, 256)
        return Reference({"t": t, "x": x}, exact(t, x, **problem.parameters))
    rng = np.random.default_rng(2026)
    x, t = equations.domain.sample(20_000, rng), rng.choice(np.linspace(*equations.time, 101), 20_000)
    return Reference({"t": t, **dict(zip(equations.domain.coordinates, x.T, strict=True))}, IN_SPACE[name](t, x))


@cache
def _from_file(name):
    file, t_key, u_key, x_factor, t_factor, points, substeps = FILES[name]
    content = loadmat(DATA / f"raissi/{file}.mat")
    t, x = content[t_key].ravel() * t_factor, content["x"].ravel() * x_factor
    return Reference({"t": t[:, None], "x": x}, fourier.solve(name, x, t, points, substeps), content[u_key].T)


@cache
def _plate():
    """The true solution is a harmonic series: polynomials, and a logarithm and poles at each hole and its images."""
    x, y, published = np.loadtxt(DATA / "pinnacle/poisson1_cg_data.dat", comments="%", encoding="utf-8").T
    holes = 0.3 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    mirrored = [-0.7, -0.3, 0.3, 0.7]

    def series(z):
        terms = [(z / 0.71) ** k for k in range(41)]
        terms += [(0.1 / (z - complex(a, b))) ** k for a in mirrored for b in mirrored for k in range(1, 21)]
        logs = [np.log(np.abs(z - complex(a, b))) for a in mirrored for b in mirrored]
        return np.column_stack([*np.real(terms), *np.imag(terms), *logs])

    side = 0.5 + 0.5j * np.cos(np.linspace(0, np.pi, 400))
    square = np.concatenate([side * 1j**k for k in range(4)])
    rims = (holes[:, None] + 0.1 * np.exp(2j * np.pi * np.arange(200) / 200)).ravel()
    matrix, values = series(np.append(square, rims)), np.append(np.ones(len(square)), np.zeros(len(rims)))
    coefficients = np.linalg.lstsq(matrix, values, rcond=1e-13)[0]
    # By the maximum principle, the misfit on the boundary bounds the error inside.
    assert np.abs(matrix @ coefficients - values).max() < 1e-9
    return Reference({"x": x, "y": y}, series(x + 1j * y) @ coefficients, published)
