"""A classical decoder's options, checked, and completed from the labels and the rate."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import natural

from ..wording import as_text, listed

_IN_HERTZ = re.compile(r"(\d+(?:[.,]\d+)?)[\s_-]*hz(?![a-z])", re.IGNORECASE)
_BARE = re.compile(r"\d+(?:\.\d+)?")
# Smaller numbers than this are far more often the codes of classes than flickers.
_LEAST_BARE = 5


def checked_bands(bands: Any, sfreq: float) -> list[tuple[float, float]]:
    """Return pairs of edges in Hz, from one pair or several. An edge of 0 is open."""
    try:
        edges = np.atleast_2d(np.asarray(bands, np.float64))
    except (TypeError, ValueError):
        edges = np.empty((0, 0))
    if edges.shape[1:] != (2,) or not np.isfinite(edges).all() or (edges < 0).any():
        raise InputError(f"bands takes pairs of edges in Hz, as in [(8, 13), (13, 30)] or 8-13+13-30, not {bands!r}")
    for low, high in edges:
        if 0 < high <= low:
            raise InputError(f"the band from {low:g} to {high:g} Hz is empty; give its lower edge first")
        if low >= sfreq / 2:
            raise InputError(f"a band from {low:g} Hz is above the {sfreq / 2:g} Hz that the trials' rate can hold")
    return [(low, high) for low, high in edges.tolist()]


def flickers(given: Any, classes: Sequence[str], sfreq: float, *, bare: bool) -> list[float]:
    """Return frequencies in Hz, with 0 for rest: those `given`, or else those in labels such as "13Hz".

    A mapping and the labels give one for each class, and so does a list that follows the labels `in_order`. With
    `bare`, labels such as "13" count too.
    """
    ordered = given is not None and not isinstance(given, Mapping)
    if given is None:
        given = [float(found[1].replace(",", ".")) if (found := _IN_HERTZ.search(name)) else 0 for name in classes]
        numbers = [float(name) if _BARE.fullmatch(name) else 0 for name in classes]
        if bare and not any(given) and all(_LEAST_BARE <= number < sfreq / 2 for number in numbers if number):
            given = numbers
    elif isinstance(given, Mapping):
        named = dict(zip(as_text(np.array(list(given), object)).tolist(), given.values(), strict=True))
        if classes and not set(named) & set(classes):
            raise InputError(f"frequencies names {listed(named)}, and the labels are {listed(classes)}")
        given = [named.get(name) or 0 for name in classes]
    try:
        values = np.asarray(given, np.float64).reshape(-1)
    except (TypeError, ValueError):
        raise InputError(f"frequencies takes numbers in Hz, or a number for each label, not {given!r}") from None
    if not (usable := (values >= 0) & (values < sfreq / 2)).all():
        raise InputError(f"a flicker of {values[~usable][0]:g} Hz is outside the 0 to {sfreq / 2:g} Hz of the trials")
    if ordered and len(values) == len(classes):
        values = values[[in_order(classes).index(name) for name in classes]]
    return list(values.tolist())


def in_order(labels: Sequence[str]) -> list[str]:
    """Sort labels as a person does, with 2 before 10, whether they came as numbers or as text."""
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels, key=natural)


def whole(name: str, value: Any, default: int) -> int:
    """Return a count of 1 to 1000."""
    if value is not None and (
        isinstance(value, bool) or not (isinstance(value, int | np.integer) and 0 < value <= 1000)
    ):
        raise InputError(f"{name} must be a whole number from 1 to 1000, not {value!r}")
    return default if value is None else int(value)
