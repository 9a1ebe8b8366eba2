"""Names and numbers as labels and messages show them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def listed(names: Iterable[object], most: int = 12) -> str:
    """Return names with commas between them, and a count for those past the first few."""
    texts = [str(name)[:60] for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    """Return "1 trial" or "2 trials"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def plot_label(text: object, most: int = 60) -> str:
    """Return text that Matplotlib takes neither for mathematics nor, by a first underscore, for a hidden label."""
    return " " * str(text).startswith("_") + str(text)[:most].replace("$", r"\$")


def as_text(values: ArrayLike) -> NDArray[np.str_]:
    """Return labels as text: 2.0 gives "2", and a missing value gives ""."""

    def text(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        if isinstance(value, bytes):
            return value.decode(errors="replace").strip()
        return "" if value is None else str(value).strip()

    array = np.asarray(values)
    if array.dtype == object:
        return np.array([text(value) for value in array.flat], np.str_).reshape(array.shape)
    distinct, places = np.unique(array, return_inverse=True)
    return np.array([text(value) for value in distinct], np.str_)[places.ravel()].reshape(array.shape)


def condensed(notes: Iterable[str], files: Iterable[str]) -> list[str]:
    """Return the notes once each. Of those that differ in their file and their numbers alone, two stand for all."""
    kinds, known = dict[str, list[str]](), set(files)
    for text in dict.fromkeys(notes):
        rests = [rest for file, _, rest in map(text.partition, (": ", " has ")) if file in known]
        kinds.setdefault(re.sub(r"[0-9,]+ \w+", "", rests[0]) if rests else text, []).append(text)
    told = []
    for texts in kinds.values():
        told += texts if len(texts) < 4 else [texts[0], f"{texts[1]} Likewise in {len(texts) - 2} more files."]
    return told
