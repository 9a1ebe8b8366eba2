"""A model's logits for windows: in a stream with a cache, or each with its own context."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared import ComputationError

from .model import Model
from .network.attention import Cache
from .windows import Signals, Survey

# The tokens times their width that are in the network at once.
AT_ONCE = 1 << 19


def levels_for(model: Model, found: Survey) -> NDArray[np.float32]:
    """Return (channels, 2): what the model takes for usual amplitudes."""
    if model._design.amplitude == "relative":
        return found.levels
    return np.tile(np.array(model._level, np.float32), (len(found.levels), 1))


def channels_for(model: Model, found: Survey, keep: int) -> NDArray[np.intp]:
    """Return the channels that the model looks at: the best `keep`, or with 0 all that it can take."""
    if model.channels:
        return np.arange(len(found.live))
    return found.best(min(filter(None, (keep, model._design.most_channels)), default=None))


def segments(signals: Signals, size: int) -> Tensor:
    """Turn (B, C, samples) into (B, T, C, S)."""
    return torch.unflatten(torch.from_numpy(np.ascontiguousarray(signals)), 2, (-1, size)).transpose(1, 2)


@dataclass
class Stream:
    """Turns consecutive pieces, as (B, T, C, S), into a row of logits for every `design.step` segments."""

    model: Model
    levels: Tensor  # (B, C, 2)
    caches: list[Cache] = field(default_factory=list)
    earlier: Tensor | None = None

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        design, network = self.model._design, self.model.network.eval()
        where = network.head.weight
        x, self.levels = x.to(where), self.levels.to(where)
        size = max(1, AT_ONCE // (x.shape[0] * x.shape[2] * design.width * design.step)) * design.step
        if design.streams:
            self.caches = self.caches or [Cache() for _ in range(design.layers)]
            each = torch.cat(
                [network(part, self.levels, self.caches) for part in x.split_with_sizes(_cut(x, size), 1)], 1
            )
            logits = torch.stack([part.mean(1) for part in each.split_with_sizes(_cut(x, design.step), 1)], 1)
        else:
            logits = self._sliding(x)
        if not logits.isfinite().all():
            raise ComputationError("the model's scores are not finite")
        return logits.cpu()

    def _sliding(self, x: Tensor) -> Tensor:
        """Give each decision the last `context` segments, or as many as there have been."""
        design, known = self.model._design, 0 if self.earlier is None else self.earlier.shape[1]
        stops = known + np.cumsum(_cut(x, design.step))
        x = x if self.earlier is None else torch.cat([self.earlier, x], 1)
        self.earlier = x[:, -design.context :].clone()
        # As published, only the last segment's output is trained.
        last = 1 if design.indexing == "published" else design.step
        whole = stops[stops >= design.context]
        size = max(1, AT_ONCE // (x.shape[0] * x.shape[2] * design.width * design.context))
        groups = [[stop] for stop in stops[stops < design.context]]
        outputs = []
        for group in (*groups, *(whole[start : start + size] for start in range(0, len(whole), size))):
            windows = torch.cat([x[:, max(0, stop - design.context) : stop] for stop in group])
            logits = self.model.network(windows, self.levels.repeat(len(group), 1, 1))[:, -last:].mean(1)
            outputs.append(logits.unflatten(0, (len(group), -1)).transpose(0, 1))
        return torch.cat(outputs, 1)


def _cut(x: Tensor, size: int) -> list[int]:
    return [min(size, x.shape[1] - start) for start in range(0, x.shape[1], size)]


def clip_logits(model: Model, signals: Signals, levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (clips, classes) for (clips, C, samples): the mean over each clip's decisions, each clip alone."""
    x = segments(signals, model._design.segment)
    size = max(1, AT_ONCE // (min(x.shape[1], model._design.context) * x.shape[2] * model._design.width))
    usual = torch.from_numpy(levels)
    parts = (x[start : start + size] for start in range(0, len(x), size))
    return torch.cat([Stream(model, usual.expand(len(part), -1, -1))(part).mean(1) for part in parts]).numpy()


def seizure_odds(model: Model, logits: Tensor) -> Tensor:
    """Return the log odds of the seizure class against all others."""
    place = model.classes.index(model.seizure)
    others = torch.cat([logits[..., :place], logits[..., place + 1 :]], -1)
    return logits[..., place] - others.logsumexp(-1)
