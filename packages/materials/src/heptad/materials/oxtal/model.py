"""A network with what is needed to use it, and its folder."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .design import Design
from .locations import KIND, SHIPPED
from .network.denoiser import Network
from .network.sampler import Sampling


@dataclass
class Model:
    """`elements` counts the training crystals that have each element. `training` holds the run's figures."""

    _network: Network = field(repr=False)
    _sampling: Sampling = field(repr=False)
    elements: dict[str, int]
    training: dict[str, Any] = field(default_factory=dict, repr=False)
    _seen: frozenset[str] = field(default=frozenset(), repr=False)  # fingerprints of the main molecules trained on

    def save(self, folder: PathLike) -> None:
        """Write the model's folder."""
        config = {
            "design": asdict(self._network.design),
            "sampling": asdict(self._sampling),
            "elements": self.elements,
            "training": self.training,
            "seen": " ".join(sorted(self._seen)),
        }
        save_folder(folder, KIND, config, {k: v.cpu().numpy() for k, v in self._network.state_dict().items()})


def load_model(name: PathLike, device: str = "auto") -> Model:
    """Open a model's folder, or the shipped model "cod"."""
    with open_folder(locate(name, SHIPPED), KIND) as (config, arrays):
        design, weights = Design(**config["design"]), sum(array.size for array in arrays.values())
        if design.blocks * design.width**2 + design.trunk_blocks * design.single**2 > weights:
            raise ValueError("its weights are fewer than its design needs")
        with torch.random.fork_rng([]):
            network = Network(design)
        try:
            network.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
        except RuntimeError:
            raise ValueError("its weights do not fit its design") from None
        sampling, seen = Sampling(**config["sampling"]), frozenset(config["seen"].split())
        model = Model(network, sampling, dict(config["elements"]), dict(config["training"]), seen)
    model._network.to(choose_device(device)).eval()
    return model


def as_model(model: Model | PathLike, device: str) -> Model:
    return model if isinstance(model, Model) else load_model(model, device)
