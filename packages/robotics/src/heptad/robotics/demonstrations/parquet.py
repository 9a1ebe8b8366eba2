"""Columns and rows of Parquet files."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from . import limits
from .storage import check_file, reading

_CACHE_BYTES = 1 << 28


def read_columns(path: Path, wanted: Sequence[str] | None, purpose: str = "") -> tuple[pa.Table, int]:
    """Return those of the wanted columns that a file has (None wants all), and its number of rows."""
    check_file(path, purpose)
    with reading(path, pa.ArrowException), pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if wanted is None or name in wanted]
        _check_size(path, file.metadata, range(file.num_row_groups), names, limits.METADATA_BYTES)
        return file.read(names, use_threads=False), file.metadata.num_rows


def numbers(column: pa.ChunkedArray, width: int, place: str) -> NDArray[Any]:
    """Return (rows, width) from a column of numbers or of nested lists of them. A null number becomes NaN."""
    values, counts = column.combine_chunks(), np.arange(len(column) + 1)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while hasattr(values.type, "value_type") and hasattr(values, "flatten"):
        sizes = pc.list_value_length(values).fill_null(0).to_numpy()
        counts, values = np.append(0, sizes.cumsum())[counts], values.flatten()
    if len(wrong := np.flatnonzero(np.diff(counts) != width)):
        held = counts[wrong[0] + 1] - counts[wrong[0]]
        raise InputError(f"{place} has {held} values at frame {wrong[0]}, but meta/info.json gives it {width}")
    result: NDArray[Any] = values.to_numpy(zero_copy_only=False).reshape(len(column), width)
    return result


class RowReader:
    """Reads ranges of rows, and keeps the latest row groups, since one group often holds many episodes."""

    def __init__(self, columns: Sequence[str], optional: Sequence[str]) -> None:
        self._columns, self._optional = columns, optional
        self._footers: OrderedDict[Path, tuple[pq.FileMetaData, NDArray[np.int64], list[str]]] = OrderedDict()
        self._groups: OrderedDict[tuple[Path, int], tuple[pa.Table, int]] = OrderedDict()
        self._bytes = 0

    def rows(self, path: Path, start: int, stop: int) -> pa.Table:
        """Return the rows from `start` up to `stop`."""
        with reading(path, pa.ArrowException):
            edges = self._footer(path)[1]
            first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
            table = pa.concat_tables([self._group(path, group) for group in range(first, last)])
            return table.slice(start - edges[first], stop - start)

    def _footer(self, path: Path) -> tuple[pq.FileMetaData, NDArray[np.int64], list[str]]:
        if path not in self._footers:
            with pq.ParquetFile(path) as file:
                footer, present = file.metadata, file.schema_arrow.names
            if absent := [name for name in self._columns if name not in present]:
                raise InputError(f"{path}: has no column {absent[0]!r}, which meta/info.json lists")
            edges = np.cumsum([0, *(footer.row_group(group).num_rows for group in range(footer.num_row_groups))])
            names = [name for name in present if name in self._columns or name in self._optional]
            self._footers[path] = footer, edges, names
            if len(self._footers) > 64:
                self._footers.popitem(last=False)
        return self._footers[path]

    def _group(self, path: Path, group: int) -> pa.Table:
        if (path, group) not in self._groups:
            footer, _, names = self._footer(path)
            _check_size(path, footer, [group], names, limits.BLOCK_BYTES)
            with pq.ParquetFile(path, metadata=footer) as file:
                table = file.read_row_group(group, names, use_threads=False)
            self._groups[path, group] = table, table.nbytes
            self._bytes += table.nbytes
            while len(self._groups) > 1 and (self._bytes > _CACHE_BYTES or len(self._groups) > 256):
                self._bytes -= self._groups.popitem(last=False)[1][1]
        self._groups.move_to_end((path, group))
        return self._groups[path, group][0]


def _check_size(path: Path, footer: pq.FileMetaData, groups: Sequence[int], names: Sequence[str], limit: int) -> None:
    """Repeated values are stored in almost no room, so their count is weighed as well as their bytes."""
    if footer.num_rows > limits.FILE_ROWS:
        raise InputError(f"{path}: has {footer.num_rows:,} rows, more than the limit of {limits.FILE_ROWS:,}")
    starts = tuple(f"{name}." for name in names)
    leaves = [i for i in range(footer.num_columns) if f"{footer.schema.column(i).path}.".startswith(starts)]
    chunks = [footer.row_group(group).column(leaf) for group in groups for leaf in leaves]
    size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
    if size > limit:
        raise InputError(f"{path}: would unpack to {size:,} bytes at once, more than the limit of {limit:,}")
