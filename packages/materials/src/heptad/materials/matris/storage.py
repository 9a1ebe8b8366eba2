"""Saving and loading models."""

from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import torch

from heptad.shared.devices import choose_device
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder

from .architecture import ELEMENTS, Architecture
from .contacts import no_distances
from .importing import from_checkpoint
from .locations import KIND, locate
from .model import Model, is_trained
from .network.whole import empty_network

UNITS = {"length": "Å", "energy": "eV", "stress": "eV/Å³, negative under compression", "magmoms": "μ_B"}
DTYPES = {"float32": torch.float32, "float64": torch.float64}


def save_model(model: Model, folder: PathLike) -> None:
    """Write a model as a folder with `config.json` and `model.safetensors`."""
    arrays = {f"network.{name}": value.detach().cpu().numpy() for name, value in model.network.state_dict().items()}
    pairs = np.argwhere(np.isfinite(model.closest) & np.tri(ELEMENTS, dtype=bool))
    arrays |= {"references": model.references, "pairs": pairs.astype(np.uint8), "closest": model.closest[*pairs.T]}
    config = {
        "architecture": asdict(model.network.design),
        "elements": model.elements,
        "labels": model.labels,
        "units": UNITS,
        # Notes name the user's files, and a model is passed on to others.
        "training": {key: value for key, value in model.training.items() if key != "notes"},
    }
    save_folder(folder, KIND, config, arrays)


def load_model(path: PathLike) -> Model:
    """Open a model folder, a shipped model ("si", "universal"), or a checkpoint of the authors' `matris` package."""
    place = locate(path)
    if place.is_file():
        return from_checkpoint(place)
    with open_folder(place, KIND) as (config, arrays):
        weights = {k.removeprefix("network."): torch.tensor(v) for k, v in arrays.items() if k.startswith("network.")}
        try:
            network = empty_network(Architecture(**config["architecture"]))
            network.load_state_dict(weights)
        except (InputError, RuntimeError) as error:
            raise ValueError(f"its settings do not fit its weights: {' '.join(str(error).split())[:200]}") from None
        closest, (first, second) = no_distances(), arrays["pairs"].T
        closest[first, second] = closest[second, first] = arrays["closest"]
        elements, labels = tuple(config["elements"]), tuple(config["labels"])
        return Model(network, elements, labels, arrays["references"].reshape(ELEMENTS), closest, config["training"])


def ready(model: Model | PathLike, device: str, dtype: str) -> Model:
    """Return a frozen copy of a model, on a device and in a precision, to compute with."""
    if dtype not in DTYPES:
        raise InputError(f"the precision must be float32 or float64, not {dtype!r}")
    where = choose_device(str(device))
    if where.type == "mps" and dtype == "float64":
        raise InputError("device mps has no float64; pass --device cpu")
    with torch.inference_mode(False):
        own = replace(model, network=deepcopy(model.network)) if isinstance(model, Model) else load_model(model)
        own.network.to(where, DTYPES[dtype]).requires_grad_(False)
    if not is_trained(own):
        raise InputError("the model has seen no energy, force or stress; fine-tune it with `train FRAMES --from MODEL`")
    return own
