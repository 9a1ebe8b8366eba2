"""Finding radar files, and telling their container from their first bytes."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from heptad.shared import InputError
from heptad.shared.files import PathLike, opener_of, read_bytes, uncompressed_name

Paths = PathLike | Iterable[PathLike]

MAX_UNPACKED = 2 << 30
_CONTAINERS = {
    # HDF5 may follow a user block, and GRIB the heading of a WMO bulletin.
    "hdf5": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n",
    "netcdf": rb"CDF[\x01\x02\x05]",
    "gif": rb"GIF8[79]a",
    "pgm": rb"P5\s+[#\d]",
    "npz": rb"PK\x03\x04.{26}\w+\.npy",
    "grib": rb".{0,80}GRIB...[\x01\x02]",
}
# A file with such a name is meant to be read, so it is reported if it is empty or damaged.
_SUFFIXES = {".h5", ".hdf", ".hdf5", ".nc", ".nc4", ".gif", ".pgm", ".npz", ".grib", ".grib2", ".grb", ".grb2"}
_STAMP = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T]?(\d\d)[-_:]?(\d\d)")


class OtherContent(InputError):
    """A sound file that holds no composite that can be read. In a folder it is passed over."""


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Turn whatever a library raises on damaged data into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{name}: does not fit in this machine's memory") from None
    except Exception as error:
        raise InputError(f"{name}: is damaged or cut short ({error or type(error).__name__})") from None


def _opener(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as stream:
        return opener_of(stream.read(10))


def head(path: Path, size: int) -> bytes:
    """Return the first bytes of a file, unpacked if it is compressed."""
    with decoding(path), (_opener(path) or open)(path, "rb") as stream:
        return bytes(stream.read(size))


def unpacked(path: Path) -> Path | io.BytesIO:
    """Return a plain file's path, so that it is read only in part, or the content of a compressed one."""
    return io.BytesIO(read_bytes(path, limit=MAX_UNPACKED)) if _opener(path) else path


def container(path: Path) -> str | None:
    """Return the kind of container that a file is by its content."""
    start = head(path, 2056)
    return next((kind for kind, pattern in _CONTAINERS.items() if re.match(pattern, start, re.DOTALL)), None)


def named_time(path: Path) -> datetime | None:
    """Return the time in a name such as radar_202405011205.nc."""
    for match in _STAMP.finditer(path.name):
        with suppress(ValueError):
            return datetime.strptime("".join(match.groups()), "%Y%m%d%H%M")
    return None


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def _is_radar(path: Path) -> bool:
    if uncompressed_name(path).suffix.lower() in _SUFFIXES:
        return True
    try:
        return container(path) is not None
    except InputError:
        return False


def radar_files(paths: Paths) -> list[Path]:
    """Return the files that are named, and the radar files at any depth of the folders that are, each once."""
    found: dict[Path, Path] = {}
    for path in listed(paths):
        if path.is_dir():
            visible = (each for each in path.rglob("*") if not any(p[0] == "." for p in each.relative_to(path).parts))
            files = sorted(each for each in visible if each.is_file() and _is_radar(each))
            if not files:
                raise InputError(f"{path}: holds no radar files (HDF5, NetCDF, PGM, GIF or npz)")
        elif path.is_file():
            files = [path]
        else:
            raise InputError(f"{path}: {'is not an ordinary file' if path.exists() else 'no such file or folder'}")
        for file in files:
            found.setdefault(file.resolve(), file)
    if not found:
        raise InputError("no radar file was given")
    return list(found.values())
