"""Where and when a solution exists: checking users' points against it, and laying a grid over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from heptad.shared import InputError

from .statement.equations import Equations
from .statement.expressions import Floats
from .statement.shapes import Domain

MOST_VALUES = 200_000_000


class OutsideError(InputError):
    """The point at `index`, in flat order, is not in the region."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True, eq=False)
class Region:
    domain: Domain
    time: tuple[float, float] | None
    periodic: tuple[int, ...]

    @property
    def variables(self) -> list[str]:
        return [*["t"] * bool(self.time), *self.domain.coordinates]

    def placed(self, table: Floats) -> tuple[Floats, Floats]:
        """Split rows of the variables into points and times. Periodic axes wrap, and other points must be inside."""
        points, times = (table[:, 1:].copy(), table[:, 0]) if self.time else (table.copy(), np.zeros(len(table)))
        self._check_times(times)
        low, high = self.domain.outer.low, self.domain.outer.high
        with np.errstate(invalid="ignore"):
            for axis in self.periodic:
                points[:, axis] = low[axis] + (points[:, axis] - low[axis]) % (high[axis] - low[axis])
            outside = np.flatnonzero(~self.domain.contains(points))
        for k in outside[:1]:
            where = ", ".join(
                f"{x} = {value:g}" for x, value in zip(self.domain.coordinates[:4], points[k], strict=False)
            )
            raise OutsideError(
                k, f"{where} is outside the domain, as are {len(outside):,} of the {len(points):,} points"
            )
        return points, times

    def axes(self, grid: int | Sequence[int] | None, times: int | ArrayLike) -> dict[str, Floats]:
        """Return the times, if any, and even steps along each coordinate; above three dimensions, along two."""
        domain = self.domain
        shown = domain.coordinates[: 3 if domain.dimension <= 3 else 2]
        counts = np.atleast_1d((513, 101, 41)[len(shown) - 1] if grid is None else grid)
        if len(counts) not in (1, len(shown)) or counts.dtype.kind not in "iu" or counts.min() < 2:
            raise InputError(
                f"grid: must be one count of points, or one for each of {', '.join(shown)}, and at least 2"
            )
        counts = np.broadcast_to(counts, len(shown))
        moments = (int(times) if isinstance(times, Integral) else np.size(times)) if self.time else 1
        if self.time and moments < 1 + isinstance(times, Integral):
            raise InputError("times: must be a count of at least 2, or a list; a single time is written as 1.0")
        if max(moments, domain.dimension) > MOST_VALUES / counts.prod(dtype=float):
            raise InputError(f"the grid and the times make more than the limit of {MOST_VALUES:,} values")
        axes = {x: np.linspace(domain.outer.low[k], domain.outer.high[k], counts[k]) for k, x in enumerate(shown)}
        if not self.time:
            return axes
        t = np.linspace(*self.time, moments) if isinstance(times, Integral) else np.asarray(times, float).ravel()
        self._check_times(t)
        return {"t": t} | axes

    def _check_times(self, times: Floats) -> None:
        if self.time:
            start, end = self.time
            for k in np.flatnonzero(~(np.abs(times - (start + end) / 2) <= 0.5005 * (end - start)))[:1]:
                raise OutsideError(k, f"t = {times[k]:g} is outside the problem's time, {start:g} to {end:g}")


def region_of(equations: Equations) -> Region:
    return Region(equations.domain, equations.time, equations.periodic)
