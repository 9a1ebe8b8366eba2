"""`heptad counts demo`."""

from typing import Annotated

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure


def demo(
    out: DemoOut = DEMO_FOLDER,
    updates: Annotated[int, typer.Option(help="Updates to train for.")] = 1000,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on the cells of one synthetic tissue, and split the spots of another."""
    picture, written = plot or out / "counts.png", out / "counts-synthetic.h5ad"
    check_outputs([picture, written])
    from matplotlib.figure import Figure

    from ...matrices.writing import write_h5ad
    from .. import deconvolve, train
    from ..plots import draw_among, draw_tissue
    from ..synthetic import summed, tissue

    reference, truth = tissue(2000, 2 * seed), tissue(2500, 2 * seed + 1)
    with progress("Training") as show:
        model = train(reference, label="cell_type", updates=updates, seed=seed, device=device, on_progress=show)
    if model.training["stopped"] == "interrupt":
        raise KeyboardInterrupt
    spots, truth.obsm["spatial"] = summed(truth, "spot"), truth.obs[["x", "y"]].to_numpy()
    cells = deconvolve(model, spots, units=truth.obs[["spot", "x", "y"]], seed=seed)
    write_h5ad(cells, written)
    shares = truth.obs.groupby("spot")["cell_type"].value_counts(normalize=True).unstack(fill_value=0)
    error = float(((cells.uns["proportions"] - shares) ** 2).mean().pow(0.5).mean())
    wrong = int((summed(cells, "source").X != spots.X).nnz)
    figure = Figure(figsize=(16, 4.8), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, shown, title in (
        (left, truth, "A synthetic tissue"),
        (middle, cells, "Cells sampled from its spots' sums"),
    ):
        draw_tissue(axes, shown)
        axes.set_title(title)
    draw_among(right, cells, model)
    save_figure(figure, picture)
    data = f"synthetic: {spots.n_obs} spots of a tissue that the model has not seen"
    table = {"Data": data, "Cells": f"{cells.n_obs:,}; {wrong} of the genes' sums differ from their spot's"}
    table |= {"Proportions": f"RMSE {error:.3f}", "Written": f"{written}; {picture}"}
    record = {"data": data, "cells": cells.n_obs, "wrong_sums": wrong, "proportion_rmse": error}
    report(table, record | {"out": str(written), "picture": str(picture)}, as_json=as_json)
