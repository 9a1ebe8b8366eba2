"""The named arrays of .npz and .mat files. An entry is loaded when it is called."""

import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import read_bytes
from heptad.shared.npy import read_header

from .request import MOST_BYTES, Request

Entries = dict[str, Callable[[], Any]]


def numpy_entries(request: Request) -> Entries:
    try:
        archive = zipfile.ZipFile(io.BytesIO(read_bytes(request.path, limit=MOST_BYTES)))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise request.error("is not a .npz archive, or is cut short") from None

    def load(member: str) -> Any:
        name = member.removesuffix(".npy")
        try:
            with archive.open(member) as stream:
                shape, _, dtype = read_header(stream)
                if dtype.hasobject:
                    raise request.error(
                        f"{name!r} holds Python objects, which are never unpickled. Save trials of different lengths "
                        f"as {name}_0, {name}_1, …, or pad them with NaN"
                    )
                request.limit(math.prod(shape) * max(1, dtype.itemsize / 8))
                stream.seek(0)
                return np.lib.format.read_array(stream, allow_pickle=False)
        except InputError:
            raise
        except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise request.error(f"the array {name!r} is damaged ({error})") from None

    return {member.removesuffix(".npy"): partial(load, member) for member in archive.namelist()}


def matlab_entries(request: Request) -> Entries:
    """Fields are named `struct.field`. A cell array, or a field of a struct array, is a list."""
    content = read_bytes(request.path, limit=MOST_BYTES)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            variables = _version_7_3(request) if content[512:516] == b"\x89HDF" else _version_5(request, content)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The readers raise every kind of error on a damaged file.
        octave = " From Octave, save with -v7." if content.startswith(b"#") else ""
        raise request.error(f"cannot be read as a MATLAB file ({error}).{octave}") from None
    kept = {name: value for name, value in variables.items() if not name.startswith("__")}
    return {name: partial(_dense, request, value) for name, value in _flattened("", kept)}


def _version_5(request: Request, content: bytes) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    request.limit(sum(math.prod(map(int, shape)) for _, shape, _ in whosmat(io.BytesIO(content))))
    return dict(loadmat(io.BytesIO(content), simplify_cells=True))


def _version_7_3(request: Request) -> dict[str, Any]:
    import h5py
    from pymatreader import read_mat

    sizes: list[int] = []
    with h5py.File(request.path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0) or 0))
    request.limit(sum(sizes))
    return dict(read_mat(str(request.path)))


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.ravel(order="F"))
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {key: [item[key] for item in value] for key in value[0] if all(key in item for item in value)}
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, inner)
    else:
        yield name, value


def _dense(request: Request, value: Any) -> Any:
    if isinstance(value, list):
        return [_dense(request, item) for item in value]
    if hasattr(value, "toarray"):
        request.limit(math.prod(value.shape))
        return value.toarray()
    return value
