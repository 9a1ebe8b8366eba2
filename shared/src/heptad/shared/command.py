"""The options, output and progress display that make every command behave alike."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from heptad.shared.cli import printable
from heptad.shared.errors import InputError

PICTURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def _check_picture(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in PICTURE_FORMATS:
        raise InputError(f"{path}: the name of a plot must end in one of {', '.join(PICTURE_FORMATS)}")
    return path


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the table.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE.png", callback=_check_picture, help="Draw the result.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the random choices.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
CpuDevice = Annotated[Literal["auto", "cpu"], typer.Option(help="This runs on the CPU.")]

ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")]
Updates = Annotated[int | None, typer.Option(help="A fixed number of updates, so that a run repeats.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint in --out, with the same options.")]

DEMO_FOLDER = Path("heptad-demo")
DemoOut = Annotated[Path, typer.Option(metavar="FOLDER", help="The folder for the picture and the demo's files.")]


def option(panel: str, purpose: str, default: str | bool = False, *names: str, **more: Any) -> Any:
    """Return an option that help lists under `panel`. `default` is the text to show as its default."""
    return typer.Option(*names, help=purpose, show_default=default, rich_help_panel=panel, **more)


def command_group(purpose: str) -> typer.Typer:
    """Return an empty group of commands, to be registered under the entry point `heptad.commands`."""
    return typer.Typer(
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def report(table: Mapping[str, object], record: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a result: `table` for a person, or `record` for a program."""
    if as_json:
        print(json.dumps(record, allow_nan=False))
        return
    width = max(map(len, table))
    for name, value in table.items():
        print(printable(f"{name:<{width}}  {value}"))


def seed_if_given(context: typer.Context, seed: int) -> int | None:
    """Return --seed only if the user named it, so that a resumed run may keep its own."""
    source = context.get_parameter_source("seed")
    return None if source is None or source.name == "DEFAULT" else seed


def note(text: str) -> None:
    """Tell the person something, on standard error."""
    print(printable(text), file=sys.stderr)


def note_stop(stopped: str | None) -> None:
    """Say so if Ctrl-C or a signal ended a training run. `stopped` is its outcome's."""
    if stopped == "interrupt":
        note("Stopped early. The best model so far is saved, and --resume goes on.")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, str], None]]:
    """Show a bar while standard error is a terminal. Gives a function of the fraction done and a remark."""
    if not sys.stderr.isatty():
        yield lambda fraction, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(label), total=None, remark="")
        yield lambda fraction, remark: bar.update(task, total=1.0, completed=fraction, remark=remark)
