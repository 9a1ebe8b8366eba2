"""What the commands write for a solution. It is checked before the solve, so that a slip costs no work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import check_outputs, uncompressed_name
from heptad.shared.folders import check_folder
from heptad.shared.pictures import save_figure

from .points import PointTable, read_points, write_points
from .region import OutsideError, Region
from .solution import KIND, Solution


@dataclass(frozen=True)
class Outputs:
    out: Path | None
    table: PointTable | None
    grid: list[int] | None
    times: int | list[float]
    save: Path | None
    plot: Path | None

    def write(self, solution: Solution) -> dict[str, Any]:
        """Write the files. Returns their JSON keys, and the `difference` from any values in the table of points."""
        record: dict[str, Any] = {
            name: path and str(path) for name, path in vars(self).items() if name in ("out", "save", "plot")
        }
        record["difference"] = None
        if self.save:
            solution.save(self.save)
        if self.table:
            where = {x: self.table.values[x] for x in solution._region.variables}
            results = {name: solution(name, **where) for name in solution.unknowns}
            if self.out:
                write_points(self.out, self.table, results)
            given = {name: values for name in results if np.nan_to_num(values := self.table.values.get(name, 0)).any()}
            distances = (np.nansum(np.abs(results[u] - v) ** 2) / np.nansum(np.abs(v) ** 2) for u, v in given.items())
            record["difference"] = float(np.sqrt(max(distances))) if given else None
        elif self.out:
            from ..netcdf import write_netcdf

            write_netcdf(solution.to_xarray(self.grid, self.times), self.out)
        if self.plot:
            from .plots import plot_solution

            save_figure(plot_solution(solution), self.plot)
        return record


def plan_outputs(
    region: Region,
    unknowns: Sequence[str],
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    at: Path | None = None,
    grid: str | None = None,
    times: str | None = None,
    save: Path | None = None,
    plot: Path | None = None,
) -> Outputs:
    check_outputs([out, plot], inputs=[*inputs, at])
    if save:
        check_folder(save, KIND)
        if any(path and path.resolve() == save.resolve() for path in (out, plot)):
            raise InputError(f"{save}: is named for two outputs")
    suffix = out and uncompressed_name(out).suffix.lower()
    if at and (grid or times):
        raise InputError("--at gives the points, so --grid and --times have no use")
    if out and at and suffix in (".nc", ".nc4", ".cdf"):
        raise InputError(f"{out}: with --at the result is a table; name it .csv")
    if out and not at and suffix not in (".nc", ".nc4", ".cdf", ".h5"):
        raise InputError(f"{out}: a grid is written as NetCDF, so name it .nc; for a table, pass --at POINTS.csv")
    try:
        counts = [int(count) for count in grid.lower().replace("x", ",").split(",")] if grid else None
        moments = (
            101 if not times else int(times) if times.isdecimal() else [float(t) for t in times.rstrip(",").split(",")]
        )
    except ValueError:
        raise InputError(
            "--grid takes counts such as 201 or 201,51, and --times a count or a list such as 0.5,1.0"
        ) from None
    if out and not at:
        region.axes(counts, moments)
    return Outputs(out, read_inside(at, region, unknowns) if at else None, counts, moments, save, plot)


def read_inside(path: Path, region: Region, optional: Sequence[str]) -> PointTable:
    """Read a table of points, and name the line of any that is not in the region."""
    table = read_points(path, region.variables, optional)
    try:
        region.placed(np.column_stack([table.values[x] for x in region.variables]))
    except OutsideError as error:
        raise InputError(f"{path}, line {table.lines[error.index]}: {error}") from None
    return table
