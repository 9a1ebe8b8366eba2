"""Parsing the rows of a text file in pieces, into temporary files of numbers."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heptad.shared import InputError

from ..channels import is_electrode, why_not_eeg
from ..wording import as_text
from .columns import Columns
from .staging import Scratch
from .text_header import WHITESPACE, Header, text_stream

# More than two weeks at 128 Hz.
MOST_ROWS = 200_000_000
CELLS_AT_ONCE = 1 << 19
_MISSING = ["", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]


@dataclass
class Parsed:
    """What is kept in memory. For a column of markers or labels, `runs` has the rows at which its value changes."""

    rows: int = 0
    dated: bool = False
    runs: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    remarks: list[tuple[int, str]] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)


def _chunks(path: Path, header: Header) -> Iterator[Any]:
    """Yield the rows as data frames. Each has one column too many, for a delimiter at the end of a line."""
    try:
        with text_stream(path) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(header.skip):
                stream.readline()
            yield from pd.read_csv(
                stream,
                sep=r"\s+" if header.delimiter == WHITESPACE else header.delimiter,
                decimal=header.decimal,
                names=range(header.width + 1),
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=_MISSING,
                chunksize=max(1, CELLS_AT_ONCE // header.width),
            )
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError, OverflowError) as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _too_long(path, int(found[1]) + header.skip, header) from None
        raise InputError(f"{path}: is not a CSV table ({error})") from None


def _too_long(path: Path, line: int, header: Header) -> InputError:
    return InputError(f"{path}, line {line}: has more cells than the {header.width} columns of the rows above")


def parse_rows(path: Path, header: Header, columns: Columns, scratch: Scratch) -> Parsed:
    """Write the signals to `rows` and the clock to `times` in the scratch folder."""
    parsed = Parsed(runs={place: [] for places in columns.roles.values() for place in places})
    with (scratch.path / "rows").open("wb") as store, (scratch.path / "times").open("wb") as clock:
        for chunk in _chunks(path, header):
            if not isinstance(chunk.index, pd.RangeIndex):
                raise _too_long(path, header.skip + 1, header)
            chunk = _without_remarks(chunk, header)
            if (extra := chunk[header.width].notna()).any():
                raise _too_long(path, header.skip + 1 + extra.idxmax(), header)
            with np.errstate(over="ignore"):
                values = np.stack([_signal(chunk[p], p, path, header, columns, parsed) for p in columns.signals], 1)
                values = values.astype(np.float32)
            # A row without any sample is blank, or is one that Mind Monitor adds for a marker.
            sampled = chunk[columns.signals].notna().any(axis=1).to_numpy()
            for place in columns.roles["marker"]:
                marked = ~sampled & chunk[place].notna().to_numpy() & (chunk[place] != 0).to_numpy()
                rows = parsed.rows + np.cumsum(sampled)[marked]
                parsed.remarks += zip(rows.tolist(), as_text(chunk[place].to_numpy()[marked]).tolist(), strict=True)
            # If it has a time and no marker, it is a sample that was lost.
            if columns.time is not None:
                markers = chunk[columns.roles["marker"]]
                quiet = (markers.isna() | (markers == 0)).all(axis=1)
                sampled = sampled | (chunk[columns.time].notna() & quiet).to_numpy()
            elif parsed.runs:
                sampled = sampled | chunk[list(parsed.runs)].notna().any(axis=1).to_numpy()
            chunk = chunk[sampled]
            store.write(values[sampled].tobytes())
            if columns.time is not None and len(chunk):
                clock.write(_times(chunk[columns.time], path, header, columns, parsed).tobytes())
            for place, runs in parsed.runs.items():
                codes, values = pd.factorize(chunk[place])
                texts = [*(_plain_code(text, header) for text in as_text(np.asarray(values, object)).tolist()), ""]
                for row in np.flatnonzero(np.diff(codes, prepend=-2)).tolist():
                    if not runs or runs[-1][1] != texts[codes[row]]:
                        runs.append((parsed.rows + row, texts[codes[row]]))
            parsed.rows += len(chunk)
            if parsed.rows > MOST_ROWS:
                raise InputError(f"{path}: has more than the limit of {MOST_ROWS:,} rows")
    return parsed


def _plain_code(text: str, header: Header) -> str:
    return re.sub(rf"^(-?[0-9]+)[{header.decimal}]0*$", r"\1", text)


def _without_remarks(chunk: Any, header: Header) -> Any:
    """Drop comments, and the headings that files repeat when they are put end to end."""
    if chunk[0].dtype.kind in "iuf":
        return chunk
    first = chunk[0].astype(str).str.strip("\x1a \ufeff")
    remark = first.str.startswith(("#", "%"), na=False) | ((first == "") & chunk[1].isna())
    return chunk[~(remark | first.isin([name for name in header.names[:1] if name]))]


def _numbers(cells: Any, header: Header) -> tuple[NDArray[np.float64], Any]:
    """Return a column as numbers, and its cells that are neither numbers nor empty."""
    if cells.dtype.kind in "iufb":
        return cells.to_numpy(np.float64), cells[:0]
    texts = cells.astype(object).map(lambda cell: cell.strip().replace("−", "-") if isinstance(cell, str) else cell)
    if header.decimal == ",":
        texts = texts.map(lambda cell: cell.replace(".", "?").replace(",", ".") if isinstance(cell, str) else cell)
    values = pd.to_numeric(texts, errors="coerce")
    return values.to_numpy(np.float64), cells[values.isna() & texts.notna() & ~texts.isin(_MISSING)]


def _wrong(cells: Any, path: Path, header: Header, heading: str, problem: str) -> InputError:
    line = header.skip + 1 + cells.index[0]
    return InputError(f"{path}, line {line}, column {heading!r}: {str(cells.iloc[0])[:40]!r} {problem}")


def _signal(cells: Any, place: int, path: Path, header: Header, columns: Columns, parsed: Parsed) -> NDArray[Any]:
    values, wrong = _numbers(cells, header)
    if not np.isnan(values).all():
        parsed.numeric.add(place)
    # A column of words is a remark, but one of numbers in another form is a signal that would be lost.
    meant = len(wrong) and (
        place in parsed.numeric
        or is_electrode(columns.names[place])
        or re.fullmatch(r"[-+−]?[\d.,'\s]+[µumV]*", str(wrong.iloc[0]))
    )
    if meant and not why_not_eeg(columns.names[place]):
        raise _wrong(wrong, path, header, columns.names[place], "is not a number like the others in the file")
    return values


def _times(cells: Any, path: Path, header: Header, columns: Columns, parsed: Parsed) -> NDArray[np.float64]:
    """Return a clock's column as numbers, and dates or times of day as seconds."""
    if cells.dtype.kind in "iuf" or ":" not in str(next(iter(cells.dropna()), "")):
        # A program may write its clock with a point, and its samples with the locale's comma.
        pointed = header.decimal == "," and not cells.astype(str).str.contains(",").any()
        times, wrong = _numbers(cells, replace(header, decimal=".") if pointed else header)
    else:
        texts, parsed.dated = cells.str.strip().str.replace(",", "."), True
        if re.fullmatch(r"\d+:\d+(:\d+)?(\.\d+)?", first := str(texts.dropna().iloc[0])):
            spans = pd.to_timedelta("0:" * (first.count(":") == 1) + texts, errors="coerce")
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
                if dates.isna().all():
                    dates = pd.to_datetime(texts, errors="coerce", utc=True)
                if (odd := dates.isna() & texts.notna()).any():
                    dates = dates.fillna(pd.to_datetime(texts[odd], format="mixed", errors="coerce", utc=True))
            spans = dates - pd.Timestamp("1970-01-01", tz="UTC")
        times, wrong = spans.dt.total_seconds().to_numpy(np.float64), cells[spans.isna() & cells.notna()]
    if len(wrong):
        raise _wrong(wrong, path, header, columns.names[columns.time or 0], "is not a time")
    return times
