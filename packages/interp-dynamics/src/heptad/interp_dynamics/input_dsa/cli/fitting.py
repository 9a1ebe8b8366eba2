"""`heptad dsa fit` and `heptad dsa predict`."""

from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import Json, Plot, note, report
from heptad.shared.files import check_outputs, uncompressed_name
from heptad.shared.pictures import save_figure

from .options import Align, Axes, Bin, Centre, Components, Inputs, Method, Outputs, Rank, Scale, Span, Window

MOST_EIGENVALUES = 8


def fit(
    file: Annotated[Path, typer.Argument(help="A recording: .npz, .mat, .csv or .nwb.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder for the fitted system.")] = None,
    outputs: Outputs = None,
    inputs: Inputs = None,
    axes: Axes = None,
    bin: Bin = None,
    align: Align = None,
    span: Span = None,
    method: Method = "subspace",
    window: Window = None,
    rank: Rank = None,
    components: Components = 20,
    centre: Centre = True,
    scale: Scale = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Fit a linear system to one recording, and give its eigenvalues."""
    from heptad.shared.folders import check_folder

    from .. import fitting
    from ..readers import read_recording
    from ..results import describe_system
    from ..system import KIND

    check_outputs([plot], inputs=[file])
    if out:
        check_folder(out, KIND)
    data = read_recording(file, outputs=outputs or (), inputs=inputs or (), axes=axes, bin=bin, align=align, span=span)
    system = fitting.fit(
        data, method=method, window=window, rank=rank, components=components, centre=centre, scale=scale
    )
    if out:
        system.save(out)
    if plot:
        from ..plots import plot_system

        save_figure(plot_system(system), plot)
    for warning in system.warnings:
        note(f"Warning: {warning}")
    record = describe_system(system)
    record |= {"trials": len(data.outputs), "steps": data.steps}
    values = [f"{re:.3f} ± {im:.3f}i" if im else f"{re:.3f}" for re, im in record["eigenvalues"] if im >= 0]
    table = {
        "Data": _extent(record["steps"], record["trials"]),
        "Outputs": _channels(system.output_names, len(system.C)),
        "Inputs": _channels(system.input_names, system.B.shape[1]),
        "Fit": f"{method}, window {system.window}, rank {system.rank}",
        "Held-out R²": "too little data to hold out" if system.r2 is None else f"{system.r2:.4g}, one step ahead",
        "Eigenvalues": ", ".join(values[:MOST_EIGENVALUES]) + ", …" * (len(values) > MOST_EIGENVALUES),
    }
    if system.B.size:
        table["‖B‖"] = f"{record['input_norm']:.4g}"
    report(table | ({"Saved": out} if out else {}), record, as_json=as_json)


def predict(
    model: Annotated[Path, typer.Argument(help="A folder from `fit --out`.")],
    file: Annotated[Path, typer.Argument(help="New inputs, with or without outputs.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The predictions, as .npz or .csv.")] = None,
    free: Annotated[bool, typer.Option("--free", help="Use the inputs alone, even if there are outputs.")] = False,
    outputs: Outputs = None,
    inputs: Inputs = None,
    axes: Axes = None,
    bin: Bin = None,
    align: Align = None,
    span: Span = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Predict outputs from new inputs: one step ahead where the file has outputs, and else from the inputs alone."""
    check_outputs([out, plot], inputs=[file])
    from ..predicting import predict_file
    from ..readers.request import Request
    from ..results import check_prediction_name, save_prediction
    from ..system import load_system

    if out:
        check_prediction_name(out)
    system = load_system(model)
    request = Request(file, uncompressed_name(file).stem, outputs or (), inputs or (), axes, bin, align, span)
    found = predict_file(system, request, free)
    if out:
        save_prediction(found.trials, system, out)
    if plot:
        from ..plots import plot_prediction

        longest = max(range(len(found.trials)), key=lambda k: len(found.trials[k]))
        save_figure(
            plot_prediction(system, found.trials[longest], found.recorded[longest] if found.recorded else None), plot
        )
    for warning in found.warnings:
        note(f"Warning: {warning}")
    steps = sum(map(len, found.trials))
    record = {"trials": len(found.trials), "steps": steps, "free": found.free, "r2": found.r2}
    how = "from the inputs alone" if found.free else "each from the steps before it"
    table: dict[str, object] = {"Predicted": f"{_extent(steps, len(found.trials))}, {how}"}
    if found.r2 is not None:
        table["R²"] = f"{found.r2:.4g}"
    report(table | ({"Saved": out} if out else {}), record | {"warnings": found.warnings}, as_json=as_json)


def _extent(steps: int, trials: int) -> str:
    return f"{steps:,} steps in {trials:,} trial{'s' * (trials != 1)}"


def _channels(names: tuple[str, ...] | None, count: int) -> str:
    return f"{count}: {', '.join(names[:6])}{', …' * (count > 6)}" if names else str(count)
