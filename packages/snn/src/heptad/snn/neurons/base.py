"""What all neurons share: snnTorch's calling convention for one step, and a plain loop over a sequence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Surrogate = Callable[[Tensor], Tensor]


class Neuron(nn.Module, ABC):
    """A layer of neurons that steps as snnTorch's do.

    A subclass also derives from `snntorch.Leaky` (state `mem`) or `snntorch.Synaptic` (`syn` and `mem`), since that is
    how `snntorch.utils.reset` finds the states to clear. It defines `step`, and `sequence` for a whole recording.
    """

    states: tuple[str, ...] = ("mem",)
    threshold: Tensor
    init_hidden: bool
    output: bool
    spike_grad: Surrogate

    def __init__(self, *, spike_grad: Surrogate | None = None, **options: Any) -> None:
        super().__init__(spike_grad=spike_grad, **options)
        self._arctangent = self.spike_grad if spike_grad is None else None

    @property
    def surrogate(self) -> Surrogate | None:
        """The surrogate, or None for snnTorch's default, which the kernels know."""
        return None if self.spike_grad is self._arctangent else self.spike_grad

    @property
    def filter(self) -> float:
        """The share α of the synaptic current that is kept a step."""
        return float(getattr(self, "alpha", 0.0))

    @abstractmethod
    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Return the spikes and the new state, for one step's input, in plain torch."""

    def rest(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the state at rest, for one step's input."""
        return tuple(torch.zeros_like(x) for _ in self.states)

    def sequence(self, x: Tensor) -> Tensor:
        """Return the spikes for a whole input, (steps, batch, ...), starting at rest."""
        return self.unrolled(x)[0]

    def unrolled(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a sequence's spikes and potentials from the plain loop."""
        state, spikes, potentials = self.rest(x[0]), [], []
        for frame in x.unbind():
            fired, *after = self.step(frame, *state)
            state = tuple(after)
            spikes.append(fired)
            potentials.append(state[-1])
        return torch.stack(spikes), torch.stack(potentials)

    def forward(self, input_: Tensor, *state: Tensor, **named: Tensor) -> Any:
        """Take one step: `spk, mem = neuron(x, mem)`, `spk, syn, mem = neuron(x, syn, mem)`, or `spk = neuron(x)`."""
        if unknown := set(named) - {"spk", *self.states}:
            raise TypeError(f"{type(self).__name__} has no state {unknown.pop()!r}")
        # RLeaky and RSynaptic pass the last spikes first. Here they follow from the potential.
        given = dict(zip(self.states[::-1], state[::-1], strict=False)) | named
        given = {name: given[name] for name in self.states if given.get(name) is not None}
        if given and self.init_hidden:
            raise TypeError("states are not passed as arguments when init_hidden=True")
        held = [given.get(name, getattr(self, name)) for name in self.states]
        before = [
            value if value.shape == zero.shape else zero for value, zero in zip(held, self.rest(input_), strict=True)
        ]
        spikes, *after = self.step(input_, *before)
        for name, value in zip(self.states, after, strict=True):
            setattr(self, name, value)
        if self.init_hidden and not self.output:
            return spikes
        return spikes, *after[-(len(given) or len(after)) :]

    def fires(self, u: Tensor) -> Tensor:
        """Return H(u − θ), with the surrogate for its derivative."""
        return self.spike_grad(u - self.threshold).to(u.dtype)

    def last_spikes(self, u: Tensor) -> Tensor:
        """Return the spikes of the step that left the potential u. They are detached if it is, as at rest."""
        return self.fires(u) if u.requires_grad else (u > self.threshold).to(u.dtype)

    def clear(self) -> tuple[Tensor, ...]:
        """Put the held states at rest, and return them."""
        for name in self.states:
            setattr(self, name, torch.zeros_like(getattr(self, name)))
        return tuple(getattr(self, name) for name in self.states)

    def init_leaky(self) -> Tensor:
        """Start a recording in the place of `snntorch.Leaky`. Any other state is held inside."""
        return self.clear()[-1]

    def init_rleaky(self) -> tuple[Tensor, ...]:
        """Start a recording in the place of `snntorch.RLeaky`."""
        if len(self.states) > 1:
            raise TypeError(f"{type(self).__name__} has the states of RSynaptic: call init_rsynaptic()")
        return self.init_rsynaptic()

    def init_rsynaptic(self) -> tuple[Tensor, ...]:
        """Start a recording in the place of `snntorch.RSynaptic`."""
        state = self.clear()
        return torch.zeros_like(state[-1]), *state


def surrogate_slopes(surrogate: Surrogate | None, u: Tensor, threshold: Tensor | float) -> Tensor | None:
    """Return any surrogate's derivative at all steps at once. The kernels know the default, so for that, None."""
    if surrogate is None:
        return None
    with torch.enable_grad():
        distance = (u - threshold).detach().requires_grad_()
        return torch.autograd.grad(surrogate(distance).sum(), distance)[0]


def recurrent_gradient(gradient: Tensor, spikes: Tensor) -> Tensor:
    """Return the gradient of weights (to, from) that carry each step's spikes to the next step's input."""
    return gradient[1:].flatten(0, 1).T @ spikes[:-1].flatten(0, 1)
