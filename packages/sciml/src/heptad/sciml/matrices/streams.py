"""Files that may be compressed, read a piece at a time: a table's text is many times the size of its counts."""

import codecs
import io
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from heptad.shared.errors import InputError
from heptad.shared.files import open_unpacked

MOST_BYTES = 1 << 36
LONGEST_LINE = 1 << 28


def _check_length(path: Path, length: int) -> None:
    if length > MOST_BYTES:
        raise InputError(f"{path}: holds more than the limit of {MOST_BYTES:,} bytes")


def beginning(path: Path) -> bytes:
    """Return the first bytes of a file's unpacked content."""
    with open_unpacked(path) as stream:
        return bytes(stream.read(512))


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Give the path of the file's content, which is a temporary copy if the file is compressed."""
    with tempfile.TemporaryDirectory() as folder:
        plain = path
        with open_unpacked(path) as stream:
            if not isinstance(stream, io.BufferedReader):
                plain = Path(folder, "content")
                with plain.open("wb") as copy:
                    while chunk := stream.read(1 << 22):
                        _check_length(path, copy.tell() + len(chunk))
                        copy.write(chunk)
        yield plain


def lines(path: Path) -> Generator[tuple[int, str], None, None]:
    """Yield the number and text of each line that holds more than delimiters, from UTF-8, UTF-16 or Windows-1252."""
    start = beginning(path)
    encoding = "utf-8-sig"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start[:8].count(0) == 4:
        encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
        length = 0
        try:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                _check_length(path, length := length + len(line))
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: is not text")
                if len(line) == LONGEST_LINE:
                    raise InputError(f"{path}, line {number}: is longer than the limit of {LONGEST_LINE:,} characters")
                if not line.isascii():
                    line = _recoded(line.encode("utf-8", "surrogateescape"))
                if line.strip(' \t,;|"\n\x1a'):
                    yield number, line.rstrip("\n\x1a")
        except UnicodeError:
            raise InputError(f"{path}: is not a text file") from None


def _recoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
