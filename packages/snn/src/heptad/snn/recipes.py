"""From a kind of data, a rule and a neuron to a whole architecture and its training settings."""

import math
from dataclasses import replace
from typing import Any

from heptad.shared import InputError
from heptad.shared.settings import sort_settings

from .architecture import NEURONS, Architecture, parse_layers
from .data import Encoding
from .dgn.recipe import recipe as dgn_recipe
from .opzo.recipe import recipe as online_recipe
from .pit.recipe import recipe as pit_recipe
from .settings import RULES, Settings

PRESETS = ("small", "paper")
_USED_BY = {
    "beta": ("lif", "cuba", "integer", "pit"),
    "alpha": ("cuba", "dgn", "sdgn"),
    "threshold": ("lif", "cuba", "dgn", "sdgn"),
    "reset": ("lif", "cuba", "dgn", "sdgn"),
    "gate": ("dgn", "sdgn"),
    "leak": ("dgn", "sdgn"),
    "levels": ("integer", "pit"),
}
_ALIASES = {
    "bp": "ottt",
    "leaky": "lif",
    "cubalif": "cuba",
    "synaptic": "cuba",
    "ilif": "integer",
    "integerlif": "integer",
}


def canonical(kind: str, name: str) -> str:
    """Return the name of a "rule", "neuron" or "preset", whatever its letter case and hyphens."""
    choices = {"rule": RULES, "neuron": NEURONS, "preset": PRESETS}[kind]
    plain = name.lower().replace("-", "").replace("_", "")
    if (plain := _ALIASES.get(plain, plain)) not in choices:
        raise InputError(f"the {kind} is one of {', '.join(choices)}, not {name!r}")
    return plain


def recipe(
    encoding: Encoding, classes: int, *, rule: str = "bptt", neuron: str = "lif", preset: str = "small", **options: Any
) -> tuple[Architecture, Settings]:
    """Return the defaults for this data, changed by `options`: any fields of `Architecture` and `Settings`."""
    rule, neuron, preset = canonical("rule", rule), canonical("neuron", neuron), canonical("preset", preset)
    if rule != "bptt" and neuron not in ("lif", "cuba"):
        raise InputError(
            f"the rule {rule} keeps one trace per input, which holds for the fixed leak and binary spikes of the "
            f"neurons lif and cuba; train {neuron} with --rule bptt"
        )
    layers = options.get("layers")
    spatial = len(encoding.shape) == 3 and (
        layers is None or any(layer.kind == "conv" for layer in parse_layers(layers))
    )
    if rule != "bptt":
        network, training = online_recipe(encoding, preset, layers, rule)
    elif neuron in ("dgn", "sdgn"):
        network, training = dgn_recipe(encoding, preset)
    elif neuron in ("integer", "pit", "relu") or (spatial and (encoding.still or layers or preset == "paper")):
        network, training = pit_recipe(encoding, preset)
    else:
        network, training = _leaky(encoding)
    if rule == "bptt" and neuron in ("lif", "cuba"):
        # NIR knows no other reset, so this one exports faithfully.
        network["reset"] = "zero"
    network |= {"shape": encoding.shape, "classes": classes, "neuron": neuron, "still": encoding.still}
    chosen, settings = sort_settings("train", options, Architecture, Settings)
    for name in set(chosen) & set(_USED_BY):
        if neuron not in _USED_BY[name]:
            raise InputError(f"the neuron {neuron} has no {name}; that belongs to {', '.join(_USED_BY[name])}")
    return Architecture(**network | chosen), Settings(rule=rule, **training | settings)


def changed(architecture: Architecture, settings: Settings, **options: Any) -> tuple[Architecture, Settings]:
    """Return both with the fields that `options` names replaced."""
    named = {k: canonical(k, v) if k in ("rule", "neuron") else v for k, v in options.items()}
    network, training = sort_settings("train", named, Architecture, Settings)
    return replace(architecture, **network), replace(settings, **training)


def _leaky(encoding: Encoding) -> tuple[dict[str, Any], dict[str, Any]]:
    network: dict[str, Any] = {
        "layers": "128,128",
        "readout_gain": 5.0,
        "bias": encoding.kind not in ("audio", "events"),
    }
    if encoding.still:
        network["steps"] = 6
    shift = 2 if len(encoding.shape) == 3 and min(encoding.shape[1:]) >= 16 else 0
    rate = 0.005 if math.prod(encoding.shape) <= 128 else 0.002
    return network, {"learning_rate": rate, "shift": shift, "label_smoothing": 0.1, "weight_decay": 0.1}
