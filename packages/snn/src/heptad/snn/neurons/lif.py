"""Leaky integrate-and-fire neurons, with and without a synaptic current."""

from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from heptad.shared import InputError

from . import kernels
from .base import Neuron, Surrogate, recurrent_gradient, surrogate_slopes
from .layout import Layout, can_fuse

# (a, z, d) in u[t] = β·(u − s·(a·θ + z·u))[t−1] + I[t] − d·θ·s[t−1]
RESETS = {"subtract": (0, 0, 1), "immediate": (1, 0, 0), "zero": (0, 1, 0), "none": (0, 0, 0)}


class _Leaky(Neuron):
    alpha: Tensor
    beta: Tensor

    def __init__(self, *, reset_mechanism: str, recurrent: int | None, **options: Any) -> None:
        if reset_mechanism not in RESETS:
            raise InputError(f"the reset is one of {', '.join(RESETS)}, not {reset_mechanism!r}")
        for name in ("beta", "threshold"):
            options[name] = options[name] if isinstance(options[name], Tensor) else float(options[name])
        super().__init__(reset_mechanism=reset_mechanism.replace("immediate", "subtract"), **options)
        self.reset_rule = reset_mechanism
        self.recurrent = nn.Linear(recurrent, recurrent, bias=False) if recurrent else None

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        *syn, u = state
        a, z, d = RESETS[self.reset_rule]
        if syn:
            x = self.alpha * syn[0] + x
        if self.recurrent is not None:
            x = x + self.recurrent(self.last_spikes(u))
        fired = (u > self.threshold).to(u.dtype)
        if a or z:
            u = u - fired * (self.threshold if a else u)
        u = self.beta.clamp(0, 1) * u + x
        if d:
            u = u - fired * self.threshold
        return (self.fires(u), x, u) if syn else (self.fires(u), u)

    def sequence(self, x: Tensor) -> Tensor:
        return self.record(x)[0]

    def record(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spikes and the potentials for a whole input, (steps, batch, ...). Both carry gradients."""
        weight = None if self.recurrent is None else self.recurrent.weight
        if x.dim() < 2 or not len(x):
            raise InputError(f"a sequence is (steps, batch, ...), and this has the shape {tuple(x.shape)}")
        if weight is not None and (x.dim() != 3 or x.shape[2] != len(weight)):
            raise InputError(f"this recurrent layer takes (steps, batch, {len(weight)}), not {tuple(x.shape)}")
        if not can_fuse(x):
            return self.unrolled(x)
        result: tuple[Tensor, Tensor] = _Fused.apply(x, self.beta.clamp(0, 1), self.threshold, weight, self)
        return result


class LIF(_Leaky, snntorch.Leaky):  # type: ignore[misc]
    """u[t] = β·u[t−1] + x[t] − θ·s[t−1], and s[t] = 1 where u[t] > θ: `snntorch.Leaky`, spike for spike.

    β and θ are numbers, or tensors that broadcast over a step. `reset_mechanism` is "subtract" (above), "immediate"
    (θ is taken off before the leak), "zero" or "none". `recurrent=n` feeds the spikes of the n neurons back a step
    later. `spike_grad` is any of `snntorch.surrogate`.
    """

    def __init__(
        self,
        beta: float | Tensor,
        threshold: float | Tensor = 1.0,
        spike_grad: Surrogate | None = None,
        *,
        reset_mechanism: str = "subtract",
        recurrent: int | None = None,
        learn_beta: bool = False,
        learn_threshold: bool = False,
        init_hidden: bool = False,
        output: bool = False,
    ) -> None:
        super().__init__(
            beta=beta,
            threshold=threshold,
            spike_grad=spike_grad,
            reset_mechanism=reset_mechanism,
            recurrent=recurrent,
            learn_beta=learn_beta,
            learn_threshold=learn_threshold,
            init_hidden=init_hidden,
            output=output,
        )


class CubaLIF(_Leaky, snntorch.Synaptic):  # type: ignore[misc]
    """A `LIF` driven by the current I[t] = α·I[t−1] + x[t], as `snntorch.Synaptic` is.

    A reset to zero clears the potential before the next input arrives, as in NIR. snnTorch's drops that input too.
    """

    states = ("syn", "mem")

    def __init__(
        self,
        alpha: float,
        beta: float | Tensor,
        threshold: float | Tensor = 1.0,
        spike_grad: Surrogate | None = None,
        *,
        reset_mechanism: str = "subtract",
        recurrent: int | None = None,
        learn_beta: bool = False,
        learn_threshold: bool = False,
        init_hidden: bool = False,
        output: bool = False,
    ) -> None:
        if not 0 <= alpha <= 1:
            raise InputError(f"alpha lies between 0 and 1, and is {alpha}")
        super().__init__(
            alpha=float(alpha),
            beta=beta,
            threshold=threshold,
            spike_grad=spike_grad,
            reset_mechanism=reset_mechanism,
            recurrent=recurrent,
            learn_beta=learn_beta,
            learn_threshold=learn_threshold,
            init_hidden=init_hidden,
            output=output,
        )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, beta: Tensor, theta: Tensor, weight: Tensor | None, neuron: _Leaky
    ) -> tuple[Tensor, Tensor]:
        layout = Layout(x.shape, x.dtype)
        u, s = layout.empty(), layout.empty()
        ctx.rows = rows = layout.row(beta), layout.row(theta)
        ctx.layout, ctx.alpha, ctx.reset, ctx.surrogate = layout, neuron.filter, neuron.reset_rule, neuron.surrogate
        reset = np.array(RESETS[ctx.reset], u.dtype)
        feedback = layout.matrix(None if weight is None else weight.T)
        kernels.leaky_forward(layout.flat(x), ctx.alpha, *rows, reset, feedback, u, s)
        potentials = layout.tensor(u)
        ctx.save_for_backward(potentials, beta, theta, weight)
        ctx.set_materialize_grads(False)
        return layout.tensor(s), potentials

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gs: Tensor | None, gu: Tensor | None) -> tuple[Tensor | None, ...]:
        u, beta, theta, weight = ctx.saved_tensors
        layout, (a, z, d) = ctx.layout, RESETS[ctx.reset]
        gs = u.new_zeros(()).expand(u.shape) if gs is None else gs
        slopes, array = layout.whole(surrogate_slopes(ctx.surrogate, u, theta)), layout.empty()
        inputs = layout.flat(gs), layout.whole(gu), layout.whole(u), slopes
        kernels.leaky_backward(*inputs, ctx.alpha, ctx.rows[0], ctx.rows[1], float(z), layout.matrix(weight), array)
        gx = layout.tensor(array)
        g_beta = g_theta = g_weight = None
        if any(ctx.needs_input_grad[1:4]):
            s = (u > theta).to(u.dtype)
            if ctx.needs_input_grad[3]:
                g_weight = recurrent_gradient(gx, s)
            if any(ctx.needs_input_grad[1:3]):
                # The whole gradient at u[t] is gx[t] − α·gx[t+1]. What time and gu leave of it came through the spike.
                total = torch.cat([gx[:-1] - ctx.alpha * gx[1:], gx[-1:]])
                later, s, u = total[1:], s[:-1], u[:-1]
                g_beta = (later * (u - s * (a * theta + z * u))).sum(0).sum_to_size(beta.shape)
                through_spikes = (total if gu is None else total - gu).sum(0) - (later * beta * (1 - z * s)).sum(0)
                g_theta = -(through_spikes + (later * s * (d + a * beta)).sum(0)).sum_to_size(theta.shape)
        return gx, g_beta, g_theta, g_weight, None
