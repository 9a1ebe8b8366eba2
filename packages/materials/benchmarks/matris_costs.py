"""The parts of the MatRIS benchmark that train nothing: agreement, speed, scaling and smoothness."""

import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from matris_sets import split

from heptad.materials import MatRISCalculator
from heptad.materials.matris import predict
from heptad.materials.matris.architecture import PRESETS
from heptad.materials.matris.preparing import fresh_model
from heptad.materials.properties import Conditions, simulate


def silicon(*repeats):
    atoms = bulk("Si", cubic=True).repeat(repeats)
    atoms.rattle(0.1, seed=0)
    return atoms


def race(runners, turns):
    """Return the median CPU seconds of functions that take turns, after a first call of each."""
    seconds = {name: [] for name in runners}
    for _ in range(turns + 1):
        for name, run in runners.items():
            began = time.process_time()
            run()
            seconds[name].append(time.process_time() - began)
    return {name: float(np.median(own[1:])) for name, own in seconds.items()}


def against_authors(name, atoms, turns):
    from matris_peers import structure_of, twins

    (theirs, ours), structure = twins(PRESETS[name]), structure_of(atoms)
    graph = theirs.graph_converter(structure)
    wanted = theirs([graph], task="efsm")
    ours.calculate(atoms)
    row = {
        "atoms": len(atoms),
        "energy": abs(ours.results["energy"] / len(atoms) - wanted["e"].item()),
        "forces": float(np.abs(ours.results["forces"] - wanted["f"][0].numpy()).max()),
        "largest_force": float(np.abs(ours.results["forces"]).max()),
    }
    runners = {
        "ours": partial(ours.calculate, atoms),
        "their_network": partial(theirs, [graph], task="efsm"),
        "their_graph": partial(theirs.graph_converter, structure),
    }
    return row | race(runners, turns)


def against_chgnet():
    from matris_peers import chgnet, structure_of

    atoms = split("Si")[2][9]
    ours = MatRISCalculator("si", device="cpu")
    theirs = partial(chgnet().predict_structure, structure_of(atoms), task="efs")
    return race({"ours": partial(ours.calculate, atoms), "chgnet": theirs}, 15)


def speed():
    frame = split("Si")[2][9]
    yield "small", partial(against_authors, "small", frame, 21)
    yield "paper-s", partial(against_authors, "paper-s", frame, 3)
    yield "paper", partial(against_authors, "paper", silicon(2, 1, 1), 3)
    yield "chgnet", against_chgnet


SIZES = [(2, 2, 2), (4, 2, 2), (4, 4, 2), (4, 4, 4), (8, 4, 4), (8, 8, 4), (8, 8, 8), (16, 16, 20)]


def peak_memory():
    """Print the bytes that one call adds to the process at its peak, for each size. Linux only."""
    calculator = MatRISCalculator("si", device="cpu")
    calculator.calculate(silicon(1, 1, 1))
    for size in SIZES:
        atoms = silicon(*size)
        Path("/proc/self/clear_refs").write_text("5")
        before = Path("/proc/self/status").read_text()
        calculator.calculate(atoms)
        after = Path("/proc/self/status").read_text()
        print(1024 * (int(re.search(r"VmHWM:\s*(\d+)", after)[1]) - int(re.search(r"VmRSS:\s*(\d+)", before)[1])))


def by_size():
    calculator, cells = MatRISCalculator("si", device="cpu"), [silicon(*size) for size in SIZES]
    # Each size is called several times in a row, as in dynamics, and the sizes take turns.
    rounds = [
        [race({0: partial(calculator.calculate, a)}, max(1, 512 // len(a)))[0] for a in cells[:-1]] for _ in "123"
    ]
    seconds = [*np.median(rounds, 0).tolist(), race({0: partial(calculator.calculate, cells[-1])}, 1)[0]]
    # With this threshold, freed arrays go back to the system at once, and the resident size is what is in use.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0"}
    printed = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, check=True).stdout
    row = {"atoms": [len(atoms) for atoms in cells], "seconds": seconds, "bytes": [*map(int, printed.split())]}
    fits = {key: np.polyfit(np.log(row["atoms"][:-1]), np.log(row[key][:-1]), 1)[0] for key in ("seconds", "bytes")}
    return row | {"slopes": fits}


def scaling():
    yield "si", by_size


def jumps(model, dtype):
    """Return the largest change of the energy in 20 clusters, as an atom moves 4·10⁻⁸ Å across each cutoff."""
    calculator, generator = MatRISCalculator(model, device="cpu", dtype=dtype), np.random.default_rng(0)
    design, largest = calculator.model.network.design, {}
    for name in ("cutoff", "angle_cutoff"):
        changes = []
        for _ in range(20):
            others = np.array([[1.6, 1.7, 0], [1.7, -1.2, 1.1]]) + generator.normal(0, 0.1, (2, 3))
            sides = [[[side - getattr(design, name), 0, 0], [0, 0, 0], *others] for side in (-2e-8, 2e-8)]
            changes.append(np.ptp([calculator.get_potential_energy(Atoms("Si4", positions)) for positions in sides]))
        largest[name] = float(max(changes))
    return largest


def published():
    model = fresh_model(PRESETS["small"].published(), 0)
    model.elements, model.labels = ("Si",), ("energy",)
    return model


def in_a_batch(dtype):
    """Return the largest differences between a batch and its structures alone, in eV/atom and eV/Å."""
    structures = [Atoms("Si"), Atoms("Si2", [[0, 0, 0], [0, 0, 2.3]]), bulk("Si"), *split("Si")[1][:5]]
    together = predict("si", structures, device="cpu", dtype=dtype)
    pairs = [(a, *predict("si", a, device="cpu", dtype=dtype)) for a in together]
    return {
        "energy": max(abs(a.get_potential_energy() - b.get_potential_energy()) / len(a) for a, b in pairs),
        "forces": float(max(np.abs(a.get_forces() - b.get_forces()).max() for a, b in pairs)),
    }


def drift(timestep):
    """Return the furthest that the total energy goes in 0.8 ps, in eV/atom, from velocities drawn at 2,000 K."""
    conditions = Conditions(ensemble="nve", temperature=2000, timestep=timestep, log_interval=round(4 / timestep))
    return simulate(silicon(2, 2, 2), "si", conditions, steps=round(800 / timestep), device="cpu").excursion


def smoothness():
    for dtype in ("float64", "float32"):
        yield f"jump, si, {dtype}", partial(jumps, "si", dtype)
        yield f"batch, si, {dtype}", partial(in_a_batch, dtype)
    yield "jump, published form with random weights, float64", lambda: jumps(published(), "float64")
    for timestep in (4, 2, 1):
        yield f"drift, {timestep} fs", partial(drift, timestep)


if __name__ == "__main__":
    peak_memory()
