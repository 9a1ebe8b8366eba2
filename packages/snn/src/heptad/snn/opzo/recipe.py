"""The networks and settings with which the online rules start."""

import math
from typing import Any

from heptad.shared import InputError

from ..architecture import parse_layers
from ..data import Encoding

# Frames with more values than this get convolutions. N-MNIST's have 2,312.
MOST_DENSE_INPUTS = 4096
# The side that a convolutional network's last layer keeps, at most.
LAST_SIDE = 4


def recipe(
    encoding: Encoding, preset: str = "small", layers: str | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return keywords for `Architecture` and for `Settings`, without the shape, the classes, `still` and the rule."""
    if preset not in ("small", "paper"):
        raise InputError(f"the preset is small or paper, not {preset!r}")
    shape, paper = encoding.shape, preset == "paper"
    pictures = len(shape) == 3
    if layers is None:
        colour = encoding.still and shape[0] > 1
        if pictures and (colour or math.prod(shape) > MOST_DENSE_INPUTS):
            layers = _convolutions(min(shape[1:]), paper)
        else:
            layers = "800,800" if paper else "256,256" if encoding.still else "128,128"
    convolutional = any(layer.kind == "conv" for layer in parse_layers(layers))
    structure: dict[str, Any] = {"layers": layers, "neuron": "lif", "beta": 0.5}
    structure |= {"reset": "immediate", "surrogate": "sigmoid", "norm": "weight"}
    settings: dict[str, Any] = {"batch_size": 64}
    if encoding.still:
        structure["steps"] = 6 if paper else 2 if convolutional else 4
        settings["learning_rate"] = 0.008 if convolutional else 0.002
    elif pictures:
        settings |= {"batch_size": 32, "learning_rate": 0.004}
    else:
        # One step of sound says little, and each step is scored alone, so the neurons have to remember.
        structure["beta"], settings["learning_rate"] = 0.9, 0.015
    if pictures and min(shape[1:]) >= 16:
        # A colour image is taken for a photograph, whose class a mirror leaves alone, unlike a digit's or a gesture's.
        settings |= {"flip": True} if encoding.still and shape[0] > 1 else {"shift": 1}
    if paper:
        settings |= {"batch_size": 128, "learning_rate": 2e-4, "momentum": 0.99999, "noise": (0.2, 0.01)}
    return structure, settings


def _convolutions(side: int, paper: bool) -> str:
    """Return layers that halve a frame until it is small: the fewer neurons share the noise, the better each M is."""
    if paper:
        first, *rest = ["c128", "c256", "c512", "c512"]
        return ",".join([first, *(f"p,{term}" if side >> i >= 2 else term for i, term in enumerate(rest))])
    halvings = max(3, int(math.log2(side / LAST_SIDE)))
    return ",".join(["p"] * (halvings - 3) + ["c16s2", "c32s2", "c64s2"])
