"""Random draws that do not depend on how a batch is divided among processes."""

import math
from functools import cache

import torch
from torch import Tensor


class Noise:
    """Draws for a batch of `whole` samples, of which the rows in `share` are returned."""

    def __init__(self, seed: int, whole: int, share: slice, like: Tensor) -> None:
        self.whole, self.share, self.dtype, self.device = whole, share, like.dtype, like.device
        self.generator = torch.Generator(like.device).manual_seed(seed % (1 << 63))

    def draw(self, size: int, distribution: str) -> Tensor:
        """Return z, (samples, size), of zero mean and unit covariance."""
        if distribution == "sign":
            # Eight signs come of each random number.
            codes = torch.randint(256, (self.whole, -(-size // 8)), generator=self.generator, device=self.device)
            codes = codes[self.share]
            return _signs(self.dtype, self.device).index_select(0, codes.flatten()).view(len(codes), -1)[:, :size]
        z = torch.randn(self.whole, size, generator=self.generator, dtype=self.dtype, device=self.device)[self.share]
        return z * (math.sqrt(size) / z.norm(dim=1, keepdim=True)) if distribution == "sphere" else z

    def mask(self, size: int, dropout: float) -> Tensor:
        """Return a dropout mask of mean 1, (samples, size)."""
        chance = torch.rand(self.whole, size, generator=self.generator, dtype=self.dtype, device=self.device)
        return chance[self.share].ge_(dropout).div_(1 - dropout)


@cache
def _signs(dtype: torch.dtype, device: torch.device) -> Tensor:
    return (2 * (torch.arange(256)[:, None] >> torch.arange(8) & 1) - 1).to(device, dtype)
