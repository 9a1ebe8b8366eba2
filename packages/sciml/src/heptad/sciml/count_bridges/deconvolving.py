"""Splitting sums into cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..matrices.genes import match
from . import units as tables
from .model import Model, as_model
from .profiles import Floats
from .splitting import Part, Splitter
from .units import Progress

AT_ONCE = 512  # cells
BULK_CELLS, DEEP = 500, 5  # the cells that stand for a bulk; the depth over the reference's from which a sum is thinned


def deconvolve(
    model: Model | PathLike,
    sums: AnnData | PathLike,
    *,
    cells: int | str | None = None,
    units: pd.DataFrame | None = None,
    thin: bool | None = None,
    prior: bool = True,
    learned: bool | None = None,
    draws: int = 1,
    steps: int | None = None,
    layer: str | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> AnnData:
    """Return a row of whole counts for each cell of each sum, over the sums' own genes. They add up exactly.

    `cells` is a number or a column of `obs`, `units` a table with a row for each cell, and without either the numbers
    are estimated. A sum far deeper than its cells would be is thinned first, unless `thin` says otherwise.

    `obs` has `source`, `thinned` and, if the model has labels, `cell_type`. `uns` then has `proportions` and
    `proportions_sd`, sums × types, and `cell_types`, their columns' names, which survive saving even with a "/" in
    them. It always has `notes`. With several `draws`, `layers["mean"]` is their mean.
    With `prior`, types are drawn from a fit of their mean profiles; without, a cell is named after it is drawn.
    The projection is `learned` by default only where types are not drawn first.
    """
    tables.check_sampling(seed, draws=draws, steps=steps or 1)
    model = as_model(model, device)
    known = {"known": model._genes["name"]} if not isinstance(sums, AnnData) else {}
    sums = tables.counts_of(sums, layer, fractional=True, **known)
    matching = match(model._genes, sums.var, name="the sums")
    notes, columns = [*sums.uns.get("heptad_notes", ()), *matching.notes], np.asarray(matching.columns)
    if (shared := int((columns[model._modelled] >= 0).sum())) < min(len(model.genes), max(1, len(model.cell_types))):
        raise InputError(f"the sums have only {shared} of the denoiser's genes, such as {', '.join(model.genes[:5])}")
    depths = np.asarray(sums.X[:, columns[columns >= 0]].sum(1)).ravel() / model._profiles.means[0, columns >= 0].sum()
    table, counts = tables.cells_of_sums(sums, cells, units, lambda: _estimated(depths, notes), notes)
    if model._size and not _has_size(model, table):
        notes.append(f"The model can use each cell's {model._size[0]}, which --units would give.")
    rng, single = np.random.default_rng(seed), not model.training["from_sums"]
    ratios = depths / counts.clip(1)
    kept = np.where(ratios > (DEEP if thin is None else 1 if thin else np.inf), 1 / ratios.clip(1), 1.0)
    if thin is None and "spatial" in sums.obsm:
        kept[:] = 1
    if (thinned := (kept < 1) & (counts > 0)).any():
        notes.append(
            f"{int(thinned.sum()):,} of the sums are thinned to the reference's depth, keeping about "
            f"{np.median(kept[thinned]):.2%} of the reads. Their cells add up exactly to the thinned counts, not to "
            "those given, and so do the counts by type. All other sums stay exact."
        )
    label = model.training["label"] if _has(table, model.training["label"]) else None
    side = tables.side_of(table, label, model.cell_types, model._size if _has_size(model, table) else None)
    if label and len(strange := tables.column(table, label, "--units")[side.labels.numpy() == 0].dropna()):
        raise InputError(
            f"--units has the {label} {strange.iloc[0]!r}, and the model only {', '.join(model.cell_types)}"
        )
    learned = not (prior and model.cell_types) if learned is None else learned
    splitter = Splitter(
        model, columns, steps or model._denoiser.design.steps, learned and single, prior and single, rng
    )
    edges, parts, rows = np.r_[0, counts.cumsum()], list[Part](), np.flatnonzero(counts)
    for chosen in _batches(rows, counts):
        given, own = sums.X[chosen].toarray().astype(np.int64), side[edges[chosen[0]] : edges[chosen[-1] + 1]]
        parts.append(splitter.split(given, kept[chosen], (ratios * kept)[chosen], counts[chosen], own, draws))
        if on_progress:
            on_progress(edges[chosen[-1] + 1] / edges[-1], f"{edges[chosen[-1] + 1]:,} of {edges[-1]:,} cells")
    owners = np.repeat(np.arange(sums.n_obs), counts)
    names = [f"{sums.obs_names[k]}-{n - edges[k] + 1}" for n, k in enumerate(owners)]
    obs = table.set_axis(names) if units is None else table.assign(unit=table.index.map(str)).set_axis(names)
    obs = obs.assign(source=pd.Categorical(sums.obs_names[owners], sums.obs_names[rows]), thinned=thinned[owners])
    inherited = sums.obs.drop(columns=[*obs, "cell_type", "x", "y"], errors="ignore")
    obs = obs.join(inherited.iloc[owners].set_axis(names))
    result = AnnData(sparse.vstack([part.x for part in parts], "csr"), obs, sums.var.copy(), {"notes": notes})
    if draws > 1:
        result.layers["mean"] = sparse.vstack([part.mean for part in parts], "csr")
    if model.cell_types and (single or label):
        codes = np.concatenate([part.labels for part in parts]) - 1
        result.obs["cell_type"] = pd.Categorical.from_codes(codes, list(model.cell_types))
        result.uns["cell_types"] = list(model.cell_types)
        for key, place in (("proportions", 0), ("proportions_sd", 1)):
            values = np.concatenate([part.shares[place] for part in parts])
            result.uns[key] = pd.DataFrame(values, list(sums.obs_names[rows]), list(model.cell_types))
    _locate(result, sums, owners)
    return result


def _has_size(model: Model, table: pd.DataFrame) -> bool:
    return model._size is not None and _has(table, model._size[0])


def _has(table: pd.DataFrame, key: str | None) -> bool:
    return key is not None and key.lower() in (str(name).lower() for name in table)


def _estimated(depths: Floats, notes: list[str]) -> Any:
    counts = np.where(depths > 0, depths.round().clip(1, BULK_CELLS), 0).astype(np.int64)
    notes.append(
        f"Cell numbers are estimated as depth over that of the model's cells, up to {BULK_CELLS}: the median is "
        f"{np.median(counts):g}. That holds only within one platform; see --cells."
    )
    return counts


def _batches(rows: Floats, counts: Floats) -> Iterator[Floats]:
    first, held = 0, 0
    for place, count in enumerate(counts[rows]):
        if held and held + count > AT_ONCE:
            yield rows[first:place]
            first, held = place, 0
        held += count
    yield rows[first:]


def _locate(result: AnnData, sums: AnnData, owners: Floats) -> None:
    """Give each cell its own `x` and `y` if the units have them, and else its spot's place."""
    if {"x", "y"} <= set(result.obs) and all(result.obs[key].dtype.kind in "iuf" for key in "xy"):
        result.obsm["spatial"] = result.obs[["x", "y"]].to_numpy(float)
    elif "spatial" in sums.obsm:
        result.obsm["spatial"] = np.asarray(sums.obsm["spatial"], float)[owners, :2]
    result.uns |= {key: sums.uns[key] for key in ("heptad_y_down",) if key in sums.uns}


def by_type(cells: AnnData) -> AnnData:
    """Add up what `deconvolve` gives into a row for each sum and cell type.

    `obs` has `source`, `cell_type`, `cells`, and what the cells of each sum share, such as its condition.
    """
    if not {"source", "cell_type"} <= set(cells.obs):
        raise InputError("counts by type need cells from a model that was trained with --label")
    grouped = cells.obs.groupby(["source", "cell_type"], observed=True, dropna=False)
    obs, codes = grouped.size().rename("cells").reset_index(), grouped.ngroup().to_numpy()
    members = sparse.csr_matrix((np.ones(cells.n_obs, np.int64), (codes, np.arange(cells.n_obs))))
    shared = cells.obs.groupby("source", observed=True)
    alike = [key for key, most in shared.nunique().max().items() if most == 1 and key not in obs]
    obs = obs.join(shared[alike].first(), "source")
    names = [f"{source}|{kind}" for source, kind in zip(obs["source"], obs["cell_type"], strict=True)]
    return AnnData(members @ cells.X, obs.set_axis(names), cells.var.copy())
