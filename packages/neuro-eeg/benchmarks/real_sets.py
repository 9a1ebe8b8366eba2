"""The real data with its fixed splits, and running a benchmark's parts on one thread."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from heptad.neuro_eeg.corpus import Corpus
from heptad.neuro_eeg.trials import TRAIN, VALIDATION, Trials
from heptad.shared.benchmarks import run_rows

WINDOWS = {"bci_iv_2b": (0.5, 4), "ssvep_exo": (1, 5), "muse_p300": (0, 1)}


def path(name):
    return Path(os.environ["HEPTAD_DATA"], "eeg", name)


@cache
def load(name):
    """Return bci_iv_2b, ssvep_exo, muse_p300, or eegmat in windows of 4 s."""
    with np.load(path(f"{name}.npz")) as file:
        X, sfreq, classes, split, subject = (file[k] for k in ("X", "sfreq", "classes", "split", "subject"))
        X = X * file["scale"]
        if name == "eegmat":
            X = X.reshape(32, 2, 19, 15, 512).transpose(0, 1, 3, 2, 4).reshape(-1, 19, 512)
            y, split, subject = np.tile(np.repeat([0, 1], 15), 32), split.repeat(30), subject.repeat(30)
        else:
            y, X = file["y"], X[..., slice(*(round(t * sfreq) for t in WINDOWS[name]))]
        names = file["ch_names"].tolist()
    return Trials.of(X, sfreq, names, labels=classes[y], subjects=subject, split=split, name=name)


def corpus(*names):
    return Corpus([load(name).part(TRAIN) for name in names], [load(name).part(VALIDATION) for name in names])


def run_parts(name, description, parts, *, needs_data):
    """Run the parts that the command line names, and return all results. A part yields a key and a function per row."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    return run_rows(name, description, parts, needs_data=needs_data, folder="eeg")
