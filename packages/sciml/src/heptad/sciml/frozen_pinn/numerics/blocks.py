"""A solution, block by block: the neurons, the linear layers and the coefficients in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..statement.expressions import Floats, Jet
from .features import Activations, Features, Pole
from .histories import Exponential, History, Panels

# At most this many activations are held at once.
CHUNK = 1 << 21
VALUE = Jet("")
_HISTORIES: dict[str, type[History]] = {"panels": Panels, "exponential": Exponential}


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


def on_grid(blocks: Sequence[Block], points: Floats, times: Floats, jet: Jet = VALUE) -> Floats:
    """Return a derivative of every field at every point and time, shape (fields, n, m)."""
    fields = len(blocks[0].layers)
    result, owners = np.empty((fields, len(points), len(times))), block_of(blocks, times)
    for k in np.unique(owners):
        block, own = blocks[k], np.flatnonzero(owners == k)
        states = block.history(times[own])
        weights = [block.weights(states, field) for field in range(fields)]
        for rows in _chunks(len(points), block):
            neurons = Activations(block.features, points[rows])
            result[:, rows, own] = [neurons.values(jet, c) for c in weights]
    return result


def at_pairs(blocks: Sequence[Block], points: Floats, times: Floats, jet: Jet = VALUE) -> Floats:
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
    step = CHUNK // len(block.features) + 1
    return [slice(start, start + step) for start in range(0, n, step)]


def pack(blocks: Sequence[Block]) -> tuple[list[dict[str, Any]], dict[str, Floats]]:
    """Return the blocks as plain records and named arrays."""
    records = []
    arrays: dict[str, Floats] = {}
    for k, block in enumerate(blocks):
        features, history = block.features, block.history
        kind = next(name for name, kind in _HISTORIES.items() if isinstance(history, kind))
        own = {"centre": features.centre, "weights": features.weights, "biases": features.biases}
        own |= {f"layer{j}": layer for j, layer in enumerate(block.layers)}
        own |= {name: getattr(history, name) for name in history.__dataclass_fields__}
        for j, pole in enumerate(features.poles):
            place = np.array([pole.position, pole.turn, pole.phase, pole.power], complex)
            own |= {f"pole{j}.place": place, f"pole{j}.weights": pole.weights, f"pole{j}.biases": pole.biases}
        records.append({"history": kind, "offsets": block.offsets, "poles": len(features.poles)})
        arrays |= {f"block{k}.{name}": array for name, array in own.items()}
    return records, arrays


def unpack(records: Sequence[Mapping[str, Any]], arrays: Mapping[str, Any]) -> tuple[Block, ...]:
    blocks = []
    for k, record in enumerate(records):
        own = {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"block{k}.")}
        poles = []
        for j in range(record["poles"]):
            position, turn, phase, power = own[f"pole{j}.place"]
            poles.append(Pole(position, turn, phase, power.real, own[f"pole{j}.weights"], own[f"pole{j}.biases"]))
        kind = _HISTORIES[record["history"]]
        blocks.append(
            Block(
                Features(own["centre"], own["weights"], own["biases"], tuple(poles)),
                tuple(own[f"layer{j}"] for j in range(len(record["offsets"]))),
                tuple(record["offsets"]),
                kind(**{name: own[name] for name in kind.__dataclass_fields__}),
            )
        )
    return tuple(blocks)
