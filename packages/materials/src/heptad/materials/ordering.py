"""The order in which a folder's files are read."""

from collections.abc import Iterable
from pathlib import Path

from heptad.shared.files import natural_cased


def in_order(files: Iterable[Path]) -> list[Path]:
    """Sort run2 before run10. Validation splits, checkpoints and users' tables of true values go by this order."""
    return sorted(files, key=lambda file: (natural_cased(file), file))
