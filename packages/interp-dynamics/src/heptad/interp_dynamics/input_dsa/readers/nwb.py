"""Binned spikes, and the series and events beside them, from a Neurodata Without Borders file."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pynwb import NWBHDF5IO, TimeSeries
from pynwb.epoch import TimeIntervals

from heptad.shared.errors import InputError

from ..maths import Array
from ..recording import Recording
from .binning import Bins
from .request import Request, listed

USUAL_BIN = 0.02
# Each source gives the channels (bins, k) of one thing in the file.
Sources = dict[str, Callable[[Bins], Array]]


def read_nwb(request: Request) -> Recording:
    request.refuse("NWB files", "axes")
    if not request.path.is_file():
        raise request.error("cannot be read: there is no such file")
    try:
        with warnings.catch_warnings():
            # About the versions of the schemas that the file carries.
            warnings.simplefilter("ignore")
            with NWBHDF5IO(str(request.path), "r") as stream:
                return _recording(request, stream.read())
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pynwb raises every kind of error on a damaged file.
        raise request.error(f"cannot be read as NWB ({type(error).__name__}: {str(error)[:200]})") from None


def _recording(request: Request, file: Any) -> Recording:
    units, others = _units(file), _others(request, file)
    if not units and not request.outputs:
        raise request.error(f"has no spike times; name other outputs with --outputs, among {listed(list(others))}")
    bins, sources = _bins(request, file), units | others
    chosen = [
        [list(among)[k] for k in request.match(patterns, list(among), what)]
        for patterns, among, what in ((request.outputs, sources, "unit or series"), (request.inputs, others, "input"))
    ]
    chosen[0] = chosen[0] or list(units)
    request.limit(len(bins.starts) * sum(map(len, chosen)))
    parts, names = [], []
    for keys in chosen:
        channels = {key: sources[key](bins) for key in keys}
        parts.append(np.hstack([np.empty((len(bins.starts), 0)), *channels.values()]))
        names.append(
            [key if c.shape[1] == 1 else f"{key} {k + 1}" for key, c in channels.items() for k in range(c.shape[1])]
        )
    if file.invalid_times is not None:
        parts[0][_share(file.invalid_times, bins)[:, 0] > 0] = np.nan
    y, u = map(bins.by_trial, parts)
    recording = Recording(y, u, name=request.name, output_names=names[0], input_names=names[1], interval=bins.width)
    recording._offered = f"This file offers {listed(list(others))}."
    return recording


def _bins(request: Request, file: Any) -> Bins:
    """Lay bins over the trials, or else over the epochs, or else from the first spike to the last."""
    table = next((table for table in (file.trials, file.epochs) if table is not None and len(table)), None)
    if table is not None:
        starts, stops = _column(table, "start_time"), _column(table, "stop_time")
    elif file.units is not None and "spike_times" in file.units.colnames:
        spans = [(times.min(), times.max()) for times in file.units["spike_times"][:] if len(times)]
        starts, stops = np.array([[np.min(spans)], [np.max(spans)]])
    else:
        series = [item for item in file.objects.values() if isinstance(item, TimeSeries) and len(item.data)]
        ends = [_stamps(item)[[0, -1]] for item in series]
        starts, stops = np.array([[np.min(ends)], [np.max(ends)]])
    if request.align is not None:
        if table is None:
            raise request.error("has no trials to align")
        columns = [name for name in table.colnames if _is_number(table, name) and not _is_ragged(table, name)]
        starts = _column(table, columns[request.match([request.align], columns, "column of times")[0]])
    if request.span is not None:
        starts, stops = starts + request.span[0], starts + request.span[1]
    width = request.bin or USUAL_BIN
    # A trial in which the event did not happen has NaN for its time, and gets no bins.
    counts = np.floor(np.nan_to_num((stops - starts) / width, nan=0).clip(0) + 1e-6)
    request.limit(counts.sum())
    if not counts.any():
        raise request.error(f"no trial holds a whole bin of {width} s; --bin and --span are in seconds")
    return Bins.over(starts, counts.astype(int), width)


def _units(file: Any) -> Sources:
    def counts(row: int, bins: Bins) -> Array:
        found = bins.count(np.asarray(file.units["spike_times"][row], float))
        if "obs_intervals" in file.units.colnames and len(
            seen := np.reshape(file.units["obs_intervals"][row], (-1, 2))
        ):
            found[bins.share(*seen.T) < 0.5] = np.nan
        return found[:, None]

    if file.units is None or "spike_times" not in file.units.colnames:
        return {}
    ids = [str(unit) for unit in file.units.id[:]]
    names = ids if len(set(ids)) == len(ids) else [f"{unit}.{row}" for row, unit in enumerate(ids)]
    return {name: partial(counts, row) for row, name in enumerate(names)}


def _others(request: Request, file: Any) -> Sources:
    """Return the columns of the trials, the series, and the tables of intervals."""
    sources: Sources = {}
    for name in () if file.trials is None else file.trials.colnames:
        if name not in ("start_time", "stop_time", "timeseries", "tags"):
            sources[name] = partial(_of_trials, request, file.trials, name)
    for item in file.objects.values():
        if isinstance(item, TimeSeries | TimeIntervals) and item not in (file.trials, file.epochs, file.invalid_times):
            name = f"{item.parent.name}/{item.name}" if item.name in sources else item.name
            sources[name] = partial(_series, request, item) if isinstance(item, TimeSeries) else partial(_share, item)
    return sources


def _of_trials(request: Request, trials: Any, name: str, bins: Bins) -> Array:
    """Lists of times, and columns named as times, are counted as events. Other values are held through their trial."""
    if _is_ragged(trials, name):
        if not _is_number(trials, name):
            raise request.error(f"the trials' column {name!r} holds lists of something other than times")
        events = np.asarray(trials[name].target.data[:], float)
        first, last = np.nanmin(_column(trials, "start_time")), np.nanmax(_column(trials, "stop_time"))
        owner = np.repeat(np.arange(len(trials)), np.diff(np.asarray(trials[name].data[:], int), prepend=0))
        if (
            len(trials) > 1
            and len(events)
            and (events < _column(trials, "start_time")[owner] - (last - first) / len(trials)).mean() > 0.5
        ):
            raise request.error(
                f"the times in {name!r} lie far before their trials; they must be the session's seconds"
            )
        return bins.count(events)[:, None]
    if not _is_number(trials, name):
        # The first kind is what the others are measured against.
        kinds, codes = np.unique(np.asarray(trials[name].data[:]).astype(str), return_inverse=True)
        return np.eye(len(kinds))[codes, len(kinds) > 1 :][bins.trial]
    if name.lower().endswith(("time", "times", "onset")):
        return bins.count(_column(trials, name).ravel())[:, None]
    return _column(trials, name).reshape(len(trials), -1)[bins.trial]


def _series(request: Request, series: Any, bins: Bins) -> Array:
    if len(series.data.shape) > 2 or series.data.dtype.kind not in "biuf":
        raise request.error(f"the series {series.name!r} is not numbers of time × channels")
    request.limit(max(series.data.size, len(bins.starts) * series.data.size / max(1, len(series.data))))
    values = np.asarray(series.get_data_in_units(), float).reshape(len(series.data), -1)
    times = _stamps(series)
    if series.neurodata_type == "IntervalSeries":
        return bins.share(times[values[:, 0] > 0][: (values < 0).sum()], times[values[:, 0] < 0])[:, None]
    if series.continuity == "instantaneous" or getattr(series.parent, "neurodata_type", "") == "BehavioralEvents":
        return bins.sums(times, values)
    return bins.level(times, values, hold=series.continuity == "step")


def _stamps(series: Any) -> Array:
    return np.asarray(series.get_timestamps()[:], float)


def _share(table: Any, bins: Bins) -> Array:
    return bins.share(_column(table, "start_time"), _column(table, "stop_time"))[:, None]


def _is_ragged(table: Any, name: str) -> bool:
    return hasattr(table[name], "target")


def _is_number(table: Any, name: str) -> bool:
    return getattr(getattr(table[name], "target", table[name]).data.dtype, "kind", "O") in "biuf"


def _column(table: Any, name: str) -> Array:
    return np.asarray(table[name].data[:], float)
