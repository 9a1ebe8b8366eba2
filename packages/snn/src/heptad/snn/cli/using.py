"""`heptad snn predict`, `evaluate` and `export`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import Device, Json, Plot, note, report
from heptad.shared.devices import choose_device
from heptad.shared.pictures import save_figure
from heptad.shared.tables import write_table

from .options import (
    Data,
    Dt,
    GraphDt,
    Labels,
    Reset,
    Runnable,
    Saved,
    Sensor,
    Size,
    Split,
    Steps,
    TimeUnit,
    check_files,
    reading,
    seconds,
    tell,
)

if TYPE_CHECKING:
    from ..classifier import Classifier

SHOWN = 20


def predict(
    model: Runnable,
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write file, label and probability.")] = None,
    dt: Dt = None,
    steps: Steps = None,
    size: Size = None,
    time_unit: TimeUnit = None,
    sensor: Sensor = None,
    reset: Reset = None,
    graph_dt: GraphDt = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Give each recording or image its class. The picture shows the first."""
    check_files([out, plot], model, data)
    read = reading(None, time_unit, sensor, dt, steps, size)
    classifier = _open(model, read["dt"], reset, graph_dt, device)
    samples = classifier.read(data, labelled=False, **read)
    tell(samples)
    chances = classifier.probabilities(samples)
    rows = [
        (name, classifier.classes[row.argmax()], round(float(row.max()), 4))
        for name, row in zip(samples.names, chances, strict=True)
    ]
    header = ("file", "label", "probability")
    if out:
        write_table(out, header, rows)
    if plot:
        from ..plots import plot_model

        save_figure(plot_model(classifier, samples), plot)
    table: dict[str, object] = {name: f"{label}  ({chance:.0%})" for name, label, chance in rows[:SHOWN]}
    if len(rows) > SHOWN:
        counts = Counter(label for _, label, _ in rows).most_common(SHOWN)
        table[f"All {len(rows):,}"] = ", ".join(f"{count:,} × {label}" for label, count in counts)
    table |= {name: path for name, path in (("Predictions", out), ("Picture", plot)) if path}
    predictions = [dict(zip(header, row, strict=True)) for row in rows]
    report(table, {"samples": len(rows), "predictions": predictions, "out": out and str(out)}, as_json=as_json)


def evaluate(
    model: Runnable,
    data: Data,
    split: Split = None,
    labels: Labels = None,
    dt: Dt = None,
    steps: Steps = None,
    size: Size = None,
    time_unit: TimeUnit = None,
    sensor: Sensor = None,
    reset: Reset = None,
    graph_dt: GraphDt = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data, with its spikes and synaptic operations."""
    check_files([plot], model, data, labels)
    read = reading(labels, time_unit, sensor, dt, steps, size)
    classifier = _open(model, read["dt"], reset, graph_dt, device)
    from .. import evaluation
    from ..model import Model
    from ..pit.operations import synaptic_operations
    from ..scoring import firing_rates

    samples = evaluation.read_labelled(classifier, data, split=split, **read)
    tell(samples)
    result = evaluation.evaluate(classifier, samples)
    low, high = result.interval
    table: dict[str, object] = {"Accuracy": f"{result.accuracy:.1%} of {len(samples):,} (95%: {low:.1%} to {high:.1%})"}
    record: dict[str, Any] = asdict(result) | {"confusion": result.confusion.tolist()}
    if isinstance(classifier, Model):
        rates, cost = firing_rates(classifier.network, samples), synaptic_operations(classifier.network, samples)
        record |= {"firing_rates": rates, **cost}
        table["Spikes a step"] = ", ".join(f"{rate:.3f}" for rate in rates)
        table["A sample costs"] = (
            f"{cost['synaptic_operations']:,.0f} synaptic operations, "
            f"{cost['multiply_accumulates']:,.0f} multiply-accumulates"
        )
    if plot:
        from ..plots import plot_model

        save_figure(plot_model(classifier, samples, evaluation=result), plot)
        table["Picture"] = plot
    report(table, record, as_json=as_json)


def export(
    model: Saved,
    out: Annotated[Path, typer.Option(help="model.nir, or model.npz for an integer-only network of pit or integer.")],
    data: Annotated[
        Path | None, typer.Option(help="Data to compare the file with the model on.", show_default="synthetic noise")
    ] = None,
    graph_dt: Annotated[
        str | None, typer.Option(help="The step that a graph's time constants are written for.", show_default="0.0001")
    ] = None,
    bits: Annotated[int | None, typer.Option(help="The width of an .npz's weights.", show_default="24")] = None,
    as_json: Json = False,
) -> None:
    """Write a NIR graph or an integer-only network, read it back, and report how far it agrees with the model."""
    check_files([out], data)
    step = seconds(graph_dt, "--graph-dt")
    from .. import exporting
    from ..model import load_model

    trained = load_model(model)
    samples = None if data is None else trained.read(data, labelled=False)
    if samples is not None:
        tell(samples)
    try:
        result = exporting.export(trained, out, samples, graph_dt=step, bits=bits)
    except InputError as error:
        # What is not a fault of the output is one of the model, whose name the library does not know.
        raise (error if str(error).startswith(f"{out}:") else InputError(f"{model}: {error}")) from None
    details, inputs = result.details, "synthetic inputs" if result.synthetic else "samples"
    table: dict[str, object] = {
        "Same class": f"{result.agreement:.1%} of {result.samples:,} {inputs}",
        "Largest score difference": f"{result.largest_difference:.3g}",
    }
    if result.format == "nir":
        table["Same spikes"] = ", ".join(f"{share:.1%}" for share in details["spike_agreement"])
        table["Reset"] = f"{details['model_reset']} in the model, {details['graph_reset']} in the graph"
        table["Step"] = f"{details['graph_dt']:g} s of the graph's time for each frame"
        if details["model_reset"] in ("subtract", "immediate") and result.largest_difference > 1e-3:
            note("NIR's neurons cannot subtract at a reset. Train with --reset zero for a faithful export.")
    record = {name: value for name, value in asdict(result).items() if name != "details"}
    report(table | {"File": out}, record | details | {"out": str(out)}, as_json=as_json)


def _open(name: str, dt: float | None, reset: str | None, graph_dt: str | None, device: str) -> "Classifier":
    from ..imported import open_classifier

    classifier = open_classifier(name, dt=dt, reset=reset, graph_dt=seconds(graph_dt, "--graph-dt"))
    classifier.network.to(choose_device(device))
    return classifier
