"""`heptad counts train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared.command import (
    Device,
    Json,
    ModelOut,
    Plot,
    Resume,
    Seed,
    Updates,
    note,
    note_stop,
    option,
    progress,
    report,
)
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files
from heptad.shared.pictures import plot_losses, save_figure

from .options import Cells, Genes, Genome, Layer, Metadata, Units, cells_of

HERE = ("file", "genes", "genome", "metadata", "layer", "plot", "as_json")


def _option(purpose: str, default: str) -> Any:
    return option("Settings", purpose, default)


def train(
    file: Annotated[Path, typer.Argument(metavar="CELLS", help="Raw counts of cells or, with --from-sums, of spots.")],
    out: ModelOut,
    label: Annotated[str | None, typer.Option(metavar="KEY", help="The column of cell types.")] = None,
    size: Annotated[str | None, typer.Option(metavar="KEY", help="A column such as the cells' areas.")] = None,
    from_sums: Annotated[bool, typer.Option("--from-sums", help="Each row is a sum of cells; learn by EM.")] = False,
    cells: Cells = None,
    units: Units = None,
    along: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Columns are positions, and this entry of var names their windows."),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Time to train for.", show_default="2; 28 passes over sums")
    ] = None,
    updates: Updates = None,
    resume: Resume = False,
    preset: Annotated[str, _option("small or paper.", "small")] = "small",
    max_genes: Annotated[int, _option("The most genes in the denoiser.", "3000")] = 3000,
    rate: Annotated[float | None, _option("Of births and of deaths.", "1")] = None,
    likeness: Annotated[float | None, _option("How alike the cells of one sum are, 0 to 1.", "0.7")] = None,
    batch_size: Annotated[int | None, _option("Cells in an update.", "64")] = None,
    samples: Annotated[int | None, _option("Of the denoiser, in the energy score.", "4")] = None,
    learning_rate: Annotated[float | None, _option("At its peak.", "0.001")] = None,
    layer: Layer = None,
    genes: Genes = None,
    genome: Genome = None,
    metadata: Metadata = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on single cells, or on sums alone."""
    given: dict[str, Any] = {name: value for name, value in locals().items() if name not in HERE}
    from ...matrices.files import input_files

    check_outputs([plot, *model_files(out)], inputs=[*input_files(file), units, metadata])
    from ...matrices import read_counts
    from ..units import read_units

    given |= {"cells": cells_of(cells), "units": units and read_units(units)}
    data = read_counts(file, layer=layer, genes=genes, genome=genome, metadata=metadata, fractional=from_sums)
    from .. import training

    with progress("Training") as show:
        model = training.train(data, on_progress=show, **given)
    if not is_main():
        return
    run, weights = model.training, sum(p.numel() for p in model._denoiser.parameters())
    for text in run["notes"]:
        note(text)
    note_stop(run["stopped"])
    if plot:
        save_figure(plot_losses(run["history"], run["best_update"], "energy score"), plot)
    table = {
        "Model": f"{out}, {weights:,} weights for {len(model.genes):,} {'positions' if along else 'genes'}",
        "Cell types": ", ".join(model.cell_types) or "none",
        "Trained": f"{run['updates']:,} updates on {run['rows']:,} rows, in {run['seconds']:.0f} s",
        "Validation": f"energy score {run['validation_loss']:.4g}",
    }
    record = {"model": str(out), "parameters": weights, "genes": len(model.genes), "cell_types": model.cell_types}
    report(table, record | run, as_json=as_json)
