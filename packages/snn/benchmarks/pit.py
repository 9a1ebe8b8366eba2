"""PIT beside integer LIF, binary LIF and ReLU in one network: `make bench M=pit`, about an hour on one core.

For a seed, all neurons start from the same weights and see the same batches. The epoch is chosen on validation data.
Times are CPU seconds on one thread, with validation. Finished rows are kept in build/bench/pit.json, and a second run
goes on from there. ARGS="nmnist fsdd" runs only those parts, and ARGS="--fresh" forgets their rows first.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import real_sets
from resumable import run_parts

from heptad.shared.pictures import save_figure
from heptad.snn import pit
from heptad.snn.architecture import Architecture
from heptad.snn.data import read_splits
from heptad.snn.model import load_model
from heptad.snn.pit.recipe import recipe
from heptad.snn.scoring import accuracy, logits
from heptad.snn.settings import Settings
from heptad.snn.training import fit

# A part's data, epochs and seeds.
PARTS = {
    "cifar10": ("cifar10", 16, 5),
    "nmnist": ("nmnist", 5, 5),
    "fsdd": ("fsdd", 4, 5),
    "four_steps": ("cifar10", 16, 5),
}
BITS = (None, 24, 16, 8)
NEURONS = {
    "PIT": {"neuron": "pit"},
    "Integer LIF": {"neuron": "integer"},
    "ReLU": {"neuron": "relu"},
    "Binary LIF": {"neuron": "lif"},
    "Binary LIF, T = 4": {"neuron": "lif", "steps": 4},
}
# What a peer did better with than the recipe, on validation data.
TUNED = {("cifar10", "Binary LIF"): {"threshold": 0.5}, ("cifar10", "Binary LIF, T = 4"): {"threshold": 0.5}}
load = cache(real_sets.load)


def measure(part, name, seed):
    data, epochs, _ = PARTS[part]
    training, validation, test = load(data)
    structure, settings = recipe(training.encoding)
    given = {"shape": training.encoding.shape, "classes": 10, "still": training.encoding.still}
    architecture = Architecture(**given | structure | NEURONS[name] | TUNED.get((data, name), {}))
    settings = Settings(**settings)
    began = time.process_time()
    model = fit(architecture, settings, training, validation, epochs=epochs, seed=seed, device="cpu")
    network, seconds = model.network, time.process_time() - began
    chosen = logits(network, test).argmax(1).numpy()
    row = {"test": 100 * np.mean(chosen == test.labels), "validation": 100 * model.validation["accuracy"]}
    row |= {"seconds": seconds, **pit.synaptic_operations(network, validation)}
    if part == "four_steps":
        return row
    if architecture.neuron in ("pit", "integer"):
        row |= pit.summarise(network, validation)
    if architecture.neuron == "pit":
        row["folded"] = {}
        for bits in BITS:
            folded = pit.fold(network, bits=bits).logits(test).argmax(1)
            row["folded"][str(bits)] = {"same": np.mean(folded == chosen), "test": np.mean(folded == test.labels)}
    if architecture.neuron == "pit" and data == "cifar10":
        row["oscillation"] = {
            str(size): pit.oscillation(network, training, settings, correction=size, seed=seed) for size in (0, 0.01, 1)
        }
    if architecture.neuron == "pit" and seed == 0:
        save_figure(pit.plot_scales(network, validation), f"build/bench/pit-{data}.png")
    return row


def rows(part, names):
    for seed in range(PARTS[part][2]):
        for name in names:
            yield f"{name}/{seed}", partial(measure, part, name, seed)


def cifar10():
    yield from rows("cifar10", list(NEURONS)[:4])


def nmnist():
    yield from rows("nmnist", list(NEURONS)[:4])


def fsdd():
    yield from rows("fsdd", list(NEURONS)[:2])


def command():
    """The command with its defaults for five minutes, once. It validates on a tenth of the 8,000 images."""

    def run():
        archive = Path(os.environ["HEPTAD_DATA"], "snn", "cifar10", "cifar10_jpeg_subset.tar.xz")
        with tempfile.TemporaryDirectory() as folder:
            before, out = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), Path(folder, "model")
            words = ["snn", "train", archive, "--neuron", "pit", "--minutes", "5", "--device", "cpu", "--out", out]
            subprocess.run([Path(sys.executable).with_name("heptad"), *words], check=True, capture_output=True)
            seconds, model = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, load_model(out)
        test = read_splits(archive, encoding=model.encoding)["test"]
        return {"test": 100 * accuracy(model.network, test), "epochs": model.history[-1]["epoch"], "seconds": seconds}

    yield "five minutes", run


def four_steps():
    yield from rows("four_steps", ["Binary LIF, T = 4"])


def spread(values, digits=1):
    values = np.array(list(values), float)
    return f"{values.mean():,.{digits}f}" + (f" ± {values.std(ddof=1):,.{digits}f}" if len(values) > 1 else "")


def table(title, header, lines):
    print(f"\n{title}\n\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for line in lines:
        print("| " + " | ".join(map(str, line)) + " |")


def print_accuracy(part, runs):
    def line(name, own):
        pairs = zip(runs.get("PIT", []), own, strict=False)
        lead = spread(ours["test"] - row["test"] for ours, row in pairs) if name != "PIT" and "PIT" in runs else ""
        scores = [spread(row[key] for row in own) for key in ("test", "validation")]
        costs = ("spikes", "synaptic_operations", "multiply_accumulates", "seconds")
        return name, len(own), *scores, lead, *(f"{np.mean([row[key] for row in own]):,.0f}" for key in costs)

    header = ["Neuron", "Seeds", "Test, %", "Validation, %", "PIT's lead", "Spikes", "Synaptic operations", "MACs", "s"]
    table("{}, {} epochs".format(*PARTS[part]), header, [line(*pair) for pair in runs.items()])


def print_layers(data, runs):
    lines = []
    for name in {"PIT", "Integer LIF"} & set(runs):
        for i, own in enumerate(zip(*(row["layers"] for row in runs[name]), strict=True), 1):
            sizes = ("capacity_bits", "binary_capacity_bits", "entropy_bits")
            bits = [f"{np.mean([row[key] / row['neurons'] for row in own]):.2f}" for key in sizes]
            shares = [spread(100 * row[key] for row in own) for key in ("quantisation_error", "saturated")]
            scale = " / ".join(f"{a:.2f}" for a in np.mean([row["scale"] for row in own], 0))
            lines.append([i, name, own[0]["neurons"], *bits, *shares, scale])
    header = ["Layer", "Neuron", "N", "Capacity", "Binary", "Entropy", "Error, %", "Saturated, %", "a: min/median/max"]
    table(f"{data}, bits per neuron on validation data", header, sorted(lines))


def print_folding(data, own):
    lines = []
    for bits in BITS:
        same, test = ([100 * row["folded"][str(bits)][key] for row in own] for key in ("same", "test"))
        lines.append([f"{bits} bits" if bits else "float64", spread(same, 2), f"{min(same):.2f}", spread(test)])
    table(f"{data}, folded", ["Weights", "Same class, %", "Worst seed", "Test, %"], lines)


def print_oscillation(own):
    keys = ("changed", "flipped_back")
    lines = [
        [size, *(spread((100 * row["oscillation"][size][key] for row in own), 3) for key in keys)]
        for size in own[0]["oscillation"]
    ]
    table("cifar10, counts per update", ["λ", "Changed, %", "Flipped back, %"], lines)


def print_tables(results):
    for part, (data, _, _) in PARTS.items():
        runs = {}
        for key, row in results.get(part, {}).items():
            runs.setdefault(key.partition("/")[0], []).append(row)
        if runs:
            print_accuracy(part, runs)
        if "PIT" in runs and part != "four_steps":
            print_layers(data, runs)
            print_folding(data, runs["PIT"])
        if "PIT" in runs and part == "cifar10":
            print_oscillation(runs["PIT"])
    for row in results.get("command", {}).values():
        print("\nThe command, five minutes: {test:.1f}%, {epochs:.0f} epochs, {seconds:.0f} CPU seconds".format(**row))


if __name__ == "__main__":
    parts = [cifar10, command, nmnist, fsdd, four_steps]
    print_tables(run_parts("pit", __doc__, parts, needs_data=parts))
