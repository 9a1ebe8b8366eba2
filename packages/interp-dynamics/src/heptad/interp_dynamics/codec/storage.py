"""An explanation of a set of images, and its folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .autoencoder import Autoencoder
from .measuring import Array, Contributions
from .modes import Modes, rows_by_class

KIND = "CODEC explanation"
SIGNS = ("net", "positive", "both")
# A class needs this many images to be given a mode.
LEAST_PER_CLASS = 3

_PARTS = ("positive", "negative", "activations")


def signed(result: Contributions, layer: str, sign: str) -> Array:
    """Return what modes are fitted on: P + N, P, or P and −N side by side."""
    positive, negative = result.positive[layer], result.negative[layer]
    return np.hstack([positive, -negative]) if sign == "both" else positive + negative if sign == "net" else positive


@dataclass(frozen=True)
class Explanation:
    """The contributions for some images, and the modes of one layer if there were enough images.

    `labels` holds each image's class, which is the model's own prediction unless `labelled`. `outputs` gives each
    class's output. `settings` decide the contributions, and `mode_settings` the modes. `digests` identify the inputs.
    """

    model: str
    settings: dict[str, Any]
    files: list[str]
    digests: list[str]
    labels: list[str]
    labelled: bool
    outputs: dict[str, int]
    contributions: Contributions
    mode_settings: dict[str, Any]
    modes: Modes | None

    @property
    def mode_layer(self) -> str:
        """The layer of the modes."""
        return str(self.mode_settings["layer"])

    @property
    def values(self) -> Array:
        """What the modes were fitted on, as (images, columns)."""
        return signed(self.contributions, self.mode_layer, self.mode_settings["sign"])

    def class_modes(self) -> dict[str, tuple[int, float]]:
        """Return, for each class of at least three images, its best mode and their correlation."""
        if self.modes is None:
            return {}
        sizes = {label: len(rows) for label, rows in rows_by_class(self.labels).items()}
        return {
            label: (int(r.argmax()), float(r.max()))
            for label, r in self.modes.correlations(self.values, self.labels).items()
            if LEAST_PER_CLASS <= sizes[label] < len(self.labels)
        }

    def weights(self, mode: int) -> Array:
        """Return a mode's net weight on each channel."""
        if self.modes is None or not 0 <= mode < self.modes.living:
            raise InputError(f"the explanation has no mode {mode}")
        row: Array = self.modes.dictionary[mode]
        return row[: len(row) // 2] - row[len(row) // 2 :] if self.mode_settings["sign"] == "both" else row


def save_explanation(explanation: Explanation, folder: PathLike) -> None:
    """Write config.json and model.safetensors."""
    result, modes = explanation.contributions, explanation.modes
    arrays = {f"{part}/{layer}": getattr(result, part)[layer] for part in _PARTS for layer in result.layers}
    arrays |= {"change": result.change, "predicted": result.predicted}
    config = {key: value for key, value in vars(explanation).items() if key not in ("contributions", "modes")}
    config["modes"] = None
    if modes is not None:
        network = modes._network
        arrays |= {f"autoencoder/{name}": value.numpy() for name, value in network.state_dict().items()}
        arrays |= {"dictionary": modes.dictionary, "loadings": modes.loadings(explanation.values)}
        config["modes"] = {"fitted": modes.fitted, "r2": modes.r2, "threshold": network.threshold}
    save_folder(folder, KIND, config, arrays)


def load_explanation(folder: PathLike) -> Explanation:
    """Read the folder that `explain` wrote."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        layers, chosen = config["settings"]["layers"], config["mode_settings"]
        p, n, a = ({layer: arrays[f"{part}/{layer}"] for layer in layers} for part in _PARTS)
        result = Contributions(p, n, a, arrays["change"], arrays["predicted"])
        if {len(config[key]) for key in ("files", "digests", "labels")} != {len(result)}:
            raise ValueError("the lists of images differ in length")
        if chosen["layer"] not in layers or set(config["labels"]) != set(config["outputs"]):
            raise ValueError("the layer of the modes, or a class, is not among those listed")
        modes = None
        if (saved := config["modes"]) is not None:
            count, width = arrays["autoencoder/atoms"].shape
            with torch.random.fork_rng([]):
                network = Autoencoder(width, count, float(saved["threshold"]), bool(chosen["nonnegative"]))
            for name, value in network.state_dict().items():
                value.numpy()[...] = arrays[f"autoencoder/{name}"]
            modes = Modes(network.eval(), int(saved["fitted"]), float(saved["r2"]))
        fields = ("model", "settings", "files", "digests", "labels", "labelled", "outputs", "mode_settings")
        return Explanation(**{key: config[key] for key in fields}, contributions=result, modes=modes)
