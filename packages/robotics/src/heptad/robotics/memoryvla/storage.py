"""Model folders. They hold the pretrained encoders too, so opening one needs no network."""

from dataclasses import asdict, fields
from typing import Any

import torch

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder

from .acting import Sampling
from .design import Design, Robot
from .locations import KIND, policy_folder
from .model import Model
from .pretrained import Part
from .scaling import Scaling


def save_model(model: Model, sampling: Sampling, training: dict[str, Any], folder: PathLike) -> None:
    config = {"design": asdict(model.design), "robot": asdict(model.robot), "sampling": asdict(sampling)}
    parts = {key: asdict(part) for key, part in model.parts.items()}
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in model.state_dict().items()}
    arrays |= {f"scaling.{name}": array for name, array in asdict(model.scaling).items()}
    save_folder(folder, KIND, {**config, "training": training, "pretrained": parts}, arrays)


def load_model(name: PathLike) -> tuple[Model, Sampling, dict[str, Any]]:
    with open_folder(policy_folder(name), KIND) as (config, arrays), torch.random.fork_rng([]):
        robot: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in config["robot"].items()}
        parts = {key: Part(**described) for key, described in config["pretrained"].items()}
        model = Model(Design(**config["design"]), Robot(**robot), parts)
        model.scaling = Scaling(*(arrays.pop(f"scaling.{entry.name}") for entry in fields(Scaling)))
        try:
            model.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
        except RuntimeError as error:
            raise InputError(f"{name}: the weights do not fit the settings ({str(error)[:300]})") from None
        return model.eval(), Sampling(**config["sampling"]), config["training"]
