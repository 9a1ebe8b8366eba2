"""Matrix products that skip the zeros of a spike train."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from heptad.shared.jit import exact, fast

from .neurons.layout import can_fuse

Array = NDArray[Any]
Rows = tuple[Array, Array, Array]
# Above this share of non-zero inputs, the dense product is as quick.
DENSITY = 0.2
# With this few outputs, finding the non-zero inputs takes longer than one dense product.
NARROW = 48
_READABLE = (torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)


def project(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> list[Tensor]:
    """Return x·Wᵀ for each W of shape (out, in). x is (rows, in), and may hold integer counts."""
    if bias is None and x.is_floating_point() and sum(map(len, weights)) <= NARROW:
        stacked = torch.cat(list(weights))
        return list((x.to(stacked.dtype) @ stacked.T).chunk(len(weights), 1))
    if can_fuse(weights[0]) and x.device.type == "cpu" and x.dtype in _READABLE and len(x):
        array, most = x.detach().contiguous().numpy(), int(DENSITY * x.numel())
        starts, columns = np.empty(len(x) + 1, np.int64), np.empty(most + x.shape[1], np.uint32)
        values = np.empty(len(columns), weights[0].detach().numpy().dtype)
        # Bytes are looked at eight at a time, which pays where most such words are empty.
        words = array.view(np.uint64) if x.dtype == torch.uint8 and x.shape[1] % 8 == 0 else np.empty((0, 0), np.uint64)
        if _compress(array, words, most, starts, columns, values):
            return list(_Product.apply(x, bias, (starts, columns, values), *weights))
    x = x.to(weights[0].dtype)
    return [torch.nn.functional.linear(x, weight, bias) for weight in weights]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, rows: Rows, *weights: Tensor) -> tuple[Tensor, ...]:
        products = []
        for weight in weights:
            out = np.empty((len(rows[0]) - 1, weight.shape[0]), rows[2].dtype)
            start = np.zeros(out.shape[1], out.dtype) if bias is None else bias.detach().contiguous().numpy()
            _multiply(*rows, _transposed(weight.detach().contiguous().numpy()), start, out)
            products.append(torch.from_numpy(out))
        ctx.rows = rows
        ctx.save_for_backward(*weights)
        return tuple(products)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        starts, columns, values = ctx.rows
        g_input = g_bias = None
        g_weights: list[Tensor | None] = []
        for weight, gradient, needed in zip(ctx.saved_tensors, gradients, ctx.needs_input_grad[3:], strict=True):
            if needed:
                total = np.zeros(weight.shape[::-1], values.dtype)
                _accumulate(starts, columns, values, gradient.contiguous().numpy(), total)
            g_weights.append(torch.from_numpy(_transposed(total)) if needed else None)
            if ctx.needs_input_grad[0]:
                g_input = gradient @ weight if g_input is None else g_input.addmm_(gradient, weight)
            if ctx.needs_input_grad[1]:
                g_bias = gradient.sum(0) if g_bias is None else g_bias + gradient.sum(0)
        return g_input, g_bias, None, *g_weights


@exact
def _compress(x: Array, words: Array, most: int, starts: Array, columns: Array, values: Array) -> bool:
    """List the non-zero entries row by row, or give up once there are more than `most`. `words` may be empty.

    Writing every place, and advancing only past those that are not zero, leaves no branch to mispredict.
    """
    count, occupied = np.uint64(0), np.empty(words.shape[1], np.uint32)
    starts[0] = 0
    for r in range(len(x)):
        first, found = count, np.uint64(0)
        for w in range(words.shape[1]):
            occupied[found] = 8 * w
            found += np.uint64(words[r, w] != 0)
        for w in range(found):
            for place in range(8):
                column = np.uint64(occupied[w] + place)
                columns[count] = column
                count += np.uint64(x[r, column] != 0)
        for j in range(0 if len(words) else x.shape[1]):
            columns[count] = j
            count += np.uint64(x[r, j] != 0)
        if count > most:
            return False
        for k in range(first, count):
            values[k] = x[r, columns[k]]
        starts[r + 1] = count
    return True


@fast
def _transposed(a: Array) -> Array:
    """Return aᵀ, in tiles that stay in the cache. Unsigned indices spare the test for negative ones."""
    rows, columns = a.shape
    out = np.empty((columns, rows), a.dtype)
    for top in range(0, rows - 7, 8):
        for j in range(columns):
            for i in range(8):
                out[j, np.uint64(top + i)] = a[np.uint64(top + i), j]
    for i in range(rows - rows % 8, rows):
        for j in range(columns):
            out[j, i] = a[i, j]
    return out


@fast
def _multiply(starts: Array, columns: Array, values: Array, weight: Array, bias: Array, out: Array) -> None:
    n = out.shape[1]
    for r in range(len(out)):
        for i in range(n):
            out[r, i] = bias[i]
        k, end = starts[r], starts[r + 1]
        while k + 4 <= end:
            a, b, c, d = values[k], values[k + 1], values[k + 2], values[k + 3]
            p, q, v, w = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            for i in range(n):
                out[r, i] += a * weight[p, i] + b * weight[q, i] + c * weight[v, i] + d * weight[w, i]
            k += 4
        for last in range(k, end):
            a, p = values[last], columns[last]
            for i in range(n):
                out[r, i] += a * weight[p, i]


@fast
def _accumulate(starts: Array, columns: Array, values: Array, gradient: Array, total: Array) -> None:
    for r in range(len(gradient)):
        for k in range(starts[r], starts[r + 1]):
            a, p = values[k], columns[k]
            for i in range(gradient.shape[1]):
                total[p, i] += a * gradient[r, i]
