"""`heptad kano`. Each command imports what it needs when it runs, so that help is quick."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from heptad.shared import InputError
from heptad.shared.command import DEMO_FOLDER, DemoOut, Json, Plot, Seed, command_group, option, progress, report
from heptad.shared.devices import choose_device
from heptad.shared.files import atomic_write, check_outputs
from heptad.shared.pictures import save_figure

from ..messages import about

if TYPE_CHECKING:
    from .hamiltonian import Hamiltonian
    from .model import Operator

app = command_group("Learn an operator or a Hamiltonian from data, as a formula.")


def _key(content: str, default: str) -> Any:
    return option("The file", f"The array of {content}.", default, metavar="KEY")


def _stacked(purpose: str, default: str | bool = False) -> Any:
    return option("Stacked layers, trained by gradients", purpose, default)


X = Annotated[str | None, _key("points", "x")]
Y = Annotated[str | None, _key("points along a second axis", "y")]
T = Annotated[str | None, _key("times", "t, tt or time")]
Inputs = Annotated[str | None, _key("input functions", "inputs")]
Outputs = Annotated[str | None, _key("output functions", "outputs")]
Axes = Annotated[str | None, option("The file", "The order of the axes, spelt with s (samples), t, x and y.")]
Length = Annotated[float | None, option("The file", "The period, in place of points.")]
Step = Annotated[float | None, option("The file", "The time step, in place of times.")]
Folder = Annotated[Path | None, typer.Option(metavar="MODEL", help="The folder to save the model in.")]
Validation = Annotated[float, typer.Option(help="The last share of the data, never fitted.", show_default="1/6")]
Device = Annotated[
    str, typer.Option(help="auto, cpu, cuda, cuda:N or mps, for stacked layers. All else runs on the CPU.")
]


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="Pairs of functions, or trajectories, as .npz, .mat or NetCDF.")],
    out: Folder = None,
    preset: Annotated[
        Literal["small", "paper"], typer.Option(help="small grows as the data ask; paper is the published layer.")
    ] = "small",
    periodic: Annotated[
        bool | None, typer.Option(help="Whether the functions are periodic.", show_default="found from the data")
    ] = None,
    validation: Validation = 1 / 6,
    x: X = None,
    y: Y = None,
    t: T = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    u: Annotated[str | None, _key("trajectories", "u, usol or uu")] = None,
    axes: Axes = None,
    length: Length = None,
    dt: Step = None,
    layers: Annotated[int | None, _stacked("Train this many layers. They give no formula.")] = None,
    width: Annotated[int | None, _stacked("Channels of a layer.", "8")] = None,
    minutes: Annotated[float | None, _stacked("Time to train for.", "1")] = None,
    updates: Annotated[int | None, _stacked("Fixed work in place of a time, so that a seed repeats.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on training the stacked layers in --out.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Learn the operator that takes inputs to outputs, or u to u_t, and print its formula."""
    from . import fitting, reading
    from .model import Operator, Stack, Training
    from .storage import load_model

    _check_outputs(file, out, plot)
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the model")
    if resume and out and isinstance(saved := load_model(out), Operator) and isinstance(saved._splines, Stack):
        layers, width = layers or saved._splines.layers, width or saved._splines.width
        preset = "paper" if saved._splines.preset == "paper" else preset
    training = None
    if layers is not None or resume:
        given: dict[str, Any] = {"layers": layers, "width": width, "minutes": minutes, "updates": updates}
        choose_device(device)
        training = Training(seed=seed, device=device, folder=out, resume=resume)
        training = replace(training, **{name: value for name, value in given.items() if value is not None})
    elif (width, minutes, updates) != (None, None, None):
        raise InputError("--width, --minutes and --updates are for stacked layers; pass --layers too")
    keys = {"x": x, "y": y, "t": t, "inputs": inputs, "outputs": outputs, "u": u}
    source = reading.Source.open(file, keys, axes=axes, length=length, dt=dt)
    moving = reading.holds_trajectories(source)
    data = reading.read_trajectories(source) if moving else reading.read_pairs(source)
    learn = fitting.fit_trajectories if moving else fitting.fit
    began = time.perf_counter()
    with about(file), progress("Fitting") as update:
        model = learn(
            *data, preset=preset, periodic=periodic, validation=validation, training=training, progress=update
        )
    model = replace(model, notes=(*source.notes, *model.notes))
    _finish(model, "f_t" if moving else "Gf", began, out, plot, {"parameters": model.parameters}, as_json)


