"""Arguments and options that several commands of `heptad matris` take."""

from typing import Annotated

import typer

Model = Annotated[str, typer.Argument(help="A model folder, a shipped model (si, universal) or an authors' checkpoint.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
