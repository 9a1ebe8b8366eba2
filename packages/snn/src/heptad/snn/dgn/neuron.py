"""The Dynamic Gated Neuron, whose leak follows its input."""

import math
from dataclasses import dataclass
from typing import Any

import snntorch
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from heptad.shared import InputError

from ..neurons import kernels
from ..neurons.base import Neuron, Surrogate, recurrent_gradient, surrogate_slopes
from ..neurons.layout import Layout, can_fuse
from ..synapses import transmit


@dataclass(frozen=True)
class Record:
    """A layer's spikes z, potentials V and gates ρ, each (steps, batch, ...). The gates carry no gradient."""

    spikes: Tensor
    potentials: Tensor
    gates: Tensor


class DGN(Neuron, snntorch.Synaptic):  # type: ignore[misc]
    """A layer of gated neurons with its synapses, so that it stands for a `Linear` and the neuron behind it.

        D[t] = α·D[t−1] + x[t],  with α = exp(−Δt/τ_s)
        ρ[t] = φ(1 − g_l·Δt − Δt·C·D[t])
        V[t] = ρ[t]·V[t−1] + Δt·W·D[t] − θ·z[t−1],  and z[t] = 1 where V[t] > θ

    `leak` is g_l, and `gate` names φ: "sigmoid" or "clamp". `shared_reversal` makes it s-DGN, with W = E·C for one E
    per neuron. `recurrent` adds a W and a C for the layer's own last spikes. `kernel` makes W and C convolutions.
    With `firing=False` nothing is subtracted, as suits a readout. The state `syn` stacks W·D and C·D.
    """

    states = ("syn", "mem")
    alpha: Tensor
    recurrent_weight: nn.Parameter | None
    recurrent_conductance: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        alpha: float = 0.5,
        leak: float = 0.1,
        threshold: float = 1.0,
        gate: str = "sigmoid",
        shared_reversal: bool = False,
        recurrent: bool = False,
        firing: bool = True,
        dt: float = 1.0,
        kernel: int = 0,
        stride: int = 1,
        spike_grad: Surrogate | None = None,
        init_hidden: bool = False,
        output: bool = False,
    ) -> None:
        if gate not in ("sigmoid", "clamp"):
            raise InputError(f"the gate is sigmoid or clamp, not {gate!r}")
        if not 0 <= alpha < 1:
            raise InputError(f"alpha is at least 0 and below 1, and is {alpha}")
        if kernel and recurrent:
            raise InputError("a recurrent layer is dense, and takes no kernel")
        options = {"threshold": float(threshold), "init_hidden": init_hidden, "output": output}
        super().__init__(alpha=float(alpha), beta=0.0, spike_grad=spike_grad, **options)
        self.leak, self.gate, self.dt = leak, gate, dt
        self.firing, self.stride = firing, stride
        shape = (out_features, in_features, kernel, kernel) if kernel else (out_features, in_features)
        self.weight, self.conductance = _initial(shape, alpha, shared_reversal)
        self.recurrent_weight, self.recurrent_conductance = (
            _initial((out_features, out_features), alpha, shared_reversal) if recurrent else (None, None)
        )
        self.reversal = nn.Parameter(torch.full((out_features,), 2.0 * threshold)) if shared_reversal else None

    def matrices(self, *, recurrent: bool = False) -> list[Tensor]:
        """Return Δt·W and Δt·C, of the input or of the layer's own spikes. A layer that is not recurrent has none."""
        w, c = (self.recurrent_weight, self.recurrent_conductance) if recurrent else (self.weight, self.conductance)
        if c is None:
            return []
        if self.reversal is None:
            assert w is not None
            pair: list[Tensor] = [w, c]
        else:
            pair = [self.reversal.view(-1, *[1] * (c.dim() - 1)) * c, c]
        return pair if self.dt == 1 else [self.dt * matrix for matrix in pair]

    def rest(self, x: Tensor) -> tuple[Tensor, ...]:
        sides = [-(-side // self.stride) for side in x.shape[2:]] if self.conductance.dim() > 2 else []
        v = self.conductance.new_zeros(len(x), len(self.conductance), *sides)
        return torch.stack([v, v]), v

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        return self._advance(torch.cat(transmit(x[None], self.matrices(), stride=self.stride)), *state)[:3]

    def _advance(self, drive: Tensor, syn: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        syn = self.alpha * syn + drive
        if feedback := self.matrices(recurrent=True):
            syn = syn + self.last_spikes(v) @ torch.stack(feedback).mT
        level = (1 - self.leak * self.dt) - syn[1]
        rho = level.sigmoid() if self.gate == "sigmoid" else functional.hardtanh(level, 0, 1)
        v = rho * v + syn[0] - self.threshold * (v > self.threshold) * self.firing
        return self.fires(v), syn, v, rho

    def sequence(self, x: Tensor) -> Tensor:
        return self.record(x).spikes

    def record(self, x: Tensor) -> Record:
        """Run (steps, batch, in_features) from rest. The filter is linear, so it can follow the product."""
        wanted = self.conductance.shape[1]
        if x.dim() < 3 or not len(x) or (x.shape[2] if self.conductance.dim() > 2 else x[0, 0].numel()) != wanted:
            raise InputError(f"this layer takes (steps, batch, {wanted}), not {tuple(x.shape)}")
        current, conductance = transmit(x, self.matrices(), stride=self.stride)
        if can_fuse(current):
            weight, gating = self.matrices(recurrent=True) or (None, None)
            return Record(*_Fused.apply(current, conductance, weight, gating, self))
        (syn, v), steps = self.rest(x[0]), []
        for drive in torch.stack([current, conductance], 1).unbind():
            spikes, syn, v, rho = self._advance(drive, syn, v)
            steps.append((spikes, v, rho.detach()))
        return Record(*map(torch.stack, zip(*steps, strict=True)))


def _initial(shape: tuple[int, ...], alpha: float, shared: bool) -> tuple[nn.Parameter | None, nn.Parameter]:
    """Return W and C, divided by the filter's gain so that the gate does not start shut."""
    bound = (1 - alpha) / math.sqrt(math.prod(shape[1:]))
    weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
    return (None, weight) if shared else (weight, nn.Parameter(torch.empty(shape).uniform_(0, 0.16 * bound)))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, current: Tensor, conductance: Tensor, weight: Tensor | None, gating: Tensor | None, neuron: DGN
    ) -> tuple[Tensor, Tensor, Tensor]:
        layout, theta = Layout(current.shape, current.dtype), float(neuron.threshold)
        ctx.layout, ctx.surrogate = layout, neuron.surrogate
        ctx.constants = alpha, _, clamp = neuron.filter, theta, neuron.gate == "clamp"
        arrays = layout.empty(), layout.empty(), layout.empty()
        w, c = (layout.matrix(None if matrix is None else matrix.T) for matrix in (weight, gating))
        constants = alpha, 1 - neuron.leak * neuron.dt, theta, theta if neuron.firing else 0.0, clamp
        kernels.gated_forward(layout.flat(current), layout.flat(conductance), *constants, w, c, *arrays)
        v, rho, spikes = map(layout.tensor, arrays)
        ctx.save_for_backward(v, rho, weight, gating)
        ctx.mark_non_differentiable(rho)
        ctx.set_materialize_grads(False)
        return spikes, v, rho

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gs: Tensor | None, gv: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        (v, rho, weight, gating), (alpha, theta, clamp), layout = ctx.saved_tensors, ctx.constants, ctx.layout
        gs = v.new_zeros(()).expand(v.shape) if gs is None else gs
        slopes = layout.whole(surrogate_slopes(ctx.surrogate, v, theta))
        sequences = layout.flat(gs), layout.whole(gv), layout.whole(v), layout.whole(rho), slopes
        arrays, feedback = (layout.empty(), layout.empty()), (layout.matrix(weight), layout.matrix(gating))
        kernels.gated_backward(*sequences, alpha, theta, clamp, *feedback, *arrays)
        gx, gc = map(layout.tensor, arrays)
        if not any(ctx.needs_input_grad[2:4]):
            return gx, gc, None, None, None
        spikes = (v > theta).to(v.dtype)
        return gx, gc, recurrent_gradient(gx, spikes), recurrent_gradient(gc, spikes), None