@app.command()
def apply(
    model: Annotated[Path, typer.Argument(help="A folder that fit or hamiltonian wrote.")],
    file: Annotated[Path, typer.Argument(help="Functions on any number of points, as .npz, .npy, .mat or NetCDF.")],
    out: Annotated[Path, typer.Option(help="The .npz file to write `outputs` to.")],
    duration: Annotated[float | None, typer.Option("--time", help="How long a Hamiltonian acts for.")] = None,
    splines: Annotated[bool, typer.Option("--splines", help="Use the splines even if there is a formula.")] = False,
    x: X = None,
    y: Y = None,
    inputs: Inputs = None,
    outputs: Annotated[str | None, _key("true outputs to compare with", "outputs, if there")] = None,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Apply a learnt operator to functions, or evolve states under a learnt Hamiltonian."""
    import numpy as np

    from .applying import apply_to_file
    from .model import Stack
    from .reading import Source
    from .storage import load_model

    if out.suffix.lower() != ".npz":
        raise InputError(f"{out}: the name of the output must end in .npz")
    check_outputs([out, plot], inputs=[file])
    learnt = load_model(model)
    if isinstance(learnt._splines, Stack):
        choose_device(device)
    source = Source.open(file, {"x": x, "y": y, "inputs": inputs, "outputs": outputs}, axes=axes)
    with about(file):
        arrays, error = apply_to_file(learnt, source, duration, splines, device)
    with atomic_write(out) as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]
    _draw(learnt, plot)
    used, shape = "splines" if splines or learnt.formula is None else "formula", arrays["outputs"].shape
    table: dict[str, object] = {"Applied": f"the {used}", "Outputs": f"{out}, shape {shape}"}
    if error is not None:
        table["Error"] = f"{error:.3g} (relative L2, against the file's outputs)"
    record = {"out": str(out), "shape": shape, "used": used, "error": error, "notes": source.notes}
    report(table | _notes(source.notes), record, as_json=as_json)


@app.command()
def hamiltonian(
    file: Annotated[Path, typer.Argument(help="Wave functions, probabilities or counts, as .npz, .mat or NetCDF.")],
    out: Folder = None,
    use: Annotated[
        Literal["auto", "psi", "both", "position"], typer.Option(help="What to learn from; both adds momentum.")
    ] = "auto",
    validation: Validation = 1 / 6,
    x: X = None,
    t: T = None,
    psi: Annotated[str | None, _key("wave functions", "psi, u, usol or uu")] = None,
    initial: Annotated[str | None, _key("states at time 0", "initial")] = None,
    position: Annotated[str | None, _key("probabilities or counts of position", "position")] = None,
    momentum: Annotated[str | None, _key("probabilities or counts of momentum", "momentum")] = None,
    axes: Axes = None,
    length: Length = None,
    dt: Step = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Learn H in iψ_t = Hψ from snapshots, and print its formula."""
    from .quantum import fit_hamiltonian
    from .reading import Source, read_snapshots

    _check_outputs(file, out, plot)
    keys = {"x": x, "t": t, "psi": psi, "initial": initial, "position": position, "momentum": momentum}
    source = Source.open(file, keys, axes=axes, length=length, dt=dt)
    data: dict[str, Any] = read_snapshots(source, use)
    began = time.perf_counter()
    with about(file), progress("Fitting") as update:
        model = fit_hamiltonian(**data, validation=validation, progress=update)
    model = replace(model, notes=(*source.notes, *model.notes))
    _finish(model, "H", began, out, plot, {"supervision": model.supervision}, as_json)


@app.command()
def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Recover f³ + xf′ + f″ from synthetic pairs, written as OUT/kano.npz, and draw its symbol as OUT/kano.png."""
    import numpy as np

    from . import fitting, synthetic
    from .pairs import norms

    picture, pairs = plot or out / "kano.png", out / "kano.npz"
    check_outputs([picture, pairs])
    rng = np.random.default_rng(seed)
    seen, unseen = synthetic.functions("A", 600, rng), synthetic.functions("B", 200, rng)
    x, g, truth = synthetic.points(), synthetic.outputs("G3", seen), synthetic.outputs("G3", unseen)
    with atomic_write(pairs) as stream:
        np.savez(stream, x=x, inputs=seen, outputs=g)
    began = time.perf_counter()
    model = fitting.fit(x, seen, g)
    error = float(np.mean(norms(model(unseen) - truth) / norms(truth)))
    record = {"parameters": model.parameters, "test_error": error, "picture": str(picture), "data": str(pairs)}
    rows = {"Synthetic pairs": pairs, "Unseen families": f"{error:.3g}", "Picture": picture}
    _finish(model, "Gf", began, None, picture, record, as_json, rows)


def _check_outputs(file: Path, out: Path | None, plot: Path | None) -> None:
    from .storage import check_destination

    check_outputs([plot], inputs=[file])
    if out:
        check_destination(out)
        if plot and plot.resolve() in (out.resolve(), *out.resolve().parents):
            raise InputError(f"{plot}: is named for two outputs")


def _draw(model: "Operator | Hamiltonian", plot: Path | None) -> None:
    if plot:
        from .plots import plot_model

        save_figure(plot_model(model), plot)


def _notes(notes: list[str] | tuple[str, ...]) -> dict[str, object]:
    return {"Note" if len(notes) == 1 else f"Note {n}": text for n, text in enumerate(notes, 1)}


def _finish(
    model: "Operator | Hamiltonian",
    subject: str,
    began: float,
    out: Path | None,
    plot: Path | None,
    record: dict[str, Any],
    as_json: bool,
    rows: dict[str, Any] | None = None,
) -> None:
    from .storage import save_model
    from .terms import spell

    seconds = time.perf_counter() - began
    if out:
        save_model(model, out)
    _draw(model, plot)
    table: dict[str, object] = {"Formula": f"{subject} = {model._formula.text(6)}" if model._formula else "none"}
    for term, product in zip(model.terms, model._formula.products if model._formula else (), strict=True):
        table[f"  {spell(product, 6)}"] = f"{term.coefficient: .9g} ± {term.uncertainty:.1e}"
    table["Validation error"] = f"{model.validation_error:.3g}" + f" (splines: {model.spline_error:.3g})" * bool(
        model.formula
    )
    table["Data cover"] = ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in model.coverage.items())
    table |= {"Seconds": f"{seconds:.1f}", **(rows or {"Model": out or "not saved; pass --out MODEL"})}
    keys = ("formula", "validation_error", "spline_error", "coverage", "notes")
    record = {key: getattr(model, key) for key in keys} | record
    record |= {"terms": [asdict(term) for term in model.terms], "seconds": seconds, "out": out and str(out)}
    report(table | _notes(model.notes), record, as_json=as_json)
