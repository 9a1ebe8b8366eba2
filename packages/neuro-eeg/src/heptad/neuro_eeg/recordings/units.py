"""Which unit a signal is in, and whether its size can be that of EEG."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..preparation import microvolts_in
from ..trials import VOLTS_BELOW

# In µV. The upper end leaves room for intracranial signals, and for the drift of amplifiers without a high-pass filter.
PLAUSIBLE = (0.1, 50_000.0)


def typical_deviation(signals: NDArray[Any]) -> float:
    """Return the median standard deviation along the last axis, over the rows that are finite and not flat."""
    with np.errstate(all="ignore"):
        deviations = np.std(signals, axis=-1, dtype=np.float64)[np.ptp(signals.astype(np.float64), axis=-1) > 0]
    deviations = deviations[np.isfinite(deviations)]
    return float(np.median(deviations)) if deviations.size else 0.0


def guess_gain(deviation: float, unit: str | None) -> tuple[float, tuple[str, ...]]:
    """Return the µV in one unit of numbers that have this deviation, and a note if they are taken for volts."""
    if unit and (gain := microvolts_in(unit)):
        return gain, ()
    if 0 < deviation < VOLTS_BELOW:
        return 1e6, ("The data state no unit and are small, so they were taken for volts; --unit overrides that.",)
    return 1.0, ()


def size_notes(deviation: float) -> tuple[str, ...]:
    """Return a warning if a deviation in µV is not that of EEG."""
    if not deviation or PLAUSIBLE[0] <= deviation <= PLAUSIBLE[1]:
        return ()
    size = f"below {PLAUSIBLE[0]:g}" if deviation < PLAUSIBLE[0] else f"above {PLAUSIBLE[1]:,.0f}"
    return (f"The signal's deviation is {size} µV, which is implausible for EEG. If the unit is wrong, pass --unit.",)
