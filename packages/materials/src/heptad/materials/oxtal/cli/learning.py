"""`heptad oxtal train`."""

from functools import partial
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

from ..locations import SHIPPED
from .options import Cifs, tell_skipped

_option = partial(option, "Settings")


def train(
    cifs: Cifs,
    out: ModelOut,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="CIFS", help="Crystals to validate on.", show_default="some compounds")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Time to train for.", show_default="10")] = None,
    updates: Updates = None,
    resume: Resume = False,
    start: Annotated[
        str | None, typer.Option("--from", "--start", metavar="MODEL", help="A model to go on from: a folder, or cod.")
    ] = None,
    preset: Annotated[str, _option("small or paper.", "small")] = "small",
    atoms: Annotated[int | None, _option("Heavy atoms in a crop, at most.", "144")] = None,
    crop: Annotated[str | None, _option("s4, nearest or ball.", "s4")] = None,
    batch_size: Annotated[int | None, _option("Crops in an update.", "2")] = None,
    draws: Annotated[int | None, _option("Draws of noise for each.", "4")] = None,
    turn: Annotated[bool | None, _option("Turn and shift each draw at random.", "on")] = None,
    geometry: Annotated[int | None, _option("Channels that see the present distances; 0 as published.", "32")] = None,
    optimizer: Annotated[str | None, _option("soap or adamw.", "soap")] = None,
    learning_rate: Annotated[float | None, _option("At its peak.", "0.003")] = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on molecular crystals. Files that cannot be learnt from are listed and skipped."""
    given: dict[str, Any] = {name: value for name, value in locals().items() if name not in ("cifs", "plot", "as_json")}
    given["validation"] = validation or None
    from ...crystals.cif import cif_files

    inputs = [*cif_files([*cifs, *(validation or ())]), *model_files(start, SHIPPED)]
    check_outputs([plot, *model_files(out)], inputs=inputs)
    from .. import training

    with progress("Training") as show:
        model = training.train(cifs, on_progress=show, **given)
    if not is_main():
        return
    run, weights = model.training, sum(p.numel() for p in model._network.parameters())
    tell_skipped(run["skipped"])
    if run["validation_seen"]:
        note(f"{run['validation_seen']:,} validation crystals share a main molecule with those that were fitted.")
    note_stop(run["stopped"])
    if plot:
        save_figure(plot_losses(run["history"], run["best_update"]), plot)
    table = {
        "Model": f"{out}, {weights:,} weights",
        "Elements": " ".join(model.elements),
        "Trained": f"{run['updates']:,} updates on {run['crystals']:,} crystals, in {run['seconds']:.0f} s",
        "Validation": f"loss {run['validation']['loss']:.3f} on {run['validation_crystals']:,} crystals",
    }
    report(table, {"model": str(out), "parameters": weights, "elements": model.elements, **run}, as_json=as_json)
