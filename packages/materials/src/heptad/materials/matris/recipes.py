"""The settings of a training run, and their defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.schedules import cosine

from .architecture import Architecture, preset

ATOMS_PER_BATCH = 50


@dataclass(frozen=True)
class Sizes:
    """What a run may change of a preset's architecture."""

    blocks: int
    width: int
    cutoff: float
    angle_cutoff: float


@dataclass(frozen=True)
class Recipe:
    """The weights are those of the errors in eV/atom, eV/Å, GPa and μ_B. `denoise` is a share of the budget."""

    optimizer: str
    learning_rate: float
    batch_size: int
    weight_decay: float = 0.01
    energy_weight: float = 5.0
    forces_weight: float = 5.0
    stress_weight: float = 0.1
    magmoms_weight: float = 0.1
    denoise: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise InputError(f"the optimizer must be soap or adamw, not {self.optimizer!r}")
        for name, value in vars(self).items():
            positive = name in ("learning_rate", "batch_size")
            if name != "optimizer" and not (math.isfinite(value) and value >= 0 and (value > 0 or not positive)):
                bound = "above" if positive else "at least"
                raise InputError(f"--{name.replace('_', '-')} must be {bound} 0, not {value}")
        if self.seed >= 1 << 63:
            raise InputError(f"--seed must be below 2^63, not {self.seed}")
        if self.denoise > 1:
            raise InputError(f"--denoise is a share of the budget, from 0 to 1, not {self.denoise}")

    def schedule(self, fraction: float) -> float:
        """Return the factor on the rate: a short rise and half a cosine, for denoising and again for the labels."""
        part = fraction / self.denoise if fraction < self.denoise else (fraction - self.denoise) / (1 - self.denoise)
        return min((part + 0.001) / 0.03, cosine(part))


def choose_recipe(given: Mapping[str, Any], name: str, design: Architecture, atoms: float, tuning: bool) -> Recipe:
    """Fill in what was not given, for frames of so many atoms. The paper's sizes train as the paper does."""
    if name.startswith("paper") and not tuning:
        defaults = Recipe("adamw", 3e-4, 512)
    else:
        optimizer = given.get("optimizer", "soap" if design.width <= 64 else "adamw")
        rate = (2e-3 if optimizer == "soap" else 5e-3) * min(1.0, 32 / design.width) / (4 if tuning else 1)
        defaults = Recipe(optimizer, rate / (10 if design.width > 64 else 1), max(1, round(ATOMS_PER_BATCH / atoms)))
    return replace(defaults, **given)


def choose_design(
    name: str | None, sizes: Mapping[str, Any], smooth: bool | None, start: Architecture | None
) -> Architecture:
    """Return a preset with its changes, or the architecture of the model that is fine-tuned."""
    if name or start is None:
        base = preset(name or "small")
        within = {"angle_cutoff": min(base.angle_cutoff, sizes.get("cutoff", math.inf))}
        design = replace(base, **(within | dict(sizes)))
        if start is None:
            return design.published() if smooth is False else design
        sizes = {size.name: getattr(design, size.name) for size in fields(Sizes)}
    for size, value in sizes.items():
        if value != getattr(start, size):
            raise InputError(
                f"the model has {size.replace('_', ' ')} {getattr(start, size)}, which cannot become {value}; "
                "leave out the preset and the sizes"
            )
    return start if smooth is None else replace(start, smooth=smooth)
