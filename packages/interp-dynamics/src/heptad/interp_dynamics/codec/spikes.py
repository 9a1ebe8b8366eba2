"""Reading a stimulus, its frame times and each cell's spike times, and counting the spikes in each frame."""

import io
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, read_bytes, read_text, uncompressed_name
from heptad.shared.npy import read_header

MOST_BYTES, MOST_VALUES = 1 << 32, 1 << 29
UNITS = {"s": 1.0, "ms": 1e-3}
# An axis is taken for time if it is this many times as long as any other.
CLEARLY_LONGER = 10
_NUMBER = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# A spreadsheet's errors begin with # too.
_REMARK = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")

Values = NDArray[np.float64]
Entries = dict[str, tuple[tuple[int, ...], Callable[[], Any]]]


def file_and_name(source: PathLike) -> tuple[Path, str | None]:
    """Split `file.mat:name`."""
    match = re.fullmatch(r"(.+\.mat):(\w+)", str(source), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match and not Path(source).exists() else (Path(source), None)


def read_array(source: PathLike) -> Values:
    """Return the numbers of a .npy file, of a .mat file's one array or of `file.mat:name`, or of a text table."""
    path, name = file_and_name(source)
    kind = uncompressed_name(path).suffix.lower()
    if kind in (".npy", ".mat"):
        stream = io.BytesIO(read_bytes(path, limit=MOST_BYTES))
        try:
            values = _chosen(path, _numpy(stream) if kind == ".npy" else _matlab(stream), name)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the libraries raise errors of many kinds on a damaged file
            raise InputError(f"{path}: cannot be read as a {kind} file of numbers ({error})") from None
    else:
        values = _table(path)
    if not values.size or not np.isfinite(values).all():
        raise InputError(f"{path}: holds {'NaN or infinity' if values.size else 'no numbers'}")
    return values


def _numpy(stream: io.BytesIO) -> Entries:
    shape = read_header(stream)[0]
    stream.seek(0)
    return {"array": (shape, partial(np.lib.format.read_array, stream, allow_pickle=False))}


def _matlab(stream: io.BytesIO) -> Entries:
    import h5py
    from scipy.io import loadmat, whosmat

    if bytes(stream.getbuffer()[512:516]) == b"\x89HDF":
        file = h5py.File(stream, "r")
        plain = [key for key in file if isinstance(file.get(key, getlink=True), h5py.HardLink)]
        sets = [key for key in plain if isinstance(file[key], h5py.Dataset) and file[key].dtype.kind in "iuf"]
        numeric = [key for key in sets if file[key].attrs.get("MATLAB_class") != b"char" and not file[key].external]
        return {key: (file[key].shape, partial(lambda key: file[key][()].T, key)) for key in numeric}
    return {
        key: (shape, partial(lambda key: loadmat(stream, variable_names=[key])[key], key))
        for key, shape, kind in whosmat(stream)
        if kind not in ("char", "cell", "struct", "sparse")
    }


def _chosen(path: Path, entries: Entries, name: str | None) -> Values:
    arrays = [key for key, (shape, _) in entries.items() if math.prod(shape) > 1] or list(entries)
    if name not in entries and (name or len(arrays) != 1):
        raise InputError(f"{path}: its arrays are {', '.join(arrays[:12]) or 'none'}; name one, as in {path.name}:NAME")
    shape, load = entries[name or arrays[0]]
    if math.prod(map(int, shape)) > MOST_VALUES:
        raise InputError(f"{path}: holds more than the limit of {MOST_VALUES:,} values")
    if (values := np.asarray(load())).dtype.kind not in "biuf":
        raise InputError(f"{path}: holds {values.dtype}, not real numbers")
    return values.astype(np.float64)


def _table(path: Path) -> Values:
    """The first lines may be a title and headings. One with a number in it is never skipped: it may be a frame."""
    rows: list[list[float]] = []
    text = read_text(path, limit=MOST_VALUES).replace('"', "").replace("−", "-")
    for number, line in enumerate(text.split("\n"), 1):
        if ";" in line or "\t" in line.strip():
            line = line.replace(",", ".")
        cells = re.split(r" *[,;\t] *| +", _REMARK.sub("", line).strip().rstrip(",;\t "))
        if cells == [""] or not (rows or any(map(_NUMBER.fullmatch, cells))):
            continue
        try:
            rows.append([float(cell) for cell in cells])
        except ValueError:
            raise InputError(f"{path}, line {number}: {line[:40]!r} is neither numbers nor a # remark") from None
        if len(cells) != len(rows[0]):
            raise InputError(f"{path}, line {number}: has {len(cells)} numbers, and the first row {len(rows[0])}")
    return np.array(rows)


def read_times(source: PathLike) -> Values:
    """Return a row or a column of times."""
    values = read_array(source)
    if values.size != max(values.shape, default=1):
        raise InputError(f"{source}: has the shape {values.shape}; give one column of times, with decimal points")
    return values.ravel()


def read_recording(
    stimulus: PathLike,
    spikes: Sequence[PathLike],
    *,
    frame_times: PathLike | None = None,
    frame_rate: float | None = None,
    unit: str = "s",
    start: float = 0.0,
    time_axis: int | None = None,
) -> tuple[Values, NDArray[np.int64]]:
    """Return the stimulus with frames on its first axis, and the counts (frames, cells).

    Spike times are in seconds, and `frame_times` in `unit`. `start` seconds are added to the times of the frames.
    """
    if (frame_times is None) == (frame_rate is None):
        raise InputError("say when the frames were shown, by either --frame-times or --frame-rate")
    if unit not in UNITS:
        raise InputError(f"the unit of the frame times must be {' or '.join(UNITS)}, not {unit!r}")
    frames = _time_first(stimulus, np.atleast_1d(read_array(stimulus)), time_axis)
    if frame_times is not None:
        times = start + UNITS[unit] * read_times(frame_times)
        if len(times) < max(2, len(frames)) or not (np.diff(times) > 0).all():
            raise InputError(f"{frame_times}: must hold a rising time for each of the {len(frames):,} frames")
    elif frame_rate is not None and 0 < frame_rate < math.inf and math.isfinite(start):
        times = start + np.arange(len(frames) + 1) / frame_rate
    else:
        raise InputError(f"the frame rate must be above 0 and the start finite, not {frame_rate} and {start}")
    edges = np.append(times, times[-1] + np.median(np.diff(times)))[: len(frames) + 1]
    if len(frames) > 1 and edges[-1] - edges[0] > len(frames):
        raise InputError("the frames last more than a second each; for times in milliseconds pass --frame-unit ms")
    counts = []
    for source in spikes:
        fired = read_times(source)
        counts.append(np.histogram(fired, edges)[0])
        if not counts[-1].any() or fired.max() > 100 * edges[-1]:
            raise InputError(
                f"{source}: its spikes run from {fired.min():g} to {fired.max():g}, and the frames from "
                f"{edges[0]:g} to {edges[-1]:g} s; spike times must be in seconds, on the clock of the frames"
            )
    return frames, np.column_stack(counts)


def _time_first(source: PathLike, values: Values, axis: int | None) -> Values:
    if axis is None:
        axis = int(np.argmax(values.shape))
        if values.ndim > 1 and values.shape[axis] < CLEARLY_LONGER * sorted(values.shape)[-2]:
            raise InputError(f"{source}: has the shape {values.shape}; say which axis is time with --time-axis")
    if not -values.ndim <= axis < values.ndim:
        raise InputError(f"{source}: has the shape {values.shape}, so time is not on axis {axis}")
    return np.moveaxis(values, axis, 0)
