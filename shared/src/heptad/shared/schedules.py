"""What changes over a training run: factors on the learning rate, and the average that follows the weights."""

import math

import torch
from torch import nn


def cosine(fraction: float) -> float:
    """Fall from 1 to 0 along half a cosine."""
    return 0.5 * (1 + math.cos(math.pi * fraction))


def constant(fraction: float) -> float:
    """Leave the rates as they are."""
    return 1.0


def warm_cosine(fraction: float, warm_up: float) -> float:
    """Like `cosine`, after a rise from a twentieth over the share `warm_up` of the run."""
    return min(1.0, 0.05 + fraction / warm_up) * cosine(fraction)


@torch.no_grad()
def follow(mean: nn.Module, model: nn.Module, update: int, most: float) -> None:
    """Move an exponential average toward the model's weights. It keeps little at first, and later the share `most`."""
    kept = min(most, (1 + update) / (10 + update))
    for average, weights in zip(mean.parameters(), model.parameters(), strict=True):
        average.lerp_(weights, 1 - kept)
