"""The cells that each sum holds: how many, and what is known of them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..matrices import read_counts
from ..matrices.checking import as_counts
from ..matrices.frames import unique
from ..matrices.metadata import cells_in, typed
from .network import Side

Progress = Callable[[float, str], None]
SOURCES = ("source", "spot", "barcode", "sample", "bulk")
MOST_CELLS, MOST_TYPES = 5000, 500  # in one sum; in a model


def check_sampling(seed: int, **counts: int) -> None:
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 1 << 63):
        raise InputError(f"seed must be a whole number from 0 to below 2^63, not {seed!r}")
    for name, value in counts.items():
        if not (isinstance(value, int | np.integer) and 1 <= value <= 10_000_000):
            raise InputError(f"{name} must be a whole number from 1 to ten million, not {value!r}")


def counts_of(data: AnnData | PathLike, layer: str | None, **options: Any) -> AnnData:
    if isinstance(data, str | os.PathLike):
        return read_counts(data, layer=layer, **options)
    if not isinstance(data, AnnData):
        raise InputError(f"counts must be an AnnData or a file's name, not {type(data).__name__}")
    return as_counts(data, layer=layer, fractional=options.get("fractional", False))


def column(table: pd.DataFrame, key: str, option: str) -> Any:
    """Return a column, whatever the case of its name if that leaves no doubt."""
    found = [key] if key in table else [name for name in table if str(name).lower() == key.lower()]
    if len(found) != 1:
        have = ", ".join(map(str, table.columns[:20])) or "none; see --metadata"
        raise InputError(f"{option} {key}: there is no such column. The columns are: {have}")
    return table[found[0]]


def numbers(table: pd.DataFrame, key: str, option: str) -> NDArray[np.float64]:
    given = column(table, key, option).astype(object)
    values = pd.to_numeric(given, errors="coerce").to_numpy(float)
    if (wrong := given.notna().to_numpy() & ~((values >= 0) & np.isfinite(values))).any():
        raise InputError(
            f"{option} {key}: {given.index[wrong][0]} has {given[wrong].iloc[0]!r}, which is no number from 0"
        )
    return np.asarray(values)


def types_in(table: pd.DataFrame, label: str | None) -> tuple[str, ...]:
    names = () if label is None else column(table, label, "--label").dropna().astype(str).unique()
    if len(types := tuple(sorted(set(names) - {""}))) > MOST_TYPES or (label and not types):
        raise InputError(f"--label {label}: has {len(types):,} values, and a model takes 1 to {MOST_TYPES} cell types")
    return types


def side_of(table: pd.DataFrame, label: str | None, types: Sequence[str], size: tuple[str, float] | None) -> Side:
    """Return each row's label, from 1, and its size over the usual one. What is missing is 0 or NaN."""
    labels, sizes = np.zeros(len(table), np.int64), np.full(len(table), np.nan)
    if label is not None:
        labels = pd.Index(types).get_indexer(column(table, label, "--label").astype(object).map(str)) + 1
    if size is not None:
        sizes = numbers(table, size[0], "--size") / size[1]
    return Side(torch.tensor(labels), torch.tensor(np.where(sizes > 0, sizes.clip(0.01, 100), np.nan)).float())


def read_units(path: Path) -> pd.DataFrame:
    """Return a table of cells. The names of their sums stay text."""
    header, rows = cells_in(path)
    if not any(name.lower() in SOURCES for name in header):
        raise InputError(f"{path}: has no column that names each cell's sum; head one {' or '.join(SOURCES)}")
    texts = {name or "cell": [row[place] for row in rows] for place, name in enumerate(unique(header))}
    return pd.DataFrame({name: cells if name.lower() in SOURCES else typed(cells) for name, cells in texts.items()})


def cells_of_sums(
    sums: AnnData, cells: int | str | None, units: Any, estimate: Callable[[], NDArray[np.int64]], notes: list[str]
) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """Return a row for each cell, and how many each sum has: as `units` lists, as `cells` says, or by `estimate`."""
    if units is not None and cells is not None:
        raise InputError("give --cells or --units, not both")
    if units is not None:
        units, counts = _listed(sums, units, notes)
    else:
        counts = estimate() if cells is None else _cell_numbers(sums, cells)
    _check_numbers(sums, counts, notes)
    return pd.DataFrame(index=range(counts.sum())) if units is None else units, counts


def _listed(sums: AnnData, units: pd.DataFrame, notes: list[str]) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """Return a table of cells in the order of their sums, and how many each sum has."""
    key = next((name for wanted in SOURCES for name in units if str(name).lower() == wanted), None)
    if key is None:
        raise InputError(f"--units needs a column that names each cell's sum: {', '.join(SOURCES)}")
    owners = sums.obs_names.get_indexer(names := units[key].astype(object).map(str))
    if (owners < 0).all():
        raise InputError(
            f"--units names sums such as {list(names[:3])}, but they are called {list(sums.obs_names[:3])}"
        )
    if lost := int((owners < 0).sum()):
        notes.append(f"{lost:,} of the listed cells lie in none of the sums, and are left out.")
    order = np.flatnonzero(owners >= 0)
    return units.iloc[order[np.argsort(owners[order], kind="stable")]], np.bincount(owners[order], minlength=sums.n_obs)


def _cell_numbers(sums: AnnData, cells: int | str) -> NDArray[np.int64]:
    """Return one number for all sums, or those of a column."""
    if isinstance(cells, str):
        values = numbers(sums.obs, cells, "--cells")
        if np.isnan(values).any():
            raise InputError(f"--cells {cells}: {sums.obs_names[np.isnan(values)][0]} has no number")
    elif isinstance(cells, int | np.integer) and cells >= 1:
        values = np.full(sums.n_obs, float(min(cells, 1 << 40)))
    else:
        raise InputError(f"--cells must be a whole number from 1, or a column's name, not {cells!r}")
    return np.where(values > 0, values.clip(1, 1 << 40).round(), 0).astype(np.int64)


def _check_numbers(sums: AnnData, counts: NDArray[np.int64], notes: list[str]) -> None:
    if counts.max() > MOST_CELLS:
        name = sums.obs_names[counts.argmax()]
        raise InputError(f"{name} has {counts.max():,} cells, and the limit is {MOST_CELLS:,}; pass a smaller --cells")
    if not counts.any():
        raise InputError("no sum has a cell")
    if empty := int((counts == 0).sum()):
        notes.append(
            f"{empty:,} of the sums have no cell, such as {sums.obs_names[counts.argmin()]}, and are left out."
        )
