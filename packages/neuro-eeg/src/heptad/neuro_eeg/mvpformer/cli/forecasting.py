"""`heptad mvp forecast`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import Device, Json, Plot, Seed, progress, report
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from ...cli.showing import tell
from ...wording import counted, listed
from ..design import TERMS


def forecast(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE.csv", help="A row for each time, and a column for each series.")
    ],
    horizon: Annotated[int, typer.Option(help="Steps to forecast.")],
    out: Annotated[Path, typer.Option(metavar="forecast.csv", help="Write the forecast, in the table's own columns.")],
    lookback: Annotated[int | None, typer.Option(help="Steps that a forecast sees.", show_default="up to 336")] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of time, or none.", show_default="the first of dates"),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read 01/02/2024.", show_default="by the steps"),
    ] = None,
    ridge: Annotated[bool, typer.Option("--ridge", help="Write ridge regression's forecast instead.")] = False,
    terms: Annotated[str, typer.Option(help="The terms of attention.")] = ",".join(TERMS),
    minutes: Annotated[float | None, typer.Option(help="Time to train for.")] = None,
    updates: Annotated[int | None, typer.Option(help="A fixed number of updates.", show_default="500")] = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on a table of series, and forecast its next steps."""
    check_outputs([out, plot], inputs=[table])
    from ..forecasting import workflow

    with progress("Training") as show:
        result = workflow.forecast(
            table,
            horizon,
            lookback=lookback,
            time=time,
            day_first=day_first,
            terms=terms,
            minutes=minutes,
            updates=updates,
            seed=seed,
            device=device,
            on_progress=show,
        )
    if not is_main():
        return
    tell(text for text in result.notes if not (ridge and "--ridge" in text))
    (replace(result, values=result.ridge) if ridge else result).write(out)
    if plot:
        from ..plots import plot_forecast

        save_figure(plot_forecast(result), plot)
    names = list(result.values.columns)
    shown = {
        "Series": listed(names),
        "Forecast": f"{counted(horizon, 'step')} of {result.step}, from the last {result.lookback:,}",
        "Validation MSE": f"{result.validation_mse:.4g}",
        "Ridge's MSE": f"{result.ridge_mse:.4g}",
        "Saved": f"{out}" + ", by ridge regression" * ridge,
    }
    record = {
        key: getattr(result, key) for key in ("validation_mse", "ridge_mse", "lookback", "step", "updates", "notes")
    }
    report(shown, record | {"horizon": horizon, "columns": names, "out": str(out)}, as_json=as_json)
