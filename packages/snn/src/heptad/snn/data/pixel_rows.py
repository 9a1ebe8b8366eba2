"""CSV files with one square grey image per row, and its label first or last."""

import csv
import math
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from heptad.shared.errors import InputError
from heptad.shared.files import natural, read_text
from heptad.shared.tables import HEADER_ROWS, MOST_BYTES
from heptad.snn.data.arrays import list_stack
from heptad.snn.data.recordings import Array, Listing, Options
from heptad.snn.data.tree import File

_LABEL = re.compile(r"(labels?|class|target|digit|category|y)\b.*", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"|id|index|unnamed: 0", re.IGNORECASE)
_NO_VALUE = re.compile(r"|#.*|n/?a|nan|null", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")
_LEAST_PIXELS = 16


def table_text(file: File) -> str:
    """Return a table's text, wherever the file is."""
    with ExitStack() as stack:
        path = file.on_disk(MOST_BYTES, stack) if file.member else file.place
        try:
            return read_text(path, limit=MOST_BYTES)
        except InputError as error:
            raise InputError(str(error).replace(str(path), file.place)) from None


def pixel_delimiter(text: str) -> str | None:
    """Return the delimiter of a table that is wide enough to hold images."""
    lines = text[: 1 << 22].split("\n", HEADER_ROWS)[:HEADER_ROWS]
    # The cells of an index of files are mostly words, however many they are.
    lines = [line for line in lines if len(re.findall(r"[^\W\deE_]", line)) < len(re.findall(r"\d", line)) / 2]
    # A comma comes last, since it may be the decimal mark beside any other.
    return next((d for d in ";\t|," if any(line.count(d) >= _LEAST_PIXELS - 1 for line in lines)), None)


def list_pixel_rows(file: File, text: str, delimiter: str, options: Options) -> Listing:
    """List the rows. A header is optional, and titles above it and empty rows are passed over."""
    header, rows, ends, lines = _parse(file.place, text, delimiter)
    if not rows:
        return Listing()
    table = np.stack(rows)
    columns = [i for i in range(table.shape[1]) if not (header and i == 0 and _ROW_NUMBER.fullmatch(header[0]))]
    named = [i for i in columns if header and _LABEL.fullmatch(header[i])]
    numbered = [i for i in columns if header and i not in named and re.search(r"\d", header[i])]
    # Headings such as pixel17 or 3x12 say which columns are pixels, and in what order.
    alike = len({re.sub(r"\d+", "", header[i]) for i in numbered}) == 1 and len(numbered) >= _LEAST_PIXELS
    if alike and _is_square(len(numbered)) and (named or len(numbered) == len(columns)):
        columns = named + sorted(numbered, key=lambda i: natural(header[i]))
    label = None
    if named or not _is_square(len(columns)):
        if len(named) > 1 or not _is_square(len(columns) - 1):
            raise InputError(
                f"{file.place}, line {lines[0]}: has {len(columns)} columns, which is not a square image and one "
                "label; save other data as .npz"
            )
        label = named[0] if named else _label_column(table, columns, file.place, lines, options)
        columns.remove(label)
    elif options.labelled and not options.labels:
        options.note(f"All {len(columns)} columns of {file.name} were taken for pixels, so it has no labels.")
    pixels, side = table[:, columns], math.isqrt(len(columns))
    if not (finite := np.isfinite(pixels)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(f"{file.place}, line {lines[row]}, column {columns[column] + 1}: is not a number")
    entries = list_stack(pixels.reshape(-1, 1, side, side), None, file.name, file.place, options, still=True)
    if label is not None and options.labelled:
        for row, value in enumerate(table[:, label].tolist()):
            name = str(int(value)) if value.is_integer() else ends[row].get(label, "") if math.isnan(value) else ""
            if _NO_VALUE.fullmatch(name):
                raise InputError(f"{file.place}, line {lines[row]}, column {label + 1}: names no class")
            entries[row] = replace(entries[row], label=name)
    return Listing(entries)


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").strip("' \xa0"))
    except ValueError:
        return math.nan


def _parse(place: str, text: str, delimiter: str) -> tuple[list[str], list[Array], list[dict[int, str]], list[int]]:
    """Return the header, and for each row its numbers, the cells that hold none, and its line."""
    header: list[str] = []
    rows: list[Array] = []
    words, lines = [], []
    reader = csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if not cells or cells == header or _COMMENT.match(cells[0]) or (not rows and len(cells) < _LEAST_PIXELS):
                continue
            try:
                values, other = np.array(cells, np.float32), {}
            except ValueError:
                values = np.array([_number(cell) for cell in cells], np.float32)
                other = {i: cells[i].strip() for i in np.flatnonzero(np.isnan(values)).tolist()}
            # pandas heads unnamed columns 0, 1, 2 and so on.
            counting = not rows and (np.diff(values[1:-1]) == 1).all()
            if not rows and not header and (counting or len(other) > len(cells) / 2):
                header = cells
                continue
            if len(cells) != (width := len(header) or (len(rows[0]) if rows else len(cells))):
                raise InputError(f"{place}, line {reader.line_num}: has {len(cells)} cells, where {width} are expected")
            rows.append(values)
            words.append(other)
            lines.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{place}, line {reader.line_num}: is not CSV ({error})") from None
    return [cell.strip() for cell in header], rows, words, lines


def _label_column(table: Array, columns: list[int], place: str, lines: list[int], options: Options) -> int:
    """Choose between the first column and the last. The other is a corner pixel, which resembles its neighbour."""
    first, last = columns[0], columns[-1]
    if options.labels in ("first", "last"):
        return first if options.labels == "first" else last
    words = [column for column in (first, last) if np.isnan(table[:, column]).all()]
    if len(words) == 1:
        return words[0]
    for column in (first, last):
        if (odd := np.isnan(table[:, column])).any():
            raise InputError(f"{place}, line {lines[odd.argmax()]}, column {column + 1}: is not a number")
    values = {column: np.unique(table[:, column]) for column in (first, last)}
    for label, pixel, neighbour in ((first, last, columns[-2]), (last, first, columns[1])):
        blank = (
            np.mean((table[:, pixel] == 0) & (table[:, neighbour] == 0)) > 0.9 and np.mean(table[:, label] != 0) > 0.4
        )
        varied = len(values[pixel]) > 4 * len(values[label]) > 4
        if blank or varied:
            return label
    raise InputError(f"{place}: the label could be the first column or the last; pass --labels first or --labels last")
