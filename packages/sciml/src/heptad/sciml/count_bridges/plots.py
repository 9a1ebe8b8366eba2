"""Pictures of cells: on the tissue, or among the reference."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import sparse

from ..matrices.genes import match
from .model import Model

MOST_DRAWN, MOST_NAMED = 3000, 20


def _scatter(axes: Any, places: Any, cells: AnnData, size: float) -> None:
    """Colour by type, or else by depth."""
    if "cell_type" not in cells.obs:
        depths = np.log10(1 + np.asarray(cells.X.sum(1)).ravel())
        axes.figure.colorbar(axes.scatter(*places.T, size, depths, linewidths=0), shrink=0.7, label="log₁₀ counts")
        return
    kinds = pd.Categorical(cells.obs["cell_type"])
    palette = colormaps["tab10" if len(kinds.categories) <= 10 else "tab20"]
    axes.scatter(
        *places.T, size, [palette(code % palette.N) if code >= 0 else (0.6,) * 4 for code in kinds.codes], linewidths=0
    )
    names = [str(name).replace("$", r"\$") for name in kinds.categories[:MOST_NAMED]]
    marks = [axes.scatter([], [], 25, color=palette(code)) for code in range(len(names))]
    axes.legend(marks, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def draw_tissue(axes: Any, cells: AnnData) -> None:
    """Cells that share their spot's place are spread over it at random."""
    from scipy.spatial import KDTree

    places, rng = np.asarray(cells.obsm["spatial"], float), np.random.default_rng(0)
    spots = np.unique(places[np.isfinite(places).all(1)], axis=0)
    if 1 < len(spots) < 0.9 * len(places):
        radius = 0.42 * np.median(KDTree(spots).query(spots, 2)[0][:, 1]) * np.sqrt(rng.random((len(places), 1)))
        angles = rng.uniform(0, 2 * np.pi, len(places))
        places = places + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    _scatter(axes, places, cells, float(np.clip(40_000 / len(places), 1, 25)))
    axes.set(aspect="equal", xticks=[], yticks=[])
    if cells.uns.get("heptad_y_down"):
        axes.invert_yaxis()


def draw_among(axes: Any, cells: AnnData, model: Model) -> None:
    """Draw the first two principal components of the model's example cells, or without any, of the cells."""
    import scanpy as sc

    cells = cells[np.random.default_rng(0).permutation(cells.n_obs)[:MOST_DRAWN]]
    columns = np.asarray(match(model._genes, cells.var, name="the cells").columns)[model._modelled]
    known = sparse.csr_matrix(model._examples[:, 1:][:, columns >= 0])
    both = AnnData(sparse.vstack([known, cells.X[:, columns[columns >= 0]]], "csr", np.float32))
    depths = np.asarray(both.X.sum(1)).ravel().clip(1)
    both.X = sparse.csr_matrix(sparse.diags(np.median(depths) / depths) @ both.X).log1p()
    fitted, places = both[: known.shape[0] or None].copy(), np.zeros((both.n_obs, 2))
    if min(fitted.shape) > 2 and fitted.X.nnz:
        sc.pp.pca(fitted, n_comps=2)
        places = both.X @ fitted.varm["PCs"]
    axes.scatter(*places[: known.shape[0]].T, 22, "0.8", linewidths=0)
    _scatter(axes, places[known.shape[0] :], cells, 5)
    title = "Sampled cells, over the reference in grey" if known.shape[0] else "Sampled cells"
    axes.set(title=title, xlabel="component 1", ylabel="component 2", xticks=[], yticks=[])


def plot_cells(cells: AnnData, model: Model) -> Figure:
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    if "spatial" in cells.obsm:
        draw_tissue(axes, cells)
        axes.set_title("Sampled cells, which are plausible and not measured")
    else:
        draw_among(axes, cells, model)
    return figure
