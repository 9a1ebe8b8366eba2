"""How one solve ends."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..statement.expressions import Jet
from .blocks import Block
from .layout import Layout, Settings


@dataclass(frozen=True, eq=False)
class Run:
    """`residual` is the relative error that the residual stands for, and `sizes` are the norms of fields and rates."""

    settings: Settings
    layouts: tuple[Layout, ...]
    blocks: tuple[Block, ...]
    residual: float
    sizes: Mapping[Jet, float]


class Diverged(Exception):
    """The coefficients left all bounds at `time`. It is NaN where a steady problem's iteration did not settle."""

    def __init__(self, time: float) -> None:
        self.time = time


class Unresolved(Diverged):
    """The solution is bounded, but too fine for the neurons, and following its noise takes many steps."""
