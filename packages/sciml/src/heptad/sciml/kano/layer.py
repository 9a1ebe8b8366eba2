"""One KANO layer, Φ(Op(p₀)f, Op(p₁)f, …, f), with its derivatives by the spline weights.

The symbols and Φ are Kolmogorov–Arnold networks: sums of nodes, each the product of its edges. A node of a symbol
is c(x)·e(ξ), so that its quantisation is c·IFFT(e·FFT f).
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from .grid import COORDINATES, WAVENUMBERS, Array, Grid
from .splines import Edge

Node = tuple[Edge, ...]
Kan = tuple[Node, ...]
MODULUS = "Abs(f)"


@dataclass(frozen=True, eq=False)
class Batch:
    """Functions on a grid, shape (samples, *grid.shape). Edges see no wavenumber larger than its entry in `limits`."""

    grid: Grid
    f: Array
    limits: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def spectrum(self) -> Array:
        return self.grid.analyse(self.f)

    @cached_property
    def variables(self) -> dict[str, Array]:
        variables = {"f": self.f, MODULUS: np.abs(self.f)}
        for a in range(len(self.grid.axes)):
            variables |= {COORDINATES[a]: self.grid.points(a), WAVENUMBERS[a]: self.grid.wavenumbers(a)}
        return variables | {name: np.clip(variables[name], -top, top) for name, top in self.limits.items()}


@dataclass(frozen=True, eq=False)
class Layer:
    """`pointwise` is Φ. Its variable z0 is Op(symbols[0])f, z1 is Op(symbols[1])f, and so on."""

    symbols: tuple[Kan, ...]
    pointwise: Kan

    @cached_property
    def edges(self) -> list[Edge]:
        """The edges that have weights, in the order of `weights`."""
        kans = (*self.symbols, self.pointwise)
        return [edge for kan in kans for node in kan for edge in node if edge.kind != "identity"]

    @property
    def weights(self) -> Array:
        return np.concatenate([edge.weights for edge in self.edges])

    def with_edges(self, change: Callable[[Edge], Edge]) -> "Layer":
        kans = [tuple(tuple(map(change, node)) for node in kan) for kan in (*self.symbols, self.pointwise)]
        return Layer(tuple(kans[:-1]), kans[-1])

    def with_weights(self, weights: Array) -> "Layer":
        parts = np.split(weights, np.cumsum([len(edge.weights) for edge in self.edges])[:-1])
        new = {edge: replace(edge, weights=part) for edge, part in zip(self.edges, parts, strict=True)}
        return self.with_edges(lambda edge: new.get(edge, edge))

    def limits(self) -> dict[str, float]:
        """Where the symbols stop changing. Polynomials in ξ go on for ever, and anything else only to its last knot."""
        waves = [edge for edge in self.edges if edge.variable in WAVENUMBERS]
        s = np.linspace(1e-3, 1, 50)
        values = np.array([edge(edge.low + (edge.high - edge.low) * s) for edge in waves]).T
        quartics = np.vander(s, 5) @ np.linalg.lstsq(np.vander(s, 5), values)[0]
        if np.abs(values - quartics).max() <= 1e-4 * np.abs(values).max():
            return {}
        return {edge.variable: edge.high for edge in waves}

    def channels(self, batch: Batch) -> dict[str, Array]:
        """The variables of Φ."""
        variables = dict(batch.variables)
        for k, symbol in enumerate(self.symbols):
            variables[f"z{k}"] = _total(_place(node, batch) * _wave(node, batch) for node in symbol)
        return variables

    def __call__(self, batch: Batch) -> Array:
        return evaluate(self.pointwise, self.channels(batch))

    def jacobian(self, batch: Batch, skip: Container[Edge] = ()) -> Array:
        """∂output/∂weights, shape (weights, *f.shape), without the rows of the edges in `skip`."""
        variables = self.channels(batch)
        rows: dict[Edge, tuple[Array, Array]] = {}
        slopes: dict[str, list[Array]] = {f"z{k}": [] for k in range(len(self.symbols))}
        for node in self.pointwise:
            for edge in node:
                values = variables[edge.variable]
                others = _product(other(variables[other.variable]) for other in node if other is not edge)
                if edge.variable in slopes:
                    slopes[edge.variable].append(edge.slope(values) * others)
                if edge.kind != "identity" and edge not in skip:
                    rows[edge] = edge.basis(values), others
        for k, symbol in enumerate(self.symbols):
            slope = _total(slopes[f"z{k}"])
            for node in symbol:
                for edge in (edge for edge in node if edge not in skip):
                    rest = tuple(other for other in node if other is not edge)
                    basis, factor = edge.basis(variables[edge.variable]), slope * _place(rest, batch)
                    if edge.variable in WAVENUMBERS:
                        basis = _spread(batch.grid.keep_real(WAVENUMBERS.index(edge.variable), basis), batch)
                        rows[edge] = batch.grid.synthesise(basis * (_multiplier(rest, batch) * batch.spectrum)), factor
                    else:
                        rows[edge] = basis, factor * _wave(rest, batch)
        chosen = [rows[edge] for edge in self.edges if edge in rows]
        result = np.empty((sum(len(basis) for basis, _ in chosen), *batch.f.shape), batch.f.dtype)
        start = 0
        for basis, factor in chosen:
            np.multiply(_spread(basis, batch), factor, out=result[start : start + len(basis)])
            start += len(basis)
        return result

    def symbol(self, place: Mapping[str, Array]) -> Array:
        """The symbol of the layer's linearisation about f = 0, at the positions and wavenumbers in `place`."""
        names = ["f", *(f"z{k}" for k in range(len(self.symbols)))]
        rest = {**place, **dict.fromkeys([*names, MODULUS], np.zeros(1))}
        symbols = dict(zip(names, [np.ones(()), *(evaluate(kan, place) for kan in self.symbols)], strict=True))
        return _total(
            edge.slope(np.zeros(1))
            * symbols[edge.variable]
            * _product(other(rest[other.variable]) for other in node if other is not edge)
            for node in self.pointwise
            for edge in node
            if edge.variable in symbols
        )


def evaluate(kan: Kan, variables: Mapping[str, Array]) -> Array:
    return _total(_product(edge(variables[edge.variable]) for edge in node) for node in kan)


def _total(parts: Iterable[Array]) -> Array:
    return reduce(np.add, parts, np.zeros(()))


def _product(parts: Iterable[Array]) -> Array:
    return reduce(np.multiply, parts, np.ones(()))


def _spread(basis: Array, batch: Batch) -> Array:
    """Give each of a basis's rows as many axes as the batch has."""
    return basis.reshape(len(basis), *[1] * (batch.f.ndim + 1 - basis.ndim), *basis.shape[1:])


def _place(node: Node, batch: Batch) -> Array:
    return _product(edge(batch.variables[edge.variable]) for edge in node if edge.variable in COORDINATES)


def _multiplier(node: Node, batch: Batch) -> Array:
    return _product(
        batch.grid.keep_real(WAVENUMBERS.index(edge.variable), edge(batch.variables[edge.variable]))
        for edge in node
        if edge.variable in WAVENUMBERS
    )


def _wave(node: Node, batch: Batch) -> Array:
    if not any(edge.variable in WAVENUMBERS for edge in node):
        return batch.f
    return batch.grid.synthesise(_multiplier(node, batch) * batch.spectrum)
