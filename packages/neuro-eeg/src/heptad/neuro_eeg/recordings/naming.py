"""Whose a file is by its path, and which row of a table of labels is meant for it."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from .formats import stem
from .recording import Origin

# The forms that say most come first, so that in `day_s1/subject2.edf` the subject is 2.
_FORMS = {
    "subject": (
        r"(?<![a-z])(sub-[a-z0-9]+|(?:sub|subj|subject|participant|patient)[-_ ]?[0-9]+)",
        r"(?<![a-z0-9])((?:chb|pn)[-_ ]?[0-9]+)",  # CHB-MIT and Siena
        r"(?<![a-z0-9])((?:s|p(?!300))[-_ ]?[0-9]+)",
    ),
    "session": (r"(?<![a-z])(ses-[a-z0-9]+|(?:ses|sess|session)[-_ ]?[0-9]+)",),
}
_WORD = r"(sub|subj|subject|participant|patient|ses|sess|session|chb|pn|s|p)[-_ ]?"


def exists(path: Path) -> bool:
    """Whether a path is a file or a folder. A name that is too long for the system is neither."""
    try:
        return path.is_file() or path.is_dir()
    except OSError:
        return False


def _in_path(path: str, what: str) -> str:
    return next((found[1] for form in _FORMS[what] if (found := re.search(form, path, re.IGNORECASE))), "")


def _plain(name: str) -> str:
    """Return what `Sub_01` and `sub-1` have in common."""
    return re.sub(r"[-_ ]|(?<![0-9])0+(?=[0-9])", "", name.casefold())


def number_of(name: str) -> str:
    """Return what `sub-01`, `S001` and `1` have in common."""
    return _plain(re.sub(rf"^(sub-|ses-)?({_WORD}(?=[0-9]))?", "", name.casefold()))


def in_paths(paths: Sequence[str], what: str) -> list[str]:
    """Return each path's "subject" or "session", with one spelling for each, or nothing unless all have one."""
    words, first = [_in_path(path, what) for path in paths], dict[str, str]()
    return [first.setdefault(_plain(word), word) for word in words] if all(words) else []


def subject_in(path: str) -> str:
    """Return the subject in a path, or else the file's own name."""
    return _in_path(path, "subject") or stem(Path(path))


def by_subject(subjects: Sequence[str], rows: Sequence[Origin]) -> list[Origin | None]:
    """Return each subject's row. A number serves for a name if no other has it: P01 and S01 may be two people."""
    exact = {row.subject.casefold(): row for row in rows}
    found = {subject: exact.get(subject.casefold()) for subject in subjects}
    for key in (_plain, number_of):
        counts = Counter(map(key, found)) + Counter(key(row.subject) for row in rows)
        unique = {key(row.subject): row for row in rows if counts[key(row.subject)] == 2}
        for subject in (subject for subject, row in found.items() if row is None):
            row = unique.get(key(subject))
            found[subject] = row if row and {subject[0].lower(), row.subject[0].lower()} != {"p", "s"} else None
    return [found[subject] for subject in subjects]


def by_file(paths: Sequence[Path], rows: Mapping[str, Origin], folder: Path) -> list[Origin | None]:
    """Return each file's row in a table that lies in `folder`: by its path's end, with or without the suffix."""
    exact = {os.path.normpath(name): row for name, row in rows.items()}
    loose = {name.casefold(): row for name, row in exact.items()}
    ends = Counter(path.name.casefold() for path in [*map(Path, exact), *paths])
    # A table may come from another computer. But a row that names a file here means that file, and no namesake.
    moved = {Path(name).name.casefold(): row for name, row in exact.items() if not exists(folder / name)}
    found: list[Origin | None] = []
    for path in paths:
        wholes = (path.parts, path.with_name(stem(path)).parts)
        tails = [str(Path(*parts[start:])) for parts in wholes for start in range(len(parts))]
        known = (exact.get(key) or loose.get(key.casefold()) for key in (os.path.relpath(path, folder), *tails))
        end = path.name.casefold()
        found.append(next(filter(None, known), moved.get(end) if ends[end] == 2 else None))
    return found
