"""The arguments that several commands share, and how they are turned into the library's."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import option

from ..preparation import Preparation, Reading

Data = Annotated[
    Path, typer.Argument(help="A recording, a folder of them, a BIDS folder, a table of files, or .npz or .mat arrays.")
]


def words(text: str, flag: str) -> tuple[str, ...]:
    """Read names with commas between them."""
    if not (parts := tuple(part.strip() for part in text.split(",") if part.strip())):
        raise InputError(f"{flag} takes names with commas between them")
    return parts


def numbers(text: str, flag: str, count: int | None = None) -> tuple[float, ...]:
    """Read numbers with commas, colons or spaces between them. A dash between two numbers serves too: 8-30."""
    try:
        values = tuple(map(float, re.split(r"\s*[,:]\s*|\s+|(?<=[0-9.])-", text.strip())))
    except ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)) or len(values) != (count or len(values)):
        wanted = {None: "numbers with commas between them", 1: "a number", 2: "two numbers, such as 0.5,4"}[count]
        raise InputError(f"{flag} takes {wanted}, not {text!r}")
    return values


def _number(text: str, flag: str) -> float:
    return numbers(text, flag, 1)[0]


def _text(text: str, flag: str) -> str:
    return text


_pair = functools.partial(numbers, count=2)
# name: (the parser, what help shows as its value, its purpose)
_Flags = dict[str, tuple[Callable[[str, str], Any], str, str]]
_PREPARATION: _Flags = {
    "events": (words, "A,B", "The events that start trials: T1,T2, or with new names, T1=fists,T2=feet."),
    "window": (_pair, "START,END", "A trial's start and end, in seconds from its event."),
    "length": (_number, "SECONDS", "Cut trials, or a recording without events, into windows of this length."),
    "band": (_pair, "LOW,HIGH", "Keep this band, in Hz. An edge of 0 is open."),
    "notch": (numbers, "HZ", "Remove mains hum: 50 or 60."),
    "reference": (words, "NAME", "average, or the channels to subtract."),
    "reject": (_number, "UV", "Drop trials whose peak-to-peak range exceeds this many µV."),
    "channels": (words, "A,B", "Keep these channels alone."),
    "resample": (_number, "HZ", "Bring the trials to this rate."),
}
_READING: _Flags = {
    "sfreq": (_number, "HZ", "The rate, where the file states none."),
    "unit": (_text, "UNIT", "V, mV, uV or nV, where the file states none or a wrong one."),
    "names": (words, "A,B", "The channels' names, in the file's order, where it states none."),
    "labels": (_text, "TABLE", "A table of file, subject and label."),
    "axes": (words, "A,B,C", "The order of an array's axes, such as channels,time,trials."),
    "participants": (_text, "COLUMN", "Take the labels from this column of a BIDS participants.tsv."),
}
_GROUPS = {
    "preparation": (Preparation, _PREPARATION, "From recordings to trials"),
    "reading": (Reading, _READING, "What the files do not say"),
}


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's keyword-only `preparation` and `reading`, whichever it has, into their flags."""
    signature = inspect.signature(command)
    groups = {name: group for name, group in _GROUPS.items() if name in signature.parameters}
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in groups]
    for _, flags, panel in groups.values():
        for name, (_, metavar, purpose) in flags.items():
            annotation = Annotated[str | None, option(panel, purpose, metavar=metavar)]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for group, (kind, flags, _) in groups.items():
            texts = {name: text for name in flags if (text := given.pop(name)) is not None}
            given[group] = kind(**{name: flags[name][0](text, f"--{name}") for name, text in texts.items()})
        command(**given)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
