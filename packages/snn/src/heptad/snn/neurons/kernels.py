"""The time loops of the leaky and the gated neuron, forward and backward.

Arrays are (steps, M), where M counts every neuron of every sample. An input with one row stands for all steps, and an
empty array for a term that is absent. The forward loops keep the order of snnTorch's operations, and no fast-math, so
that they give the same spikes. Loops are short, and carry their state in arrays of its own: one that touches many
arrays, or two rows of the same, fails the compiler's check for overlap and runs unvectorised.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from heptad.shared.jit import exact, fast

Array = NDArray[Any]


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + math.exp(-x))


@overload(_sigmoid, jit_options={"error_model": "numpy", "fastmath": {"contract"}})  # type: ignore[untyped-decorator]
def _choose_sigmoid(x: Any) -> Any:
    if x != types.float32:
        return _sigmoid
    f = np.float32

    # A call to exp would keep the loop from being vectorised. e^y = 2^n·e^r with |r| ≤ ln(2)/2, to 3e-7.
    def polynomial(x: Any) -> Any:
        y = min(max(-x, f(-80)), f(80))
        n = np.floor(y * f(1.4426950409) + f(0.5))
        r = y - n * f(0.693359375) + n * f(2.12194440e-4)
        tail = f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))
        power = np.int32((np.int32(n) + np.int32(127)) << np.int32(23)).view(np.float32)
        return f(1) / (f(1) + power * (f(1) + r * (f(1) + r * (f(0.5) + r * tail))))

    return polynomial


@fast
def _add_spikes(spikes: Array, weight: Array, total: Array) -> None:
    """total += spikes·weight for each sample, where spikes are 0 or 1 and weight is (from, to)."""
    n = len(weight)
    for start in range(0, len(total), n):
        row, fired = total[start : start + n], spikes[start : start + n]
        for j in range(n):
            if fired[j] != 0:
                for i in range(n):
                    row[i] += weight[j, i]


@fast
def _add_product(gradient: Array, weight: Array, total: Array) -> None:
    """total += gradient·weight for each sample, where weight is (to, from)."""
    n = len(weight)
    for start in range(0, len(total), n):
        row, g = total[start : start + n], gradient[start : start + n]
        for j in range(0, n - 3, 4):
            a, b, c, d = g[j], g[j + 1], g[j + 2], g[j + 3]
            wa, wb, wc, wd = weight[j], weight[j + 1], weight[j + 2], weight[j + 3]
            for i in range(n):
                row[i] += a * wa[i] + b * wb[i] + c * wc[i] + d * wd[i]
        for j in range(n - n % 4, n):
            for i in range(n):
                row[i] += g[j] * weight[j, i]


@fast
def _arctangent_slope(u: Array, theta: Array, slope: Array) -> None:
    """snnTorch's default surrogate, 1/(1 + (π(u − θ))²)."""
    one, pi = u.dtype.type(1), u.dtype.type(math.pi)
    for i in range(len(u)):
        d = pi * (u[i] - theta[i])
        slope[i] = one / (one + d * d)


@fast
def _add(term: Array, total: Array) -> None:
    for i in range(len(total)):
        total[i] += term[i]


@fast
def _leak_back(g: Array, slope: Array, u: Array, theta: Array, beta: Array, kept: Any, carry: Array) -> None:
    """Take the gradient at the potential one step back. A neuron that fired passes on the share `kept` of it."""
    one = u.dtype.type(1)
    for i in range(len(u)):
        carry[i] = g[i] * slope[i] + beta[i] * carry[i] * (kept if u[i] > theta[i] else one)


@fast
def _filter_back(g: Array, decay: Any, later: Array, out: Array) -> None:
    for i in range(len(g)):
        later[i] = out[i] = g[i] + decay * later[i]


@fast
def _gate_back(gate: Array, before: Array, clamp: bool, carry: Array, out: Array) -> None:
    """Split the gradient at the potential between the conductance, `out`, and the potential a step before."""
    zero, one = gate.dtype.type(0), gate.dtype.type(1)
    for i in range(len(gate)):
        rho, g = gate[i], carry[i]
        derivative = rho * (one - rho)
        if clamp:
            derivative = one if derivative > zero else zero
        out[i] = -g * before[i] * derivative
        carry[i] = g * rho


