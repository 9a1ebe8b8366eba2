"""Predicting recorded chunks from recorded frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from .acting import Sampling, draw
from .corpus import Corpus
from .model import Model
from .scaling import Array, chunks_of

# The frames that are asked for at once.
BATCH = 256


@dataclass(frozen=True)
class Chunks:
    """For some frames of one episode: chunks (F, T, A), which actions (F, T) lie inside it, and the state (F, S)."""

    episode: int
    predicted: Array
    recorded: Array
    real: NDArray[np.bool_]
    state: Array


def predict_chunks(
    model: Model, sampling: Sampling, corpus: Corpus, episodes: Sequence[int], seed: int, most: int | None = None
) -> Iterator[Chunks]:
    """Yield a chunk for every stride of each episode, or for `most` frames that are spread evenly over it."""
    stride, length = model.robot.stride, model.design.chunk
    for k in episodes:
        frames, rng = np.arange(0, len(corpus.actions[k]), stride), np.random.default_rng([seed, k])
        if most and len(frames) > most:
            frames = frames[((np.arange(most) + rng.random()) * len(frames) / most).astype(int)]
        (recorded, real), state = chunks_of(corpus.actions[k], frames, length, stride), corpus.states[k][frames]
        noise, predicted = rng.standard_normal(recorded.shape), np.empty_like(recorded)
        with torch.no_grad():
            p, c = corpus.fused(model, [k], frames[None])
            for part in (slice(start, start + BATCH) for start in range(0, len(frames), BATCH)):
                predicted[part] = draw(model, sampling, p[part], c[part], noise[part], state[part])
        yield Chunks(k, model.scaling.switched(predicted), recorded, real, state)
