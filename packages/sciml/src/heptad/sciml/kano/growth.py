"""Fitting one layer by Gauss–Newton, and growing it node by node while the validation error falls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .grid import COORDINATES, WAVENUMBERS, Array
from .layer import MODULUS, Layer, Node
from .newton import damped, minimise, solve
from .pairs import CHUNK, Pairs
from .splines import INTERVALS, MOST_INTERVALS, Edge

MOST_WEIGHTS, MOST_ROUNDS = 500, 14
SETTLED = 1e-22
RELUCTANCE = (1e-3, 1e-1, 1e1)


@dataclass(frozen=True)
class Parts:
    """Makes edges whose knots span the data."""

    pairs: Pairs
    intervals: int
    bandwidths: list[float]

    @classmethod
    def of(cls, pairs: Pairs, intervals: int) -> "Parts":
        grid = pairs.grid
        found = grid.bandwidths(pairs.thinned(1 << 20).inputs, 1e-6)
        lowest = [2 * np.pi / abs(axis.step * axis.count) for axis in grid.axes]
        return cls(pairs, intervals, [max(k, 2 * low) for k, low in zip(found, lowest, strict=True)])

    @property
    def axes(self) -> range:
        return range(len(self.bandwidths))

    def place(self, a: int) -> Edge:
        return Edge.zero(COORDINATES[a], *self.pairs.grid.axes[a].span, self.intervals)

    def wave(self, a: int, order: int | None = None) -> Edge:
        """An edge in ξ: zero, or the derivative of that order."""
        top = self.bandwidths[a]
        if self.pairs.grid.real:
            edge = Edge.zero(WAVENUMBERS[a], 0, top, self.intervals, "hermitian")
        else:
            edge = Edge.zero(WAVENUMBERS[a], -top, top, 2 * self.intervals)
        return edge if order is None else edge.shaped_as(lambda k: (1j * k / top) ** order)

    def derivative(self, orders: tuple[int, ...]) -> Node:
        return tuple(self.wave(a, order) for a, order in enumerate(orders))

    def amplitude(self) -> Edge:
        """An edge in f, or in |f| for complex functions."""
        f = self.pairs.inputs
        return self.over("f", f) if self.pairs.grid.real else Edge.zero(MODULUS, 0, np.abs(f).max(), self.intervals)

    def reaction(self) -> Node:
        return (self.amplitude(),) if self.pairs.grid.real else (self.amplitude(), Edge.identity("f"))

    def over(self, variable: str, values: Array) -> Edge:
        return Edge.zero(variable, values.min(), values.max(), self.intervals)

    def places(self) -> Iterator[Node]:
        """Starts for c(x) or c(x)·d(y). Each is zero, and in two dimensions has a first guess at one factor."""
        if len(self.axes) == 1:
            yield (self.place(0),)
            return
        for a, guess in product(self.axes, (np.ones_like, lambda s: np.exp(2 * s) - 3)):
            other = self.place(1 - a)
            shape = Edge.zero("s", 0, 1, self.intervals).shaped_as(guess)
            yield self.place(a), replace(other, weights=shape.weights)

    def additive(self) -> Layer:
        """p = a(x) + b(ξ), with Φ the identity."""
        nodes = tuple((make(a),) for a in self.axes for make in (self.place, self.wave))
        return Layer((nodes,), ((Edge.identity("z0"),),))


def misfit(layer: Layer, pairs: Pairs) -> float:
    """The mean square of the relative residuals."""
    total = sum(np.sum(np.abs(_residual(layer, chunk)) ** 2) for chunk in pairs.chunks())
    return float(total / pairs.outputs.size) if np.isfinite(total) else np.inf


def train(layer: Layer, pairs: Pairs, steps: int, tolerance: float = 3e-3) -> Layer:
    def normal(weights: Array) -> tuple[Array, Array]:
        trial = layer.with_weights(weights)
        gram, gradient = np.zeros(()), np.zeros(())
        for chunk in pairs.chunks():
            rows = _rows(trial, chunk)
            gram, gradient = gram + rows.conj() @ rows.T, gradient + rows.conj() @ _residual(trial, chunk)
        return gram, gradient

    weights = minimise(
        lambda weights: misfit(layer.with_weights(weights), pairs),
        normal,
        layer.weights.astype(pairs.inputs.dtype),
        _metrics(layer, layer.edges, pairs),
        steps=steps,
        tolerance=tolerance,
    )
    return layer.with_weights(weights)


def fit_published(pairs: Pairs) -> Layer:
    """The paper's layer: p = a(x) + b(ξ) + c(x)e(ξ) and Φ = φ₁(Op(p)f) + φ₂(f), with ten intervals an edge."""
    parts, few = Parts.of(pairs, INTERVALS["paper"]), pairs.thinned(CHUNK)
    layer = parts.additive()
    layer = train(replace(layer, pointwise=(*layer.pointwise, parts.reaction())), few, 5)
    layer = train(_ranked(layer, [("product", new) for new in _products(layer, parts)], few)[0], few, 30)
    if pairs.grid.real:
        layer = train(_bent(layer, parts, few), few, 30)
    return train(layer, pairs, 4)


