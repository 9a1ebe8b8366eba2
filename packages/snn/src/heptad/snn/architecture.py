"""All that decides a network's shape and dynamics, and the notation for its layers."""

import math
import re
from dataclasses import dataclass

from heptad.shared import InputError

NEURONS = ("lif", "cuba", "dgn", "sdgn", "integer", "pit", "relu")
CHOICES = {
    "neuron": NEURONS,
    "reset": ("subtract", "immediate", "zero", "none"),
    "gate": ("sigmoid", "clamp"),
    "norm": ("none", "batch", "weight"),
    "readout": ("linear", "gated"),
    "surrogate": ("arctangent", "sigmoid"),
}
NOTATION = (
    "128 is a dense layer, r128 a recurrent one, c32 a 3x3 convolution, b64 a residual block, c32s2 and b64s2 the same "
    "with stride 2, p 2x2 average pooling and g the average over the whole image"
)
MOST_WEIGHTS = 1 << 31


@dataclass(frozen=True)
class Layer:
    """One term of the notation: `kind` is "dense", "recurrent", "conv", "block", "pool" or "global"."""

    kind: str
    width: int = 0
    stride: int = 1


def parse_layers(text: str) -> list[Layer]:
    """Read a list of hidden layers such as "c16,p,c32,p,128"."""
    layers = []
    for term in re.split(r"[\s,;]+|(?<=\w)-(?=\w)", text.strip().strip(",").lower()):
        if term in ("p", "g"):
            layers.append(Layer("pool" if term == "p" else "global"))
        elif (match := re.fullmatch(r"([rcb]?)([1-9][0-9]{0,6})(?:s([1-9]))?", term)) and (
            not match[3] or match[1] in ("c", "b")
        ):
            kind = {"": "dense", "r": "recurrent", "c": "conv", "b": "block"}[match[1]]
            layers.append(Layer(kind, int(match[2]), int(match[3] or 1)))
        else:
            raise InputError(f"layers {text!r}: {term!r} is no layer. Separate layers by commas; {NOTATION}")
    if not any(layer.width for layer in layers):
        raise InputError(f"layers {text!r}: needs at least one layer of neurons")
    return layers


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A network before it has weights.

    `shape` is one input frame. A `still` input is one frame, shown for `steps` steps. For other input, `steps` is only
    the number of PIT's scales. `beta` is the potential's decay a step, `alpha` the synaptic current's, `leak` DGN's
    g_l, and `levels` the largest count of an integer neuron. `readout_gain` multiplies the readout's weights.
    """

    shape: tuple[int, ...]
    classes: int
    layers: str = "128,128"
    neuron: str = "lif"
    still: bool = False
    steps: int = 1
    beta: float = 0.9
    alpha: float = 0.5
    leak: float = 0.1
    threshold: float = 1.0
    reset: str = "subtract"
    gate: str = "sigmoid"
    levels: int = 4
    correction: float = 0.01
    surrogate: str = "arctangent"
    norm: str = "none"
    bias: bool = True
    dropout: float = 0.0
    readout: str = "linear"
    readout_gain: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"the {name} is one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name, fits, wanted in [
            ("classes", self.classes >= 2, "at least 2"),
            ("steps", self.steps >= 1, "at least 1"),
            ("levels", 1 <= self.levels <= 255, "from 1 to 255"),
            ("beta", 0 <= self.beta <= 1, "from 0 to 1"),
            ("alpha", 0 <= self.alpha < 1, "at least 0 and below 1"),
            ("dropout", 0 <= self.dropout < 1, "at least 0 and below 1"),
            ("threshold", 0 < self.threshold < math.inf, "above 0"),
            ("leak", math.isfinite(self.leak), "a finite number"),
        ]:
            if not fits:
                raise InputError(f"{name} must be {wanted}, and is {getattr(self, name)}")
        kinds = {layer.kind for layer in parse_layers(self.layers)}
        if self.gated and (self.norm != "none" or self.reset != "subtract" or "block" in kinds):
            raise InputError("a DGN resets by subtraction, and takes neither normalisation nor residual blocks")
        if self.readout == "gated" and not self.gated:
            raise InputError("a gated readout needs the neuron dgn or sdgn")
        if "recurrent" in kinds and self.neuron in ("integer", "pit", "relu"):
            raise InputError(f"recurrent layers need the neuron lif, cuba, dgn or sdgn, not {self.neuron}")
        self.shapes()

    @property
    def gated(self) -> bool:
        """Whether the neuron is DGN or s-DGN."""
        return self.neuron in ("dgn", "sdgn")

    def shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of the input frame, and of each layer's output."""
        shapes, before, weights = [self.shape], "", 0
        for layer in parse_layers(self.layers):
            shape = shapes[-1]
            if layer.kind in ("dense", "recurrent"):
                weights += layer.width * (math.prod(shape) + layer.width * (layer.kind == "recurrent"))
                shapes.append((layer.width,))
            elif len(shape) != 3:
                raise InputError(
                    f"layers {self.layers!r}: convolutions and pooling need (channels, height, width), "
                    f"and get {shape}; use dense layers there"
                )
            elif layer.kind == "block" and before not in ("conv", "block"):
                raise InputError(f"layers {self.layers!r}: a residual block follows a convolution or another block")
            elif layer.kind == "pool" and min(shape[1:]) < 2:
                raise InputError(f"layers {self.layers!r}: there is more pooling than {self.shape} allows")
            elif layer.width:
                weights += 9 * layer.width * (shape[0] + layer.width * (layer.kind == "block"))
                shapes.append((layer.width, *(-(-side // layer.stride) for side in shape[1:])))
            else:
                shapes.append((shape[0], *(side // 2 if layer.kind == "pool" else 1 for side in shape[1:])))
            before = layer.kind
        if weights > MOST_WEIGHTS:
            raise InputError(f"layers {self.layers!r}: would have {weights:,} weights; the limit is {MOST_WEIGHTS:,}")
        return shapes
