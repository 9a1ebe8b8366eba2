"""The choices that fix a network, and what it must know of a robot."""

from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.settings import choose_preset

CHOICES = {
    "memory": ("merge", "fifo", "none", "stack", "gru"),
    "banks": ("both", "perceptual", "cognitive"),
    "fusion": ("gate", "add"),
    "prediction": ("action", "noise"),
}
MOST = {"size": 1024, "grid": 32, "capacity": 1024, "chunk": 256, "depth": 64}


@dataclass(frozen=True)
class Design:
    # Hugging Face names or folders. Without them a CNN and word embeddings are trained.
    vision: tuple[str, ...] = ()
    text: str = ""
    language_model: str = ""
    tune_vision: bool = False
    size: int = 64
    grid: int = 4  # each camera gives grid² perceptual tokens
    perceptual: int = 64
    cognitive: int = 128  # a language model brings its own width
    memory: str = "merge"
    capacity: int = 8
    banks: str = "both"
    time_encoding: bool = True
    fusion: str = "gate"
    detach: bool = False
    write_fused: bool = False
    chunk: int = 4
    depth: int = 2
    width: int = 64
    heads: int = 4
    prediction: str = "action"

    def __post_init__(self) -> None:
        object.__setattr__(self, "vision", (self.vision,) if isinstance(self.vision, str) else tuple(self.vision))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} {getattr(self, name)!r} is not known; choose {', '.join(choices)}")
        for name in (entry.name for entry in fields(self) if entry.type is int):
            value, most = getattr(self, name), MOST.get(name, 16_384)
            if not (isinstance(value, int) and 1 <= value <= most):
                raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
        if self.width % (2 * self.heads) or self.perceptual % 16 or self.cognitive % 8:
            raise InputError("width must be a multiple of twice the heads, perceptual of 16, and cognitive of 8")
        if self.size < 4 * self.grid:
            raise InputError(f"a grid of {self.grid} needs images of at least {4 * self.grid} pixels, not {self.size}")
        if self.text and self.language_model:
            raise InputError("a language model reads the instruction itself; leave --text out")

    @property
    def frozen_vision(self) -> bool:
        return bool(self.vision) and not self.tune_vision


PRESETS = {
    "small": Design(),
    "paper": Design(
        vision=("facebook/dinov2-with-registers-large", "google/siglip-so400m-patch14-224"),
        language_model="meta-llama/Llama-2-7b-hf",
        tune_vision=True,
        size=224,
        grid=16,
        perceptual=256,
        cognitive=4096,
        capacity=16,
        detach=True,
        chunk=16,
        depth=24,
        width=1024,
        heads=16,
        prediction="noise",
    ),
}


def choose_design(preset: str, given: dict[str, Any]) -> Design:
    # Eight patches a side for the usual pretrained encoders.
    usual: dict[str, Any] = {"size": 112} if preset == "small" and given.get("vision") else {}
    design = replace(choose_preset(preset, PRESETS), **usual | given)
    if design.memory == "gru" and design.banks == "perceptual":
        raise InputError("the GRU runs over the cognitive token, so with --banks perceptual nothing is remembered")
    if given.get("tune_vision") and not design.vision:
        raise InputError("--tune-vision needs the encoders to tune; name them with --vision")
    return design


@dataclass(frozen=True)
class Robot:
    """What the demonstrations fix. The policy looks at every `stride`th frame, and its chunks have that spacing."""

    cameras: tuple[str, ...]
    height: int  # of the first camera's images, before resizing
    action_dim: int
    state_dim: int = 0
    stride: int = 1
    fps: float | None = None
    action_names: tuple[str, ...] | None = None
    action_keys: tuple[str, ...] = ()
    state_keys: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    # The instruction of all the demonstrations, if they share one.
    instruction: str | None = None
