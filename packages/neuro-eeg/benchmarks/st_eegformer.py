"""ST-EEGFormer against braindecode's, its masked pre-training, and the promises of the paper."""

import time
from pathlib import Path

import numpy as np
import torch
from real_sets import corpus, load, run_parts

from heptad.neuro_eeg.st_eegformer.pretraining import pretrain_autoencoder, relative_error, standardised
from heptad.neuro_eeg.trials import TEST

SETS = ("bci_iv_2b", "eegmat", "ssvep_exo", "muse_p300")
PRETRAINED = Path("build/bench/st_eegformer-pretrained")


def visible(patches, channels, kept):
    """Return the patches as (batch, S, C, 16), and which of them are visible."""
    shown = torch.zeros(patches.shape[:2]).scatter(1, kept, 1.0)
    return patches.unflatten(1, (-1, len(channels))), shown.unflatten(1, (-1, len(channels)))[..., None]


def across_electrodes(patches, channels, kept):
    """The mean of the visible patches of the same moment, shrunk as if there were one more, of zeros."""
    grid, shown = visible(patches, channels, kept)
    return ((grid * shown).sum(2, keepdim=True) / (shown.sum(2, keepdim=True) + 1)).expand_as(grid).flatten(1, 2)


def along_time(patches, channels, kept):
    """Straight lines between the visible samples of each channel."""
    grid, shown = (part.expand(-1, -1, -1, 16).transpose(1, 2).flatten(2) for part in visible(patches, channels, kept))
    filled, time = torch.zeros_like(grid), np.arange(grid.shape[-1])
    for index in np.ndindex(grid.shape[:2]):
        if (known := shown[index] > 0).any():
            filled[index] = torch.from_numpy(np.interp(time, time[known], grid[index][known]))
    return filled.unflatten(2, (-1, 16)).transpose(1, 2).flatten(1, 2)


def masked():
    def run():
        start = time.process_time()
        model, outcome = pretrain_autoencoder(corpus(*SETS), updates=3000, out=PRETRAINED, device="cpu")
        row = {"updates": outcome.updates, "cpu seconds": time.process_time() - start}
        for name in SETS:
            held = standardised(load(name).part(TEST))
            rivals = {"st-eegformer": model, "across electrodes": across_electrodes, "along time": along_time}
            row[name] = {key: relative_error(f, held, torch.device("cpu")) for key, f in rivals.items()}
        return row

    yield "all four sets", run


if __name__ == "__main__":
    print(run_parts("st_eegformer", __doc__, [masked], needs_data=[masked]))
