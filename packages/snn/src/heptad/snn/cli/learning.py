"""`heptad snn train` and `heptad snn demo`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import (
    DEMO_FOLDER,
    DemoOut,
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
from heptad.shared.pictures import save_figure

from ..architecture import NOTATION
from .options import (
    Data,
    Dt,
    Labels,
    Sensor,
    Size,
    Steps,
    TimeUnit,
    check_files,
    numbers,
    reading,
    tell,
)

if TYPE_CHECKING:
    from ..data import Samples
    from ..model import Model

NETWORK, TRAINING, ONLINE = "The network", "Training", "The online rules"


def train(
    context: typer.Context,
    data: Data,
    out: ModelOut,
    rule: Annotated[str | None, typer.Option(help="bptt, ottt, dfa, zo or opzo.", show_default="bptt")] = None,
    neuron: Annotated[
        str | None, typer.Option(help="lif, cuba, dgn, sdgn, integer, pit or relu.", show_default="lif")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="small trains on two cores; paper is the published size.", show_default="small")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Time to train for.", show_default="1")] = None,
    resume: Resume = False,
    validation: Annotated[
        str | None, option("The data", "Other data, or a share to set aside.", "its validation part, else 0.1")
    ] = None,
    dt: Dt = None,
    steps: Steps = None,
    size: Size = None,
    labels: Labels = None,
    time_unit: TimeUnit = None,
    sensor: Sensor = None,
    still: Annotated[
        bool | None, option("The data", "Whether plain arrays are images or sequences.", False, "--still/--frames")
    ] = None,
    trim: Annotated[bool | None, option("The data", "Remove a sound's offset, and the background around it.")] = None,
    layers: Annotated[str | None, option(NETWORK, f"Hidden layers, with commas between: {NOTATION}.")] = None,
    beta: Annotated[float | None, option(NETWORK, "The share of its potential that a neuron keeps a step.")] = None,
    alpha: Annotated[float | None, option(NETWORK, "The same for the synaptic current of cuba and dgn.")] = None,
    threshold: Annotated[float | None, option(NETWORK, "The potential above which a neuron fires.")] = None,
    reset: Annotated[str | None, option(NETWORK, "zero (which NIR can express), subtract, immediate or none.")] = None,
    gate: Annotated[str | None, option(NETWORK, "DGN's gate: sigmoid or clamp.")] = None,
    leak: Annotated[float | None, option(NETWORK, "DGN's resting conductance.")] = None,
    levels: Annotated[int | None, option(NETWORK, "The most spikes a step of integer and pit.")] = None,
    norm: Annotated[str | None, option(NETWORK, "none, batch, or weight for weight standardisation.")] = None,
    dropout: Annotated[float | None, option(NETWORK, "The share of neurons dropped for a recording.")] = None,
    epochs: Annotated[int | None, option(TRAINING, "Fixed work in place of a time, so that a seed repeats.")] = None,
    updates: Annotated[int | None, option(TRAINING, "The same, in batches.")] = None,
    batch_size: Annotated[int | None, option(TRAINING, "Samples in a batch.")] = None,
    learning_rate: Annotated[float | None, option(TRAINING, "The rate at the start.")] = None,
    weight_decay: Annotated[float | None, option(TRAINING, "Decay of the weight matrices.")] = None,
    rate_penalty: Annotated[float | None, option(TRAINING, "Weight of the mean squared firing rate.", "0")] = None,
    shift: Annotated[int | None, option(TRAINING, "Move images and frames by up to this many pixels.")] = None,
    flip: Annotated[bool | None, option(TRAINING, "Mirror half of the images.")] = None,
    noise: Annotated[
        str | None, option(ONLINE, "The size of the perturbation, or its first and last: 0.2,0.01.")
    ] = None,
    local_loss: Annotated[float | None, option(ONLINE, "Weight of a readout and loss for each layer.")] = None,
    intermediate: Annotated[int | None, option(ONLINE, "A layer, from 1, that teaches those beneath it.")] = None,
    every_step: Annotated[bool | None, option(ONLINE, "Update the weights after each time step.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a classifier. Options that are left out follow from the data, the rule and the neuron."""
    check_files([plot], data, labels, validation)
    read = reading(labels, time_unit, sensor, dt, steps, size)
    sizes = None if noise is None else numbers(noise, "--noise")
    from .. import workflow

    parts: list[Samples] = []

    def on_data(*read: "Samples") -> None:
        parts.extend(read)
        if is_main():
            tell(*read)

    with progress("Training") as show, _without_denormals():
        model = workflow.train(
            data,
            rule=rule,
            neuron=neuron,
            preset=preset,
            validation=_share_or_path(validation),
            minutes=minutes,
            epochs=epochs,
            updates=updates,
            seed=seed_if_given(context, seed),
            device=device,
            out=out,
            resume=resume,
            on_progress=show,
            on_data=on_data,
            still=still,
            trim=trim,
            layers=layers,
            beta=beta,
            alpha=alpha,
            threshold=threshold,
            reset=reset,
            gate=gate,
            leak=leak,
            levels=levels,
            norm=norm,
            dropout=dropout,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            rate_penalty=rate_penalty,
            shift=shift,
            flip=flip,
            noise=sizes * 2 if sizes is not None and len(sizes) == 1 else sizes,
            local_loss=local_loss,
            intermediate=intermediate,
            every_step=every_step,
            **read,
        )
    if is_main():
        note_stop(model.stopped)
        _finish(model, parts[0], parts[1], out, plot, as_json=as_json)


