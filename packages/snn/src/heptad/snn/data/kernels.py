"""The compiled loop that turns sparse events into a batch."""

from heptad.shared.jit import exact
from heptad.snn.data.recordings import Array


@exact
def scatter(out: Array, first: Array, lengths: Array, edges: Array, cells: Array, counts: Array) -> None:
    """Write into zeros (T, B, F). Step t of sample b is cells[edges[first[b] + t] : edges[first[b] + t + 1]]."""
    for b in range(len(first)):
        for t in range(lengths[b]):
            frame = out[t, b]
            start, stop = edges[first[b] + t], edges[first[b] + t + 1]
            where, values = cells[start:stop], counts[start:stop]
            for k in range(len(where)):
                frame[where[k]] = values[k]
