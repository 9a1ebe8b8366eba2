"""Writing NetCDF."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from heptad.shared.files import PathLike, atomic_write


def write_netcdf(dataset: xr.Dataset, path: PathLike, encoding: Mapping[Any, dict[str, Any]] | None = None) -> None:
    """Write NetCDF-4 atomically. The format has no complex numbers, so a complex u becomes u_real and u_imag."""
    for name, values in list(dataset.data_vars.items()):
        if np.iscomplexobj(values):
            imag = values.imag.where(values.real.notnull())
            dataset = dataset.drop_vars([name]).assign({f"{name}_real": values.real, f"{name}_imag": imag})
    encoding = dict(encoding or {})
    encoding |= {name: {"_FillValue": None} | encoding.get(name, {}) for name in dataset.coords}
    # HDF5 reads back what it writes, which a file that is open for writing alone does not allow.
    content = io.BytesIO()
    dataset.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    with atomic_write(path) as stream:
        stream.write(content.getbuffer())
