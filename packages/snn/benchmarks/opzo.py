"""OPZO beside OTTT, random feedback and the one-point estimate: accuracy, gradients, memory and a stream.

For a seed, all rules start from the same weights and see the same batches. Times are CPU seconds on one thread, with
validation. Each rule has the settings of its recipe. `variants` and `stream` do not touch the test data.
"""

import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import real_sets
import torch
from resumable import run_parts

from heptad.snn.architecture import Architecture
from heptad.snn.network import Network
from heptad.snn.opzo import Learner, Stream, analyse
from heptad.snn.opzo.recipe import recipe
from heptad.snn.scoring import accuracy, logits
from heptad.snn.settings import Settings
from heptad.snn.training import bptt_loss, fit

SEEDS = 5
EPOCHS = {"mnist": 20, "cifar10": 10, "nmnist": 10, "fsdd": 6}
RULES = {rule: {"rule": rule} for rule in ("ottt", "opzo", "dfa", "zo")}
EXTRAS = {"opzo+LL": {"rule": "opzo", "local_loss": 1.0}, "opzo+IGL": {"rule": "opzo", "intermediate": 2}}
VARIANTS = {
    "the recipe": {},
    "Gaussian noise": {"distribution": "gaussian"},
    "noise on a sphere": {"distribution": "sphere"},
    "noise on the potentials": {"perturb": "potentials"},
    "no antithetic pairs": {"antithetic": False},
    "α from 0.2 to 0.01": {"noise": (0.2, 0.01)},
    "λ = 0.9": {"momentum": 0.9},
    "an update at every step": {"every_step": True},
}
load = cache(real_sets.load)


def train(training, validation, changes, seed, **budget):
    structure, settings = recipe(training.encoding, "small", None, changes["rule"])
    architecture = Architecture(shape=training.encoding.shape, classes=10, still=training.encoding.still, **structure)
    arguments = architecture, Settings(**settings | changes), training, validation.take(slice(2))
    # Loading the compiled loops is no part of any one rule's time.
    fit(*arguments, updates=1, device="cpu")
    start = time.process_time()
    model = fit(*arguments[:3], validation, **budget, seed=seed, device="cpu")
    return model, time.process_time() - start


def scored(name, rule, seed):
    training, validation, test = load(name)
    changes = (RULES | EXTRAS)[rule]
    model, seconds = train(training, validation, changes, seed, epochs=EPOCHS[name])
    row = {"test": accuracy(model.network, test), "validation": model.validation["accuracy"], "seconds": seconds}
    if seed == 0 and rule in ("opzo", "dfa") and training.encoding.still:
        row["analysis"] = analyse(model, training)
    return row


def rows(name, rules):
    for seed in range(SEEDS):
        for rule in rules:
            yield f"{rule} {seed}", partial(scored, name, rule, seed)


def mnist():
    return rows("mnist", RULES)


def cifar10():
    return rows("cifar10", RULES | EXTRAS)


def nmnist():
    return rows("nmnist", RULES)


def fsdd():
    return rows("fsdd", RULES)


def in_a_minute():
    training, validation, test = load("mnist")
    model, seconds = train(training, validation, RULES["opzo"], 0, minutes=1)
    return {"test": accuracy(model.network, test), "epochs": model.history[-1]["epoch"], "seconds": seconds}


def minute():
    yield "opzo", in_a_minute


def variant(changes):
    training, validation, _ = load("mnist")
    model, seconds = train(training, validation, RULES["opzo"] | changes, 0, epochs=5)
    cosines = analyse(model, training, batches=10)["rules"]["opzo"]["feedback_cosine"]
    return {"validation": model.validation["accuracy"], "cosines": cosines, "seconds": seconds}


def variants():
    for name, changes in VARIANTS.items():
        yield name, partial(variant, changes)


