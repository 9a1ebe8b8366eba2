"""`heptad matris train`."""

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
    note,
    note_stop,
    option,
    progress,
    report,
    seed_if_given,
)
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.locations import ARRAYS, CHECKPOINT, CONFIG, check_resume
from heptad.shared.pictures import save_figure

from ..locations import NO_CHECKPOINT, model_files
from .labelling import Frames, Reader, reads_frames
from .options import error_rows

NETWORK, TRAINING = "The network", "Training"


@reads_frames
def train(
    context: typer.Context,
    paths: Frames,
    reader: Reader,
    out: ModelOut,
    minutes: Annotated[float | None, typer.Option(help="Time to train for.", show_default="5")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune a folder, si, universal or a checkpoint.")
    ] = None,
    resume: Resume = False,
    validation: Annotated[
        list[Path] | None, typer.Option(help="Frames to choose the weights on.", show_default="every tenth frame")
    ] = None,
    preset: Annotated[str | None, option(NETWORK, "small, medium, paper-s, paper-m or paper.", "small")] = None,
    blocks: Annotated[int | None, option(NETWORK, "Interaction blocks.")] = None,
    width: Annotated[int | None, option(NETWORK, "Channels. A multiple of 8 is much faster.")] = None,
    cutoff: Annotated[float | None, option(NETWORK, "Of the bonds, in Å.")] = None,
    angle_cutoff: Annotated[float | None, option(NETWORK, "Of an angle's bonds, in Å. It decides the cost.")] = None,
    smooth: Annotated[
        bool | None, option(NETWORK, "The published form jumps at the cutoffs.", "smooth", "--smooth/--published")
    ] = None,
    epochs: Annotated[int | None, option(TRAINING, "Fixed work in place of a time, so that a seed repeats.")] = None,
    updates: Annotated[int | None, option(TRAINING, "The same, in batches.")] = None,
    denoise: Annotated[float | None, option(TRAINING, "The share of the budget that first denoises.", "0")] = None,
    optimizer: Annotated[str | None, option(TRAINING, "soap or adamw.", "soap up to a width of 64")] = None,
    learning_rate: Annotated[float | None, option(TRAINING, "The highest rate.")] = None,
    batch_size: Annotated[int | None, option(TRAINING, "Frames in a batch.", "about 50 atoms")] = None,
    weight_decay: Annotated[float | None, option(TRAINING, "Decay of the weight matrices.", "0.01")] = None,
    energy_weight: Annotated[float | None, option(TRAINING, "Of the error in eV/atom.", "5")] = None,
    forces_weight: Annotated[float | None, option(TRAINING, "Of the error in eV/Å.", "5")] = None,
    stress_weight: Annotated[float | None, option(TRAINING, "Of the error in GPa.", "0.1")] = None,
    magmoms_weight: Annotated[float | None, option(TRAINING, "Of the error in μ_B.", "0.1")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a potential on whichever of energies, forces, stresses and magnetic moments the frames have."""
    saved = [out / name for name in (CONFIG, ARRAYS, CHECKPOINT)]
    inputs = reader.files(paths + (validation or [])) + ([] if resume else model_files(start))
    check_outputs([plot, *saved] if not out.is_file() else [plot], inputs=inputs)
    check_resume(out, resume, NO_CHECKPOINT)
    frames = reader.frames(paths)
    held_out = Reader(":", reader.format, reader.overrides).frames(validation) if validation else None
    from .. import training

    with progress("Training") as show:
        model = training.train(
            frames,
            out=out,
            minutes=minutes,
            epochs=epochs,
            updates=updates,
            validation=held_out,
            start=start,
            resume=resume,
            preset=preset,
            smooth=smooth,
            check_stress=reader.stress_check,
            device=device,
            on_note=note,
            on_progress=show,
            blocks=blocks,
            width=width,
            cutoff=cutoff,
            angle_cutoff=angle_cutoff,
            optimizer=optimizer,
            learning_rate=learning_rate,
            batch_size=batch_size,
            weight_decay=weight_decay,
            energy_weight=energy_weight,
            forces_weight=forces_weight,
            stress_weight=stress_weight,
            magmoms_weight=magmoms_weight,
            denoise=denoise,
            seed=seed_if_given(context, seed),
        )
    if not is_main():
        return
    if plot:
        from ..plots import plot_training

        save_figure(plot_training(model), plot)
    run = model.training
    note_stop(run["stopped"])
    table = {
        "Model": f"{out}, {model.parameters:,} weights",
        "Elements": " ".join(model.elements),
        "Labels": ", ".join(model.labels) or "none",
        "Trained": f"{run['updates']:,} updates on {run['frames']:,} frames, in {run['seconds']:.0f} s",
        "Validation": f"{run['validation_frames']:,} frames",
    }
    record = {"model": str(out), "parameters": model.parameters, "elements": model.elements, "labels": model.labels}
    report(table | error_rows(run["validation"]), record | run, as_json=as_json)
