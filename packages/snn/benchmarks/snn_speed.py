"""Heptad's speed beside snnTorch and SpikingJelly, at equal spikes and threads. Run it on a quiet machine.

layer     one LIF layer, forward and backward, on synthetic currents
compiled  the same beside snnTorch under torch.compile, which needs a C++ compiler
epoch     an epoch of two layers of 128, on speech and on N-MNIST
gated     an epoch of DGN beside our LIF
scaling   our layer's time at ten times the steps, samples and neurons

Rivals take turns within each of five seeds, and a ratio is that of their times in one seed.
"""

import time
from functools import cache, partial

import numpy as np
import real_sets
import snntorch
import torch
from resumable import run_parts
from spikingjelly.activation_based import neuron, surrogate

from heptad.snn import LIF, Architecture, Network, Settings, fit

SEEDS, BETA = range(5), 0.9
SHAPES = {"80×32×128": (80, 32, 128), "250×64×256": (250, 64, 256)}
load = cache(real_sets.load)


def looped(cell):
    def sequence(x):
        mem, spikes = torch.zeros_like(x[0]), []
        for frame in x.unbind():
            spk, mem = cell(frame, mem)
            spikes.append(spk)
        return torch.stack(spikes)

    return sequence


def jelly():
    options = {"decay_input": False, "v_reset": None, "detach_reset": True, "surrogate_function": surrogate.ATan()}
    node = neuron.LIFNode(1 / (1 - BETA), step_mode="m", **options)

    def sequence(x):
        node.reset()
        return node(x)

    return sequence


def median_time(function, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def both_ways(sequence, x, gradient):
    spikes = sequence(x)
    return spikes, torch.autograd.grad(spikes, x, gradient)[0]


def race(shape, threads, peers):
    """`peers` gives for each name a function of a sequence, and the reset that it uses."""
    torch.set_num_threads(threads)
    row = {"ms": {name: [] for name in ("Heptad", *peers)}, "same spikes": {}, "gradient error": {}}
    for seed in SEEDS:
        torch.manual_seed(seed)
        x, gradient = (0.5 * torch.randn(shape) + 0.1).requires_grad_(), torch.randn(shape)
        for name, (sequence, reset) in ({"Heptad": (LIF(BETA).sequence, "subtract")} | peers).items():
            theirs = both_ways(sequence, x, gradient)
            ours = both_ways(LIF(BETA, reset_mechanism=reset).sequence, x, gradient)
            row["same spikes"].setdefault(name, []).append(float((ours[0] == theirs[0]).double().mean()))
            row["gradient error"].setdefault(name, []).append(float((ours[1] - theirs[1]).norm() / theirs[1].norm()))
            del ours, theirs
            row["ms"][name].append(1000 * median_time(partial(both_ways, sequence, x, gradient), 7))
    torch.set_num_threads(1)
    return row


def layer():
    for name, shape in SHAPES.items():
        for threads in (1, 2):
            peers = {"snnTorch": (looped(snntorch.Leaky(BETA)), "subtract"), "SpikingJelly": (jelly(), "immediate")}
            yield f"{name}, {threads} threads", partial(race, shape, threads, peers)


def race_compiled(shape, whole):
    torch.compiler.reset()
    cell = snntorch.Leaky(BETA)
    sequence = torch.compile(looped(cell), dynamic=False) if whole else looped(torch.compile(cell, dynamic=False))
    x = torch.randn(shape, requires_grad=True)
    first = median_time(partial(both_ways, sequence, x, torch.ones(shape)), 1)
    return race(shape, 1, {"snnTorch": (sequence, "subtract")}) | {"first call, s": first}


def compiled():
    for whole in (False, True):
        for name, shape in SHAPES.items():
            yield f"{name}, {'the whole loop' if whole else 'each step'} compiled", partial(race_compiled, shape, whole)


def peer_logits(network, layers, x):
    """The peers' quickest form: each linear layer takes all steps at once, outside the loop over time."""
    for synapse, sequence in zip(network.stages[::2], layers, strict=True):
        x = sequence(torch.nn.functional.linear(x, synapse.weight, synapse.bias))
    return torch.nn.functional.linear(x.mean(0), network.readout.weight, network.readout.bias)


def peer_epoch(network, layers, batches, rate):
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    for x, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer_logits(network, layers, x), labels).backward()
        optimizer.step()


