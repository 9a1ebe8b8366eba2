"""`heptad mvp train`, `pretrain` and `import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import (
    Device,
    Json,
    ModelOut,
    Plot,
    Resume,
    Seed,
    Updates,
    note_stop,
    option,
    progress,
    report,
)
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.locations import ARRAYS, CONFIG, model_files
from heptad.shared.pictures import plot_losses, save_figure

from ...cli.options import Data, data_options
from ...cli.showing import tell
from ...preparation import Preparation, Reading
from ...wording import listed
from .options import Seizures, guard, scored

if TYPE_CHECKING:
    from ..model import Model

NETWORK, TRAINING = "The network", "Training"
Minutes = Annotated[float | None, typer.Option(help="Time to train for.", show_default="1")]
Start = Annotated[Path | None, typer.Option("--from", "--start", metavar="MODEL", help="A model to go on from.")]
Preset = Annotated[str, option(NETWORK, "small or paper.", default=True)]
Rate = Annotated[float | None, option(NETWORK, "The rate in Hz that all signals are brought to.", default="400")]
Segment = Annotated[int | None, option(NETWORK, "Samples in a token.", default="for 0.25 s")]
Context = Annotated[int | None, option(NETWORK, "Segments that a decision looks at.", default="16, or a window's")]
Width = Annotated[int | None, option(NETWORK, "Of a token.", default="64")]
Layers = Annotated[int | None, option(NETWORK, "Blocks.", default="2")]
Amplitude = Annotated[
    str | None, option(NETWORK, "relative, absolute, or none as published.", default="relative for seizures")
]
Indexing = Annotated[str | None, option(NETWORK, "distance, which streams, or published.", default="distance")]
Attention = Annotated[str | None, option(NETWORK, "parallel, or plain to compare.", default="parallel")]
Dropout = Annotated[float | None, option(TRAINING, "Also of whole segments and channels.", default="0.2")]
Optimizer = Annotated[str | None, option(TRAINING, "soap or adamw.", default="soap")]
LearningRate = Annotated[float | None, option(TRAINING, "At its peak.", default="0.003")]
BatchSize = Annotated[int | None, option(TRAINING, "Examples in an update.", default="32")]
Keep = Annotated[int | None, option(TRAINING, "Channels in an example at most. 0 is all.", default="32")]
Vary = Annotated[
    bool | None, option(TRAINING, "Vary sign, gain, rate and channels.", default="on, but for other labels")
]


@data_options
def train(
    data: Data,
    out: ModelOut,
    seizures: Seizures = None,
    seizure: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS", help="The windows' class that is a seizure, or none.", show_default="1, sz or ictal"
        ),
    ] = None,
    start: Start = None,
    lora: Annotated[bool, typer.Option("--lora", help="Train only adapters on --from, and the head.")] = False,
    minutes: Minutes = None,
    updates: Updates = None,
    resume: Resume = False,
    preset: Preset = "small",
    rate: Rate = None,
    segment: Segment = None,
    context: Context = None,
    width: Width = None,
    layers: Layers = None,
    amplitude: Amplitude = None,
    indexing: Indexing = None,
    attention: Attention = None,
    pooling: Annotated[
        str | None, option(NETWORK, "mean, or concat, which tells channels apart.", default="mean")
    ] = None,
    dropout: Dropout = None,
    optimizer: Optimizer = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    keep: Keep = None,
    vary: Vary = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Train a detector on recordings with marked seizures, or a classifier on labelled windows."""
    _run("train", dict(locals()))


@data_options
def pretrain(
    data: Data,
    out: ModelOut,
    start: Start = None,
    minutes: Minutes = None,
    updates: Updates = None,
    resume: Resume = False,
    preset: Preset = "small",
    rate: Rate = None,
    segment: Segment = None,
    context: Context = None,
    width: Width = None,
    layers: Layers = None,
    amplitude: Amplitude = None,
    indexing: Indexing = None,
    attention: Attention = None,
    dropout: Dropout = None,
    optimizer: Optimizer = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    keep: Keep = None,
    vary: Vary = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Learn to predict the next segment, from signal without labels."""
    _run("pretrain", dict(locals()))


def _run(verb: str, given: dict[str, Any]) -> None:
    data, plot, as_json, out = given.pop("data"), given.pop("plot"), given.pop("as_json"), given["out"]
    guard([plot, out / CONFIG], [data], given["reading"], given["start"], given.get("seizures"))
    from .. import training

    with progress("Training") as show:
        model: Model = getattr(training, verb)(data, on_progress=show, **given)
    if not is_main():
        return
    run, found = model.training, model.training["validation"]
    tell(run["notes"])
    if plot:
        save_figure(plot_losses(run["history"], run["best_update"], "cross-entropy"), plot)
    note_stop(run["stopped"])
    table, record = _described(model, out)
    table["Training"] = f"{run['updates']:,} updates on {run['examples']:,} examples, in {run['seconds']:.0f} s"
    if model.classes:
        table["Validation"] = scored(found, "auc", "balanced_accuracy", "kappa")
    else:
        table["Next among 31"] = f"{found['top1']:.1%}; by copying the present token {found['copy_top1']:.1%}"
    if "within" in found:
        table["Among later ones"] = "{within:.1%}; by copying {copy_within:.1%}; by chance {within_chance:.1%}".format(
            **found
        )
    report(table, record | run, as_json=as_json)


def _described(model: "Model", folder: Path) -> tuple[dict[str, str], dict[str, Any]]:
    design, weights = model._design, sum(p.numel() for p in model.network.parameters())
    table = {
        "Model": f"{folder}, {weights:,} weights",
        "Sees": f"{design.context} segments of {design.segment / design.rate:.3g} s, at {design.rate:g} Hz",
    }
    if model.classes:
        table["Classes"] = listed(model.classes) + f"; {model.seizure} is a seizure" * (model.seizure is not None)
    return table, {"model": str(folder), "parameters": weights, "classes": model.classes, "seizure": model.seizure}


def import_weights(
    weights: Annotated[Path, typer.Argument(help="A folder from save_pretrained, or a .safetensors or .pt file.")],
    out: ModelOut,
    rate: Annotated[float | None, typer.Option(help="The rate in Hz, where no config.json states it.")] = None,
    heads: Annotated[int | None, typer.Option(min=1, help="Query heads, likewise.")] = None,
    segment: Annotated[int | None, typer.Option(min=1, help="Samples in a segment, likewise.")] = None,
    as_json: Json = False,
) -> None:
    """Turn the weights of braindecode's MVPFormer into a model."""
    check_outputs([out / ARRAYS], inputs=[weights, *model_files(weights)])
    from ..importing import import_model

    model = import_model(weights, rate=rate, heads=heads, segment=segment)
    model.save(out)
    report(*_described(model, out), as_json=as_json)
