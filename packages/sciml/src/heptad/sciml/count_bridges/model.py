"""A denoiser with what is needed to use it, and its folder."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .design import Design
from .network import Denoiser
from .profiles import Profiles

KIND = "Count Bridges model"


@dataclass
class Model:
    """A trained Count Bridge. `cell_types` is empty without labels, and `training` holds the run's figures."""

    _denoiser: Denoiser = field(repr=False)
    _genes: dict[str, list[str]] = field(repr=False)  # names, ids and symbols of all the genes that it was given
    _modelled: NDArray[np.int64] = field(repr=False)  # those that the denoiser has
    _profiles: Profiles = field(repr=False)
    _examples: NDArray[np.float32] = field(repr=False)  # some training cells, for pictures; their label comes first
    _size: tuple[str, float] | None = field(repr=False)  # the key of the cells' sizes, and their mean
    cell_types: tuple[str, ...]
    training: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def genes(self) -> tuple[str, ...]:
        """The names of the genes that the denoiser has."""
        return tuple(self._genes["name"][place] for place in self._modelled)

    def save(self, folder: PathLike) -> None:
        """Write the model's folder."""
        config = {"design": asdict(self._denoiser.design), "windows": self._denoiser.windows, "size": self._size}
        config |= {"cell_types": self.cell_types, "training": self.training, "genes": self._genes}
        arrays = {f"denoiser.{name}": weights.cpu().numpy() for name, weights in self._denoiser.state_dict().items()}
        arrays |= {"modelled": self._modelled, "examples": self._examples, **vars(self._profiles)}
        save_folder(folder, KIND, config, arrays)


def load_model(folder: PathLike, device: str = "auto") -> Model:
    """Open a model's folder."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        design, types = Design(**config["design"]), tuple(map(str, config["cell_types"]))
        state = {k.removeprefix("denoiser."): torch.tensor(a) for k, a in arrays.items() if k.startswith("denoiser.")}
        genes = {kind: list(map(str, names)) for kind, names in config["genes"].items()}
        profiles = Profiles(arrays["means"], arrays["variances"], arrays["depth_spreads"])
        if (
            design.layers * design.width**2 > sum(map(torch.numel, state.values()))
            or not 0 <= config["windows"] <= len(arrays["modelled"])
            or {(len(types) + 1, len(names)) for names in genes.values()} != {profiles.means.shape}
        ):
            raise ValueError("its arrays do not fit its design")
        try:
            with torch.random.fork_rng([]):
                denoiser = Denoiser(design, state["means"], state["spreads"], config["windows"])
            denoiser.load_state_dict(state)
        except RuntimeError:
            raise ValueError("its arrays do not fit its design") from None
        size = config["size"] and (str(config["size"][0]), float(config["size"][1]))
        model = Model(
            denoiser, genes, arrays["modelled"], profiles, arrays["examples"], size, types, config["training"]
        )
    denoiser.to(choose_device(device)).requires_grad_(False)
    return model


def as_model(model: Model | PathLike, device: str) -> Model:
    """Open a folder. A model stays where it is, unless `device` names another place, to which it is then copied."""
    if not isinstance(model, Model):
        return load_model(model, device)
    if device == "auto" or (where := choose_device(device)) == model._denoiser.means.device:
        return model
    return replace(model, _denoiser=deepcopy(model._denoiser).to(where))
