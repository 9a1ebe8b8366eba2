"""A NIR file as a torch module."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared import ComputationError, InputError
from heptad.shared.files import PathLike

from ..network import time_mean
from .nodes import RESETS, Delay, Map, Shape, build, integers
from .reading import Record, read_record, read_tree
from .wiring import Wiring, arrivals, flatten, schedule

LARGEST_FRAME = 1 << 26


class Graph(nn.Module):
    """A NIR graph that runs a step at a time, from rest.

    `shape` is one input frame, and `classes` the size of the output. A frame lasts `dt` seconds (None if unknown), and
    advances the graph's own time by `graph_dt`. `reset` is the rule in effect. From a file that Heptad wrote,
    `metadata` is what its exporter was given, and `steps` is for how long a still frame is shown.
    """

    def __init__(self, wiring: Wiring, record: Record) -> None:
        super().__init__()
        self.dt, self.graph_dt, self.reset = record.dt, record.graph_dt, record.reset
        self.steps, self.metadata = record.steps, record.metadata
        self._input, self._output = wiring.input, wiring.output
        with _blaming(f"node {wiring.input!r}"):
            self.shape = _checked(integers(wiring.nodes[wiring.input], "shape"))
        modules, self._shapes = _build_all(wiring, self.shape, record)
        self.classes = math.prod(self._shapes[wiring.output])
        waiting = [name for name, module in modules.items() if isinstance(module, Delay) and module.waits]
        memoryless = [name for name, module in modules.items() if isinstance(module, Map)]
        self._order, late = schedule(wiring, waiting, memoryless)
        self._sources: dict[str, list[tuple[str, bool]]] = {name: [] for name in self._order}
        for source, target in wiring.edges:
            self._sources[target].append((source, (source, target) in late))
        self.nodes = nn.ModuleList(modules[name] for name in self._order)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the scores (batch, classes): the mean of the output over each recording's own steps."""
        if self.steps is not None and len(x) == 1:
            x, lengths = x.expand(self.steps, *x.shape[1:]), None
        return time_mean(self.sequence(x).flatten(2), lengths)

    def sequence(self, x: Tensor) -> Tensor:
        """Return the output at every step, for x of shape (steps, batch, *shape)."""
        return self.trace(x, [])[0]

    def trace(self, x: Tensor, names: Sequence[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the graph's output at every step, and that of the named nodes."""
        x = self._frames(x)
        traces: dict[str, list[Tensor]] = {name: [] for name in (self._output, *names)}
        states: dict[str, Any] = dict.fromkeys(self._order)
        before = {name: x.new_zeros(()).expand(x.shape[1], *shape) for name, shape in self._shapes.items()}
        for frame in x:
            now: dict[str, Tensor] = {}
            for name, node in zip(self._order, self.nodes, strict=True):
                terms = [(before if late else now)[source] for source, late in self._sources[name]]
                first, *others = [frame, *terms] if name == self._input else terms
                now[name], states[name] = node(sum(others, first), states[name])
            for name, trace in traces.items():
                trace.append(now[name])
            before = now
        output = torch.stack(traces[self._output])
        if not output.isfinite().all():
            raise ComputationError("the graph's output is not finite: its signals grow without bound")
        return output, {name: torch.stack(traces[name]) for name in names}

    def _frames(self, x: Tensor) -> Tensor:
        have, want = ([side for side in shape if side != 1] for shape in (x.shape[2:], self.shape))
        fits = have == want or (math.prod(have) == math.prod(want) and 1 in (len(have), len(want)))
        if x.dim() < 3 or not len(x) or not fits:
            raise InputError(f"the graph takes frames of shape {self.shape}, and these have {tuple(x.shape[2:])}")
        return x.reshape(*x.shape[:2], *self.shape).float()


def read_nir(
    path: PathLike, *, dt: float | None = None, reset: str | None = None, graph_dt: float | None = None
) -> Graph:
    """Read a NIR file.

    `dt` is the seconds of one input frame, and `graph_dt` the step that the time constants were written for, where
    that is another. `reset` is "zero" (NIR's own rule, to each neuron's v_reset), "subtract", "immediate" or "none".
    A file that Heptad wrote knows both steps and its model's rule; `reset="zero"` runs it as other tools would.
    """
    tree = read_tree(path)
    with _blaming(str(path)):
        return Graph(flatten(tree), _settle(read_record(tree), dt, graph_dt, reset))


def _settle(saved: Record | None, dt: float | None, graph_dt: float | None, reset: str | None) -> Record:
    if saved is None:
        record = Record(dt, dt if graph_dt is None else graph_dt, reset or "zero", None, {})
    else:
        for given, written in ((dt, saved.dt), (graph_dt, saved.graph_dt)):
            if given is not None and written is not None and not math.isclose(given, written, rel_tol=1e-6):
                raise InputError(f"was exported for a step of {written:g} s, not {given:g} s; leave the step out")
        record = Record(saved.dt or dt, saved.graph_dt, reset or saved.reset, saved.steps, saved.metadata)
    for step in (record.dt, record.graph_dt):
        if step is not None and not 0 < step < math.inf:
            raise InputError(f"the time step must be above 0, and is {step}")
    if record.reset not in RESETS:
        raise InputError(f"the reset is one of {', '.join(RESETS)}, not {record.reset!r}")
    return record


def _build_all(wiring: Wiring, shape: Shape, record: Record) -> tuple[dict[str, nn.Module], dict[str, Shape]]:
    """Return each node's module and the shape of its output."""
    modules: dict[str, nn.Module] = {}
    takes: dict[str, Shape] = {}
    gives: dict[str, Shape] = {}
    for source, name in [(None, wiring.input), *arrivals(wiring)]:
        fields = wiring.nodes[name]
        takes[name] = shape if source is None else gives[source]
        with _blaming(f"node {name!r} ({fields['type']})"):
            modules[name] = build(fields, takes[name], record.graph_dt, record.reset)
            # An empty batch gives the shape, and allocates nothing.
            gives[name] = _checked(tuple(modules[name](torch.zeros(0, *takes[name]), None)[0].shape[1:]))
    for source, name in wiring.edges:
        if gives[source] != takes[name]:
            raise InputError(f"node {name!r} is given the shape {takes[name]}, and {gives[source]} by {source!r}")
    return modules, gives


def _checked(shape: Shape) -> Shape:
    if not shape or min(shape) < 1 or math.prod(shape) > LARGEST_FRAME:
        raise InputError(f"has the shape {shape}; a frame holds from 1 to {LARGEST_FRAME:,} values")
    return shape


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{place}: is damaged ({type(error).__name__}: {cause})") from None
