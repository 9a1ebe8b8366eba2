"""`heptad mindmix train`, `crossvalidate` and `pretrain`."""

from dataclasses import asdict
from pathlib import Path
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
    note_stop,
    option,
    progress,
    report,
)
from heptad.shared.pictures import save_figure

from ...cli.options import numbers, words
from ...cli.settings import given
from ...cli.showing import tell
from ...preparation import Reading
from ...wording import counted
from .options import (
    DESIGN,
    ENCODING,
    PAIR,
    TRAINING,
    Attended,
    Channels,
    Data,
    Head,
    Minutes,
    Preset,
    Pretrained,
    Windows,
    flags,
    guard,
)
from .showing import run_record, run_row, score_rows


@flags(PAIR, DESIGN)
def train(
    data: Data,
    audio: Attended = None,
    *,
    out: ModelOut,
    preset: Preset = None,
    pretrained: Pretrained = None,
    head: Head = False,
    hold_out: Annotated[str, option(TRAINING, "Validate on other trials or listeners, or on none.", True)] = "trials",
    channels: Channels = None,
    minutes: Minutes = None,
    updates: Updates = None,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    changes: dict[str, Any],
    reading: Reading,
) -> None:
    """Align EEG with the attended sound, and score the model on trials and audio that it was not fitted to."""
    from ..reading.pairs import read_pairs

    pairs = read_pairs(data, audio, reading=reading, **known)
    guard([plot], pairs, [data, pretrained])
    from .. import training

    options = given(preset=preset, pretrained=pretrained, channels=channels and words(channels, "--channels"))
    options |= given(minutes=minutes, updates=updates, resume=resume, seed=seed, device=device)
    with progress("Training") as show:
        made = training.train(pairs, out, settings=changes, head=head, hold_out=hold_out, on_progress=show, **options)
    if not made.outcome.main:
        return
    note_stop(made.outcome.stopped)
    scores, names, design = made.validation, made.model.names, made.model.design
    tell(made.notes, scores.warnings if scores else ())
    if plot is not None:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(scores, made.outcome.history), plot)
    table = {
        "Data": f"{counted(len(names.listeners), 'listener')}, {counted(len(names.channels), 'channel')}, "
        f"{design.audio} features; {made.seconds['train']:,.0f} s to train on",
        "Training": run_row(made.outcome),
        "Held out": made.held_out + ". This part also chose the weights" * bool(scores),
    }
    record = {name: getattr(names, name) for name in ("listeners", "channels", "kinds", "classes")}
    record |= {"data_seconds": made.seconds, "held_out": made.held_out, "validation": scores and asdict(scores)}
    record |= run_record(made.outcome) | {"notes": made.notes, "out": str(out)}
    report(table | (score_rows(scores) if scores else {}) | {"Saved": out}, record, as_json=as_json)


@flags(PAIR, DESIGN)
def crossvalidate(
    data: Data,
    audio: Attended = None,
    *,
    folds: Annotated[int, typer.Option(help="The number of models to train.")] = 5,
    hold_out: Annotated[str, typer.Option(help="Test on other trials or other listeners.")] = "trials",
    windows: Windows = "2,5,10",
    preset: Preset = None,
    pretrained: Pretrained = None,
    head: Head = False,
    channels: Channels = None,
    minutes: Minutes = None,
    updates: Updates = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    changes: dict[str, Any],
    reading: Reading,
) -> None:
    """Train and score a model for each fold, with no trial and no audio on both sides."""
    from ..reading.pairs import read_pairs

    pairs, lengths = read_pairs(data, audio, reading=reading, **known), numbers(windows, "--windows")
    guard([plot], pairs, [data, pretrained])
    from .. import training

    options = given(preset=preset, pretrained=pretrained, channels=channels and words(channels, "--channels"))
    options |= given(settings=changes, head=head, minutes=minutes, updates=updates, seed=seed, device=device)
    with progress("Training") as show:
        scores = training.crossvalidate(
            pairs, folds=folds, hold_out=hold_out, windows=lengths, on_progress=show, **options
        )
    tell(scores.notes, scores.warnings)
    if plot is not None:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(scores), plot)
    report(score_rows(scores), asdict(scores), as_json=as_json)


@flags(changes=ENCODING)
def pretrain(
    data: Annotated[list[Path], typer.Argument(help="Recordings, folders or tables. Their montages may differ.")],
    *,
    out: ModelOut,
    preset: Preset = None,
    channels: Channels = None,
    minutes: Minutes = None,
    updates: Updates = None,
    batch_size: Annotated[int | None, option(TRAINING, "Windows in a batch.", "16", min=1)] = None,
    learning_rate: Annotated[float | None, option(TRAINING, "The greatest learning rate.")] = None,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    changes: dict[str, Any],
    reading: Reading,
) -> None:
    """Pre-train the EEG encoder without sound, on the codes of masked patches and on each patch's spectrum."""
    from ..reading.pairs import read_pairs

    pairs = [pair for source in data for pair in read_pairs(source, reading=reading)]
    guard([plot], pairs, data)
    from .. import training

    options = given(
        preset=preset, channels=channels and words(channels, "--channels"), minutes=minutes, updates=updates
    )
    options |= given(batch_size=batch_size, learning_rate=learning_rate, resume=resume, seed=seed, device=device)
    with progress("Pre-training") as show:
        made = training.pretrain(pairs, out, settings=changes, on_progress=show, **options)
    if not made.outcome.main:
        return
    note_stop(made.outcome.stopped)
    tell(made.notes)
    if plot is not None:
        from ..plots import plot_pretraining

        save_figure(plot_pretraining(made.outcome.history), plot)
    best, names = {name: value for name, value in made.outcome.best.items() if name != "score"}, made.encoder.names
    table = {
        "Data": f"{counted(len(names.channels), 'channel')}; {made.seconds['train']:,.0f} s to train on, "
        f"{made.seconds['validation']:,.0f} s held out",
        "Training": run_row(made.outcome),
        "Masked codes": f"{best['code_accuracy']:.1%} right; the commonest of the {best['codes_used']:.0f} in use "
        f"gives {best['commonest_code']:.1%}",
        "Spectrum": f"error {best['amplitude_error']:.2f} in amplitude and {best['phase_error']:.2f} in phase; "
        "guessing gives 1",
        "Saved": out,
    }
    record = {"channels": names.channels, "data_seconds": made.seconds, "validation": best}
    report(table, record | run_record(made.outcome) | {"notes": made.notes, "out": str(out)}, as_json=as_json)
