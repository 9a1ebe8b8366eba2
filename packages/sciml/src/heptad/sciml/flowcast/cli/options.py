"""Options and messages that several commands of `heptad flowcast` share."""

from collections.abc import Sequence

from heptad.shared import InputError
from heptad.shared.command import note

SHOWN = 12


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} must be numbers between commas, such as 0.5,2,10, not {text!r}") from None


def tell(notes: Sequence[str], skipped: Sequence[str] = ()) -> None:
    for lines in (notes, [f"Skipped {reason}" for reason in skipped]):
        for line in lines[:SHOWN]:
            note(line)
        if len(lines) > SHOWN:
            note(f"And {len(lines) - SHOWN:,} more; --json lists them all.")
