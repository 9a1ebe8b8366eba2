"""Neurons that emit a small integer: integer LIF, and PIT, which learns what one unit is worth."""

import math
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, distributed, nn
from torch.autograd.function import once_differentiable

from heptad.shared import InputError

from ..neurons.base import Neuron
from ..neurons.layout import Layout, can_fuse
from . import kernels

SMALLEST_SCALE = 1e-3


def quantise(x: Tensor, levels: int, correction: float = 0.0) -> Tensor:
    """Return k = ⌊clip(x, 0, D) + ½⌋, so that halves round up, as a threshold at j − ½ does.

    The derivative is taken as 1 + λ·(½ − |x − k|) from 0 to D, and as 0 outside. It is 1 at a rounding boundary, and
    1 + λ/2 at an integer.
    """
    clipped = x.detach().clamp(0, levels)
    k = (clipped + 0.5).floor()
    if not x.requires_grad:
        return k
    slope = (1 + correction * (0.5 - (clipped - k).abs())) * (clipped == x)
    return k + slope * (x - x.detach())


class IntegerLIF(Neuron, snntorch.Leaky):  # type: ignore[misc]
    """u[t] = β·v[t−1] + x[t];  s[t] = clip(round(u[t]), 0, D);  v[t] = u[t] − s[t],  with D = `levels`.

    The state `mem` is v. The gradient passes straight through the rounding, in the reset too.
    """

    beta: Tensor
    correction = 0.0

    def __init__(self, beta: float = 0.5, levels: int = 4, *, init_hidden: bool = False, output: bool = False) -> None:
        if not 0 <= beta <= 1:
            raise InputError(f"beta lies between 0 and 1, and is {beta}")
        if levels not in range(1, 256):
            raise InputError(f"levels is a whole number from 1 to 255, not {levels}")
        super().__init__(beta=float(beta), threshold=0.5, init_hidden=init_hidden, output=output)
        self.levels = int(levels)

    def scales(self, steps: int) -> Tensor:
        """Return what one unit is worth at each of the first `steps` steps, as (steps, channels) or (steps, 1)."""
        return self.beta.new_ones(steps, 1)

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        return self._fire(self.beta * state[0] + x, self.scales(1)[0])

    def _fire(self, u: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
        a = a.view(-1, *[1] * (u.dim() - 2)).to(u.dtype)
        s = a * quantise(u / a, self.levels, self.correction)
        return s, u - s

    def sequence(self, x: Tensor) -> Tensor:
        if x.dim() < 3 or not len(x):
            raise InputError(f"a sequence is (steps, batch, channels, ...), and this has the shape {tuple(x.shape)}")
        if not can_fuse(x):
            return self.unrolled(x)[0]
        result: Tensor = _Fused.apply(x, self.scales(len(x)), float(self.beta), self.levels, self.correction)
        return result

    def counts(self, spikes: Tensor) -> Tensor:
        """Return the integers k behind a sequence of this layer's outputs s = a·k."""
        a = self.scales(len(spikes)).detach()
        return (spikes.detach() / a.view(len(a), 1, -1, *[1] * (spikes.dim() - 3))).round().to(torch.uint8)


class PIT(IntegerLIF):
    """An integer LIF with s[t] = a[t]·clip(round(u[t]/a[t]), 0, D), for input (batch, `channels`, ...).

    `scale` holds a, as (`steps`, `channels`), and the last row serves all later steps. Keep it out of weight decay.
    The first batch in training mode sets a = max(|μ − 3σ|, |μ + 3σ|)/√D from u, over all processes; the saved buffer
    `initialised` says which steps have had it. `correction` is the λ of `quantise`.

    Called a step at a time, the layer counts the steps. It starts again when it is given a fresh potential of zeros, as
    `init_leaky`, `reset_mem` and `snntorch.utils.reset` give it.
    """

    initialised: Tensor

    def __init__(
        self,
        channels: int,
        steps: int = 1,
        beta: float = 0.5,
        levels: int = 4,
        correction: float = 0.01,
        *,
        init_hidden: bool = False,
        output: bool = False,
    ) -> None:
        if min(channels, steps) < 1:
            raise InputError(f"PIT needs at least one channel and one step, not {channels} and {steps}")
        if not 0 <= correction < math.inf:
            raise InputError(f"the correction is 0 or more, not {correction}")
        super().__init__(beta, levels, init_hidden=init_hidden, output=output)
        self.correction = float(correction)
        self.scale = nn.Parameter(torch.ones(steps, channels))
        self.register_buffer("initialised", torch.zeros(steps, dtype=torch.bool))
        self._next_step, self._left = 0, torch.empty(0)

    def scales(self, steps: int) -> Tensor:
        # The gradient passes the floor, so that a scale which has reached it can come back.
        a = self.scale.detach().clamp(min=SMALLEST_SCALE) + (self.scale - self.scale.detach())
        return a[:steps] if steps <= len(a) else torch.cat([a, a[-1:].expand(steps - len(a), -1)])

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        self._check(x.shape[1:])
        (v,) = state
        # Silence also leaves zeros, but in the memory that the last step returned.
        if v.data_ptr() != self._left.data_ptr() and not v.any():
            self._next_step = 0
        t, u = min(self._next_step, len(self.scale) - 1), self.beta * v + x
        if self.training and not self.initialised[t]:
            self._initialise(t, u)
        s, v = self._fire(u, self.scales(t + 1)[t])
        self._next_step, self._left = t + 1, v.detach()
        return s, v

    def sequence(self, x: Tensor) -> Tensor:
        self.prepare(x)
        return super().sequence(x)

    def prepare(self, x: Tensor, own: Tensor | None = None) -> None:
        """Set the scales from the first training batch. `own`, (steps, batch), marks the steps that are not padding."""
        self._check(x.shape[2:])
        if self.training and len(x) and not self.initialised.all():
            with torch.no_grad():
                v = torch.zeros_like(x[0])
                # Every process takes every step, with no samples once its own batch has ended.
                for t in range(len(self.scale)):
                    u = self.beta * v + x[t] if t < len(x) else v[:0]
                    if not self.initialised[t]:
                        self._initialise(t, u if own is None or t >= len(x) else u[own[t]])
                    v = self._fire(u, self.scales(t + 1)[t])[1]

    def _check(self, sample: torch.Size) -> None:
        if not sample or sample[0] != self.scale.shape[1]:
            raise InputError(f"this layer has {self.scale.shape[1]} channels, and a sample's shape is {tuple(sample)}")

    def _initialise(self, t: int, u: Tensor) -> None:
        """Set step t's scales from its potentials. Until their turn comes, later steps take the same."""
        rows = u.detach().movedim(1, -1).reshape(-1, u.shape[1]).cpu().double()
        sums = torch.stack([torch.ones_like(rows).sum(0), rows.sum(0), rows.square().sum(0)])
        if distributed.is_available() and distributed.is_initialized():
            sums = sums.to(u.device)
            distributed.all_reduce(sums)
        if sums[0, 0]:
            mean, square = sums[1:] / sums[0]
            a = (mean.abs() + 3 * (square - mean**2).clamp(min=0).sqrt()) / math.sqrt(self.levels)
            # A silent channel says nothing of its range, and at the floor it would saturate as soon as it woke.
            a = torch.where(a >= SMALLEST_SCALE, a, 1.0)
            # Through `data`, since the graph of the earlier steps holds this parameter.
            self.scale.data[t:] = a.to(self.scale)
        self.initialised[t] = True


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, beta: float, levels: int, correction: float) -> Tensor:
        layout, steps = Layout(x.shape, x.dtype), len(x)
        scale = np.tile(layout.matrix(a), x.shape[2:].numel() // a.shape[1])
        # With one step the potential is the input.
        kept = steps > 1 and any(ctx.needs_input_grad)
        u, s = layout.empty() if kept else layout.flat(None), layout.empty()
        kernels.integer_forward(layout.flat(x), scale, beta, levels, u, s)
        ctx.layout, ctx.constants, ctx.channels = layout, (scale, beta, levels, correction), a.shape[1]
        ctx.save_for_backward(layout.tensor(u) if kept else x)
        return layout.tensor(s)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gs: Tensor) -> tuple[Tensor | None, ...]:
        layout, (scale, beta, levels, correction) = ctx.layout, ctx.constants
        u, gx, ga = layout.whole(ctx.saved_tensors[0]), layout.empty(), np.zeros_like(scale)
        kernels.integer_backward(layout.flat(gs), u, scale, beta, levels, correction, gx, ga)
        g_scale = torch.from_numpy(ga).view(len(ga), -1, ctx.channels).sum(1) if ctx.needs_input_grad[1] else None
        return layout.tensor(gx), g_scale, None, None, None
