"""The choices that fix a network."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.settings import choose_preset

TERMS = ("content", "time", "channel")
INDEXINGS = ("distance", "published")
CHOICES = {
    "indexing": INDEXINGS,
    "amplitude": ("relative", "absolute", "none"),
    "attention": ("parallel", "plain"),
    "pooling": ("mean", "concat"),
}
LEAST = {"segment": 2, "window": 0, "lags": 0}
MOST = {"segment": 8192, "layers": 256, "context": 4096, "lags": 4096, "channels": 4096}


@dataclass(frozen=True)
class Design:
    rate: float = 400.0  # Hz
    segment: int = 100  # samples
    context: int = 16  # segments that a decision looks at
    width: int = 64
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    inner: int = 128
    window: int = 10
    lags: int = 0  # rows of the table of time, where there are more than `context`
    channels: int = 16  # rows of the table of channels
    dropout: float = 0.2
    indexing: str = "distance"
    amplitude: str = "relative"
    centre: bool = True  # subtract each segment's mean
    attention: str = "parallel"
    pooling: str = "mean"  # over channels; concat ties the head to one montage
    terms: tuple[str, ...] = TERMS

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms.split(",") if isinstance(self.terms, str) else self.terms))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} {getattr(self, name)!r} is not known; choose {', '.join(choices)}")
        for name in (entry.name for entry in fields(self) if entry.type is int):
            value, least, most = getattr(self, name), LEAST.get(name, 1), MOST.get(name, 16_384)
            if not (isinstance(value, int) and least <= value <= most):
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        if not self.terms or set(self.terms) - set(TERMS):
            raise InputError(f"terms are one or more of {', '.join(TERMS)}, not {','.join(self.terms)!r}")
        for whole, part in (("width", "heads"), ("heads", "kv_heads")):
            if getattr(self, whole) % (count := getattr(self, part)):
                raise InputError(f"{whole} must be a multiple of the {count} {part}, not {getattr(self, whole)}")
        if not (0 < self.rate < math.inf and 0 <= self.dropout < 1):
            raise InputError("rate must be positive, and dropout from 0 to below 1")

    @property
    def streams(self) -> bool:
        """Whether a cache of keys and values gives the outputs of one long input."""
        return self.indexing == "distance" and self.attention == "parallel"

    @property
    def most_channels(self) -> int | None:
        """How many channels an input may have."""
        return None if self.streams else self.channels

    @property
    def step(self) -> int:
        """The segments from one decision to the next: about a second's worth, or one if it is longer."""
        return max(1, min(self.context, round(self.rate / self.segment)))

    @property
    def seconds(self) -> float:
        """The time from one decision to the next."""
        return self.step * self.segment / self.rate


PRESETS = {
    "small": Design(),
    "paper": Design(
        rate=512.0,
        segment=2560,
        context=25,
        width=768,
        layers=12,
        heads=12,
        kv_heads=4,
        inner=1728,
        lags=110,
        channels=128,
        dropout=0.1,
        indexing="published",
        amplitude="none",
        centre=False,
    ),
}


def choose_design(preset: str, given: dict[str, Any]) -> Design:
    """Return a preset with changes. A new rate keeps a segment's duration."""
    base = choose_preset(preset, PRESETS)
    design = replace(base, **given)
    usual: dict[str, Any] = {} if design.streams else {"channels": 128}
    usual["segment"] = max(2, round(design.rate * base.segment / base.rate))
    return replace(design, **usual | given)
