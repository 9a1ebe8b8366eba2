"""The order in which a folder's files are read."""

import re
from collections.abc import Iterable
from pathlib import Path


def in_order(files: Iterable[Path]) -> list[Path]:
    """Sort run2 before run10.

    Letter case counts, unlike in `heptad.shared.files.natural`. Validation splits, checkpoints and users' tables of
    true values go by this order, so it must not change.
    """
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file))
