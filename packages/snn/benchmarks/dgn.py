"""DGN on spoken digits: accuracy and robustness beside LIF and an LSTM, and its variance against the formula.

tuning    the peers' settings, chosen on the validation split
speech    five seeds of every model on the test split (runs after tuning)
shipped   the model "digits" on the test split, and its recipe on a speaker that it has not heard
variances simulation against the paper's formula, on synthetic neurons
"""

import csv
import json
import os
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import real_sets
import soundfile
import torch
from resumable import run_parts
from torch import nn

from heptad.shared import training as loop
from heptad.snn import DGN, evaluate, fit, load_model, train
from heptad.snn.data import read_splits
from heptad.snn.dgn import simulate_variance, variance
from heptad.snn.recipes import recipe
from heptad.snn.robustness import measure_robustness
from heptad.snn.scoring import accuracy

SEEDS, EPOCHS, EPSILON = range(5), 20, 0.01
NOISE = {"added": (0.02, 0.05, 0.1), "dropped": (0.3, 0.5)}
REGULARISERS = {
    "none": {"label_smoothing": 0.0, "weight_decay": 0.0, "dropout": 0.0},
    "smoothing, decay": {"label_smoothing": 0.1, "weight_decay": 0.1, "dropout": 0.0},
    "DGN's": {"label_smoothing": 0.1, "weight_decay": 0.1, "dropout": 0.2},
}
LIF = {"neuron": "lif", "layers": "128", "reset": "subtract", "beta": 0.9}
load = cache(partial(real_sets.load, "fsdd"))
chosen = {}


class LSTM(nn.Module):
    """64 cells, which have 33,930 parameters with their readout. The DGN has 18,944."""

    def __init__(self, dropout):
        super().__init__()
        self.cells, self.readout = nn.LSTM(64, 64), nn.Sequential(nn.Dropout(dropout), nn.Linear(64, 10))

    def forward(self, x, lengths=None):
        return self.readout(self.cells(x.float())[0].mean(0))


def train_lstm(seed, learning_rate, label_smoothing, weight_decay, dropout):
    training, validation, _ = load()
    torch.manual_seed(seed)
    network, labels = LSTM(dropout), torch.from_numpy(training.labels)

    def step(batch):
        scores = network(torch.from_numpy(training.batch(batch.indices)))
        loss = nn.functional.cross_entropy(scores, labels[batch.indices], label_smoothing=label_smoothing)
        loss.backward()
        return loss

    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=weight_decay, fused=True)
    options = {"samples": len(training), "batch_size": 32, "epochs": EPOCHS, "clip": 1.0, "seed": seed, "device": "cpu"}
    loop.train(network, step, optimizer=optimizer, validate=lambda: {"score": accuracy(network, validation)}, **options)
    return network


def trained(seed, neuron, **options):
    if neuron == "lstm":
        return train_lstm(seed, **options)
    training, validation, _ = load()
    design = recipe(training.encoding, 10, neuron=neuron, **options)
    return fit(*design, training, validation, epochs=EPOCHS, seed=seed, device="cpu").network


def trial(options):
    """Score settings as DGN's were scored: clean, with 2% and 5% added, and with 30% dropped."""
    network = trained(100, **options)
    conditions = measure_robustness(network, load()[1], added=(0.02, 0.05), dropped=(0.3,), epsilons=(), repeats=2)
    return {"options": options, "score": float(np.mean([c.accuracy for c in conditions[:4]]))}


def search(candidates):
    trials = [trial(options) for options in candidates]
    return {"best": max(trials, key=lambda row: row["score"])["options"], "trials": trials}


def tune():
    grid = [{"learning_rate": rate, **more} for rate in (0.003, 0.01) for more in REGULARISERS.values()]
    lif = search([LIF | options | {"readout_gain": gain} for options in grid for gain in (5, 20)])
    lif = search([lif["best"] | more for more in ({}, {"bias": True}, {"threshold": 0.5}, {"threshold": 2.0})]) | {
        "first_trials": lif["trials"]
    }
    leak = search([lif["best"] | {"beta": beta} for beta in (0.5, 0.71, 0.8, 0.9, 0.95, 0.98)])
    return {"LIF": lif, "LIF, leak tuned": leak, "LSTM": search([{"neuron": "lstm", **options} for options in grid])}


def tuning():
    yield "peers", tune


def one_seed(seed):
    peers = {name: row["best"] for name, row in chosen.items()}
    models = {
        "LSTM": peers["LSTM"],
        "LIF": peers["LIF"],
        "LIF, leak tuned": peers["LIF, leak tuned"],
        "LIF, twice the width": peers["LIF"] | {"layers": "256"},
        "s-DGN": {"neuron": "sdgn"},
        "DGN": {"neuron": "dgn"},
        "DGN, linear readout": {"neuron": "dgn", "readout": "linear", "readout_gain": 5.0},
        "DGN, recurrent": {"neuron": "dgn", "layers": "r128"},
    }
    rows, test, lstm = {}, load()[2], None
    for name, options in models.items():
        began = time.process_time()
        network = trained(seed, **options)
        row = rows[name] = {"CPU s": time.process_time() - began}
        lstm = network if lstm is None else lstm
        for c in measure_robustness(network, test, **NOISE, epsilons=(EPSILON,), repeats=3, seed=seed):
            levels = [f"{level:g}" for level in (c.added, c.dropped) if level]
            row[" ".join([c.kind, *levels])] = 100 * c.accuracy
        made = measure_robustness(network, test, added=(), dropped=(), epsilons=(EPSILON,), attacker=lstm, seed=seed)
        row["pgd on the LSTM"] = 100 * made[-1].accuracy
    return rows


