"""The default network and training for DGN and s-DGN."""

import math
from typing import Any

from ..data import Encoding


def recipe(encoding: Encoding, preset: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return keywords for `Architecture` and `Settings`. As published, the readout is gated and nothing has a bias."""
    network: dict[str, Any] = {"layers": "r128,r128" if preset == "paper" else "128", "readout": "gated", "bias": False}
    network["dropout"] = 0.2
    training: dict[str, Any] = {"label_smoothing": 0.1, "weight_decay": 0.1}
    if encoding.still:
        network["steps"] = 6
    training["shift"] = int(len(encoding.shape) == 3 and min(encoding.shape[1:]) >= 16)
    training["learning_rate"] = 0.01 if math.prod(encoding.shape) <= 128 else 0.003
    return network, training
