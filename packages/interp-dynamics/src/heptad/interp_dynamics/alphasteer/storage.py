"""A steering as a folder with `config.json` and `model.safetensors`."""

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .locations import KIND
from .rivals import RIVALS, Rival
from .steering import Steering


def save_steering(steering: Steering, folder: PathLike) -> None:
    """Save a steering. The folder holds no prompt and no answer."""
    names = ("model", "layers", "strength", "dead_zone", "pooled", "system", "report")
    config = {name: getattr(steering, name) for name in names}
    arrays = {"weights": steering.weights, "directions": steering.directions, "fitted": steering._fitted}
    for name, rival in steering._rivals.items():
        arrays |= {f"{name}.centres": rival.centres, f"{name}.weights": rival.weights}
    rivals = {name: {"layers": rival.layers, "threshold": rival.threshold} for name, rival in steering._rivals.items()}
    save_folder(folder, KIND, config | {"rivals": rivals, "identity": steering._identity}, arrays)


def load_steering(folder: PathLike) -> Steering:
    """Open a folder that `save_steering` or `heptad steer fit` wrote."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        layers, identity, system = tuple(config["layers"]), config["identity"], config["system"]
        rivals = {
            name: Rival(
                tuple(config["rivals"][name]["layers"]),
                arrays[f"{name}.centres"],
                arrays[f"{name}.weights"],
                name == "cosine",
                float(config["rivals"][name]["threshold"]),
            )
            for name in RIVALS
        }
        shape = (len(layers), identity["width"])
        pooled, directions = config["pooled"], arrays["directions"]
        if not isinstance(pooled, bool) or directions.shape != (1 if pooled else len(layers), shape[1]):
            raise ValueError("its directions do not suit its layers")
        parts = [(layers, arrays["weights"], np.broadcast_to(directions, shape))]
        for numbers, *vectors in parts + [(r.layers, r.centres, r.weights) for r in rivals.values()]:
            if not numbers or any(type(layer) is not int or not 0 <= layer < identity["depth"] for layer in numbers):
                raise ValueError(f"the model has no layers {numbers}")
            if len(numbers) != len(layers) or any(v.shape != shape or not np.isfinite(v).all() for v in vectors):
                raise ValueError(f"its vectors are not {shape[0]} × {shape[1]} numbers")
        if list(layers) != sorted(set(layers)) or not isinstance(system, str | None):
            raise ValueError("its layers must ascend, and its system prompt be text")
        identity = {name: identity[name] for name in ("type", "depth", "width", "template")} | {
            "weights": [[float(value) for value in identity["weights"][part]] for part in (0, 1)]
        }
        numbers = float(config["strength"]), float(config["dead_zone"])
        try:
            return Steering(
                str(config["model"]),
                layers,
                arrays["weights"],
                directions,
                *numbers,
                pooled,
                system,
                dict(config["report"]),
                identity,
                rivals,
                arrays["fitted"],
            )
        except InputError as error:
            raise InputError(f"{folder}: {error}") from None
