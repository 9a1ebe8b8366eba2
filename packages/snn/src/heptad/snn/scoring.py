"""Running a network over samples, in batches of bounded size."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared import ComputationError, InputError

from .data import Samples
from .network import Network

MOST_SAMPLES = 128
# Input values in one batch, unless a single recording has more.
MOST_VALUES = 1 << 22


def groups(samples: Samples) -> Iterator[NDArray[np.int64]]:
    """Give the indices of each batch, in order. A very long recording does not make the short ones as long."""
    frame, start, longest = math.prod(samples.encoding.shape), 0, 0
    for i, length in enumerate(samples.lengths.tolist()):
        longest = max(longest, length)
        if i > start and (i - start == MOST_SAMPLES or (i - start + 1) * longest * frame > MOST_VALUES):
            yield np.arange(start, i)
            start, longest = i, length
    if len(samples):
        yield np.arange(start, len(samples))


def batches(samples: Samples, device: torch.device | str = "cpu") -> Iterator[tuple[Tensor, Tensor]]:
    """Give all samples in order, as frames (steps, batch, *shape) and lengths."""
    for indices in groups(samples):
        yield torch.from_numpy(samples.batch(indices)).to(device), torch.from_numpy(samples.lengths[indices]).to(device)


def device_of(network: nn.Module) -> torch.device:
    """Return where a network's weights are."""
    return next(chain(network.parameters(), network.buffers()), torch.empty(0)).device


def logits(network: nn.Module, samples: Samples) -> Tensor:
    """Return (samples, classes) from a network that takes frames and lengths, without dropout or noise."""
    was_training = network.training
    network.eval()
    with torch.no_grad():
        scores = torch.cat([network(*batch).cpu() for batch in batches(samples, device_of(network))])
    network.train(was_training)
    if not scores.isfinite().all():
        raise ComputationError("the network's output is not finite; if it is in training, try a lower learning rate")
    return scores


def labels_of(samples: Samples) -> Tensor:
    """Return the class numbers, which must be there."""
    if samples.labels is None:
        raise InputError("the data has no labels; put each class in a sub-folder of its own, or name a file of labels")
    return torch.from_numpy(samples.labels)


def accuracy(network: nn.Module, samples: Samples) -> float:
    """Return the share of samples whose class is right."""
    return float((logits(network, samples).argmax(1) == labels_of(samples)).double().mean())


def firing_rates(network: Network, samples: Samples) -> list[float]:
    """Return each layer's spikes per neuron and step, over the recordings' own steps."""
    totals, steps = np.zeros(len(network.fires())), 0
    network.eval()
    with torch.no_grad():
        for x, lengths in batches(samples, device_of(network)):
            spikes = network.counts(x, lengths)
            if network.architecture.still:
                lengths = torch.full_like(lengths, len(spikes[0]))
            valid = torch.arange(len(spikes[0]), device=x.device)[:, None] < lengths
            totals += [float(layer.mean(tuple(range(2, layer.dim())))[valid].sum()) for layer in spikes]
            steps += int(valid.sum())
    return [float(total) / max(steps, 1) for total in totals]
