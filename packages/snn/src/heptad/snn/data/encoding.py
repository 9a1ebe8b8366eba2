"""How recordings become frames. A model keeps this, so that new files are treated like its training data."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from heptad.shared.errors import InputError

Kind = Literal["events", "audio", "images", "frames"]
KINDS: dict[Kind, str] = {"events": "events", "audio": "audio", "images": "still images", "frames": "frames"}
DEFAULT_DT = 0.01
MOST_STEPS = 1_000_000
MOST_CELLS = 1 << 26


@dataclass(frozen=True)
class Encoding:
    """The shape and time step of frames, and whatever else decides their values."""

    kind: Kind
    shape: tuple[int, ...]  # one frame: (polarities, H, W), (channels,), (bands,) or (C, H, W)
    dt: float | None = None  # seconds per step
    steps: int | None = None  # if given, every recording is cut or padded to this many
    sensor: tuple[int, ...] | None = None  # a frame's shape before downsampling
    time_unit: float | None = None  # seconds per tick, for files that do not state it
    rate: int = 8000  # audio is resampled to this, in Hz, and the bands reach half of it
    window: float = 0.032  # seconds of audio in one spectrum
    range_db: float = 60.0  # how far below a recording's peak a band falls silent
    trim: bool = False  # whether a sound loses its offset, and the background around it
    white: float | None = None  # the value of white in training images that were arrays of other than 8 bits
    mean: tuple[float, ...] = ()  # of the training images, per channel, where white is 1
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"the kind of data must be one of {', '.join(KINDS)}, not {self.kind!r}")
        for shape in (self.shape, self.sensor or self.shape):
            if not shape or min(shape) < 1 or math.prod(shape) > MOST_CELLS or len(shape) != len(self.shape):
                raise InputError(f"a frame must have 1 to {MOST_CELLS:,} values, but its shape is {shape}")
        for name in ("dt", "time_unit", "rate", "window", "range_db", "white"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}")
        if self.dt is None and self.kind in ("events", "audio"):
            raise InputError(f"{self.kind} cannot be framed without a time step")
        if self.steps is not None and not 1 <= self.steps <= MOST_STEPS:
            raise InputError(f"steps must be from 1 to {MOST_STEPS:,}, not {self.steps}")
        if not (len(self.mean) == len(self.std) in (0, self.shape[0])):
            raise InputError("mean and std need one value per channel")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std, default=1) <= 0:
            raise InputError("mean must be finite, and std positive")

    @property
    def still(self) -> bool:
        """Whether a sample is one image, which a network is shown at each of its steps."""
        return self.kind == "images"

    def to_json(self) -> dict[str, Any]:
        """Return plain values for a model's config.json."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Encoding":
        """Undo `to_json`."""
        try:
            fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
            encoding = cls(**fields)
        except (TypeError, AttributeError, InputError) as error:
            raise InputError(f"the saved encoding is damaged: {error}") from None
        if not all(isinstance(n, int) for n in (*encoding.shape, *(encoding.sensor or ()), encoding.steps or 0)):
            raise InputError("the saved encoding is damaged: its shapes and steps must be whole numbers")
        return encoding
