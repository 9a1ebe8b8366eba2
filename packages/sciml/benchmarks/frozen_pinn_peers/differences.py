"""Finite differences by py-pde, stepped by SciPy."""

import numpy as np
from scipy.interpolate import CubicSpline

ZERO = {"value": 0}
# name: (the ends, the boundary condition, the rates, the start)
PROBLEMS = {
    "advection": ((0, 2 * np.pi), "periodic", {"u": "-40 * d_dx(u)"}, ["sin(x)"]),
    "wave": ((0, 1), ZERO, {"u": "v", "v": "4 * laplace(u)"}, ["sin(pi*x) + sin(4*pi*x)/2", "0"]),
    "burgers": ((-1, 1), ZERO, {"u": "-u * d_dx(u) + 0.01/pi * laplace(u)"}, ["-sin(pi*x)"]),
    "allen_cahn": ((-1, 1), "periodic", {"u": "1e-4 * laplace(u) + 5*u - 5*u**3"}, ["x**2 * cos(pi*x)"]),
}


def solve(name, x, t, cells):
    """Return u (t, x), by cubic interpolation between the cells."""
    import pde

    ends, condition, rates, starts = PROBLEMS[name]
    grid = pde.CartesianGrid([ends], cells, periodic=condition == "periodic")
    state = (
        pde.FieldCollection.from_scalar_expressions(grid, starts)
        if len(starts) > 1
        else pde.ScalarField.from_expression(grid, starts[0])
    )
    storage = pde.MemoryStorage()
    equation = pde.PDE(rates, bc=condition)
    options = {"solver": "scipy", "backend": "numpy", "rtol": 1e-7, "atol": 1e-9}
    equation.solve(state, t_range=t[-1], tracker=storage.tracker(list(t)), **options)
    values = np.array(storage.data).reshape(len(storage.data), -1, cells)[:, 0]
    return CubicSpline(grid.axes_coords[0], values, axis=1)(x)
