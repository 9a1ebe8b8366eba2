"""CSV tables as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice, product

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, atomic_write, read_text, uncompressed_name

MOST_BYTES = 1 << 30
# The header is looked for among this many rows, below any title.
HEADER_ROWS = 50

_DELIMITERS = ",;\t|"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"}
_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_TOTALS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt"}
_TRUE = {"1", "1.0", "1,0", "true", "t", "yes", "y", "x", "on", "wahr", "ja", "vrai", "oui", "locked", "fixed"}
_FALSE = {"0", "0.0", "0,0", "false", "f", "no", "n", "off", "falsch", "nein", "faux", "non", "unlocked", "free"}
# A spreadsheet runs a cell that begins with one of these as a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?(?=[{decimal}]?\d){whole}([{decimal}]\d*)?([eE][-+]?\d+)? ?%?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, as text without surrounding spaces, and the line of each row."""

    path: PathLike
    delimiter: str
    lines: list[int]
    columns: dict[str, list[str]]
    headings: dict[str, str]
    unused: list[str]  # the headings of the other columns
    rows: list[list[str]] = field(default_factory=list)  # from `parse_table` alone: the header, then every row, whole

    def error(self, row: int, column: str, problem: str) -> InputError:
        """Return an error that points at one cell."""
        value = self.columns[column][row]
        return InputError(
            f"{self.path}, line {self.lines[row]}, column {self.headings[column]!r}: {value[:40]!r} {problem}"
        )

    def blanks(self, column: str) -> list[bool]:
        """Return which cells are empty, or hold a mark for a missing value or a spreadsheet's error."""
        return [value.casefold() in _MISSING or bool(_ERROR.fullmatch(value)) for value in self.columns[column]]

    def drop_total(self, column: str, names: Container[str]) -> None:
        """Remove a last row that says "Total" or the like in this column, unless that is one of the real `names`."""
        if self.lines and _key(last := self.columns[column][-1]) in _TOTALS and last not in names:
            del self.lines[-1]
            for cells in self.columns.values():
                del cells[-1]

    def flags(self, column: str) -> list[bool]:
        """Return a column of yes and no. An empty cell, or a column that is not there, is no."""
        words = [value.casefold() for value in self.columns.get(column, [""] * len(self.lines))]
        for row, word in enumerate(words):
            if word not in _TRUE and word not in _FALSE and word not in _MISSING:
                raise self.error(row, column, "is neither yes nor no; write 1 or 0")
        return [word in _TRUE for word in words]

    def numbers(self, column: str) -> list[float]:
        """Return a column of numbers, with NaN for an empty cell. One decimal mark must fit the whole column."""
        texts = {
            row: unicodedata.normalize("NFKC", value).replace("−", "-")
            for row, value in enumerate(self.columns[column])
            if value.casefold() not in _MISSING
        }
        misfits = {
            mark: [row for row, text in texts.items() if not form.fullmatch(text)] for mark, form in _NUMBERS.items()
        }
        marks = [mark for mark in _NUMBERS if not misfits[mark]]
        if not marks:
            raise self.error(min(misfits.values(), key=len)[0], column, "is not a number like the others in its column")
        # Where both marks fit, as in 1,234, the delimiter tells which is usual. It cannot vouch for the other one.
        usual = "," if self.delimiter == ";" else "."
        mark = usual if usual in marks else marks[0]
        grouping = "," if mark == "." else "."
        values = [math.nan] * len(self.lines)
        for row, text in texts.items():
            if len(marks) == 2 and self.delimiter != "," and grouping in text:
                raise self.error(
                    row, column, "may have a decimal mark or a thousands separator; save it without the latter"
                )
            values[row] = float(re.sub(f"[{grouping} '’%]", "", text).replace(",", ".")) / (100 if "%" in text else 1)
        return values


def read_table(path: PathLike, wanted: Mapping[str, Sequence[str]], *, required: Sequence[str]) -> Table:
    """Read the `wanted` columns, each under the first of its headings that the file has.

    Headings match whatever their case, spaces, punctuation and remarks in brackets, and `*` stands for any letters.
    The header is the first row with all the `required` columns.
    """
    return _parse(path, read_text(path, limit=MOST_BYTES), wanted, required, whole=False)


def parse_table(path: PathLike, text: str, wanted: Mapping[str, Sequence[str]], *, required: Sequence[str]) -> Table:
    """Read a file's text as `read_table` does, and keep its rows whole. Case tells symbols such as t and T apart."""
    return _parse(path, text, wanted, required, whole=True)


