"""The trained part of a policy."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..design import Design, Robot
from .cognition import LanguageReader, SmallReader
from .expert import Expert
from .history import history, reach
from .vision import Bottleneck, PretrainedVision, SmallCNN


class Text(NamedTuple):
    """Instructions as numbers (B, W) or features (B, W, ·), and which places (B, W) are not padding."""

    tokens: Tensor
    known: Tensor


class Network(nn.Module):
    """`vision` is an encoder to train, or the width of frozen features. `text` is a language model to train, the
    width of frozen features, or 0 for the robot's own words.

    A view is the images (cameras, size, size, 3) of a frame, or their frozen features (cameras, grid², width).
    """

    def __init__(self, design: Design, robot: Robot, vision: SmallCNN | PretrainedVision | int, text: Any) -> None:
        super().__init__()
        self.reach = reach(design)
        self.vision = None if isinstance(vision, int) else vision
        width = vision if isinstance(vision, int) else vision.width
        count = len(robot.cameras) * design.grid**2
        self.norm, self.positions = nn.LayerNorm(width), nn.Parameter(0.5 * torch.randn(count, width))
        self.state = nn.Linear(robot.state_dim, width) if robot.state_dim else None
        self.bottleneck, self.settle = Bottleneck(width, design.perceptual), nn.LayerNorm(design.perceptual)
        self.reader: SmallReader | LanguageReader
        if isinstance(text, int):
            patches, words = count + bool(robot.state_dim), len(robot.words) + 1
            self.reader = SmallReader(patches, width, design.perceptual, design.cognitive, words, text)
        else:
            self.reader = LanguageReader(text, width)
        self.perceptual = history(design, "perceptual", design.perceptual)
        self.cognitive = history(design, "cognitive", self.reader.width)
        self.expert = Expert(design, self.reader.width, robot.action_dim)

    def encode(self, views: Tensor, state: Tensor | None, words: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the working memory of F frames: perceptual tokens (F, N, ·) and the cognitive token (F, 1, ·)."""
        features = self.vision(views) if self.vision else views.to(self.positions.dtype)
        patches = self.norm(features.reshape(len(views), *self.positions.shape)) + self.positions
        if self.state:
            patches = torch.cat([patches, self.state(state)[:, None]], 1)
        return self.settle(self.bottleneck(patches)), self.reader(patches, words, known)

    def needed(self, at: Tensor) -> Tensor:
        """Return which frames (B, T) bear on the actions at the frames `at` (B, Q)."""
        frames = torch.arange(int(at.max()) + 1, device=at.device)
        # before[:, t] counts the asked frames before t.
        before = at.new_zeros(len(at), len(frames) + 1).scatter_(1, at + 1, 1).cumsum(1)
        ends = frames + 1 + (len(frames) if self.reach is None else self.reach)
        return before[:, ends.clamp(max=len(frames))] > before[:, :-1]

    def forward(self, views: Tensor, state: Tensor | None, text: Text, at: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fused tokens (B·Q, ·, ·) at `at`. `views` and `state` hold the `needed` frames, row after row."""
        needed = self.needed(at)
        rows = needed.nonzero()[:, 0]
        encoded = self.encode(views, state, self.reader.prepare(*text)[rows], text.known[rows])
        p, c = (
            memory(tokens.new_zeros(*needed.shape, *tokens.shape[1:]).index_put((needed,), tokens), at=at).flatten(0, 1)
            for memory, tokens in zip((self.perceptual, self.cognitive), encoded, strict=True)
        )
        return p, c
