"""`heptad mrf`. Each command imports what it needs when it runs, so that help is quick."""

import math
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from heptad.shared import ComputationError, InputError
from heptad.shared.command import (
    DEMO_FOLDER,
    CpuDevice,
    DemoOut,
    Json,
    Plot,
    Seed,
    command_group,
    note,
    progress,
    report,
)
from heptad.shared.files import check_outputs
from heptad.shared.pictures import save_figure

if TYPE_CHECKING:
    from .model import Model
    from .solver import Solution

app = command_group("Best labellings of Markov random fields, cell identity plans and stereo.")

Sweeps = Annotated[int | None, typer.Option(help="Fixed work in place of a time, so that a seed repeats its answer.")]
Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all cores")]
Gap = Annotated[float, typer.Option(help="Stop once the energy is proven within this share of the optimum.")]

STEREO_SECONDS = 60.0


@app.command()
def solve(
    file: Annotated[Path, typer.Argument(help="A UAI (.uai, .LG) or WCSP model, compressed or not.")],
    evidence: Annotated[Path | None, typer.Option(help="Observed labels.", show_default="FILE.evid, if there")] = None,
    no_evidence: Annotated[bool, typer.Option("--no-evidence", help="Ignore FILE.evid.")] = False,
    seconds: Annotated[
        float | None, typer.Option(help="Time to search for.", show_default="until it stalls, at most 10")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the labels in the UAI competitions' result format.")] = None,
    method: Annotated[Literal["forest", "spt"], typer.Option(help="spt is the method as published.")] = "forest",
    trees: Annotated[int | None, typer.Option(help="Spanning trees of spt.", show_default="20")] = None,
    tables_are_costs: Annotated[
        bool, typer.Option("--tables-are-costs", help="Take UAI entries as costs, with no logarithm.")
    ] = False,
    gap: Gap = 0.0,
    sweeps: Sweeps = None,
    threads: Threads = None,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Find the labelling of least energy, and a lower bound. Ctrl-C keeps the best so far."""
    from .formats import find_evidence, read_evidence, read_model, write_solution

    if evidence and no_evidence:
        raise InputError("pass --evidence or --no-evidence, not both")
    check_outputs([out, plot], inputs=[file, evidence, find_evidence(file)])
    evidence = None if no_evidence else evidence or find_evidence(file)
    model = read_model(file, tables_are_costs=tables_are_costs)
    known = read_evidence(evidence) if evidence else {}
    try:
        solution = _solve(
            model,
            evidence=known,
            seconds=seconds,
            method=method,
            trees=trees,
            gap=gap,
            sweeps=sweeps,
            threads=threads,
            seed=seed,
        )
    except (InputError, ComputationError) as error:
        raise type(error)(f"{file}{f' with {evidence}' if known else ''}: {error}") from None
    if out:
        write_solution(solution.assignment, out)
    if plot:
        from .plots import plot_trace

        save_figure(plot_trace(solution, file.name), plot)
    table = {"Model": f"{len(model.nodes):,} variables, {model.n_factors:,} factors"}
    if known:
        table["Evidence"] = f"{len(known):,} variables, from {evidence}"
    labels = solution.assignment.tolist()
    shown = " ".join(map(str, labels[:24])) + (" … (--out FILE writes them all)" if len(labels) > 24 else "")
    record = {"assignment": labels, "method": method, "evidence": evidence and str(evidence), "observed": len(known)}
    _report(solution, table, {"Labels": out or shown} | _picture(plot), record, as_json)


@app.command()
def pci(
    file: Annotated[
        Path, typer.Argument(help="A CSV table of cells (cell, pci, carrier, locked), or a benchmark instance.")
    ],
    neighbours: Annotated[
        Path | None,
        typer.Option(
            "--neighbours",
            "--neighbors",
            help="A CSV table (cell, neighbour, weight).",
            show_default="neighbours.csv beside cells.csv",
        ),
    ] = None,
    mod: Annotated[
        int | None,
        typer.Option(help="Neighbours should differ modulo this.", show_default="the instance's, or 3 as in LTE"),
    ] = None,
    pci_range: Annotated[
        str | None,
        typer.Option("--range", metavar="LOW-HIGH", help="The PCIs to use.", show_default="the instance's, or 0-503"),
    ] = None,
    max_changes: Annotated[int | None, typer.Option(help="The most cells that may get another PCI.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Time to search for.", show_default="1 to 10, by size")] = None,
    out: Annotated[Path | None, typer.Option(help="Write old and new PCIs, and what conflicts remain, as CSV.")] = None,
    sweeps: Sweeps = None,
    threads: Threads = None,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Plan physical cell identities. If hard conflicts remain, the best plan is given and the exit status is 1."""
    from .pci.planner import assess, plan_pci
    from .pci.reading import find_neighbours, read_network
    from .pci.writing import write_plan

    ends = None if pci_range is None else re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–:, ]|\.\.)\s*(\d{1,9})\s*", pci_range)
    if pci_range is not None and ends is None:
        raise InputError(f"--range is {pci_range!r}; give the lowest and the highest PCI, as in 0-503")
    check_outputs([out, plot], inputs=[file, neighbours or find_neighbours(file)])
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always", UserWarning)
        network = read_network(file, neighbours)
    for remark in remarks:
        note(f"Note: {remark.message}")
    _compile()
    with progress("Planning") as update:
        plan = plan_pci(
            network,
            mod=mod,
            pci_range=(int(ends[1]), int(ends[2])) if ends else None,
            max_changes=max_changes,
            seconds=seconds,
            sweeps=sweeps,
            threads=threads,
            seed=seed,
            progress=lambda done: update(done, ""),
        )
    before = assess(network, network.present, plan.mod, plan.pci_range)
    if out:
        write_plan(plan, out)
    if plot:
        from .plots import plot_plan

        save_figure(plot_plan(before, plan), plot)
    table: dict[str, object] = {
        "Network": f"{len(network.names):,} cells, PCIs {plan.pci_range[0]} to {plan.pci_range[1]}",
        "Hard conflicts": f"{len(plan.conflicts):,} (before: {len(before.conflicts):,})",
        f"Collisions mod {plan.mod}": f"{plan.collisions:,} (before: {before.collisions:,})",
    }
    if (network.weights != 1).any():
        table["Their weight"] = f"{plan.weighted_collisions:,.10g} (before: {before.weighted_collisions:,.10g})"
    table |= {
        "Changes": f"{plan.changes:,}",
        "Seconds": f"{plan.seconds:.2f}" + (" (interrupted)" if plan.interrupted else ""),
        "Plan": out or "not written; pass --out plan.csv",
    }
    table |= _picture(plot)
    if network.citation:
        table["Instances by"] = network.citation
    conflicts = [[network.names[i], network.names[j]] for i, j in plan.conflicts.tolist()]
    keys = ("collisions", "weighted_collisions", "changes", "feasible", "mod", "seconds", "interrupted")
    record = {"pcis": plan.pcis.tolist(), "cells": network.names, "conflicts": conflicts, "range": plan.pci_range}
    report(
        table,
        record | {key: getattr(plan, key) for key in keys} | {"citation": network.citation or None},
        as_json=as_json,
    )
    if conflicts:
        both_locked = network.locked[plan.conflicts].all(axis=1)
        one, other = conflicts[both_locked.argmax()]
        cause = ", which are both locked" if both_locked.any() else "; allow more changes, PCIs or time"
        raise ComputationError(
            f"{file}: no feasible plan was found. Hard conflicts remain: {len(conflicts):,}, "
            f"such as between {one!r} and {other!r}{cause}"
        )


