"""braindecode's LaBraM as a backbone. Its electrodes are found by name."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from ..backbone import Backbone, ChannelTable, Features, Recipe, Shape

PATCH = 200


class Labram(Backbone):
    """Full attention over patches of one second. Its convolutions give 25 numbers per filter, which sets the width."""

    name = "labram"
    sfreq = 200.0
    presets: ClassVar = {
        "small": {"width": 100, "depth": 2, "heads": 4},
        "paper": {"width": 200, "depth": 12, "heads": 10},
    }
    recipes: ClassVar = {
        "small": Recipe(weight_decay=0.05),
        "paper": Recipe(epochs=50, learning_rate=5e-4, weight_decay=0.05, layer_decay=0.65, label_smoothing=0.1),
    }

    def __init__(self, width: int, depth: int, heads: int, seconds: int = 16, channels: Sequence[str] = ()) -> None:
        super().__init__(width=width, depth=depth, heads=heads, seconds=seconds, channels=list(channels))
        if width % 100:
            raise InputError(f"labram's width must be a multiple of 100, not {width}")
        self.width = width
        sizes = {"conv_out_channels": width // 25, "num_layers": depth, "num_heads": heads}
        with warnings.catch_warnings(action="ignore"):
            from braindecode.models import Labram as Model

            self.model: Any = Model(n_times=PATCH * seconds, n_chans=1, n_outputs=1, use_mean_pooling=False, **sizes)
        self.class_position = nn.Parameter(self.model.position_embedding.detach()[0, 0].clone())
        self.model.position_embedding, self.model.final_layer = None, nn.Identity()
        self.table = ChannelTable(self.settings["channels"], width)
        self.mask_token = nn.Parameter(nn.init.trunc_normal_(torch.empty(width), std=0.02))

    def adopt(self, shape: Shape) -> None:
        seconds, known = shape.samples // PATCH, len(self.settings["channels"])
        if not seconds:
            raise InputError(f"labram takes trials of 1 s or more, and these are {shape.samples / 200:g} s long")
        self.table.adopt(shape.channels)
        if not known:
            nn.init.trunc_normal_(self.table.weight, std=0.02)
        if (more := seconds - self.settings["seconds"]) > 0:
            times = self.model.temporal_embedding.detach()
            self.model.temporal_embedding = nn.Parameter(torch.cat([times, times.new_zeros(1, more, self.width)], 1))
            self.settings["seconds"] = seconds

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        return self.table.unplaced(channels)

    def forward(self, inputs: Tensor, channels: Sequence[str], hidden: Tensor | None = None) -> Features:
        """`hidden` (batch, channels, seconds) says which patches the mask token replaces."""
        model, patches = self.model, inputs.unfold(-1, PATCH, PATCH)
        if hidden is not None:
            # The convolutions' GroupNorm spans all patches, and would pass on something of the hidden ones.
            patches = patches * ~hidden[..., None]
        grid = model.patch_embed.temporal_conv(patches).unflatten(1, patches.shape[1:3])
        if hidden is not None:
            grid = torch.where(hidden[..., None], self.mask_token, grid)
        grid = grid + self.table(channels)[:, None] + model.temporal_embedding[0, : grid.shape[2]]
        first = (model.cls_token + self.class_position).expand(len(grid), -1, -1)
        tokens = model.pos_drop(torch.cat([first, grid.flatten(1, 2)], 1))
        for block in model.blocks:
            tokens = block(tokens)
        tokens = model.norm(tokens)
        return Features(tokens[:, 1:].reshape(grid.shape), tokens[:, 0], tokens[:, 1:].mean(1))

    def blocks(self) -> Iterable[nn.Module]:
        return [*self.model.blocks[:-1], nn.ModuleList([self.model.blocks[-1], self.model.norm])]
