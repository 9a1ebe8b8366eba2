"""`heptad flowcast demo`."""

from dataclasses import asdict
from typing import Annotated

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from .forecasts import score_rows

EVENTS, FRAMES, SIZE = 8, 30, 96
SETTINGS = {
    "crop": 48,
    "batch_size": 8,
    "widths": (32, 48),
    "attention_from": 1,
    "coder_crop": 32,
    "learning_rate": 6e-3,
}


def demo(
    out: DemoOut = DEMO_FOLDER,
    updates: Annotated[int, typer.Option(help="Updates of each stage.")] = 400,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a tiny model on synthetic storms, and forecast others."""
    picture, written = plot or out / "flowcast.png", out / "flowcast-synthetic.nc"
    check_outputs([picture, written])
    from .. import predict, train, verify, write_nowcast
    from ..plots import plot_nowcast
    from ..synthetic import storms

    *events, unseen = (storms(FRAMES, SIZE, (EVENTS + 1) * seed + number) for number in range(EVENTS + 1))
    with progress("Training") as show:
        model = train(events, updates=updates, seed=seed, device=device, on_progress=show, **SETTINGS)  # type: ignore[arg-type]
    if model.training["stopped"] == "interrupt":
        raise KeyboardInterrupt
    nowcast, result = predict(model, unseen[:-12], seed=seed), verify(model, unseen, with_steps=False, seed=seed)
    write_nowcast(nowcast.assign_attrs(title="Ensemble nowcast of synthetic storms"), written)
    save_figure(plot_nowcast(nowcast, unseen[-12:], "Synthetic storms that the model has not seen"), picture)
    data = f"synthetic: trained on {EVENTS} events of random storms, and scored on another"
    table = {"Data": data} | score_rows(result) | {"Picture": str(picture), "Nowcast": str(written)}
    report(table, {"data": data, **asdict(result), "picture": str(picture), "out": str(written)}, as_json=as_json)
