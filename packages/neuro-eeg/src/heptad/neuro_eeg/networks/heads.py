"""Heads: a description of a backbone's features that has no weights, and a classifier on it."""

from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from ..backbone import Features
from ..catalogue import HEADS
from ..rhop.classifier import Classifier
from ..rhop.pooling import ISICE, ISQRT, RHOP, Pooling

POOLINGS = {"rhop": RHOP, "isqrt": ISQRT, "isice": ISICE}


class Head(nn.Module):
    """`describe` gives (batch, features), so a frozen backbone's descriptions are computed once.

    `preset` is the backbone's. `options` are those of a pooling: its own `preset`, its settings, and `summary`, which
    says whether the class token stands before the descriptor.
    """

    def __init__(self, name: str, example: Features, outputs: int, preset: str, /, **options: Any) -> None:
        super().__init__()
        if name not in (*HEADS, "own"):
            raise InputError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
        self.name, self.summary = name, True
        self.pooling: Pooling | None = None
        self.classifier: nn.Module
        if name in POOLINGS:
            self.summary = options.pop("summary", True)
            if not isinstance(self.summary, bool):
                raise InputError(f"the pooling's summary must be true or false, not {self.summary!r}")
            self.pooling = POOLINGS[name](**{"preset": "small" if preset == "small" else "paper"} | options)
            summary, pooled = example.summary.shape[1] * self.summary, self.pooling.features(example.tokens)
            self.features, self.classifier = summary + pooled, Classifier(summary, pooled, outputs)
            return
        if options:
            raise InputError(
                f"the head {name} has no option {next(iter(options))!r}; only {', '.join(POOLINGS)} have any"
            )
        self.features = self.describe(example).shape[1]
        self.classifier = nn.Identity() if name == "own" else nn.Linear(self.features, outputs)
        if name == "mlp":
            hidden = 4 * self.features
            layers = nn.Linear(self.features, hidden), nn.GELU(), nn.Dropout(0.1), nn.Linear(hidden, outputs)
            self.classifier = nn.Sequential(*layers)

    @property
    def linear(self) -> bool:
        """Whether the outputs are an affine function of the description, in evaluation mode."""
        return self.name not in ("mlp", "own")

    @property
    def flexible(self) -> bool:
        """Whether it keeps its meaning on a part of the channels."""
        return self.name in ("mean", "cls", "mlp")

    def describe(self, features: Features) -> Tensor:
        """Return what the classifier is given."""
        if self.pooling is None:
            return features.summary if self.name in ("cls", "own") else features.mean
        pooled: Tensor = self.pooling(features.tokens)
        return torch.cat([features.summary, pooled], 1) if self.summary else pooled

    def set_linear(self, weight: Tensor, bias: Tensor, examples: Tensor | None = None) -> None:
        """Make the outputs in evaluation mode `description @ weight.T + bias`.

        `examples` are the descriptions that were fitted. A pooled head standardises by them if it is trained further.
        """
        if isinstance(self.classifier, Classifier):
            self.classifier.set_linear(weight, bias, examples)
        else:
            self.classifier.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, features: Features) -> Tensor:
        """Return logits or values, as (batch, outputs)."""
        outputs: Tensor = self.classifier(self.describe(features))
        return outputs