def grow(pairs: Pairs, validation: Pairs, progress: Callable[[float, str], None]) -> Layer:
    """Start from p = a(x) + b(ξ). Each round tries the most promising additions, and keeps the best on validation."""
    parts, few, check = Parts.of(pairs, INTERVALS["small"]), pairs.thinned(CHUNK), validation.thinned(CHUNK)
    layer = train(parts.additive(), few, 6)
    error = misfit(layer, check)
    for done in range(MOST_ROUNDS):
        progress(done / MOST_ROUNDS, f"{len(layer.weights)} weights, error {np.sqrt(error):.1e}")
        if error < SETTLED:
            break
        try:
            better = _better(layer, error, parts, few, check)
        except KeyboardInterrupt:
            return layer
        if better is None:
            break
        layer, error = better
    return train(_pruned(layer, few, check), pairs, 3, 2e-2)


def _better(layer: Layer, error: float, parts: Parts, pairs: Pairs, check: Pairs) -> tuple[Layer, float] | None:
    moves = [(kind, new) for kind, new in _moves(layer, parts, pairs) if len(new.weights) <= MOST_WEIGHTS]
    best, lowest = None, (0.98 if error > 1e-5 else 0.7) * error
    for candidate in _ranked(layer, moves, pairs)[:3]:
        trial = train(candidate, pairs, 12, 2e-2)
        if (value := misfit(trial, check)) < lowest:
            best, lowest = (trial, value), value
        if lowest < 0.1 * error:
            break
    return best


def _metrics(layer: Layer, edges: list[Edge], pairs: Pairs) -> list[Array]:
    """Constants and factors can move between edges. Steps favour the edges in which the output is linear."""
    cores = dict(zip(WAVENUMBERS, pairs.main_wavenumbers, strict=False))
    ranks: dict[Edge, int] = {}
    for kan in (*layer.symbols, layer.pointwise):
        inner = kan is not layer.symbols[0] and kan is not layer.pointwise
        for node in kan:
            alone = not inner and (len(node) == 1 or (node[-1].variable == "f" and node[-1].kind == "identity"))
            ranks |= {edge: 0 if alone else 2 if n or inner else 1 for n, edge in enumerate(node)}
    return [edge.roughness(cores.get(edge.variable, np.inf)) * RELUCTANCE[ranks[edge]] for edge in edges]


def _residual(layer: Layer, pairs: Pairs) -> Array:
    return pairs.observe(pairs.outputs - layer(pairs.batch)).ravel()


def _rows(layer: Layer, pairs: Pairs, skip: frozenset[Edge] = frozenset()) -> Array:
    rows = pairs.observe(layer.jacobian(pairs.batch, skip))
    return rows.reshape(len(rows), -1)


def _orders(parts: Parts) -> list[tuple[int, ...]]:
    top = 4 // len(parts.axes)
    return [orders for orders in product(range(top + 1), repeat=len(parts.axes)) if sum(orders) <= top]


def _products(layer: Layer, parts: Parts) -> Iterator[Layer]:
    for orders in _orders(parts):
        for place in [(), *parts.places()] if len(orders) > 1 and all(orders) else parts.places():
            node = (*place, *parts.derivative(orders))
            node = node if place else (parts.wave(0), node[1])
            yield replace(layer, symbols=((*layer.symbols[0], node), *layer.symbols[1:]))


def _bent(layer: Layer, parts: Parts, pairs: Pairs) -> Layer:
    """Make Φ's edge in Op(p)f a spline."""
    edge = parts.over("z0", layer.channels(pairs.batch)["z0"]).shaped_as(lambda z: z)
    return layer.with_edges(lambda old: edge if old.variable == "z0" else old)


