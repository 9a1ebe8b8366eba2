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
# Each rule's best learning rate on the validation data of MNIST, CIFAR-10, N-MNIST and the spoken digits.
RATES = {
    "images": {"ottt": 0.002, "opzo": 0.002, "dfa": 0.002, "zo": 0.0002},
    "convolutions": {"ottt": 0.002, "opzo": 0.004, "dfa": 0.008, "zo": 0.005},
    "frames": {"ottt": 0.0015, "opzo": 0.0015, "dfa": 0.01, "zo": 0.004},
    "channels": {"ottt": 0.015, "opzo": 0.015, "dfa": 0.015, "zo": 0.006},
}


def recipe(
    encoding: Encoding, preset: str = "small", layers: str | None = None, rule: str = "opzo"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return keywords for `Architecture` and for `Settings`, without the shape, the classes, `still` and the rule."""
    if preset not in ("small", "paper"):
        raise InputError(f"the preset is small or paper, not {preset!r}")
    if rule not in RATES["images"]:
        raise InputError(f"an online rule is one of {', '.join(RATES['images'])}, not {rule!r}")
    shape, still, paper = encoding.shape, encoding.still, preset == "paper"
    pictures = len(shape) == 3
    colour = still and pictures and shape[0] > 1
    if layers is None and (colour or (pictures and math.prod(shape) > MOST_DENSE_INPUTS)):
        layers = _convolutions(min(shape[1:]), paper)
    elif layers is None:
        layers = "800,800" if paper else "256,256" if still else "128,128"
    convolutional = any(layer.kind == "conv" for layer in parse_layers(layers))
    kind = "convolutions" if convolutional else "images" if still else "frames" if pictures else "channels"
    structure: dict[str, Any] = {"layers": layers, "reset": "immediate", "surrogate": "sigmoid", "norm": "weight"}
    # One step of sound says little, and each step is scored alone, so the neurons have to remember.
    structure["beta"] = 0.9 if kind == "channels" else 0.5
    if still:
        structure["steps"] = 6 if paper else 2 if convolutional else 4
    settings: dict[str, Any] = {"batch_size": 32 if pictures and not still else 64, "learning_rate": RATES[kind][rule]}
    settings["noise"] = (0.6, 0.6) if rule == "zo" else (0.2, 0.05)
    if rule == "dfa" and convolutional:
        settings["feedback_scale"] = 10.0
    if still and pictures and min(shape[1:]) >= 16:
        # A colour image is taken for a photograph, whose class a mirror leaves alone, unlike a digit's.
        settings |= {"flip": True} if colour else {"shift": 1}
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
