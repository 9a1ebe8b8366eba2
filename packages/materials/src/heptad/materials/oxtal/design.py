"""The choices that fix a network."""

from dataclasses import dataclass, fields, replace
from typing import Any

from heptad.shared import InputError
from heptad.shared.settings import choose_preset

MAY_BE_ZERO = ("recycles", "triangle_heads", "copies", "atom_blocks", "geometry")


@dataclass(frozen=True)
class Design:
    # The trunk
    single: int = 64
    pair: int = 24
    trunk_blocks: int = 2
    recycles: int = 0
    single_heads: int = 4
    triangle_heads: int = 0  # 0 leaves triangle attention out
    dropout: float = 0.0
    copies: int = 2  # of each species that the trunk sees, or 0 for all
    chemistry: bool = True  # also give hydrogens, rings, bond orders and paths
    # The denoiser
    atom_width: int = 96
    atom_heads: int = 4
    atom_blocks: int = 1  # in the encoder, and again in the decoder
    width: int = 96
    heads: int = 4
    blocks: int = 3
    geometry: int = 32  # channels that see the present distances and move the atoms, or 0 for none
    sigma_data: float = 0.0  # Å, or 0 for the usual spread of a cluster of the size at hand

    def __post_init__(self) -> None:
        for name in (entry.name for entry in fields(self) if entry.type is int):
            value, least = getattr(self, name), int(name not in MAY_BE_ZERO)
            if not (isinstance(value, int) and least <= value <= 4096):
                raise InputError(f"{name} must be a whole number from {least} to 4,096, not {value!r}")
        shared = (self.single, self.single_heads), (self.pair, self.triangle_heads or 1), (self.width, self.heads)
        if any(width % heads for width, heads in (*shared, (self.atom_width, self.atom_heads))):
            raise InputError("each width must be a multiple of its number of heads")
        if self.geometry % 8 or self.geometry % self.heads or self.geometry % self.atom_heads:
            raise InputError("geometry must be a multiple of 8, and of the numbers of heads")
        if self.copies not in (0, 2) or not (0 <= self.dropout < 1 and 0 <= self.sigma_data < 1000):
            raise InputError("copies is 0 or 2, dropout from 0 to below 1, and sigma_data in Å")

    def spread(self, atoms: int) -> float:
        """Return σ_d. At 18 Å³ an atom a ball's deviation along an axis is 0.73 N^⅓, and a crop is a little looser."""
        return self.sigma_data or 0.85 * float(atoms ** (1 / 3))


PRESETS = {
    "small": Design(),
    "paper": Design(
        single=384,
        pair=128,
        trunk_blocks=4,
        recycles=1,
        single_heads=16,
        triangle_heads=4,
        dropout=0.25,
        copies=0,
        chemistry=False,
        atom_width=128,
        atom_blocks=3,
        width=640,
        heads=8,
        blocks=12,
        geometry=0,
        sigma_data=16.0,
    ),
}


def choose_design(preset: str, given: dict[str, Any]) -> Design:
    return replace(choose_preset(preset, PRESETS), **given)
