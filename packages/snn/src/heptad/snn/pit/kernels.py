"""The time loop of the integer neuron, forward and backward.

Sequences are (steps, batch·n) and scales (steps, n), where n counts the neurons of one sample. An input with one row
stands for all steps. The forward loop has no fast-math, so that it rounds as the plain torch path does.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.jit import exact, fast

Array = NDArray[Any]


@exact
def integer_forward(x: Array, scale: Array, beta: float, levels: int, u: Array, s: Array) -> None:
    """u[t] = β·(u − s)[t−1] + x[t];  s[t] = a[t]·⌊clip(u[t]/a[t], 0, D) + ½⌋. An empty `u` is not filled."""
    number, n = s.dtype.type, scale.shape[1]
    zero, half, decay, top = number(0), number(0.5), number(beta), number(levels)
    v, unkept = np.empty(n, s.dtype), np.empty(n, s.dtype)
    for start in range(0, s.shape[1], n):
        v[:] = 0
        for t in range(len(s)):
            drive, a, out = x[t % len(x), start : start + n], scale[t], s[t, start : start + n]
            now = u[t, start : start + n] if len(u) else unkept
            for i in range(n):
                value = decay * v[i] + drive[i]
                ratio = value / a[i]
                # Written so that NaN passes, and a run that diverges is seen to.
                ratio = zero if ratio < zero else ratio
                ratio = top if ratio > top else ratio
                fired = a[i] * np.floor(ratio + half)
                now[i], out[i], v[i] = value, fired, value - fired


@fast
def integer_backward(
    gs: Array, u: Array, scale: Array, beta: float, levels: int, correction: float, gx: Array, ga: Array
) -> None:
    """Fill gx, and add to ga. With x = u/a and the slope r of rounding, ∂s/∂u = r and ∂s/∂a = k − r·x."""
    number, n = u.dtype.type, scale.shape[1]
    zero, half, one = number(0), number(0.5), number(1)
    decay, top, bend = number(beta), number(levels), number(correction)
    gv = np.empty(n, u.dtype)
    for start in range(0, u.shape[1], n):
        gv[:] = 0
        for t in range(len(u) - 1, -1, -1):
            g, now, out = gs[t % len(gs), start : start + n], u[t, start : start + n], gx[t, start : start + n]
            a, total = scale[t], ga[t]
            for i in range(n):
                x = now[i] / a[i]
                clipped = zero if x < zero else x
                clipped = top if clipped > top else clipped
                k = np.floor(clipped + half)
                slope = one + bend * (half - abs(clipped - k)) if clipped == x else zero
                at_spike = g[i] - gv[i]
                total[i] += at_spike * (k - slope * clipped)
                value = gv[i] + at_spike * slope
                out[i], gv[i] = value, decay * value
