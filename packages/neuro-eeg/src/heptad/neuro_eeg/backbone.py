"""The interface between a network that gives tokens, and the heads and trainers that use it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .channels import channel_key


class Features(NamedTuple):
    """`tokens` is (batch, channels, segments, width). `summary`, the class token, and `mean` are (batch, width)."""

    tokens: Tensor
    summary: Tensor
    mean: Tensor


@dataclass(frozen=True)
class Shape:
    """The trials that a network is about to be given, at the rate that it asked for, and how many outputs it needs."""

    channels: tuple[str, ...]
    samples: int
    sfreq: float
    outputs: int = 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults of supervised training. `warmup` is a share of the run, and `mixup` the α of its Beta draw.

    A small data set gets more than `epochs`, so that it has `least_updates`.
    """

    epochs: int = 25
    least_updates: int = 0
    batch_size: int = 64
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    layer_decay: float = 1.0
    label_smoothing: float = 0.0
    mixup: float = 0.0
    warmup: float = 0.1
    scaling: str = "fixed"
    head: str = "mean"


class Backbone(nn.Module):
    """A network for any montage. `type(self)(**self.settings)` gives one that takes this one's weights.

    `presets` maps a name to the constructor's arguments. `seen` lists, per data set, the subjects that shaped the
    weights, and `record` says how they were trained.
    """

    name: ClassVar[str]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    recipes: ClassVar[Mapping[str, Recipe]]  # "small" and "paper", which also serves every other preset
    sfreq: ClassVar[float | None] = None  # None takes the data's own rate
    flexible: ClassVar[bool] = True  # whether it runs on a part of the adopted channels
    continuous: ClassVar[bool] = True  # whether `prepare` leaves signals, which can be mixed and shifted
    width: int

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.preset = "small"
        self.seen: dict[str, list[str]] = {}
        self.record: dict[str, Any] = {}

    @classmethod
    def build(cls, preset: str, **changes: Any) -> "Backbone":
        """Return an untrained network of a preset's size."""
        return cls(**{**cls.presets[preset], **changes})

    @property
    def recipe(self) -> Recipe:
        """The defaults for training a network of this size."""
        return self.recipes.get(self.preset, self.recipes["paper"])

    def adopt(self, shape: Shape) -> None:
        """Make room for these channels and this length, in `settings` too, or raise `InputError`. Nothing is lost."""
        raise NotImplementedError

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        """Return the channels for which nothing was learnt."""
        return []

    def prepare(self, signals: Tensor) -> Tensor:
        """Do, once and without gradients, the work on scaled signals (batch, channels, samples) that never trains."""
        return signals

    def forward(self, inputs: Tensor, channels: Sequence[str]) -> Features:
        """Encode what `prepare` gave."""
        raise NotImplementedError

    def mean(self, inputs: Tensor, channels: Sequence[str]) -> Tensor:
        """Return the features' `mean` alone, which may take less work."""
        features: Features = self(inputs, channels)
        return features.mean

    def blocks(self) -> Iterable[nn.Module]:
        """Return the layers above the embeddings, from the input up, for layer-wise decay of the learning rate."""
        return []


class ChannelTable(nn.Module):
    """A learned vector per electrode, found by name.

    A new electrode's vector starts at zero or, with a `spread`, at numbers of that deviation which its name decides.
    """

    def __init__(self, names: list[str], width: int, spread: float = 0.0) -> None:
        """`names` is kept, and grows in place, so that the owner's `settings` follow it."""
        super().__init__()
        self.names, self.width, self.spread = names, width, spread
        self.weight = nn.Parameter(self._first(names))

    def adopt(self, channels: Sequence[str]) -> None:
        """Add a row for each of these electrodes that has none."""
        if new := [key for key in dict.fromkeys(map(channel_key, channels)) if key not in self.names]:
            self.names.extend(new)
            self.weight = nn.Parameter(torch.cat([self.weight.detach(), self._first(new).to(self.weight)]))

    def unplaced(self, channels: Sequence[str]) -> list[str]:
        """Return the channels that have no row, or whose row is as it started."""
        moved = (self.weight.cpu() != self._first(self.names)).any(1).tolist()
        learnt = {key for key, used in zip(self.names, moved, strict=True) if used}
        return [name for name in channels if channel_key(name) not in learnt]

    def _first(self, names: Sequence[str]) -> Tensor:
        # A hash gives the same numbers in every release of every library, which a random generator does not promise.
        content = b"".join(hashlib.shake_128(name.encode()).digest(self.width) for name in names)
        uniform = torch.tensor(list(content), dtype=torch.float32).view(len(names), self.width) / 127.5 - 1
        return uniform * (self.spread * 3**0.5)

    def forward(self, channels: Sequence[str]) -> Tensor:
        """Return (channels, width)."""
        return self.weight[[self.names.index(channel_key(name)) for name in channels]]


def sinusoids(count: int, width: int, like: Tensor) -> Tensor:
    """Return P(0) … P(count − 1) as (count, width): sines in even and cosines in odd coordinates, of base 10000."""
    angles = torch.arange(count)[:, None].double() * 10000.0 ** (-torch.arange(0, width, 2).double() / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype).to(like.device)
