"""Pairs of functions to learn from: their checks, their split, and the pairs (u, u_t) of trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from heptad.shared import InputError

from .grid import COORDINATES, Array, Axis, Grid, even_axis, read_ends
from .layer import Batch

Coordinates = ArrayLike | Sequence[ArrayLike]
CHUNK = 1 << 14
STENCIL = 9


@dataclass(frozen=True, eq=False)
class Pairs:
    """Inputs and outputs, (samples, *grid.shape). `weights` makes each sample's misfit a relative one.

    With `blur`, a wavenumber for each axis, misfits are smoothed before they are judged: the weak form.
    """

    grid: Grid
    inputs: Array
    outputs: Array
    weights: Array
    blur: tuple[float, ...] = ()

    @classmethod
    def weighted(cls, grid: Grid, inputs: Array, outputs: Array) -> "Pairs":
        return cls(grid, inputs, outputs, (1 / sizes(outputs)).reshape(-1, *[1] * len(grid.axes)))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | Array) -> "Pairs":
        return replace(self, inputs=self.inputs[rows], outputs=self.outputs[rows], weights=self.weights[rows])

    @cached_property
    def batch(self) -> Batch:
        return Batch(self.grid, self.inputs)

    @property
    def scales(self) -> tuple[float, float]:
        """The largest input, and the mean size of an output."""
        return float(np.abs(self.inputs).max()), float(norms(self.outputs).mean())

    def chunks(self) -> Iterator["Pairs"]:
        """Consecutive pieces, small enough for a Jacobian."""
        count = max(CHUNK // self.inputs[0].size, 1)
        if count >= len(self):
            yield self
        else:
            yield from (self[start : start + count] for start in range(0, len(self), count))

    def thinned(self, values: int, fewest: int = 16) -> "Pairs":
        """Evenly spread samples that hold about `values` values."""
        count = max(values // self.inputs[0].size, fewest)
        return self if count >= len(self) else self[np.linspace(0, len(self) - 1, count).astype(int)]

    def scaled(self, inputs: float, outputs: float) -> "Pairs":
        return replace(
            self, inputs=self.inputs / inputs, outputs=self.outputs / outputs, weights=self.weights * outputs
        )

    def weak(self, blur: tuple[float, ...]) -> "Pairs":
        """The weak form. A sample's size is that of its smoothed output."""
        smooth = replace(self, weights=np.ones_like(self.weights), blur=blur).observe(self.outputs)
        return replace(self, weights=Pairs.weighted(self.grid, self.inputs, smooth).weights, blur=blur)

    def noise_floor(self, predictions: Array) -> float:
        """The likeliest φ if a sample's residual is proportional to √(size² + φ²). It is 0 for relative noise."""
        size = 1 / self.weights.ravel()
        residual = norms(self.observe(predictions - self.outputs)) * size / np.median(size)
        size, floors = size / np.median(size), np.append(0, np.geomspace(0.03, 30, 13))
        spreads = size**2 + floors[:, None] ** 2
        cost = np.log(np.mean(residual**2 / spreads, axis=1) + 1e-300) + np.log(spreads).mean(axis=1)
        return float(floors[np.argmin(cost + 0.05 * (floors > 0))] * np.median(1 / self.weights))

    def floored(self, floor: float) -> "Pairs":
        """Weighted for that noise, with outputs that still have a mean square of 1."""
        shrink = 1 / np.hypot(1, floor * self.weights)
        return replace(self, weights=self.weights * shrink / np.sqrt(np.mean(shrink**2)))

    def observe(self, values: Array) -> Array:
        """Functions (…, samples, *grid.shape) as the misfit sees them."""
        values = values * self.weights
        for width, axis, dim in zip(self.blur, self.grid.axes, self.grid.dims, strict=False):
            values = np.moveaxis(values, dim, -1)
            if axis.joint:
                values = values * np.sin(np.linspace(0, np.pi, axis.size)) ** 4
            count = axis.size - axis.repeated
            gain = np.exp(-((2 * np.pi * fft.fftfreq(count, axis.step) / width) ** 4))
            smooth = fft.ifft(fft.fft(values, count) * gain).take(np.arange(axis.size), -1, mode="wrap")
            values = np.moveaxis(smooth.real if self.grid.real else smooth, -1, dim)
        return values

    @cached_property
    def main_wavenumbers(self) -> tuple[float, ...]:
        """Along each axis, the wavenumber below which the inputs' fluctuations have 95% of their energy."""
        found = []
        f = self.thinned(16 * CHUNK).inputs / (np.abs(self.inputs).max() or 1.0)
        for axis, dim in zip(self.grid.axes, self.grid.dims, strict=True):
            k = np.abs(2 * np.pi * fft.fftfreq(axis.size, axis.step))
            rows = np.moveaxis(f, dim, -1).reshape(-1, axis.size)
            energy = (np.abs(fft.fft(rows * (np.hanning(axis.size) if axis.joint else 1))) ** 2).sum(axis=0)
            order = np.argsort(k)[1:]
            total = np.cumsum(energy[order])
            found.append(max(float(k[order][np.searchsorted(total, 0.95 * total[-1])]), 3 * float(k[1])))
        return tuple(found)

    def error(self, predictions: Array) -> float:
        """The mean over samples of ‖prediction − output‖ / ‖output‖."""
        return float(np.mean(norms(self.observe(predictions - self.outputs))))


def norms(functions: Array) -> Array:
    """The root mean square of each sample."""
    flat = np.abs(functions).reshape(len(functions), -1)
    peak = flat.max() or 1.0
    return np.asarray(peak * np.sqrt(np.mean((flat / peak) ** 2, axis=1)))


