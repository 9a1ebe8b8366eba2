"""neuraloperator's FNO, trained for a given time on the loss that is scored."""

import copy
import math
import time

import numpy as np
import torch
from neuralop.models import FNO

from .plain import relative_error


def train(inputs, outputs, validation, *, modes, width, layers, seconds, seed=0):
    """Adam at 5e-3 with cosine decay, batches of 32. Gives the model that was best on `validation`, and its updates."""
    torch.manual_seed(seed)
    network = FNO(n_modes=modes, in_channels=1, out_channels=1, hidden_channels=width, n_layers=layers)
    centre, spread, scale = inputs.mean(), inputs.std(), outputs.std()

    def tensor(array):
        return torch.tensor(array[:, None], dtype=torch.float32)

    def predict(f, network=network):
        with torch.no_grad():
            pieces = [network(piece) for piece in tensor((f - centre) / spread).split(100)]
        return scale * torch.cat(pieces)[:, 0].numpy().astype(float)

    f, g = tensor((inputs - centre) / spread), tensor(outputs / scale)
    optimiser, rng = torch.optim.Adam(network.parameters()), np.random.default_rng(seed)
    began, share, checks, updates, best = time.perf_counter(), 0.0, 1, 0, (math.inf, None)
    while share < 1:
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 + math.cos(math.pi * share)) / 2
        rows = rng.choice(len(f), 32, replace=False)
        loss = ((network(f[rows]) - g[rows]).flatten(1).norm(dim=1) / g[rows].flatten(1).norm(dim=1)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        share, updates = (time.perf_counter() - began) / seconds, updates + 1
        if share >= checks / 10:
            checks, error = checks + 1, relative_error(predict(validation[0]), validation[1])
            best = min(best, (error, copy.deepcopy(network)), key=lambda entry: entry[0])
    return (lambda f: predict(f, best[1])), updates
