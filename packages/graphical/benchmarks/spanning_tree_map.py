"""Spanning-tree MAP beside its peers: `make bench M=spanning_tree_map`, about an hour on two cores.

Finished rows are kept in build/bench/spanning_tree_map.json, and a second run goes on from there.
ARGS="grids stereo" runs only those parts, and ARGS="--fresh" forgets the chosen parts' rows first.
"""

import csv
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from mrf_peers import classical, toulbar
from mrf_peers.tables import print_tables

from heptad.graphical import (
    generate,
    plan_pci,
    read_evidence,
    read_model,
    read_network,
    solve,
    stereo_model,
    write_model,
)
from heptad.graphical.spanning_tree_map.formats import find_evidence
from heptad.graphical.spanning_tree_map.solver import cores
from heptad.shared import ComputationError
from heptad.shared.benchmarks import run_rows
from heptad.shared.files import read_bytes, uncompressed_name

DATA = Path(os.environ.get("HEPTAD_DATA", "")) / "mrf"
RESULTS = Path("build/bench/spanning_tree_map.json")
HEPTAD = Path(sys.executable).with_name("heptad")
THREADS = cores()
GRAPHS = ("grid", "cellular", "cell", "erdos-renyi")
PEERS = {
    "ICM": classical.icm,
    "Loopy BP": classical.loopy_bp,
    "TRW-S": classical.trws,
    "α-expansion": classical.expansion,
}


def tuned():
    """Return annealing's settings for each family, as far as the part `tuning` has saved them."""
    return json.loads(RESULTS.read_text()).get("tuning", {}) if RESULTS.exists() else {}


def known(table="best_known.csv"):
    return list(csv.DictReader((DATA / table).read_text().splitlines()))


def is_large_grid(row):
    return "Grids" in row["file"] and int(row["variables"]) >= 400


def load(row):
    path = DATA / row["file"]
    return read_model(path), read_evidence(file) if (file := find_evidence(path)) else {}


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def finite(energy):
    return energy if energy < math.inf else None


@cache
def warm_up():
    model = generate("grid", nodes=16)
    for peer in PEERS.values():
        classical.Race(model, {}, 60, goal=None if peer is not classical.icm else 1e9).run(peer, 1)
    for rule in ("metropolis", "gibbs"):
        classical.Race(model, {}, 0.05).run(classical.annealing, 1, settings=classical.Annealing(rule, 0, False, 1))


def tune_annealing(problems, seconds):
    """Return the settings with the best mean rank on validation problems."""
    warm_up()
    grid = itertools.product(("metropolis", "gibbs"), (-1, 0, 1, 2.5), (False, True), (1, 8))
    options = [classical.Annealing(*values) for values in grid]
    ranks = np.zeros(len(options))
    for model, evidence in problems:
        runs = [classical.Race(model, evidence, seconds).run(classical.annealing, THREADS, settings=o) for o in options]
        energies = np.array([model.energy(x) for x in runs])
        ranks += (energies[:, None] > energies + 1e-6).sum(axis=1)
    return asdict(options[ranks.argmin()])


def tuning():
    rows = [row for row in known() if row["split"] == "validation"]
    yield "grids", lambda: tune_annealing([load(row) for row in rows if is_large_grid(row)], 1.0)
    yield "files", lambda: tune_annealing([load(row) for row in rows if not is_large_grid(row)], 0.15)
    others = [
        (generate(graph, seed=100, cost=cost), {})
        for graph, cost in zip(GRAPHS, ("potts", "squared", "absolute"), strict=False)
    ]
    yield "generated", lambda: tune_annealing(others, 0.3)


def heptad(model, evidence, **options):
    try:
        found = solve(model, evidence=evidence, threads=THREADS, **options)
    except ComputationError:
        return {"energy": None}
    reached = found.trace[np.argmax(found.trace[:, 1] <= found.energy + 1e-6), 0]
    return {
        "energy": found.energy,
        "bound": found.lower_bound,
        "proven": found.optimal,
        "seconds": found.seconds,
        "reached": reached,
    }


