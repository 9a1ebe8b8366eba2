"""`heptad counts deconvolve` and `sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import Device, Json, Plot, Seed, note, progress, report
from heptad.shared.files import check_outputs, uncompressed_name
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure
from heptad.shared.tables import write_table

from .options import Cells, Genes, Genome, Layer, Metadata, Units, cells_of

if TYPE_CHECKING:
    from anndata import AnnData

    from ..model import Model

Folder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` wrote.")]


def _check_name(path: Path) -> Path:
    if uncompressed_name(path).suffix.lower() != ".h5ad":
        raise InputError(f"{path}: the cells are written as AnnData, so the name must end in .h5ad")
    return path


Out = Annotated[Path, typer.Option(metavar="FILE.h5ad", callback=_check_name, help="The file for the cells.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Steps of the sampler.", show_default="5; 1 from sums")]
SPREAD_DRAWS = 8


def _write(cells: "AnnData", model: "Model", out: Path, plot: Path | None) -> tuple[dict[str, str], dict[str, Any]]:
    """Write the cells and their picture, and return a table and a record of them."""
    from ...matrices.writing import write_h5ad

    write_h5ad(cells, out)
    if plot:
        from ..plots import plot_cells

        save_figure(plot_cells(cells, model), plot)
    kinds = {name: int((cells.obs["cell_type"] == name).sum()) for name in model.cell_types if "cell_type" in cells.obs}
    table = {"Cells": f"{out}: {cells.n_obs:,} × {cells.n_vars:,} genes, sampled and not measured"}
    table |= {"Types": ", ".join(f"{name} {count / cells.n_obs:.0%}" for name, count in kinds.items())} if kinds else {}
    return table, {"out": str(out), "cells": cells.n_obs, "genes": cells.n_vars, "cell_types": kinds}


def deconvolve(
    model: Folder,
    file: Annotated[Path, typer.Argument(metavar="SUMS", help="Raw counts of bulk samples or spots.")],
    out: Out = Path("cells.h5ad"),
    cells: Cells = None,
    units: Units = None,
    proportions: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Each sum's shares of types; their spread goes to FILE_sd.csv."),
    ] = None,
    by_type: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Counts for each sum and type, as .csv, .tsv or .h5ad.")
    ] = None,
    thin: Annotated[
        bool | None, typer.Option(help="Thin sums to the reference's depth.", show_default="bulks 5 times as deep")
    ] = None,
    prior: Annotated[bool, typer.Option(help="Draw types from a fit of their profiles. The paper does not.")] = True,
    learned: Annotated[
        bool | None,
        typer.Option(
            "--learned/--fixed", help="The projection onto the sums.", show_default="learned, without a prior"
        ),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, help="With several, their mean is the layer `mean`.")] = 1,
    steps: Steps = None,
    layer: Layer = None,
    genes: Genes = None,
    genome: Genome = None,
    metadata: Metadata = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Split each bulk sample or spot into cells whose counts add up to it."""
    from ...matrices.files import input_files

    spread = None
    if proportions:
        plain = uncompressed_name(proportions)
        spread = proportions.with_name(f"{plain.stem}_sd{proportions.name[len(plain.stem) :]}")
    check_outputs(
        [out, proportions, spread, by_type, plot], inputs=[*input_files(file), units, metadata, *model_files(model)]
    )
    from ...matrices import read_counts
    from ...matrices.writing import write_h5ad
    from .. import deconvolving
    from ..model import load_model
    from ..units import read_units

    trained = load_model(model, device)
    if (proportions or by_type) and not trained.cell_types:
        raise InputError(f"{model}: has no cell types for --proportions or --by-type; train with --label")
    reading: dict[str, Any] = {"layer": layer, "genes": genes, "genome": genome, "metadata": metadata}
    sums = read_counts(file, fractional=True, known=[n for names in trained._genes.values() for n in names], **reading)
    options: dict[str, Any] = {"cells": cells_of(cells), "units": units and read_units(units), "thin": thin}
    options |= {"prior": prior, "learned": learned, "steps": steps, "seed": seed}
    options["draws"] = max(draws, SPREAD_DRAWS) if proportions and not prior else draws
    with progress("Deconvolving") as show:
        result = deconvolving.deconvolve(trained, sums, on_progress=show, **options)
    if (proportions or by_type) and "cell_type" not in result.obs:
        raise InputError(f"{model}: learnt from sums, so it needs each cell's {trained.training['label']} in --units")
    if slashed := [name for name in result.uns.get("cell_types", ()) if "/" in name]:
        result.uns["notes"].append(
            f"AnnData files allow no '/' in a column's name, so uns['proportions'] has '_' for it, as in {slashed[0]}. "
            "uns['cell_types'] has the columns' true names, and so do obs and the tables."
        )
    for text in (notes := list(result.uns["notes"])):
        note(text)
    table, record = _write(result, trained, out, plot)
    for path, key in ((proportions, "proportions"), (spread, "proportions_sd")):
        if path:
            rows = ([name, *values] for name, *values in result.uns[key].round(6).fillna("").itertuples())
            write_table(path, ["source", *trained.cell_types], rows)
    if by_type and by_type.suffix.lower() == ".h5ad":
        write_h5ad(deconvolving.by_type(result), by_type)
    elif by_type:
        added = deconvolving.by_type(result)
        rows = (
            [*known, *x.toarray()[0].tolist()]
            for known, x in zip(added.obs.astype(object).fillna("").values.tolist(), added.X, strict=True)
        )
        write_table(by_type, [*added.obs, *added.var_names], rows)
    sources = result.obs.groupby("source", observed=True)["thinned"].first()
    thinned = [str(name) for name in sources.index[sources]]
    table["Sums"] = f"{len(sources) - len(thinned):,} exact as given, {len(thinned):,} exact after thinning"
    files = {"proportions": proportions, "proportions_sd": spread, "by_type": by_type, "picture": plot}
    table |= {"Written": ", ".join(str(path) for path in files.values() if path)} if any(files.values()) else {}
    record |= {"sums": len(sources), "thinned": thinned, "notes": notes}
    report(table, record | {key: path and str(path) for key, path in files.items()}, as_json=as_json)


def sample(
    model: Folder,
    out: Out = Path("cells.h5ad"),
    cells: Annotated[int, typer.Option(min=1, help="Cells to draw.")] = 1000,
    cell_type: Annotated[str | None, typer.Option(help="Draw this type only.", show_default="as in training")] = None,
    steps: Steps = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Draw new cells, with no sum to meet."""
    check_outputs([out, plot], inputs=model_files(model))
    from .. import sampling
    from ..model import load_model

    trained = load_model(model, device)
    with progress("Sampling") as show:
        result = sampling.sample(trained, cells, cell_type=cell_type, steps=steps, seed=seed, on_progress=show)
    table, record = _write(result, trained, out, plot)
    report(table, record | {"picture": plot and str(plot)}, as_json=as_json)
