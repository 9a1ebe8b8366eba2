"""A network's weights and neurons, one time step at a time, with their derivatives written out.

Neurons' values are (batch, n). Those of a convolution run over height, width and then channels.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..architecture import Architecture
from ..neurons.layout import can_fuse
from ..synapses import STANDARDISING_FLOOR, Synapse
from .steps import Neurons, SparseProduct

Shape = tuple[int, ...]


class Link:
    """Pooling, then a synapse, from `before` to `after`. It sums the gradient of the weights in effect until `flush`.

    `total` is the sum of the derivatives that the bias receives, one for each sample and neuron.
    """

    def __init__(
        self, synapse: Synapse, pools: Sequence[tuple[int, int]], before: Shape, after: Shape, samples: int
    ) -> None:
        self.synapse, self.pools, self.after, self.shapes = synapse, pools, after, [before]
        for height, width in pools:
            channels, rows, columns = self.shapes[-1]
            self.shapes.append((channels, rows // height, columns // width))
        self.dense = synapse.weight.dim() == 2
        self.total = synapse.weight.new_zeros(samples, math.prod(after))
        self.gradient: Tensor | None = None
        self.load()

    def load(self) -> None:
        """Take the synapse's present weights."""
        self.weight = self.synapse.matrix().detach()
        self.bias = None if self.synapse.bias is None else self.synapse.bias.detach()
        if not self.dense:
            self.weight = self.weight.contiguous(memory_format=torch.channels_last)

    def receive(self, x: Tensor) -> Tensor:
        """Return what reaches the synapse of x, which is (batch, *before)."""
        for size in self.pools:
            x = functional.avg_pool2d(x, size)
        if x.dim() == 2:
            return x
        return x.flatten(1) if self.dense else x.contiguous(memory_format=torch.channels_last)

    def send(self, received: Tensor) -> Tensor:
        """Return W·x + b."""
        if self.dense:
            return functional.linear(received, self.weight, self.bias)
        return as_rows(functional.conv2d(received, self.weight, self.bias, self.synapse.stride, 1))

    def gather(self, received: Tensor, delta: Tensor) -> None:
        """Add δ·xᵀ to the gradient."""
        if self.dense:
            self.gradient = delta.T @ received if self.gradient is None else self.gradient.addmm_(delta.T, received)
        else:
            part = self._transposed(received, delta, 1)
            self.gradient = part if self.gradient is None else self.gradient.add_(part)

    def back(self, delta: Tensor) -> Tensor:
        """Return Wᵀ·δ, carried back through the pooling."""

        def blank(shape: Shape) -> Tensor:
            return as_frames(delta.new_empty(len(delta), math.prod(shape)), shape)

        shape = self.shapes[-1]
        g = (delta @ self.weight).view(-1, *shape) if self.dense else self._transposed(blank(shape), delta, 0)
        for size, shape in zip(self.pools[::-1], self.shapes[-2::-1], strict=True):
            g = torch.ops.aten.avg_pool2d_backward(g, blank(shape), size, size, (0, 0), False, True, None)
        return as_rows(g)

    def flush(self, scale: float) -> None:
        """Add `scale` times the sums to the parameters' `.grad`, and start them afresh."""
        synapse, gradient = self.synapse, self.gradient
        if gradient is None:
            return
        if synapse.bias is not None:
            _add_gradient(synapse.bias, self.total.view(-1, len(synapse.bias)).sum(0).mul_(scale))
        gradient = gradient.contiguous().view(len(gradient), -1)
        if synapse.gain is None:
            gradient *= scale * synapse.scale
        else:
            gradient, of_gain = unstandardise(gradient, synapse.weight.flatten(1), synapse.gain, scale * synapse.scale)
            _add_gradient(synapse.gain, of_gain)
        _add_gradient(synapse.weight, gradient.view_as(synapse.weight))
        self.gradient = None
        self.total.zero_()

    def _transposed(self, received: Tensor, delta: Tensor, which: int) -> Tensor:
        """Return the convolution's derivative by its input (0) or by its weights (1)."""
        stride, wanted = [self.synapse.stride] * 2, [which == 0, which == 1, False]
        result: Tensor = torch.ops.aten.convolution_backward(
            as_frames(delta, self.after), received, self.weight, None, stride, [1, 1], [1, 1], False, [0, 0], 1, wanted
        )[which]
        return result


