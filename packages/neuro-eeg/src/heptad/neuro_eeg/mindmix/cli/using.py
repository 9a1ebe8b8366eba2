"""`heptad mindmix evaluate`, `attend`, `retrieve` and `label`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import typer

from heptad.shared.command import Device, Json, Plot, progress, report
from heptad.shared.pictures import save_figure

from ...cli.options import numbers
from ...cli.settings import given
from ...cli.showing import tell
from ...preparation import Reading
from ...wording import counted
from .options import PAIR, SOUND, TIMING, Attended, Data, Eeg, Model, Out, Windows, flags, guard
from .showing import cells, score_rows

_MOST_ROWS = 20


@flags(PAIR)
def evaluate(
    model: Model,
    data: Data,
    audio: Attended = None,
    *,
    windows: Windows = "2,5,10",
    split: Annotated[str | None, typer.Option(help="train, validation, test or all.", show_default="test")] = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    reading: Reading,
) -> None:
    """Score a model beside the linear backward model, and beside itself with the EEG shifted in time."""
    from ..reading.pairs import read_pairs

    pairs, lengths = read_pairs(data, audio, reading=reading, **known), numbers(windows, "--windows")
    guard([plot], pairs, [data, model])
    from .. import evaluation

    with progress("Scoring") as show:
        scores = evaluation.evaluate(model, pairs, windows=lengths, split=split, device=device, on_progress=show)
    tell(scores.notes, scores.warnings)
    if plot is not None:
        from ..plots import plot_evaluation

        save_figure(plot_evaluation(scores), plot)
    report(score_rows(scores), asdict(scores), as_json=as_json)


@flags(("skip", *TIMING))
def attend(
    model: Model,
    eeg: Eeg,
    audio: Annotated[list[str], typer.Argument(help=f"Two or more sounds that played together: {SOUND}")],
    *,
    window: Annotated[float, typer.Option(metavar="SECONDS", help="The time for each decision.")] = 5.0,
    hop: Annotated[float | None, typer.Option(metavar="SECONDS", help="From one window to the next.")] = None,
    out: Out = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    reading: Reading,
) -> None:
    """Decide for each window which of the sounds is attended."""
    from ..reading.pairs import Pair

    guard([out, plot], [Pair(eeg, None, audio, reading=reading)], [model])
    from .. import attending

    with progress("Deciding") as show:
        found = attending.attend(
            model, eeg, audio, window=window, hop=hop, device=device, on_progress=show, reading=reading, **known
        )
    tell(found.notes)
    if out is not None:
        found.save(out)
    if plot is not None:
        from ..plots import plot_attention

        save_figure(plot_attention(found), plot)
    shares, choices = found.shares, found.choices.tolist()
    table: dict[str, object] = {"Windows": f"{len(choices):,} of {found.window:g} s"}
    table["Share won, %"] = cells("MindMix", "backward", "shifted EEG")
    for number, name in enumerate(found.candidates):
        table[f"{number + 1}: {name}"] = cells(*(f"{100 * own[number]:.1f}" for own in shares.values()))
    marks: dict[str, list[str]] = {}
    for trial, choice in zip(found.trials, choices, strict=True):
        marks.setdefault(f"In {trial}", []).append("=" if choice < 0 else str(choice + 1))
    table |= {trial: " ".join(own[:40]) + " …" * (len(own) > 40) for trial, own in list(marks.items())[:_MOST_ROWS]}
    record = {name: getattr(found, name) for name in ("candidates", "window", "trials", "onsets", "shares", "notes")}
    record |= {"choices": choices, "scores": found.scores.tolist(), "backward": found.backward.tolist()}
    report(table | ({"Saved": out} if out else {}), record | {"out": out and str(out)}, as_json=as_json)


@flags(TIMING)
def retrieve(
    model: Model,
    eeg: Eeg,
    audio: Annotated[list[str], typer.Argument(help=f"The clips, or folders of them: {SOUND}")],
    *,
    window: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The EEG for each search.", show_default="up to 60")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Answers for each window.")] = 3,
    shortlist: Annotated[int, typer.Option(min=1, help="Places that are fused with each window.")] = 20,
    out: Out = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    reading: Reading,
) -> None:
    """Find which clip was heard, and where in it."""
    from ..reading.audio import listed_sounds
    from ..reading.pairs import Pair

    guard([out, plot], [Pair(eeg, None, listed_sounds(audio), reading=reading)], [model])
    from .. import retrieving

    options = known | given(window=window, top=top, shortlist=shortlist, device=device, reading=reading)
    with progress("Searching") as show:
        found = retrieving.retrieve(model, eeg, audio, on_progress=show, **options)
    tell(found.notes)
    if out is not None:
        found.save(out)
    if plot is not None:
        from ..plots import plot_retrieval

        save_figure(plot_retrieval(found), plot)
    best = [hit for hit in found.hits if hit.rank == 1]
    table: dict[str, object] = {
        "Searched": f"{counted(len(found.clips), 'clip')}, for {counted(len(best), 'window')} of {found.window:g} s",
        "EEG": cells("score", "reversed EEG", "backward r", "best clip"),
    }
    for hit in best[:_MOST_ROWS]:
        values = (f"{value:.2f}" for value in (hit.score, hit.control, hit.backward))
        table[f"{hit.trial}, {hit.onset:g} s"] = cells(*values, f"{hit.clip} at {hit.position:.2f} s")
    table |= {"…": "--out writes all windows"} if len(best) > _MOST_ROWS and not out else {}
    report(table | ({"Saved": out} if out else {}), asdict(found) | {"out": out and str(out)}, as_json=as_json)


@flags(("skip", *TIMING))
def label(
    model: Model,
    data: Data,
    audio: Attended = None,
    *,
    out: Out = None,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
    known: dict[str, Any],
    reading: Reading,
) -> None:
    """Label each window, with a model from `train --head`. `evaluate` scores such labels."""
    from ..reading.pairs import read_pairs

    pairs = read_pairs(data, audio, reading=reading, **known)
    guard([out, plot], pairs, [data, model])
    from .. import labelling

    with progress("Labelling") as show:
        found = labelling.label(model, pairs, device=device, on_progress=show)
    tell(found.notes)
    if out is not None:
        found.save(out)
    if plot is not None:
        from ..plots import plot_labels

        save_figure(plot_labels(found), plot)
    own, other = Counter(found.predicted), Counter(found.audio_only)
    table: dict[str, object] = {f"Windows of {found.window:g} s": cells("MindMix", "sound alone")}
    table |= {f"As {name}": cells(own[name], other[name]) for name in found.classes}
    record = asdict(found) | {"probabilities": found.probabilities.tolist(), "predicted": found.predicted}
    report(table | ({"Saved": out} if out else {}), record | {"out": out and str(out)}, as_json=as_json)
