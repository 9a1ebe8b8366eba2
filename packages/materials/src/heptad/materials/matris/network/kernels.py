"""The layers' element-wise work and its derivatives, one pass over memory each. `plain.py` states the same in torch.

R counts rows and D is the width, a multiple of 8. An array [2R, D] holds the core's rows and then the gate's.
`affine` is [3 or 4, 2D]: the first bias, the second bias, the norm's gain and, for a layer norm, its shift.
"""

from typing import Any

import numpy as np

from heptad.shared.jit import exact

from ...lanes import LANES, add_to, exp, filled, load, maximum, sigmoid, store, total

Array = Any


@exact
def hidden(table: Array, picks: Array, affine: Array, values: Array, slopes: Array) -> None:
    """Sum the rows of `table` that `picks` [R, K] names, and leave SiLU and its derivative."""
    rows, width = len(picks), values.shape[1]
    for row in range(rows):
        for column in range(0, 2 * width, LANES):
            store(slopes, row, column, load(affine, 0, column))
        for term in range(picks.shape[1]):
            pick = picks[row, term]
            for column in range(0, 2 * width, LANES):
                add_to(slopes, row, column, load(table, pick, column))
        for column in range(0, width, LANES):
            a, b = load(slopes, row, column), load(slopes, row, width + column)
            s, t = sigmoid(a), sigmoid(b)
            store(values, row, column, a * s)
            store(values, rows + row, column, b * t)
            store(slopes, row, column, s + a * s * (1 - s))
            store(slopes, row, width + column, t + b * t * (1 - t))


@exact
def hidden_back(d_values: Array, slopes: Array, picks: Array, d_table: Array) -> None:
    rows, width = len(picks), d_values.shape[1]
    for row in range(rows):
        for term in range(picks.shape[1]):
            pick = picks[row, term]
            for column in range(0, width, LANES):
                add_to(d_table, pick, column, load(d_values, row, column) * load(slopes, row, column))
                gate = load(d_values, rows + row, column) * load(slopes, row, width + column)
                add_to(d_table, pick, width + column, gate)


@exact
def normalise(y: Array, affine: Array, epsilon: float, scales: Array) -> None:
    """Add the second bias to y [2R, D] and normalise its rows, in place. `scales` [2R] keeps the factors."""
    rows, width = len(y) // 2, y.shape[1]
    share = np.float32(1 / width)
    for half in range(2):
        for row in range(half * rows, (half + 1) * rows):
            mean = filled(0)
            if len(affine) == 4:
                for column in range(0, width, LANES):
                    mean += load(y, row, column) + load(affine, 1, half * width + column)
                mean = filled(total(mean) * share)
            squares = filled(0)
            for column in range(0, width, LANES):
                x = load(y, row, column) + load(affine, 1, half * width + column) - mean
                store(y, row, column, x)
                squares += x * x
            scales[row] = total(squares) * share + np.float32(epsilon)
    for row in range(2 * rows):
        scales[row] = np.float32(1) / np.sqrt(scales[row])


@exact
def gate(y: Array, scales: Array, affine: Array, out: Array) -> None:
    rows, width = out.shape
    for row in range(rows):
        core_scale, gate_scale = filled(scales[row]), filled(scales[rows + row])
        for column in range(0, width, LANES):
            a = load(y, row, column) * core_scale * load(affine, 2, column)
            b = load(y, rows + row, column) * gate_scale * load(affine, 2, width + column)
            if len(affine) == 4:
                a, b = a + load(affine, 3, column), b + load(affine, 3, width + column)
            store(out, row, column, a * sigmoid(a) * sigmoid(b))


