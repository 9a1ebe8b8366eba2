"""Noising and DDIM. A noisy chunk is x_k = √ᾱ_k a + √(1 − ᾱ_k) ε.

A network predicts the "noise" ε, as published, or the "action" a. A narrow one has no room to carry ε through.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import torch
from torch import Tensor

LEVELS = 100


def _cosine_schedule() -> list[float]:
    curve = [math.cos((k / LEVELS + 0.008) / 1.008 * math.pi / 2) ** 2 for k in range(LEVELS + 1)]
    return list(accumulate((max(after / before, 0.001) for before, after in pairwise(curve)), lambda a, b: a * b))


SIGNAL = _cosine_schedule()


def noised(actions: Tensor, noise: Tensor, levels: Tensor, prediction: str) -> tuple[Tensor, Tensor]:
    """Return x_k for chunks (…, T, A) at the levels k (…), and what the network should make of it."""
    signal = actions.new_tensor(SIGNAL)[levels][..., None, None]
    keep, add = signal.sqrt(), (1 - signal).sqrt()
    return keep * actions + add * noise, noise if prediction == "noise" else actions


def sampling_levels(steps: int, prediction: str) -> list[int]:
    """Return the levels that DDIM visits, highest first. At the very top, a predicted noise says nothing of a."""
    if prediction == "noise":
        return [k * LEVELS // steps for k in reversed(range(steps))]
    return [LEVELS - 1 - k * LEVELS // steps for k in range(steps)]


def ddim(predict: Callable[[Tensor, int], Tensor], x: Tensor, levels: list[int], prediction: str) -> Tensor:
    """Carry noise to a chunk, with η = 0. `predict` takes x_k and the number of the step. Actions stay in [−1, 1]."""
    for step, (signal, following) in enumerate(pairwise([*(SIGNAL[k] for k in levels), 1.0])):
        keep, add, output = math.sqrt(signal), math.sqrt(1 - signal), predict(x, step)
        clean = ((x - add * output) / keep if prediction == "noise" else output).clamp(-1, 1)
        fade = math.sqrt(1 - following) / add
        x = torch.add(fade * x, clean, alpha=math.sqrt(following) - fade * keep)
    return x
