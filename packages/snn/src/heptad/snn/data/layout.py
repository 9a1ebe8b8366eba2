"""What the names of folders and files say about classes and splits."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


@dataclass(frozen=True)
class Position:
    """The split and the class that a file's folders give it."""

    split: str | None = None
    label: str | None = None


def split_named(word: str) -> str | None:
    """Return the split that a folder, a key or a cell names: Train, val, test_set and the like."""
    return _WORDS.get(re.sub(r"[ _-]?(set|data)$", "", word.casefold()))


def split_within(name: str) -> str | None:
    """Return the one split that is a word of a name, as in shd_train.h5."""
    found = {_WORDS[word] for word in re.split(r"[\W_]+", name.casefold()) if word in _WORDS}
    return found.pop() if len(found) == 1 else None


def positions(names: Sequence[str], classes: Container[str]) -> list[Position]:
    """Read paths as [wrappers/][split/][wrappers/][class/][anything/]file."""
    folders = _unwrapped([name.split("/")[:-1] for name in names], classes, keep_splits=True)
    tops = {parts[0] for parts in folders if parts}
    splits = {top: split for top in tops if (split := split_named(top))}
    # Beside "bus" and "car", a lone "train" is a class.
    if not splits or (len(set(splits.values())) == 1 and (len(splits) < len(tops) or all(t in classes for t in tops))):
        return [Position(None, parts[0] if parts else None) for parts in folders]
    inside = [i for i, parts in enumerate(folders) if parts and parts[0] in splits]
    below = [folders[i][1:] for i in inside]
    # Unpacking Train.zip into a folder of its own name gives Train/Train.
    below = [p[1:] if p and p[0] == folders[i][0] and len(p) > 1 else p for i, p in zip(inside, below, strict=True)]
    found = [Position()] * len(names)
    for i, parts in zip(inside, _unwrapped(below, classes, keep_splits=False), strict=True):
        found[i] = Position(splits[folders[i][0]], parts[0] if parts else None)
    return found


def _unwrapped(folders: list[list[str]], classes: Container[str], *, keep_splits: bool) -> list[list[str]]:
    """Take off the leading folders that all paths share, as long as there are folders below them."""
    while len(tops := {parts[0] for parts in folders if parts}) == 1 and any(len(parts) > 1 for parts in folders):
        top = tops.pop()
        if top in classes or (keep_splits and split_named(top)):
            break
        folders = [parts[1:] for parts in folders]
    return folders
