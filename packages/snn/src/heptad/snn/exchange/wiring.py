"""How a graph's nodes are connected: nesting, the order of a step, and the edges that close cycles."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from heptad.shared import InputError

Edge = tuple[str, str]


@dataclass(frozen=True)
class Wiring:
    """A graph without nesting. A node of an inner graph is named "outer/inner", as no HDF5 entry can be."""

    nodes: dict[str, dict[str, Any]]
    edges: list[Edge]
    input: str
    output: str


def flatten(tree: dict[str, Any]) -> Wiring:
    """Dissolve inner graphs. Their Input and Output nodes stay, and pass their signal on."""
    nodes: dict[str, dict[str, Any]] = {}
    edges: dict[Edge, None] = {}

    def dissolve(graph: dict[str, Any], prefix: str) -> None:
        for name, node in graph["nodes"].items():
            if node["type"] == "NIRGraph":
                dissolve(node, f"{prefix}{name}/")
            else:
                nodes[prefix + name] = node
        for source, target in graph["edges"]:
            ends = _end(graph, source.decode(), "Output", prefix), _end(graph, target.decode(), "Input", prefix)
            edges[ends] = None

    dissolve(tree, "")
    return Wiring(nodes, list(edges), _port(tree, "Input", ""), _port(tree, "Output", ""))


def arrivals(wiring: Wiring) -> list[Edge]:
    """Return for each node but the input the edge by which a signal first reaches it, in that order."""
    targets = _targets(wiring, wiring.edges)
    reached, seen, edges = [wiring.input], {wiring.input}, []
    for source in reached:
        for target in targets[source]:
            if target not in seen:
                seen.add(target)
                reached.append(target)
                edges.append((source, target))
    if stranded := [name for name in wiring.nodes if name not in seen]:
        raise InputError(f"no edge leads from the input to node {stranded[0]!r}")
    return edges


def schedule(wiring: Wiring, waiting: Collection[str], memoryless: Collection[str]) -> tuple[list[str], set[Edge]]:
    """Return the order of the nodes within a step, and the edges that carry the step before.

    Those are the edges into the nodes of `waiting`, and, of any cycle without one, the edge that a depth-first walk
    from the input finds to close it. If that edge ends a plain chain of `memoryless` nodes, the chain's first edge is
    taken instead, so that a bias in the feedback acts from the first step.
    """
    late = {edge for edge in wiring.edges if edge[1] in waiting}
    targets = _targets(wiring, [edge for edge in wiring.edges if edge not in late])
    fan_in = Counter(target for _, target in wiring.edges)
    fan_out = Counter(source for source, _ in wiring.edges)
    links = {name for name in memoryless if fan_in[name] == fan_out[name] == 1 and name != wiring.input}
    on_path: dict[str, bool] = {}
    for root in (wiring.input, *waiting):
        path = [(root, iter(targets[root]))]
        on_path[root] = True
        while path:
            source, remaining = path[-1]
            target = next(remaining, None)
            if target is None:
                on_path[path.pop()[0]] = False
            elif target not in on_path:
                on_path[target] = True
                path.append((target, iter(targets[target])))
            elif on_path[target]:
                back = len(path) - 1
                while source in links:
                    back -= 1
                    source, target = path[back][0], source
                late.add((source, target))
    sorter: TopologicalSorter[str] = TopologicalSorter({name: [] for name in wiring.nodes})
    for source, target in wiring.edges:
        if (source, target) not in late:
            sorter.add(target, source)
    return list(sorter.static_order()), late


def _targets(wiring: Wiring, edges: list[Edge]) -> dict[str, list[str]]:
    targets: dict[str, list[str]] = {name: [] for name in wiring.nodes}
    for source, target in edges:
        targets[source].append(target)
    return targets


def _end(graph: dict[str, Any], name: str, kind: str, prefix: str) -> str:
    """Return the node that an edge's end means: itself, an inner graph's port, or the inner node of "outer.inner"."""
    nodes = graph["nodes"]
    if name in nodes:
        inner = nodes[name]["type"] == "NIRGraph"
        return _port(nodes[name], kind, f"{prefix}{name}/") if inner else prefix + name
    outer, _, rest = name.partition(".")
    if outer in nodes and nodes[outer]["type"] == "NIRGraph":
        return _end(nodes[outer], rest, kind, f"{prefix}{outer}/")
    raise InputError(f"an edge names the node {prefix + name!r}, which the graph lacks")


def _port(graph: dict[str, Any], kind: str, prefix: str) -> str:
    names: list[str] = [name for name, node in graph["nodes"].items() if node["type"] == kind]
    if len(names) != 1:
        which = f"the inner graph {prefix[:-1]!r}" if prefix else "the graph"
        raise InputError(f"{which} has {len(names)} {kind} nodes, and needs exactly one")
    return prefix + names[0]
