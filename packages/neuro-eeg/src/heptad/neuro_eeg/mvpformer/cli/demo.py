"""`heptad mvp demo`."""

from typing import Annotated

import typer

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from ...wording import counted
from .using import detection_report

TRAINED = [(60 + 130 * n, 40, range(n % 3, n % 3 + 3 + n % 4)) for n in range(6)]
UNSEEN = [(420, 45, range(9, 14)), (1010, 30, range(2, 6))]


def demo(
    out: DemoOut = DEMO_FOLDER,
    updates: Annotated[int, typer.Option(help="Updates to train for.")] = 200,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on one synthetic patient, and find the seizures of another, with other channels and another rate."""
    picture, events = plot or out / "mvp.png", out / "mvp-events.tsv"
    check_outputs([picture, events])
    import numpy as np

    from .. import detect, train
    from ..plots import plot_detection
    from ..synthetic import synthetic_recording

    with progress("Training") as show:
        first = synthetic_recording(800, 8, TRAINED, sfreq=400, seed=seed)
        model = train(first, context=8, updates=updates, seed=seed, device=device, on_progress=show)
    if model.training["stopped"] == "interrupt":
        raise KeyboardInterrupt
    second = synthetic_recording(1200, 16, UNSEEN, sfreq=256, seed=seed + 1)
    result, rival = detect(model, second), detect("line-length", second)
    result.write(events)
    marked = np.array([(onset, onset + duration) for onset, duration, _ in UNSEEN], np.float64)
    save_figure(plot_detection(result, marked, "A synthetic patient that the model has not seen"), picture)
    table, record = detection_report(result)
    planted = "; ".join(
        f"at {t // 60}:{t % 60:02} in {second.ch_names[c[0]]} to {second.ch_names[c[-1]]}" for t, _, c in UNSEEN
    )
    head = {"Data": "synthetic: trained on 8 channels at 400 Hz, scanned 16 at 256 Hz", "Planted": planted}
    tail = {"Line length": f"{counted(len(rival.events), 'event')}", "Picture": picture, "Events": events}
    report(head | table | tail, record | {"picture": str(picture)}, as_json=as_json)
