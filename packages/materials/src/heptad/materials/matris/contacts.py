"""How close atoms came in training, and whether they now come closer."""

from dataclasses import dataclass

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from numpy.typing import NDArray

from .architecture import ELEMENTS
from .graphs import Graph

Distances = NDArray[np.float64]  # [ELEMENTS, ELEMENTS] in Å, and infinite for a pair that never met


@dataclass(frozen=True)
class Contact:
    """Two atoms, by index, that are `distance` apart where training saw no less than `seen`. Both are in Å."""

    first: int
    second: int
    distance: float
    seen: float
    pair: str

    def __str__(self) -> str:
        return (
            f"atoms {self.first} and {self.second} ({self.pair}) are {self.distance:.2f} Å apart, and training saw "
            f"none like them closer than {self.seen:.2f} Å"
        )


def no_distances() -> Distances:
    """Return the record of a model that has seen nothing."""
    return np.full((ELEMENTS, ELEMENTS), np.inf)


def note_distances(closest: Distances, graph: Graph) -> None:
    """Lower `closest` to a graph's bonds."""
    first, second, lengths = _bonds(graph)
    np.minimum.at(closest, (first, second), lengths)
    np.minimum.at(closest, (second, first), lengths)


def limits_of(closest: Distances) -> Distances:
    """Fill in the pairs that never met, from the least ratio of a distance to the covalent radii. Zero is no limit."""
    radii = np.add.outer(*[covalent_radii[1 : ELEMENTS + 1]] * 2)
    ratio = (closest / radii).min()
    return np.where(np.isfinite(closest), closest, ratio * radii if np.isfinite(ratio) else 0)


def closest_contact(limits: Distances, graph: Graph) -> Contact | None:
    """Return the pair that is furthest within its limit, if any is by a thousandth."""
    first, second, lengths = _bonds(graph)
    depth = limits[first, second] / lengths
    if depth.max(initial=0) <= 1.001:
        return None
    bond = depth.argmax()
    a, b = first[bond], second[bond]
    pair = f"{chemical_symbols[a + 1]}–{chemical_symbols[b + 1]}"
    i, j = graph.ends[bond].tolist()
    return Contact(i, j, float(lengths[bond]), float(limits[a, b]), pair)


def _bonds(graph: Graph) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    first, second = graph.numbers.numpy()[graph.ends.numpy().T] - 1
    vectors = graph.vectors.numpy()
    return first, second, np.sqrt(np.einsum("bx,bx->b", vectors, vectors))
