"""The rate and the gaps that a column of timestamps gives, through jitter, rounding and packets."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A recorder's clock and a computer's differ by a little, so a rate within 1% of one of these is taken to be it.
USUAL_RATES = (100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 600, 1000, 1024, 2000, 2048, 4000, 8000, 16000)
# A loss of fewer seconds than this is closed up, and drops no trial.
SHORTEST_GAP = 0.02
_UNITS = {r"(?<![a-z])(ms|msec|milli\w*)$": 1e-3, r"(?<![a-z])([uµμ]s|usec|micro\w*)$": 1e-6, r"(?<![a-z])ns$": 1e-9}


def read_clock(times: NDArray[np.float64]) -> tuple[float, NDArray[np.intp], NDArray[np.float64]]:
    """Return the step between samples, the samples before which the clock jumps, and the size of each jump."""
    count, steps = len(times), np.diff(times)
    lag = max(1, min(count // 8, 2048))
    rough = float(np.median(times[lag:] - times[:-lag])) / lag
    low, middle, high = np.quantile(steps, [0.1, 0.5, 0.9])
    if middle > 0 and high - low < 0.6 * middle:
        rough = float(steps[(steps >= low) & (steps <= high)].mean())
    if not rough > 0:
        rough = float(times[-1] - times[0]) / (count - 1)
    if not rough > 0:
        return 0.0, np.zeros(0, np.intp), np.zeros(0)
    # Packets and coarse clocks make large steps that come regularly. A jump is far larger than those.
    excess = steps - rough
    regular = float(np.quantile(np.abs(excess), 0.98, method="lower"))
    if 2 * np.count_nonzero(steps) < count:
        regular = max(regular, float(np.median(np.abs(steps[steps != 0]))) / 2)
    places = np.flatnonzero(np.abs(excess) > max(0.6 * rough, 2.2 * regular)) + 1
    # After a late packet the clock catches up, and after a loss it does not.
    width = int(np.clip(4 * regular / rough, 32, 4096))
    near = places[:, None] + np.arange(-width, width, max(1, width // 32))
    near = near.clip(0, count - 1)
    before, after = np.array_split(times[near] - rough * near, 2, axis=1)
    shifts = np.median(after, axis=1) - np.median(before, axis=1)
    lasting = shifts * np.sign(excess[places - 1]) > 0.5 * np.abs(excess[places - 1])
    places = places[lasting]
    return _slope(times, places) or rough, places, excess[places - 1]


def follow_clock(blocks: Iterable[NDArray[np.float64]]) -> tuple[float, NDArray[np.intp], NDArray[np.float64]]:
    """Do as `read_clock` for times that come in blocks, of which each repeats the last time of the one before."""
    steps, jumps, sizes, offset = [], [np.zeros(0, np.intp)], [np.zeros(0)], 0
    for times in blocks:
        if (known := np.flatnonzero(np.isfinite(times))).size > 1:
            step, places, excess = read_clock(np.interp(np.arange(len(times)), known, times[known]))
            steps += [step] * (step > 0)
            jumps.append(places + offset)
            sizes.append(excess)
        offset += len(times) - 1
    return float(np.median(steps or [0])), np.concatenate(jumps), np.concatenate(sizes)


def _slope(times: NDArray[np.float64], jumps: NDArray[np.intp]) -> float:
    """Return the least-squares step that the stretches between the jumps share."""
    covariance = variance = 0.0
    for stretch in np.split(times, jumps):
        centred = np.arange(len(stretch)) - (len(stretch) - 1) / 2
        covariance += float(centred @ (stretch - stretch[0]))
        variance += float(centred @ centred)
    return max(0.0, covariance / variance) if variance else 0.0


def seconds_per_tick(heading: str, first: Any, step: float) -> float | None:
    """Return the unit of a clock: from its heading, from its count since 1970, or as that which gives EEG's rates."""
    for form, unit in _UNITS.items():
        if re.search(form, heading.lower().strip(" )]")):
            return unit
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if 6e8 < first * unit < 4e9 and 1e-5 < step * unit < 10:
            return unit
    if abs(step - 1) < 1e-9:
        return None  # These are the samples' numbers, or milliseconds at 1,000 Hz.
    if re.search(r"(?<![a-z])(s|sec|seconds)$", heading.lower().strip(" )]")):
        return 1.0
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if step * unit < 0.1), None)


def nominal_rate(measured: float) -> float:
    """Return the rate that a recorder was set to."""
    if abs(round(measured) / measured - 1) < 2e-5:
        return float(round(measured))
    usual = min(USUAL_RATES, key=lambda rate: abs(rate / measured - 1))
    return float(usual) if abs(usual / measured - 1) < 0.01 else float(f"{measured:.5g}")
