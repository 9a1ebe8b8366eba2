"""The data of the CODEC benchmark, and the explanations that several of its rows share."""

import os
from functools import cache
from pathlib import Path

import torch

from heptad.interp_dynamics import codec

DATA = Path(os.environ.get("HEPTAD_DATA", ""), "interp")
KEPT = Path("build/bench/codec")
RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
# Hundreds of images at the default of 63 steps would take hours on one core.
FEW_STEPS = 15


@cache
def classifier(name):
    return codec.load_classifier(name, device="cpu")


def imagenette(split, per_class=None):
    """Return the files of a split. The last ten images of each class in fit/ validate."""
    rows = {"fit": slice(-10), "validation": slice(-10, None), "test": slice(None)}[split]
    folders = sorted((DATA / "images/imagenette" / ("test" if split == "test" else "fit")).iterdir())
    return [file for folder in folders for file in sorted(folder.iterdir())[rows][:per_class]]


def one_per_class():
    return sorted((DATA / "images/one_per_class").iterdir())


@cache
def explained(name, layer, path=False):
    """Return the explanation of the images that fit, at one layer. What is on disk is not measured again."""
    out = KEPT / f"{name.split('/')[1]}-{layer}{'' if path else '-normalised'}"
    options = {"steps": FEW_STEPS} if path else {"rule": "normalised", "target": "probability", "centre": True}
    return codec.explain(classifier(name), imagenette("fit"), out, layers=layer, device="cpu", **options)


def inputs(name, files):
    return torch.stack([classifier(name).read(file) for file in files])
