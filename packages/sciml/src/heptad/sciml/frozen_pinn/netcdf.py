"""Writing a solution on a grid as NetCDF."""

import io
from typing import TYPE_CHECKING

import numpy as np

from heptad.shared.files import PathLike, atomic_write

if TYPE_CHECKING:
    import xarray


def write_netcdf(dataset: "xarray.Dataset", path: PathLike) -> None:
    """Write NetCDF-4. The format has no complex numbers, so a complex u becomes u_real and u_imag."""
    for name, values in list(dataset.data_vars.items()):
        if np.iscomplexobj(values):
            imag = values.imag.where(values.real.notnull())
            dataset = dataset.drop_vars([name]).assign({f"{name}_real": values.real, f"{name}_imag": imag})
    # HDF5 reads back what it writes, which a file that is open for writing alone does not allow.
    content = io.BytesIO()
    dataset.to_netcdf(content, engine="h5netcdf", encoding={name: {"_FillValue": None} for name in dataset.coords})
    with atomic_write(path) as stream:
        stream.write(content.getbuffer())
