"""A network with what is needed to use it, and its folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from heptad.shared import InputError
from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from ..preparation import Preparation
from .design import Design
from .network.decoder import Network
from .network.lora import merged

KIND = "MVPFormer"


@dataclass
class Model:
    """`classes` is empty after pre-training. `seizure` is the class that means a seizure, if there is one.

    `channels` are those that the head is tied to, if it is. `training` holds the figures of the run that made it.
    """

    network: Network = field(repr=False)
    _design: Design = field(repr=False)
    classes: tuple[str, ...] = ()
    seizure: str | None = None
    channels: tuple[str, ...] = ()
    preparation: Preparation = field(default_factory=Preparation, repr=False)
    _level: tuple[float, float] = field(default=(0.0, 0.0), repr=False)  # usual log amplitudes, where they are absolute
    training: dict[str, Any] = field(default_factory=dict, repr=False)

    def save(self, folder: PathLike) -> None:
        """Write the model's folder. LoRA's adapters are merged into the weights."""
        config = {
            "design": asdict(self._design),
            "classes": self.classes,
            "seizure": self.seizure,
            "channels": self.channels,
            "preparation": asdict(self.preparation),
            "level": self._level,
            "training": self.training,
        }
        save_folder(folder, KIND, config, {k: v.cpu().numpy() for k, v in merged(self.network).state_dict().items()})


def load_model(folder: PathLike, device: str = "auto") -> Model:
    """Open a model's folder."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        design = Design(**config["design"])
        classes, channels = (tuple(map(str, config[key])) for key in ("classes", "channels"))
        if design.layers * design.width * (design.width + design.inner) > sum(a.size for a in arrays.values()):
            raise ValueError("its weights are fewer than its design needs")
        with torch.random.fork_rng([]):
            network = Network(design, len(classes), len(channels))
        try:
            network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except RuntimeError:
            raise ValueError("its weights do not fit its design") from None
        if config["seizure"] not in (None, *classes):
            raise ValueError("its seizure is none of its classes")
        deviation, length = map(float, config["level"])
        preparation = Preparation.from_json(config["preparation"])
        model = Model(
            network, design, classes, config["seizure"], channels, preparation, (deviation, length), config["training"]
        )
    model.network.to(choose_device(device)).eval()
    return model


def as_model(model: Model | PathLike, device: str, *, needs: str = "") -> Model:
    """Open a model unless it is open. `needs` is "classes" or "seizure", if it must have those."""
    found, name = (model, "the model") if isinstance(model, Model) else (load_model(model, device), Path(model))
    if needs and not found.classes:
        raise InputError(f"{name}: is only pre-trained. Give it labels with `heptad mvp train DATA --from`")
    if needs == "seizure" and found.seizure is None:
        raise InputError(f"{name}: has no class for seizures. Use `heptad mvp classify`, or train with --seizure CLASS")
    if needs == "seizure" and found.channels:
        raise InputError(
            f"{name}: its head is tied to one montage, so it scores no channel alone; train with --pooling mean"
        )
    return found
