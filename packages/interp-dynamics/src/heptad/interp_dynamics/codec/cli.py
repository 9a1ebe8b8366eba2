"""The commands of `heptad codec`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import (
    DEMO_FOLDER,
    DemoOut,
    Device,
    Json,
    Plot,
    Seed,
    command_group,
    note,
    option,
    progress,
    report,
)
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure
from heptad.shared.tables import write_table

if TYPE_CHECKING:
    from .retina import ReceptiveFields, Retina
    from .storage import Explanation
    from .switching import Control

app = command_group("Explain a network by what its channels contribute to the output, and switch those channels off.")

Images = Annotated[list[Path], typer.Argument(help="Image files, folders (with or without class folders) or a table.")]
Labels = Annotated[Path | None, typer.Option(metavar="TABLE", help="A CSV table with the columns path and label.")]


def _modes(text: str, *names: str) -> Any:
    return option("Modes", text, True, *names)


@app.command()
def explain(
    model: Annotated[str, typer.Argument(help="A timm name, a Hugging Face name, or a folder saved by either.")],
    images: Images,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the arrays and the report.")],
    labels: Labels = None,
    layer: Annotated[list[str] | None, typer.Option(help="A module's name; repeat it. By default every block.")] = None,
    target: Annotated[
        str, typer.Option(help="top, top5, probability, margin, entropy, max, label, or an output's name or number.")
    ] = "top",
    steps: Annotated[int, typer.Option(help="Steps along the path; each costs a forward and a backward pass.")] = 63,
    rule: Annotated[str, typer.Option(help="adaptive, even, or without a path gradient or normalised.")] = "adaptive",
    mode_layer: Annotated[str | None, _modes("By default the layer three quarters of the way up.")] = None,
    sign: Annotated[str, _modes("Fit the net contributions, the positive ones, or both signs apart.")] = "net",
    preset: Annotated[str, _modes("small, paper or paper-retina.")] = "small",
    count: Annotated[int | None, _modes("How many modes to start with.", "--count")] = None,
    threshold: Annotated[float | None, _modes("Codes below this are zero.")] = None,
    nonnegative: Annotated[bool, _modes("Allow no negative weight in a mode.", "--nonnegative")] = False,
    centre: Annotated[bool, _modes("Take off each channel's mean first.", "--centre")] = False,
    updates: Annotated[int | None, _modes("How long to train.")] = None,
    batch_size: Annotated[int, typer.Option(help="Points of the path in one batch.")] = 8,
    bfloat16: Annotated[bool, typer.Option("--bfloat16", help="Quicker, where the hardware has it.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace whatever explanation DIR holds.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Measure every block's contributions, find their modes, and write a report. Run it again to resume."""
    from . import explaining, plots

    _check([plot], images, labels)
    options: dict[str, Any] = {"labels": labels, "layers": layer, "target": target, "steps": steps, "rule": rule}
    options |= {"mode_layer": mode_layer, "sign": sign, "preset": preset, "count": count, "threshold": threshold}
    options |= {"nonnegative": nonnegative, "centre": centre, "updates": updates, "batch_size": batch_size}
    options |= {"bfloat16": bfloat16, "overwrite": overwrite, "seed": seed, "device": device}
    with progress("Explaining") as show:
        result = explaining.explain(model, images, out, on_progress=show, on_note=note, **options)
    if plot:
        save_figure(plots.plot_depth(result.contributions), plot)
    report(*_explained(result, out), as_json=as_json)


