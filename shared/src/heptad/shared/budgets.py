"""When a training run validates, and when it stops."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from heptad.shared.errors import InputError

# With fixed work, a longer epoch is validated in equal parts of at most this many updates.
LONGEST_STRETCH = 1000


@dataclass(frozen=True)
class Budget:
    """`updates` and `epochs` count from the start of the run, and `minutes` from the seconds already `spent`."""

    minutes: float | None
    updates: int | None
    epochs: int | None
    per_epoch: int
    spent: float = 0.0

    def __post_init__(self) -> None:
        if self.minutes is None and self.updates is None and self.epochs is None:
            raise InputError("training needs a budget: give minutes, updates or epochs")
        for name, value in (("minutes", self.minutes), ("updates", self.updates), ("epochs", self.epochs)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}")

    def used(self, update: int, seconds: float) -> tuple[float, str]:
        """Return the share used of the limit that is furthest along, and that limit's name."""
        share, name = -1.0, ""
        if self.updates is not None:
            share, name = update / self.updates, "updates"
        if self.epochs is not None and (part := update / (self.epochs * self.per_epoch)) > share:
            share, name = part, "epochs"
        if self.minutes is not None and share < 1 and (part := seconds / (self.spent + 60 * self.minutes)) > share:
            share, name = part, "minutes"
        return min(share, 1.0), name

    def validation_due(self, update: int, since: float, cost: float) -> bool:
        """Whether to validate after `update` updates, `since` seconds after a validation that took `cost` seconds."""
        position = update % self.per_epoch
        if self.minutes is None:
            parts = -(-self.per_epoch // LONGEST_STRETCH)
            return position * parts % self.per_epoch < parts
        return since >= 4 * cost and (position == 0 or since >= min(60 * self.minutes / 5, 600))


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event. Ctrl-C raises KeyboardInterrupt once that is set."""
    asked = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if asked.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        asked.set()

    previous = {}
    # Python delivers signals to the main thread alone. A signal that the parent process chose to ignore stays ignored.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, handle)
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
