"""braindecode's BIOT as a backbone. Its channel tokens are found by name."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from heptad.shared import InputError

from ..backbone import Backbone, ChannelTable, Features, Recipe, Shape

_MOST_FRAMES = 1000


class Biot(Backbone):
    """Linear attention over spectra of one second, two a second. It has no class token, so the mean stands for it."""

    name = "biot"
    sfreq = 200.0
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "heads": 8},
        "paper": {"width": 256, "depth": 4, "heads": 8},
    }
    recipes: ClassVar = {"small": Recipe(scaling="percentile"), "paper": Recipe(scaling="percentile", epochs=50)}

    def __init__(self, width: int, depth: int, heads: int, dropout: float = 0.1, channels: Sequence[str] = ()) -> None:
        super().__init__(width=width, depth=depth, heads=heads, dropout=dropout, channels=list(channels))
        self.width = width
        with warnings.catch_warnings(action="ignore"):
            from braindecode.models import BIOT

            model = BIOT(width, heads, depth, n_outputs=1, n_chans=1, n_times=200, drop_prob=dropout)
        self.encoder: Any = model.encoder
        self.encoder.channel_tokens = ChannelTable(self.settings["channels"], width)

    def adopt(self, shape: Shape) -> None:
        if not 200 <= shape.samples <= 100 * (_MOST_FRAMES + 1):
            raise InputError(f"{self.name} takes trials of 1 to 500 s, and these are {shape.samples / 200:g} s long")
        table, known = self.encoder.channel_tokens, len(self.settings["channels"])
        table.adopt(shape.channels)
        # BIOT draws its channel tokens from N(0, 1). Those that join a trained table start at zero.
        if not known:
            nn.init.normal_(table.weight)

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        return list(self.encoder.channel_tokens.unplaced(channels))

    def embed(self, inputs: Tensor) -> Tensor:
        """Return (batch, channels, frames, width), before positions are added."""
        with warnings.catch_warnings(action="ignore"):  # BIOT's window is rectangular on purpose
            spectra = self.encoder.stft(inputs.flatten(0, 1)[:, None])
        embedded: Tensor = self.encoder.patch_embedding(spectra).unflatten(0, inputs.shape[:2])
        return embedded

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Features:
        grid = self.embed(inputs) + self.encoder.channel_tokens(channels)[:, None]
        placed = self.encoder.positional_encoding(grid.flatten(0, 1)).reshape(len(grid), -1, self.width)
        tokens = self.encoder.transformer(placed)
        return Features(tokens.reshape(grid.shape), tokens.mean(1), tokens.mean(1))

    def blocks(self) -> Iterable[nn.Module]:
        return list(self.encoder.transformer.layers.layers)
