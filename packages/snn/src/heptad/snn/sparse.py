"""Matrix products that skip the zeros of a spike train."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from .jit import exact, fast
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
        if _compress(array, most, starts, columns, values):
            return [_Product.apply(x, weight, bias, (starts, columns, values)) for weight in weights]
    x = x.to(weights[0].dtype)
    return [torch.nn.functional.linear(x, weight, bias) for weight in weights]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, rows: Rows) -> Tensor:
        out = np.empty((len(x), len(weight)), rows[2].dtype)
        start = np.zeros(len(weight), out.dtype) if bias is None else bias.detach().contiguous().numpy()
        _multiply(*rows, _transposed(weight.detach().contiguous().numpy()), start, out)
        ctx.rows = rows
        ctx.save_for_backward(weight)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), g_weight = ctx.saved_tensors, None
        if ctx.needs_input_grad[1]:
            total = np.zeros(weight.shape[::-1], ctx.rows[2].dtype)
            starts, columns, values = ctx.rows
            _accumulate(starts, columns, values, gradient.contiguous().numpy(), total)
            g_weight = torch.from_numpy(_transposed(total))
        g_input = gradient @ weight if ctx.needs_input_grad[0] else None
        return g_input, g_weight, gradient.sum(0) if ctx.needs_input_grad[2] else None, None


@exact
def _compress(x: Array, most: int, starts: Array, columns: Array, values: Array) -> bool:
    """List the non-zero entries row by row, or give up once there are more than `most`."""
    count = np.uint64(0)
    starts[0] = 0
    for r in range(len(x)):
        row, first = x[r], count
        # Writing every column and advancing only past the non-zero ones leaves no branch to mispredict.
        for j in range(len(row)):
            columns[count] = j
            count += np.uint64(row[j] != 0)
        if count > most:
            return False
        for k in range(first, count):
            values[k] = row[columns[k]]
        starts[r + 1] = count
    return True


@fast
def _transposed(a: Array) -> Array:
    out = np.empty((a.shape[1], a.shape[0]), a.dtype)
    for start in range(0, len(a), 8):
        block = a[start : start + 8]
        for j in range(len(out)):
            row = out[j, start : start + 8]
            for i in range(len(block)):
                row[i] = block[i, j]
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
