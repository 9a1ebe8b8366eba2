"""How recordings become trials."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What is done to a recording. A model stores it, and applies it again. None leaves a step out, or to the file.

    `events` names the events that start trials, each as "name" or "code=name". `window` is the start and the end of a
    trial in seconds from its event. `length` cuts trials, or a recording without events, into consecutive windows of
    that many seconds. `band` and `notch` are in Hz, and an edge of 0 is open. `reference` is "average" or channels.
    `reject` drops trials whose peak-to-peak range exceeds that many µV. `channels` keeps those alone.
    """

    events: tuple[str, ...] | None = None
    window: tuple[float, float] | None = None
    length: float | None = None
    band: tuple[float, float] | None = None
    notch: tuple[float, ...] | None = None
    reference: tuple[str, ...] | None = None
    reject: float | None = None
    channels: tuple[str, ...] | None = None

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

    `sfreq` is the rate in Hz, `unit` is V, mV or uV, `names` are the channels of an array, and `labels` is a table of
    `file`, `subject` and `label`.
    """

    sfreq: float | None = None
    unit: str | None = None
    names: tuple[str, ...] | None = None
    labels: str | None = None