def demo(
    out: DemoOut = DEMO_FOLDER,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train gated neurons on synthetic words, save them as OUT/snn-model, and draw them at work as OUT/snn.png."""
    picture, folder = plot or out / "snn.png", out / "snn-model"
    check_outputs([picture])
    from .. import synthetic, workflow

    fitted, held = workflow.hold_out(synthetic.words(900, seed=seed), 0.2)
    with progress("Training") as show:
        options: dict[str, Any] = {"seed": seed, "device": device, "out": folder, "on_progress": show}
        model = workflow.train(fitted, validation=held, neuron="dgn", epochs=12, **options)
    if model.stopped == "interrupt":
        raise KeyboardInterrupt
    _finish(model, fitted, held, folder, picture, as_json=as_json, synthetic=True)


@contextmanager
def _without_denormals() -> Iterator[None]:
    """A silent neuron's potential decays into denormal numbers, on which many processors are far slower."""
    import torch

    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _share_or_path(text: str | None) -> float | Path | None:
    if text is None:
        return None
    try:
        return Path(text) if Path(text).exists() else float(text)
    except ValueError:
        return Path(text)


def _finish(
    model: "Model",
    fitted: "Samples",
    held: "Samples",
    out: Path,
    plot: Path | None,
    *,
    as_json: bool,
    synthetic: bool = False,
) -> None:
    from ..scoring import firing_rates

    architecture, last = model.network.architecture, model.history[-1]
    rates, parameters = firing_rates(model.network, held), sum(p.numel() for p in model.network.parameters())
    if silent := [str(i) for i, rate in enumerate(rates, 1) if not rate]:
        note(f"Layer {', '.join(silent)} never fires. Check --dt, which is in seconds, or lower --threshold.")
    if plot:
        from ..plots import plot_model

        save_figure(plot_model(model, held), plot)
    kind, shape = "synthetic words" if synthetic else model.encoding.kind, "×".join(map(str, architecture.shape))
    table = {
        "Data": f"{len(fitted):,} samples ({kind}, {shape}) in {len(model.classes)} classes",
        "Network": f"{architecture.layers} {architecture.neuron}, {parameters:,} parameters",
        "Training": f"{model.settings.rule}, {last['epoch']:.1f} epochs in {model.seconds:.1f} s"
        + ", interrupted" * (model.stopped == "interrupt"),
        "Validation": f"{model.validation['accuracy']:.1%} of {len(held):,}, the best of {len(model.history)} checks",
        "Spikes a step": ", ".join(f"{rate:.3f}" for rate in rates),
        "Model": out,
    }
    record = {
        "model": str(out),
        "rule": model.settings.rule,
        "neuron": architecture.neuron,
        "layers": architecture.layers,
        "classes": list(model.classes),
        "parameters": parameters,
        "training_samples": len(fitted),
        "validation_samples": len(held),
        "validation_accuracy": model.validation["accuracy"],
        "firing_rates": rates,
        "epochs": last["epoch"],
        "updates": last["update"],
        "seconds": model.seconds,
        "stopped": model.stopped,
        "architecture": asdict(architecture),
        "settings": asdict(model.settings),
        "synthetic": synthetic,
        "picture": plot and str(plot),
    }
    report(table | ({"Picture": plot} if plot else {}), record, as_json=as_json)
