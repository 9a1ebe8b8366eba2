"""Stacked KANO layers as a torch module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from heptad.shared import InputError

from .grid import Array, Grid
from .pairs import Coordinates, axes_of
from .splines import INTERVALS, Edge

MOST_LAYERS, MOST_WIDTH = 64, 256
# The knots of Φ's edges span ±REACH.
REACH = 3.0


@dataclass(frozen=True)
class Bases:
    """For each axis, the spline bases at its points and at its wavenumbers, and the size of its transform."""

    places: list[Tensor]
    waves: list[Tensor]
    counts: list[int]
    periods: list[int]


class KanoLayer(nn.Module):
    """v ↦ Φ(z, v), where z_o = Σ_i Op(p_oi)v_i and p_oi = a_oi(x) + b_oi(ξ) + c_o(x)·e_oi(ξ).

    In two dimensions a and b are sums of one edge for each axis, and c and e are products of such edges. Each
    output of Φ is a sum of edges plus the product of two such sums.
    """

    def __init__(self, dims: int, inputs: int, width: int, outputs: int, intervals: int) -> None:
        super().__init__()
        size = intervals + 4
        one, real_one = torch.ones(size), torch.cat([torch.ones(size), torch.zeros(size)])
        one[0] = real_one[0] = 0

        def draw(spread: float, *shape: int) -> Tensor:
            return spread * torch.randn(*shape)

        spread = inputs**-0.5
        self.a = nn.Parameter(draw(0.05 * spread, dims, width, inputs, size))
        self.b = nn.Parameter(draw(0.3 * spread, dims, width, inputs, 2 * size))
        self.c = nn.Parameter(one + draw(0.1, dims, width, size))
        self.e = nn.Parameter(real_one * draw(spread ** (1 / dims) / 2, dims, width, inputs, 1))
        self.e.data += draw(0.1, dims, width, inputs, 2 * size)
        # Each edge of Φ is a line, SiLU and the B-splines.
        weights = draw(0.02, 3 * outputs, width + inputs, intervals + 5)
        weights[..., :2] = draw(0.5 * (width + inputs) ** -0.5, 3 * outputs, width + inputs, 2)
        weights[outputs:] /= 3
        self.phi = nn.Parameter(weights)
        self.intervals = intervals

    def forward(self, v: Tensor, bases: Bases) -> Tensor:
        """(batch, inputs, *shape) to (batch, outputs, *shape)."""
        dims = list(range(2, v.ndim))
        a, c = _edges(self.a, bases.places), _edges(self.c, bases.places)
        b, e = _edges(self.b, bases.waves), _edges(self.e, bases.waves)
        period = v
        for dim, size in zip(dims, bases.periods, strict=True):
            period = period.narrow(dim, 0, size)
        spectrum = torch.fft.rfftn(period, bases.counts, dims)
        multipliers = torch.cat([reduce(torch.add, b), reduce(torch.mul, e)])
        waves = torch.fft.irfftn(torch.einsum("oi...,bi...->bo...", multipliers, spectrum), bases.counts, dims)
        for dim, count in zip(dims, bases.counts, strict=True):
            if count != v.shape[dim]:
                waves = waves.index_select(dim, torch.arange(v.shape[dim], device=v.device) % count)
        plain, carried = waves.chunk(2, dim=1)
        z = torch.einsum("oi...,bi...->bo...", reduce(torch.add, a), v) + plain + reduce(torch.mul, c) * carried
        values = torch.cat([z, v], dim=1).flatten(2)[:, :, None]
        features = torch.cat([values, nn.functional.silu(values), uniform_bsplines(values, self.intervals)], dim=2)
        total, left, right = (self.phi.flatten(1) @ features.flatten(1, 2)).chunk(3, dim=1)
        return (total + left * right).reshape(len(v), -1, *v.shape[2:])


class Network(nn.Module):
    """`layers` KANO layers of `width` channels, from real functions (batch, N) or (batch, Nx, Ny) to the like.

    `x` gives the points of one period, or the pair (x, y). Inputs may have any number of points on that period,
    and should be of about unit size. `paper` has ten spline intervals an edge, and `small` five.
    """

    def __init__(self, x: Coordinates, *, layers: int = 2, width: int = 8, preset: str = "small") -> None:
        super().__init__()
        if not (1 <= layers <= MOST_LAYERS and 1 <= width <= MOST_WIDTH):
            raise InputError(
                f"{layers} layers of width {width} were asked for; give 1 to {MOST_LAYERS} and 1 to {MOST_WIDTH}"
            )
        if preset not in INTERVALS:
            raise InputError(f"the preset is {preset!r}; give 'small' or 'paper'")
        self._grid, self._intervals = Grid(axes_of(x)), INTERVALS[preset]
        self._cache: dict[tuple[Grid, torch.device, torch.dtype], Bases] = {}
        sizes = [1, *[width] * (layers - 1), 1]
        self.layers = nn.ModuleList(
            KanoLayer(len(self._grid.axes), sizes[n], width, sizes[n + 1], self._intervals) for n in range(layers)
        )

    def forward(self, f: Tensor) -> Tensor:
        if f.ndim != 1 + len(self._grid.axes):
            raise InputError(
                f"f has shape {tuple(f.shape)}; give a batch of functions of {len(self._grid.axes)} variables"
            )
        axes = tuple(axis.resized(size) for axis, size in zip(self._grid.axes, f.shape[1:], strict=True))
        return self._run(f, replace(self._grid, axes=axes))

    def _run(self, f: Tensor, grid: Grid) -> Tensor:
        key = grid, f.device, f.dtype
        if key not in self._cache:
            self._cache[key] = _bases(self._grid, grid, self._intervals, f)
        v = f[:, None]
        for layer in self.layers:
            v = layer(v, self._cache[key])
        return v[:, 0]


def build(grid: Grid, layers: int, width: int, preset: str, weights: Mapping[str, Array] | None = None) -> Network:
    """A network on a grid whose ends may be open or repeated."""
    network = Network([axis.points for axis in grid.axes], layers=layers, width=width, preset=preset)
    network._grid = grid
    if weights is not None:
        try:
            network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        except RuntimeError:
            raise InputError("the saved weights do not fit the layers that the model's settings describe") from None
    return network


def predict(network: Network, f: Array, grid: Grid) -> Array:
    like = next(network.parameters())
    count = max((1 << 15) // f[0].size, 1)
    with torch.no_grad():
        pieces = [network._run(piece.to(like), grid).cpu() for piece in torch.split(torch.tensor(f), count)]
    return np.asarray(torch.cat(pieces).numpy(), float)


def uniform_bsplines(values: Tensor, intervals: int) -> Tensor:
    """Cubic B-splines on even knots over ±REACH, along axis 2. Beyond it they fade, and leave the base functions."""
    centres = torch.arange(-1, intervals + 2, device=values.device, dtype=values.dtype)[:, None]
    distance = ((values + REACH) * (intervals / (2 * REACH)) - centres).abs()
    return (torch.relu(2 - distance) ** 3 - 4 * torch.relu(1 - distance) ** 3) / 6


def _edges(weights: Tensor, bases: Sequence[Tensor]) -> list[Tensor]:
    return [torch.tensordot(w.to(basis.dtype), basis, 1) for w, basis in zip(weights, bases, strict=True)]


def _bases(trained: Grid, grid: Grid, intervals: int, like: Tensor) -> Bases:
    """Open axes are padded with zeros. Wavenumbers beyond those of training get the symbol's last value."""
    periods = [axis.size - axis.repeated for axis in grid.axes]
    counts = [period + period // 4 * bool(axis.joint) for period, axis in zip(periods, grid.axes, strict=True)]
    padded = Grid(
        tuple(replace(axis, size=count, repeated=False, joint=0) for axis, count in zip(grid.axes, counts, strict=True))
    )
    places, waves = [], []
    for a, known in enumerate(trained.axes):
        top = np.pi / abs(known.step)
        place = Edge.zero("x", *known.span, intervals).basis(np.clip(grid.points(a), *known.span))
        wave = Edge.zero("xi", 0, top, intervals, "hermitian").basis(np.clip(padded.wavenumbers(a), -top, top))
        wave = padded.keep_real(a, wave)
        shape = (*[1] * a, -1, *[1] * (len(grid.axes) - 1 - a))
        places.append(torch.tensor(place.reshape(len(place), *shape)).to(like))
        waves.append(torch.tensor(wave.reshape(len(wave), *shape)).to(like.dtype.to_complex()).to(like.device))
    return Bases(places, waves, counts, periods)
