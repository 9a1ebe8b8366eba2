"""The poolings' options, and their checks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, TypeVar

from heptad.shared import InputError

# name: (the least value, the greatest). Whole bounds ask for a whole number.
_RANGES: dict[str, tuple[float, float]] = {
    "segments": (1, 1 << 20),
    "width": (2, 1 << 20),
    "k": (1, 64),
    "k_outer": (1, 64),
    "karcher_steps": (0, 1000),
    "newton_steps": (1, 30),
    "iterations": (0, 100),
    "ridge": (1e-9, 1e3),
    "sparsity": (0.0, 1.0),
    "rate": (0.0, 10.0),
}
_OPTIONAL = ("segments", "width")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every pooling has. `newton_steps` is the length of each Newton–Schulz iteration."""

    newton_steps: int = 7

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in _RANGES:
                if not isinstance(value, bool):
                    raise InputError(f"the pooling's {name} must be true or false, not {value!r}")
            elif value is not None or name not in _OPTIONAL:
                least, most = _RANGES[name]
                whole = isinstance(least, int)
                number: Any = value
                if isinstance(value, bool) or not (
                    isinstance(value, Integral if whole else Real) and least <= number <= most
                ):
                    what = f"a whole number from {least} to {most}" if whole else f"a number from {least:g} to {most:g}"
                    raise InputError(f"the pooling's {name} must be {what}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class InverseSettings(Settings):
    """iSICE's λ, its first step and its number of iterations."""

    sparsity: float = 0.01
    rate: float = 1.0
    iterations: int = 5


@dataclass(frozen=True, kw_only=True)
class RHOPSettings(InverseSettings):
    """`k_outer` is the paper's k′. `correlation`, `riemannian` and `sparse` switch steps 1, 2 and 4."""

    segments: int | None = 10
    k: int = 3
    k_outer: int = 3
    karcher_steps: int = 1
    ridge: float = 1e-3
    scale_invariant: bool = False
    correlation: bool = True
    riemannian: bool = True
    sparse: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale_invariant and not self.correlation:
            raise InputError("scale_invariant needs correlation, since a covariance follows the scale")


@dataclass(frozen=True, kw_only=True)
class ISQRTSettings(Settings):
    """Neighbouring coordinates are averaged down to `width`, if it is given."""

    newton_steps: int = 5
    width: int | None = None


@dataclass(frozen=True, kw_only=True)
class ISICESettings(InverseSettings):
    """Neighbouring coordinates are averaged down to `width`, if it is given."""

    width: int | None = None


Kind = TypeVar("Kind", bound=Settings)


def choose(name: str, presets: Mapping[str, Kind], preset: str, changes: Mapping[str, Any]) -> Kind:
    """Return a preset's settings with some replaced."""
    if not isinstance(preset, str) or preset not in presets:
        raise InputError(f"{name} has no preset {preset!r}; choose from {', '.join(presets)}")
    known = sorted(field.name for field in fields(presets[preset]))
    if unknown := [option for option in changes if option not in known]:
        raise InputError(f"{name} has no option {unknown[0]!r}; it has {', '.join(known)}")
    return replace(presets[preset], **changes)
