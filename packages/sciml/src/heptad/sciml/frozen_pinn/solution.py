"""A solution that can be called at any points, put on a grid, saved and loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .numerics.blocks import Block, at_pairs, on_grid, pack, unpack
from .region import Region
from .statement.domain import describe, restore
from .statement.expressions import TIME, Floats, Jet
from .statement.parser import MOST_ORDER, Scope

if TYPE_CHECKING:
    import xarray

KIND = "Frozen-PINN solution"
_PLAIN = ("title", "error_estimate", "tolerance", "error", "seconds", "interrupted", "settings")


@dataclass(frozen=True, eq=False)
class Solution:
    """`error_estimate` is relative, in L2 over space and time. `error` is the same against the problem's `exact`."""

    title: str
    error_estimate: float
    tolerance: float
    error: float | None
    seconds: float
    interrupted: bool
    settings: Mapping[str, Any]
    _region: Region = field(repr=False)
    _unknowns: Mapping[str, tuple[int, ...]] = field(repr=False)
    _blocks: tuple[Block, ...] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.error_estimate <= self.tolerance

    @property
    def coordinates(self) -> tuple[str, ...]:
        return self._region.domain.coordinates

    @property
    def time(self) -> tuple[float, float] | None:
        """The start and the end, or None if the problem is steady."""
        return self._region.time

    @property
    def unknowns(self) -> tuple[str, ...]:
        return tuple(self._unknowns)

    def __call__(self, what: str | None = None, /, **where: ArrayLike) -> NDArray[Any]:
        """Return an unknown, or a derivative in space such as "u_xx", at points given by name: `u(t=0.5, x=x)`.

        The arrays broadcast. Coordinates x1, x2, … may be given at once, along the last axis of `x`.
        """
        name, jet = self._wanted(what)
        arrays = dict(where)
        vector = self.coordinates[0].removesuffix("1")
        if vector not in self.coordinates and np.shape(arrays.get(vector, ()))[-1:] == (len(self.coordinates),):
            arrays |= dict(zip(self.coordinates, np.moveaxis(np.asarray(arrays.pop(vector)), -1, 0), strict=True))
        names = self._region.variables
        if set(arrays) != set(names):
            raise InputError(
                f"the solution takes {', '.join(names[:8])} by name, and was given {', '.join(where) or 'none'}"
            )
        try:
            spread = np.broadcast_arrays(*(np.asarray(arrays[name], float) for name in names))
        except (TypeError, ValueError) as error:
            raise InputError(f"the points must be real arrays that broadcast together ({error})") from None
        points, times = self._region.placed(np.column_stack([array.ravel() for array in spread]))
        return self._joined(name, at_pairs(self._blocks, points, times, jet)).reshape(spread[0].shape)

    def to_xarray(self, grid: int | Sequence[int] | None = None, times: int | ArrayLike = 101) -> "xarray.Dataset":
        """Return the unknowns on an even grid, with NaN outside the domain. `times` is a count or a list.

        Above three dimensions, the grid is the plane of the first two coordinates through the domain's centre.
        """
        import xarray

        domain, axes = self._region.domain, self._region.axes(grid, times)
        shown, t = [values for x, values in axes.items() if x != "t"], axes.get("t", np.zeros(1))
        plane = np.stack(np.meshgrid(*shown, indexing="ij"), -1).reshape(-1, len(shown))
        points = np.hstack([plane, np.tile(domain.centre[len(shown) :], (len(plane), 1))])
        inside = domain.depth(points) >= -1e-12
        fields = np.full((len(self._blocks[0].layers), len(t), len(points)), np.nan)
        fields[:, :, inside] = on_grid(self._blocks, points[inside], t).transpose(0, 2, 1)
        shape = [len(values) for values in axes.values()]
        rest = dict(zip(self.coordinates[len(shown) :], domain.centre[len(shown) :], strict=True))
        return xarray.Dataset(
            {name: (list(axes), self._joined(name, fields).reshape(shape)) for name in self._unknowns},
            axes | rest,
            {"title": self.title, "source": "heptad pde (Frozen-PINN)", "error_estimate": self.error_estimate},
        )

    def save(self, folder: PathLike) -> None:
        """Write a folder that `load_solution` reads. It does not need the problem or its tables."""
        blocks, arrays = pack(self._blocks)
        config = {name: getattr(self, name) for name in (*_PLAIN, "time")}
        config |= {
            "domain": describe(self._region.domain),
            "periodic": self._region.periodic,
            "unknowns": self._unknowns,
        }
        save_folder(folder, KIND, config | {"blocks": blocks}, arrays)

    def _wanted(self, what: str | None) -> tuple[str, Jet]:
        if what is None and len(self._unknowns) == 1:
            what = self.unknowns[0]
        for name in sorted(self._unknowns, key=len, reverse=True):
            if what == name:
                return name, Jet("")
            if isinstance(what, str) and what.startswith(f"{name}_"):
                axes = Scope(self.coordinates).directions(what[len(name) + 1 :])
                if axes and TIME not in axes and len(axes) <= MOST_ORDER:
                    return name, Jet("", axes=tuple(axes))
        raise InputError(f"name an unknown ({', '.join(self._unknowns)}) or a derivative of it in space, not {what!r}")

    def _joined(self, name: str, fields: Floats) -> NDArray[Any]:
        real, *imag = self._unknowns[name]
        return np.asarray(fields[real] + 1j * fields[imag[0]] if imag else fields[real])


def load_solution(folder: PathLike) -> Solution:
    """Read a solution that `Solution.save` or `heptad pde solve --save` wrote."""
    with open_folder(locate(folder), KIND) as (config, arrays):
        solution = Solution(
            **{name: config[name] for name in _PLAIN},
            _region=Region(
                restore(config["domain"]), config["time"] and tuple(config["time"]), tuple(config["periodic"])
            ),
            _unknowns={name: tuple(places) for name, places in config["unknowns"].items()},
            _blocks=unpack(config["blocks"], arrays),
        )
        # Parts that do not fit together fail here, where that is reported as damage.
        for block in solution._blocks:
            fields = on_grid([block], solution._region.domain.centre[None], block.history.edges[:1])
            for name in solution.unknowns:
                solution._joined(name, fields)
        return solution