@app.command()
def stereo(
    left: Annotated[Path, typer.Argument(help="The left picture of a rectified pair.")],
    right: Annotated[Path, typer.Argument(help="The right picture.")],
    out: Annotated[Path, typer.Option(help="The disparities: .png (scaled to fill the greys), .pfm or .npy.")],
    labels: Annotated[int | None, typer.Option(help="Disparities to try, from 0.", show_default="64 / shrink")] = None,
    shrink: Annotated[int, typer.Option(min=1, help="First average squares of this many pixels a side.")] = 1,
    smoothness: Annotated[float, typer.Option(help="Cost of a step of one between adjacent pixels.")] = 5.0,
    jump: Annotated[float, typer.Option(help="Steps larger than this cost no more.")] = 2.0,
    mismatch: Annotated[float, typer.Option(help="The most that a difference in colour costs, of 255.")] = 20.0,
    seconds: Annotated[float | None, typer.Option(help="The most time to search for.", show_default="60")] = None,
    gap: Gap = 0.003,
    sweeps: Sweeps = None,
    threads: Threads = None,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Find the disparity of each pixel of the left picture."""
    from .stereo import check_disparity_name, read_pair, stereo_model, write_disparity

    check_disparity_name(out)
    check_outputs([out, plot], inputs=[left, right])
    labels = math.ceil(64 / shrink) if labels is None else labels
    pair = read_pair(left, right)
    model = stereo_model(*pair, labels=labels, shrink=shrink, smoothness=smoothness, jump=jump, mismatch=mismatch)
    seconds = STEREO_SECONDS if seconds is None and sweeps is None else seconds
    solution = _solve(model, seconds=seconds, gap=gap, sweeps=sweeps, threads=threads, seed=seed)
    scale = write_disparity(solution.assignment, labels, out)
    if plot:
        from .plots import plot_disparity

        save_figure(plot_disparity(pair[0], solution, labels), plot)
    height, width = model.shape
    record = {"height": height, "width": width, "labels": labels, "scale": scale, "out": str(out)}
    written = {"Disparity": f"{out} (divide by {scale} for pixels)" if scale > 1 else out}
    _report(solution, {"Model": f"{width}×{height} pixels, {labels} labels"}, written | _picture(plot), record, as_json)


@app.command()
def generate(
    graph: Annotated[
        Literal["grid", "cellular", "cell", "erdos-renyi"],
        typer.Argument(help="A square, honeycomb (cellular) or triangular (cell) lattice, or a random graph."),
    ],
    out: Annotated[Path, typer.Option(help="The model, as .uai or .LG; add .gz or .xz to compress it.")],
    nodes: Annotated[int | None, typer.Option(help="Variables.", show_default="the paper's, about 4900")] = None,
    labels: Annotated[int, typer.Option(help="Labels of each variable.")] = 5,
    cost: Annotated[
        Literal["potts", "squared", "absolute"], typer.Option(help="Cost of two adjacent labels.")
    ] = "potts",
    coupling: Annotated[float, typer.Option(help="Multiplies that cost.")] = 1.0,
    degree: Annotated[float, typer.Option(help="Mean degree of the random graph.")] = 4.0,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write one of the paper's synthetic models."""
    from .formats import write_model
    from .generate import generate

    check_outputs([out])
    model = generate(graph, nodes=nodes, labels=labels, cost=cost, coupling=coupling, degree=degree, seed=seed)
    write_model(model, out)
    n, edges = len(model.nodes), model.n_factors
    table = {"Synthetic model": f"{graph}, {n:,} variables, {edges:,} edges, {labels} labels, {cost}", "File": out}
    report(table, {"variables": n, "edges": edges, "labels": labels, "out": str(out)}, as_json=as_json)


@app.command()
def demo(
    out: DemoOut = DEMO_FOLDER,
    threads: Threads = None,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Recover depth from a synthetic stereo pair, and draw it as OUT/mrf.png."""
    from .demo import LABELS, synthetic_pair
    from .plots import plot_disparity
    from .stereo import stereo_model

    picture = plot or out / "mrf.png"
    check_outputs([picture])
    left, right, truth = synthetic_pair(seed)
    model = stereo_model(left, right, labels=LABELS)
    solution = _solve(model, seconds=3.0, threads=threads, seed=seed)
    save_figure(plot_disparity(left, solution, LABELS, truth=truth, title="Left view of a synthetic scene"), picture)
    right_share = float((solution.assignment == truth).mean())
    table = {"Model": f"synthetic stereo, {truth.size:,} pixels, {LABELS} labels"}
    after = {"True disparity": f"found at {right_share:.1%} of the pixels", "Picture": picture}
    _report(solution, table, after, {"accuracy": right_share, "picture": str(picture)}, as_json)


def _compile(method: str = "forest") -> None:
    """Load the kernels, and explain the wait if they must be compiled."""
    from .compiling import on_first_compile
    from .solver import compile_kernels

    with on_first_compile(lambda: note("Compiling the solver. This takes about half a minute, once.")):
        compile_kernels(method)


def _solve(model: "Model", **options: Any) -> "Solution":
    from .solver import solve

    _compile(options.get("method", "forest"))
    with progress("Solving") as update:
        return solve(
            model,
            progress=lambda done, energy, bound: update(done, f"energy {energy:.8g}, bound {bound:.8g}"),
            **options,
        )


def _picture(plot: Path | None) -> dict[str, Any]:
    return {"Picture": plot} if plot else {}


def _report(
    solution: "Solution", above: dict[str, Any], below: dict[str, Any], record: dict[str, Any], as_json: bool
) -> None:
    share = f" ({solution.gap / abs(solution.energy):.2%})" if solution.energy else ""
    table = {
        "Energy": f"{solution.energy:.10g}",
        "Lower bound": f"{solution.lower_bound:.10g}",
        "Gap": "0: proven optimal" if solution.optimal else f"{solution.gap:.6g}{share}: not proven optimal",
        "Seconds": f"{solution.seconds:.2f}" + (" (interrupted)" if solution.interrupted else ""),
    }
    keys = ("energy", "lower_bound", "gap", "optimal", "seconds", "interrupted")
    report(above | table | below, {key: getattr(solution, key) for key in keys} | record, as_json=as_json)