def new_speaker(speaker):
    """Train without a speaker. Then, for each of that speaker's recordings, predict it and only then learn from it."""
    training, validation, _ = load("fsdd")
    own, own_validation = (np.array([speaker in name for name in part.names]) for part in (training, validation))
    model, _ = train(training.take(~own), validation.take(~own_validation), RULES["opzo"], 0, epochs=EPOCHS["fsdd"])
    heard = training.take(np.random.default_rng(0).permutation(np.flatnonzero(own)))
    frozen = logits(model.network, heard).argmax(1).numpy() == heard.labels
    stream, right, seconds = Stream(model), [], 0.0
    for i, label in enumerate(heard.labels):
        frames = heard.batch([i])[: heard.lengths[i], 0]
        stream.feed(frames)
        right.append(stream.prediction == model.classes[label])
        stream.reset()
        start = time.process_time()
        stream.feed(frames, label)
        stream.reset()
        seconds += time.process_time() - start
    late = slice(len(heard) // 2, None)
    return {"frozen": frozen[late].mean(), "stream": np.mean(right[late]), "ms": 1000 * seconds / heard.lengths.sum()}


def stream():
    for speaker in ("george", "nicolas"):
        yield speaker, partial(new_speaker, speaker)


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak(rule, steps):
    """Return how far one batch's gradient raises the process's resident memory, in MB, with the input in place."""
    torch.manual_seed(0)
    network = Network(Architecture(shape=(700,), classes=20, layers="256,256", reset="immediate", norm="weight"))
    settings, labels = Settings(rule=rule), torch.randint(20, (64,))
    x = torch.empty(steps, 64, 700, dtype=torch.uint8).bernoulli_(0.05)

    def gradient(x):
        if rule == "bptt":
            bptt_loss(network, settings, x, labels, None).backward()
        else:
            Learner(network, settings).accumulate(x, labels)
        network.zero_grad()

    gradient(x[:2])
    # Linux starts this process's high-water mark afresh.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    gradient(x)
    return (resident("VmHWM") - before) / 1e6


def peak_alone(rule, steps):
    # glibc then returns each freed block of 4 kB or more, so the run cannot hide in what the warm-up left behind.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "4096"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(peak, rule, steps).result()


def memory():
    for rule in ("opzo", "bptt"):
        for steps in (10, 100, 1000):
            yield f"{rule} {steps}", partial(peak_alone, rule, steps)


def table(title, header, lines):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for line in lines:
        print(f"| {' | '.join(line)} |")


def listed(values, form):
    return ", ".join("none" if value is None else format(value, form) for value in values)


def summary(part, rule):
    found = [row for key, row in part.items() if key.split()[0] == rule]
    if not found:
        return ""
    scores, seconds = [100 * row["test"] for row in found], np.mean([row["seconds"] for row in found])
    spread = f" ± {np.std(scores, ddof=1):.1f}" if len(found) > 1 else ""
    return f"{np.mean(scores):.1f}{spread} ({seconds:.0f} s{f', {len(found)} seeds' if len(found) < SEEDS else ''})"


def report(results):
    if names := [name for name in EPOCHS if name in results]:
        lines = [[rule, *(summary(results[name], rule) for name in names)] for rule in RULES | EXTRAS]
        table("Test accuracy, %", ["Rule", *(f"{name}, {EPOCHS[name]} epochs" for name in names)], lines)
    if row := results.get("minute", {}).get("opzo"):
        print(f"\nA minute on mnist: {100 * row['test']:.1f}%, {row['epochs']:.0f} epochs, {row['seconds']:.0f} CPU s")
    for name in names:
        found = {rule: results[name].get(f"{rule} 0", {}).get("analysis") for rule in ("opzo", "dfa")}
        if all(found.values()):
            lines = []
            for rule in RULES:
                # Random feedback is aligned only with the weights that it has trained.
                analysis = found["dfa" if rule == "dfa" else "opzo"]
                row = analysis["rules"][rule]
                cosines = [listed(row.get(key, []), ".2f") for key in ("cosine", "feedback_cosine")]
                lines.append([rule, listed(row["variance"], ".1e"), *cosines, f"{analysis['operations'][rule]:,}"])
            header = ["Rule", "Variance", "Cosine with ottt", "Feedback's cosine", "Multiplications"]
            table(f"Gradients by layer on {name}", header, lines)
    if part := results.get("variants"):
        lines = [[key, f"{100 * row['validation']:.1f}", listed(row["cosines"], ".2f")] for key, row in part.items()]
        table("Variants on mnist, 5 epochs, one seed", ["Variant", "Validation, %", "Feedback's cosine"], lines)
    if part := results.get("stream"):
        lines = [
            [key, f"{100 * row['frozen']:.1f}", f"{100 * row['stream']:.1f}", f"{row['ms']:.2f}"]
            for key, row in part.items()
        ]
        table("A new speaker's later recordings, %", ["Speaker", "Frozen", "Stream", "ms a labelled step"], lines)
    if part := results.get("memory"):
        table("Peak memory beyond the input", ["Rule and steps", "MB"], [[k, f"{v:.2f}"] for k, v in part.items()])


if __name__ == "__main__":
    real = [mnist, cifar10, nmnist, fsdd, minute, variants, stream]
    report(run_parts("opzo", __doc__, [*real, memory], needs_data=real))
