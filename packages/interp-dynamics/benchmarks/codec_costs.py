"""What contributions cost and how complete they are, beside captum's LayerConductance."""

import copy
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from captum.attr import LayerConductance
from codec_sets import RESNET18, classifier, imagenette, inputs
from torch.nn.utils import fuse_conv_bn_eval

from heptad.interp_dynamics import codec

BLOCKS = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def conductance(model, x, block, output, steps, method, batch_size=None, start=0):
    """Return captum's sum for each channel. It is told the class, and evaluates the same steps + 1 points."""
    units = LayerConductance(model, model.get_submodule(block)).attribute(
        x[None], start, target=int(output), n_steps=steps, method=method, internal_batch_size=batch_size
    )
    return units.detach()[0].sum((1, 2)).numpy()


def agreement(ours, theirs):
    """Return each block's median correlation over channels. `theirs` is indexed by image, then by block."""
    each = [[np.corrcoef(ours.net[block][i], row[block])[0, 1] for block in row] for i, row in enumerate(theirs)]
    return np.median(each, axis=0).tolist()


def race(steps, images, batch_size=None, method="riemann_trapezoid"):
    """The images are of different classes, so Heptad cannot share their point at zero."""
    model, x = classifier(RESNET18).model, inputs(RESNET18, imagenette("validation", 1)[:images])
    # Both are frozen. The first is laid out as timm loads it, and the second with channels last, as Heptad runs it.
    peers = {"captum": (copy.deepcopy(model).to(memory_format=torch.contiguous_format), torch.contiguous_format)}
    peers["captum, channels last"] = (model, torch.channels_last)
    codec.contributions(model, x[:1], steps=2)
    ours, spent = timed(partial(codec.contributions, model, x, BLOCKS, steps=steps, rule="even"))
    seconds = {"heptad": spent / images}
    for name, (peer, layout) in peers.items():
        conductance(peer, x[0], BLOCKS[0], 0, 2, method)
        began = time.process_time()
        theirs = [
            {block: conductance(peer, one, block, output, steps, method, batch_size) for block in BLOCKS}
            for one, output in zip(x.contiguous(memory_format=layout), ours.predicted, strict=True)
        ]
        seconds[name] = (time.process_time() - began) / images
    row = {"seconds": seconds, "ratio": {name: seconds[name] / seconds["heptad"] for name in peers}}
    row["correlation"] = agreement(ours, theirs)
    if steps <= 10:
        # captum takes each step's gradient at its start. Walked both ways, that averages to the trapezoid.
        back = partial(conductance, model, 0 * x[0], output=ours.predicted[0], steps=steps, method=method, start=x[:1])
        row["both_ways"] = agreement(ours, [{block: theirs[0][block] - back(block=block) for block in BLOCKS}])
    return row


def shortcuts():
    """Return the seconds for an image at 10 steps, with what might make them fewer."""
    model, x = classifier(RESNET18).model, inputs(RESNET18, imagenette("validation", 1)[:5])
    folded = copy.deepcopy(model)
    for module, i in product(list(folded.modules()), "12"):
        if hasattr(module, f"bn{i}"):
            setattr(module, f"conv{i}", fuse_conv_bn_eval(getattr(module, f"conv{i}"), getattr(module, f"bn{i}")))
            setattr(module, f"bn{i}", torch.nn.Identity())
    variants = {
        "as it is": (model, {}),
        "batches of 4": (model, {"batch_size": 4}),
        "batches of 22": (model, {"batch_size": 22}),
        "one class, so a shared zero": (model, {"target": 0}),
        "batch norms folded": (folded, {}),
    }
    return {
        name: timed(partial(codec.contributions, network, x, BLOCKS, steps=10, rule="even", **options))[1] / len(x)
        for name, (network, options) in variants.items()
    }


def speed():
    yield "10 even steps", partial(race, 10, 5)
    yield "63 even steps", partial(race, 63, 2, 16)
    yield "shortcuts", shortcuts


def gaps(rule, steps):
    x = inputs(RESNET18, imagenette("test", 2))
    result, spent = timed(partial(codec.contributions, classifier(RESNET18).model, x, rule=rule, steps=steps))
    each = np.array(list(result.gaps.values()))
    row = {"median": result.completeness_error, "ninth_decile": float(np.quantile(each, 0.9))}
    return row | {"by_block": np.median(each, axis=1).tolist(), "seconds": spent / len(x)}


def completeness():
    for rule, steps in [("adaptive", 63), ("adaptive", 10), ("even", 63), ("even", 10)]:
        yield f"{rule}, {steps} steps", partial(gaps, rule, steps)
    yield "gradient", partial(gaps, "gradient", 1)


def most_kilobytes():
    """Linux only. getrusage would count the parent's peak too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak(who, steps):
    torch.set_num_threads(1)
    model, x = classifier(RESNET18).model, inputs(RESNET18, imagenette("validation")[:1])
    before = most_kilobytes()
    if who == "heptad":
        _, spent = timed(partial(codec.contributions, model, x, steps=steps))
    else:
        _, spent = timed(partial(conductance, model, x[0], BLOCKS[0], 0, steps, "gausslegendre"))
    after = most_kilobytes()
    return {"peak_mb": after / 1024, "before_mb": before / 1024, "seconds": spent}


def memory():
    def alone(*arguments):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(peak, *arguments).result()

    for who, steps in [("heptad", 63), ("heptad", 630), ("captum", 63)]:
        yield f"{who}, {steps} steps", partial(alone, who, steps)


def by_units(model, x, layer, channels):
    """The map as the paper writes it, with a backward pass for each unit."""
    batch, kept = x[None].clone().requires_grad_(), []
    with model.get_submodule(layer).register_forward_hook(lambda _, __, output: kept.append(output)):
        (upper,) = torch.autograd.grad(model(batch).max(), kept, retain_graph=True)
    units = zip(kept[0][0, channels].flatten(), upper[0, channels].flatten(), strict=True)
    return (x * sum(g * torch.autograd.grad(h, batch, retain_graph=True)[0][0] for h, g in units)).numpy()


def pictures():
    def row():
        arguments = (
            classifier(RESNET18).model,
            inputs(RESNET18, imagenette("validation")[:1])[0],
            "layer3.1",
            [0, 1, 2],
        )
        slow, slow_seconds = timed(partial(by_units, *arguments))
        ours, seconds = timed(partial(codec.contribution_map, *arguments))
        difference = float(np.linalg.norm(ours - slow) / np.linalg.norm(slow))
        return {"seconds": seconds, "unit_by_unit_seconds": slow_seconds, "relative_difference": difference}

    yield "three channels of layer3.1", row
