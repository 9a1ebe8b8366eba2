"""`heptad eeg demo`."""

import tempfile
from pathlib import Path

from heptad.shared.command import DEMO_FOLDER, DemoOut, Device, Json, Plot, Seed, progress, report
from heptad.shared.files import atomic_write, check_outputs
from heptad.shared.pictures import save_figure

from ..preparation import Preparation

_DECODERS = {
    "csp": "csp",
    "band-power": "band-power",
    "st-eegformer, frozen": "st-eegformer:frozen=true",
    "the same with rhop": "st-eegformer:frozen=true:head=rhop",
}


def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Ask of a synthetic study of nine subjects whether the shipped foundation model beats classical decoders."""
    picture, page = plot or out / "eeg.png", out / "eeg.html"
    check_outputs([picture, page])
    from ..comparison import benchmark, plot_comparison
    from ..comparison.report import page as render
    from ..synthetic import write_study

    with tempfile.TemporaryDirectory() as scratch, progress("Fitting") as show:
        study, steps = write_study(Path(scratch), seed=seed), Preparation(band=(4, 40))
        result = benchmark(
            study, _DECODERS, protocols=(1, 2, 4), preparation=steps, seed=seed, device=device, on_progress=show
        )
    save_figure(plot_comparison(result), picture)
    with atomic_write(page) as stream:
        stream.write(render(result).encode())
    means = {name: {s.protocol: s.mean for s in result.summaries if s.decoder == name} for name in result.decoders}
    rows = {name: "".join(f"{mean:<12.3f}" for mean in own.values()).rstrip() for name, own in means.items()}
    head = {
        "Data": "synthetic motor imagery: 9 subjects, 27 files, three rates",
        "Accuracy": "population  self        zero-shot",
    }
    record = {"accuracy": means, "verdict": result.verdict, "picture": str(picture), "report": str(page)}
    report(head | rows | {"Verdict": result.verdict[0], "Picture": picture, "Report": page}, record, as_json=as_json)
