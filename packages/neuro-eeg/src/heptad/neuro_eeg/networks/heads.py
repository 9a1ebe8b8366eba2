"""Heads: a description of a backbone's features that has no weights, and a classifier on it."""

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from ..backbone import Features
from ..catalogue import HEADS


class Head(nn.Module):
    """`describe` gives (batch, features), so a frozen backbone's descriptions are computed once.

    `classifier` is a `Linear`, or a `Sequential` that starts with `Standardise` or a `Linear` and ends with a `Linear`.
    """

    def __init__(self, name: str, example: Features, outputs: int, preset: str, **options: object) -> None:
        super().__init__()
        if name not in (*HEADS, "own"):
            raise InputError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
        self.name = name
        with torch.no_grad():
            self.features = self.describe(example).shape[1]
        self.classifier: nn.Module = nn.Identity() if name == "own" else nn.Linear(self.features, outputs)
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
        return features.summary if self.name in ("cls", "own") else features.mean

    def set_linear(self, weight: Tensor, bias: Tensor) -> None:
        """Make the outputs in evaluation mode `description @ weight.T + bias`."""
        self.classifier.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, features: Features) -> Tensor:
        """Return logits or values, as (batch, outputs)."""
        outputs: Tensor = self.classifier(self.describe(features))
        return outputs
