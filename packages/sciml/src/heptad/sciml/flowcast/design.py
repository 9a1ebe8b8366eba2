"""The choices that fix the two networks."""

from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared import InputError
from heptad.shared.settings import choose_preset

OBJECTIVES = ("flow", "diffusion", "mse")
MAY_BE_ZERO = ("groups", "attention_from")


@dataclass(frozen=True)
class Design:
    past: int = 4  # frames
    future: int = 12
    crop: int = 96  # pixels on a side, in training
    objective: str = "flow"
    guide: bool = True  # also give the network the extrapolation of the last frame
    groups: int = 0  # of GroupNorm, or 0 for nothing that looks beyond a position
    # The autoencoder
    patch: int = 4  # pixels on a side that enter as one position
    coder_widths: tuple[int, ...] = (24,)
    coder_blocks: int = 1  # at each level, and one more in the decoder
    latents: int = 2
    # The space-time network
    widths: tuple[int, ...] = (48, 64, 96)
    depth: int = 1
    heads: int = 4
    attention_from: int = 2  # the finest level with attention
    fold: bool = True  # frames are channels, and positions are relative only
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name in ("coder_widths", "widths"):
            object.__setattr__(self, name, widths := tuple(getattr(self, name)))
            if not (1 <= len(widths) <= 6 and all(isinstance(w, int) and 2 <= w <= 4096 for w in widths)):
                raise InputError(f"{name} must be one to six whole numbers from 2 to 4,096")
        for name in (entry.name for entry in fields(self) if entry.type is int):
            value, least = getattr(self, name), 2 if name == "past" else int(name not in MAY_BE_ZERO)
            if not (isinstance(value, int) and least <= value <= 1024):
                raise InputError(f"{name} must be a whole number from {least} to 1,024, not {value!r}")
        if self.objective not in OBJECTIVES:
            raise InputError(f"the objective is one of {', '.join(OBJECTIVES)}, not {self.objective!r}")
        if self.crop % self.unit or self.crop < 2 * self.unit:
            raise InputError(f"crop must be a multiple of {self.unit} pixels, and at least {2 * self.unit}")
        if any(width % self.heads or width % 2 for width in self.widths) or not 0 <= self.dropout < 1:
            raise InputError("each width must be even and a multiple of the heads, and dropout from 0 to below 1")

    @property
    def cell(self) -> int:
        """The pixels on a side of a latent position."""
        return self.patch << (len(self.coder_widths) - 1)

    @property
    def unit(self) -> int:
        """The pixels on a side of a position at the network's coarsest level."""
        return self.cell << (len(self.widths) - 1)

    @property
    def tile(self) -> int:
        """The most pixels on a side that the networks take. GroupNorm and position tables tie it to the crop."""
        return max(self.crop, 32 * self.unit) if self.fold and not self.groups else self.crop


PRESETS = {
    "small": Design(),
    "paper": Design(
        past=13,
        crop=384,
        guide=False,
        groups=32,
        patch=1,
        coder_widths=(128, 256, 512, 512),
        coder_blocks=2,
        latents=4,
        widths=(192, 384),
        depth=4,
        attention_from=0,
        fold=False,
        dropout=0.1,
    ),
}
CODER = ("groups", "patch", "coder_widths", "coder_blocks", "latents")


def choose_design(preset: str, given: dict[str, Any]) -> Design:
    return replace(choose_preset(preset, PRESETS), **given)
