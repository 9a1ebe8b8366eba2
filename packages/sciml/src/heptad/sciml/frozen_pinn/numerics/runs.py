"""The result of one solve."""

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
