"""Writing pictures. The domains bring Matplotlib."""

from pathlib import Path
from typing import Any

from heptad.shared.files import PathLike, atomic_write


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a Matplotlib figure atomically, in the format that its name gives."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=110)
