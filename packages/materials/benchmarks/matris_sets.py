"""The frames of the MatRIS benchmarks, in their fixed splits."""

import json
import os
from functools import cache
from pathlib import Path

from heptad.materials.frames import read_frames

FILES = {
    **{name: (f"mlearn/{name}_train.extxyz.gz", f"mlearn/{name}_test.extxyz.gz") for name in ("Si", "Li", "Mo")},
    "ethanol": ("molecules/ethanol_train.xyz.gz", "molecules/ethanol_test.xyz.gz"),
    "acac": ("molecules/acac_train_300K.xyz.gz", "molecules/acac_test_300K.xyz.gz"),
}


def path(name):
    return Path(os.environ["HEPTAD_DATA"], "materials", name)


def mended(name, frames):
    """Put back the stress's yz and xz where mlearn has them exchanged; see docs/frames.md."""
    for atoms in frames:
        if name == "Mo" or (name == "Si" and atoms.info["config_type"] in ("AIMD-NVT", "Vacancy")):
            atoms.calc.results["stress"] = atoms.calc.results["stress"][[0, 1, 2, 4, 3, 5]]
    return frames


@cache
def split(name):
    """Return the training, validation and test frames of an element or a molecule."""
    frames, test = (mended(name, read_frames(path(file))) for file in FILES[name])
    return [a for n, a in enumerate(frames) if n % 10 != 9], frames[9::10], test


@cache
def universal_split():
    """Return the training and validation frames of all five files, and the test frames of each."""
    training, validation, test = [], [], {}
    for name, indices in json.loads(path("universal/test_indices.json").read_text()).items():
        frames = read_frames(path(f"universal/{name}.xyz.gz"))
        test[name] = [frames[n] for n in indices]
        for n in sorted({*range(len(frames))} - {*indices}):
            (validation if n % 10 == 9 else training).append(frames[n])
    return training, validation, test
