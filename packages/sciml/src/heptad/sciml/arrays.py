"""Named arrays from NumPy, MATLAB, NetCDF and HDF5 files. The content tells the format. Nothing is unpickled."""

import io
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_bytes, uncompressed_name
from heptad.shared.npy import read_header

MOST_BYTES = 1 << 32
MOST_VALUES = 1 << 28
_HDF5 = b"\x89HDF\r\n\x1a\n"
_MATLAB_NUMBERS = {
    "double",
    "single",
    "logical",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


@dataclass(frozen=True)
class Entry:
    """An array that has not been read yet. `dims` names its axes, in formats that do."""

    shape: tuple[int, ...]
    read: Callable[[], Any]
    dims: tuple[str, ...] = ()


@dataclass(frozen=True)
class Arrays:
    """The arrays of a file. Each is read when it is asked for, so the others may be of any kind or size."""

    path: PathLike
    entries: Mapping[str, Entry]

    def find(self, *names: str) -> str | None:
        """The first of `names` that the file has, in that letter case or else in only one other."""
        for name in names:
            alike = [key for key in self.entries if key.lower() == name.lower()]
            if name in alike or len(alike) == 1:
                return name if name in alike else alike[0]
        return None

    def __getitem__(self, name: str) -> NDArray[Any]:
        key = self.find(name)
        if key is None:
            raise InputError(f"{self.path}: has no array {name!r}; it holds {self.listing()}")
        entry = self.entries[key]
        if math.prod(entry.shape) > MOST_VALUES:
            raise InputError(
                f"{self.path}: {key} has shape {entry.shape}, more than the limit of {MOST_VALUES:,} values"
            )
        with _damage_named(f"{self.path}: {key}"):
            array = np.asarray(entry.read())
        if array.dtype.kind not in "biufc":
            raise InputError(f"{self.path}: {key} is not an array of numbers")
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def listing(self) -> str:
        names = [f"{name} {entry.shape}" for name, entry in self.entries.items()]
        return ", ".join(names[:20] + ["…"] * (len(names) > 20)) or "nothing"


def read_arrays(path: PathLike) -> Arrays:
    """Open .npz, .npy, .mat (versions 4 to 7.3), NetCDF 3 or 4, or HDF5, compressed or not.

    The array of a .npy file is named after the file. MATLAB arrays have the shapes that MATLAB shows, and the
    fields of a structure are named `structure.field`. NetCDF variables are unpacked, with NaN where one is missing.
    """
    content = read_bytes(path, limit=MOST_BYTES)
    with _damage_named(f"{path}:"):
        if content.startswith(b"\x93NUMPY"):
            entries = {uncompressed_name(path).stem: _npy(lambda: io.BytesIO(content))}
        elif content.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(content))
            members = [name for name in archive.namelist() if name.endswith(".npy") and "__MACOSX" not in name]
            entries = {name.removesuffix(".npy"): _npy(partial(archive.open, name)) for name in members}
        elif content.startswith((b"CDF\x01", b"CDF\x02")):
            entries = _netcdf(content, "scipy")
        elif _HDF5 in (content[:8], content[512:520]):
            entries = _hdf5(content)
        elif content[126:128] in (b"IM", b"MI") or (
            0 in content[:4] and uncompressed_name(path).suffix.lower() == ".mat"
        ):
            entries = _matlab(content)
        else:
            hint = "; convert CDF-5 with nccopy -k nc4" if content.startswith(b"CDF") else ""
            hint = "; in Octave, save with -v7" if content.startswith(b"# Created by Octave") else hint
            raise InputError(f"{path}: is not a NumPy, MATLAB, NetCDF or HDF5 file{hint}")
    return Arrays(path, entries)


@contextmanager
def _damage_named(place: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Exception as error:
        # The readers beneath document no set of exceptions for damaged files.
        raise InputError(f"{place} is damaged or cut short ({type(error).__name__}: {error})") from None


def _npy(opener: Callable[[], IO[bytes]]) -> Entry:
    with opener() as stream:
        shape, _, dtype = read_header(stream)

    def read() -> Any:
        with opener() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False) if dtype.kind in "biufc" else None

    return Entry(shape, read)


def _matlab(content: bytes) -> dict[str, Entry]:
    from scipy import sparse
    from scipy.io import loadmat, whosmat

    def read(name: str) -> Any:
        array = loadmat(io.BytesIO(content), variable_names=[name])[name]
        return array.toarray() if sparse.issparse(array) else array

    def fields(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
        if value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                if isinstance(inner := value[field].item(), np.ndarray):
                    yield from fields(f"{name}.{field}", inner)
        else:
            yield name, Entry(value.shape, lambda: value)

    entries: dict[str, Entry] = {}
    for name, shape, kind in whosmat(io.BytesIO(content)):
        if kind == "struct" and math.prod(shape) == 1:
            entries.update(fields(name, read(name)))
        else:
            entries[name] = Entry(tuple(map(int, shape)), partial(read, name))
    return entries


def _hdf5(content: bytes) -> dict[str, Entry]:
    import h5py

    file = h5py.File(io.BytesIO(content), "r")
    matlab = content.startswith(b"MATLAB")
    if not matlab and ("_NCProperties" in file.attrs or any("_Netcdf4Dimid" in item.attrs for item in _own(file))):
        return _netcdf(content, "h5netcdf")

    def read(dataset: Any) -> Any:
        kind = dataset.attrs.get("MATLAB_class", "double")
        if (kind.decode() if isinstance(kind, bytes) else kind) not in _MATLAB_NUMBERS:
            return None
        if dataset.external or dataset.is_virtual or dataset.dtype.itemsize > 32:
            return None
        if dataset.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        array = np.asarray(dataset[()])
        if array.dtype.names == ("real", "imag"):
            array = array["real"] + 1j * array["imag"]
        # MATLAB stores columns first, so HDF5 sees its axes in reverse.
        return array.T if matlab else array

    entries: dict[str, Entry] = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None and not name.startswith("#"):
            shape = item.shape[::-1] if matlab else item.shape
            entries[name.replace("/", ".") if matlab else name] = Entry(shape, partial(read, item))

    file.visititems(visit)
    return entries


def _own(file: Any) -> Iterator[Any]:
    """The file's top-level objects, without following links to other files."""
    import h5py

    return (file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink))


def _netcdf(content: bytes, engine: str) -> dict[str, Entry]:
    import xarray

    options: dict[str, Any] = {"phony_dims": "sort"} if engine == "h5netcdf" else {}
    dataset = xarray.open_dataset(
        io.BytesIO(content), engine=engine, decode_times=False, decode_timedelta=False, **options
    )
    return {
        str(name): Entry(variable.shape, variable.to_numpy, tuple(map(str, variable.dims)))
        for name, variable in dataset.variables.items()
    }
