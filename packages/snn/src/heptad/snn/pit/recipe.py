"""The networks and training settings that suit integer neurons, by the kind of input."""

from typing import Any

from heptad.shared import InputError

from ..data import Encoding

Overrides = dict[str, Any]
# Scales per channel, where the encoding leaves the length open, and at most. Each costs a set of folded weights.
USUAL_STEPS, MOST_STEPS = 32, 128
RESNET_18 = "c64,b64,b64,b128s2,b128,b256s2,b256,b512s2,b512,g"
VGG = "c64,c128,p,c256,c256,p,c512,c512,p,c512,c512,p"


def recipe(encoding: Encoding, preset: str = "small") -> tuple[Overrides, Overrides]:
    """Return keywords for `Architecture` and for `Settings`. They suit the neurons pit, integer, relu and lif alike.

    "small" trains on one core in minutes. "paper" has the published networks and optimiser. The paper has no network
    for flat input, which gets wider dense layers and the settings of event frames.
    """
    if preset not in ("small", "paper"):
        raise InputError(f"the preset is small or paper, not {preset!r}")
    still, spatial = encoding.still, len(encoding.shape) == 3
    steps = 1 if still else min(encoding.steps or USUAL_STEPS, MOST_STEPS)
    architecture: Overrides = {"norm": "batch", "beta": 0.5, "levels": 4, "correction": 0.01, "steps": steps}
    # A mirror image keeps the class of most photographs, and not that of a digit, a letter or a gesture.
    settings: Overrides = {"flip": still and spatial and encoding.shape[0] == 3}
    if preset == "paper":
        settings |= {"optimizer": "sgd", "batch_size": 128, "weight_decay": 5e-5, "shift": 4 * spatial}
        settings |= {"learning_rate": 0.1} if still else {"learning_rate": 0.05, "step_loss": True}
        layers = "512,512" if not spatial else RESNET_18 if still else VGG
        architecture |= {} if still else {"beta": 0.25}
    else:
        settings |= {"weight_decay": 0.3, "label_smoothing": 0.1}
        settings |= {"batch_size": 48, "learning_rate": 0.005} if still else {"batch_size": 16, "learning_rate": 0.01}
        settings |= {"shift": (1 if still else 2) * (spatial and min(encoding.shape[1:]) >= 16)}
        layers = "128,128" if not spatial else "c24s2,c32,p,c64,p" if still else "p,c16s2,c32s2"
        # A large frame is halved until it is about as large as those that these layers were chosen on.
        halvings = (max(encoding.shape[1:]) // 48).bit_length() if spatial else 0
        layers = ("c16s2," if still else "p,") * halvings + layers
    return architecture | {"layers": _fitted(layers, min(encoding.shape[1:], default=1))}, settings


def _fitted(layers: str, side: int) -> str:
    """Leave out the pooling for which a small frame has no room."""
    kept = []
    for term in layers.split(","):
        if term != "p" or side >= 2:
            kept.append(term)
            side = side // 2 if term == "p" else -(-side // 2) if term.endswith("s2") else side
    return ",".join(kept)
