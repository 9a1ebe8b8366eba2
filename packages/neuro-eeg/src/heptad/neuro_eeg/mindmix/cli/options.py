"""The arguments that the commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import option
from heptad.shared.files import check_outputs
from heptad.shared.locations import model_files

from ...cli.options import data_options, numbers, words
from ...cli.settings import FROM, given, settings

if TYPE_CHECKING:
    from ..reading.pairs import Pair

PAIRING, NETWORK, SIGNAL, TRAINING = "Pairing EEG with sound", "The network", "The signals", "Training"
SOUND = "WAV, FLAC or an envelope; FILE:NAME picks a variable or a channel."
Model = Annotated[Path, typer.Argument(help="The folder that `train` wrote.")]
Eeg = Annotated[Path, typer.Argument(help="A recording, a file of trials, or a folder of either.")]
Data = Annotated[Path, typer.Argument(help="A table with the columns eeg and audio; or EEG, as a file or a folder.")]
Attended = Annotated[str | None, typer.Argument(help=f"The attended sound, unless DATA gives it: {SOUND}")]
Out = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a table of the results.")]
Windows = Annotated[str, typer.Option(metavar="SECONDS", help="The lengths of window to score.")]
Preset = Annotated[str | None, option(NETWORK, "small trains on one core; paper is the published size.", "small")]
Pretrained = Annotated[Path | None, option(NETWORK, "Start from this result of `pretrain` or `train`.", False, *FROM)]
Head = Annotated[bool, typer.Option("--head", help="Also learn the column `label`.", rich_help_panel=NETWORK)]
Channels = Annotated[str | None, option(SIGNAL, "Keep these channels alone.", metavar="A,B")]
Minutes = Annotated[float | None, option(TRAINING, "Time to train for.")]

# name: (its type, its panel, what help shows as its value, its purpose)
_FLAGS: dict[str, tuple[Any, str, str, str]] = {
    "ignored": (list[str], PAIRING, "AUDIO", "A sound that played at the same time. May be repeated."),
    "event": (str, PAIRING, "NAME", "The sound starts at each of these events."),
    "onset": (float, PAIRING, "SECONDS", "The sound starts this long after the recording, the trial or the event."),
    "skip": (float, PAIRING, "SECONDS", "So much of the sound's start was not played."),
    "duration": (float, PAIRING, "SECONDS", "Use no more than this of each trial."),
    "rows": (str, PAIRING, "1-4,7", "Use these trials or events of each file, counted from 1."),
    "listener": (str, PAIRING, "NAME", "Whose EEG it is, where the file's name does not say."),
    "kind": (str, PAIRING, "KIND", "The kind of sound, such as speech or music."),
    "audio_rate": (float, PAIRING, "HZ", "The rate of an envelope whose file states none."),
    "features": (str, SIGNAL, "NAME", "Of the audio: envelope (for small), mel, or wav2vec2 (for paper)."),
    "wav2vec2": (str, SIGNAL, "NAME", "The wav2vec2 model's folder, or its name on the Hugging Face hub."),
    "window": (float, SIGNAL, "SECONDS", "The length of a window in training; by default 2."),
    "band": (str, SIGNAL, "LOW,HIGH", "Keep this band, in Hz; by default 0.5,15 for small."),
    "notch": (str, SIGNAL, "HZ", "Remove mains hum: 50 or 60. small needs none."),
    "reference": (str, SIGNAL, "NAME", "average, or the channels to subtract."),
    "sizes": (str, NETWORK, "A=1,B=2", "Changes to the preset, such as components=8,attention=false."),
    "batch_size": (int, TRAINING, "COUNT", "The most windows in a batch."),
    "learning_rate": (float, TRAINING, "RATE", "The greatest learning rate."),
}
TIMING = ("event", "onset", "duration", "rows", "listener", "kind", "audio_rate")
PAIR = ("ignored", "skip", *TIMING)
ENCODING = ("band", "notch", "reference", "sizes")
DESIGN = ("features", "wav2vec2", "window", *ENCODING, "batch_size", "learning_rate")


def _known(flags: dict[str, Any]) -> dict[str, Any]:
    from ..reading.pairs import row_numbers

    return flags | ({"rows": row_numbers(flags["rows"])} if "rows" in flags else {})


def _changes(flags: dict[str, Any]) -> dict[str, Any]:
    changes = settings(flags.pop("sizes", None), "--sizes") or {}
    for name, parse in (("band", functools.partial(numbers, count=2)), ("notch", numbers), ("reference", words)):
        if name in flags:
            flags[name] = parse(flags[name], f"--{name}")
    if "wav2vec2" in flags:
        flags.setdefault("features", "wav2vec2")
    return changes | {{"features": "audio", "batch_size": "batch"}.get(name, name): v for name, v in flags.items()}


def flags(
    known: Sequence[str] = (), changes: Sequence[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags as its keywords `known` (fields of `Pair`) and `changes` (to the preset)."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        parameters = [own for name, own in signature.parameters.items() if name not in ("known", "changes")]
        for name, (kind, panel, metavar, purpose) in _FLAGS.items():
            if name in (*known, *changes):
                annotation = Annotated[kind | None, option(panel, purpose, metavar=metavar)]  # type: ignore[valid-type]
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )

        @functools.wraps(command)
        def run(**values: Any) -> None:
            for group, names, parse in (("known", known, _known), ("changes", changes, _changes)):
                if names:
                    values[group] = parse(given(**{name: values.pop(name) for name in names}))
            command(**values)

        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return data_options(run)

    return decorate


def guard(outputs: Iterable[Path | None], pairs: Sequence["Pair"], others: Iterable[Path | None]) -> None:
    """Refuse outputs that would replace EEG, a sound, a table, or a model's files."""
    from ..reading.pairs import files_of

    inputs = files_of(pairs)
    for path in filter(None, others):
        inputs += [path, *model_files(path)]
    check_outputs(outputs, inputs=inputs)
