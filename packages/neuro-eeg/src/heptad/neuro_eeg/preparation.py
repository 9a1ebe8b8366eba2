"""How recordings become trials."""

import math
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Self

from heptad.shared import InputError

MICROVOLTS = {"v": 1e6, "mv": 1e3, "uv": 1.0, "nv": 1e-3, "volt": 1e6, "millivolt": 1e3, "microvolt": 1.0}


def microvolts_in(unit: str) -> float | None:
    """Return how many µV a unit holds, or None if it is no unit of voltage."""
    return MICROVOLTS.get(unit.strip().lower().replace("µ", "u").replace("μ", "u").removesuffix("s"))


def _names(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        return tuple(f"{code}={label}" for code, label in value.items())
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    try:
        return tuple(map(str, value))
    except TypeError:
        raise InputError(f"--{name} takes names, not {value!r}") from None


def _numbers(name: str, value: Any, count: int | None) -> tuple[float, ...]:
    try:
        values = (float(value),) if isinstance(value, Real) else tuple(float(each or 0) for each in value)
    except (TypeError, ValueError):
        values = ()
    if isinstance(value, str) or not values or not all(map(math.isfinite, values)) or count not in (None, len(values)):
        wanted = {None: "numbers", 1: "a number", 2: "two numbers"}[count]
        raise InputError(f"--{name} takes {wanted}, not {value!r}")
    if count != 2 and min(values) <= 0:
        raise InputError(f"--{name} must be above 0, not {min(values):g}")
    return values


def _settle(options: Any, *, names: tuple[str, ...], counts: dict[str, int | None]) -> None:
    """Check the fields of frozen options, and give each one form, so that a list serves for a tuple."""
    for name in (*names, *counts):
        if (value := getattr(options, name)) is not None:
            value = _names(name, value) if name in names else _numbers(name, value, counts[name])
            object.__setattr__(options, name, value[0] if counts.get(name) == 1 else value)


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What is done to a recording. A model stores it, and applies it again. None leaves a step out, or to the file.

    `events` names the events that start trials, each as "name" or "code=name". `window` is the start and the end of a
    trial in seconds from its event. `length` cuts trials, or a recording without events, into consecutive windows of
    that many seconds. `band` and `notch` are in Hz, and an edge of 0 is open. `reference` is "average" or channels.
    `reject` drops trials whose peak-to-peak range exceeds that many µV. `channels` keeps those alone.
    `resample` is the trials' rate in Hz. With `events=()`, a whole recording is one event.
    """

    events: tuple[str, ...] | None = None
    window: tuple[float, float] | None = None
    length: float | None = None
    band: tuple[float, float] | None = None
    notch: tuple[float, ...] | None = None
    reference: tuple[str, ...] | None = None
    reject: float | None = None
    channels: tuple[str, ...] | None = None
    resample: float | None = None

    def __post_init__(self) -> None:
        counts = {"window": 2, "band": 2, "notch": None, "length": 1, "reject": 1, "resample": 1}
        _settle(self, names=("events", "reference", "channels"), counts=counts)
        if self.window and self.window[0] >= self.window[1]:
            raise InputError(f"--window {self.window[0]:g},{self.window[1]:g} must end after it starts")
        if self.band and (min(self.band) < 0 or 0 < self.band[1] <= self.band[0]):
            raise InputError(f"--band {self.band[0]:g},{self.band[1]:g} must be a low and then a high edge, in Hz")

    def updated(self, changes: "Preparation") -> Self:
        """Return a copy with all that `changes` states."""
        return replace(self, **{name: value for name, value in asdict(changes).items() if value is not None})

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Read what `dataclasses.asdict` gave, after its trip through JSON."""
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        return cls(**fields)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a file does not say of itself. It belongs to the files, so no model stores it.

    `sfreq` is the rate in Hz, `unit` is V, mV, uV or nV, `names` are the channels of an array, and `labels` is a table
    of `file`, `subject` and `label`. `axes` is the order of an array's `trials`, `channels` and `time`. `participants`
    is the column of a BIDS participants.tsv that labels each subject's files.
    """

    sfreq: float | None = None
    unit: str | None = None
    names: tuple[str, ...] | None = None
    labels: str | None = None
    axes: tuple[str, ...] | None = None
    participants: str | None = None

    def __post_init__(self) -> None:
        _settle(self, names=("names", "axes"), counts={"sfreq": 1})
        if self.unit is not None and microvolts_in(self.unit) is None:
            raise InputError(f"--unit is V, mV, uV or nV, not {self.unit!r}")
