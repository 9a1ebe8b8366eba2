"""Stage 2: a tower for each side, their fusion, and the head for labels."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..design import ENVELOPE_FEATURES, Design
from .calra import CALRA, Feedback
from .encoder import Encoder

_HIDDEN = 8


@dataclass(frozen=True)
class Names:
    """What the rows of a network's tables stand for, and the number of its audio features."""

    channels: tuple[str, ...]
    listeners: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    audio_features: int = ENVELOPE_FEATURES


class Side(NamedTuple):
    """A tower's tokens (batch, tokens, D), and what else it tells the head (batch, any)."""

    tokens: Tensor
    summary: Tensor


def _projection(inputs: int, features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, features), nn.GELU(), nn.LayerNorm(features))


def _over_time(x: Tensor, more: Tensor) -> Side:
    """Centre and scale (batch, D, frames), so that the cosine of two sides is their correlation."""
    x = x - x.mean(-1, keepdim=True)
    power = x.square().mean(-1) + 1e-8
    return Side((x * power.mean(-1).rsqrt()[:, None, None]).mT, torch.cat([power.log(), more], -1))


class EegTower(nn.Module):
    """A spatial map, the encoder, and then the mean of its tokens or a convolution over the lags of the response."""

    def __init__(self, design: Design, names: Names) -> None:
        super().__init__()
        self.design, shape = design, (len(names.channels), design.components)
        self.shared = nn.Parameter(0.02 * torch.randn(shape))
        self.own = nn.Parameter(torch.zeros(max(1, len(names.listeners)), *shape))
        if design.pooled:
            self.project = _projection(design.width, design.features)
        else:
            taps = (design.after + 1) * design.stride
            self.respond = nn.Conv1d(design.components, design.features, taps, design.stride, bias=False)
            self.restore = nn.Linear(design.width, design.patch, bias=False)
            nn.init.zeros_(self.restore.weight)
        self.told = 0 if design.pooled else design.features + design.width * design.transformer

    def forward(self, encoder: Encoder, signals: Tensor, electrodes: Tensor, listeners: Tensor) -> Side:
        """Take (batch, channels, samples), each channel's row of the tables, and listeners, of whom -1 is a new one."""
        places = encoder.electrodes[electrodes]
        if self.design.components:
            own = self.own.index_select(0, listeners.clamp(min=0)) * (listeners >= 0)[:, None, None]
            maps = (self.shared + own).index_select(1, electrodes).mT
            # A component lies where its electrodes do.
            signals, places = maps @ signals, functional.normalize(maps, dim=-1) @ places
        if self.design.pooled:
            return Side(self.project(encoder(signals, places).mean((1, 2)))[:, None], signals[:, :0, 0])
        if not self.design.transformer:
            return _over_time(self.respond(signals), signals[:, :0, 0])
        size = (signals.square().mean(-1, keepdim=True) + 1e-8).sqrt()
        tokens = encoder(signals / size, places)
        signals = signals + size * self.restore(tokens).flatten(2)[..., : signals.shape[-1]]
        return _over_time(self.respond(signals), tokens.mean((1, 2)))


class AudioTower(nn.Module):
    """The mean of the features over time, or a short convolution of the envelope's and a few drawn from the others."""

    def __init__(self, design: Design, inputs: int) -> None:
        super().__init__()
        self.pooled, self.told = design.pooled, 0
        if design.pooled:
            # The mean of an envelope or a spectrum says little until something has looked at how it moves.
            moving = nn.Sequential(nn.Conv1d(inputs, design.features, 9, padding=4), nn.GELU())
            self.look = nn.Identity() if design.audio == "wav2vec2" else moving
            self.project = _projection(inputs if design.audio == "wav2vec2" else design.features, design.features)
            return
        hidden = _HIDDEN * (inputs > ENVELOPE_FEATURES)
        self.draw = nn.Sequential(nn.Conv1d(inputs, hidden, 3, padding=1), nn.GELU()) if hidden else None
        self.respond = nn.Conv1d(ENVELOPE_FEATURES + hidden, design.features, 2 * design.margin + 1, bias=False)
        self.told = design.features + ENVELOPE_FEATURES + hidden

    def forward(self, features: Tensor) -> Side:
        """Take (batch, features, frames), with the design's margin on each side."""
        if self.pooled:
            return Side(self.project(self.look(features).mean(-1))[:, None], features[:, :0, 0])
        if self.draw is not None:
            features = torch.cat([features[:, :ENVELOPE_FEATURES], self.draw(features)], 1)
        return _over_time(self.respond(features), features.mean(-1))


class Network(nn.Module):
    """All weights of stage 2."""

    def __init__(self, design: Design, names: Names) -> None:
        super().__init__()
        self.encoder = Encoder(design, len(names.channels))
        self.eeg, self.audio = EegTower(design, names), AudioTower(design, names.audio_features)
        whole = design.fusion == "calra"
        self.fusion = CALRA(
            design.features,
            rank=design.rank,
            heads=design.fusion_heads,
            kinds=max(1, len(names.kinds)),
            lags=design.lags,
            dropout=design.dropout,
            temperature=design.temperature,
            type_map=design.type_map and whole,
            attention=design.attention and whole,
            low_rank=design.low_rank and whole,
        )
        if not whole:
            self.fusion.feedback = Feedback(design.features, design.rank, design.dropout, concatenate=True)
        told = 3 * design.features + self.eeg.told + self.audio.told
        self.head = nn.Linear(told, len(names.classes)) if names.classes else None

    def encode(self, signals: Tensor, electrodes: Tensor, listeners: Tensor) -> Side:
        """Return the EEG's side."""
        side: Side = self.eeg(self.encoder, signals, electrodes, listeners)
        return side

    def logits(self, eeg: Side, audio: Side, kind: Tensor | int) -> Tensor:
        """Return (batch, classes). The sound is an input here, so fusing the EEG with it gives nothing away."""
        assert self.head is not None
        e, a = self.fusion.fuse(eeg.tokens, audio.tokens, kind)
        logits: Tensor = self.head(torch.cat([e.mean(1), a.mean(1), (e * a).mean(1), eeg.summary, audio.summary], -1))
        return logits
