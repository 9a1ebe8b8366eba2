"""The operations of `plain.py` for float32 on a CPU, from compiled kernels. They are differentiable once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from . import kernels


def _run(kernel: Callable[..., None], *arguments: Any) -> None:
    kernel(*[x.detach().contiguous().numpy() if isinstance(x, Tensor) else x for x in arguments])


class _Gated(Function):
    @staticmethod
    def forward(ctx: Any, picks: Tensor, epsilon: float, second: Tensor, affine: Tensor, *terms: Tensor) -> Tensor:
        inputs, first = terms[::2], terms[1::2]
        rows, width, sizes = picks.shape[0], second.shape[-1], [x.shape[0] for x in inputs]
        new = second.new_empty
        table = new(sum(sizes), 2 * width)
        for x, weight, part in zip(inputs, first, table.split_with_sizes(sizes), strict=True):
            torch.mm(x, weight, out=part)
        values, slopes, scales, out = new(2 * rows, width), new(rows, 2 * width), new(2 * rows), new(rows, width)
        _run(kernels.hidden, table, picks, affine, values, slopes)
        y = torch.bmm(values.view(2, rows, width), second).view(2 * rows, width)
        _run(kernels.normalise, y, affine, epsilon, scales)
        _run(kernels.gate, y, scales, affine, out)
        # Forces alone need neither the inputs nor the hidden values.
        learning = any(ctx.needs_input_grad[2:4] + ctx.needs_input_grad[5::2])
        ctx.sizes = sizes
        ctx.save_for_backward(
            picks, second, affine, slopes, y, scales, *first, *([values, *inputs] if learning else [])
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        picks, second, affine, slopes, y, scales, *rest = ctx.saved_tensors
        (rows, width), sizes = d_out.shape, ctx.sizes
        first, kept = rest[: len(sizes)], rest[len(sizes) :]
        d_y, d_affine, d_table = torch.empty_like(y), torch.zeros_like(affine), y.new_zeros(sum(sizes), 2 * width)
        _run(kernels.gate_back, d_out, y, scales, affine, d_y, d_affine)
        d_y = d_y.view(2, rows, width)
        _run(kernels.hidden_back, torch.bmm(d_y, second.mT).view(2 * rows, width), slopes, picks, d_table)
        parts = d_table.split_with_sizes(sizes)
        d_terms: list[Tensor | None] = []
        for term, (part, weight) in enumerate(zip(parts, first, strict=True)):
            d_terms.append(part.mm(weight.T) if ctx.needs_input_grad[4 + 2 * term] else None)
            d_terms.append(kept[1 + term].T.mm(part) if kept else None)
        if not kept:
            return None, None, None, None, *d_terms
        # Every row picks one row of each input, so any part sums to the derivative by the first bias.
        torch.sum(parts[sizes.index(min(sizes))], 0, out=d_affine[0])
        return None, None, torch.bmm(kept[0].view(2, rows, width).mT, d_y), d_affine, *d_terms


class _Attend(Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, messages: Tensor, weights: Tensor, edges: Tensor, nodes: int, smooth: bool
    ) -> Tensor:
        powers, sums, out = (logits.new_empty(rows, logits.shape[1]) for rows in (edges.shape[0], nodes, nodes))
        _run(kernels.attend, logits, messages, weights, edges, smooth, powers, sums, out)
        ctx.save_for_backward(sums, out, powers, messages, weights, edges)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        sums, out, powers, messages, weights, edges = ctx.saved_tensors
        rows = weights.shape[0]
        results = out.new_zeros(rows, out.shape[1]), out.new_empty(messages.shape), out.new_zeros(rows)
        _run(kernels.attend_back, d_out / sums, out, powers, messages, weights, edges, *results)
        return *results, None, None, None


class _Collect(Function):
    @staticmethod
    def forward(ctx: Any, messages: Tensor, envelopes: Tensor, edges: Tensor, by: int, nodes: int) -> Tensor:
        out = messages.new_zeros(nodes, messages.shape[1])
        _run(kernels.collect, messages, envelopes, edges, by, out)
        ctx.by = by
        ctx.save_for_backward(messages, envelopes, edges)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        messages, envelopes, edges = ctx.saved_tensors
        results = messages.new_empty(messages.shape), envelopes.new_zeros(envelopes.shape)
        _run(kernels.collect_back, d_out, messages, envelopes, edges, ctx.by, *results)
        return *results, None, None, None


_gated: Callable[..., Tensor] = _Gated.apply
attend: Callable[..., Tensor] = _Attend.apply
collect: Callable[..., Tensor] = _Collect.apply


def gated(
    inputs: Sequence[Tensor], first: Sequence[Tensor], second: Tensor, affine: Tensor, picks: Tensor, epsilon: float
) -> Tensor:
    return _gated(picks, epsilon, second, affine, *[x for pair in zip(inputs, first, strict=True) for x in pair])
