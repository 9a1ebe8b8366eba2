"""An ensemble as a CF data set, and its file."""

import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
import xarray as xr

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..netcdf import write_netcdf
from .fields import Field

SOURCE = "Heptad FlowCast"
AMOUNTS = (1.0, 5.0, 10.0, 20.0)  # mm
RATE = {"standard_name": "lwe_precipitation_rate", "units": "mm h-1"}
AMOUNT = {"standard_name": "lwe_thickness_of_precipitation_amount", "units": "mm"}


def check_levels(name: str, levels: Sequence[float]) -> tuple[float, ...]:
    if not (0 < len(levels) <= 100 and all(0 < level < math.inf for level in levels)):
        raise InputError(f"{name} must be 1 to 100 positive numbers")
    return tuple(sorted({float(level) for level in levels}))


def _chances(values: Field, levels: Sequence[float]) -> Field:
    """Return the share of the members, along the first axis, that reach each level."""
    counts = np.zeros((len(levels), *values.shape[1:]), np.float32)
    for member in values:
        for count, level in zip(counts, levels, strict=True):
            count += member >= np.float32(level)
    counts /= len(values)
    np.copyto(counts, np.nan, where=np.isnan(values[0]))
    return counts


def dataset_of(
    rates: Field,
    scans: xr.DataArray,
    step_s: float,
    thresholds: Sequence[float],
    amounts: Sequence[float],
    about: dict[str, Any],
) -> xr.Dataset:
    """Label (member, time, y, x) in mm/h with the place of `scans`, and the times that follow their last."""
    start, leads = scans.time.values[-1], step_s * np.arange(1, rates.shape[1] + 1)
    sums = rates.sum(1) * np.float32(step_s / 3600)
    total = {"long_name": "rain from the reference time to the last time", "cell_methods": "time: sum"}
    total["period"] = f"{leads[-1] / 60:g} minutes"
    share = {"units": "1", "long_name": "share of the members at or above the threshold"}
    place = {
        name: each.variable for name, each in scans.coords.items() if set(each.dims) <= {"y", "x"} and name != "crs"
    }
    result = xr.Dataset(
        {
            "rain_rate": (("member", "time", "y", "x"), rates, RATE | {"long_name": "rain rate"}),
            "accumulation": (("member", "y", "x"), sums, AMOUNT | total),
            "probability": (("threshold", "time", "y", "x"), _chances(rates, thresholds), share),
            "accumulation_probability": (("amount", "y", "x"), _chances(sums, amounts), share),
        },
        {
            "member": ("member", np.arange(len(rates), dtype=np.int32), {"standard_name": "realization"}),
            "time": ("time", start + leads.round().astype("timedelta64[s]"), {"standard_name": "time", "axis": "T"}),
            "lead_time": ("time", leads / 60, {"standard_name": "forecast_period", "units": "min"}),
            "forecast_reference_time": ((), start, {"standard_name": "forecast_reference_time"}),
            "threshold": ("threshold", np.array(thresholds), RATE),
            "amount": ("amount", np.array(amounts), AMOUNT),
            **place,
        },
        {"Conventions": "CF-1.8", "title": "Ensemble nowcast of rain", "source": SOURCE, **about},
    )
    result.attrs |= {name: scans.attrs[name] for name in ("row_direction", "pixel_km") if name in scans.attrs}
    if "crs" in scans.coords:
        for variable in result.data_vars.values():
            variable.attrs["grid_mapping"] = "crs"
        result["crs"] = scans["crs"].variable
    return result


def write_nowcast(nowcast: xr.Dataset, path: PathLike) -> None:
    """Write what `predict` gives as compressed NetCDF-4, atomically."""
    encoding: dict[Any, dict[str, Any]] = {}
    for name, variable in nowcast.data_vars.items():
        if variable.ndim > 2:
            chunks = (*[1] * (variable.ndim - 2), *variable.shape[-2:])
            encoding[name] = {"zlib": True, "complevel": 1, "shuffle": False, "chunksizes": chunks}
    for name in ("time", "forecast_reference_time"):
        encoding[name] = {"units": "seconds since 1970-01-01", "dtype": "float64"}
    # A list of text is no attribute that every reader of NetCDF knows.
    notes = nowcast.attrs.get("notes", ())
    write_netcdf(nowcast.assign_attrs(notes=notes if isinstance(notes, str) else " ".join(notes)), path, encoding)


def is_nowcast(path: PathLike) -> bool:
    """Whether `write_nowcast` made this file."""
    try:
        with h5py.File(path) as file:
            return str(file.attrs.get("source")) in (SOURCE, str(SOURCE.encode()))
    except OSError:
        return False