class Trace:
    """∂u/∂W for an input x: â[t] = β·â[t−1] + c[t], where c[t] = α·c[t−1] + x[t] is x itself for a plain LIF."""

    def __init__(self, alpha: float, beta: float) -> None:
        self.alpha, self.beta, self.steps = alpha, beta, 0
        self.value = self.filtered = torch.empty(0)
        # The same two for an input that is always 1, as the bias's is.
        self.unit = self.unit_filtered = 0.0

    def add(self, x: Tensor | None) -> None:
        """Take a step. A constant input needs only `unit`, and passes None."""
        first, self.steps = not self.steps, self.steps + 1
        self.unit_filtered = self.alpha * self.unit_filtered + 1
        self.unit = self.beta * self.unit + self.unit_filtered
        if x is None:
            return
        if self.alpha:
            x = self.filtered = x.clone() if first else torch.add(x, self.filtered, alpha=self.alpha, out=self.filtered)
        self.value = x.clone() if first else torch.add(x, self.value, alpha=self.beta, out=self.value)
        if self.steps % 32 == 0:
            # A silent input's trace would decay into denormal numbers, on which many processors are very slow.
            self.value, self.filtered = self.value.hardshrink(1e-15), self.filtered.hardshrink(1e-15)


class Layer:
    """A link and its neurons, from rest.

    The `first` layer's input is the data: if that is a still image, the link sends once and gathers once, and if it is
    a recording, it is likely to be sparse.
    """

    def __init__(self, link: Link, architecture: Architecture, *, first: bool) -> None:
        self.link, self.constant = link, first and architecture.still
        self.sparse = first and not self.constant and link.dense and can_fuse(link.total)
        self.neurons = Neurons(architecture, link.total)
        self.alpha = architecture.alpha if architecture.neuron == "cuba" else 0.0
        self.trace = Trace(self.alpha, architecture.beta)
        self.current = torch.zeros_like(link.total) if self.alpha else None
        self.image: Tensor | None = None
        self.drive: Tensor | None = None
        self.product: SparseProduct | None = None

    def advance(self, x: Tensor, jitter: Tensor | None) -> Tensor:
        """Charge and fire, for x of shape (batch, *before). The next step overwrites the spikes that are returned."""
        if self.constant:
            if self.drive is None:
                self.image = self.link.receive(x)
                self.drive = self.link.send(self.image)
            drive = self.drive
            self.trace.add(None)
        else:
            received = self.link.receive(x)
            drive = self._send(received)
            self.trace.add(received)
        if self.current is not None:
            drive = self.current.mul_(self.alpha).add_(drive)
        self.neurons.fire(drive, jitter)
        return self.neurons.s

    def learn(self, signal: Tensor) -> None:
        """Turn the signal g at the spikes into δ = g ⊙ ψ(u), in place, and add δ·âᵀ to the gradient."""
        self.neurons.gate(signal, self.trace.unit)
        if not self.constant:
            self.link.gather(self.trace.value, signal)

    def flush(self, scale: float) -> None:
        """Hand the gradient to the parameters."""
        if self.image is not None:
            self.link.gather(self.image, self.link.total)
        self.link.flush(scale)

    def load(self) -> None:
        """Take the synapse's present weights."""
        self.link.load()
        self.drive = self.product = None

    def _send(self, received: Tensor) -> Tensor:
        if self.sparse:
            self.product = self.product or SparseProduct(self.link.weight, self.link.bias)
            if (drive := self.product(received)) is not None:
                return drive
        return self.link.send(received)


def unstandardise(gradient: Tensor, rows: Tensor, gain: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Return the gradients of the rows and of the gain, from that of scale·gain·c/N. The gradient is overwritten.

    c is a centred row and N = √(|c|² + floor). The row's is scale·gain/N times G − mean(G) − c·(G·c)/N².
    """
    centred = rows - rows.mean(1, keepdim=True)
    square = torch.linalg.vector_norm(centred, dim=1).square() + STANDARDISING_FLOOR
    along, factor = torch.linalg.vecdot(gradient, centred), scale * square.rsqrt()
    gradient.sub_(gradient.mean(1, keepdim=True)).addcmul_(centred, (along / square)[:, None], value=-1)
    return gradient.mul_((factor * gain)[:, None]), factor * along


def as_rows(frames: Tensor) -> Tensor:
    """Return (batch, *shape) as (batch, n)."""
    return frames.permute(0, 2, 3, 1).contiguous().flatten(1) if frames.dim() == 4 else frames


def as_frames(rows: Tensor, shape: Shape) -> Tensor:
    """Return a view of (batch, n) as (batch, *shape)."""
    return rows.view(len(rows), *shape[1:], shape[0]).permute(0, 3, 1, 2) if len(shape) == 3 else rows


def _add_gradient(parameter: Tensor, gradient: Tensor) -> None:
    parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
