"""The top of a text file: whether it lists files or holds signals, and how its rows are to be read."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from heptad.shared import InputError
from heptad.shared.files import open_unpacked

from ..channels import is_electrode
from .table import FILE_HEADINGS

HEAD_CHARACTERS = 1 << 18
WHITESPACE = " "
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"\d[\d\s:./T,+Z-]{6,40}( ?[AP]M| UTC)?", re.ASCII)


@dataclass(frozen=True)
class Header:
    """`names` is empty if no row names the columns. The data follow `skip` lines, which are the `preamble`."""

    delimiter: str
    decimal: str
    names: list[str]
    width: int
    skip: int
    preamble: str


@contextmanager
def text_stream(path: Path) -> Iterator[IO[str]]:
    """Give a text file as a stream with plain newlines, from UTF-8, UTF-16 or Windows-1252."""
    with open_unpacked(path) as stream:
        start = stream.read(1 << 14)
        stream.seek(0)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif start[:8].count(0) == 4:
            encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"
        else:
            encoding = "cp1252" if "\ufffd" in start.decode(errors="replace")[:-1] else "utf-8-sig"
        yield io.TextIOWrapper(stream, encoding, errors="replace")


def _head(path: Path) -> list[str]:
    with text_stream(path) as stream:
        text = stream.read(HEAD_CHARACTERS)
    if "\0" in text:
        raise InputError(f"{path}: is not a text file")
    return text.split("\n")[: -1 if len(text) == HEAD_CHARACTERS else None][:400]


def split_cells(line: str, delimiter: str) -> list[str]:
    """Return a line's cells without their quotes and spaces."""
    if delimiter == WHITESPACE:
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _is_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    numbers = sum(bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell)) for cell in filled)
    return 2 * numbers >= len(filled) > 0


def lists_files(path: Path) -> bool:
    """Whether one of the first rows heads a column `file`, and the rows below name files."""
    try:
        lines = _head(path)
    except InputError:
        return False
    for number, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            keys = [re.sub(r"[(\[].*|[\W_]+", "", cell.casefold()) for cell in split_cells(line, delimiter)]
            for place in (place for place, key in enumerate(keys) if key in FILE_HEADINGS):
                below = [split_cells(row, delimiter)[place : place + 1] for row in lines[number + 1 : number + 6]]
                named = any(re.search(r"\.[A-Za-z]\w{1,4}$", cell) for cells in below for cell in cells)
                if named or ({"subject", "label"} & set(keys) and len(keys) < 8):
                    return True
    return False


def names_eeg(path: Path) -> bool:
    """Whether the top of a text file names electrodes or a headset."""
    words = re.findall(r"[A-Za-z0-9]+", read_header(path).preamble)
    return any(is_electrode(word) or word.lower() in ("eeg", "exg", "openbci") for word in words)


def holds_signals(path: Path) -> bool:
    """Whether a text file in a folder looks like a recording: many rows of numbers, and no people or events."""
    try:
        header, lines = read_header(path), _head(path)
    except InputError:
        return False
    keys = {name.casefold() for name in header.names}
    listing = keys & {"onset", "duration", "participant_id", "age", "sex", "gender", "latency", "accuracy", "predicted"}
    return not listing and len(lines) - header.skip > 50


def read_header(path: Path) -> Header:
    """Find the delimiter, the decimal mark, and the row that names the columns below any title or comments."""
    lines = _head(path)
    body = [(number, line) for number, line in enumerate(lines) if line.strip() and line.lstrip('" ')[:1] not in "%#"]
    best: tuple[int, str, list[tuple[int, list[str]]]] = (0, "", [])
    # Commas come late, since they may be decimal marks.
    for delimiter in f"\t;|,{WHITESPACE}":
        rows = [(number, cells) for number, line in body if _is_data(cells := split_cells(line, delimiter))]
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0
        if width > best[0] <= 1:
            best = (width, delimiter, [(number, cells) for number, cells in rows if 2 * len(cells) > width])
    width, delimiter, rows = best
    if not rows:
        raise InputError(f"{path}: holds no rows of numbers" if any(map(str.strip, lines)) else f"{path}: is empty")
    skip = rows[0][0]
    names = _names([line for line in lines[:skip] if line.strip(f" \t{delimiter}")], delimiter, rows[0][1])
    # One heading over pairs such as 1,5 is one column with decimal commas.
    one_heading = not names and skip and re.fullmatch(r"[^,%#]+", lines[skip - 1])
    if one_heading and (width, delimiter) == (2, ",") and all(cells[-1].isdecimal() for _, cells in rows):
        return Header(";", ",", [lines[skip - 1].strip()], 1, skip, "\n".join(lines[:skip]))
    if not names and len(rows) > 1 and _numbers_columns(rows[0][1], rows[1][1]):
        names, skip = rows[0][1], skip + 1
    commas, points = (
        sum(bool(re.fullmatch(rf"[-+−]?\d*[{mark}]\d+([eE][-+]?\d+)?", cell)) for _, cells in rows for cell in cells)
        for mark in ",."
    )
    width = max(len(names), *(len(cells) for _, cells in rows)) if not names else len(names)
    return Header(delimiter, "," if commas and commas >= points else ".", names, width, skip, "\n".join(lines[:skip]))


def _names(above: list[str], delimiter: str, first: list[str]) -> list[str]:
    """Return the headings: the fullest of the last lines above the data, so that a row of units is passed over."""
    filled = max((place + 1 for place, cell in enumerate(first) if cell), default=0)
    for line in reversed(above[-3:]):
        cells = split_cells(line.lstrip("%#"), delimiter)
        named = [cell for cell in cells if cell]
        units = sum(bool(re.fullmatch(r"[(\[]?(-|[mµμun]?[sV]|sec|Hz)[)\]]?", cell)) for cell in named)
        remark = line[0] in "%#" and (len(cells) != filled or "=" in line or len(cells) == 1)
        if len(cells) >= filled and 2 * len(named) >= filled > 0 and 2 * units < len(named) and not remark:
            return cells
    return []


def _numbers_columns(cells: list[str], below: list[str]) -> bool:
    """Whether a row of numbers heads the columns: `time,1,2,3`, or `0,1,2` as pandas writes it."""
    if any(not _is_data([cell]) and _is_data([under]) for cell, under in zip(cells, below, strict=False) if cell):
        return True
    named = cells[1:] if cells[0] == "" else cells
    return len(named) > 2 and any(named == [str(start + place) for place in range(len(named))] for start in (0, 1))
