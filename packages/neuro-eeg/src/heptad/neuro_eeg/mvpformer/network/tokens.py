"""From segments of signal to tokens."""

import numpy as np
import pywt
import torch
from torch import Tensor, nn

from ..design import Design

EPSILON = 1e-5
# The log amplitudes of a flat or a saturated segment are held to this, so that neither is out of all proportion.
MOST_LOG = 5.0


def wavelet_matrix(samples: int) -> Tensor:
    """Return the full-depth db4 transform, with periodic extension, as (samples, coefficients), coarsest first."""
    return torch.from_numpy(np.hstack(pywt.wavedec(np.eye(samples), "db4", "periodic")))


def log_amplitudes(x: Tensor) -> Tensor:
    """Return (..., 2): the logarithms of a segment's standard deviation and of its mean absolute step."""
    deviation = (x - x.mean(-1, keepdim=True)).square().mean(-1).sqrt()
    return torch.stack([deviation, x.diff().abs().mean(-1)], -1).clamp(min=1e-12).log()


class Tokens(nn.Module):
    """Wavelet coefficients, RMS-normalised and mapped to the width. That erases amplitude, which a second map adds."""

    wavelets: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.centre = design.centre
        self.register_buffer("wavelets", wavelet_matrix(design.segment).float(), persistent=False)
        self.norm = nn.RMSNorm(self.wavelets.shape[1], eps=EPSILON)
        self.shape = nn.Linear(self.wavelets.shape[1], design.width, bias=False)
        self.sizes = [len(band) for band in pywt.wavedec(np.zeros(design.segment), "db4", "periodic")]
        self.amplitude = None if design.amplitude == "none" else nn.Linear(2 + len(self.sizes), design.width)

    def forward(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        """`x` is (B, T, C, S) in µV, and `levels` is (B, C, 2): the log amplitudes that count as usual."""
        if self.centre:
            x = x - x.mean(-1, keepdim=True)
        if self.amplitude is None or levels is None:
            plain: Tensor = self.shape(self.norm(x @ self.wavelets))
            return plain
        # In units of the usual deviation, no gain can bring a signal near the norm's epsilon.
        coefficients = x / levels[:, None, :, :1].exp() @ self.wavelets
        logs = (log_amplitudes(x) - levels[:, None]).clamp(-MOST_LOG, MOST_LOG)
        tokens: Tensor = self.shape(self.norm(coefficients))
        return tokens.add_(self.amplitude(torch.cat([logs, self._band_amplitudes(coefficients)], -1)))

    def _band_amplitudes(self, coefficients: Tensor) -> Tensor:
        """Return each wavelet level's log amplitude within the segment's. No linear map of coefficients gives it."""
        powers = torch.stack([band.square().mean(-1) for band in coefficients.split_with_sizes(self.sizes, -1)], -1)
        shares = ((powers + 1e-12) / (powers.sum(-1, keepdim=True) + 1e-10)).log() / 2
        # The ramp takes off the usual fall with frequency.
        return shares.clamp(min=-MOST_LOG) + torch.linspace(0, 3, len(self.sizes), device=shares.device)