@exact
def gate_back(d_out: Array, y: Array, scales: Array, affine: Array, d_y: Array, d_affine: Array) -> None:
    """The derivative of `normalise` and `gate` together."""
    rows, width = d_out.shape
    share, layer = np.float32(1 / width), len(affine) == 4
    for row in range(rows):
        core_scale, gate_scale = filled(scales[row]), filled(scales[rows + row])
        for column in range(0, width, LANES):
            x, z = load(y, row, column) * core_scale, load(y, rows + row, column) * gate_scale
            a, b = x * load(affine, 2, column), z * load(affine, 2, width + column)
            if layer:
                a, b = a + load(affine, 3, column), b + load(affine, 3, width + column)
            s, t = sigmoid(a), sigmoid(b)
            common = load(d_out, row, column) * s * t
            store(d_y, row, column, common + common * a * (1 - s))
            store(d_y, rows + row, column, common * a * (1 - t))
    for half in range(2):
        start = half * width
        for row in range(half * rows, (half + 1) * rows):
            scale, along, mean = filled(scales[row]), filled(0), filled(0)
            for column in range(0, width, LANES):
                d, gain = load(d_y, row, column), load(affine, 2, start + column)
                d_gain = d * load(y, row, column) * scale
                add_to(d_affine, 2, start + column, d_gain)
                along += d_gain * gain
                if layer:
                    add_to(d_affine, 3, start + column, d)
                    mean += d * gain
            along = scale * (total(along) * share)
            if layer:
                mean = filled(total(mean) * share)
            for column in range(0, width, LANES):
                d = load(d_y, row, column) * load(affine, 2, start + column)
                d = (d - mean - along * load(y, row, column)) * scale
                store(d_y, row, column, d)
                add_to(d_affine, 1, start + column, d)


@exact
def attend(
    logits: Array, messages: Array, weights: Array, edges: Array, smooth: bool, powers: Array, sums: Array, out: Array
) -> None:
    """Pool the messages at their targets and their sources. `edges` [R, 3] is target, source and row of `logits`."""
    width = messages.shape[1]
    peaks = np.full(out.shape, 0.0 if smooth else -1e30, np.float32)
    for edge in range(len(edges)):
        row = edges[edge, 2]
        for half in range(2):
            node = edges[edge, half]
            for column in range(half * width, (half + 1) * width, LANES):
                store(peaks, node, column, maximum(load(peaks, node, column), load(logits, row, column)))
    for node in range(len(out)):
        for column in range(0, 2 * width, LANES):
            store(sums, node, column, exp(0 - load(peaks, node, column)) if smooth else filled(1e-20))
            store(out, node, column, filled(0))
    for edge in range(len(edges)):
        row = edges[edge, 2]
        weight = filled(weights[row])
        for half in range(2):
            node, start = edges[edge, half], half * width
            for column in range(start, start + width, LANES):
                power = exp(load(logits, row, column) - load(peaks, node, column))
                store(powers, edge, column, power)
                add_to(sums, node, column, power * weight)
                add_to(out, node, column, power * weight * load(messages, edge, column - start))
    for node in range(len(out)):
        for column in range(0, 2 * width, LANES):
            store(out, node, column, load(out, node, column) / load(sums, node, column))


@exact
def attend_back(
    d_scaled: Array,
    out: Array,
    powers: Array,
    messages: Array,
    weights: Array,
    edges: Array,
    d_logits: Array,
    d_messages: Array,
    d_weights: Array,
) -> None:
    """`d_scaled` is the derivative by `out`, divided by the sums."""
    width = messages.shape[1]
    for edge in range(len(edges)):
        target, source, row = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        weight, d_weight = filled(weights[row]), filled(0)
        for column in range(0, width, LANES):
            other, message = width + column, load(messages, edge, column)
            a = load(powers, edge, column) * load(d_scaled, target, column)
            b = load(powers, edge, other) * load(d_scaled, source, other)
            store(d_messages, edge, column, (a + b) * weight)
            a, b = a * (message - load(out, target, column)), b * (message - load(out, source, other))
            add_to(d_logits, row, column, a * weight)
            add_to(d_logits, row, other, b * weight)
            d_weight += a + b
        d_weights[row] += total(d_weight)


@exact
def collect(messages: Array, envelopes: Array, edges: Array, by: int, out: Array) -> None:
    """Add each message to its target, times the row of `envelopes` that column `by` of `edges` names."""
    for edge in range(len(edges)):
        target, row = edges[edge, 0], edges[edge, by]
        for column in range(0, out.shape[1], LANES):
            add_to(out, target, column, load(messages, edge, column) * load(envelopes, row, column))


@exact
def collect_back(
    d_out: Array, messages: Array, envelopes: Array, edges: Array, by: int, d_messages: Array, d_envelopes: Array
) -> None:
    for edge in range(len(edges)):
        target, row = edges[edge, 0], edges[edge, by]
        for column in range(0, d_out.shape[1], LANES):
            d = load(d_out, target, column)
            store(d_messages, edge, column, d * load(envelopes, row, column))
            add_to(d_envelopes, row, column, d * load(messages, edge, column))
