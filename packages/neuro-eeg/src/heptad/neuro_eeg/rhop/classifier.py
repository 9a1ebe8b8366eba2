"""Step 5: one linear layer on the summary y₀ and the standardised descriptor g."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# The running statistics forget at the pace of this many trials, since a backbone in training moves its descriptors.
MEMORY = 64
# The mean squared length of the standardised descriptor.
ENERGY = 16


class Standardise(nn.Module):
    """Standardise (batch, features) by running statistics, which a training batch joins before they are used.

    Unlike batch normalisation it takes a single trial, and in evaluation it is a fixed affine map.
    """

    mean: Tensor
    variance: Tensor
    seen: Tensor  # trials, up to MEMORY; infinite once the statistics are held

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))
        self.register_buffer("seen", torch.zeros(()))
        self._whole: tuple[int, Callable[[Tensor], Tensor]] | None = None

    @contextmanager
    def sharing(self, trials: int, average: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Within the block, a batch is a share of `trials`, and `average` turns a share's mean into that of all."""
        self._whole = trials, average
        try:
            yield
        finally:
            self._whole = None

    def hold(self, examples: Tensor | None = None) -> None:
        """Stop following the batches. Keep the statistics of `examples`, or else the present ones."""
        if examples is not None:
            self.mean.copy_(examples.mean(0))
            self.variance.copy_(examples.var(0, correction=0))
        self.seen.fill_(torch.inf)

    def affine(self) -> tuple[Tensor, Tensor]:
        """Return the centre and the scale with which evaluation gives (x − centre) · scale."""
        return self.mean, _scale(self.mean, self.variance)

    def forward(self, x: Tensor) -> Tensor:
        """Return the same shape."""
        mean, variance = self.mean, self.variance
        if self.training and len(x):
            trials, average = self._whole or (len(x), lambda own: own)
            share, centre = trials / (self.seen + trials), average(x.mean(0))
            shift, spread = centre - mean, average((x - centre).square().mean(0))
            variance = (1 - share) * (variance.clone() + share * shift.square()) + share * spread
            mean = mean + share * shift
            with torch.no_grad():
                self.mean.copy_(mean)
                self.variance.copy_(variance)
                self.seen.copy_(self.seen.maximum((self.seen + trials).clamp(max=MEMORY)))
        return (x - mean) * _scale(mean, variance)


class Classifier(nn.Module):
    """A linear layer on [y₀; g], where the first `summary` entries are y₀ and the other `pooled` are g.

    g is standardised and scaled to one length, so that thousands of features neither drown y₀ nor multiply the learning
    rate. Its weights start at zero, since random ones would send a backbone large gradients that are only noise.
    """

    def __init__(self, summary: int, pooled: int, outputs: int) -> None:
        super().__init__()
        self.summary, self.gain = summary, min(1.0, (ENERGY / pooled) ** 0.5)
        self.standardise, self.linear = Standardise(pooled), nn.Linear(summary + pooled, outputs)
        self.linear.weight.detach()[:, summary:] = 0

    def forward(self, described: Tensor) -> Tensor:
        """Map (batch, summary + pooled) to (batch, outputs)."""
        pooled = self.gain * self.standardise(described[:, self.summary :])
        outputs: Tensor = self.linear(torch.cat([described[:, : self.summary], pooled], 1))
        return outputs

    @torch.no_grad()
    def set_linear(self, weight: Tensor, bias: Tensor, examples: Tensor | None = None) -> None:
        """Make the outputs `described @ weight.T + bias`. `examples` of descriptions condition any further training."""
        self.standardise.hold(None if examples is None else examples[:, self.summary :])
        centre, scale = self.standardise.affine()
        first, second = torch.split(weight.to(centre), [self.summary, len(centre)], 1)
        self.linear.weight.copy_(torch.cat([first, second / (self.gain * scale)], 1))
        self.linear.bias.copy_(bias.to(centre) + second @ centre)


def _scale(mean: Tensor, variance: Tensor) -> Tensor:
    # A feature that is constant but for rounding must not be blown up.
    return (variance + (1e-4 * mean.detach()).square() + 1e-10).rsqrt()
