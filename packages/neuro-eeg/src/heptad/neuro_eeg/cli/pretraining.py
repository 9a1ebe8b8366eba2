"""`heptad eeg pretrain`."""

from pathlib import Path
from typing import Annotated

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
from heptad.shared.pictures import save_figure

from ..preparation import Preparation, Reading
from .options import data_options
from .settings import FROM, NETWORK, TRAINING, BatchSize, LearningRate, Preset, Tokenizer, given, settings
from .showing import check_files, scored

_MODELS = "st-eegformer, tfm-tokenizer, or a backbone that predicts a tokenizer's tokens: tfm, tfm-biot or labram."


@data_options
def pretrain(
    data: Annotated[list[Path], typer.Argument(help="Recordings, folders or arrays. Their montages may differ.")],
    out: ModelOut,
    model: Annotated[str, typer.Option(help=_MODELS)] = "st-eegformer",
    preset: Preset = None,
    sizes: Annotated[str | None, option(NETWORK, "Changes to the preset: width=128,depth=6.")] = None,
    pretrained: Annotated[
        str | None, option(NETWORK, "An ST-EEGFormer to start from: a name or a folder.", False, *FROM)
    ] = None,
    tokenizer: Tokenizer = None,
    minutes: Annotated[float | None, option(TRAINING, "Time to train for.", "5")] = None,
    epochs: Annotated[int | None, option(TRAINING, "Fixed work, so that a seed repeats.", min=1)] = None,
    updates: Updates = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    *,
    preparation: Preparation,
    reading: Reading,
) -> None:
    """Pre-train a network or a tokenizer on recordings without labels, in windows of 4 s unless --length is given."""
    check_files([plot], data, reading, None)
    options = given(preset=preset, sizes=settings(sizes, "--sizes"), minutes=minutes, epochs=epochs, updates=updates)
    options |= given(batch_size=batch_size, learning_rate=learning_rate, seed=seed, device=device, resume=resume)
    from .. import pretraining

    with progress("Pre-training") as show:
        made = pretraining.pretrain(
            data,
            model,
            out=out,
            preparation=preparation,
            reading=reading,
            tokenizer=tokenizer,
            start=None if (pretrained or "none").lower() == "none" else pretrained,
            on_note=note,
            on_progress=show,
            **options,
        )
    run = made.outcome
    if not run.main:
        return
    if plot is not None:
        from ..plots import plot_pretraining

        save_figure(plot_pretraining(run.history), plot)
    note_stop(run.stopped)
    held_out = {name: value for name, value in run.best.items() if name != "score"}
    counts = [sum(parts[part] for parts in made.windows.values()) for part in ("train", "validation")]
    table = {
        "Model": model,
        "Windows": f"{counts[0]:,} train, {counts[1]:,} validation",
        "Held out": scored(held_out),
        "Training": f"{run.updates:,} updates, {run.seconds:.0f} s",
        "Saved": out,
    }
    record = {"model": model, "windows": made.windows, "seen": made.model.seen, "validation": held_out}
    record |= {"updates": run.updates, "seconds": run.seconds, "stopped": run.stopped}
    report(table, record | {"notes": made.notes, "out": str(out)}, as_json=as_json)
