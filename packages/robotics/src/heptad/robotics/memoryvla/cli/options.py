"""The options that several commands take, and their small grammars."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import note, option
from heptad.shared.errors import InputError

MOST_EPISODES = 10_000_000


Data = Annotated[Path, typer.Argument(help="A LeRobot or RLDS folder, or robomimic or LIBERO HDF5.")]
Cameras = Annotated[
    list[str] | None, option("Keys", "Repeat for several, or give all.", False, "--camera", metavar="KEY")
]
Action = Annotated[list[str] | None, option("Keys", "Repeat to join several.", metavar="KEY")]
State = Annotated[list[str] | None, option("Keys", "The joint state. Repeat to join several.", metavar="KEY")]
Wait = Annotated[str | None, typer.Option(metavar="STEPS", help="The task's wait, such as 80 or 4-80.")]

SAMPLING = "Sampling"
Steps = Annotated[int | None, option(SAMPLING, "Steps of DDIM.")]
Guidance = Annotated[float | None, option(SAMPLING, "Strength of guidance; 1 is none.")]
Temperature = Annotated[float | None, option(SAMPLING, "Size of the starting noise; 0 makes actions repeat.")]
Ensemble = Annotated[int | None, option(SAMPLING, "Average this many overlapping chunks.")]


def ranges(text: str, name: str) -> list[tuple[int, int]]:
    """Read `0-15,20`, in which a range holds both its ends."""
    found = [re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[-–]\s*([0-9]{1,9})\s*)?", part) for part in text.split(",")]
    pairs = [(int(match[1]), int(match[2] or match[1])) for match in found if match]
    if len(pairs) < len(found) or any(first > last for first, last in pairs):
        raise InputError(f"--{name} {text!r} must be numbers or rising ranges, such as 0-15,20")
    return pairs


def positions(text: str | None, name: str) -> list[int] | None:
    if text is None:
        return None
    if sum(last + 1 - first for first, last in ranges(text, name)) > MOST_EPISODES:
        raise InputError(f"--{name} {text!r} names more than {MOST_EPISODES:,} episodes")
    return [k for first, last in ranges(text, name) for k in range(first, last + 1)]


def waiting(text: str | None) -> tuple[int, int] | None:
    if text is not None and "," in text:
        raise InputError(f"--wait {text!r} must be one number or one range, such as 4-80")
    return None if text is None else ranges(text, "wait")[0]


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Show each warning once, without the colours that Gymnasium gives its own."""
    once = cache(lambda text: note("Warning: " + re.sub(r"\x1b\[\d+m(WARN: )?", "", text)))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: once(str(message))
        yield
