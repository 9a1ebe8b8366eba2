"""braindecode's compact networks, which keep their own classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn

from heptad.shared import InputError

from ..backbone import Backbone, Features, Recipe, Shape
from ..catalogue import NETWORKS


class WholeNetwork(Backbone):
    """Its `summary` is the logits, and it has no tokens. It is bound to the shape that it first adopts."""

    name = "braindecode"
    flexible = False
    recipes: ClassVar = {"paper": Recipe(learning_rate=1e-3, least_updates=400, head="own")}

    def __init__(self, model: str, options: dict[str, Any], shape: dict[str, Any] | None = None) -> None:
        super().__init__(model=model, options=options, shape=None)
        if shape is not None:
            self.adopt(Shape(tuple(shape["channels"]), shape["samples"], shape["sfreq"], shape["outputs"]))

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, learning_rate=3e-3) if self.settings["model"] == "eegnet" else super().recipe

    def adopt(self, shape: Shape) -> None:
        model, wanted = self.settings["model"], vars(shape) | {"channels": list(shape.channels)}
        if self.settings["shape"] is not None:
            if wanted != self.settings["shape"]:
                raise InputError(f"a trained {model} takes the same channels, rate, length and number of classes alone")
            return
        with warnings.catch_warnings(action="ignore"):
            import braindecode.models

        sizes = {"n_chans": len(shape.channels), "n_times": shape.samples, "n_outputs": shape.outputs}
        try:
            with warnings.catch_warnings(action="ignore"):
                kind = getattr(braindecode.models, NETWORKS[model])
                self.network: nn.Module = kind(**sizes, sfreq=shape.sfreq, **self.settings["options"])
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{model} cannot be built for trials of {shape.samples} samples: {error}") from None
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.momentum:
                layer.register_forward_pre_hook(partial(_average_at_first, layer.momentum))
        self.settings["shape"], self.width = wanted, shape.outputs

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Features:
        logits = self.network(inputs)
        return Features(logits[:, None, None], logits, logits)


def _average_at_first(momentum: float, layer: Any, inputs: Any) -> None:
    """At EEGNet's momentum of 0.01 the initial statistics would rule evaluation for hundreds of updates."""
    layer.momentum = max(momentum, 1 / (int(layer.num_batches_tracked) + 1) ** 0.5)
