"""`heptad vla train`."""

from dataclasses import fields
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
from heptad.shared.devices import is_main
from heptad.shared.files import check_outputs
from heptad.shared.locations import CONFIG, check_resume
from heptad.shared.pictures import save_figure

from ..locations import KIND
from .options import (
    Action,
    Cameras,
    Data,
    Ensemble,
    Guidance,
    State,
    Steps,
    Temperature,
    positions,
    warnings_as_notes,
)

BACKBONE, MEMORY, EXPERT, TRAINING = "The backbone", "The memory", "The action expert", "Training"


def train(
    data: Data,
    out: ModelOut,
    minutes: Annotated[float | None, typer.Option(help="Time to train for.", show_default="5")] = None,
    updates: Updates = None,
    resume: Resume = False,
    episodes: Annotated[str | None, typer.Option(metavar="RANGE", help="Those to use, such as 0-15.")] = None,
    validation: Annotated[
        str | None, typer.Option(metavar="RANGE", help="Those to hold out.", show_default="every tenth")
    ] = None,
    use_state: Annotated[bool, typer.Option("--use-state", help="Also give the policy the joint state.")] = False,
    stride: Annotated[int | None, typer.Option(help="Look at every Nth frame.", show_default="for 10 Hz")] = None,
    cameras: Cameras = None,
    action: Action = None,
    state: State = None,
    preset: Annotated[str, option(BACKBONE, "small or paper.", default=True)] = "small",
    vision: Annotated[
        list[str] | None, option(BACKBONE, "Frozen Hugging Face image encoders.", default="a CNN", metavar="NAME")
    ] = None,
    tune_vision: Annotated[bool | None, option(BACKBONE, "Fine-tune those encoders.", False, "--tune-vision")] = None,
    text: Annotated[
        str | None, option(BACKBONE, "A frozen Hugging Face text encoder.", default="own words", metavar="NAME")
    ] = None,
    language_model: Annotated[
        str | None, option(BACKBONE, "A causal model to fine-tune over the patches and text.", metavar="NAME")
    ] = None,
    size: Annotated[int | None, option(BACKBONE, "Pixels a side.", default="64, or 112 with --vision")] = None,
    grid: Annotated[int | None, option(BACKBONE, "Perceptual tokens a side.", default="4")] = None,
    memory: Annotated[str | None, option(MEMORY, "merge, fifo, none, stack or gru.", default="merge")] = None,
    capacity: Annotated[int | None, option(MEMORY, "Entries in a bank.", default="8")] = None,
    banks: Annotated[str | None, option(MEMORY, "both, perceptual or cognitive.", default="both")] = None,
    time_encoding: Annotated[bool | None, option(MEMORY, "Tell retrieval each entry's time.", default="on")] = None,
    fusion: Annotated[str | None, option(MEMORY, "gate or add.", default="gate")] = None,
    detach: Annotated[bool | None, option(MEMORY, "Keep gradients out of the banks.", default="off")] = None,
    write_fused: Annotated[bool | None, option(MEMORY, "Store the fused tokens.", False, "--write-fused")] = None,
    chunk: Annotated[int | None, option(EXPERT, "Actions predicted at once.", default="4")] = None,
    depth: Annotated[int | None, option(EXPERT, "Blocks.", default="2")] = None,
    width: Annotated[int | None, option(EXPERT, "Channels.", default="64")] = None,
    prediction: Annotated[str | None, option(EXPERT, "action or noise.", default="action")] = None,
    optimizer: Annotated[str | None, option(TRAINING, "soap or adamw.", default="soap; adamw to fine-tune")] = None,
    learning_rate: Annotated[float | None, option(TRAINING, "At its peak.", default="0.003; 0.001 for adamw")] = None,
    weight_decay: Annotated[float | None, option(TRAINING, "Of the matrices.", default="0.01")] = None,
    batch_size: Annotated[int | None, option(TRAINING, "Episodes in an update.", default="8")] = None,
    frames: Annotated[int | None, option(TRAINING, "Frames of each that are learnt from.", default="8")] = None,
    focus: Annotated[float | None, option(TRAINING, "Their share where actions change.", default="0.5")] = None,
    shift: Annotated[int | None, option(TRAINING, "Move images by up to this many pixels.", default="0")] = None,
    mix: Annotated[float | None, option(TRAINING, "Add how other episodes' scenes differ.", default="0")] = None,
    steps: Steps = None,
    guidance: Guidance = None,
    temperature: Temperature = None,
    ensemble: Ensemble = None,
    device: Device = "auto",
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a policy on demonstrations."""
    given = dict(locals())
    from heptad.shared.folders import check_folder

    from ...demonstrations import open_demonstrations

    check_folder(out, KIND)
    check_resume(out, resume)
    found = open_demonstrations(data, cameras=cameras or (), action=action or (), state=state or ())
    check_outputs([plot, out / CONFIG], inputs=found.files)
    fitted, held_out = positions(episodes, "episodes"), positions(validation, "validation")
    for warning in found.warnings if is_main() else ():
        note(f"Warning: {warning}")
    from .. import training

    settings = {entry.name: given.get(entry.name) for kind in training.SETTINGS for entry in fields(kind)}
    with warnings_as_notes(), progress("Training") as show:
        policy = training.train(
            found,
            out=out,
            minutes=minutes,
            updates=updates,
            episodes=fitted,
            validation=held_out,
            use_state=use_state or bool(state),
            stride=stride,
            preset=preset,
            resume=resume,
            device=device,
            on_progress=show,
            **settings | {"vision": vision or None},
        )
    if not is_main():
        return
    run, model = policy.training, policy._model
    if plot:
        from ..plots import plot_training

        save_figure(plot_training(run, policy._losses), plot)
    note_stop(run["stopped"])
    weights, robot = sum(p.numel() for p in model.network.parameters()), model.robot
    table = {
        "Policy": f"{out}, {weights:,} trained weights",
        "Sees": ", ".join(robot.cameras + robot.state_keys) + f", one frame in {robot.stride}" * (robot.stride > 1),
        "Trained": f"{run['updates']:,} updates on {run['episodes']:,} episodes, in {run['seconds']:.0f} s",
        "Validation": f"chunk error {run['chunk_error']:.3f}, with {len(run['validation_episodes']):,} held out",
    }
    report(table, {"model": str(out), "parameters": weights, "stride": robot.stride, **run}, as_json=as_json)