@exact
def leaky_forward(
    x: Array, alpha: float, beta: Array, theta: Array, reset: Array, weight: Array, u: Array, s: Array
) -> None:
    """I[t] = α·I[t−1] + x[t] + s[t−1]·weight;  u[t] = β·(u − s·(a·θ + z·u))[t−1] + I[t] − d·θ·s[t−1].

    `reset` is (a, z, d), of which at most one is 1.
    """
    steps, m = u.shape
    zero, one, decay = u.dtype.type(0), u.dtype.type(1), u.dtype.type(alpha)
    a, z, d = reset[0], reset[1], reset[2]
    filtered, state = np.zeros(m, u.dtype), np.zeros(m, u.dtype)
    for t in range(steps):
        drive = x[t % len(x)]
        if alpha or len(weight):
            for i in range(m):
                filtered[i] = decay * filtered[i] + drive[i]
            if t and len(weight):
                _add_spikes(s[t - 1], weight, filtered)
            drive = filtered
        now, spikes = u[t], s[t]
        for i in range(m):
            before = state[i]
            fired = one if before > theta[i] else zero
            value = beta[i] * (before - fired * (a * theta[i] + z * before)) + drive[i] - fired * d * theta[i]
            state[i] = now[i] = value
            spikes[i] = one if value > theta[i] else zero


@fast
def leaky_backward(
    gs: Array, gu: Array, u: Array, slopes: Array, alpha: float, beta: Array, theta: Array, z: float, weight: Array,
    gx: Array,
) -> None:  # fmt: skip
    """Fill gx, the gradient at the input, from those at the spikes and the potentials. The reset is detached."""
    steps, m = u.shape
    decay, kept = u.dtype.type(alpha), u.dtype.type(1 - z)
    carry, later = np.zeros(m, u.dtype), np.zeros(m, u.dtype)
    total, arctangent = np.empty(m, u.dtype), np.empty(m, u.dtype)
    for t in range(steps - 1, -1, -1):
        g, now = gs[t % len(gs)], u[t]
        if len(weight):
            total[:] = g
            _add_product(later, weight, total)
            g = total
        if not len(slopes):
            _arctangent_slope(now, theta, arctangent)
        slope = slopes[t] if len(slopes) else arctangent
        _leak_back(g, slope, now, theta, beta, kept, carry)
        if len(gu):
            _add(gu[t], carry)
        _filter_back(carry, decay, later, gx[t])


@exact
def gated_forward(
    current: Array, conductance: Array, alpha: float, resting: float, theta: float, subtract: float, clamp: bool,
    weight: Array, gating: Array, u: Array, rho: Array, s: Array,
) -> None:  # fmt: skip
    """With I and G filtered as in `leaky_forward`: ρ = φ(resting − G[t]);  u[t] = ρ·u[t−1] + I[t] − subtract·s[t−1]."""
    steps, m = u.shape
    number = u.dtype.type
    zero, one, decay = number(0), number(1), number(alpha)
    level, threshold, drop = number(resting), number(theta), number(subtract)
    drive, shunt, state = np.zeros(m, u.dtype), np.zeros(m, u.dtype), np.zeros(m, u.dtype)
    for t in range(steps):
        x, c = current[t % len(current)], conductance[t % len(conductance)]
        now, gate, spikes = u[t], rho[t], s[t]
        for i in range(m):
            drive[i] = decay * drive[i] + x[i]
            shunt[i] = decay * shunt[i] + c[i]
        if t and len(weight):
            _add_spikes(s[t - 1], weight, drive)
            _add_spikes(s[t - 1], gating, shunt)
        if clamp:
            for i in range(m):
                gate[i] = min(max(level - shunt[i], zero), one)
        else:
            for i in range(m):
                gate[i] = _sigmoid(level - shunt[i])
        for i in range(m):
            value = gate[i] * state[i] + drive[i] - (drop if state[i] > threshold else zero)
            state[i] = now[i] = value
            spikes[i] = one if value > threshold else zero


@fast
def gated_backward(
    gs: Array, gu: Array, u: Array, rho: Array, slopes: Array, alpha: float, theta: float, clamp: bool,
    weight: Array, gating: Array, gx: Array, gc: Array,
) -> None:  # fmt: skip
    """Fill gx and gc, the gradients at the current and the conductance. The gate receives (∂/∂u[t])·u[t−1]·φ′."""
    steps, m = u.shape
    decay = u.dtype.type(alpha)
    carry, rest, thresholds = np.zeros(m, u.dtype), np.zeros(m, u.dtype), np.full(m, theta, u.dtype)
    later, later_shunted = np.zeros(m, u.dtype), np.zeros(m, u.dtype)
    total, arctangent = np.empty(m, u.dtype), np.empty(m, u.dtype)
    for t in range(steps - 1, -1, -1):
        g = gs[t % len(gs)]
        if len(weight):
            total[:] = g
            _add_product(later, weight, total)
            _add_product(later_shunted, gating, total)
            g = total
        if not len(slopes):
            _arctangent_slope(u[t], thresholds, arctangent)
        slope = slopes[t] if len(slopes) else arctangent
        for i in range(m):
            carry[i] += g[i] * slope[i]
        if len(gu):
            _add(gu[t], carry)
        _filter_back(carry, decay, later, gx[t])
        _gate_back(rho[t], u[t - 1] if t else rest, clamp, carry, total)
        _filter_back(total, decay, later_shunted, gc[t])
