"""How one solve can fail. The search then tries other settings."""


class Diverged(Exception):
    """The coefficients left all bounds at `time`. It is NaN where a steady problem's iteration did not settle."""

    def __init__(self, time: float) -> None:
        self.time = time


class Unresolved(Diverged):
    """The solution or the data are too fine for this many neurons and points."""
