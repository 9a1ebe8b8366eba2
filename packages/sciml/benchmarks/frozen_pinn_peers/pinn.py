"""A physics-informed network trained by DeepXDE, at the size of its own Burgers example, for a given time."""

import contextlib
import io
import os

import numpy as np

os.environ["DDE_BACKEND"] = "pytorch"


def solve(name, x, t, seconds, seed):
    """Return u (t, x) after Adam for a third of the time and L-BFGS for the rest."""
    import deepxde as dde
    import torch

    dde.config.set_default_float("float64")
    dde.config.set_random_seed(seed)
    burgers = name == "burgers"
    line = dde.geometry.Interval(*((-1, 1) if burgers else (0, 2 * np.pi)))
    region = dde.geometry.GeometryXTime(line, dde.geometry.TimeDomain(0, t[-1]))

    def residual(points, u):
        u_x, u_t = (dde.grad.jacobian(u, points, j=j) for j in (0, 1))
        return u_t + (u * u_x - 0.01 / np.pi * dde.grad.hessian(u, points, i=0, j=0) if burgers else 40 * u_x)

    start = dde.icbc.IC(region, lambda p: np.sin(p[:, :1] * (-np.pi if burgers else 1)), lambda _, initial: initial)
    if burgers:
        ends = dde.icbc.DirichletBC(region, lambda _: 0, lambda _, boundary: boundary)
    else:
        ends = dde.icbc.PeriodicBC(region, 0, lambda _, boundary: boundary)
    data = dde.data.TimePDE(region, residual, [start, ends], num_domain=2540, num_boundary=80, num_initial=160)
    model = dde.Model(data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal"))
    dde.optimizers.set_LBFGS_options(maxiter=10**7)
    # The clock is read between calls of the optimiser, so those are kept short.
    dde.optimizers.config.LBFGS_options.update(iter_per_step=25, fun_per_step=100)
    with contextlib.redirect_stdout(io.StringIO()):
        model.compile("adam", lr=1e-3)
        model.train(iterations=10**7, display_every=10**7, callbacks=[dde.callbacks.Timer(seconds / 3 / 60)])
        model.compile("L-BFGS")
        model.train(callbacks=[dde.callbacks.Timer(2 * seconds / 3 / 60)])
    torch.set_default_dtype(torch.float32)
    return model.predict(np.stack(np.meshgrid(x, t), axis=-1).reshape(-1, 2)).reshape(len(t), len(x))
