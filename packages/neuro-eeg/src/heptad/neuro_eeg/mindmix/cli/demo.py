"""`heptad mindmix demo`."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

from .showing import score_rows

_SWITCH = 60.0


def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train on three synthetic listeners who hear two talkers, and follow a fourth as attention switches."""
    picture = plot or out / "mindmix.png"
    check_outputs([picture])
    from ..attending import attend
    from ..evaluation import evaluate
    from ..plots import plot_demo
    from ..synthetic import write_study, write_switch
    from ..training import train

    with tempfile.TemporaryDirectory() as scratch, progress("Training") as show:
        table = write_study(Path(scratch), seed=seed)
        made = train(table, hold_out="none", seed=seed, device=device, on_progress=show)
        if made.outcome.stopped == "interrupt":
            raise KeyboardInterrupt
        scores = evaluate(made.model, table, windows=(1, 2, 5, 10), on_progress=show)
        eeg, voices = write_switch(Path(scratch), _SWITCH, seed=seed)
        found = replace(attend(made.model, eeg, voices, window=10, hop=2), candidates=("low voice", "high voice"))
    save_figure(plot_demo(found, _SWITCH, scores), picture)
    head: dict[str, object] = {"Data": "synthetic: 3 listeners, 2 talkers, 16 channels"}
    report(
        head | score_rows(scores) | {"Picture": picture}, asdict(scores) | {"picture": str(picture)}, as_json=as_json
    )
