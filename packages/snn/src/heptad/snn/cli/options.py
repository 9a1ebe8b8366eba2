"""The arguments that several commands share, and how they are turned into the library's."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import note, option
from heptad.shared.files import check_outputs
from heptad.shared.locations import locate

if TYPE_CHECKING:
    from ..data import Samples


Data = Annotated[
    Path,
    typer.Argument(
        help="A folder with a sub-folder per class (audio, images, N-MNIST .bin, AEDAT), an archive of one, "
        "SHD or SSC HDF5, IDX, .npz, or one recording."
    ),
]
Saved = Annotated[str, typer.Argument(help="A model folder, or digits.")]
Runnable = Annotated[str, typer.Argument(help="A model folder, digits, a .nir graph or a folded .npz.")]
Dt = Annotated[str | None, option("The data", "The time step, in seconds or with a unit: 0.01, 10ms.", "0.01")]
Steps = Annotated[int | None, option("The data", "Steps to show an image for, or to cut or pad recordings to.", min=1)]
Size = Annotated[str | None, option("The data", "Downsample to this many pixels (48, 32x48), channels or bands.")]
Labels = Annotated[
    str | None,
    option("The data", "A file of labels; name, for the start of each file's name; first or last, for a CSV's column."),
]
TimeUnit = Annotated[str | None, option("The data", "One tick of an event file that states none, such as 0.2us.")]
Sensor = Annotated[
    str | None, option("The data", "The sensor's pixels (128, 180x240) or channels, where files state none.")
]
Split = Annotated[str | None, option("The data", "train, validation, test or all.", "test if there is one, else all")]
Reset = Annotated[str | None, option("A NIR graph", "zero, subtract, immediate or none.", "the file's")]
GraphDt = Annotated[str | None, option("A NIR graph", "The step of its equations: 0.0001 if from snnTorch.", "--dt")]

_UNITS = {"": 1, "s": 1, "ms": 1000, "us": 10**6, "µs": 10**6, "μs": 10**6, "ns": 10**9}


def seconds(text: str | None, flag: str) -> float | None:
    """Read a duration such as 0.01, 1e-3 or 10ms."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?)\s*(\w*)\s*", text.lower())
    if not match or match[2] not in _UNITS or not float(match[1]):
        raise InputError(f"{flag} is a time above 0, in seconds or with s, ms, us or ns, not {text!r}")
    return float(match[1]) / _UNITS[match[2]]


def numbers(text: str, flag: str, kind: Callable[[str], Any] = float) -> tuple[Any, ...]:
    """Read numbers with commas between them. "none" is no number."""
    try:
        return tuple(kind(part) for part in re.split(r"[\sx,]+", text.lower()) if part not in ("", "none"))
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them, not {text!r}") from None


def reading(
    labels: str | None,
    time_unit: str | None,
    sensor: str | None,
    dt: str | None = None,
    steps: int | None = None,
    size: str | None = None,
) -> dict[str, Any]:
    """Return the reader's keywords."""
    return {
        "labels": labels,
        "time_unit": seconds(time_unit, "--time-unit"),
        "dt": seconds(dt, "--dt"),
        "steps": steps,
        "sensor": None if sensor is None else numbers(sensor, "--sensor", int),
        "size": None if size is None else numbers(size, "--size", int),
    }


def check_files(outputs: list[Path | None], *inputs: Path | str | None) -> None:
    """Refuse outputs that would replace an input, or a file that is read from an input folder."""
    given = [locate(path) for path in inputs if path is not None]
    within = []
    for output in (path for path in outputs if path is not None and path.exists()):
        if any(path.is_dir() and output.resolve().is_relative_to(path.resolve()) for path in given):
            # An earlier run's predictions beside the data may be replaced. Pictures and tables could be the data.
            with output.open("rb") as stream:
                within += [] if b"file,label,probability" in stream.read(32) else [output]
    check_outputs(outputs, inputs=[*given, *within])


def tell(*parts: "Samples") -> None:
    """Pass on what the reader noticed."""
    for text in dict.fromkeys(text for samples in parts for text in samples.notes):
        note(text)
