"""RHOP and its two rivals, as modules without weights from tokens (batch, electrodes, segments, width) to vectors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared import InputError

from .gaussians import embed_gaussian, euclidean_gaussian, moments, quotient_gaussian, riemannian_gaussian
from .iterations import damped_inverse, newton_schulz, sparse_inverse
from .matrices import capable, identity, upper
from .settings import InverseSettings, ISICESettings, ISQRTSettings, RHOPSettings, Settings, choose

# iSICE keeps over a hundred matrices of this side per trial for its backward pass, which is more than 100 MB.
MOST_SIDE = 512
# Gives constant tokens a covariance with a trace to divide by.
_JITTER = 1e-9


class Pooling(nn.Module):
    """Describes each trial by the upper triangle of one symmetric matrix."""

    settings: Settings

    def features(self, tokens: Tensor) -> int:
        """Return the length of these tokens' descriptor without computing it, or raise `InputError`."""
        if tokens.ndim != 4 or 0 in tokens.shape[1:] or not tokens.is_floating_point():
            raise InputError(
                f"tokens must be floats of (batch, electrodes, segments, width), and these are {tokens.dtype} of "
                f"{tuple(tokens.shape)}; token_grid arranges flat ones"
            )
        side, remedy = self._side(*tokens.shape[1:])
        if side > MOST_SIDE:
            raise InputError(
                f"{type(self).__name__} would give {_triangle(side):,} features for {tokens.shape[2]} segments of "
                f"width {tokens.shape[3]}, and the limit is {_triangle(MOST_SIDE):,}; {remedy}"
            )
        return _triangle(side)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return (batch, features) on the tokens' device, in float32 unless they are float64."""
        self.features(tokens)
        with torch.autocast(capable(tokens.device).type, enabled=False):
            return upper(self._matrix(tokens.to(torch.promote_types(tokens.dtype, torch.float32))))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self.settings).items())

    def _side(self, electrodes: int, segments: int, width: int) -> tuple[int, str]:
        """Return the side of the matrix, and how to make it smaller."""
        raise NotImplementedError

    def _matrix(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError


class RHOP(Pooling):
    """Riemannian high-order pooling. `options` replace the preset's settings.

    `paper` has k = k′ = 3 and at most 10 segments, and `small` has k = k′ = 1 and at most 4. More are averaged.
    """

    settings: RHOPSettings

    def __init__(self, preset: str = "paper", **options: Any) -> None:
        super().__init__()
        presets = {"paper": RHOPSettings(), "small": RHOPSettings(segments=4, k=1, k_outer=1)}
        self.settings = choose("RHOP", presets, preset, options)

    def gaussians(self, tokens: Tensor) -> Tensor:
        """Return Yₙ for each coordinate of the tokens, as (batch, width, m, m) in float64."""
        self.features(tokens)
        settings = self.settings
        # With few electrodes only the ridge keeps Yₙ definite, and float32 cannot hold its small eigenvalues.
        merged = average_down(tokens, 2, settings.segments).to(capable(tokens.device)).double()
        covariance, mean = quotient_gaussian(
            merged.permute(0, 3, 1, 2).contiguous(),
            settings.ridge,
            correlation=settings.correlation,
            scale_invariant=settings.scale_invariant,
        )
        return embed_gaussian(covariance, mean, settings.k)

    def descriptor(self, tokens: Tensor) -> Tensor:
        """Return G, as (batch, q, q) in float64."""
        settings, matrices = self.settings, self.gaussians(tokens)
        if settings.riemannian:
            covariance, mean = riemannian_gaussian(matrices, settings.karcher_steps, settings.ridge)
        else:
            covariance, mean = euclidean_gaussian(matrices, settings.ridge)
        return embed_gaussian(covariance, mean, settings.k_outer)

    def _side(self, electrodes: int, segments: int, width: int) -> tuple[int, str]:
        if electrodes < 2:
            raise InputError(
                "RHOP takes a covariance over electrodes, and one electrode has none; "
                "give it two or more, or choose another head"
            )
        if width < 2:
            raise InputError("RHOP takes a covariance over the tokens' coordinates, so their width must be 2 or more")
        size = min(segments, self.settings.segments or segments) + self.settings.k
        return _triangle(size) + self.settings.k_outer, "lower the pooling's segments or k"

    def _matrix(self, tokens: Tensor) -> Tensor:
        descriptor = self.descriptor(tokens).to(tokens.dtype).to(tokens.device)
        return _sparse_inverse(descriptor, self.settings) if self.settings.sparse else descriptor


class _CovariancePooling(Pooling):
    settings: ISQRTSettings | ISICESettings

    def _side(self, electrodes: int, segments: int, width: int) -> tuple[int, str]:
        if electrodes * segments < 2:
            raise InputError(f"{type(self).__name__} takes a covariance over tokens, and one token has none")
        return min(width, self.settings.width or width), f"set the pooling's width to {MOST_SIDE} or less"

    def _covariance(self, tokens: Tensor) -> Tensor:
        covariance, _ = moments(average_down(tokens, 3, self.settings.width).flatten(1, 2))
        return covariance + _JITTER * identity(covariance)


class ISQRT(_CovariancePooling):
    """iSQRT-COV: the Newton–Schulz square root of the covariance of all tokens, which is width × width."""

    def __init__(self, preset: str = "paper", **options: Any) -> None:
        super().__init__()
        self.settings = choose("iSQRT-COV", dict.fromkeys(("paper", "small"), ISQRTSettings()), preset, options)

    def _matrix(self, tokens: Tensor) -> Tensor:
        return newton_schulz(self._covariance(tokens), self.settings.newton_steps)


class ISICE(_CovariancePooling):
    """iSICE: the sparse inverse of the covariance of all tokens, which is width × width."""

    settings: ISICESettings

    def __init__(self, preset: str = "paper", **options: Any) -> None:
        super().__init__()
        self.settings = choose("iSICE", dict.fromkeys(("paper", "small"), ISICESettings()), preset, options)

    def _matrix(self, tokens: Tensor) -> Tensor:
        return _sparse_inverse(self._covariance(tokens), self.settings)


def average_down(tokens: Tensor, axis: int, most: int | None) -> Tensor:
    """Average neighbours along an axis until at most `most` are left. The groups differ in size by one at most."""
    count = tokens.shape[axis]
    if most is None or count <= most:
        return tokens
    members = (torch.arange(count) * most // count == torch.arange(most)[:, None]).to(tokens.dtype)
    weights = (members / members.sum(1, keepdim=True)).to(tokens.device)
    return (weights @ tokens.movedim(axis, -2)).movedim(-2, axis)


def _sparse_inverse(matrices: Tensor, settings: InverseSettings) -> Tensor:
    invert = partial(damped_inverse, steps=settings.newton_steps)
    return sparse_inverse(matrices, settings.sparsity, settings.rate, settings.iterations, invert)


def _triangle(side: int) -> int:
    return side * (side + 1) // 2
