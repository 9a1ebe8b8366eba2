"""What a file of arrays states beside its signal: the rate, the unit, the scale and the labels' names."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError

from ..preparation import Reading, microvolts_in
from ..wording import as_text, listed
from .arrays import Variables
from .raws import check_rate


def stated_rate(variables: Variables, reading: Reading, row: int | None = None) -> float:
    """Return the rate in Hz, or that of one row where each signal has its own."""
    stated = variables.get("sfreq", "iuf")
    if stated is None and not reading.sfreq:
        raise InputError(f"{variables.file}: does not state its rate; pass --sfreq in Hz, or save it as sfreq")
    rates = np.array([reading.sfreq]) if stated is None else stated.astype(np.float64).ravel()
    if len(np.unique(rates)) > 1 and (row is None or row >= len(rates)):
        raise InputError(f"{variables.file}: {variables.name_of('sfreq')} holds several rates, and one is needed")
    check_rate(variables.file, rate := float(rates[min(row or 0, len(rates) - 1)]), reading)
    return rate


def stated_unit(variables: Variables, reading: Reading) -> str | None:
    """Return the unit, or None if it must be guessed."""
    stated = set(variables.texts("unit") or ())
    return reading.unit or next((unit for unit in stated if len(stated) == 1 and microvolts_in(unit)), None)


def stated_scale(variables: Variables, channels: int) -> NDArray[np.float64]:
    """Return the factor by which each channel's numbers are to be multiplied."""
    stated = variables.get("scale", "iuf")
    scale = np.ones(1) if stated is None else stated.astype(np.float64).ravel()
    if len(scale) not in (1, channels) or not np.isfinite(scale).all() or not scale.all():
        raise InputError(f"{variables.file}: scale must be one factor, or one for each of the {channels} channels")
    return np.broadcast_to(scale, channels)


def one_each(labels: NDArray[Any]) -> NDArray[Any]:
    """Return labels without axes of one, and with one-hot rows as the number of their class."""
    labels = np.atleast_1d(labels.squeeze())
    if labels.ndim == 2 and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all():
        for axis in (1, 0):
            if labels.shape[axis] < labels.shape[1 - axis] and (labels.sum(axis) == 1).all():
                return np.asarray(labels.argmax(axis))
    return labels


def named_labels(variables: Variables, codes: NDArray[Any]) -> NDArray[np.str_]:
    """Return labels as text. `classes` names codes that count from 0 or 1, with -1 for none, or all codes in order."""
    classes, texts = variables.texts("classes"), as_text(codes)
    distinct = set(texts.ravel().tolist()) - {""}
    if not classes or not all(re.fullmatch(r"-1|[0-9]{1,9}", text) for text in distinct) or distinct <= set(classes):
        return texts
    numbers = {int(text) for text in distinct}
    if len(numbers) == len(classes) and (numbers == {-1, 1} or max(numbers) > len(classes)):
        return _renamed(texts, dict(zip(map(str, sorted(numbers)), classes, strict=True)))
    numbers -= {-1}
    from_one = bool(numbers) and _counts_from_one(variables, numbers, tuple(classes))
    if max(numbers, default=0) - from_one >= len(classes):
        raise InputError(
            f"{variables.file}: the labels are {listed(sorted(numbers))}, "
            f"and {variables.name_of('classes')} names {len(classes)} classes, counted from 0 or 1"
        )
    return _renamed(texts, {str(number + from_one): name for number, name in enumerate(classes)})


def _counts_from_one(variables: Variables, numbers: set[int], classes: tuple[str, ...]) -> bool:
    """Labels without the first or the last class do not show how they count. They follow the files before them."""
    before, guessed = variables.counting.get(classes, (None, None))
    if 0 in numbers or max(numbers) >= len(classes):
        from_one = 0 not in numbers
        if guessed and from_one != before:
            raise InputError(
                f"{variables.file}: its labels count the classes from {from_one:d}, and those of {guessed} do not show "
                "whether they count from 0 or 1; save the labels as text"
            )
        variables.counting[classes] = from_one, None
        return from_one
    if before is None:
        variables.counting[classes] = (before := variables.matlab), variables.file
        variables.notes.append(
            f"{variables.file}: the labels were taken to count from {before:d}, so that {min(numbers)} is "
            f"{classes[min(numbers) - before]!r}. If that is wrong, save them as text."
        )
    return before


def _renamed(texts: NDArray[np.str_], names: dict[str, str]) -> NDArray[np.str_]:
    return np.array([names.get(text, "") for text in texts.ravel().tolist()], np.str_).reshape(texts.shape)
