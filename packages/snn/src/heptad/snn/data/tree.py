"""The files below a folder or inside an archive, behind one interface."""

import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from heptad.shared.errors import InputError
from heptad.shared.files import read_bytes, uncompressed_name

MOST_FILES = 2_000_000
MOST_ARCHIVE_BYTES = 1 << 32
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|thumbs\.db|desktop\.ini|(readme|licen[cs]e)([._-].*)?\.(md|txt|rst|pdf|html)"
    r"|readme|licen[cs]e",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    """A file on disk, or a member of an archive."""

    name: str  # relative to what the user gave, with forward slashes
    place: str  # what an error calls it, and its path if it is on disk
    member: Callable[[], bytes] | None = None

    @cached_property
    def base(self) -> str:
        """The name without its folders, or any suffix of compression, in lower case."""
        return re.sub(r"\.(gz|xz|bz2)$", "", self.name.rpartition("/")[2].lower())

    @cached_property
    def suffix(self) -> str:
        """The suffix that tells the format."""
        return "".join(self.base.rpartition(".")[1:]) if "." in self.base else ""

    @property
    def packed(self) -> bool:
        """Whether the name says that it is compressed."""
        return self.name.lower().endswith((".gz", ".xz", ".bz2"))

    def read(self, limit: int) -> bytes:
        """Return the content, unpacked."""
        if self.packed and self.member is None:
            return read_bytes(self.place, limit=limit)
        if self.packed:
            with ExitStack() as stack:
                path = _temporary(self._raw(limit), stack)
                try:
                    return read_bytes(path, limit=limit)
                except InputError as error:
                    raise InputError(str(error).replace(str(path), self.place)) from None
        return self._raw(limit)

    def on_disk(self, limit: int, stack: ExitStack) -> Path:
        """Return a path with the unpacked content, for libraries that open files themselves."""
        return _temporary(self.read(limit), stack) if self.member or self.packed else Path(self.place)

    def _raw(self, limit: int) -> bytes:
        # The name decides on unpacking, since a headerless recording can begin with the same two bytes as gzip.
        try:
            if self.member is None and Path(self.place).stat().st_size <= limit:
                return Path(self.place).read_bytes()
            if self.member and len(content := self.member()) <= limit:
                return content
        except DAMAGE as error:
            raise InputError(f"{self.place}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
        raise InputError(f"{self.place}: holds more than the limit of {limit:,} bytes")


def _temporary(content: bytes, stack: ExitStack) -> Path:
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="heptad-"))) / "unpacked"
    path.write_bytes(content)
    return path


def walk(folder: Path) -> list[File]:
    """Return the files below a folder, without clutter. Links are followed, except back to a folder above."""
    files: list[File] = []
    pending = [(folder, "", frozenset[Path]())]
    while pending:
        here, prefix, above = pending.pop()
        if (real := here.resolve()) in above:
            continue
        try:
            with os.scandir(here) as found:
                for item in (item for item in found if not _CLUTTER.fullmatch(item.name)):
                    if item.is_dir():
                        pending.append((Path(item.path), f"{prefix}{item.name}/", above | {real}))
                    elif item.is_file() or not Path(item.path).exists():
                        files.append(File(prefix + item.name, item.path))
        except OSError as error:
            raise InputError(f"{here}: cannot be read: {error.strerror}") from None
        if len(files) > MOST_FILES:
            raise InputError(f"{folder}: holds more than the limit of {MOST_FILES:,} files")
    return files


def members(archive: File, stack: ExitStack) -> list[File]:
    """Return the files in a zip or tar archive, without clutter. Nothing is written under a member's name."""
    files: list[File] = []
    total = 0
    try:
        for name, size, opener in _contents(archive, stack):
            total += size + 512
            if total > MOST_ARCHIVE_BYTES or len(files) >= MOST_FILES:
                raise InputError(
                    f"{archive.place}: holds more than the limit of {MOST_ARCHIVE_BYTES >> 30} GiB or "
                    f"{MOST_FILES:,} files; unpack it, and pass the folder"
                )
            parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
            if parts and not any(_CLUTTER.fullmatch(part) for part in parts):
                # A compressed tar can only be read in order, so its members are kept in memory.
                member = opener if archive.suffix == ".zip" else partial(bytes, opener())
                files.append(File("/".join(parts), f"{archive.place}/{'/'.join(parts)}", member))
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{archive.place}: the archive is damaged or cut short ({error})".split("\n")[0]) from None
    return files


def _contents(archive: File, stack: ExitStack) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    if archive.suffix == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(archive.on_disk(MOST_ARCHIVE_BYTES, stack)))
        for info in zipped.infolist():
            if not info.is_dir():
                yield info.filename, info.file_size, partial(zipped.read, info)
        return
    with tarfile.open(archive.place) as tar:
        for item in tar:
            if item.isfile() and (stream := tar.extractfile(item)):
                yield item.name, item.size, stream.read


def without_packed_copies(files: list[File]) -> list[File]:
    """Drop x.gz where x is there too, as downloaders leave them."""
    names = {file.name for file in files}
    return [file for file in files if not (file.packed and uncompressed_name(file.name).as_posix() in names)]
