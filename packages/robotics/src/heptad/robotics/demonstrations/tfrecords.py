"""TFRecord files. A record is its length (8 bytes), a checksum of that, its content, and a checksum of that."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from heptad.shared.errors import InputError

from . import limits
from .storage import check_file, reading

_HEADER = struct.Struct("<QI")


def records(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each record's offset and its verified content."""
    with reading(path):
        if path.stat().st_size:
            check_file(path)
        with path.open("rb") as stream:
            number, size = 0, os.fstat(stream.fileno()).st_size
            while (offset := stream.tell()) < size:
                yield offset, _read(stream, f"{path}, record {number}")
                number += 1


def record_at(path: Path, offset: int, number: int) -> bytes:
    """Return the verified content of the record at an offset."""
    with reading(path), path.open("rb") as stream:
        stream.seek(offset)
        return _read(stream, f"{path}, record {number}")


def _read(stream: BinaryIO, place: str) -> bytes:
    place += f" (at byte {stream.tell():,})"
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise InputError(f"{place}: is truncated inside its header")
    length, checksum = _HEADER.unpack(header)
    if checksum != _masked_crc(header[:8]):
        hint = ". If the file is compressed with gzip, unpack it first" if header.startswith(b"\x1f\x8b") else ""
        raise InputError(f"{place}: is corrupt: the checksum of its length is wrong{hint}")
    if length > limits.BLOCK_BYTES:
        raise InputError(f"{place}: holds {length:,} bytes, more than the limit of {limits.BLOCK_BYTES:,}")
    if (left := os.fstat(stream.fileno()).st_size - stream.tell()) < length + 4:
        raise InputError(f"{place}: is truncated: it needs {length + 4:,} more bytes, and the file has {left:,}")
    content = stream.read(length)
    if int.from_bytes(stream.read(4), "little") != _masked_crc(content):
        raise InputError(f"{place}: is corrupt: the checksum of its content is wrong")
    return content


def _masked_crc(content: bytes) -> int:
    crc = int(google_crc32c.value(content))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
