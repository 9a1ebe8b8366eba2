"""The masked autoencoder: encode a quarter of the patches, and predict the samples of the others."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..backbone import ChannelTable
from .encoder import Block, Encoder, initialise, positions

VISIBLE = 0.25


def decoder_sizes(width: int) -> tuple[int, int, int]:
    """Return the width, depth and heads of the decoder that goes with an encoder's width."""
    if width > 512:
        return 512, 8, 16
    return (384, 4, 16) if width == 512 else (8 * max(1, round(3 * width / 32)), 2, 4)


def choose_visible(noise: Tensor) -> Tensor:
    """Return the ⌊0.25·S·C⌋ tokens of least noise, and at least one, as (batch, K). `noise` is (batch, S·C)."""
    return noise.argsort(1)[:, : max(1, int(VISIBLE * noise.shape[1]))]


def masked_error(predicted: Tensor, patches: Tensor, kept: Tensor) -> Tensor:
    """Return each trial's mean squared error over the patches that were not `kept`."""
    errors = (predicted - patches).square().mean(-1).scatter(1, kept, 0.0)
    return errors.sum(1) / (patches.shape[1] - kept.shape[1])


class MaskedAutoencoder(nn.Module):
    """An encoder, with the decoder that is dropped after pre-training."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        width, depth, heads = decoder_sizes(encoder.width)
        self.projection = nn.Linear(encoder.width, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        self.table = ChannelTable(list(encoder.table.names), width)
        self.layers = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm, self.prediction = nn.LayerNorm(width, 1e-6), nn.Linear(width, encoder.patch)
        self.apply(initialise)
        self.encoder = encoder

    @torch.no_grad()
    def start_as_copier(self) -> None:
        """Set the untrained weights so that the decoder begins by copying the visible patches of the same moment.

        From Xavier's weights the error stays at that of predicting zero for many hundred updates: attention has no
        reason to find that moment before values carry the samples, nor values to carry them before it is found.
        """
        first, width = self.layers[0], len(self.mask_token)
        assert isinstance(first, Block)
        size = width // first.heads
        for layer in self.modules():
            if isinstance(layer, Block):
                layer.projection.weight.mul_(0.1)
                layer.narrow.weight.mul_(0.1)
        # The quickest sinusoids keep their coordinates to themselves, and each head compares them.
        self.projection.weight.mul_(0.5)[:size] = 0
        queries, keys, values = first.qkv.weight.chunk(3)
        queries.mul_(0.3).add_(2.5 * torch.eye(size, width).repeat(first.heads, 1))
        keys.copy_(queries)
        # LayerNorm shrinks the time within a long mask token, so gaps attend to visible patches before other gaps.
        self.mask_token.normal_()[:size] = 0
        first.projection.weight.copy_(0.5 * nn.init.orthogonal_(values).T)
        self.prediction.weight.copy_(0.2 * torch.linalg.pinv(self.projection.weight @ self.encoder.embedding.weight))

    def forward(self, patches: Tensor, channels: Sequence[str], kept: Tensor, start: int = 0) -> Tensor:
        """Predict all `patches` (batch, S·C, 16) from those `kept`. `start` segments of the window come before."""
        encoded = self.projection(self.encoder.norm(self.encoder.encode(patches, channels, kept, start)))
        gaps = self.mask_token.expand(*patches.shape[:2], -1)
        tokens = gaps.scatter(1, kept[..., None].expand(-1, -1, gaps.shape[-1]), encoded[:, 1:])
        first, places = positions(self.table(channels), patches.shape[1] // len(channels), start)
        decoded = self.layers(torch.cat([encoded[:, :1] + first, tokens + places], 1))
        predicted: Tensor = self.prediction(self.norm(decoded[:, 1:]))
        return predicted
