"""Both networks with what is needed to use them, and their folder."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .design import Design
from .forecasting import Stages
from .grids import Grid
from .network.autoencoder import Autoencoder
from .network.unet import Network

KIND = "FlowCast model"


@dataclass
class Model:
    """A trained FlowCast. `training` holds the run's figures."""

    _stages: Stages = field(repr=False)
    _grid: Grid = field(repr=False)
    training: dict[str, Any] = field(default_factory=dict, repr=False)
    # The first and last second, rows and columns of each series that was trained on.
    _seen: list[list[float]] = field(default_factory=list, repr=False)

    @property
    def step_minutes(self) -> float:
        """The time between the frames that it was trained on."""
        return self._grid.step_s / 60

    @property
    def pixel_km(self) -> float | None:
        """The side of their pixels, if it was known."""
        return self._grid.pixel_km

    def save(self, folder: PathLike) -> None:
        """Write the model's folder."""
        config = {"design": asdict(self._stages.design), "grid": asdict(self._grid), "units": "mm h-1"}
        arrays = {name: weights.cpu().numpy() for name, weights in self._stages.state_dict().items()}
        save_folder(folder, KIND, config | {"training": self.training, "seen": self._seen}, arrays)


def load_model(folder: PathLike, device: str = "auto") -> Model:
    """Open a model's folder."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        design = Design(**config["design"])
        attended = sum(width**2 for width in design.widths[design.attention_from :]) * design.depth
        coding = sum(width**2 for width in design.coder_widths) * design.coder_blocks
        # Nothing large is allocated for a design that the file's weights do not bear out.
        if max(design.widths) ** 2 + attended + coding > sum(array.size for array in arrays.values()):
            raise ValueError("its weights do not fit its design")
        with torch.random.fork_rng([]):
            stages = Stages(Autoencoder(design), Network(design))
        try:
            stages.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except RuntimeError:
            raise ValueError("its weights do not fit its design") from None
        seen = [[float(number) for number in (first, last, h, w)] for first, last, h, w in config["seen"]]
        model = Model(stages, Grid(**config["grid"]), dict(config["training"]), seen)
    stages.to(choose_device(device)).requires_grad_(False).eval()
    return model


def as_model(model: Model | PathLike, device: str) -> Model:
    """Open a folder. A model stays where it is, unless `device` names another place, to which it is then copied."""
    if not isinstance(model, Model):
        return load_model(model, device)
    if device == "auto" or (where := choose_device(device)) == model._stages.coder.moments.device:
        return model
    return replace(model, _stages=deepcopy(model._stages).to(where))
