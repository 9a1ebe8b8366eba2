"""Arguments that several commands of `heptad oxtal` take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from heptad.shared.command import note

SHOWN = 20
Cifs = Annotated[list[Path], typer.Argument(metavar="CIFS...", help="CIF files with any number of blocks, or folders.")]


def tell_skipped(reasons: Sequence[str]) -> None:
    for reason in reasons[:SHOWN]:
        note(f"Skipped {reason}")
    if len(reasons) > SHOWN:
        note(f"Skipped {len(reasons) - SHOWN:,} more; --json lists them all.")
