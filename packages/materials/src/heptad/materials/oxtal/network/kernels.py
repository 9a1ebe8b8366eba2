"""The messages between atoms on a CPU, without any array over pairs. `messages.plain` states what they compute.

Tables have C columns. `tables` has three rows for each kind of pair, and the others have four for each atom.
"""

from typing import Any

import numpy as np
from numpy import float32

from heptad.shared.jit import exact

from ...lanes import LANES, add_to, filled, load, maximum, store, total, where_positive

CUTOFF, SOFT = 9.0, 0.05  # Å between molecules; Å² added to every squared distance
WITHIN, BETWEEN = 0.2, 0.15  # the weights of a message


@exact
def _pairs(y: Any, i: int, kinds: Any, molecules: Any, rests: Any, width: float, found: Any, values: Any) -> int:
    """List atom i's partners. A row of `values` is φ₁, φ₂, the weight, û, then ∂φ₂/∂d, ∂weight/∂d and 1/d."""
    count = 0
    for j in range(len(y)):
        rx, ry, rz = y[j, 0] - y[i, 0], y[j, 1] - y[i, 1], y[j, 2] - y[i, 2]
        square, together = rx * rx + ry * ry + rz * rz + float32(SOFT), molecules[i] == molecules[j]
        if j == i or (square >= float32(CUTOFF**2) and not together):
            continue
        d, fade = np.sqrt(square), float32(1) - square * float32(CUTOFF**-2)
        e, inverse = d - rests[kinds[i, j]], float32(1) / d
        scale = float32(1) / np.sqrt(e * e + width * width)
        found[count, 0], found[count, 1], row = 4 * j, 3 * kinds[i, j], values[count]
        row[0], row[1], row[2] = (
            float32(0.5) * e,
            e * scale,
            float32(WITHIN) if together else float32(BETWEEN) * fade * fade,
        )
        row[3], row[4], row[5] = rx * inverse, ry * inverse, rz * inverse
        row[6], row[8] = width * width * scale * scale * scale, inverse
        row[7] = float32(0) if together else float32(-4 * BETWEEN / CUTOFF**2) * fade * d
        count += 1
    return count


@exact
def forward(
    y: Any, own: Any, other: Any, tables: Any, kinds: Any, molecules: Any, rests: Any, widths: Any, out: Any
) -> None:
    draws, atoms, _ = y.shape
    found, values, zero = np.empty((atoms, 2), np.int64), np.empty((atoms, 9), float32), filled(0)
    for b in range(draws):
        base = 4 * atoms * b
        for i in range(atoms):
            count, at = _pairs(y[b], i, kinds, molecules, rests, widths[b], found, values), base + 4 * i
            for c in range(0, tables.shape[1], LANES):
                a, ax, ay, az = load(own, at, c), load(own, at + 1, c), load(own, at + 2, c), load(own, at + 3, c)
                m, mx, my, mz = zero, zero, zero, zero
                for p in range(count):
                    j, k = base + found[p, 0], found[p, 1]
                    ux, uy, uz = filled(values[p, 3]), filled(values[p, 4]), filled(values[p, 5])
                    u = (
                        load(tables, k, c)
                        + load(tables, k + 1, c) * values[p, 0]
                        + load(tables, k + 2, c) * values[p, 1]
                    )
                    v = a + load(other, j, c) + (ax + load(other, j + 1, c)) * ux
                    v = v + (ay + load(other, j + 2, c)) * uy + (az + load(other, j + 3, c)) * uz
                    h = maximum(u + v, zero) * values[p, 2]
                    m, mx, my, mz = m + h, mx + h * ux, my + h * uy, mz + h * uz
                store(out, at, c, m)
                store(out, at + 1, c, mx)
                store(out, at + 2, c, my)
                store(out, at + 3, c, mz)


@exact
def backward(
    y: Any, own: Any, other: Any, tables: Any, kinds: Any, molecules: Any, rests: Any, widths: Any, g: Any, into: Any
) -> None:
    """Add the gradients of y, own, other and tables to the four arrays of `into`."""
    (draws, atoms, _), (dy, down, dother, dtables) = y.shape, into
    found, values, zero = np.empty((atoms, 2), np.int64), np.empty((atoms, 9), float32), filled(0)
    for b in range(draws):
        base = 4 * atoms * b
        for i in range(atoms):
            count, at = _pairs(y[b], i, kinds, molecules, rests, widths[b], found, values), base + 4 * i
            for p in range(count):
                j, k, row = base + found[p, 0], found[p, 1], values[p]
                ux, uy, uz, by_d, by_x, by_y, by_z = (
                    filled(row[3]),
                    filled(row[4]),
                    filled(row[5]),
                    zero,
                    zero,
                    zero,
                    zero,
                )
                for c in range(0, tables.shape[1], LANES):
                    px, py = load(own, at + 1, c) + load(other, j + 1, c), load(own, at + 2, c) + load(other, j + 2, c)
                    pz, z1, z2 = (
                        load(own, at + 3, c) + load(other, j + 3, c),
                        load(tables, k + 1, c),
                        load(tables, k + 2, c),
                    )
                    u = load(tables, k, c) + z1 * row[0] + z2 * row[1]
                    u = u + (load(own, at, c) + load(other, j, c) + px * ux + py * uy + pz * uz)
                    gx, gy, gz = load(g, at + 1, c), load(g, at + 2, c), load(g, at + 3, c)
                    h, dh = maximum(u, zero), load(g, at, c) + gx * ux + gy * uy + gz * uz
                    du, weighted = where_positive(u, dh * row[2]), h * row[2]
                    by_d = by_d + du * (z1 * 0.5 + z2 * row[6]) + h * dh * row[7]
                    by_x, by_y = by_x + du * px + weighted * gx, by_y + du * py + weighted * gy
                    by_z = by_z + du * pz + weighted * gz
                    add_to(dtables, k, c, du)
                    add_to(dtables, k + 1, c, du * row[0])
                    add_to(dtables, k + 2, c, du * row[1])
                    for axis, part in enumerate((du, du * ux, du * uy, du * uz)):
                        add_to(down, at + axis, c, part)
                        add_to(dother, j + axis, c, part)
                # ∂d/∂r = û, and ∂û/∂r = (1 − ûûᵀ) / d
                by_d = by_d - (by_x * ux + by_y * uy + by_z * uz) * row[8]
                pulls = (
                    total(by_x * row[8] + by_d * ux),
                    total(by_y * row[8] + by_d * uy),
                    total(by_z * row[8] + by_d * uz),
                )
                for axis in range(3):
                    dy[b, found[p, 0] // 4, axis] += pulls[axis]
                    dy[b, i, axis] -= pulls[axis]