def contest(model, evidence, content, suffix, seconds, family, goal=None):
    """Run Heptad and every peer that applies, one after the other. Every energy is computed from the labels."""
    warm_up()
    row = {"Heptad": heptad(model, evidence, seconds=seconds)}
    (answers, proven), spent = timed(lambda: toulbar.run(content, suffix, evidence, seconds, THREADS))
    answers = [x for x in answers if all(x[v] == label for v, label in evidence.items())]
    row["toulbar2"] = {
        "energy": finite(min(map(model.energy, answers), default=math.inf)),
        "proven": proven,
        "seconds": spent,
    }
    settings = classical.Annealing(**tuned()[family])
    for name, peer in ({"Annealing": partial(classical.annealing, settings=settings)} | PEERS).items():
        race = classical.Race(model, evidence, seconds, goal)
        pairwise = (race.g.mate >= 0).all()
        if pairwise or name != "α-expansion":
            x, spent = timed(partial(race.run, peer, THREADS))
            row[name] = {"energy": finite(model.energy(x)), "seconds": spent}
    if pairwise:
        row["spt"] = heptad(model, evidence, method="spt")
    return row


def file_contest(row, seconds):
    path, best, proven = DATA / row["file"], float(row["best_energy"]), row["proven_optimal"] == "yes"
    content, suffix = read_bytes(path, limit=1 << 30), uncompressed_name(path).suffix
    family = "grids" if is_large_grid(row) else "files"
    found = contest(*load(row), content, suffix, seconds, family, best if proven else None)
    return {"best": best, "is_optimum": proven, "split": row["split"], "large_grid": is_large_grid(row), "runs": found}


def short_name(row):
    return uncompressed_name(row["file"]).stem


def files():
    for row in known():
        yield short_name(row), partial(file_contest, row, 10)


def grids():
    for row in filter(is_large_grid, known()):
        yield short_name(row), partial(file_contest, row, 2)


def generated():
    def run(graph, cost, coupling):
        model = generate(graph, cost=cost, coupling=coupling)
        with tempfile.TemporaryDirectory() as folder:
            write_model(model, path := Path(folder) / "model.LG")
            return {"runs": contest(model, {}, path.read_bytes(), ".LG", 2, "generated")}

    for graph, cost in itertools.product(GRAPHS, ("potts", "squared", "absolute")):
        yield f"{graph}, {cost}", partial(run, graph, cost, 1.0)
    # At the paper's coupling most optima have one label everywhere. A weaker one leaves a real choice.
    for graph in GRAPHS:
        yield f"{graph}, potts × 0.3", partial(run, graph, "potts", 0.3)


def command(*arguments):
    """Run `heptad mrf … --json`. Returns its result, with the wall time and peak memory of the whole process."""
    start = time.perf_counter()
    with subprocess.Popen([HEPTAD, "mrf", *map(str, arguments), "--json"], stdout=subprocess.PIPE) as process:
        result = json.loads(process.stdout.read())
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"wall": time.perf_counter() - start, "gigabytes": peak / 1e9}


def stereo():
    from maxflow.fastmin import aexpansion_grid

    pictures = [DATA / f"stereo/motorcycle_{side}.png" for side in ("left", "right")]
    truth = np.load(DATA / "stereo/motorcycle_disp.npz")["arr_0"]

    def scored(model, disparity, true, seconds):
        wrong = (np.abs(disparity - true) > 1)[np.isfinite(true)].mean()
        return {"energy": model.energy(disparity), "seconds": seconds, "wrong": float(wrong)}

    def expansion(model, true):
        labels = np.arange(model.domains[0])
        unary, table = model._graph.unary.reshape(*model.shape, -1), 5.0 * np.minimum(abs(labels[:, None] - labels), 2)
        disparity, seconds = timed(lambda: aexpansion_grid(unary, table))
        return scored(model, disparity, true, seconds)

    def small():
        model, true = stereo_model(*pictures, labels=16, shrink=4), truth[2::4, 2:740:4] / 4
        runs = {"Heptad": [], "α-expansion": []}
        for seed in range(5):
            runs["α-expansion"].append(expansion(model, true))
            found = solve(model, seconds=60, gap=0.003, seed=seed, threads=THREADS)
            runs["Heptad"].append(scored(model, found.assignment, true, found.seconds) | {"bound": found.lower_bound})
        return {
            name: {key: float(np.median([run[key] for run in some])) for key in some[0]} for name, some in runs.items()
        }

    def full():
        solve(generate("grid", nodes=9))  # So that the command finds its kernels compiled.
        with tempfile.TemporaryDirectory() as folder:
            result = command("stereo", *pictures, "--labels", 64, "--out", out := Path(folder) / "disparity.npy")
            model = stereo_model(*pictures, labels=64)
            ours = scored(model, np.load(out), truth, result["wall"])
        ours |= {"bound": result["lower_bound"], "gigabytes": result["gigabytes"]}
        return {"Heptad": ours, "α-expansion": expansion(model, truth)}

    # A child's peak memory starts from its parent's, so the large run comes before this process has grown.
    yield "500×741×64", full
    yield "125×185×16", small


