"""What the commands share that run any ASE calculator over one structure or many."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from heptad.shared.command import note, progress
from heptad.shared.errors import ComputationError, InputError
from heptad.shared.locations import CONFIG

from ...properties.calculators import CalculatorSpec, parse_options
from .. import locations

if TYPE_CHECKING:
    from ...properties.screening import Screening

R = TypeVar("R")
# The most structures that a table or a list of failures names.
SHOWN = 20

AnyModel = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A MatRIS folder, shipped model (si, universal) or checkpoint; one of ASE's calculators (emt, lj); "
        "or module:attribute, a class or function that makes an ASE calculator.",
    ),
]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An argument of the calculator, as JSON or text. Repeatable."),
]
Structures = Annotated[Path, typer.Argument(metavar="FILE", help="A file of structures, or a folder of such files.")]
Fix = Annotated[
    list[str] | None,
    typer.Option(metavar="ATOMS", help="Hold atoms: indices from 0 (0-7,12), elements (O) or a height ('z<4.5')."),
]
Index = Annotated[str, typer.Option(help="Which structures, counted from 0: 3, -1 or 10:20.")]
Format = Annotated[str | None, typer.Option("--format", help="ASE's name for the format, if the file's does not tell.")]


def calculator_spec(model: str, device: str, options: Sequence[str] | None) -> CalculatorSpec:
    """Return what MODEL, --device and --option say, for `open_calculator`, `screen` or `run_over`."""
    return CalculatorSpec(model, device, parse_options(options or ()))


def model_files(spec: CalculatorSpec) -> list[Path]:
    """Return the files that the calculator may be read from, which no output may replace."""
    files: list[Path] = []
    for name in (spec.name, *(value for value in spec.options.values() if isinstance(value, str) and value)):
        # Most such text names no file.
        with suppress(ValueError, OSError, RuntimeError):
            if (path := locations.locate(name)).is_file() or (path / CONFIG).is_file():
                files += locations.model_files(name)
    return files


def run_over(
    label: str,
    function: Callable[[Any, Any], R],
    structures: Sequence[Any],
    spec: CalculatorSpec,
    jobs: int,
    scheduler: str | None,
) -> "Screening[R]":
    """Run `function(atoms, calculator)` on each structure, with a progress bar. Write results, then `conclude`."""
    from ...properties.screening import screen

    with progress(label) as advance:
        return screen(function, structures, spec, jobs=jobs, scheduler=scheduler, progress=advance)


def failure_records(screening: "Screening[Any]") -> list[dict[str, Any]]:
    """Return the failures, for --json."""
    return [{"index": index, "error": str(error)} for index, error in screening.failures.items()]


def conclude(screening: "Screening[Any]", source: Path) -> None:
    """Say what was left undone, and raise if a structure failed. Call it last, or first if there are no results.

    The error is InputError if every failure was one.
    """
    failures: Mapping[int, Exception] = screening.failures
    if screening.interrupted:
        note(f"Interrupted, with results for {len(screening.results):,} of {screening.total:,} structures.")
    if not failures:
        if screening.interrupted and not screening.results:
            raise KeyboardInterrupt
        return
    kind = InputError if all(isinstance(error, InputError) for error in failures.values()) else ComputationError
    if screening.total == 1:
        cause = str(failures[0])
        raise kind(cause if cause.startswith((f"{source},", f"{source}:")) else f"{source}: {cause}")
    causes: dict[str, list[int]] = {}
    for index, error in failures.items():
        causes.setdefault(re.sub(r"^.*?, frame \d+( \(.*?\))?: ", "", str(error)), []).append(index)
    lines = [
        f"{source}: {len(failures):,} of {screening.total:,} structures failed, counted from 0 among those selected"
    ]
    for first, *others in list(causes.values())[:SHOWN]:
        lines.append(f"  structure {first}{f' and {len(others):,} more' if others else ''}: {failures[first]}")
    if len(causes) > SHOWN:
        lines.append(f"  and {len(causes) - SHOWN:,} other causes")
    raise kind("\n".join(lines))