@app.command()
def ablate(
    explanation: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that explain wrote.")],
    images: Images,
    labels: Labels = None,
    percent: Annotated[
        list[float] | None, typer.Option(help="The share of the layer's channels; repeat it. By default 10.")
    ] = None,
    preserve: Annotated[bool, typer.Option("--preserve", help="Keep those channels, and zero the rest.")] = False,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Only this class; repeat it.")] = None,
    others: Annotated[int, typer.Option(min=0, help="How many other classes' channels each image meets.")] = 9,
    model: Annotated[str | None, typer.Option(help="Where the model is now, if it has moved.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="A table with a row for each class.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Switch off each class's mode and score other images, beside class means, activation modes and chance."""
    from . import ablating, plots
    from .storage import load_explanation

    known = load_explanation(explanation)
    _check([out, plot], images, labels, *model_files(explanation))
    options: dict[str, Any] = {"labels": labels, "model": model, "classes": classes, "percents": percent or [10.0]}
    options |= {"preserve": preserve, "others": others, "seed": seed, "device": device}
    with progress("Ablating") as show:
        result = ablating.ablate(known, images, on_progress=show, on_note=note, **options)
    if out:
        names = {output: label for label, output in known.outputs.items()}
        counts = [f"{side}_{count}" for side in ("class", "others") for count in ("right", "right_intact", "images")]
        rows = ([e.chosen_by, e.percent, names[e.output], e.output, *e.own, *e.others] for e in result.effects)
        write_table(out, ["chosen_by", "percent", "class", "output", *counts], rows)
    if plot:
        save_figure(plots.plot_control(result), plot)
    report(*_ablated(result), as_json=as_json)


@app.command()
def retina(
    stimulus: Annotated[Path, typer.Argument(help="The frames: .npy, .mat, FILE.mat:NAME, or a table of numbers.")],
    spikes: Annotated[list[Path], typer.Argument(help="A file of spike times in seconds for each cell.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="The fields, modes and contributions.")] = None,
    frame_times: Annotated[Path | None, typer.Option(metavar="FILE", help="When each frame began.")] = None,
    frame_unit: Annotated[str, typer.Option(help="s or ms, for the frame times.")] = "s",
    frame_rate: Annotated[float | None, typer.Option(help="Frames per second, in the place of their times.")] = None,
    start: Annotated[float, typer.Option(help="Seconds to add to the times of the frames.")] = 0.0,
    time_axis: Annotated[int | None, typer.Option(help="The stimulus's axis of time. By default the longest.")] = None,
    window: Annotated[int, typer.Option(help="The frames that the network sees at once.")] = 24,
    updates: Annotated[int, typer.Option(min=1, help="How long to train the network.")] = 2000,
    clips: Annotated[int, typer.Option(min=100, help="How many clips to decompose, spread evenly.")] = 4000,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Fit a small network to spikes, decompose its surprisal, and find the receptive field of each mode."""
    from . import plots
    from .retina import fit_retina, receptive_fields, save_fields
    from .spikes import file_and_name, read_recording

    check_outputs([out, plot], inputs=[file_and_name(path)[0] for path in (stimulus, *spikes, frame_times) if path])
    timing: dict[str, Any] = {"frame_times": frame_times, "frame_rate": frame_rate, "unit": frame_unit, "start": start}
    frames, counts = read_recording(stimulus, spikes, time_axis=time_axis, **timing)
    with progress("Retina") as show:
        fitted = fit_retina(frames, counts, window=window, updates=updates, seed=seed, device=device, on_progress=show)
        some = fitted.clips[:: -(-len(fitted.clips) // clips)]
        result = receptive_fields(fitted.model, some, seed=seed, on_progress=show)
    if out:
        save_fields(result, out)
    if plot:
        save_figure(plots.plot_receptive_fields(result), plot)
    if weak := [path.name for path, r in zip(spikes, fitted.test, strict=True) if (r or 0) < 0.1]:
        note(f"The network hardly predicts {', '.join(weak)}, so its fields say little about the real cell.")
    report(*_decomposed(fitted, result), as_json=as_json)


@app.command()
def demo(
    out: DemoOut = DEMO_FOLDER,
    images: Annotated[int, typer.Option(min=40, max=900, help="How many digits to explain.")] = 400,
    updates: Annotated[int, typer.Option(min=1, help="How long to train the network, and the modes.")] = 500,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a tiny ResNet on handwritten digits, explain it, and switch off each digit's mode."""
    picture, folder = plot or out / "codec.png", out / "codec"
    check_outputs([picture, folder / "model/config.json"])
    from . import ablating, explaining, plots
    from .classifiers import load_classifier
    from .digits import write_digits
    from .report import class_pictures

    with progress("Digits") as show:
        write_digits(folder, images=images, updates=updates, seed=seed, device=device, show=show)
        model = load_classifier(folder / "model", device=device)
        options: dict[str, Any] = {"seed": seed, "device": device, "on_progress": show}
        sizes: dict[str, Any] = {"steps": 31, "batch_size": 128, "updates": updates, "overwrite": True}
        result = explaining.explain(model, folder / "fit", folder / "explanation", **sizes, **options)
        effects = ablating.ablate(result, folder / "test", model=model, percents=[10, 20, 35, 50], **options)
    # The gain that suits photographs would leave every stroke of a digit lit.
    save_figure(plots.plot_demo(result.contributions, effects, class_pictures(result, model, gain=1.5)), picture)
    (table, record), (lines, ablated) = _explained(result, folder / "explanation"), _ablated(effects)
    table |= {name: value for name, value in lines.items() if "35%" in name or name == "Zeroed"}
    report(table | {"Picture": picture}, record | {"ablation": ablated, "picture": str(picture)}, as_json=as_json)


def _check(outputs: list[Path | None], images: list[Path], *others: Path | None) -> None:
    """Refuse an output that would replace an input, an image within a folder included."""
    from .images import find_images

    exists = any(path is not None and path.exists() for path in outputs)
    check_outputs(outputs, inputs=[*images, *others, *(find_images(images).paths if exists else [])])


def _explained(result: "Explanation", out: Path) -> tuple[dict[str, object], dict[str, Any]]:
    from .depth import depth_statistics
    from .modes import CLASS_MODE
    from .report import REPORT

    measured, modes, best = result.contributions, result.modes, result.class_modes()
    layers = depth_statistics(measured)
    worst = max(layers, key=lambda layer: layers[layer]["completeness_error"])
    table: dict[str, object] = {
        "Images": f"{len(measured):,}, in {len(result.outputs):,} {'' if result.labelled else 'predicted '}classes",
        "Layers": f"{len(layers)}, from {measured.layers[0]} to {measured.layers[-1]}",
        "Completeness error": f"{measured.completeness_error:.1%} (median), "
        f"and at most {layers[worst]['completeness_error']:.1%} in a layer, {worst}",
    }
    record = {"images": len(measured), "completeness_error": measured.completeness_error, "layers": layers}
    found = None
    if modes is not None:
        table["Modes"] = f"{modes.living} of {modes.fitted} alive in {result.mode_layer}; held-out R² {modes.r2:.2f}"
        table["Classes with a mode"] = f"{sum(r > CLASS_MODE for _, r in best.values())} of {len(result.outputs)}"
        classes = {label: {"mode": mode, "correlation": r} for label, (mode, r) in best.items()}
        found = {"layer": result.mode_layer, "living": modes.living, "fitted": modes.fitted, "r2": modes.r2}
        found["classes"] = classes
    return table | {"Report": out / REPORT}, record | {"modes": found, "report": str(out / REPORT)}


def _decomposed(fitted: "Retina", result: "ReceptiveFields") -> tuple[dict[str, object], dict[str, Any]]:
    modes, gap = result.modes, result.contributions.completeness_error
    columns = {key: getattr(result, key).tolist() for key in ("mode", "clips", "difference", "cosine", "reliability")}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    table: dict[str, object] = {
        "Test correlation": ", ".join("–" if r is None else f"{r:.2f}" for r in fitted.test),
        "Completeness error": f"{gap:.1%} (median of {len(result.contributions):,} clips)",
        "Modes": f"{modes.living} of {modes.fitted} alive; held-out R² {modes.r2:.2f}",
    }
    for row in sorted(rows, key=lambda row: -row["difference"])[:5]:
        table[f"Mode {row['mode']}"] = (
            f"{row['clips']:,} clips; its field differs from the mean by {row['difference']:.0%}, "
            f"with cosine {row['cosine']:.2f}"
        )
    record = {"validation": fitted.validation, "test": fitted.test, "completeness_error": gap, "fields": rows}
    return table, record | {"modes": {"living": modes.living, "fitted": modes.fitted, "r2": modes.r2}}


def _ablated(result: "Control") -> tuple[dict[str, object], dict[str, Any]]:
    def share(value: float | None) -> str:
        return "   –" if value is None else f"{value:.2f}"

    rows = result.summary()
    table: dict[str, object] = {
        "Preserved" if result.preserve else "Zeroed": f"channels of {result.layer}; accuracy is relative to intact",
        "Intact accuracy": share(rows[0]["class_intact"]),
    }
    for row in sorted(rows, key=lambda row: row["percent"]):
        table[f"{row['percent']:g}% by {row['chosen_by']}"] = (
            f"class {share(row['class'])}, others {share(row['others'])}"
        )
    return table, {"layer": result.layer, "preserve": result.preserve, "effects": rows}