def _parse(
    path: PathLike, text: str, wanted: Mapping[str, Sequence[str]], required: Sequence[str], *, whole: bool
) -> Table:
    try:
        best: tuple[int, list[str]] = (-1, [])
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in islice(reader, HEADER_ROWS):
                places = _matches(header, wanted, cased=whole)
                if all(name in places for name in required):
                    least = 1 + max(places[name][0] for name in required)
                    return _body(path, text, delimiter, reader.line_num, header, places, least, whole)
                best = max(best, (len(places) * len(text) + len(header), header), key=lambda pair: pair[0])
    except csv.Error as error:
        raise InputError(f"{path}: is not a CSV table ({error})") from None
    name = next(name for name in required if name not in _matches(best[1], wanted, cased=whole))
    seen = ", ".join(repr(heading[:30]) for heading in best[1][:12]) or "nothing"
    raise InputError(f"{path}: needs a column headed {name!r}, but its header has {seen}")


def delimiter_for(path: PathLike) -> str:
    """Return the delimiter that the name of an output asks for."""
    return "\t" if uncompressed_name(path).suffix.lower() == ".tsv" else ","


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = "") -> None:
    """Write CSV atomically, or TSV if the name says so.

    Text that a spreadsheet would run gets an apostrophe, which `read_table` takes off.
    """
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter or delimiter_for(path), lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
    content = text.getvalue()
    with atomic_write(path) as stream:
        # Excel takes a file for UTF-8 only if it has a byte-order mark.
        stream.write(content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _matches(header: list[str], wanted: Mapping[str, Sequence[str]], *, cased: bool) -> dict[str, list[int]]:
    """Return, for each wanted column that the header has, the columns under the first of its headings that any has."""
    whole = [_key(heading) for heading in header]
    # Split by the wrong delimiter, a whole header is one cell, and what follows its first remark is no remark.
    symbols = [
        (text if re.search(r"[)\]]\s*[;\t|]", text) else re.sub(r"[(\[].*", "", text)).strip() for text in header
    ]
    without_remark = [_key(symbol) for symbol in symbols]
    exact = {name: [i for i, symbol in enumerate(symbols) if symbol == name] for name in wanted if cased}
    matches = {name: places for name, places in exact.items() if places}
    for name, headings in wanted.items():
        if name in matches:
            continue
        taken = {places[0] for places in matches.values()}
        for heading, keys in product(headings, (whole, without_remark)):
            pattern = "*".join(map(_key, heading.split("*")))
            if places := [i for i, key in enumerate(keys) if i not in taken and fnmatchcase(key, pattern)]:
                matches[name] = places
                break
    return matches


def _body(
    path: PathLike,
    text: str,
    delimiter: str,
    header_line: int,
    header: list[str],
    matches: dict[str, list[int]],
    least: int,
    whole: bool,
) -> Table:
    """Read the rows below the header. Each must have at `least` that many cells."""
    header = [heading.strip() for heading in header]
    for name, (first, *others) in matches.items():
        if others:
            raise InputError(
                f"{path}, line {header_line}: both {header[first]!r} and {header[others[0]]!r} could be the column "
                f"{name!r}; keep that heading for one of them alone"
            )
    places = {name: first for name, (first,) in matches.items()}
    unused = [heading for i, heading in enumerate(header) if heading and i not in places.values()]
    table = Table(
        path, delimiter, [], {name: [] for name in places}, {name: header[i] for name, i in places.items()}, unused
    )
    table.rows.extend([header] * whole)
    # An unclosed quote would swallow the rest of the file, and with it this last empty line.
    reader = csv.reader(
        islice(io.StringIO(f"{text}\n\n"), header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    line, row, last_line = header_line, header, text.count("\n") + 1 - header_line
    for row in reader:
        first_line, line = line + 1, header_line + reader.line_num
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:]) and len(header) > 1):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {first_line}: has {len(cells)} cells under {len(header)} headings; "
                f"a cell that holds {delimiter!r} needs quotes"
            )
        if len(cells) < least and reader.line_num <= last_line:
            raise InputError(f"{path}, line {first_line}: ends before the column {header[least - 1]!r}")
        table.lines.append(first_line)
        for name, place in places.items():
            table.columns[name].append(_unescaped(cells[place]) if place < len(cells) else "")
        if whole:
            table.rows.append([*map(_unescaped, cells), *[""] * len(header)][: len(header)])
    if row:
        raise InputError(
            f"{path}, line {table.lines[-1] if table.lines else header_line}: a quote is opened and never closed"
        )
    return table
