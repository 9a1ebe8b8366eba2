"""Reading an archive into series on one grid and interval, and holding some of it out."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.files import PathLike

from ..radar.arrays import as_rain
from ..radar.scans import read_series
from .archive import NO_DATA, Series, coded
from .design import Design
from .grids import Grid, place, seconds_of

Radar = PathLike | xr.DataArray | Iterable[PathLike] | Iterable[xr.DataArray]
Progress = Callable[[float, str], None]
MOST_BYTES = 16 << 30
STRIP = "a strip of the same scans, since no later ones with rain can be spared"
SHARE = 0.15  # of the frames, held out


def array_options(reading: dict[str, Any]) -> dict[str, Any]:
    """Return those reading options that an array takes."""
    return {name: value for name, value in reading.items() if name not in ("variable", "event")}


def each_series(
    source: Radar, reading: dict[str, Any], skipped: list[str], on_progress: Progress | None = None
) -> Iterator[xr.DataArray]:
    """Yield each series that has more than one scan, from arrays, or from files and folders."""
    items = [source] if isinstance(source, str | os.PathLike | xr.DataArray | xr.Dataset | np.ndarray) else list(source)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    arrays = (as_rain(item, **array_options(reading)) for item in items if not isinstance(item, str | os.PathLike))  # type: ignore[arg-type]
    for found in (arrays, read_series(paths, **reading, skipped=skipped, on_progress=on_progress) if paths else ()):
        for rain in found:
            if rain.attrs.get("scans", len(rain)) > 1 and "interval_s" in rain.attrs:
                yield rain
            else:
                skipped.append(f"{name_of(rain)}: no other scan is near it in time")


def name_of(rain: xr.DataArray) -> str:
    return str(rain.attrs.get("source", "the array"))


def gather(
    found: Iterable[xr.DataArray], grid: Grid, design: Design, notes: list[str], skipped: list[str]
) -> list[Series]:
    """Code each series on the model's grid. The pieces of a long one are joined again."""
    stretches, size = list[tuple[float, float, list[NDArray[np.uint8]]]](), 0
    for rain in found:
        try:
            placed = place(rain, grid)
        except InputError as error:
            raise InputError(f"{name_of(rain)}: {error}") from None
        notes += [note for note in (*placed.notes, *rain.attrs["notes"]) if note not in notes]
        joined, blank = bool(stretches and rain.attrs.get("piece")), np.full(placed.shape, NO_DATA, np.uint8)
        for slot, time in zip(placed.slots, seconds_of(rain)[placed.scans].tolist(), strict=True):
            latest, _, frames = stretches[-1] if joined else (-math.inf, 0, [])
            if (gap := min((time - latest) / placed.step_s, 1e9)) < 0.5:
                continue
            if gap > design.past + design.future:
                stretches.append((time, placed.step_s, frames := []))
                joined, gap = True, 1
            frames += [blank] * (round(gap) - 1) + [coded(placed.frames(rain, slot, 1)[0])]
            stretches[-1], size = (time, placed.step_s, frames), size + round(gap) * blank.size
            if size > MOST_BYTES:
                raise InputError(f"the scans hold over {MOST_BYTES:,} pixels; give fewer, or a coarser --grid-km")
    archive = []
    for latest, step_s, frames in stretches:
        series = Series(np.stack(frames), latest - (len(frames) - 1) * step_s, step_s)
        frames.clear()
        if series.ahead(design).any():
            archive.append(series)
        else:
            skipped.append(f"the scans up to {np.datetime64(int(latest), 's')}: no three with data are near in time")
    return archive


def with_grid(
    found: Iterator[xr.DataArray], step_s: float | None, pixel_km: float | None, design: Design, skipped: list[str]
) -> tuple[Iterable[xr.DataArray], Grid | None]:
    """Take what is not given of the model's grid from the first series that is long enough, and go on from that."""
    for rain in found:
        if (count := rain.attrs.get("scans", len(rain))) >= design.future + 2:
            grid = Grid(step_s or float(rain.attrs["interval_s"]), pixel_km or rain.attrs.get("pixel_km"))
            return chain([rain], found), grid
        skipped.append(f"{name_of(rain)}: has only {count} scans")
    return (), None


def teaches(archive: Sequence[Series], design: Design) -> bool:
    """Whether every lead time occurs."""
    for series in archive:
        starts = np.flatnonzero(series.ahead(design))
        present = np.r_[series.masses > 0, np.zeros(design.future, bool)]
        if present[starts[:, None] + np.arange(1, design.future + 1)].any(0).all():
            return True
    return False


def split(archive: list[Series], design: Design, seed: int) -> tuple[list[Series], list[Series], str]:
    """Hold out whole series, or else the end of the longest, or else a strip of it. Also say which it was.

    What is nearly dry would tell little, and is held out only as a last resort.
    """
    total, least = sum(len(series.codes) for series in archive), np.mean([series.wet for series in archive]) / 4
    whole = [series for series in archive if teaches([series], design)]
    held, count = set[Series](), 0
    for series in (whole[number] for number in np.random.default_rng(seed).permutation(len(whole))):
        wanted = count < SHARE * total * 2 / 3 and len(held) + 1 < len(whole)
        if wanted and series.wet >= least and count + len(series.codes) <= total / 2:
            held.add(series)
            count += len(series.codes)
    if held:
        fitted, unseen = ([series for series in archive if (series in held) == flag] for flag in (False, True))
        return fitted, unseen, f"{len(held)} of {len(archive)} series"
    longest = max(whole, key=lambda series: (series.wet >= least, len(series.codes)))
    others, codes = [series for series in archive if series is not longest], longest.codes
    edge = len(codes) - max(design.future + 2, round(SHARE * len(codes)))
    columns = (codes[:: -(-len(codes) // 8)] != NO_DATA).sum((0, 1)).cumsum()
    strip = int(np.searchsorted(columns, 0.75 * columns[-1]))
    for first, second, later, what in (
        (codes[: max(0, edge)], codes[max(0, edge) :], edge, "the last scans"),
        (codes[..., :strip], codes[..., strip:], 0, STRIP),
    ):
        parts = [
            replace(longest, codes=part, start=longest.start + k * longest.step_s, _motions={})
            for part, k in ((first, 0), (second, later))
        ]
        if first.size and all(teaches([part], design) for part in parts) and (what == STRIP or parts[1].wet >= least):
            return [*others, parts[0]], parts[1:], what
    raise InputError("the scans are too few or too small to hold any out; name some with --validation")


def spans(archive: Iterable[Series]) -> list[list[float]]:
    """Return each series' first and last second, rows and columns."""
    return [[one.start, one.start + (len(one.codes) - 1) * one.step_s, *one.codes.shape[1:]] for one in archive]


def overlaps(span: Sequence[float], seen: Iterable[Sequence[float]]) -> bool:
    """Whether a span shares a time with one of as many rows. Times that were counted from 1970 tell nothing."""
    return any(
        span[0] <= last and first <= span[1] and rows == span[2] and last > 86_400 * 365
        for first, last, rows, _ in seen
    )


def digest(archive: Iterable[Series]) -> str:
    """Return what tells these series from others, for a checkpoint."""
    return hashlib.sha256(
        b"".join(series.masses.astype(np.float32).round().tobytes() for series in archive)
    ).hexdigest()[:16]
