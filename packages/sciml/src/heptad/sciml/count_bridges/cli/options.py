"""Options that several commands of `heptad counts` take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import option


def _option(metavar: str, text: str) -> Any:
    return option("Reading", text, metavar=metavar)


Layer = Annotated[str | None, _option("NAME|raw", "Where an .h5ad or loom file keeps its counts.")]
Genes = Annotated[str | None, _option("rows|columns", "Where a table has its genes, if that cannot be told.")]
Genome = Annotated[str | None, _option("NAME", "One of several genomes of Cell Ranger.")]
Metadata = Annotated[Path | None, _option("FILE.csv", "More columns for the rows, which its first column names.")]
Cells = Annotated[
    str | None,
    typer.Option(metavar="N|KEY", help="Cells in each sum, or the column with that.", show_default="estimated"),
]
Units = Annotated[
    Path | None,
    typer.Option(metavar="FILE.csv", help="A row for each cell, whose column spot or source names its sum."),
]


def cells_of(text: str | None) -> int | str | None:
    try:
        number = float(text or "")
    except ValueError:
        return text
    if not number.is_integer():
        raise InputError(f"--cells must be a whole number or a column's name, not {text}")
    return int(number)
