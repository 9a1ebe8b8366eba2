"""MatRIS beside the authors' package, CHGNet, quadratic SNAP and MACE: `make bench M=matris ARGS="speed scaling"`.

Everything runs on one thread, and all parts together take about three and a half hours. Each finished row is kept in
build/bench/matris.json. The models of `elements` and `universal` are saved in build/bench/matris.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from ase.units import GPa
from matris_costs import scaling, smoothness, speed
from matris_peers import chgnet, structure_of, train_mace
from matris_sets import split, universal_split
from threadpoolctl import threadpool_limits

from heptad.materials.matris import evaluate, train
from heptad.materials.matris.learning.start import fit_references
from heptad.materials.matris.network import fused
from heptad.shared.benchmarks import run_rows

MODELS = Path("build/bench/matris")
# Test errors of the fitted potentials of Zuo and colleagues (2020), run in LAMMPS, in eV/atom and eV/Å.
QUADRATIC_SNAP = {"Si": (0.0038, 0.1157), "Li": (0.0007, 0.0328), "Mo": (0.0028, 0.1838)}
# Chosen on validation frames.
SETTINGS = {
    "Si": {},
    "Li": {"angle_cutoff": 3.3, "energy_weight": 20},
    "Mo": {"angle_cutoff": 3.2, "energy_weight": 20},
}
UNIVERSAL = {"width": 48, "cutoff": 5.5, "angle_cutoff": 3.2, "energy_weight": 10, "weight_decay": 0.03}
MACE = {
    name: {"channels": 16, "rate": 0.03, "batch_size": 1 if name == "Si" else 3} for name in ("ethanol", "acac", "Si")
}
SHORT_MINUTES, ABLATION_UPDATES = 5, 800


def fit(training, validation, tests, **options):
    began = time.process_time()
    model = train(training, validation=validation, device="cpu", **options)
    row = {"cpu_seconds": time.process_time() - began, "parameters": model.parameters}
    row |= {key: model.training[key] for key in ("updates", "epochs", "validation")}
    return row | {name: evaluate(model, frames, device="cpu").mae for name, frames in tests.items()}


def ours(name, **options):
    training, validation, test = split(name)
    return fit(training, validation, {"test": test}, **options)


def element(name):
    snap = dict(zip(("energy", "forces"), QUADRATIC_SNAP[name], strict=True))
    row = ours(name, minutes=20, out=MODELS / name.lower(), **SETTINGS[name])
    return row | {"times_quadratic_snap": {key: row["test"][key] / error for key, error in snap.items()}}


def elements():
    for name in QUADRATIC_SNAP:
        yield name, partial(element, name)


def mace():
    for name in ("ethanol", "acac", "Si"):
        yield f"{name}, MatRIS", partial(ours, name, minutes=SHORT_MINUTES)
        yield f"{name}, MACE", lambda name=name: train_mace(*split(name), minutes=SHORT_MINUTES, **MACE[name])
    yield "ethanol, MatRIS with AdamW", partial(ours, "ethanol", minutes=SHORT_MINUTES, optimizer="adamw")


def chgnet_errors(frames):
    """CHGNet's energies hold corrections, so it gets an offset per element, fitted on validation frames."""

    def predictions(members):
        return [chgnet().predict_structure(structure_of(atoms), task="efs") for atoms in members]

    def missed(members, found):
        return np.array(
            [a.get_potential_energy() - len(a) * float(p["e"]) for a, p in zip(members, found, strict=True)]
        )

    sample = [atoms for atoms in universal_split()[1] if len(atoms) <= 30]
    offsets = fit_references([atoms.numbers for atoms in sample], missed(sample, predictions(sample)))
    rows = {}
    for name, members in frames.items():
        found = predictions(members)
        energy = (missed(members, found) - [offsets[a.numbers - 1].sum() for a in members]) / [*map(len, members)]
        forces = np.concatenate([a.get_forces() - p["f"] for a, p in zip(members, found, strict=True)])
        stress = [
            a.get_stress() / GPa - p["s"].ravel()[[0, 4, 8, 5, 2, 1]] for a, p in zip(members, found, strict=True)
        ]
        errors = {"energy": energy, "forces": forces, "stress": stress}
        rows[name] = {key: float(np.abs(error).mean()) for key, error in errors.items()}
        rows[name]["zero_forces"] = float(np.abs(np.concatenate([a.get_forces() for a in members])).mean())
    return rows


def universal():
    yield "MatRIS", lambda: fit(*universal_split(), minutes=60, out=MODELS / "universal", **UNIVERSAL)
    # CHGNet was trained on MPtrj.
    yield "CHGNet", lambda: chgnet_errors({k: v for k, v in universal_split()[2].items() if "mptrj" not in k})


def one_softmax(attend, logits, *others):
    """Let the first channel's logit stand for all, in each of the two branches."""
    halves = logits.unflatten(1, (2, -1))
    return attend(halves[:, :, :1].expand_as(halves).flatten(1), *others)


def no_source(attend, *arguments):
    target, source = attend(*arguments).chunk(2, 1)
    return torch.cat([target, 0 * source], 1)


def ablated(change, seed, **options):
    training, validation, _ = split("Si")
    with mock.patch.object(fused, "attend", partial(change, fused.attend) if change else fused.attend):
        return fit(training, validation, {}, updates=ABLATION_UPDATES, seed=seed, **options)


def ablations():
    """Equal numbers of updates on silicon, scored on its validation frames."""
    variants = {
        "whole": (None, {}),
        "no angles": (None, {"angle_cutoff": 0.1}),
        "one softmax for all channels": (one_softmax, {}),
        "no source branch": (no_source, {}),
        "published form": (None, {"smooth": False}),
        "a quarter of the updates denoise": (None, {"denoise": 0.25}),
        "AdamW": (None, {"optimizer": "adamw"}),
    }
    for name, (change, options) in variants.items():
        for seed in range(3 if name == "whole" else 1):
            yield f"{name}, seed {seed}", partial(ablated, change, seed, **options)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


if __name__ == "__main__":
    # This file would otherwise be imported in the place of the authors' package.
    sys.path.append(sys.path.pop(0))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [speed, scaling, smoothness, elements, mace, universal, ablations]
    results = run_rows("matris", __doc__, parts, needs_data=parts, folder="materials")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            print(f"{part.__name__:<11} {key:<50} {json.dumps(rounded(row))}")
