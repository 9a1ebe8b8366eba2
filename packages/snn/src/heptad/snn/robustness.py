"""Accuracy under added and dropped spikes, and under gradient attacks on the input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError

from .data import Encoding, Samples
from .scoring import device_of, groups, labels_of

ADDED = (0.01, 0.02, 0.05, 0.1)
DROPPED = (0.1, 0.3, 0.5, 0.7)
EPSILONS = (0.003, 0.01, 0.03)
ATTACKS = ("fgsm", "bim", "pgd")
ITERATIONS = 10


@dataclass(frozen=True)
class Condition:
    """`kind` is "clean", "added", "dropped", "mixed", "fgsm", "bim" or "pgd"."""

    kind: str
    accuracy: float
    added: float = 0.0
    dropped: float = 0.0
    epsilon: float = 0.0


def corrupt(
    x: NDArray[np.integer], added: float, dropped: float, generator: np.random.Generator
) -> NDArray[np.integer]:
    """Drop each spike with one probability, then put a spike in each empty bin with the other."""
    result = x.copy()
    if dropped:
        held = x > 0
        result[held] = generator.binomial(x[held], 1 - dropped)
    return np.maximum(result, generator.random(x.shape, np.float32) < added) if added else result


def attack(
    network: nn.Module,
    x: Tensor,
    lengths: Tensor,
    labels: Tensor,
    *,
    method: str,
    epsilon: Tensor | float,
    bounds: tuple[Tensor | float, Tensor | float],
    generator: np.random.Generator,
) -> Tensor:
    """Return the input within ε of x, and within `bounds`, that climbing the loss's surrogate gradient finds.

    FGSM takes one step of ε. BIM takes ten of ε/4, and PGD the same from a random start.
    """
    x = x.float()
    # Data that lies outside the bounds already is not pulled in.
    low, high = (x - epsilon).clamp(min=bounds[0]).minimum(x), (x + epsilon).clamp(max=bounds[1]).maximum(x)
    found, steps, size = x, *((1, epsilon) if method == "fgsm" else (ITERATIONS, epsilon / 4))
    if method == "pgd":
        found = (x + epsilon * torch.from_numpy(generator.uniform(-1, 1, x.shape)).to(x)).clamp(low, high)
    for _ in range(steps):
        with torch.enable_grad():
            found = found.detach().requires_grad_()
            # The log-odds against the label rise with cross-entropy, and keep a gradient where it rounds to zero.
            scores = network(found, lengths)
            right = functional.one_hot(labels, scores.shape[1]).bool()
            odds = scores.masked_fill(right, -math.inf).logsumexp(1) - scores[right]
            (gradient,) = torch.autograd.grad(odds.sum(), found)
        found = (found.detach() + size * gradient.sign()).clamp(low, high)
    return found


def measure_robustness(
    network: nn.Module,
    samples: Samples,
    *,
    added: Sequence[float] = ADDED,
    dropped: Sequence[float] = DROPPED,
    epsilons: Sequence[float] = EPSILONS,
    attacker: nn.Module | None = None,
    repeats: int = 1,
    seed: int = 0,
    on_progress: Callable[[float, str], None] | None = None,
) -> list[Condition]:
    """Return the accuracy under each condition. "mixed" pairs the rates of `added` and `dropped` in order.

    Spike noise is drawn `repeats` times, and applies only to spike counts. ε is in spikes per bin or, for images,
    a share of white, and for vectors in standard deviations.
    The attacks use the gradients of `attacker` if given, since a surrogate's can mislead them.
    """
    if not all(0 <= rate <= 1 for rate in (*added, *dropped)):
        raise InputError("the rates of added and dropped spikes lie between 0 and 1; write 5% as 0.05")
    if not all(0 <= size < math.inf for size in epsilons) or repeats < 1:
        raise InputError("each epsilon must be 0 or more, and repeats at least 1")
    labels, device = labels_of(samples), device_of(network)
    counts = samples.batch([0]).dtype.kind in "iu"
    unit, bounds = _range(samples.encoding, counts, device)
    plan = [("clean", 0.0, 0.0, 0.0)]
    if counts:
        plan += [("added", rate, 0.0, 0.0) for rate in added] + [("dropped", 0.0, rate, 0.0) for rate in dropped]
        plan += [("mixed", more, fewer, 0.0) for more, fewer in zip(added, dropped, strict=False)]
    plan += [(method, 0.0, 0.0, size) for method in ATTACKS for size in epsilons]
    source = (network if attacker is None else attacker).eval()
    network.eval()
    results = []
    for done, (kind, more, fewer, size) in enumerate(plan):
        if on_progress:
            on_progress(done / len(plan), kind)
        generator, right, draws = np.random.default_rng(seed), 0, repeats if more or fewer else 1
        for indices in list(groups(samples)) * draws:
            frames, target = samples.batch(indices), labels[indices].to(device)
            x = torch.from_numpy(corrupt(frames, more, fewer, generator) if more or fewer else frames).to(device)
            lengths = torch.from_numpy(samples.lengths[indices]).to(device)
            if size:
                x = attack(
                    source, x, lengths, target, method=kind, epsilon=size * unit, bounds=bounds, generator=generator
                )
            with torch.no_grad():
                right += int((network(x, lengths).argmax(1) == target).sum())
        results.append(Condition(kind, right / (draws * len(samples)), more, fewer, size))
    return results


def _range(
    encoding: Encoding, counts: bool, device: torch.device
) -> tuple[Tensor | float, tuple[Tensor | float, Tensor | float]]:
    """Return what an ε of 1 is in the network's input, and the lowest and highest input that data could hold."""
    if not encoding.mean or len(encoding.shape) != 3:
        return 1.0, (0.0 if counts else -math.inf, math.inf)
    mean, std = (torch.tensor(values, device=device).view(-1, 1, 1) for values in (encoding.mean, encoding.std))
    return 1 / std, (-mean / std, (1 - mean) / std)
