"""`heptad mvp detect`, `evaluate` and `classify`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import Device, Json, Plot, option, progress, report
from heptad.shared.pictures import save_figure

from ...cli.options import Data, data_options
from ...cli.showing import tell
from ...preparation import Preparation, Reading
from ...wording import counted, listed
from .options import EVENTS, Detector, Gap, Keep, Seizure, Seizures, Shortest, Smooth, guard, scored

if TYPE_CHECKING:
    from ..detecting import Detection

SHOWN = 10


@data_options
def detect(
    model: Detector,
    recording: Annotated[Path, typer.Argument(help="A continuous recording of any length, rate and channels.")],
    out: Annotated[Path | None, typer.Option(metavar="events.tsv", help="Write SzCORE's table of events.")] = None,
    threshold: Annotated[float | None, option(EVENTS, "The score above which a window counts.", default="0.5")] = None,
    false_alarms: Annotated[
        float | None, option(EVENTS, "Set the threshold for this many a day.", metavar="PER_DAY")
    ] = None,
    background: Annotated[
        Path | None, option(EVENTS, "Count false alarms in this file or folder.", default="RECORDING", metavar="DATA")
    ] = None,
    seizures: Seizures = None,
    smooth: Smooth = 5.0,
    gap: Gap = 10.0,
    shortest: Shortest = 5.0,
    keep: Keep = 32,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Find the seizures in a recording, and the channels involved."""
    guard([out, plot], [recording, background], reading, model, seizures)
    from .. import detecting, sources

    with progress("Scanning") as show:
        result = detecting.detect(
            model,
            recording,
            threshold=threshold,
            false_alarms=false_alarms,
            background=background,
            seizures=seizures,
            keep=keep,
            smooth=smooth,
            gap=gap,
            shortest=shortest,
            preparation=preparation,
            reading=reading,
            device=device,
            on_progress=show,
        )
    tell(result.notes)
    if out:
        result.write(out)
    if plot:
        from ..plots import plot_detection

        try:
            own = [sources.one_recording(recording, reading)]
            marked = sources.marked(own, None if background else seizures, preparation)[0].marks.times
        except InputError as error:
            marked = None
            tell([f"The picture shows no marked seizures. {error}"])
        save_figure(plot_detection(result, marked), plot)
    table, record = detection_report(result)
    report(table | ({"Saved": out} if out else {}), record, as_json=as_json)


def detection_report(result: "Detection") -> tuple[dict[str, object], dict[str, Any]]:
    def clock(seconds: float) -> str:
        whole = round(seconds)
        return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"

    digits = 3 if result.threshold < 0.99 else 8
    table: dict[str, object] = {
        "Scanned": f"{clock(result.seconds)} of {counted(len(result.channels), 'channel')}",
        "Found": f"{counted(len(result.events), 'seizure')} above a score of {result.threshold:.{digits}g}",
    }
    for event in sorted(sorted(result.events, key=lambda e: -e.confidence)[:SHOWN], key=lambda e: e.onset):
        table[f"At {clock(event.onset)}"] = (
            f"{event.duration:.0f} s, score {event.confidence:.2f}, in {listed(event.channels, 8)}"
        )
    if len(result.events) > SHOWN:
        table["And"] = f"{len(result.events) - SHOWN:,} weaker ones"
    record = {key: getattr(result, key) for key in ("threshold", "seconds", "channels", "notes")}
    return table, {"events": [asdict(event) for event in result.events], **record}


@data_options
def evaluate(
    model: Detector,
    data: Data,
    seizures: Seizures = None,
    seizure: Seizure = None,
    threshold: Annotated[float, option(EVENTS, "The score above which a window counts.", default=True)] = 0.5,
    smooth: Smooth = 5.0,
    gap: Gap = 10.0,
    shortest: Shortest = 5.0,
    keep: Keep = 32,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Score a model on recordings with marked seizures, or on labelled windows, beside line length."""
    guard([plot], [data], reading, model, seizures)
    from .. import evaluating

    with progress("Scanning") as show:
        result = evaluating.evaluate(
            model,
            data,
            seizures=seizures,
            seizure=seizure,
            threshold=threshold,
            keep=keep,
            smooth=smooth,
            gap=gap,
            shortest=shortest,
            preparation=preparation,
            reading=reading,
            device=device,
            on_progress=show,
        )
    tell(result.notes)
    if plot:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(result), plot)
    marked = "" if result.seizures is None else f", with {counted(result.seizures, 'seizure')}"
    table = {"Scored": f"{result.hours:.3g} h{marked}"}
    rival = result.line_length if result.line_length is not result.scores else None
    for name, found in (("", result.scores), ("line length: ", rival)):
        if found:
            keys = ("auc", "f1", "kappa") if "f1" in found["windows"] else ()
            table[f"{name}windows".capitalize()] = scored(found["windows"], *keys)
        if found and "event" in found:
            table |= {f"{name}{kind}s".capitalize(): scored(found[kind]) or "none" for kind in ("sample", "event")}
            table[f"{name}false alarms".capitalize()] = (
                f"{found['false_alarms']:,}, or {found['false_alarms_per_hour']:.3g} an hour"
            )
    record = {key: getattr(result, key) for key in ("line_length", "hours", "seizures", "notes")}
    report(table, result.scores | record, as_json=as_json)


@data_options
def classify(
    model: Annotated[Path, typer.Argument(help="A model's folder.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="TABLE.csv", help="Write each window's class and probabilities.")],
    keep: Keep = 32,
    device: Device = "auto",
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Give each window a class."""
    guard([out], [data], reading, model)
    from .. import classifying

    result = classifying.classify(model, data, keep=keep, preparation=preparation, reading=reading, device=device)
    tell(result.notes)
    result.write(out)
    said = Counter(result.predicted.tolist())
    counts = {name: said[name] for name in result.classes}
    table = {
        "Windows": f"{said.total():,}",
        "Classes": listed(f"{name} ({n:,})" for name, n in counts.items()),
        "Saved": out,
    }
    report(table, {"windows": said.total(), "counts": counts, "out": str(out), "notes": result.notes}, as_json=as_json)
