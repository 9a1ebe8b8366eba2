"""`heptad flowcast train`."""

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
    note_stop,
    option,
    progress,
    report,
)
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure

from .options import tell
from .reading import Files, Interval, PixelKm, Unit, Variable, Zr, reading


def _option(purpose: str, default: str) -> Any:
    return option("Settings", purpose, default)


def train(
    files: Files,
    out: ModelOut,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Scans to validate on.", show_default="some of the series")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Time to train both stages for.", show_default="10")] = None,
    updates: Annotated[int | None, typer.Option(help="A fixed number for each stage, so that a run repeats.")] = None,
    resume: Resume = False,
    autoencoder: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Take the first stage from a model.")
    ] = None,
    preset: Annotated[str, _option("small or paper.", "small")] = "small",
    objective: Annotated[str | None, _option("flow, diffusion or mse.", "flow")] = None,
    guide: Annotated[bool | None, _option("Also give the network the extrapolation. The paper does not.", "on")] = None,
    adversarial: Annotated[bool | None, _option("Train the autoencoder against a critic too.", "off")] = None,
    past: Annotated[int | None, _option("Frames that a forecast looks at.", "4")] = None,
    future: Annotated[int | None, _option("Frames that it gives at once.", "12")] = None,
    step_minutes: Annotated[float | None, _option("The time between the model's frames.", "the first series'")] = None,
    grid_km: Annotated[float | None, _option("The model's pixel size.", "the first series'")] = None,
    crop: Annotated[int | None, _option("Pixels on a side of a training crop.", "96")] = None,
    batch_size: Annotated[int | None, _option("Crops in an update of the second stage.", "6")] = None,
    coder_updates: Annotated[int | None, _option("Updates of the first stage.", "--updates")] = None,
    optimizer: Annotated[str | None, _option("soap or adamw.", "soap")] = None,
    learning_rate: Annotated[float | None, _option("The second stage's, at its peak.", "0.003")] = None,
    bfloat16: Annotated[bool | None, _option("Mixed precision in the second stage.", "where it is native")] = None,
    unit: Unit = None,
    interval: Interval = None,
    pixel_km: PixelKm = None,
    variable: Variable = None,
    zr: Zr = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on an archive of scans. Files that cannot be read are listed and skipped."""
    given: dict[str, Any] = {
        name: value for name, value in locals().items() if name not in ("files", "plot", "as_json")
    }
    given |= reading(unit, interval, pixel_km, variable, zr) | {"validation": validation or None}
    from ...radar.scans import radar_files

    inputs = [*radar_files([*files, *(validation or ())]), *model_files(autoencoder)]
    check_outputs([plot, *model_files(out)], inputs=inputs)
    from .. import training

    with progress("Training") as show:
        model = training.train(files, on_progress=show, **given)
    if not is_main():
        return
    run, weights = model.training, sum(p.numel() for p in model._stages.parameters())
    tell(run["notes"], run["skipped"])
    note_stop(run["stopped"])
    if plot:
        from ..plots import plot_training

        save_figure(plot_training(run["history"], run["best_update"]), plot)
    pixels = f"pixels of {model.pixel_km:g} km" if model.pixel_km else "pixels of unknown size"
    table = {
        "Model": f"{out}, {weights:,} weights, for frames every {model.step_minutes:g} minutes and {pixels}",
        "Trained": f"{run['updates']:,} updates on {run['scans']:,} scans, in {run['seconds']:.0f} s",
        "Held out": f"{run['validation_scans']:,} scans: {run['held_out']}",
        "Autoencoder": f"CSI {run['autoencoder']['csi_1']:.3f} at 1 mm/h, after a round trip",
        "Forecasts": f"CSI-M {run['validation']['csi_m']:.3f}, CRPS {run['validation']['crps']:.3f} mm/h",
    }
    record = {"model": str(out), "parameters": weights, "step_minutes": model.step_minutes, "pixel_km": model.pixel_km}
    report(table, record | run, as_json=as_json)
