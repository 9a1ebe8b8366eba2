"""`heptad eeg train`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from heptad.shared.command import (
    Device,
    Json,
    ModelOut,
    Plot,
    Resume,
    Seed,
    Updates,
    note,
    note_stop,
    option,
    progress,
    report,
)
from heptad.shared.devices import is_main
from heptad.shared.pictures import save_figure

from ..catalogue import BACKBONES, CLASSICAL, HEADS, NETWORKS
from ..preparation import Preparation, Reading
from ..wording import listed
from .options import Data, data_options
from .settings import FROM, NETWORK, TRAINING, BatchSize, LearningRate, Preset, Tokenizer, given, settings
from .showing import check_files, scored

_MODELS = f"{', '.join([*BACKBONES, *NETWORKS, *CLASSICAL])}; or the folder or hub name of a model to start from."


@data_options
def train(
    data: Data,
    out: ModelOut,
    model: Annotated[str, typer.Option(help=_MODELS)] = "st-eegformer",
    task: Annotated[
        str | None, typer.Option(help="classification or regression.", show_default="by the labels")
    ] = None,
    hold_out: Annotated[
        str | None, typer.Option(help="Validate on other runs, or on other subjects.", show_default="runs")
    ] = None,
    options: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE,…", help="Any argument of the estimator: filters=4, mixup=0.")
    ] = None,
    head: Annotated[str | None, option(NETWORK, f"{', '.join(HEADS)}.", "mean")] = None,
    pretrained: Annotated[
        str | None, option(NETWORK, "A folder or hub name to start from, or none.", "the shipped model, if any", *FROM)
    ] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Fit the head alone: a linear probe.", rich_help_panel=NETWORK)
    ] = False,
    preset: Preset = None,
    sizes: Annotated[str | None, option(NETWORK, "Changes to the preset: width=128,depth=6.")] = None,
    pooling: Annotated[str | None, option(NETWORK, "Changes to the head: preset=paper.")] = None,
    tokenizer: Tokenizer = None,
    scaling: Annotated[
        str | None, option(NETWORK, "Divide by the deviation of each channel or trial, or a fixed one.")
    ] = None,
    minutes: Annotated[float | None, option(TRAINING, "Time to train for, in place of the recipe's epochs.")] = None,
    epochs: Annotated[int | None, option(TRAINING, "Fixed work, so that a seed repeats.", min=1)] = None,
    updates: Updates = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    augment: Annotated[
        bool,
        typer.Option(
            "--augment", help="Shift and invert trials. For rhythms, not evoked responses.", rich_help_panel=TRAINING
        ),
    ] = False,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Train a decoder on labelled recordings, and save it with the steps that made its trials."""
    check_files([plot], [data], reading, None)
    chosen: dict[str, Any] = given(
        task=task,
        head=head,
        pretrained=pretrained,
        frozen=frozen or None,
        preset=preset,
        sizes=(settings(sizes, "--sizes") or {}) | given(tokenizer=tokenizer) or None,
        pooling=settings(pooling, "--pooling"),
        scaling=scaling,
        minutes=minutes,
        epochs=epochs,
        updates=updates,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment or None,
    )
    if model.strip().lower().replace("_", "-") not in CLASSICAL:
        chosen |= {"seed": seed, "device": device}
    from .. import training

    with progress("Training") as show:
        trained = training.train(
            data,
            model,
            out=out,
            preparation=preparation,
            reading=reading,
            hold_out=hold_out,
            resume=resume,
            options=chosen | (settings(options, "--options") or {}),
            on_note=note,
            on_progress=show,
        )
    if not is_main():
        return
    if plot is not None:
        from ..plots import plot_trained

        save_figure(plot_trained(trained), plot)
    decoder = trained.decoder
    name, run = decoder.get_params()["model"], getattr(decoder, "training_", {})
    note_stop(run.get("stopped"))
    classes = decoder.classes_.tolist() if decoder.task == "classification" else None
    head = getattr(getattr(decoder, "recipe_", None), "head", None)
    table = {
        "Decoder": name + (f", {head} head" if head not in (None, "own") else ""),
        "Channels": listed(decoder.channels_),
        "Trials": ", ".join(f"{count:,} {part}" for part, count in trained.trials.items() if count)
        + f" of {decoder.samples_ / decoder.sfreq_:g} s at {decoder.sfreq_:g} Hz",
        "Labels": "values" if classes is None else listed(classes),
        "Validation": scored(trained.validation),
    }
    if trained.start:
        table["Start"] = trained.start + ", frozen" * decoder.get_params()["frozen"]
    if "updates" in run:
        table["Training"] = f"{run['epochs']} epochs, {run['updates']:,} updates, {run['seconds']:.0f} s"
    record = {
        "model": name,
        "start": trained.start,
        "head": head,
        "task": decoder.task,
        "classes": classes,
        "channels": decoder.channels_,
    }
    record |= {"ignored": trained.ignored, "sfreq": decoder.sfreq_, "samples": decoder.samples_}
    record |= {"trials": trained.trials, "validation": trained.validation, "preparation": asdict(decoder.preparation_)}
    record |= {key: run.get(key) for key in ("epochs", "updates", "seconds", "stopped")}
    report(table | {"Saved": out}, record | {"notes": trained.notes, "out": str(out)}, as_json=as_json)
