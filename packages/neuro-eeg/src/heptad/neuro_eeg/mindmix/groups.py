"""Batches of stage 2: groups of windows that are each other's negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .model import MindMix, audio_windows, eeg_windows
from .network.calra import info_nce
from .network.whole import Side
from .repeats import origins
from .stretches import Stretch, rows_of


class Losses(NamedTuple):
    """InfoNCE, and the head's cross-entropy with equal weight for each class."""

    contrast: Tensor
    labels: Tensor


class Groups:
    """Draws windows from one stretch, since then neither the listener, the voice nor a drift tells them apart.

    A stretch that is too short for a group is joined by others of the same listener, montage and kind.
    """

    def __init__(self, stretches: Sequence[Stretch], model: MindMix) -> None:
        self.model, self.size = model, model.design.frames(model.design.window)
        self.stretches = [stretch for stretch in stretches if len(stretch) >= self.size]
        self.lengths = np.array([len(stretch) for stretch in self.stretches])
        self.origins = origins([stretch.sounds[0].rises for stretch in self.stretches], model.design.rate)
        pools: dict[object, list[int]] = {}
        self.pools = [pools.setdefault((s.listener, s.channels, s.kind), []) for s in self.stretches]
        for number, pool in enumerate(self.pools):
            pool.append(number)
        montages = dict.fromkeys(stretch.channels for stretch in self.stretches)
        self.electrodes = {montage: torch.tensor(rows_of(montage, model.names.channels)) for montage in montages}
        classes = model.names.classes
        self.classes = np.array([classes.index(s.label) if s.label in classes else -1 for s in self.stretches])
        amounts = np.array([self.lengths[self.classes == number].sum() for number in range(len(classes))])
        self.weights = torch.tensor(self.lengths.sum() / (np.count_nonzero(amounts) * amounts.clip(1)).clip(1))

    @property
    def windows(self) -> int:
        """The number of windows that do not overlap."""
        return int((self.lengths // self.size).sum())

    def draw(self, count: int, generator: np.random.Generator) -> NDArray[np.int64]:
        """Return (groups, windows, 2): each window's stretch and first frame."""
        group = self.model.design.group
        drawn = np.zeros((count, group, 2), np.int64)
        anchors = generator.choice(len(self.lengths), count, p=self.lengths / self.lengths.sum())
        for own, number in zip(drawn, anchors, strict=True):
            filled, pool = 0, self.pools[number]
            while filled < group:
                fit = min(group - filled, self.lengths[number] // self.size)
                slack = np.sort(generator.integers(self.lengths[number] - fit * self.size + 1, size=fit))
                own[filled : filled + fit, 0], own[filled : filled + fit, 1] = (
                    number,
                    slack + self.size * np.arange(fit),
                )
                filled, number = filled + fit, pool[generator.integers(len(pool))]
        return drawn

    def repeats(self, drawn: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return (groups, windows, windows): which windows share audio."""
        middles = np.array([[self.origins[number][start + self.size // 2] for number, start in own] for own in drawn])
        return np.asarray(np.abs(middles[:, :, None] - middles[:, None]) < self.size)

    def losses(self, drawn: NDArray[np.int64]) -> Losses:
        """Fuse every pair within each group, and return the mean losses."""
        montages = [self.stretches[number].channels for number in drawn[:, 0, 0]]
        parts = [drawn[[own == montage for own in montages]] for montage in dict.fromkeys(montages)]
        found = torch.stack([torch.stack(self._of_one_montage(part)) * len(part) for part in parts])
        return Losses(*(found.sum(0) / len(drawn)))

    def _of_one_montage(self, drawn: NDArray[np.int64]) -> Losses:
        model, design, device = self.model, self.model.design, self.model.device
        chosen = [(self.stretches[number], start) for number, start in drawn.reshape(-1, 2).tolist()]
        signals, features = (
            torch.from_numpy(np.concatenate(cut)).to(device)
            for cut in (
                [eeg_windows(stretch, [start], self.size, design) for stretch, start in chosen],
                [audio_windows(stretch.sounds[0], [start], self.size, design) for stretch, start in chosen],
            )
        )
        listeners = torch.tensor([model.listener(stretch) for stretch, _ in chosen], device=device)
        kinds = torch.tensor([model.kind(stretch) for stretch, _ in chosen], device=device)
        eeg = model.network.encode(signals, self.electrodes[chosen[0][0].channels].to(device), listeners)
        audio: Side = model.network.audio(features)
        e, a = (side.tokens.reshape(*drawn.shape[:2], *side.tokens.shape[1:]) for side in (eeg, audio))
        scores = model.network.fusion(e[:, :, None], a[:, None], kinds[:: design.group, None, None])
        contrast = info_nce(scores, torch.from_numpy(self.repeats(drawn)).to(device))
        if not model.names.classes:
            return Losses(contrast, contrast.new_zeros(()))
        classes = torch.from_numpy(self.classes[drawn[..., 0].ravel()]).to(device)
        logits = model.network.logits(eeg, audio, kinds)
        errors = functional.cross_entropy(logits, classes, self.weights.to(logits), ignore_index=-1, reduction="none")
        return Losses(contrast, errors.mean())
