"""Reading files as people save them, and writing them without ever leaving half of one."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from heptad.shared.errors import InputError

PathLike = str | os.PathLike[str]

# suffix: (the bytes that such a stream may start with, its opener)
_COMPRESSION: dict[str, tuple[tuple[bytes, ...], Callable[..., Any]]] = {
    ".gz": ((b"\x1f\x8b",), gzip.open),
    ".xz": ((b"\xfd7zXZ\x00",), lzma.open),
    ".bz2": (tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), bz2.open),
}
_CHUNK = 1 << 24


def expanded(path: PathLike) -> Path:
    """Return a path with ~ for its home folder. Unlike `Path.expanduser`, this takes a file named ~take1 too."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def uncompressed_name(path: PathLike) -> Path:
    """Return `path` without a final .gz, .xz or .bz2."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION else path


def natural(text: str) -> tuple[list[str | int], str]:
    """Return a key that sorts run2 before run10, whatever the letter case."""
    parts = re.split(r"([0-9]{1,30})", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], text


def natural_cased(name: object) -> str:
    """Like `natural`, with capitals first. Splits and checkpoints rest on both orders, so neither may change."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(name))


def opener_of(start: bytes) -> Callable[..., Any] | None:
    """Return what opens a compressed stream with these first ten bytes, or None for a plain one."""
    return next((opener for magic, opener in _COMPRESSION.values() if start.startswith(magic)), None)


@contextmanager
def open_unpacked(path: PathLike) -> Iterator[IO[bytes]]:
    """Give a stream of a file's content, unpacked if it is compressed. A failure within the block names the file."""
    try:
        with Path(path).open("rb") as raw:
            opener = opener_of(raw.peek(10))
            yield opener(raw) if opener else raw
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the compressed data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None


def read_bytes(path: PathLike, *, limit: int) -> bytes:
    """Return a file's content, unpacked if it is compressed. More than `limit` bytes are refused."""
    chunks: list[bytes] = []
    with open_unpacked(path) as stream:
        size, unpacked = os.fstat(stream.fileno()).st_size, 0
        while max(size, unpacked) <= limit and (chunk := stream.read(min(_CHUNK, limit + 1))):
            chunks.append(chunk)
            unpacked += len(chunk)
    if max(size, unpacked) > limit:
        raise InputError(f"{path}: holds more than the limit of {limit:,} bytes")
    return b"".join(chunks)


def read_text(path: PathLike, *, limit: int) -> str:
    """Return a text file with plain newlines, from UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    data = read_bytes(path, limit=limit)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data[:8].count(0) == 4:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    hint = ". Unpack a zip archive first, and save a workbook as CSV" if data.startswith(b"PK") else ""
    raise InputError(f"{path}: is not a text file{hint}")


def check_outputs(outputs: Iterable[PathLike | None], *, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input or each other."""
    sources = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    taken = set()
    for output in (Path(path) for path in outputs if path is not None):
        if output.is_dir():
            raise InputError(f"{output}: is a folder; give a file name")
        if output.exists() and not output.is_file():
            raise InputError(f"{output}: is not an ordinary file; give a file name")
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output}: is also an input; give another name")
        if output.resolve() in taken:
            raise InputError(f"{output}: is named for two outputs")
        taken.add(output.resolve())
        folder = next(parent for parent in output.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{output}: cannot be written, since {folder} is not a writable folder")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Give a binary stream that replaces `path` only if the block ends well. The name decides on compression."""
    check_outputs([path])
    target = Path(path).resolve()
    temporary = target.with_name(f".heptad-{secrets.token_hex(6)}.part")
    compression = _COMPRESSION.get(Path(path).suffix.lower())
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as raw:
                if compression:
                    with compression[1](raw, "wb") as packed:
                        yield packed
                else:
                    yield raw
                raw.flush()
                os.fsync(raw.fileno())
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None
