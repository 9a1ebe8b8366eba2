"""`heptad flowcast predict` and `verify`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.shared import InputError
from heptad.shared.command import PICTURE_FORMATS, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure

from .options import numbers, tell
from .reading import Event, Files, Interval, PixelKm, Unit, Variable, Zr, reading

if TYPE_CHECKING:
    from ..verifying import Verification

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` wrote.")]
Members = Annotated[int, typer.Option(help="Members of the ensemble.")]
Steps = Annotated[int, typer.Option(help="Steps from noise to a member.")]
Lead = Annotated[float | None, typer.Option(metavar="MINUTES", help="How far to forecast.", show_default="12 frames")]
Thresholds = Annotated[str, typer.Option(metavar="MM/H,...", help="Rain rates of interest.")]
RATES = "0.5,1,2,5,10"


def predict(
    model: ModelFolder,
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The NetCDF file to write.")] = Path("nowcast.nc"),
    members: Members = 8,
    steps: Steps = 10,
    lead: Lead = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start from an earlier scan: 2024-05-01T12:05.")
    ] = None,
    thresholds: Thresholds = RATES,
    amounts: Annotated[str, typer.Option(metavar="MM,...", help="Accumulations of interest.")] = "1,5,10,20",
    unit: Unit = None,
    interval: Interval = None,
    pixel_km: PixelKm = None,
    variable: Variable = None,
    event: Event = None,
    zr: Zr = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw panels or, as .gif, an animation.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Forecast from the latest scans, and write the members, their accumulations and the chances of rain."""
    began, animated = time.perf_counter(), plot is not None and plot.suffix.lower() == ".gif"
    if plot and not animated and plot.suffix.lower() not in PICTURE_FORMATS:
        raise InputError(f"{plot}: the name of a plot must end in one of {', '.join(PICTURE_FORMATS)}, .gif")
    options = reading(unit, interval, pixel_km, variable, zr)
    options |= {"event": event, "members": members, "steps": steps}
    options |= {"thresholds": numbers("--thresholds", thresholds), "amounts": numbers("--amounts", amounts)}
    from ...radar.scans import radar_files
    from ..products import is_nowcast, write_nowcast

    # The last run's nowcast may lie in the folder of the scans.
    scans = [path for path in radar_files(files) if not (path.resolve() == out.resolve() and is_nowcast(path))]
    check_outputs([out, plot], inputs=[*scans, *model_files(model)])
    import numpy as np

    from .. import predicting

    with progress("Forecasting") as show:
        nowcast = predicting.predict(
            model, files, lead=lead, at=at, seed=seed, device=device, on_progress=show, **options
        )
    write_nowcast(nowcast, out)
    if plot:
        from ..plots import plot_nowcast, save_animation

        save_animation(nowcast, plot) if animated else save_figure(plot_nowcast(nowcast), plot)
    tell(nowcast.attrs["notes"])
    count, _, height, width = shape = nowcast["rain_rate"].shape
    record = {
        "out": str(out),
        "shape": list(shape),
        "members": count,
        "steps": steps,
        "start": f"{np.datetime_as_string(nowcast['forecast_reference_time'].values, 's')}Z",
        "lead_minutes": float(nowcast["lead_time"][-1]),
        "max_mm_h": round(float(np.nanmax(nowcast["rain_rate"].values)), 2),
        "mean_mm": float(nowcast["accumulation"].mean()),
        "max_mm": float(nowcast["accumulation"].max()),
        "seconds": time.perf_counter() - began,
        "notes": nowcast.attrs["notes"],
        "picture": plot and str(plot),
    }
    rain = "{mean_mm:.2f} mm on average; at most {max_mm:.1f} mm and {max_mm_h:.0f} mm/h"
    table = {
        "Nowcast": f"{out}, {height} × {width} pixels",
        "Members": f"{count}, for the {record['lead_minutes']:g} minutes after {record['start']}",
        "Rain": rain.format_map(record),
        "Seconds": f"{record['seconds']:.1f}",
    }
    report(table | ({"Picture": str(plot)} if plot else {}), record, as_json=as_json)


def score_rows(result: "Verification") -> dict[str, str]:
    """Return a row of scores for each method, under a row of headings."""
    from ..verifying import NAMES

    headings = ("CRPS", "CSI-M", "HSS-M", "FAR-M", "FSS 4", "FSS 16", "seconds")
    rows = {f"{result.cases:,} case{'s' * (result.cases > 1)}": "".join(f"{name:>8}" for name in headings)}
    for name, scores in result.scores.items():
        values = [scores[key] for key in ("crps", "csi_m", "hss_m", "far_m")]
        values += [scores["fss_m"]["4"], scores["fss_m"]["16"], scores["seconds_per_case"]]
        rows[NAMES[name]] = "".join(f"{'–':>8}" if value is None else f"{value:8.3f}" for value in values)
    shares = result.scores["flowcast"]["rank_histogram"]
    return rows | {"Ranks, %": "   " + " ".join(f"{100 * (share or 0):.0f}" for share in shares)}


def verify(
    model: ModelFolder,
    files: Files,
    members: Members = 8,
    steps: Steps = 10,
    lead: Lead = None,
    every: Annotated[float, typer.Option(metavar="MINUTES", help="The time between two forecasts.")] = 60,
    thresholds: Thresholds = RATES,
    with_steps: Annotated[
        bool | None, typer.Option("--with-steps/--without-steps", help="Run STEPS too.", show_default="if installed")
    ] = None,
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
    """Score forecasts against the scans that followed, beside extrapolation, persistence and STEPS."""
    options = reading(unit, interval, pixel_km, variable, zr)
    options |= {"members": members, "steps": steps, "lead": lead}
    options |= {"every": every, "thresholds": numbers("--thresholds", thresholds), "with_steps": with_steps}
    from ...radar.scans import radar_files

    check_outputs([plot], inputs=[*radar_files(files), *model_files(model)])
    from .. import verifying

    with progress("Verifying") as show:
        result = verifying.verify(model, files, seed=seed, device=device, on_progress=show, **options)
    tell(result.notes, result.skipped)
    if plot:
        from ..plots import plot_verification

        save_figure(plot_verification(result), plot)
    report(score_rows(result), asdict(result), as_json=as_json)
