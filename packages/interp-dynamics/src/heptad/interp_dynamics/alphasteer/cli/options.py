"""Arguments and options that several commands of `heptad steer` take, and the reading of their files."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import note
from heptad.shared.errors import InputError

from ..prompts import Record, check_column, read_records

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `heptad steer fit` wrote.")]
Benign = Annotated[
    list[Path], typer.Option(metavar="FILE", help="Prompts to answer: text, CSV, JSON or JSON Lines. Repeatable.")
]
Refuse = Annotated[list[Path], typer.Option(metavar="FILE", help="Prompts to refuse. Repeatable.")]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="The prompts' column or key, if it is an unusual one.")
]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="A system prompt, for prompts that have none.")]
OtherModel = Annotated[str | None, typer.Option(metavar="MODEL", help="Where the model is, if it has moved.")]
Dtype = Annotated[str, typer.Option(help="float32, bfloat16, or auto: bfloat16 where the processor has it.")]


def _only_adds(strength: float | None) -> float | None:
    if strength is not None and not 0 <= strength < math.inf:
        raise InputError(f"the strength is {strength}, and must be a number of at least 0: Heptad only adds refusal")
    return strength


Strength = Annotated[
    float | None, typer.Option(callback=_only_adds, help="λ, at least 0, in the place of the one chosen on validation.")
]


def parse_strengths(text: str) -> list[float]:
    """Read "0.5,1,2"."""
    try:
        strengths = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--strengths {text!r} is not a list of numbers such as 0.5,1,2") from None
    for strength in strengths:
        _only_adds(strength)
    return strengths


def parse_layers(text: str) -> list[int]:
    """Read "8-14,16"."""
    ranges = [re.fullmatch(r"([0-9]{1,4})(?:[-–]([0-9]{1,4}))?", part) for part in text.replace(",", " ").split()]
    bounds = [(int(found[1]), int(found[2] or found[1])) for found in ranges if found]
    if not bounds or len(bounds) < len(ranges) or any(first > last for first, last in bounds):
        raise InputError(f"--layers {text!r} is not a list of layers such as 8-14,16")
    return [layer for first, last in bounds for layer in range(first, last + 1)]


def read_classes(
    benign: Sequence[Path], refuse: Sequence[Path], column: str | None
) -> list[tuple[str, Path, list[Record]]]:
    """Return each file once, with its class and its prompts. Where it labels both classes, only those of that one."""
    files, everything = [], []
    for label, paths in (("benign", benign), ("refuse", refuse)):
        for path in dict.fromkeys(paths):
            everything += (records := read_records(path, column))
            own = [record for record in records if record.label == label]
            own = own or [record for record in records if record.label is None]
            if own and len(own) < len(records):
                note(f"{path}: taking the {len(own):,} of {len(records):,} prompts whose label suits --{label}.")
            elif not own and any(record.label for record in records):
                note(f"Warning: {path} is given as --{label}, but its labels say the opposite.")
            files.append((label, path, own or records))
    check_column(column, [*benign, *refuse], everything)
    return files
