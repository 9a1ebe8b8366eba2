"""The sizes and switches of a network."""

import math
from dataclasses import dataclass, replace
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.settings import choose_preset

ELEMENTS = 118


@dataclass(frozen=True)
class Architecture:
    """Lengths are in Å.

    `smooth` weighs each attention exponential by its envelope and adds 1 to the denominator, so that neighbours fade
    at the cutoffs. `angle_basis` is "chebyshev", cos kθ, or the published "fourier", whose sines have a cusp at a
    straight angle. `enveloped_bonds` feeds the bond update with the message after its learnable envelope.
    """

    blocks: int
    width: int
    cutoff: float
    angle_cutoff: float
    head: tuple[int, ...] = (128, 128)
    norm: str = "rms"
    radial_terms: int = 7
    angle_terms: int = 7
    angle_basis: str = "chebyshev"
    envelope_power: int = 8
    smooth: bool = True
    enveloped_bonds: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", tuple(self.head))
        counts = {"blocks": 64, "width": 1024, "radial_terms": 128, "angle_terms": 128, "envelope_power": 64}
        sizes = [(name, getattr(self, name), most) for name, most in counts.items()]
        for name, value, most in sizes + [("each width of the head", width, 4096) for width in self.head]:
            if not isinstance(value, int) or not 1 <= value <= most:
                raise InputError(f"{name.replace('_', ' ')} must be a whole number from 1 to {most}, not {value}")
        if not (math.isfinite(self.cutoff) and 0 < self.cutoff <= 20):
            raise InputError(f"the cutoff must be above 0 and at most 20 Å, not {self.cutoff}")
        if not 0 < self.angle_cutoff <= self.cutoff:
            raise InputError(
                f"the angle cutoff must be above 0 and at most the cutoff of {self.cutoff} Å, not {self.angle_cutoff}"
            )
        if self.norm not in ("rms", "layer"):
            raise InputError(f"the norm must be rms or layer, not {self.norm!r}")
        if self.angle_basis not in ("chebyshev", "fourier"):
            raise InputError(f"the angle basis must be chebyshev or fourier, not {self.angle_basis!r}")
        if self.angle_basis == "fourier" and self.angle_terms % 2 == 0:
            raise InputError(f"a Fourier basis has an odd number of terms, not {self.angle_terms}")

    def published(self) -> "Architecture":
        """Return the same sizes in the authors' form."""
        return replace(self, smooth=False, angle_basis="fourier", angle_terms=self.angle_terms | 1)


PRESETS = {
    "small": Architecture(2, 32, 5.0, 3.5, head=(64, 64)),
    "medium": Architecture(3, 64, 5.0, 3.5),
    "paper-s": Architecture(4, 128, 6.0, 4.0),
    "paper-m": Architecture(6, 128, 6.0, 4.0),
    "paper": Architecture(10, 128, 6.0, 4.5, head=(128, 256, 128), norm="layer"),
}


def preset(name: str, **changes: Any) -> Architecture:
    """Return a preset, with the changes that are not None."""
    given = {key: value for key, value in changes.items() if value is not None}
    return replace(choose_preset(name.lower(), PRESETS), **given)
