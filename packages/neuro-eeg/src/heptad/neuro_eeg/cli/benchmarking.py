"""`heptad eeg benchmark`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared import ComputationError, InputError
from heptad.shared.cli import printable
from heptad.shared.command import Device, Json, Plot, Seed, note, option, progress, report
from heptad.shared.files import check_outputs
from heptad.shared.jobs import Jobs, Scheduler

from ..catalogue import BACKBONES, CLASSICAL, NETWORKS
from ..preparation import Preparation, Reading
from .options import Data, data_options
from .showing import tell

_DECODERS = (
    f"With commas between them: {', '.join([*CLASSICAL, *NETWORKS, *BACKBONES])}. Options follow a name, as in "
    "st-eegformer:head=rhop:frozen=true. FILE.py:FUNCTION or MODULE:FUNCTION runs your code for an estimator."
)
_PROTOCOLS = "1 population, 2 self, 3 transfer, 4 zero-shot, 5 fine-tune, 6 drop. Such as 1,4 or 1-4."


@data_options
def benchmark(
    data: Data,
    out: Annotated[Path, typer.Option(help="A folder for scores.csv, report.html, tests.json and the finished fits.")],
    decoders: Annotated[str, typer.Option(metavar="A,B", help=_DECODERS)] = "csp,tangent,fb-tangent",
    protocols: Annotated[str, typer.Option(metavar="1,2", help=_PROTOCOLS)] = "1-6",
    task: Annotated[str | None, option("Tests", "classification or regression.", "from the labels")] = None,
    metric: Annotated[str | None, option("Tests", "The column of scores.csv to test.", "from the labels")] = None,
    correction: Annotated[str, option("Tests", "holm or bonferroni.", True)] = "holm",
    family: Annotated[
        str, option("Tests", "Correct over each protocol's comparisons, or over all.", True)
    ] = "protocol",
    epochs: Annotated[int | None, option("Fits", "Epochs of every network.", "each one's own", min=1)] = None,
    seeds: Annotated[int, option("Fits", "Average each random decoder over this many seeds.", True, min=1)] = 1,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    threads: Annotated[int, option("Fits", "Threads of each fit.", True, min=1)] = 1,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Compare decoders under six protocols, with paired tests and a verdict. Run it again to resume or to add one."""
    from heptad.shared.pictures import save_figure

    from ..comparison import plots, workflow
    from ..comparison.report import mean_table, omissions
    from ..comparison.result import TITLES

    if plot:
        if plot.resolve() == out.resolve():
            raise InputError(f"{plot}: is named for two outputs")
        check_outputs([plot], inputs=workflow.inputs_of(data, reading))
    try:
        with progress("Fitting") as on_progress:
            result = workflow.benchmark(
                data,
                decoders,
                protocols=_protocols(protocols),
                out=out,
                task=task,
                metric=metric,
                correction=correction,
                family=family,
                preparation=preparation,
                reading=reading,
                epochs=epochs,
                device=device,
                seed=seed,
                seeds=seeds,
                jobs=jobs,
                scheduler=scheduler,
                threads=threads,
                on_progress=on_progress,
            )
    except KeyboardInterrupt:
        note(f"Interrupted. Finished fits are kept in {out}, and the same command goes on from there.")
        raise
    if plot:
        save_figure(plots.plot_comparison(result), plot)
    tell([*result.notes, *omissions(result)], result.warnings)
    header, rows = mean_table(result)
    grid = [[f"Mean {TITLES[result.metric]}", *header[1:]], *rows]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    table: dict[str, object] = {name: "  ".join(map(str.ljust, cells, widths[1:])).rstrip() for name, *cells in grid}
    table |= {
        "Fits": f"{result.fits - result.reused} new, {result.reused} reused",
        "Report": out / workflow.REPORT_FILE,
    }
    report(table, result.to_json() | {"out": str(out)}, as_json=as_json)
    if not as_json:
        print(printable("\n".join(["", *result.verdict])))
    if result.failures:
        raise ComputationError(f"{', '.join(result.failures)} lost fits; all other results are in {out}")


def _protocols(text: str) -> list[int]:
    spans = [re.fullmatch(r"([1-6])(?:\s*-\s*([1-6]))?", part.strip()) for part in text.split(",")]
    if not all(span and span[1] <= (span[2] or span[1]) for span in spans):
        raise InputError(f"--protocols takes numbers from 1 to 6, such as 1,4 or 1-4, not {text!r}")
    return [number for span in spans if span for number in range(int(span[1]), int(span[2] or span[1]) + 1)]
