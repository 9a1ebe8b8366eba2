"""Joining graphs, with torch_geometric."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

# Importing it warns of torch.jit, which is nothing that a user could act on.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.data import Batch, Data


class _Parts(Data):  # type: ignore[misc]
    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        """Return how far the indices under `key` move in the next graph."""
        if key == "ends":
            return len(self["numbers"])
        if key == "short":
            return len(self["ends"])
        if key == "arms":
            return 2 * len(self["short"])
        return len(self["volumes"]) if key == "owner" else 0


def collate(graphs: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return the fields of the disjoint union."""
    batch = Batch.from_data_list([_Parts(**graph, num_nodes=len(graph["numbers"])) for graph in graphs])
    return {key: batch[key] for key in graphs[0]}
