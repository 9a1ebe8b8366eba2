"""The files of a data set: their names, their metadata, and the ways in which a download leaves them unusable."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from heptad.shared.errors import InputError
from heptad.shared.files import read_text

from . import limits

_FIELD = re.compile(r"\{(\w+)(?::(0?\d?)d)?\}")
_MALFORMED: tuple[type[Exception], ...] = (
    OSError,
    ValueError,
    TypeError,
    AttributeError,
    IndexError,
    OverflowError,
    RecursionError,
)
_LFS = "version https://git-lfs"
_POINTER = "is a Git LFS pointer, not the data. Run `git lfs pull` in the data set's folder"


def check_file(path: Path, purpose: str = "") -> None:
    """Refuse a file that is missing, empty or only a pointer to its content."""
    with reading(path):
        if not path.is_file():
            raise InputError(f"{path}: is missing" + (f"; it should hold {purpose}" if purpose else ""))
        with path.open("rb") as stream:
            start = stream.read(len(_LFS))
    if start == _LFS.encode():
        raise InputError(f"{path}: {_POINTER}")
    if not start:
        raise InputError(f"{path}: is empty")


@contextmanager
def reading(place: Path | str, *errors: type[Exception]) -> Iterator[None]:
    """Name the place when what is read there turns out to lack a field, to be of another kind or to be damaged."""
    caught = _MALFORMED + errors
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place}: lacks {error}") from None
    except caught as error:
        raise InputError(f"{place}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Return the one object in a JSON file."""
    check_file(path)
    objects = list(read_objects(path))
    if len(objects) != 1:
        raise InputError(f"{path}: should hold one JSON object, but holds {len(objects)}")
    return objects[0][1]


def read_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the JSON objects that follow each other in a file, each with the line on which it starts."""
    text = read_text(path, limit=limits.METADATA_BYTES)
    if text.startswith(_LFS):
        raise InputError(f"{path}: {_POINTER}")
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while found := visible.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(f"{path}, line {getattr(error, 'lineno', line)}: is not valid JSON ({cause})") from None
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: should hold a JSON object, not {type(value).__name__}")
        yield line, value


def filled(root: Path, template: str, origin: Path, **fields: int | str) -> Path:
    """Return the file that a path template from `origin` names. Only `{name}` and `{name:03d}` are understood.

    The check is on the name, not on where links lead: in Hugging Face's cache every file is a link out of its folder.
    """

    def field(match: re.Match[str]) -> str:
        name, width = match.groups()
        if name not in fields:
            return match[0]
        return format(fields[name], f"{width}d" if width and isinstance(fields[name], int) else "")

    name = _FIELD.sub(field, template).replace("\\", "/")
    if "{" in name or "}" in name:
        raise InputError(f"{origin}: the path {template!r} may use only the fields {', '.join(fields)}")
    if ".." in name.split("/") or PureWindowsPath(name).anchor:
        raise InputError(f"{origin}: the path {name!r} leads out of the data set's folder")
    return root / name


def whole(value: Any) -> int:
    """Return a count or an index, which JSON writers also spell as "3" or 3.0."""
    number = float(value)
    if not number.is_integer():
        raise ValueError(f"{value!r} is not a whole number")
    return int(number)


def rate(value: Any) -> float | None:
    """Return frames per second, or None where the metadata gives no usable number."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 < number < math.inf else None


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join names for a message, with a count in place of those past `most`."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