def our_epoch(architecture, samples, rate, seed):
    """The whole of `fit`, which also makes the network and assembles each batch. The peers get both ready."""
    fit(architecture, Settings(learning_rate=rate), samples, samples.take([0]), epochs=1, seed=seed, device="cpu")


def race_epochs(name, rate, threads):
    torch.set_num_threads(threads)
    samples = load(name)[0]
    architecture = Architecture(shape=samples.encoding.shape, classes=10, layers="128,128", beta=BETA)
    our_epoch(architecture, samples, rate, 0)
    peers = {"snnTorch": [looped(snntorch.Leaky(BETA)) for _ in range(2)], "SpikingJelly": [jelly(), jelly()]}
    row = {"ms": {name: [] for name in ("Heptad", *peers)}, "logit error": []}
    for seed in SEEDS:
        order = np.array_split(np.random.default_rng(seed).permutation(len(samples)), -(-len(samples) // 32))
        batches = [(torch.tensor(samples.batch(i)).flatten(2).float(), torch.tensor(samples.labels[i])) for i in order]
        row["ms"]["Heptad"].append(1000 * median_time(partial(our_epoch, architecture, samples, rate, seed), 3))
        for peer, layers in peers.items():
            torch.manual_seed(seed)
            network = Network(architecture)
            row["ms"][peer].append(1000 * median_time(partial(peer_epoch, network, layers, batches, rate), 1))
            if peer == "snnTorch":
                ours, theirs = network(batches[0][0]), peer_logits(network, layers, batches[0][0])
                row["logit error"].append(float((ours - theirs).detach().abs().max()))
    torch.set_num_threads(1)
    return row


def epoch():
    for name, rate in (("fsdd", 0.005), ("nmnist", 0.002)):
        for threads in (1, 2):
            yield f"{name}, {threads} threads", partial(race_epochs, name, rate, threads)


def race_gated(layers):
    samples = load("fsdd")[0]
    common = {"shape": samples.encoding.shape, "classes": 10, "layers": layers}
    designs = {
        "Heptad": Architecture(**common),
        "DGN": Architecture(**common, neuron="dgn"),
        "DGN with its gated readout": Architecture(**common, neuron="dgn", readout="gated"),
    }
    row = {"ms": {name: [] for name in designs}}
    for seed in SEEDS:
        for name, design in designs.items():
            row["ms"][name].append(1000 * median_time(partial(our_epoch, design, samples, 0.005, seed), 3))
    return row


def gated():
    for layers in ("128", "128,128"):
        yield f"fsdd, LIF {layers}", partial(race_gated, layers)


def grown():
    shapes = {"Heptad": (80, 32, 128), "steps": (800, 32, 128), "samples": (80, 320, 128), "neurons": (80, 32, 1280)}
    row = {"ms": {name: [] for name in shapes}}
    for seed in SEEDS:
        torch.manual_seed(seed)
        for name, shape in shapes.items():
            run = partial(both_ways, LIF(BETA).sequence, torch.randn(shape, requires_grad=True), torch.randn(shape))
            row["ms"][name].append(1000 * median_time(run, 7))
    return row


def scaling():
    yield "80×32×128, and ten times the", grown


def main():
    results = run_parts("snn_speed", __doc__, [layer, compiled, epoch, gated, scaling], needs_data=[epoch, gated])
    for part in ("layer", "compiled", "epoch", "gated", "scaling"):
        for key, row in results.get(part, {}).items():
            ours = np.array(row["ms"]["Heptad"])
            print(f"{part}: {key}: Heptad {np.median(ours):.3g} ms")
            for name, times in list(row["ms"].items())[1:]:
                low, middle, high = np.quantile(times / ours, [0, 0.5, 1])
                same = f", {min(row['same spikes'][name]):.5%} same spikes" if "same spikes" in row else ""
                print(f"    {name}: {np.median(times):.4g} ms, {middle:.3g} times ({low:.3g} to {high:.3g}){same}")
            for name in set(row) & {"first call, s", "logit error"}:
                print(f"    {name}: {np.max(row[name]):.3g}")


if __name__ == "__main__":
    main()
