"""The table that says which group each recording is in."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, uncompressed_name
from heptad.shared.tables import read_table

COLUMNS = {
    "recording": ["recording", "file", "filename", "path", "name", "session", "system", "model", "network"],
    "group": ["group", "condition", "label", "class", "category", "type"],
}


def read_groups(path: PathLike, files: Sequence[Path]) -> list[str]:
    """Return each file's group. A row names a file by the end of its path, with or without the extension."""
    table = read_table(path, COLUMNS, required=list(COLUMNS))
    rows: dict[tuple[str, ...], list[int]] = {}
    for row, cell in enumerate(table.columns["recording"]):
        parts = PurePosixPath(_loose(cell.replace("\\", "/"))).parts
        rows.setdefault(tuple(part for part in parts if part != ".."), []).append(row)
    spelling: dict[str, str] = {}
    labels, blanks = [], table.blanks("group")
    for file in files:
        forms = file.absolute(), uncompressed_name(file.absolute()), uncompressed_name(file.absolute()).with_suffix("")
        whole = [tuple(map(_loose, form.parts)) for form in forms]
        found = next((rows[parts[k:]] for k in range(len(whole[0])) for parts in whole if parts[k:] in rows), None)
        if found is None:
            raise InputError(f"{path}: has no row for {file}, in its column {table.headings['recording']!r}")
        group = table.columns["group"][found[0]]
        for row in found:
            # "None" is a fair name for a control group.
            if blanks[row] and table.columns["group"][row].casefold() != "none":
                raise table.error(row, "group", f"gives {file.name} no group")
            if _loose(table.columns["group"][row]) != _loose(group):
                raise table.error(row, "group", f"puts {file.name} in a second group; give its folder too")
        labels.append(spelling.setdefault(_loose(group), group))
    return labels


def _loose(text: str) -> str:
    """macOS stores an accent apart from its letter, and a spreadsheet does not."""
    return normalize("NFKC", text).casefold()
