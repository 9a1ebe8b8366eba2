"""Supervised training of a backbone and its head, and the linear probe."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared.training import Batch, cosine

from ..backbone import Backbone, Recipe
from ..rhop.classifier import Standardise
from .heads import Head

MIXUP_PROBABILITY = 0.9
# The inputs that one call without gradients is given, in numbers.
_BLOCK = 1 << 17


class Network(nn.Module):
    """A backbone with its head."""

    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Tensor:
        """Return logits or standardised values, as (batch, outputs)."""
        outputs: Tensor = self.head.classifier(self.describe(inputs, channels))
        return outputs

    def describe(self, inputs: Tensor, channels: Sequence[str]) -> Tensor:
        """Return what the head's classifier is given."""
        if self.head.name in ("mean", "mlp"):
            return self.backbone.mean(inputs, channels)
        return self.head.describe(self.backbone(inputs, channels))


class OnMontage(Network):
    """A network that knows its channels, and so is a function of the signals alone."""

    def __init__(self, network: Network, channels: Sequence[str]) -> None:
        super().__init__(network.backbone, network.head)
        self.channels = tuple(channels)

    def forward(self, inputs: Tensor, channels: Sequence[str] = ()) -> Tensor:
        return super().forward(inputs, channels or self.channels)


@dataclass(frozen=True)
class Objective:
    """Cross-entropy with a weight per class or, where `weights` is None, squared error."""

    weights: Tensor | None
    smoothing: float = 0.0

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean over trials. The weights average 1 over the training set, so batches need no divisor."""
        if self.weights is None:
            return functional.mse_loss(outputs[:, 0], targets)
        each = functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=self.smoothing)
        return (each * self.weights.to(each.device)[targets]).mean()

    def validate(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        """Return a score that follows the weighted accuracy. The loss steadies it, since validation sets are small."""
        loss = float(Objective(self.weights).loss(outputs, targets))
        if self.weights is None:
            return {"score": -loss, "loss": loss}
        right, weights = (outputs.argmax(1) == targets).float(), self.weights[targets]
        weighted = float((right * weights).sum() / weights.sum())
        return {"score": weighted - 0.1 * loss, "accuracy": float(right.mean()), "loss": loss}


def in_blocks(function: Callable[[Tensor], Tensor], inputs: Tensor, device: torch.device) -> Tensor:
    """Apply a function to a few trials at a time, without gradients, and gather the results on the CPU."""
    size = min(max(1, _BLOCK // max(1, inputs[0].numel())), 64)
    with torch.no_grad():
        return torch.cat([function(block.to(device)).cpu() for block in torch.split(inputs, size)])


def rise_then_cosine(warmup: float) -> Callable[[float], float]:
    """Return a schedule that rises over the first `warmup` of the run, and then falls along half a cosine."""
    return lambda used: max(used / warmup, 0.02) if used < warmup else cosine((used - warmup) / (1 - warmup))


def parameter_groups(network: Network, recipe: Recipe) -> list[dict[str, Any]]:
    """Give the head the whole rate, and each layer beneath it `layer_decay` times that of the one above.

    Only the matrices of linear layers and convolutions decay, so an electrode that is absent keeps its vector.
    """
    layers = [*network.backbone.blocks(), network.head]
    depths = {id(p): len(layers) - 1 - i for i, layer in enumerate(layers) for p in layer.parameters()}
    decaying = decaying_weights(network)
    groups: dict[tuple[int, bool], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            key = depths.get(id(parameter), len(layers)), id(parameter) in decaying
            groups.setdefault(key, []).append(parameter)
    return [
        {
            "params": parameters,
            "lr": recipe.learning_rate * recipe.layer_decay**depth,
            "weight_decay": recipe.weight_decay * decays,
        }
        for (depth, decays), parameters in groups.items()
    ]


def decaying_weights(model: nn.Module) -> set[int]:
    """Return the identities of the parameters to which weight decay applies."""
    parts = [part for part in model.modules() if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d)]
    return {id(parameter) for part in parts for parameter in part.parameters() if parameter.ndim > 1}


@contextmanager
def _whole_batch_statistics(model: nn.Module, batch: Batch) -> Iterator[None]:
    """Let batch norms and a pooled head's standardisation see the shares of all processes."""
    with ExitStack() as stack:
        stack.enter_context(batch.pooled(model))
        for layer in model.modules():
            if isinstance(layer, Standardise):
                stack.enter_context(layer.sharing(len(batch.whole), batch.average))
        yield


