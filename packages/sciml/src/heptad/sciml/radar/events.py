"""Events as .npz: `code` (frames, rows, columns) is twice the dBZ of Z = 200 R^1.6, and `time` seconds since 1970."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from heptad.shared import InputError
from heptad.shared.npy import read_header

from .files import MAX_UNPACKED, OtherContent, decoding, unpacked
from .grids import Grid, checked_shape
from .source import Array, Options, Source, seconds

PIXEL_KM = 2.0


def _load(path: Path, indices: Sequence[int]) -> Iterator[Array]:
    rate = ((10 ** (np.arange(256) / 20) / 200) ** (1 / 1.6)).astype(np.float32)
    rate[[0, 255]] = 0, np.nan
    with decoding(path), np.load(unpacked(path), allow_pickle=False) as archive:
        code = archive["code"]
    for index in indices:
        yield rate[code[index]]


def describe(path: Path, options: Options) -> Source:
    """Describe an event from its times and the header of its codes."""
    with decoding(path), zipfile.ZipFile(unpacked(path)) as archive:
        if not {"code.npy", "time.npy"} <= set(archive.namelist()):
            held = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:8])
            raise OtherContent(f"{path}: holds {held}, but an event has the arrays code and time")
        with archive.open("code.npy") as codes, archive.open("time.npy") as clock:
            (shape, _, kind), (length, _, time_kind) = read_header(codes), read_header(clock)
            if len(shape) != 3 or kind != np.uint8:
                raise InputError(f"{path}: code is {kind} of shape {shape}, not uint8 (frames, rows, columns)")
            if math.prod(shape) > MAX_UNPACKED:
                raise InputError(f"{path}: code has more than the limit of {MAX_UNPACKED:,} values")
            grid = Grid(checked_shape(path, shape[1:]), pixel_km=PIXEL_KM)
            if length != shape[:1] or time_kind.kind not in "iufM":
                raise InputError(f"{path}: time is {time_kind} of shape {length}, not {shape[0]} seconds since 1970")
            times = np.frombuffer(clock.read(shape[0] * time_kind.itemsize), time_kind, shape[0])
    if time_kind.kind != "M":
        times = np.nan_to_num(np.round(times), nan=-1e12).clip(-1e12, 1e12).astype("int64").astype("datetime64[s]")
    load = partial(_load, path)
    return Source(str(path), "events npz", grid, seconds(times), "mm/h", load, fixed_unit=True, event=path.name)
