"""The forward pass over a batch of recordings, and the gradient that each rule takes from it as it goes."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..architecture import parse_layers
from ..network import Network, Pool
from ..settings import Settings
from ..synapses import Synapse
from .feedback import Feedback
from .layers import Layer, Link, as_frames
from .noise import Noise
from .steps import score


class Sweep:
    """Call `forward` and then `learn` for each step, and `flush` before the weights change; all with autograd off.

    `heads` are the readouts, keyed by the layer that they read, and the network's own by the number of layers.
    `tops` names the head whose error each layer receives.
    """

    def __init__(
        self, network: Network, feedback: Feedback, settings: Settings, noise: Noise, samples: int, alpha: float
    ) -> None:
        a = network.architecture
        self.feedback, self.settings, self.noise, self.alpha = feedback, settings, noise, alpha
        self.dropout, self.time = a.dropout, 0
        *links, readout = _links(network, samples)
        self.layers = [Layer(link, a, first=not i) for i, link in enumerate(links)]
        self.last, middle = len(links), settings.intermediate or 0
        self.tops = [middle - 1 if i < middle else self.last for i in range(self.last)]
        self.heads = {self.last: readout}
        for key, synapse in feedback.readouts.items():
            assert isinstance(synapse, Synapse)
            self.heads[int(key)] = Link(synapse, (), (feedback.sizes[int(key)],), (a.classes,), samples)
        self.parts: list[Layer | Link] = [*self.layers, *self.heads.values()]
        self.matrices = feedback.matrices()
        self.masks: list[Tensor] = []
        self.rates = [torch.zeros_like(link.total) for link in links] if settings.rate_penalty else []
        self.z: list[Tensor] = []
        self.sign = -1.0
        self.received: dict[int, Tensor] = {}
        self.outputs: dict[int, Tensor] = {}
        self.loss = readout.total.new_zeros(samples)
        # Σ ±õ over the steps that share the present z, then Σ õ·zᵀ, and each sample's number of terms in that.
        self.unsettled: dict[int, Tensor] = {}
        self.estimate = torch.zeros_like(feedback.matrix) if settings.rule == "opzo" else None
        self.counted = torch.zeros_like(self.loss)

    def forward(self, frame: Tensor, *, training: bool = True) -> Tensor:
        """Return the readout for one frame, (batch, *shape). Only `training` brings noise and dropout."""
        settings, self.time = self.settings, self.time + 1
        if training and self.dropout and not self.masks:
            self.masks = [self.noise.mask(size, self.dropout) for size in self.feedback.sizes]
        noisy = training and settings.rule in ("zo", "opzo")
        if noisy:
            self._next_noise()
        size, on_spikes = self.sign * self.alpha, settings.perturb == "spikes"
        x = frame.to(self.loss.dtype)
        for i, layer in enumerate(self.layers):
            x = layer.advance(x, size * self.z[i] if noisy and not on_spikes else None)
            if self.rates:
                self.rates[i].lerp_(x, 1 / self.time)
            if training and self.masks:
                x = x * self.masks[i]
            if noisy and on_spikes:
                x = torch.add(x, self.z[i], alpha=size)
            if training and i in self.heads:
                self._read(i, x)
            x = as_frames(x, layer.link.after)
        return self._read(self.last, x)

    def learn(self, labels: Tensor, weights: Tensor) -> None:
        """Add the gradient of this step's losses, each times its sample's weight. A weight of 0 marks padding."""
        settings, losses, errors = self.settings, {}, {}
        for key, head in self.heads.items():
            scaled = weights if key in self.tops else settings.local_loss * weights
            losses[key], errors[key] = score(
                self.outputs[key], labels, scaled, settings.label_smoothing, settings.squared_error
            )
            head.gather(self.received[key], errors[key])
            head.total += errors[key]
        self.loss += losses[self.last]
        signal = errors[self.last]
        for i in reversed(range(self.last)):
            top = self.tops[i]
            if settings.rule == "ottt":
                signal = self.heads[i].back(errors[i]) if top == i else self._above(i).back(signal)
            elif settings.rule == "zo":
                signal = (self.z[i] * (losses[top] * (self.sign / self.alpha))[:, None]).contiguous()
            else:
                signal = errors[top] @ self.matrices[i]
            if i in self.heads and top != i:
                signal.addmm_(errors[i], self.heads[i].weight)
            if self.masks:
                signal *= self.masks[i]
            if self.rates:
                penalty = weights * (settings.rate_penalty / (self.last * signal.shape[1]))
                signal.addcmul_(self.rates[i], penalty[:, None], value=2)
                self.loss.addcmul_(torch.linalg.vecdot(self.rates[i], self.rates[i]), penalty)
            self.layers[i].learn(signal)
        if self.estimate is not None:
            real = weights.sign()
            self.counted += real
            for key in set(self.tops):
                if key not in self.unsettled:
                    self.unsettled[key] = torch.zeros_like(self.outputs[key])
                self.unsettled[key].addcmul_(self.outputs[key], real[:, None], value=self.sign)

    def flush(self, scale: float = 1.0, mean: Callable[[list[Tensor]], None] | None = None) -> None:
        """Add `scale` times the gradients to `.grad`, and update M. `mean` averages tensors over the processes."""
        for part in self.parts:
            part.flush(scale)
        if self.estimate is None:
            return
        self._settle()
        count = self.counted.mean()
        self.estimate /= len(self.counted)
        if mean is not None:
            mean([self.estimate, count])
        if terms := float(count):
            batches = self.noise.whole / self.settings.batch_size
            self.feedback.absorb(self.estimate.div_(terms * self.alpha), terms * batches)
        self.estimate.zero_()
        self.counted.zero_()

    def load(self) -> None:
        """Take up the weights after they have changed."""
        for part in self.parts:
            part.load()

    def jacobians(self, weights: Tensor) -> list[Tensor]:
        """Return each layer's ∂(top's output)/∂spikes in this step, (classes, n), summed over the weighted samples."""
        classes = self.heads[self.last].total.shape[1]
        result = [weights.new_empty(classes, size) for size in self.feedback.sizes]
        for j, unit in enumerate(torch.eye(classes, dtype=weights.dtype, device=weights.device)):
            signal = error = weights[:, None] * unit
            for i in reversed(range(self.last)):
                signal = self.heads[i].back(error) if self.tops[i] == i else self._above(i).back(signal)
                result[i][j] = signal.sum(0)
                signal *= self.layers[i].neurons.slope()
        return result

    def _above(self, i: int) -> Link:
        return self.layers[i + 1].link if i + 1 < self.last else self.heads[self.last]

    def _read(self, key: int, x: Tensor) -> Tensor:
        self.received[key] = self.heads[key].receive(x)
        self.outputs[key] = self.heads[key].send(self.received[key])
        return self.outputs[key]

    def _next_noise(self) -> None:
        """Use −z after z, so that the part of õ which the two steps share drops out of the estimate."""
        self.sign = -self.sign if self.settings.antithetic else 1.0
        if self.sign > 0:
            self._settle()
            self.z.clear()
            self.z += [self.noise.draw(size, self.settings.distribution) for size in self.feedback.sizes]

    def _settle(self) -> None:
        if self.unsettled and self.estimate is not None:
            for part, z, top in zip(torch.split(self.estimate, self.feedback.sizes, 1), self.z, self.tops, strict=True):
                part.addmm_(self.unsettled[top].T, z)
            self.unsettled.clear()


def layer_sizes(network: Network) -> list[int]:
    """Return the number of neurons in each layer."""
    a = network.architecture
    return [
        math.prod(shape) for layer, shape in zip(parse_layers(a.layers), a.shapes()[1:], strict=True) if layer.width
    ]


def _links(network: Network, samples: int) -> Iterator[Link]:
    a = network.architecture
    shapes = [*a.shapes(), (a.classes,)]
    modules: list[object] = [*network.stages, network.readout]
    stages = [stage for stage in modules if isinstance(stage, Pool | Synapse)]
    pools: list[tuple[int, int]] = []
    for i, stage in enumerate(stages):
        if isinstance(stage, Pool):
            pools.append(stage.size)
        else:
            yield Link(stage, pools, shapes[i - len(pools)], shapes[i + 1], samples)
            pools = []
