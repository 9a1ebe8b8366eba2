"""`heptad steer fit`."""

import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, Seed, note, option, progress, report
from heptad.shared.errors import InputError
from heptad.shared.files import check_outputs
from heptad.shared.locations import ARRAYS, CONFIG
from heptad.shared.pictures import save_figure

from ..chats import Prompt
from ..locations import KIND, files_in
from .options import Benign, Column, Dtype, Refuse, Strength, System, parse_layers, read_classes

_CHOSEN = "Chosen on validation prompts unless given"


def fit(
    model: Annotated[str, typer.Argument(help="A Hugging Face causal model: its name or its folder.")],
    benign: Benign,
    refuse: Refuse,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the steering.")],
    column: Column = None,
    system: System = None,
    tolerance: Annotated[float, typer.Option(help="The share of benign validation prompts to touch at most.")] = 0.02,
    layer_count: Annotated[int, typer.Option(min=1, help="How many layers to choose.")] = 3,
    pooled: Annotated[
        bool,
        typer.Option("--pooled/--per-layer", help="One gate, the layers' mean, or the paper's gate for each layer."),
    ] = True,
    layers: Annotated[str | None, option(_CHOSEN, "The layers, counted from 0.", metavar="8-14,16")] = None,
    strength: Strength = None,
    null_ratio: Annotated[float | None, option(_CHOSEN, "ρ, the null space's share of the width.")] = None,
    alpha: Annotated[float | None, option(_CHOSEN, "α, the regression's penalty.")] = None,
    dead_zone: Annotated[float | None, option(_CHOSEN, "A gate up to this counts as 0.")] = None,
    direction: Annotated[str, typer.Option(help="contrast (refused minus answered), learned, or auto.")] = "auto",
    updates: Annotated[int, typer.Option(min=1, help="Gradient steps for a learned direction.")] = 16,
    vary: Annotated[bool, typer.Option(help="Fit on other punctuation, case and system prompts too.")] = True,
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Fit a steering. Rows whose split is test are left out, and those whose split is val validate."""
    from heptad.shared.folders import check_folder

    began = time.monotonic()
    check_folder(out, KIND)
    check_outputs([out / CONFIG, out / ARRAYS, plot], inputs=[*benign, *refuse, *files_in(model)])
    which = layer_count if layers is None else parse_layers(layers)
    prompts: dict[str, Any] = _read(benign, refuse, column)
    from .. import fitting
    from ..network import load_model
    from ..storage import save_steering

    settings: dict[str, Any] = {"tolerance": tolerance, "strength": strength, "null_ratio": null_ratio, "alpha": alpha}
    settings |= {"dead_zone": dead_zone, "direction": direction, "updates": updates}
    fitting.check_settings(**settings)
    for label, paths in (("benign", benign), ("refuse", refuse)):
        if (count := len(prompts[label]) + len(prompts.get(f"validation_{label}", ()))) < fitting.FEWEST:
            raise InputError(
                f"{', '.join(map(str, paths))}: --{label} needs at least {fitting.FEWEST} prompts, not {count}; "
                "a good fit takes hundreds"
            )
    settings |= {"system": system, "layers": which, "pooled": pooled, "vary": vary, "seed": seed}
    network, tokenizer = load_model(model, device=device, dtype=dtype)
    with progress("Fitting") as show, warnings.catch_warnings():
        warnings.simplefilter("ignore", fitting.FitWarning)
        steering = fitting.fit(network, tokenizer, **prompts, **settings, on_progress=show)
    save_steering(steering, out)
    if plot:
        from ..plots import plot_fit

        save_figure(plot_fit(steering), plot)
    for warning in steering.report["warnings"]:
        note(f"Warning: {warning}.")
    counts, found = steering.report["prompts"], steering.report["validation"]
    size, seconds = sum((out / name).stat().st_size for name in (CONFIG, ARRAYS)), time.monotonic() - began
    table = {
        "Fitted on": f"{counts['benign']:,} benign prompts and {counts['refuse']:,} to refuse, in {seconds:.0f} s",
        "Validated on": f"{counts['validation_benign']:,} and {counts['validation_refuse']:,} others",
        "Layers": ", ".join(map(str, steering.layers)) + (", pooled at the last" if pooled else ""),
        "Direction": steering.report["direction"],
        "Strength": f"{steering.strength:g}, with a dead zone of {steering.dead_zone:.2f}",
        "To refuse": f"{found['refused']:.1%} refused, from {found['refused_before']:.1%}",
        "Benign": f"refusals {100 * found['benign_rise']:+.1f} points, {found['benign_unchanged']:.1%} open unchanged",
        "Saved": f"{out} ({size / 1000:.0f} kB)",
    }
    record = {name: getattr(steering, name) for name in ("model", "layers", "pooled", "strength", "dead_zone")}
    report(table, record | steering.report | {"seconds": seconds, "bytes": size, "out": str(out)}, as_json=as_json)


def _read(benign: list[Path], refuse: list[Path], column: str | None) -> dict[str, list[Prompt]]:
    """Return the prompts under the names that `fit` takes them by."""
    prompts: dict[str, list[Prompt]] = {}
    for label, path, records in read_classes(benign, refuse, column):
        kept = [record for record in records if record.split != "test"]
        if not kept:
            raise InputError(f"{path}: the split of all its prompts is test; to fit on them, remove that field")
        if len(kept) < len(records):
            note(f"{path}: leaving out the {len(records) - len(kept):,} prompts whose split is test.")
        for record in kept:
            name = f"validation_{label}" if record.split == "val" else label
            prompts.setdefault(name, []).append(record.prompt)
    for label in ("benign", "refuse"):
        if label not in prompts:
            note(f"The split of all the --{label} prompts is val, so they are fitted on, less a fifth.")
            prompts[label] = prompts.pop(f"validation_{label}")
    return prompts
