"""CODEC beside captum and simpler choices of channels: `make bench M=codec ARGS="speed completeness"`.

Everything runs on one thread, and all parts together take about an hour. Each finished row is kept in
build/bench/codec.json, and the explanations and pictures in build/bench/codec.
"""

import json
import warnings
from functools import partial

import numpy as np
import torch
from codec_control import control, curves, validation
from codec_costs import completeness, memory, pictures, speed, timed
from codec_sets import DATA, KEPT, RESNET18, RESNET50, VIT, classifier, inputs, one_per_class
from sklearn.linear_model import PoissonRegressor
from threadpoolctl import threadpool_limits

from heptad.interp_dynamics import codec
from heptad.interp_dynamics.codec.spikes import read_recording
from heptad.shared.benchmarks import run_rows
from heptad.shared.pictures import save_figure


def trends(name):
    x = inputs(name, one_per_class()[::2])
    result, seconds = timed(partial(codec.contributions, classifier(name).model, x, steps=10, batch_size=4))
    save_figure(codec.plot_depth(result), KEPT / f"depth-{name.split('/')[1]}.png")
    row = {"images": len(x), "seconds": seconds / len(x), "completeness_error": result.completeness_error}
    return row | {"layers": codec.depth_statistics(result)}


def depth():
    for name in (RESNET18, VIT, RESNET50):
        yield name, partial(trends, name)


def cells(seed):
    folder = DATA / "retina"
    spikes = [folder / f"13_SP_{cell}.txt" for cell in ("C807", "C1803")]
    timing = {"frame_times": f"{next(folder.glob('*frametimings.mat'))}:ftimes", "unit": "ms", "start": -0.025}
    stimulus, counts = (part[:27_000] for part in read_recording(folder / "motionSteps.mat", spikes, **timing))
    fitted = codec.fit_retina(stimulus, counts, seed=seed, device="cpu")
    clips = fitted.clips[::7]
    result = codec.receptive_fields(fitted.model, clips, seed=seed)
    save_figure(codec.plot_receptive_fields(result), KEPT / f"retina-{seed}.png")
    # Chance: the same number of clips as each mode has, drawn at random.
    rates = fitted.model(x := clips.clone().requires_grad_()).sum(0)
    each = torch.stack([torch.autograd.grad(rate, x, retain_graph=True)[0] for rate in rates], 1).flatten(1).numpy()
    random, mean = np.random.default_rng(seed), each.mean(0)
    chance = [np.linalg.norm(random.permutation(each)[:size].mean(0) - mean) for size in result.clips]
    flat, late = fitted.clips.flatten(1).numpy(), counts[23:].T
    linear = [PoissonRegressor(alpha=1e-3).fit(flat[: 21_600 - 23], cell[: 21_600 - 23]) for cell in late]
    return {
        "validation": fitted.validation,
        "test": fitted.test,
        "glm_test": [np.corrcoef(m.predict(flat[-2700:]), y[-2700:])[0, 1] for m, y in zip(linear, late, strict=True)],
        "completeness_error": result.contributions.completeness_error,
        "living": result.modes.living,
        "r2": result.modes.r2,
        "fields": len(result.mode),
        "difference": float(np.median(result.difference)),
        "chance_difference": float(np.median(chance) / np.linalg.norm(mean)),
        "reliability": float(np.median(result.reliability)),
        "cosine": float(np.median(result.cosine)),
        "least_cosine": float(result.cosine.min()),
    }


def retina():
    for seed in range(3):
        yield f"seed {seed}", partial(cells, seed)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.3g}") if isinstance(value, float) else value


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [speed, completeness, memory, pictures, depth, validation, control, curves, retina]
    results = run_rows("codec", __doc__, parts, needs_data=parts, folder="interp")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            print(f"{part.__name__:<13} {key:<45} {json.dumps(rounded(row))}")