def supervised_step(
    model: nn.Module,
    forward: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor,
    objective: Objective,
    *,
    mixup: float,
    augment: bool,
) -> Callable[[Batch], Tensor]:
    """Return the loop's step, in which `forward` runs `model`. Draws are for the whole batch, so processes agree."""

    def step(batch: Batch) -> Tensor:
        generator = np.random.default_rng(batch.seed)
        signals, wanted = inputs[batch.whole], targets[batch.whole].to(batch.device)
        if augment:
            signals = rephase(signals, generator)
        share, others = 1.0, wanted
        if mixup and generator.random() < MIXUP_PROBABILITY:
            share, others = float(generator.beta(mixup, mixup)), wanted.flip(0)
            signals = share * signals + (1 - share) * signals.flip(0)
        with _whole_batch_statistics(model, batch):
            outputs = forward(signals[batch.share].to(batch.device))
        loss = share * objective.loss(outputs, wanted[batch.share])
        if share < 1:
            loss = loss + (1 - share) * objective.loss(outputs, others[batch.share])
        torch.autograd.backward(loss)
        return loss.detach()

    return step


def rephase(signals: Tensor, generator: np.random.Generator) -> Tensor:
    """Shift each trial by up to a sixteenth of its length, and invert half of them. Power and coherence stay."""
    count, _, samples = signals.shape
    most = samples // 16
    starts = torch.from_numpy(generator.integers(0, 2 * most + 1, count))
    signs = torch.from_numpy(generator.choice([-1.0, 1.0], (count, 1, 1))).to(signals.dtype)
    shifts = functional.pad(signals, (most, most), "reflect").unfold(-1, samples, 1)
    return signs * shifts[torch.arange(count), :, starts]


def fit_probe(
    head: Head, objective: Objective, training: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor]
) -> dict[str, float]:
    """Fit a linear head to fixed descriptions, with the penalty that validates best. Return that validation."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    described, targets = training[0].double().numpy(), training[1].numpy()
    mean, deviation = described.mean(0), described.std(0)
    # A feature that is constant but for rounding must not be blown up.
    deviation = np.where(deviation > 1e-5 * np.abs(mean) + 1e-12, deviation, np.inf)
    standardised = (described - mean) / deviation
    best: tuple[dict[str, float], Tensor, Tensor] | None = None
    logistic = LogisticRegression(max_iter=300, warm_start=True)
    for strength in 10.0 ** np.arange(-4, 1.1, 0.5):
        if objective.weights is None:
            fitted = Ridge(1 / strength).fit(standardised, targets)
        else:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted = logistic.set_params(C=strength).fit(standardised, targets, objective.weights.numpy()[targets])
        weight = np.atleast_2d(fitted.coef_) / deviation
        bias = fitted.intercept_ - weight @ mean
        if objective.weights is not None and len(weight) == 1:
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        matrix, offsets = torch.from_numpy(weight).float(), torch.from_numpy(bias).float()
        result = objective.validate(validation[0] @ matrix.T + offsets, validation[1]) | {"C": float(strength)}
        if best is None or result["score"] > best[0]["score"] or math.isnan(best[0]["score"]):
            best = result, matrix, offsets
    assert best is not None
    head.set_linear(best[1], best[2], training[0])
    return best[0]
