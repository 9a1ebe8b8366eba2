"""Functions of a length and of an angle."""

import math

import torch
from torch import Tensor, nn


def envelope(x: Tensor, p: int) -> Tensor:
    """u(x) = 1 − (p+1)(p+2)/2·x^p + p(p+2)·x^(p+1) − p(p+1)/2·x^(p+2), and 0 past 1.

    It is evaluated as (1 − x)³ Σ_{k<p} (k+1)(k+2)/2·x^k, the same polynomial, which does not cancel near the cutoff.
    """
    k = torch.arange(p, dtype=x.dtype, device=x.device)
    return (1 - x).clamp(min=0) ** 3 * ((x.log()[:, None] * k).exp() @ ((k + 1) * (k + 2) / 2))


class RadialBasis(nn.Module):
    """b_n(r) = √(2/c) · sin(ω_n r/c)/r · u(r/c), with ω_n learnable from nπ."""

    def __init__(self, terms: int, cutoff: float, power: int) -> None:
        super().__init__()
        self.cutoff, self.power = cutoff, power
        self.frequencies = nn.Parameter(math.pi * torch.arange(1.0, terms + 1))

    def forward(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return b [lengths, terms] and u [lengths]."""
        x = lengths / self.cutoff
        u = envelope(x, self.power)
        return (x[:, None] * self.frequencies).sin() * (math.sqrt(2 / self.cutoff) * u / lengths)[:, None], u


class AngleBasis(nn.Module):
    """Of θ = arccos((1 − 10⁻⁶) cos θ): Fourier's (1/√2, sin kθ, cos kθ)/√π with k learnable, or Chebyshev's cos kθ."""

    def __init__(self, terms: int, kind: str) -> None:
        super().__init__()
        self.terms = terms
        self.frequencies = nn.Parameter(torch.arange(1.0, terms // 2 + 1)) if kind == "fourier" else None

    def forward(self, cosines: Tensor) -> Tensor:
        """Return [angles, terms]."""
        x = cosines * (1 - 1e-6)
        if self.frequencies is not None:
            phases = x.acos()[:, None] * self.frequencies
            constant = x.new_full((len(x), 1), math.sqrt(0.5))
            return torch.cat([constant, phases.sin(), phases.cos()], dim=1) / math.sqrt(math.pi)
        # The recurrence has none of the arccosine's infinite slope at a straight angle.
        terms, twice = [torch.ones_like(x), x], 2 * x
        while len(terms) < self.terms:
            terms.append(twice * terms[-1] - terms[-2])
        return torch.stack(terms[: self.terms]).T