def sizes(outputs: Array) -> Array:
    """What errors are relative to: each output's norm, with a floor, since one near zero would outweigh all others."""
    own = norms(outputs)
    return np.asarray(np.maximum(own, 0.05 * np.median(own[own > 0]) if own.any() else 1.0))


def numbers(values: ArrayLike, name: str) -> Array:
    """`values` in double precision, if they are all finite numbers."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if array.dtype.kind not in "biufc" or array.size == 0:
        raise InputError(f"{name} must hold numbers, but is {array.dtype} {array.shape}")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        array = np.where(np.ma.getmaskarray(values), np.nan, array)
    if not (finite := np.isfinite(array)).all():
        place = np.unravel_index(finite.argmin(), array.shape)
        cause = "NaN" if np.isnan(array[place]) else "infinite"
        raise InputError(f"{name}[{', '.join(map(str, place))}] is {cause} ({(~finite).sum():,} values are not finite)")
    array = np.asarray(array, complex if array.dtype.kind == "c" else float, order="C")
    if (peak := np.abs(array).max()) and not 1e-30 <= peak <= 1e30:
        raise InputError(f"the largest value of {name} is {peak:.3g}; rescale it to lie between 1e-30 and 1e30")
    return array


def precision(*arrays: ArrayLike) -> float:
    """The share of the output below which a term may be an effect of rounding."""
    kinds = [np.asarray(array).dtype for array in arrays]
    return max([1e-9, *(8 * float(np.finfo(kind).eps) for kind in kinds if kind.kind in "fc")])


def axes_of(x: Coordinates) -> tuple[Axis, ...]:
    """The axes of one vector of points, or of a pair of them."""
    if isinstance(x, tuple | list) and len(x) and np.ndim(x[0]) and len(x) <= 3:
        if len(x) == 3:
            raise InputError("KANO works in one or two dimensions, but three coordinates were given")
        return tuple(even_axis(points, name) for points, name in zip(x, COORDINATES, strict=False))
    return (even_axis(np.asarray(x), "x"),)


def unevenness(x: Coordinates) -> float:
    """The share of the output below which a term may be an effect of rounded coordinates."""
    axes = axes_of(x)
    given = np.reshape(x, (1, -1)) if len(axes) == 1 else x  # type: ignore[arg-type]
    pairs = zip(axes, given, strict=True)  # type: ignore[arg-type]
    return max(10 * float(np.abs(np.ravel(points) - a.points).max()) / abs(a.step * a.size) for a, points in pairs)


def check_shape(array: Array, name: str, axes: Sequence[Axis], leading: Sequence[str]) -> None:
    shape = tuple(axis.size for axis in axes)
    if array.shape[len(leading) :] != shape:
        wanted = ", ".join([*leading, *map(str, shape)])
        raise InputError(f"{name} has shape {array.shape}, but the grid asks for shape ({wanted})")


def grids_for(axes: Sequence[Axis], f: Array, periodic: bool | None) -> list[Grid]:
    """The ways to read the ends of `f`: as periodic, and as open too if it does not join up smoothly."""
    readings = [read_ends(axis, f, a - len(axes)) for a, axis in enumerate(axes)]
    real = not np.iscomplexobj(f)
    closed = Grid(tuple(reading[0] for reading in readings), real)
    if periodic is not None:
        return [closed if periodic else Grid(tuple(reading[1] for reading in readings), real)]
    mixed = Grid(tuple(loop if smooth else line for loop, line, smooth in readings), real)
    return [closed] if mixed == closed else [closed, mixed]


def held_out(count: int, share: float, what: str) -> int:
    """How many of `count` things are kept for validation."""
    if not 0 < share < 1:
        raise InputError(f"the validation share is {share}; give a number between 0 and 1")
    if count < 2:
        raise InputError(f"at least 2 {what} are needed, one to fit and one to validate, but there is {count}")
    return min(max(round(share * count), 1), count - 1)


def check_times(t: ArrayLike) -> Array:
    times = np.atleast_1d(np.squeeze(numbers(t, "t")))
    if times.ndim != 1 or np.iscomplexobj(times):
        raise InputError(f"t must be a vector of real times, but is {times.dtype} {times.shape}")
    if (stalls := np.diff(times) <= 0).any():
        n = stalls.argmax()
        raise InputError(f"t must rise, but t[{n}] is {times[n]:.6g} and t[{n + 1}] is {times[n + 1]:.6g}")
    return times


def rate_error(t: Array, u: Array) -> float:
    """How far u_t moves, relatively, when its stencil loses two points."""
    if (reach := _reach(t)) == 1:
        return 0.0
    u = u[:: max(len(u) // 8, 1)]
    full, lower = rates(t, u)[1], rates(t, u, reach - 1)[1][:, 1:-1]
    return float(norms((full - lower)[None])[0] / (norms(full[None])[0] or 1.0))


def _reach(t: Array) -> int:
    return min(STENCIL // 2, max(len(t) // 4, 1))


def rates(t: Array, u: Array, reach: int | None = None) -> tuple[Array, Array]:
    """u and u_t at the inner times, from u (trajectories, times, …), by centred differences of up to eighth order."""
    if len(t) < 4:
        raise InputError(f"at least 4 times are needed to learn u_t, but there are {len(t)}")
    reach = reach or _reach(t)
    derivatives = np.empty_like(u[:, reach:-reach])
    for n in range(reach, len(t) - reach):
        near = slice(n - reach, n + reach + 1)
        width = t[n + reach] - t[n - reach]
        powers = np.vander((t[near] - t[n]) / width, increasing=True).T
        stencil = np.linalg.solve(powers, np.eye(len(powers))[1]) / width
        derivatives[:, n - reach] = np.tensordot(stencil, u[:, near] - u[:, n, None], (0, 1))
    return u[:, reach:-reach], derivatives
