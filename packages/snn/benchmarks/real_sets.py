"""The four real data sets under HEPTAD_DATA, in the fixed splits of docs/data.md."""

import os
from pathlib import Path

import numpy as np

from heptad.snn.data import read_samples, read_splits


def _fsdd(folder):
    parts = read_splits(folder, steps=80)
    take = np.array([int(Path(name).stem.rpartition("_")[2]) for name in parts["train"].names])
    return parts["train"].take(take >= 10), parts["train"].take(take < 10), parts["test"]


def _nmnist(folder):
    path = folder / "nmnist_1100.npz"
    samples = read_samples(path, dt=0.01, steps=30)
    with np.load(path) as arrays:
        number = arrays["sample_id"]
    return samples.take(number <= 800), samples.take((number > 800) & (number <= 900)), samples.take(number > 900)


def _mnist(folder):
    samples = read_samples(folder / "mnist_5k.csv.gz")
    test = read_samples(folder / "t10k-images-idx3-ubyte.gz", encoding=samples.encoding, classes=samples.classes)
    row = np.arange(len(samples)) % 500
    return samples.take(row < 450), samples.take(row >= 450), test


def _cifar10(folder):
    parts = read_splits(folder / "cifar10_jpeg_subset.tar.xz")
    number = np.array([int(Path(name).stem) for name in parts["train"].names])
    return parts["train"].take(number < 700), parts["train"].take(number >= 700), parts["test"]


SETS = {"fsdd": _fsdd, "nmnist": _nmnist, "mnist": _mnist, "cifar10": _cifar10}


def load(name):
    """Return the training, validation and test samples of one of `SETS`."""
    if "HEPTAD_DATA" not in os.environ:
        raise SystemExit("Set HEPTAD_DATA to the folder of real data; see docs/data.md.")
    return SETS[name](Path(os.environ["HEPTAD_DATA"]) / "snn" / name)
