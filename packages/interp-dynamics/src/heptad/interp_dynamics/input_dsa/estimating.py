"""The three methods, and how much data each needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from heptad.shared.errors import InputError

from .maths import Array
from .maths.identify import States, delay_states, subspace_states
from .preparing import Prepared, prepare
from .recording import Recording

METHODS = ("subspace", "dmdc", "dmd")
# The side of the largest Gram matrix, which then takes 0.8 GB.
MOST_STACKED = 10_000


@dataclass(frozen=True)
class Settings:
    method: str = "subspace"
    window: int | None = None
    rank: int | None = None
    components: int = 20
    centre: bool = True
    scale: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method {self.method!r} is not known; choose {', '.join(METHODS)}")
        for name, least in (("window", 1), ("rank", 1), ("components", 0)):
            value = getattr(self, name)
            if (value is not None or not least) and not (isinstance(value, Integral) and int(value) >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")

    def prepare(self, recording: Recording) -> Prepared:
        if not isinstance(recording, Recording):
            raise InputError(f"expected a Recording, not {type(recording).__name__}; write Recording(outputs, inputs)")
        return prepare(
            recording, use_inputs=self.method != "dmd", components=self.components, centre=self.centre, scale=self.scale
        )

    def states(self, pieces: Sequence[Array], m: int, window: int, rank: int) -> States:
        return (subspace_states if self.method == "subspace" else delay_states)(pieces, m, window, rank, self.centre)

    def lost(self, window: int) -> int:
        """Return how many steps of each trial give no transition."""
        return 2 * window + 1 if self.method == "subspace" else window

    def obstacle(self, pieces: Sequence[Array], m: int, window: int, margin: float = 1) -> str | None:
        """Say why this window cannot be fitted, if so. There must be `margin` times as many windows as unknowns."""
        d, subspace = pieces[0].shape[1], self.method == "subspace"
        lost, longest = self.lost(window), max(map(len, pieces))
        if longest <= lost:
            return f"a window of {window} needs trials of at least {lost + 1} steps, and the longest has {longest}"
        if (lost + 1) * d > MOST_STACKED:
            return f"a window of {window} on {d} channels passes the limit of {MOST_STACKED:,} stacked values"
        count = sum(max(0, len(piece) - lost) for piece in pieces)
        unknowns = 1 + (window * (d + m) if subspace else window * (d - m) + m)
        if count <= margin * unknowns:
            return f"a window of {window} on {d} channels has {unknowns} unknowns, and there are only {count} windows"
        return None
