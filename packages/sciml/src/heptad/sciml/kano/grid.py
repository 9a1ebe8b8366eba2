"""Even grids in one or two dimensions, their Fourier transforms, and Kohn–Nirenberg quantisation."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, special

from heptad.shared import InputError

Array = NDArray[Any]
COORDINATES = ("x", "y")
WAVENUMBERS = ("xi", "eta")
FEWEST_POINTS = 8


@dataclass(frozen=True)
class Axis:
    """The points start + n·step.

    A periodic axis has `joint` 0, and its last point may repeat its first. Any other axis is made periodic by
    a bridge between the polynomials through `joint` points at each end.
    """

    start: float
    step: float
    size: int
    repeated: bool = False
    joint: int = 0

    @property
    def points(self) -> Array:
        return self.start + self.step * np.arange(self.size)

    @property
    def span(self) -> tuple[float, float]:
        """The interval that the points stand for: a whole period, or from end to end."""
        end = self.start + self.step * (self.size - 1 if self.joint else self.count)
        return min(self.start, end), max(self.start, end)

    @property
    def count(self) -> int:
        """The points of one period."""
        return self.size + _gap(self.joint) if self.joint else self.size - self.repeated

    def resized(self, size: int) -> "Axis":
        """The same interval with another number of points."""
        closed = bool(self.repeated or self.joint)
        step = self.step * (self.size - closed) / (size - closed)
        return replace(self, step=step, size=size, joint=min(self.joint, size // 2))


@dataclass(frozen=True)
class Grid:
    """The trailing axes of an array of functions. Real functions keep half of their spectrum."""

    axes: tuple[Axis, ...]
    real: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(range(-len(self.axes), 0))

    def points(self, a: int) -> Array:
        return self._along(a, self.axes[a].points)

    def wavenumbers(self, a: int) -> Array:
        frequencies = fft.rfftfreq if self.real and a == len(self.axes) - 1 else fft.fftfreq
        return self._along(a, 2 * np.pi * frequencies(self.axes[a].count, self.axes[a].step))

    def keep_real(self, a: int, multiplier: Array) -> Array:
        """Drop a multiplier's imaginary part at the Nyquist wavenumber, as taking the result's real part would."""
        if not self.real or self.axes[a].count % 2:
            return multiplier
        size = np.abs(self.wavenumbers(a))
        return np.where(size == size.max(), multiplier.real, multiplier)

    def analyse(self, f: Array) -> Array:
        for dim, axis in zip(self.dims, self.axes, strict=True):
            if axis.joint:
                ends = np.moveaxis(np.take(f, np.arange(-axis.joint, axis.joint), dim), dim, -1)
                f = np.concatenate([f, np.moveaxis(ends @ bridge(axis.joint).T, -1, dim)], dim)
            elif axis.repeated:
                f = np.delete(f, -1, dim)
        return np.asarray((fft.rfftn if self.real else fft.fftn)(f, axes=self.dims))

    def synthesise(self, spectrum: Array) -> Array:
        f: Array = (fft.irfftn if self.real else fft.ifftn)(spectrum, [axis.count for axis in self.axes], self.dims)
        for dim, axis in zip(self.dims, self.axes, strict=True):
            if axis.count != axis.size:
                f = np.take(f, np.arange(axis.size), dim, mode="wrap")
        return f

    def differentiate(self, spectrum: Array, orders: tuple[int, ...]) -> Array:
        for a, order in enumerate(orders):
            spectrum = spectrum * self.keep_real(a, (1j * self.wavenumbers(a)) ** order)
        return self.synthesise(spectrum)

    def bandwidths(self, f: Array, share: float) -> list[float]:
        """Along each axis, the highest wavenumber at which the functions have `share` of their peak amplitude."""
        power = (np.abs(self.analyse(f / (np.abs(f).max() or 1.0))) ** 2).mean(axis=0)
        strong = power >= share**2 * power.max()
        return [float((np.abs(self.wavenumbers(a)) * strong).max()) for a in range(len(self.axes))]

    def _along(self, a: int, values: Array) -> Array:
        return values.reshape(-1, *[1] * (len(self.axes) - 1 - a))


def quantise(symbol: ArrayLike, f: ArrayLike) -> Array:
    """Op(p)f(x_n) = (1/N) Σ_k Σ_m p(x_n, ξ_k) exp(iξ_k(x_n − x_m)) f(x_m), by one FFT and one matrix product.

    `symbol` is (N, N), with ξ in the order of `fftfreq`, and `f` is (…, N). The result is complex.
    """
    symbol, f = np.asarray(symbol), np.asarray(f)
    if f.ndim == 0 or symbol.shape != (f.shape[-1],) * 2:
        raise InputError(f"the symbol has shape {symbol.shape} and f has {f.shape}; give (N, N) and (…, N)")
    n = np.arange(f.shape[-1])
    waves = np.exp(2j * np.pi * (np.outer(n, n) % len(n)) / len(n))
    return np.asarray(fft.fft(f) @ (symbol * waves).T / len(n))


def even_axis(points: ArrayLike, name: str) -> Axis:
    """The axis through `points`, which may rise or fall and may have been rounded."""
    given = np.squeeze(np.asarray(points))
    if given.ndim != 1 or given.dtype.kind not in "fiu" or len(given) < FEWEST_POINTS:
        raise InputError(
            f"{name} must be a vector of at least {FEWEST_POINTS} real numbers, but is {given.dtype} {given.shape}"
        )
    x = given.astype(float)
    if not np.isfinite(x).all():
        raise InputError(f"{name}[{np.isfinite(x).argmin()}] is not a finite number")
    n = np.arange(len(x))
    start, step = x[0], (x[-1] - x[0]) / n[-1]
    if np.abs(x - start - step * n).max() > 1e-12 * np.abs(x).max():
        step, start = np.polyfit(n, x, 1)
    rounding = np.finfo(given.dtype).eps * np.abs(x).max() if given.dtype.kind == "f" else 0.0
    if step == 0 or np.abs(x - start - step * n).max() > min(2e-3 * abs(step) + rounding, 0.1 * abs(step)):
        steps = np.diff(x)
        worst = np.abs(steps - np.median(steps)).argmax()
        raise InputError(
            f"{name} is an uneven grid: the step after {name}[{worst}] is {steps[worst]:.6g}, and the usual one is "
            f"{np.median(steps):.6g}; interpolate the data onto evenly spaced points"
        )
    return Axis(float(start), float(step), len(x))


def read_ends(axis: Axis, f: Array, dim: int) -> tuple[Axis, Axis, bool]:
    """Read the ends of `f` along `dim`: the axis as periodic, the axis as open, and whether `f` joins up smoothly."""
    f = np.moveaxis(f, dim, -1).reshape(-1, axis.size) / (np.abs(f).max() or 1.0)

    def size(values: Array) -> float:
        return float(np.sqrt(np.mean(np.abs(values) ** 2)))

    def seam(values: Array) -> float:
        return size(np.diff(values[:, np.arange(-4, 4)], 4))

    step = min(size(f[:, 1] - f[:, 0]), size(f[:, -1] - f[:, -2]))
    repeated = size(f[:, 0] - f[:, -1]) < 0.3 * step and seam(f[:, :-1]) < seam(f)
    inside = np.sqrt(np.mean(np.abs(np.diff(f, 4)) ** 2, axis=0))
    smooth = seam(f[:, :-1] if repeated else f) <= 3 * np.quantile(inside, 0.9) + 1e-13
    # Differences shrink with their order until they meet the noise, and the bridge uses that many points.
    orders = range(1, min(8, axis.size // 2 - 1) + 1)
    joint = min(orders, key=lambda m: 1.5**m * (size(np.diff(f[:, : m + 2], m)) + size(np.diff(f[:, -m - 2 :], m))))
    return replace(axis, repeated=bool(repeated)), replace(axis, joint=joint), bool(smooth)


@cache
def bridge(joint: int) -> Array:
    """The matrix from the last and the first `joint` values to the gap, where one polynomial fades into the other."""
    gap = _gap(joint)
    known, new = np.arange(-joint, 0.0), np.arange(gap)[:, None]
    onward = (new - known).prod(axis=1, keepdims=True) / (new - known)
    onward /= (known[:, None] - known + np.eye(joint)).prod(axis=1)
    onward *= special.erfc((new - (gap - 1) / 2) / np.sqrt(gap / np.pi)) / 2
    return np.concatenate([onward, onward[::-1, ::-1]], axis=1)


def _gap(joint: int) -> int:
    return 6 * joint
