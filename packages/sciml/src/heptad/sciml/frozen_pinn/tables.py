"""Initial values and coefficients that are given as a table or as an array with coordinates."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, spatial

from heptad.shared import InputError

from .points import PointTable, read_points
from .statement.domain import check_keys
from .statement.expressions import Floats

_METHODS = ("cubic", "linear")


def interpolant(
    entry: Any, name: str, ranges: Mapping[str, tuple[float, float]], place: str
) -> tuple[Callable[..., Any], list[str]]:
    """Return a function through the given values, and the names of its arguments among those of `ranges`."""
    method = "cubic"
    if isinstance(entry, Mapping):
        check_keys(entry, ("file", "column", "interpolation"), place)
        method = entry.get("interpolation", method)
        if not isinstance(entry.get("file"), str | Path) or method not in _METHODS:
            raise InputError(f'{place}: must be like {{ file = "k.csv", column = "k", interpolation = "linear" }}')
        try:
            names, points, values = _from_file(
                entry["file"], str(entry.get("column", name)), "column" in entry, list(ranges)
            )
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    else:
        names, values = list(entry.dims), np.ravel(entry.values)
        if not names or any(x not in ranges or x not in entry.coords for x in names) or not np.isfinite(values).all():
            raise InputError(f"{place}: needs finite values, along coordinates among {', '.join(list(ranges)[:8])}")
        points = np.stack(np.meshgrid(*(entry[x].values for x in names), indexing="ij"), -1).reshape(len(values), -1)
    varying = np.ptp(points, axis=0) > 0
    if not varying.any():
        raise InputError(f"{place}: needs values at two points or more")
    names, points = [x for x, varies in zip(names, varying, strict=True) if varies], points[:, varying]
    low, high = np.array([ranges[x] for x in names], float).T
    unit, first, which = np.unique((points - low) / (high - low), axis=0, return_index=True, return_inverse=True)
    for row in np.flatnonzero(np.abs(values - values[first][which.ravel()]) > 1e-9 * np.abs(values).max())[:1]:
        raise InputError(
            f"{place}: has two values at {', '.join(f'{x} = {v:g}' for x, v in zip(names, points[row], strict=True))}"
        )
    axes = [np.unique(column) for column in unit.T]
    for x, axis, start, end in zip(names, axes, low, high, strict=True):
        # Values at the centres of cells, or without a periodic end, stop up to one step short.
        step = 1.01 * min(max(np.diff(axis).max(), len(unit) ** (-1 / len(axes)) * np.ptp(axis)), 0.25)
        if axis[0] > step or axis[-1] < 1 - step:
            covered = start + (end - start) * axis[[0, -1]]
            raise InputError(
                f"{place}: covers {x} from {covered[0]:g} to {covered[1]:g}, and {start:g} to {end:g} is needed"
            )
    through = _through(unit, axes, values[first].astype(complex if np.iscomplexobj(values) else float), method, place)

    def function(*arguments: Any) -> Any:
        spread = np.stack(np.broadcast_arrays(*arguments), axis=-1)
        return through(((spread - low) / (high - low)).reshape(-1, len(names))).reshape(spread.shape[:-1])

    return function, names


def _from_file(path: Any, column: str, named: bool, variables: list[str]) -> tuple[list[str], Floats, NDArray[Any]]:
    """Read the column of that name, or unless it was `named` by the user the only one that is no coordinate."""
    table = _with_any(path, variables, column)
    names = [x for x in variables if x in table.values]
    if column not in table.values:
        if named or len(table.others) != 1:
            raise InputError(
                f"{path}: has no column {column!r}; name one of {', '.join(table.header[:12])} with `column`"
            )
        column = table.others[0]
        table = read_points(path, names, [column])
    values = table.values[column]
    points = np.column_stack([table.values[x] for x in names])
    if not (known := np.isfinite(values) & np.isfinite(points).all(axis=1)).any():
        raise InputError(f"{path}: has no values for {column!r}")
    return names, points[known], values[known]


def _with_any(path: Any, variables: list[str], column: str) -> PointTable:
    """Read a table that has at least one of the variables."""
    errors = []
    for x in variables:
        try:
            return read_points(path, [x], [*(other for other in variables if other != x), column])
        except InputError as error:
            if "needs a column headed" not in str(error):
                raise
            errors.append(error)
    raise errors[0]


def _through(
    unit: Floats, axes: list[Floats], values: NDArray[Any], method: str, place: str
) -> Callable[[Floats], Any]:
    """Return a tensor spline on a grid. Between scattered points use triangles, and beyond them the nearest."""
    if np.prod([len(axis) for axis in axes], dtype=float) == len(unit):
        coefficients, splines = values.reshape([len(axis) for axis in axes]), []
        for k, axis in enumerate(axes):
            splines.append(
                interpolate.make_interp_spline(
                    axis, coefficients, min(3 if method == "cubic" else 1, len(axis) - 1), axis=k
                )
            )
            coefficients = np.moveaxis(splines[-1].c, 0, k)
        spline = interpolate.NdBSpline(tuple(s.t for s in splines), coefficients, tuple(s.k for s in splines))
        return lambda points: spline(points)
    if len(axes) > 4:
        raise InputError(f"{place}: scattered points are interpolated in up to 4 dimensions; give a full grid")
    smooth = method == "cubic" and len(axes) == 2
    try:
        inside = (interpolate.CloughTocher2DInterpolator if smooth else interpolate.LinearNDInterpolator)(unit, values)
    except spatial.QhullError:
        raise InputError(f"{place}: the points lie on a line or a plane, and do not fill the domain") from None
    nearest = interpolate.NearestNDInterpolator(unit, values)

    def scattered(points: Floats) -> Any:
        result = inside(points)
        if (beyond := np.isnan(result)).any():
            result[beyond] = nearest(points[beyond])
        return result

    return scattered
