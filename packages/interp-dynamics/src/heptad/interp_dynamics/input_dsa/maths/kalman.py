"""Prediction one step ahead: ŷ_t uses the outputs before t, and never y_t."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from . import Array
from .identify import Model


def stack(models: Sequence[Model]) -> Model:
    """Join models of any ranks along a first axis. The missing states are zeros, which change no prediction."""
    N, (q, _), m = max(len(model.A) for model in models), models[0].C.shape, models[0].B.shape[1]
    shapes = (N, N), (N, m), (q, N), (N,), (q,), (N + q, N + q), (N, N)
    joined = Model(*(np.zeros((len(models), *shape)) for shape in shapes))
    for k, model in enumerate(models):
        for field in fields(Model):
            value, target = getattr(model, field.name), getattr(joined, field.name)[k]
            if field.name == "noise":
                places = np.r_[: len(model.A), N : N + q]
                target[np.ix_(places, places)] = value
            else:
                target[tuple(map(slice, value.shape))] = value
    return joined


def predictions(model: Model, u: Array, y: Array, seen: Sequence[bool]) -> Array:
    """Filter trials u (T, trials, m) and y (T, trials, q), and return ŷ (T, *models, trials, q).

    The filter starts from the state's mean and covariance. At a step that is not `seen` it runs on the inputs alone.
    """
    A, C, P = model.A, model.C, model.spread
    n, q = A.shape[-1], C.shape[-2]
    Q, S, R = model.noise[..., :n, :n], model.noise[..., :n, n:], model.noise[..., n:, n:]
    # A noise-free fit would leave nothing to invert.
    R = R + 1e-12 * np.trace(C @ P @ C.mT + R, axis1=-2, axis2=-1)[..., None, None] * np.eye(q)
    At, Bt, Ct, b, c = A.mT.copy(), model.B.mT.copy(), C.mT.copy(), model.b[..., None, :], model.c[..., None, :]
    x, gain, settled = np.zeros((*A.shape[:-2], u.shape[1], n)), np.zeros(C.shape), False
    predicted = np.empty((len(u), *x.shape[:-1], q))
    last = max((t for t, flag in enumerate(seen) if flag), default=-1)
    for t in range(len(u)):
        predicted[t] = x @ Ct + c
        x = x @ At + u[t] @ Bt + b
        if not seen[t]:
            if t < last:
                P, settled = A @ P @ At + Q, False
            continue
        if not settled:
            AP = A @ P
            cross = AP @ Ct + S
            before, gain = gain, np.linalg.solve(C @ P @ Ct + R, cross.mT)
            P = AP @ At + Q - cross @ gain
            P = (P + P.mT) / 2
            settled = t > n and np.abs(gain - before).max() <= 1e-7 * np.abs(gain).max()
        x += (y[t] - predicted[t]) @ gain
    return predicted
