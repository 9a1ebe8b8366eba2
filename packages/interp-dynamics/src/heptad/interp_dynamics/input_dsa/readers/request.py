"""What to take from a file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from heptad.shared.errors import InputError

MOST_BYTES = 1 << 32
# 4 GB of float64.
MOST_VALUES = 1 << 29


@dataclass(frozen=True)
class Request:
    path: Path
    name: str
    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()
    axes: str | None = None
    bin: float | None = None
    align: str | None = None
    span: tuple[float, float] | None = None
    # A file that is only predicted from may lack outputs.
    needs_outputs: bool = True

    def __post_init__(self) -> None:
        if self.bin is not None and not 0 < self.bin < math.inf:
            raise InputError(f"--bin must be a positive number of seconds, not {self.bin}")
        if self.span is not None and not -math.inf < self.span[0] < self.span[1] < math.inf:
            raise InputError(f"--span must be a start and a later stop, in seconds, not {self.span}")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def refuse(self, kind: str, *options: str) -> None:
        """Refuse the options that mean nothing for this kind of file."""
        for option in options:
            if getattr(self, option) is not None:
                raise self.error(f"--{option} does not apply to {kind}")

    def limit(self, values: float) -> None:
        if values > MOST_VALUES:
            raise self.error(f"would give {values:,.0f} values, above the limit of {MOST_VALUES:,}")

    def match(self, patterns: Sequence[str], names: Sequence[str], what: str) -> list[int]:
        """Return the places of the names that the patterns give, in the patterns' order.

        A pattern is a name, or a list with commas. Letter case matters only where it must, and `*` stands for anything.
        """
        places: dict[int, None] = {}
        parts = (
            part.strip() for pattern in patterns for part in ([pattern] if pattern in names else pattern.split(","))
        )
        for part in filter(None, parts):
            loose = part.casefold().replace("[", "[[]")
            found = [k for k, name in enumerate(names) if name == part] or [
                k for k, name in enumerate(names) if any(fnmatchcase(form, loose) for form in _forms(name))
            ]
            if not found:
                raise self.error(f"has no {what} {part!r}; it has {listed(names)}")
            places |= dict.fromkeys(found)
        return list(places)


def _forms(name: str) -> tuple[str, str]:
    """A name in lower case, with and without a unit in brackets."""
    return name.casefold(), name.casefold().partition("(")[0].partition("[")[0].strip()


def listed(names: Sequence[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - 20} more" if len(unique) > 20 else ""
    return ", ".join(repr(name[:40]) for name in unique[:20]) + more if unique else "none"
