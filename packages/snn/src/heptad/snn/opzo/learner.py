"""The online rules as a step of training: a batch of recordings in, gradients out."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from ..architecture import Architecture, parse_layers
from ..network import Network
from ..settings import Settings
from .feedback import Feedback
from .noise import Noise
from .sweep import Sweep, layer_sizes

if TYPE_CHECKING:
    from heptad.shared.training import Batch


class Learner(nn.Module):
    """The rule `ottt`, `dfa`, `zo` or `opzo` for a network. Its state is what the rule adds, without the network's.

    Optimise its parameters, the local readouts, along with the network's.
    """

    draws: Tensor

    def __init__(self, network: Network, settings: Settings, *, seed: int = 0) -> None:
        super().__init__()
        check_online(network.architecture, settings)
        # In a tuple, the network does not become a submodule.
        self._network, self.settings, self.seed = (network,), settings, seed
        self.feedback = Feedback(layer_sizes(network), network.architecture.classes, settings, seed)
        self.register_buffer("draws", torch.zeros((), dtype=torch.int64))
        like = next(network.parameters())
        self.to(like.device, like.dtype)

    @property
    def network(self) -> Network:
        """The network that learns."""
        return self._network[0]

    @torch.no_grad()
    def inherit(self, other: "Learner") -> None:
        """Go on from another learner's local readouts, and from its feedback if that estimates the same thing."""
        own, names = self.state_dict(), ("rule", "perturb", "intermediate", "feedback_scale")
        alike = all(getattr(self.settings, name) == getattr(other.settings, name) for name in names)
        for name, value in other.state_dict().items():
            if name in own and (alike or name.startswith("feedback.readouts.")):
                own[name].copy_(value)

    @torch.no_grad()
    def accumulate(
        self, x: Tensor, labels: Tensor, lengths: Tensor | None = None, batch: "Batch | None" = None
    ) -> float:
        """Add the rule's gradient of the mean loss to `.grad`, update the feedback, and return that loss.

        x is (steps, batch, *shape), with one step for a still network. Steps from a recording's length on are padding.
        With `every_step`, the `batch` applies each step's gradient at once, and none is left.
        """
        a, like = self.network.architecture, self.feedback.steps
        _check_batch(a, x, labels, lengths)
        if self.settings.every_step and batch is None:
            raise InputError("updates at every step need an optimiser: train with fit, or use a Stream")
        x, labels = x.detach().to(like.device), labels.to(like.device, torch.int64).contiguous()
        if a.still or lengths is None:
            lengths = torch.full_like(labels, a.steps if a.still else len(x))
        lengths = lengths.to(like.device).clamp(0, a.steps if a.still else len(x))
        shortest, longest = int(lengths.min()), int(lengths.max())
        weights = (len(labels) * lengths.clamp(min=1)).to(like.dtype).reciprocal()
        sweep, t = self.begin(len(labels), batch), 0
        stepper = batch if self.settings.every_step else None
        while t < longest if stepper is None else _anywhere(t < longest, stepper):
            sweep.forward(x[min(t, len(x) - 1)])
            sweep.learn(labels, weights if t < shortest else weights * (t < lengths))
            if stepper is not None:
                sweep.flush(mean=stepper.mean)
                stepper.apply()
                sweep.load()
            t += 1
        if stepper is None:
            sweep.flush(mean=None if batch is None else batch.mean)
        return float(sweep.loss.sum())

    @torch.no_grad()
    def begin(self, samples: int, batch: "Batch | None" = None) -> Sweep:
        """Return the state at rest for new recordings. Without a batch and its budget, α keeps its first value."""
        first, last = self.settings.noise
        if batch is None:
            self.draws += 1
            # The CPU's generator reads only the low 32 bits of its seed.
            noise = Noise(self.seed * 0x9E3779B1 + int(self.draws), samples, slice(None), self.feedback.steps)
        else:
            noise = Noise(batch.seed, len(batch.whole), batch.share, self.feedback.steps)
        alpha = first if batch is None else first + (last - first) * batch.fraction
        return Sweep(self.network, self.feedback, self.settings, noise, samples, alpha)


def check_online(architecture: Architecture, settings: Settings) -> None:
    """Raise InputError, with the reason, if the rule cannot train this network."""
    a, rule = architecture, settings.rule
    kinds = [layer.kind for layer in parse_layers(a.layers) if layer.width]
    if rule == "bptt":
        raise InputError("bptt keeps the whole recording; to learn online, use the rule ottt, dfa, zo or opzo")
    for refused, what, reason, remedy in [
        (a.gated, f"the neuron {a.neuron}", "its leak depends on the input, so one trace cannot serve", "lif or cuba"),
        (a.neuron not in ("lif", "cuba"), f"the neuron {a.neuron}", "it needs binary spikes", "lif or cuba"),
        (a.norm == "batch", "batch normalisation", "its statistics span all steps", "the norm weight"),
        ("block" in kinds, "residual blocks", "a current that skips a layer has no trace", "convolutions such as c32"),
        ("recurrent" in kinds, "recurrent layers", "a trace misses what returns through them", "a larger beta"),
    ]:
        if refused:
            raise InputError(f"the rule {rule} cannot train {what}: {reason}. Use {remedy}, or the rule bptt")
    if settings.intermediate is not None and settings.intermediate >= len(kinds):
        raise InputError(
            f"the intermediate layer must lie beneath the last, and {a.layers!r} has {len(kinds)} of neurons, "
            f"so it cannot be number {settings.intermediate}"
        )


def _check_batch(a: Architecture, x: Tensor, labels: Tensor, lengths: Tensor | None) -> None:
    if tuple(x.shape[2:]) != a.shape or not x.numel() or (a.still and len(x) != 1):
        wanted = ", ".join(map(str, (1 if a.still else "steps", "batch", *a.shape)))
        raise InputError(f"the network takes ({wanted}), not {tuple(x.shape)}")
    for name, values in (("labels", labels), ("lengths", lengths)):
        if values is not None and (values.shape != (x.shape[1],) or values.is_floating_point()):
            raise InputError(
                f"the {name} are {x.shape[1]} whole numbers, one a recording, not {values.dtype} {tuple(values.shape)}"
            )
    if int(labels.min()) < 0 or int(labels.max()) >= a.classes:
        raise InputError(f"labels run from 0 to {a.classes - 1}, not from {int(labels.min())} to {int(labels.max())}")


def _anywhere(condition: bool, batch: "Batch") -> bool:
    """Whether the condition holds on any process: all must take as many steps as the one with the longest recording."""
    flag = torch.tensor([float(condition)], device=batch.device)
    batch.mean([flag])
    return bool(flag)
