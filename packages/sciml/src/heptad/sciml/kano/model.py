"""A learnt operator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from heptad.shared import ComputationError, InputError
from heptad.shared.devices import choose_device
from heptad.shared.files import PathLike

from .candidates import is_linear, operand
from .grid import COORDINATES, FEWEST_POINTS, WAVENUMBERS, Array, Grid, read_ends
from .layer import Batch, Layer
from .pairs import CHUNK, Coordinates, axes_of, check_shape, numbers
from .terms import Fields, Formula, Term, orders_of


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train `layers` stacked layers of `width` channels by gradients.

    It runs for `minutes`, or for `updates` if that is given, in which case `seed` repeats the result. The model is
    saved to `folder` as it goes, and with `resume` training goes on from what is saved there.
    """

    layers: int = 2
    width: int = 8
    minutes: float = 1.0
    updates: int | None = None
    seed: int = 0
    device: str = "auto"
    folder: PathLike | None = None
    resume: bool = False


@dataclass(frozen=True, eq=False)
class Stack:
    """Stacked layers apart from torch: the arguments of `Network`, its weights, and where its training stands."""

    layers: int
    width: int
    preset: str
    weights: dict[str, Array]
    state: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Operator:
    """A learnt operator. Call it on functions to apply it.

    `validation_error` is the mean relative L2 error on samples that were not fitted: that of the formula if
    there is one, and otherwise `spline_error`. `coverage` gives the range that the data reach in each variable.
    """

    validation_error: float
    spline_error: float
    coverage: dict[str, tuple[float, float]]
    notes: tuple[str, ...]
    _grid: Grid = field(repr=False)
    _scales: tuple[float, float] = field(repr=False)
    _splines: Layer | Stack = field(repr=False)
    _formula: Formula | None = field(repr=False)

    @property
    def formula(self) -> str | None:
        """SymPy syntax in x, y, f, f_x, f_xy, …, or None if no short formula does as well as the splines."""
        return self._formula.text() if self._formula else None

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._formula.terms if self._formula else ()

    @property
    def parameters(self) -> int:
        """The number of spline weights."""
        if isinstance(self._splines, Stack):
            return sum(weights.size for weights in self._splines.weights.values())
        return len(self._splines.weights)

    def __call__(
        self, inputs: ArrayLike, x: Coordinates | None = None, *, splines: bool = False, device: str = "auto"
    ) -> Array:
        """Apply the formula, or the splines if there is none or `splines` is set, to (…, N) or (…, Nx, Ny).

        Without `x`, the points are spread over the same interval as in training, however many there are.
        """
        f = numbers(inputs, "inputs")
        if np.iscomplexobj(f) and self._grid.real:
            raise InputError("the inputs are complex, but the operator was learnt from real functions")
        formula = None if splines else self._formula
        grid = grid_for(self, f, x, anywhere=formula is not None)
        flat = f.reshape(-1, *grid.shape).astype(float if grid.real else complex, copy=False)
        step = self._step(grid, formula, device)
        count = max(8 * CHUNK // flat[0].size, 1)
        with np.errstate(all="ignore"):
            outputs = np.concatenate([step(flat[start : start + count]) for start in range(0, len(flat), count)])
        if not np.isfinite(outputs).all():
            raise ComputationError("the outputs overflow: the inputs lie far outside the range of the training data")
        return outputs.reshape(f.shape)

    def symbol(self, x: ArrayLike, xi: ArrayLike, *, y: ArrayLike = 0.0, eta: ArrayLike = 0.0) -> Array:
        """p(x, ξ) of the operator's linear part. The arguments are broadcast together."""
        if isinstance(self._splines, Stack):
            raise InputError("stacked layers have no single symbol")
        arrays = np.broadcast_arrays(*(np.asarray(values, float) for values in (x, y, xi, eta)))
        place = dict(zip((*COORDINATES, *WAVENUMBERS), arrays, strict=True))
        if self._formula is None:
            found = self._splines.symbol(place) * self._scales[1] / self._scales[0]
        else:
            linear = self._formula.only(is_linear)
            for name in (operand(term)[0].variable for term in linear.products):
                along_x, along_y = orders_of(name)
                place[name] = (1j * place["xi"]) ** along_x * (1j * place["eta"]) ** along_y
            found = linear(place)
        return np.asarray(found + np.zeros(arrays[0].shape, complex))

    def _step(self, grid: Grid, formula: Formula | None, device: str) -> Callable[[Array], Array]:
        into, out, splines = *self._scales, self._splines
        if formula:
            return lambda f: np.broadcast_to(formula(Fields(Batch(grid, f))), f.shape)
        if isinstance(splines, Layer):
            limits = splines.limits()
            return lambda f: out * splines(Batch(grid, f / into, limits))
        from .network import build, predict

        network = build(self._grid, splines.layers, splines.width, splines.preset, splines.weights)
        network.to(choose_device(device))
        return lambda f: out * predict(network, f / into, grid)


def grid_for(operator: Operator, f: Array, x: Coordinates | None, *, anywhere: bool) -> Grid:
    """The grid of new inputs. Splines know only their own interval, and a formula holds `anywhere`."""
    old = operator._grid
    if f.ndim < len(old.axes) or min(f.shape[-len(old.axes) :]) < 4:
        raise InputError(f"the inputs have shape {f.shape}, but the operator was learnt on a grid of shape {old.shape}")
    if x is None:
        return replace(
            old, axes=tuple(axis.resized(f.shape[dim]) for axis, dim in zip(old.axes, old.dims, strict=True))
        )
    given = axes_of(x)
    if len(given) != len(old.axes):
        raise InputError(f"the operator has {len(old.axes)} coordinates, but {len(given)} were given")
    check_shape(f, "inputs", given, ["samples"] * (f.ndim - len(given)))
    axes = []
    for name, new, known, dim in zip(COORDINATES, given, old.axes, old.dims, strict=False):
        (low, high), slack = known.span, 0.01 * abs(new.step)
        closed, unclosed = (abs(abs(new.step) * count - (high - low)) < slack for count in (new.size - 1, new.size))
        repeated = not (known.joint or unclosed) and (closed or read_ends(new, f, dim)[0].repeated)
        axes.append(axis := replace(new, repeated=repeated, joint=min(known.joint, new.size // 2)))
        if not anywhere and np.abs(np.subtract(axis.span, known.span)).max() > max(abs(new.step), abs(known.step)):
            raise InputError(
                f"{name} runs from {axis.span[0]:.6g} to {axis.span[1]:.6g}, but the splines were learnt "
                f"from {low:.6g} to {high:.6g}"
            )
    return replace(old, axes=tuple(axes))


def reach(grid: Grid, f: Array) -> dict[str, tuple[float, float]]:
    """The positions, wavenumbers and amplitudes at which `f` has at least a thousandth of its peak."""
    size = np.abs(f).max(axis=0)
    strong = size >= 1e-3 * size.max()
    covered: dict[str, tuple[float, float]] = {}
    for a, top in enumerate(grid.bandwidths(f, 1e-3)):
        places = np.broadcast_to(grid.points(a), grid.shape)[strong]
        covered |= {COORDINATES[a]: (float(places.min()), float(places.max())), WAVENUMBERS[a]: (-top, top)}
    if grid.real:
        return covered | {"f": (float(f.min()), float(f.max()))}
    return covered | {"Abs(f)": (float(np.abs(f).min()), float(size.max()))}


def end_notes(grid: Grid) -> tuple[str, ...]:
    return tuple(
        f"{name} was taken as not periodic" if axis.joint else f"the last point of {name} was taken to repeat the first"
        for name, axis in zip(COORDINATES, grid.axes, strict=False)
        if axis.joint or axis.repeated
    )


def beyond(operator: Operator, inputs: ArrayLike, x: Coordinates | None) -> list[str]:
    """Remarks on where `inputs` differ in kind or in range from the training data."""
    f = numbers(inputs, "inputs")
    grid = grid_for(operator, f, x, anywhere=True)
    remarks = [
        f"the inputs do not join up smoothly at the ends of {name}, but the operator takes them as periodic"
        for name, axis, dim in zip(COORDINATES, grid.axes, grid.dims, strict=False)
        if not axis.joint and axis.size >= FEWEST_POINTS and not read_ends(axis, f, dim)[2]
    ]
    for name, (low, high) in reach(grid, f.reshape(-1, *grid.shape)).items():
        known = operator.coverage[name]
        slack = 0.1 * (known[1] - known[0])
        if low < known[0] - slack or high > known[1] + slack:
            remarks.append(
                f"the inputs reach {name} from {low:.4g} to {high:.4g}, and the training data "
                f"only from {known[0]:.4g} to {known[1]:.4g}"
            )
    return remarks