def pci():
    def run(row):
        plan = plan_pci(read_network(DATA / "pci" / row["file"]), seconds=60, threads=THREADS)
        published = {"published": int(row["published_mod_k"]), "published_changes": int(row["published_changes"])}
        found = {key: getattr(plan, key) for key in ("collisions", "changes", "seconds")}
        return {"split": row["split"], "conflicts": len(plan.conflicts), **found, **published}

    for row in known("pci/best_known.csv"):
        yield uncompressed_name(row["file"]).name.removeprefix("pci_"), partial(run, row)


def speed():
    def spt_on_grids_19():
        model = read_model(DATA / "uai/Grids_19.uai.xz")
        return {"seconds": float(np.median([solve(model, method="spt", seed=seed).seconds for seed in range(5)]))}

    def scaling():
        """The two sizes take turns, so that a busy spell of the machine falls on both."""
        tasks = {}
        for nodes in (4900, 49000):
            model = generate("grid", nodes=nodes, coupling=0.3)
            race = classical.Race(model, {}, 1)
            mover, x = race.mover(0), race.unary_minima()
            for name, task in {
                "a sweep of spt": partial(spt_sweep, model),
                "all of spt: ρ, the trees and 20 sweeps": partial(seconds_of, solve, model, method="spt"),
                "400 sweeps of the default": partial(seconds_of, solve, model, sweeps=400),
                "ten forest moves": partial(seconds_of, mover.forests, x, np.zeros(10)),
                "ten passes of the bound": partial(seconds_of, mover.bound, classical.make_dual(race.g), 10, 0),
            }.items():
                tasks.setdefault(name, []).append(task)
        return {
            name: np.median([[task() for task in pair] for _ in range(3)], axis=0).tolist()
            for name, pair in tasks.items()
        }

    def seconds_of(function, *arguments, **options):
        return timed(partial(function, *arguments, **options))[1]

    def spt_sweep(model):
        ends = []
        solve(model, method="spt", sweeps=6, progress=lambda *_: ends.append(time.perf_counter()))
        return float(np.median(np.diff(ends)))

    def start_up():
        names = ("water.uai", "Segmentation_12.uai.xz", "Grids_29.uai.xz")
        runs = {name: [command("solve", DATA / "uai" / name)["wall"] for _ in range(6)][1:] for name in names}
        runs["heptad"] = [timed(lambda: subprocess.run([HEPTAD], capture_output=True, check=True))[1] for _ in range(5)]
        return {name: float(np.median(walls)) for name, walls in runs.items()}

    yield "spt", spt_on_grids_19
    yield "scaling", scaling
    yield "start-up", start_up


def paper():
    """The paper's figures take table entries as costs."""

    def run(name):
        model = read_model(DATA / f"uai/{name}.uai.xz", tables_are_costs=True)
        return {"runs": {"spt": heptad(model, {}, method="spt"), "Heptad": heptad(model, {}, seconds=2)}}

    for name in ("Segmentation_11", "Segmentation_13", "Grids_19"):
        yield name, partial(run, name)


def main():
    parts = (stereo, tuning, speed, grids, generated, paper, files, pci)
    # These parts race annealing, which must have been tuned.
    if {"grids", "generated", "files"} & set(sys.argv) and len(tuned()) < len(list(tuning())):
        sys.argv.insert(1, "tuning")
    results = run_rows(RESULTS.stem, __doc__, parts, needs_data=set(parts), folder="mrf", threads=THREADS)
    print_tables(results)


if __name__ == "__main__":
    main()
