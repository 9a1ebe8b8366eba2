"""Events, intervals and series on the bins of trials. A bin holds its start and not its end."""

from dataclasses import dataclass

import numpy as np

from ..maths import Array, Index


@dataclass(frozen=True)
class Bins:
    starts: Array
    stops: Array
    trial: Index
    width: float

    @classmethod
    def over(cls, beginnings: Array, counts: Index, width: float) -> "Bins":
        trial = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(trial)) - (counts.cumsum() - counts)[trial]
        # Times often lie on the edges, where rounding would send them to either side.
        starts, stops = (beginnings[trial] + (places + k - 1e-7) * width for k in (0, 1))
        return cls(starts, stops, trial, width)

    def by_trial(self, values: Array) -> list[Array]:
        return np.split(values, np.flatnonzero(np.diff(self.trial)) + 1)

    def count(self, times: Array) -> Array:
        times = np.sort(times)
        return 1.0 * (times.searchsorted(self.stops) - times.searchsorted(self.starts))

    def sums(self, times: Array, values: Array) -> Array:
        """Sum the values (events, k) in each bin. NaN counts for nothing."""
        order = times.argsort()
        running = np.nancumsum(np.vstack([np.zeros(values.shape[1]), values[order]]), 0)
        found: Array = running[times[order].searchsorted(self.stops)] - running[times[order].searchsorted(self.starts)]
        return found

    def share(self, starts: Array, stops: Array) -> Array:
        """Return the part of each bin that the intervals cover, counting each of them."""
        known = np.isfinite(starts) & np.isfinite(stops)

        def covered(edges: Array, times: Array) -> Array:
            edges = np.sort(edges[known])
            passed = edges.searchsorted(times)
            return np.asarray(passed * times - np.concatenate([[0], edges.cumsum()])[passed])

        until = [covered(starts, times) - covered(stops, times) for times in (self.starts, self.stops)]
        return np.round((until[1] - until[0]) / self.width, 4) + 0.0

    def level(self, times: Array, values: Array, hold: bool) -> Array:
        """Return the mean of the samples in each bin.

        A bin without one takes the sample before it, unless that is over two sampling steps old and not to `hold`.
        """
        order = times.argsort()
        times, values = times[order], values[order]
        samples, latest = self.sums(times, 1.0 * np.isfinite(values)), times.searchsorted(self.stops) - 1
        reach = np.inf if hold or len(times) < 2 else 2 * np.median(np.diff(times))
        known = (latest >= 0) & (self.starts - times[latest] <= reach)
        held = np.where(known[:, None], values[latest], np.nan)
        return np.where(samples > 0, self.sums(times, values) / np.maximum(samples, 1), held)
