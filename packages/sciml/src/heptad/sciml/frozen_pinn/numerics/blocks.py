"""A solution, block by block: the neurons, the linear layers and the coefficients in time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..statement.expressions import Floats, Jet
from .features import Activations, Features
from .histories import History

# At most this many activations are held at once.
CHUNK = 1 << 21


@dataclass(frozen=True, eq=False)
class Block:
    """Field k is Φ(x)·layers[k]·history(t)[offsets[k]:]. If it has u_tt, its rate follows it in the history."""

    features: Features
    layers: tuple[Floats, ...]
    offsets: tuple[int, ...]
    history: History

    def weights(self, states: Floats, field: int, rate: int = 0) -> Floats:
        """Return the neurons' output weights c, shape (M, m), for m states."""
        rank = self.layers[field].shape[1]
        return self.layers[field] @ states[self.offsets[field] + rate * rank :][:rank]


def block_of(blocks: Sequence[Block], times: Floats) -> np.ndarray:
    return np.searchsorted([block.history.edges[0] for block in blocks[1:]], times, side="right")


def on_grid(blocks: Sequence[Block], points: Floats, times: Floats, jet: Jet = Jet("")) -> Floats:  # noqa: B008
    """Return a derivative of every field at every point and time, shape (fields, n, m)."""
    fields = len(blocks[0].layers)
    result, owners = np.empty((fields, len(points), len(times))), block_of(blocks, times)
    for k in np.unique(owners):
        block, own = blocks[k], np.flatnonzero(owners == k)
        states = block.history(times[own])
        weights = [block.weights(states, field, jet.time) for field in range(fields)]
        for rows in _chunks(len(points), block):
            neurons = Activations(block.features, points[rows])
            result[:, rows, own] = [neurons.values(jet, c) for c in weights]
    return result


def at_pairs(blocks: Sequence[Block], points: Floats, times: Floats, jet: Jet = Jet("")) -> Floats:  # noqa: B008
    """Return a derivative of every field at each point, each at its own time, shape (fields, n)."""
    fields = len(blocks[0].layers)
    result, owners = np.empty((fields, len(points))), block_of(blocks, times)
    for k in np.unique(owners):
        block, own = blocks[k], np.flatnonzero(owners == k)
        own = own[np.argsort(times[own])]
        for rows in (own[chunk] for chunk in _chunks(len(own), block)):
            moments, which = np.unique(times[rows], return_inverse=True)
            states, neurons = block.history(moments), Activations(block.features, points[rows]).matrix(jet)
            for field in range(fields):
                result[field, rows] = np.einsum("nm,nm->n", neurons, block.weights(states, field).T[which])
    return result


def _chunks(n: int, block: Block) -> list[slice]:
    step = CHUNK // len(block.features.biases) + 1
    return [slice(start, start + step) for start in range(0, n, step)]