def _moves(layer: Layer, parts: Parts, pairs: Pairs) -> Iterator[tuple[str, Layer]]:
    """Larger layers that compute the same function, each with its kind."""

    def with_node(node: Node, *symbol: Node) -> Layer:
        return Layer((*layer.symbols, symbol) if symbol else layer.symbols, (*layer.pointwise, node))

    present = [[edge.variable for edge in node] for node in layer.pointwise]
    if [edge.variable for edge in parts.reaction()] not in present:
        yield "reaction", with_node(parts.reaction())
    for place in parts.places():
        if ["x"] not in present:
            yield "source", with_node(place)
        for power in (2, 3) if pairs.grid.real else (2,):
            edge, *rest = parts.reaction()
            yield "local reaction", with_node((*place, edge.shaped_as(np.polynomial.Polynomial.basis(power)), *rest))
    yield from (("product", new) for new in _products(layer, parts))
    z = f"z{len(layer.symbols)}"
    for orders in _orders(parts)[1:]:
        node = parts.derivative(orders)
        yield "transport", with_node((parts.amplitude(), Edge.identity(z)), node)
        if pairs.grid.real:
            values = Layer(((node,),), ()).channels(pairs.batch)["z0"]
            yield "channel", with_node((parts.over(z, values),), node)
    if pairs.grid.real and layer.pointwise[0][0].kind == "identity":
        yield "bend", _bent(layer, parts, pairs)
    others = {edge.variable for edge in layer.edges} - {*COORDINATES, *WAVENUMBERS}
    for group in (set(COORDINATES), set(WAVENUMBERS), others):
        fine = {e: e.refined() for e in layer.edges if e.variable in group and e.intervals < MOST_INTERVALS}
        if fine:
            yield f"refine {min(group)}", _replaced(layer, fine)


def _replaced(layer: Layer, new: dict[Edge, Edge]) -> Layer:
    return layer.with_edges(lambda edge: new.get(edge, edge))


def _ranked(layer: Layer, moves: list[tuple[str, Layer]], pairs: Pairs) -> list[Layer]:
    """The best move of each kind, by the misfit that one linear step would leave. Each new weight has a price."""
    pairs = pairs.thinned(CHUNK, 4)
    rows, residual = _rows(layer, pairs), _residual(layer, pairs)
    total = float(np.vdot(residual, residual).real) or 1.0
    gram = damped(rows.conj() @ rows.T, _metrics(layer, layer.edges, pairs), 1e-10)
    residual = residual - solve(gram, rows.conj() @ residual) @ rows
    best: dict[str, tuple[float, Layer]] = {}
    for kind, new in moves:
        # The factors beside a zero edge have no effect yet.
        fresh = [edge for edge in new.edges if edge not in layer.edges]
        fresh = [edge for edge in fresh if not edge.weights.any()] or fresh
        added = _rows(new, pairs, frozenset(new.edges) - set(fresh))
        cross, gradient = rows.conj() @ added.T, added.conj() @ residual
        own = damped(added.conj() @ added.T, _metrics(new, fresh, pairs), 1e-9)
        gain = np.vdot(gradient, solve(own - cross.conj().T @ solve(gram, cross), gradient)).real / total
        score = gain - (len(new.weights) - len(layer.weights)) * (1 / len(residual) + 1e-4 * gain)
        # A nonlinear channel can imitate a linear node, which must win the tie.
        score *= 0.9 if len(new.symbols) > len(layer.symbols) else 1.0
        if np.isfinite(score) and (kind not in best or score > best[kind][0]):
            best[kind] = score, new
    return [new for _, new in sorted(best.values(), key=lambda entry: -entry[0])]


def _pruned(layer: Layer, pairs: Pairs, check: Pairs) -> Layer:
    """Drop the nodes that later ones have made needless."""
    limit = max(1.01 * misfit(layer, check), SETTLED)
    if limit > 1e-3:
        return layer
    for n in range(len(layer.pointwise) - 1, 0, -1):
        pointwise = layer.pointwise[:n] + layer.pointwise[n + 1 :]
        unused = {edge.variable for edge in layer.pointwise[n]}
        symbols = tuple(() if f"z{k}" in unused else symbol for k, symbol in enumerate(layer.symbols))
        if misfit(trial := train(Layer(symbols, pointwise), pairs, 5, 0.3), check) <= limit:
            layer = trial
    for n in range(len(layer.symbols[0]) - 1, 2 * len(pairs.grid.axes) - 1, -1):
        symbols = (layer.symbols[0][:n] + layer.symbols[0][n + 1 :], *layer.symbols[1:])
        if misfit(trial := train(replace(layer, symbols=symbols), pairs, 5, 0.3), check) <= limit:
            layer = trial
    return layer
