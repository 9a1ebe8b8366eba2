"""Any table as columns of text, with or without a header."""

import csv
import io
import re
from collections import Counter
from os import PathLike as OsPath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heptad.shared import InputError
from heptad.shared.files import PathLike, read_text
from heptad.shared.tables import HEADER_ROWS, Table

from ...wording import counted
from . import calendars

MOST_BYTES = 1 << 29
NUMBER = re.compile(r"[-+−]?[.,]*\d[\d.,]*([eE][-+]?\d+)?%?")


def read_sheet(source: Any) -> tuple[Table, bool]:
    """Return the columns of a file, a DataFrame or an array, and whether they have headings."""
    if isinstance(source, str | OsPath):
        text = read_text(source, limit=MOST_BYTES)
        return _table(Path(source), text, _delimiter(text))
    if isinstance(source, np.ndarray) and source.ndim in (1, 2):
        source = pd.DataFrame(source)
    if not hasattr(source, "to_csv"):
        raise InputError(f"the table must be a path, a DataFrame or (steps, series), not {type(source).__name__}")
    counting = source.index.dtype.kind in "iu" and source.index.name is None
    return _table("the table", source.to_csv(index=not counting), ",", headed=True)


def words(heading: str) -> str:
    """Return a heading in small letters with spaces, without a remark in brackets: `storeID (old)` is `store id`."""
    return " ".join(re.sub(r"[(\[].*|_|(?<=[a-z])(?=[A-Z])", " ", heading).casefold().split())


def _rows(path: PathLike, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: is not a row of a CSV table ({error})") from None
    return [(line, row) for line, row in rows if any(row) and not (row[0].startswith("#") and not any(row[1:]))]


def _delimiter(text: str) -> str:
    """Return the delimiter that most of the first rows have. A comma comes last, as it may be a decimal mark."""
    head = [line for line in text[: 1 << 20].split("\n")[: 4 * HEADER_ROWS] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]
    found = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in unquoted) > len(head)), ",")
    one_column = (
        found == "," and head and "," not in head[0] and all(NUMBER.fullmatch(line.strip()) for line in head[1:])
    )
    return ";" if one_column and all(line.count(",") < 2 for line in head) else found


def _table(path: PathLike, text: str, delimiter: str, headed: bool | None = None) -> tuple[Table, bool]:
    """Return all columns, keyed by their places. Titles above the header are passed over."""
    rows = _rows(path, text, delimiter)
    if len(rows) < 3:
        raise InputError(f"{path}: has {counted(len(rows), 'row')}, which is no series")
    filled = Counter(sum(map(bool, row)) for _, row in rows).most_common(1)[0][0]
    first = next(
        n for n, (_, row) in enumerate(rows) if n >= HEADER_ROWS or 2 * sum(map(bool, row)) > filled or row[:1] == [""]
    )
    header, below = rows[first][1], rows[min(first + 1, len(rows) - 1)][1]
    if headed is None:
        counts = header == [str(number) for number in range(len(header))] and len(header) > 1
        headed = counts or any(cell and cell not in below and not _is_value(cell) for cell in header)
        # As pandas writes an index above columns that are called by numbers
        headed = headed or (not header[0] and bool(below[0]))
    rows = [(line, row) for line, row in rows[first + headed :] if not (headed and row == header)]
    if headed:
        # Rows of units or of groups may stand beside the headings, which are the row with the most different cells.
        more = next((n for n, (_, row) in enumerate(rows[:4]) if any(map(_is_value, filter(None, row)))), 0)
        header, rows = max([header, *(row for _, row in rows[:more])], key=lambda row: len({*row, ""})), rows[more:]
    width = max(
        len(row) - next(n for n, cell in enumerate(reversed(row)) if cell)
        for row in (header, rows[0][1] if rows else header)
    )
    if headed and width == len(header) + 1 and len({len(row) for _, row in rows}) == 1:
        header = ["", *header]  # as R writes a table with row names
    header = [*header, *[""] * width][:width] if headed else [str(place + 1) for place in range(width)]
    for line, row in rows:
        if any(row[width:]):
            raise InputError(f"{path}, line {line}: has {len(row)} cells under {width} headings")
    if len(rows) < 2:
        raise InputError(f"{path}: has no rows below its header")
    columns = {str(place): [row[place] if place < len(row) else "" for _, row in rows] for place in range(width)}
    table = Table(path, delimiter, [line for line, _ in rows], columns, dict(zip(columns, header, strict=True)), [])
    table.drop_total("0", ())
    return table, headed


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in ("na", "nan", "null") or calendars.looks_like_date(cell)
