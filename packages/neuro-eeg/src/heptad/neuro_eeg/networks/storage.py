"""Backbones by name, and on disk."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder

from ..backbone import Backbone
from ..catalogue import BACKBONES, NETWORKS
from ..locations import BACKBONE, DECODER, TOKENIZER, kind_of, locate
from .whole import WholeNetwork


def backbone_class(name: str) -> type[Backbone]:
    """Return the class that has this name."""
    if name == WholeNetwork.name:
        return WholeNetwork
    module, kind = BACKBONES[name]
    found: type[Backbone] = getattr(import_module(f"heptad.neuro_eeg.{module}"), kind)
    return found


def new_backbone(name: str, preset: str, changes: Mapping[str, Any]) -> Backbone:
    """Return an untrained backbone. `changes` replace the preset's sizes."""
    if name in NETWORKS:
        if preset not in ("small", "paper"):
            raise InputError(f"{name} has braindecode's size alone, and no preset {preset!r}")
        return WholeNetwork(name, dict(changes))
    if name not in BACKBONES:
        raise InputError(f"there is no network {name!r}; choose from {', '.join([*BACKBONES, *NETWORKS])}")
    kind = backbone_class(name)
    if preset not in kind.presets:
        raise InputError(f"{name} has no preset {preset!r}; choose from {', '.join(kind.presets)}")
    try:
        backbone = kind.build(preset, **changes)
    except InputError:
        raise
    except (AssertionError, ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be built with {dict(changes)}: {error}") from None
    backbone.preset = preset
    return backbone


def weights_of(module: nn.Module, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Return a module's state as arrays."""
    return {prefix + name: value.detach().cpu().numpy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
    """Give a module the arrays whose names start with `prefix`. A misfit is a `ValueError`."""
    state = {name.removeprefix(prefix): torch.tensor(a) for name, a in arrays.items() if name.startswith(prefix)}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(" ".join(str(error).split())[:300]) from None


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    """Return all but the weights, as JSON."""
    return {key: deepcopy(getattr(backbone, key)) for key in ("name", "preset", "settings", "seen", "record")}


def start_identity(backbone: Backbone) -> dict[str, Any]:
    """Return what a checkpoint must share with a run that resumes it: the sizes, and the weights that it began with."""
    digest = hashlib.sha256()
    for array in weights_of(backbone).values():
        digest.update(array.tobytes())
    sizes = {name: value for name, value in backbone.settings.items() if isinstance(value, int | float | str)}
    return {"backbone": backbone.name, **sizes, "starting weights": digest.hexdigest()[:16]}


def restore_backbone(config: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Backbone:
    """Rebuild a backbone from its description, and the arrays under "backbone."."""
    with torch.random.fork_rng([]):
        backbone = backbone_class(config["name"])(**config["settings"])
    backbone.preset, backbone.seen, backbone.record = config["preset"], config["seen"], config["record"]
    load_weights(backbone, arrays, "backbone.")
    return backbone.eval()


def save_backbone(backbone: Backbone, folder: PathLike, **more: Any) -> None:
    """Write a pre-trained backbone's folder. `more` goes into its config."""
    save_folder(folder, BACKBONE, {"backbone": describe_backbone(backbone), **more}, weights_of(backbone, "backbone."))


def load_backbone(source: PathLike) -> Backbone:
    """Open a shipped model, a folder from `pretrain` or `train`, or a folder or hub name in braindecode's layout."""
    folder = locate(source)
    kind = kind_of(folder) if folder.exists() else None
    if kind is None:
        from ..st_eegformer.importing import import_encoder

        return import_encoder(source)
    if kind == TOKENIZER:
        raise InputError(
            f"{source}: is a tokenizer, and not a network. heptad eeg tokenize gives its tokens and their vectors, "
            f"and train --model tfm --tokenizer {source} learns from them"
        )
    with open_folder(folder, DECODER if kind == DECODER else BACKBONE) as (config, arrays):
        config = config.get("state", config)
        if "backbone" not in config:
            raise InputError(
                f"{Path(source)}: is a classical decoder, which has no network to start from or embed with"
            )
        return restore_backbone(config["backbone"], arrays)
