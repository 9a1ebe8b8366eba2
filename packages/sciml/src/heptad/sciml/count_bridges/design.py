"""The choices that fix a denoiser and its bridge."""

from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared import InputError
from heptad.shared.settings import choose_preset


@dataclass(frozen=True)
class Design:
    rate: float = 1.0  # of births, and of deaths
    steps: int = 5  # of the sampler
    width: int = 256
    layers: int = 3
    noise: int = 32
    heads: int = 4
    logarithm: bool = True  # the network sees signed log1p of the counts
    likeness: float = 0.0  # the share of the noise that the cells of one sum have in common
    patch: int = 16  # positions to a token, along a window

    def __post_init__(self) -> None:
        for name in (entry.name for entry in fields(self) if entry.type is int):
            if not (isinstance(value := getattr(self, name), int) and 1 <= value <= 4096):
                raise InputError(f"{name} must be a whole number from 1 to 4,096, not {value!r}")
        if not 0 <= self.likeness < 1:
            raise InputError(f"likeness must be from 0 to below 1, not {self.likeness}")
        if not 0 <= self.rate <= 10_000 or self.width % self.heads:
            raise InputError("rate must be from 0 to 10,000, and width a multiple of heads")


# For genes, and along positions.
PRESETS = {
    "small": (Design(), Design(width=48, layers=2, noise=16)),
    "paper": (
        Design(rate=32.0, steps=10, width=128, layers=4, noise=100),
        Design(rate=32.0, steps=10, width=256, layers=2, noise=100, patch=1),
    ),
}


def choose_design(preset: str, along: bool, given: dict[str, Any]) -> Design:
    return replace(choose_preset(preset, PRESETS)[along], **given)
