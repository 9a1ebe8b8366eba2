"""The downstream encoder: a transformer over the tokens of any number of channels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError

from ..backbone import Backbone, ChannelTable, Features, Recipe, Shape, sinusoids
from .attention import transformer
from .design import Design
from .spectra import SFREQ, count_frames
from .storage import SHIPPED_TOKENIZER, as_tokenizer
from .tokenizer import Tokenizer

_SIZES = ("width", "depth", "heads", "dropout", "standardise")


class ReadsTokens(Backbone):
    """A backbone that holds a frozen tokenizer, and embeds its tokens. The table's last row is the mask token."""

    continuous = False
    tokenizer: Tokenizer
    embedding: nn.Embedding

    @classmethod
    def build(cls, preset: str, **changes: Any) -> Backbone:
        """Return an untrained network on `tokenizer`: a `Tokenizer`, a folder, or by default the shipped one."""
        source = changes.pop("tokenizer", None)
        if unknown := [name for name in changes if name not in _SIZES]:
            raise InputError(f"{cls.name} has no size {unknown[0]!r}; it has {', '.join(_SIZES)}")
        if changes.get("standardise", True) not in (True, False):
            raise InputError(f"standardise must be true or false, not {changes['standardise']!r}")
        tokenizer = as_tokenizer(SHIPPED_TOKENIZER if source is None else source)
        backbone = cls(**{**cls.presets[preset], **changes, "tokenizer": asdict(tokenizer.design)})
        backbone.tokenizer.load_state_dict(tokenizer.state_dict())
        backbone.seen = tokenizer.seen
        codes = tokenizer.codebook
        if backbone.settings["standardise"]:
            codes = (codes - codes.mean(0)) / codes.var(0).mean().sqrt().clamp(min=1e-6)
        # A table of another width repeats the codebook's columns, or takes the first.
        backbone.embedding.weight.detach()[:-1] = codes[:, torch.arange(backbone.width) % codes.shape[1]]
        return backbone

    def hold(self, tokenizer: Mapping[str, Any], standardise: bool) -> None:
        """Make the tokenizer and the table, whose weights `build` or a saved model fills in."""
        self.settings |= {"tokenizer": dict(tokenizer), "standardise": standardise}
        self.tokenizer = Tokenizer(Design(**tokenizer)).requires_grad_(False)
        self.embedding = nn.Embedding(self.tokenizer.design.codes + 1, self.width)

    def prepare(self, signals: Tensor) -> Tensor:
        return self.tokenizer.tokens(signals)


class TokenEncoder(ReadsTokens):
    """A token's vector, its electrode's and a sinusoid of its frame, after a class token, through linear attention.

    The table starts as the codebook. `standardise` first centres that and gives its entries unit variance, since codes
    of unit length are faint beside the sinusoids.
    """

    name = "tfm"
    sfreq = SFREQ
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "heads": 4, "dropout": 0.0, "standardise": True},
        "paper": {"width": 64, "depth": 4, "heads": 8, "dropout": 0.2, "standardise": False},
    }
    recipes: ClassVar = {
        "small": Recipe(epochs=15, batch_size=32, learning_rate=3e-3, label_smoothing=0.1, scaling="none"),
        "paper": Recipe(epochs=50, batch_size=512, weight_decay=1e-5, label_smoothing=0.1, scaling="none", head="cls"),
    }

    def __init__(
        self,
        tokenizer: Mapping[str, Any],
        width: int,
        depth: int,
        heads: int,
        dropout: float,
        standardise: bool,
        channels: Sequence[str] = (),
    ) -> None:
        if min(width, depth, heads) < 1 or width % 2 or width % heads or not 0 <= dropout < 1:
            raise InputError(
                "tfm's sizes must be positive, its width even and a multiple of the heads, its dropout below 1"
            )
        super().__init__(width=width, depth=depth, heads=heads, dropout=dropout, channels=list(channels))
        self.width, self.dropout = width, dropout
        self.hold(tokenizer, standardise)
        self.table = ChannelTable(self.settings["channels"], width)
        self.class_token = nn.Parameter(torch.zeros(width))
        self.layers = transformer(width, depth, heads, dropout)

    def adopt(self, shape: Shape) -> None:
        count_frames(shape.samples)
        known = len(self.settings["channels"])
        self.table.adopt(shape.channels)
        # Electrodes that join a trained table start at zero.
        if not known:
            nn.init.normal_(self.table.weight)

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        return self.table.unplaced(channels)

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Features:
        places = self.table(channels)[:, None] + sinusoids(inputs.shape[2], self.width, self.class_token)
        grid = functional.dropout(self.embedding(inputs) + places, self.dropout / 2, self.training)
        encoded = self.layers(torch.cat([self.class_token.expand(len(grid), 1, -1), grid.flatten(1, 2)], 1))
        return Features(encoded[:, 1:].reshape(grid.shape), encoded[:, 0], encoded[:, 1:].mean(1))

    def blocks(self) -> Iterable[nn.Module]:
        return list(self.layers)