def speech():
    path = Path("build/bench/dgn.json")
    if "tuning" not in (saved := json.loads(path.read_text()) if path.exists() else {}):
        raise SystemExit("Run the part tuning first.")
    chosen.update(saved["tuning"]["peers"])
    for seed in SEEDS:
        yield str(seed), partial(one_seed, seed)


def unheard(speaker):
    parts = read_splits(Path(os.environ["HEPTAD_DATA"], "snn/fsdd"), trim=True)
    own = {name: np.array([f"_{speaker}_" in file for file in part.names]) for name, part in parts.items()}
    model = train(parts["train"].take(~own["train"]), neuron="dgn", epochs=EPOCHS, device="cpu")
    return 100 * evaluate(model, parts["test"].take(own["test"])).accuracy


def in_a_room(decibels, split="test"):
    """Each take with a second of white noise on either side and over it, and an offset. The noise is synthetic."""
    folder, generator = Path(os.environ["HEPTAD_DATA"], "snn/fsdd"), np.random.default_rng(0)
    rows = [row for row in csv.DictReader((folder / "index.csv").read_text().splitlines()) if row["split"] == split]
    with tempfile.TemporaryDirectory() as noisy:
        for row in rows[:: len(rows) // 300]:
            wave, rate = soundfile.read(folder / f"{row['speaker']}.flac", int(row["length"]), int(row["start"]))
            wave = np.pad((wave - wave.mean()) / np.abs(wave).max(), rate)
            wave += 0.02 + generator.normal(0, 10 ** (decibels / 20), len(wave))
            soundfile.write(Path(noisy, row["name"]).with_suffix(".wav"), wave / 2, rate)
        return 100 * evaluate(load_model("digits"), noisy, labels="name").accuracy


def shipped():
    yield "digits", lambda: 100 * evaluate(load_model("digits"), Path(os.environ["HEPTAD_DATA"], "snn/fsdd")).accuracy
    for decibels in (-50, -40, -30):
        yield f"digits, noise at {decibels} dB", partial(in_a_room, decibels)
    for speaker in ("george", "jackson", "lucas", "nicolas", "theo", "yweweler"):
        yield f"without {speaker}", partial(unheard, speaker)


def ratios(seed, shared):
    torch.manual_seed(seed)
    layer = DGN(16, 8, gate="clamp", alpha=0.0, leak=0.5, dt=0.005).double()
    layer.weight.data.uniform_(-0.3, 1)
    layer.conductance.data.uniform_(0, 0.25)
    mean, noise = torch.rand(16, dtype=torch.float64) + 0.2, torch.full((16,), 0.01, dtype=torch.float64)
    gated = variance(layer.weight, layer.conductance, 0.5, mean, noise, shared=shared)
    plain = variance(layer.weight, 0 * layer.conductance, 0.5, mean, noise, shared=shared)
    simulate = partial(simulate_variance, layer, mean, noise, shared=shared, steps=40_000, trials=128, seed=seed)
    row = {"DGN": (simulate() / gated).tolist(), "DGN / LIF": (gated / plain).tolist()}
    layer.conductance.data.zero_()
    return row | {"LIF": (simulate() / plain).tolist()}


def variances():
    for source in ("shared", "independent"):
        for seed in SEEDS:
            yield f"{source} {seed}", partial(ratios, seed, source == "shared")


def main():
    results = run_parts("dgn", __doc__, [tuning, speech, shipped, variances], needs_data=[tuning, speech, shipped])
    print(results.get("shipped", ""))
    for name, row in results.get("tuning", {}).get("peers", {}).items():
        print(name, row["best"])
    if seeds := list(results.get("speech", {}).values()):
        columns = list(seeds[0]["DGN"])
        print(f"\n| Mean ± sd of {len(seeds)} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for name in seeds[0]:
            values = np.array([[seed[name][column] for column in columns] for seed in seeds])
            cells = (f"{column.mean():.1f} ± {column.std(ddof=len(seeds) > 1):.1f}" for column in values.T)
            print(f"| {name} | {' | '.join(cells)} |")
    for source in ("shared", "independent"):
        if rows := [row for key, row in results.get("variances", {}).items() if key.startswith(source)]:
            spans = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
            print(source, {key: np.quantile(span, [0, 0.5, 1]).round(4).tolist() for key, span in spans.items()})


if __name__ == "__main__":
    main()
